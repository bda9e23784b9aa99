"""The `pick`, `split`, `search` and `assign` commands."""

import json

import pytest

from tests.conftest import run_command


@pytest.fixture
def run_cli(common_url, nci):
    return lambda *arguments, **options: run_command(*arguments, url=common_url, **options)


def test_pick_and_split_commands(run_cli, db, name):
    assert json.loads(run_cli("pick", name, "--clustering=nci", "--count=12", "--json").stdout) == db.picks(name)
    assert "--replace" in run_cli("pick", name, "--clustering=nci", "--count=1", status=1).stderr
    process = run_cli("pick", name, "--library=nci", "--count=1", "--rank-by=x", status=2)
    assert "--rank-by does not apply to --method maxmin" in process.stderr
    assert "max_nearest" in run_cli("split", name, "--clustering=nci", "--folds=2").stdout


def test_search_and_assign_commands(run_cli, db):
    process = run_cli("search", "c1ccccc1O", "--library=nci", "--similarity=0.3", "--json")
    assert json.loads(process.stdout) == db.search("c1ccccc1O", library="nci", similarity=0.3) != []
    process = run_cli("assign", "nci", "--file=-", input="F[Xe]F odd\nC1CC broken\nCCO plain\n")
    assert "'broken' 'C1CC'" in process.stderr
    assert process.stdout.splitlines()[2].split()[:3] == ["odd", "F[Xe]F", "none"]


@pytest.mark.parametrize("query_argument", ["c1ccccc1O", "--id=NCI5"])
def test_search_command_for_one_query_does_not_import_numba(run_cli, monkeypatch, query_argument):
    monkeypatch.setenv("PYTHONPROFILEIMPORTTIME", "1")
    process = run_cli("search", query_argument, "--library=nci")
    imported_modules = {line.rpartition("|")[2].strip() for line in process.stderr.splitlines()}
    assert "molclustdb.operations.search.library_index" in imported_modules
    assert not imported_modules & {"numba", "pyarrow", "sqlalchemy"}
