"""Tests of directories and archives as the input of an import or a search."""

import shutil

import pytest
from rdkit import Chem

import molclustdb
from molclustdb.errors import ConflictError, UsageError

STRUCTURES = {"a": "CCOc1ccccc1", "b": "CC(=O)Nc1ccccc1", "c": "OC(=O)c1cccnc1", "d": "NC(=O)c1ccncc1"}


@pytest.fixture
def db(url, tmp_path, monkeypatch):
    """Return a connection, with `STRUCTURES` in three notations in the directory `set` of the working directory."""
    monkeypatch.chdir(tmp_path)
    molecules = {name: Chem.MolFromSmiles(smiles) for name, smiles in STRUCTURES.items()}
    (tmp_path / "set").mkdir()
    (tmp_path / "set/1.sdf").write_text("".join(f"{name}{Chem.MolToMolBlock(molecules[name])}$$$$\n" for name in "ab"))
    (tmp_path / "set/2.csv").write_text(f"id,smiles,stock\nc,{STRUCTURES['c']},5\n")
    (tmp_path / "set/3.tsv").write_text(f"id\tInChI\nd\t{Chem.MolToInchi(molecules['d'])}\n")
    with molclustdb.connect(url) as connection:
        yield connection


@pytest.mark.parametrize("archive_format", ["zip", "gztar"])
def test_archive_members_are_recognised_by_content(db, sql, tmp_path, archive_format):
    db.import_files(shutil.make_archive("may/stock", archive_format, "set"), library="own", threads=1)
    with pytest.raises(ConflictError, match="has the content of"):
        db.export("set/1.sdf", library="own")
    db.import_files([shutil.make_archive("renamed", archive_format, "set"), "set"], library="own", threads=1)
    assert sql("SELECT count(*) FROM molclust.records WHERE compound = 'c'") == [(1,)]

    (tmp_path / "set/2.csv").write_text(f"id,smiles,stock\nc,{STRUCTURES['c']},5\nc,{STRUCTURES['c']},7\n")
    db.import_files(shutil.make_archive("july/stock", archive_format, "set"), library="own", threads=1)
    assert sql("SELECT count(*) FROM molclust.records WHERE compound = 'c'") == [(3,)]


def test_directory_members_are_protected_by_path(db, tmp_path):
    db.import_files("set", threads=1)
    (tmp_path / "set/2.csv").write_text("edited")
    with pytest.raises(ConflictError, match="was imported into set"):
        db.export("set/2.csv", library="set")


def test_queries_may_mix_notations_and_are_not_overwritten(db):
    db.register(STRUCTURES, library="own", threads=1)
    db.cluster("own", threads=1)
    archive_path = shutil.make_archive("set", "zip", "set")
    expected_pairs = [(name, name) for name in STRUCTURES]

    hits = db.search(file="set", library="own", similarity=1, threads=1)
    assert [(hit["query"], hit["compound"]) for hit in hits] == expected_pairs
    matches = db.search_exact(file=archive_path, library="own", level="structure", threads=1)
    assert [(match["query"], match["compound"]) for match in matches] == expected_pairs
    assignments = db.assign("own", file=archive_path, threads=1)
    assert [(row["query"], row["nearest"]) for row in assignments] == expected_pairs
    assert assignments["smiles"] == [None, None, STRUCTURES["c"], None]
    with pytest.raises(UsageError, match="would overwrite the queries"):
        db.search(file="set", library="own", out="set/2.csv")
