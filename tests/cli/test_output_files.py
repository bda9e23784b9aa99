"""The files that the commands on a clustering write."""

import csv
import json
from pathlib import Path

import pytest
from rdkit import Chem
from typer.testing import CliRunner

import molclustdb
from molclustdb.cli.app import app
from molclustdb.errors import UsageError

CORES = ["c1ccc2ncccc2c1C(=O)N", "O=S(=O)(N1CCOCC1)N", "FC(F)(F)C1CCC(CC1)O"]


@pytest.fixture
def db(url, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = [
        f"c{index}-{size},{core}{'C' * size},{int(index == 0)}" for index, core in enumerate(CORES) for size in (2, 3)
    ]
    Path("lab.csv").write_text("\n".join(["id,smiles,active", *rows]))
    with molclustdb.connect(url) as connection:
        connection.import_files("lab.csv", threads=1)
        connection.cluster("lab", method="butina", similarity=0.4, threads=1)
        yield connection


@pytest.fixture
def invoke_command(url):
    return lambda line: CliRunner().invoke(app, [*line.split(), "--db", url], catch_exceptions=False).stdout


def read_csv_column(path, column):
    return [row[column] for row in csv.DictReader(Path(path).read_text().splitlines())]


def test_pick_and_split_write_their_compounds(db, invoke_command):
    for command in "pick few --count 2", "split model":
        with pytest.raises(UsageError, match="Cannot determine the format"):
            invoke_command(f"{command} --clustering lab --out rows.doc")
        with pytest.raises(UsageError, match="no directory"):
            invoke_command(f"{command} --clustering lab --out missing/rows.csv")
    assert not db.sql("TABLE molclust.selection")
    picks = json.loads(invoke_command("pick few --count 2 --clustering lab --out few.csv --json"))
    assert read_csv_column("few.csv", "compound") == [row["compound"] for row in picks]
    invoke_command("split model --clustering lab --folds 3 --no-leakage --out model.csv")
    assert read_csv_column("model.csv", "part") == db.splits("model")["part"]


def test_triage_writes_medoids_and_report_has_a_default_path(db, invoke_command):
    rows = db.triage_clusters("lab", active="active", out="series.sdf")
    records = [
        (molecule.GetProp("_Name"), molecule.GetIntProp("actives")) for molecule in Chem.SDMolSupplier("series.sdf")
    ]
    assert records == list(zip(rows["medoid"], [2, 0, 0], strict=True))
    invoke_command("report lab --active active --structures 1")
    assert Path("lab_report.html").stat().st_size


def test_note_does_not_add_a_line_to_a_smiles_file(db):
    db.annotate_cluster("lab", 1, note="Soluble in\nCCO")
    db.export("members.smi", clustering="lab")
    lines = Path("members.smi").read_text().splitlines()
    assert (len(lines), sum("\tSoluble in CCO" in line for line in lines)) == (7, 2)


def test_saved_search_is_checked_first_and_ignores_the_limit(db, invoke_command):
    with pytest.raises(UsageError, match="needs a name"):
        invoke_command("search --smarts N --library lab --out hits.csv --save=")
    assert not Path("hits.csv").exists()
    invoke_command("search --smarts N --library lab --out hits.csv --limit 1 --save amines")
    assert (len(read_csv_column("hits.csv", "compound")), len(db.sql("TABLE molclust.search_hits"))) == (1, 4)
