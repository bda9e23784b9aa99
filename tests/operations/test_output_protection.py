"""Tests that no output replaces an imported or read-only file unless `overwrite` is set."""

import os
import time

import pytest
from rdkit import Chem

import molclustdb
from molclustdb.errors import ConflictError

MOLBLOCK = Chem.MolToMolBlock(Chem.MolFromSmiles("CCO"))
EXPORT_TEXT = "compound,smiles\na,CCO\nb,CCN\n"


@pytest.fixture
def db(url, tmp_path, monkeypatch):
    """Return a connection whose library "own" was imported from own.csv, in the working directory."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "own.csv").write_text(EXPORT_TEXT)
    (tmp_path / "out").mkdir()
    with molclustdb.connect(url) as connection:
        connection.import_files("own.csv")
        yield connection


def assert_protected(db, path, message="imported into own"):
    content = path.read_bytes()
    with pytest.raises(ConflictError, match=message):
        db.export(path, library="own")
    assert path.read_bytes() == content


def test_source_is_recognised_after_a_link_a_move_or_an_edit(db, tmp_path):
    source = tmp_path / "own.csv"
    (tmp_path / "link.csv").symlink_to(source)
    assert_protected(db, tmp_path / "link.csv")
    assert_protected(db, source.rename(tmp_path / "moved.csv"))
    source.write_text(EXPORT_TEXT + "c,CCC\n")
    assert_protected(db, source)


def test_own_exports_are_replaced_until_they_are_imported(db, tmp_path):
    db.register([("c", "CCC")], library="other")
    db.export("own.csv", library="other", overwrite=True)
    for out, library in [("own.csv", "other"), *[("out/own.csv", "own")] * 2]:
        db.export(out, library=library)
    assert (tmp_path / "out/own.csv").read_text() == EXPORT_TEXT
    db.import_files("out/own.csv")
    assert_protected(db, tmp_path / "out/own.csv")


def test_files_of_an_imported_directory_are_protected(db, tmp_path):
    contents = {"x.sdf": MOLBLOCK, "y.sdf": MOLBLOCK + "$$$$\n", "z.smi": "CCC z\n"}
    for name, content in contents.items():
        (tmp_path / "out" / name).write_text(content)
    assert db.import_files("out", library="own").added == 3
    for name in contents:
        assert_protected(db, tmp_path / "out" / name)


def test_source_without_a_stored_path_is_recognised_by_name(db, sql, tmp_path):
    sql("DELETE FROM molclust.source_file")
    assert_protected(db, tmp_path / "own.csv", "has the name")
    path = tmp_path / "out/own.csv"
    later_times = (time.time() + 60,) * 2
    path.write_text("id,smiles\na,CCO\n")
    os.utime(path, later_times)
    assert_protected(db, path, "has the name")
    path.write_text(EXPORT_TEXT)  # an export that is not in the output history
    os.utime(path, later_times)
    assert db.export(path, library="own").compounds == 2


def test_every_operation_protects_its_output(db, cli, tmp_path):
    db.cluster("own")
    page = tmp_path / "page.html"
    page.write_text("keep")
    page.chmod(0o444)
    for write_output in [
        lambda: db.search("CCO", library="own", out="own.csv"),
        lambda: db.assign("own", "CCO", out="own.csv"),
        lambda: db.report("own", out=page),
        lambda: db.tune("own", out=page),
    ]:
        with pytest.raises(ConflictError, match="overwrite=True"):
            write_output()
    assert (page.read_text(), (tmp_path / "own.csv").read_text()) == ("keep", EXPORT_TEXT)
    cli("export", "--library", "own", "--out", tmp_path / "own.csv", "--overwrite")
    db.search("CCO", library="own", out="own.csv", overwrite=True)
    assert (tmp_path / "own.csv").read_text().startswith("query")
