"""`substructure` and `smarts` as filters of `cluster`, `pick` and `export`."""

import csv

import pytest

import molclustdb
from molclustdb.errors import ConflictError, InputError

COMPOUNDS = {
    "pyridine": "c1ccncc1",
    "picoline": "Cc1ccncc1",
    "nicotinate": "[Na+].[O-]C(=O)c1cccnc1",
    "toluene": "Cc1ccccc1",
    "ethanol": "CCO",
}
PYRIDINES = {"pyridine", "picoline", "nicotinate"}


@pytest.fixture
def db(url):
    with molclustdb.connect(url) as connection:
        connection.register(COMPOUNDS, library="lib")
        yield connection


def read_rows(path):
    return list(csv.DictReader(path.read_text().splitlines()))


def get_member_ids(db):
    return set(db.members("lib")["compound"])


@pytest.mark.parametrize("where", [None, "heavy_atoms > 2"])
def test_clustering_applies_its_stored_query_at_each_update(db, where):
    db.cluster("lib", substructure="C1=CC=NC=C1", where=where)
    assert get_member_ids(db) == PYRIDINES
    db.register({"quinoline": "c1ccc2ncccc2c1", "phenol": "Oc1ccccc1"}, library="lib")
    db.withdraw("lib", ["picoline", "toluene"])
    assert db.cluster("lib").compounds == 3
    assert get_member_ids(db) == {"pyridine", "nicotinate", "quinoline"}
    db.verify("lib")

    with pytest.raises(ConflictError, match="`smarts`"):
        db.cluster("lib", smarts="[OH]")
    db.cluster("lib", smarts="[OH]", rebuild=True)
    assert get_member_ids(db) == {"nicotinate", "ethanol", "phenol"}
    db.cluster("lib", smarts="", rebuild=True)
    assert len(get_member_ids(db)) == 5


def test_pick_takes_only_hits(db):
    db.cluster("lib")
    assert set(db.pick("rings", clustering="lib", count=5, substructure="c1ccncc1")["compound"]) == PYRIDINES
    assert db.pick("small", library="lib", count=5, smarts="n", where="heavy_atoms < 7")["compound"] == ["pyridine"]
    with pytest.raises(InputError, match="No candidate of lib matches `smarts`"):
        db.pick("none", library="lib", count=5, smarts="[Xe]")


def test_export_keeps_only_the_hits_even_if_they_were_withdrawn(db, tmp_path):
    def export_ids(**options):
        db.export(tmp_path / "out.csv", **options)
        return {row["compound"] for row in read_rows(tmp_path / "out.csv")}

    db.cluster("lib")
    db.pick("all", library="lib", count=5)
    db.withdraw("lib", ["picoline"])
    assert export_ids(library="lib", smarts="n") == PYRIDINES - {"picoline"}
    assert export_ids(pick="all", smarts="n") == export_ids(clustering="lib", substructure="c1ccncc1") == PYRIDINES
    db.export(tmp_path / "plate.csv", pick="all", plate=96)
    all_wells = [row["well"] for row in read_rows(tmp_path / "plate.csv")]
    db.export(tmp_path / "plate.csv", pick="all", plate=96, smarts="[nX2,OH]")
    assert [row["well"] for row in read_rows(tmp_path / "plate.csv")] == all_wells[:4]
    assert export_ids(library="lib", smarts="[Xe]") == set()
    with pytest.raises(InputError, match="pass it as `smarts`"):
        export_ids(library="lib", substructure="[#7;R]")
