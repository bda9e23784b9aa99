"""Run the code blocks of the documentation on a copy of the demo's database, and check its links and file paths."""

import os
import re
import shutil
import subprocess
import sys
import uuid
from pathlib import Path

import psycopg
import pytest
from rdkit import RDConfig

import molclustdb
from tests.conftest import replace_url_parameters

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
CODE_BLOCK_PATTERN = re.compile(r"^(<!-- not run -->\n)?```(\w*)\n(.*?)^```", re.MULTILINE | re.DOTALL)


def find_runnable_blocks(page):
    """Return `(language, code)` for each sh, sql and python block of `page` that is not marked `<!-- not run -->`."""
    return [
        (language, code)
        for skip_marker, language, code in CODE_BLOCK_PATTERN.findall(page.read_text())
        if language in ("sh", "sql", "python") and not skip_marker
    ]


@pytest.fixture(scope="module")
def demo_database(server_url, tmp_path_factory):
    """The name of a database in which the demo has run."""
    name = f"test_{uuid.uuid4().hex}"
    report = tmp_path_factory.mktemp("demo") / "report.html"
    with psycopg.connect(server_url, autocommit=True) as admin:
        admin.execute(f"CREATE DATABASE {name}")
        with molclustdb.connect(replace_url_parameters(server_url, dbname=name)) as db:
            assert str(report) in str(db.demo(out=report)) and report.stat().st_size
        yield name
        admin.execute(f"DROP DATABASE {name} WITH (FORCE)")


@pytest.fixture
def url(server_url, demo_database):
    name = f"test_{uuid.uuid4().hex}"
    with psycopg.connect(server_url, autocommit=True) as admin:
        admin.execute(f"CREATE DATABASE {name} TEMPLATE {demo_database}")
        yield replace_url_parameters(server_url, dbname=name)
        admin.execute(f"DROP DATABASE {name} WITH (FORCE)")


@pytest.mark.parametrize("page", list(filter(find_runnable_blocks, PAGES)), ids=lambda page: page.name)
def test_doc_examples_run(page, url, tmp_path, monkeypatch, request):
    shutil.copy(Path(RDConfig.RDDataDir, "NCI", "first_5K.smi"), tmp_path / "nci.smi")
    if any("egfr.csv" in code for _, code in find_runnable_blocks(page)):
        shutil.copy(request.getfixturevalue("shared") / "egfr.csv", tmp_path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MOLCLUSTDB_URL", url)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    namespace = {}
    for language, code in find_runnable_blocks(page):
        if language == "sh":
            process = subprocess.run(["bash", "-euo", "pipefail", "-c", code], capture_output=True, text=True)
            assert process.returncode == 0, code + process.stderr
        elif language == "python":
            exec(code, namespace)
        else:
            with psycopg.connect(url) as connection:
                cursor = connection.execute(code)
                assert page.name != "cookbook.md" or cursor.rowcount != 0, code


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_doc_links_resolve(page):
    prose = re.sub("`[^`]*`", "", CODE_BLOCK_PATTERN.sub("", page.read_text()))
    for target, anchor in re.findall(r"]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target_path = page.parent / (target or page.name)
        assert target_path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", target_path.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings]


def test_architecture_paths_exist():
    prose = CODE_BLOCK_PATTERN.sub("", (ROOT / "docs" / "architecture.md").read_text())
    paths = {
        code
        for code in re.findall(r"`([\w./-]+)`", prose)
        if ("/" in code or code.endswith(".py")) and not code.startswith("../")
    }
    assert "operations/clustering/run_plan.py" in paths
    assert {path for path in paths if not (ROOT / "molclustdb" / path).exists() and not (ROOT / path).exists()} == set()


def test_demo_refuses_unrelated_library_with_its_name(url):
    with molclustdb.connect(url) as db:
        db.sql("UPDATE molclust.source SET name = 'ours.csv'")
        with pytest.raises(molclustdb.MolclustError, match="needs the name nci"):
            db.demo()
