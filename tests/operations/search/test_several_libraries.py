"""A similarity search of several libraries."""

import json

import numpy as np
import pytest
from typer.testing import CliRunner

from molclustdb.cli.app import app
from molclustdb.errors import ConflictError, NotFoundError, UsageError


@pytest.fixture
def halves(db, nci, name):
    """Two libraries that divide the compounds of `nci`. The second has another default fingerprint."""
    compounds = list(nci.items())
    db.register(dict(compounds[:200]), library=f"{name}a", as_drawn=True, threads=1)
    db.register(dict(compounds[200:]), library=f"{name}b", fingerprint="maccs", threads=1)
    return [f"{name}a", f"{name}b"]


def test_several_libraries_give_the_ranking_of_their_union(db, nci, halves, common_url):
    queries = list(nci.values())[::40]
    for limits in {"top": 7}, {"similarity": 0.2}:
        for warm in True, False:
            expected = db.search(queries, library="nci", **limits)
            actual = db.search(queries, library=halves, warm=warm, **limits)
            for column in "query", "rank", "similarity", "compound", "smiles":
                assert actual[column] == expected[column]
            first_half = set(list(nci)[:200])
            assert actual["library"] == [halves[compound not in first_half] for compound in actual["compound"]]

    arguments = ["search", "Oc1ccccc1", "--library", halves[0], "--library", halves[1], "--json", "--db", common_url]
    hits = json.loads(CliRunner().invoke(app, arguments, catch_exceptions=False).stdout)
    assert {hit["library"] for hit in hits} == set(halves)
    assert [hit["compound"] for hit in hits] == db.search("Oc1ccccc1", library="nci")["compound"]


def test_ids_and_clusterings_may_belong_to_any_of_the_libraries(db, nci, name):
    db.register({"own": nci["NCI1"]}, library=name, as_drawn=True)
    hits = db.search(compound=["own", "NCI1"], library=["nci", name, "nci"], similarity=1, clustering="nci")
    assert list(zip(hits["compound"], hits["clustering"], strict=True)) == [("NCI1", "nci"), ("own", None)] * 2
    with pytest.raises(NotFoundError, match=f"nci, {name} have no compound 'other'"):
        db.search(compound="other", library=["nci", name])
    with pytest.raises(NotFoundError, match="no library named 'missing'"):
        db.search("C", library=["nci", "missing"])
    with pytest.raises(UsageError, match="empty"):
        db.search("C", library=[])


def test_fps_libraries_must_have_one_recipe(db, nci, name, write_fps):
    bits = np.tri(4, 16, dtype=bool)
    for suffix, software in ("a", "test/1"), ("b", "test/1"), ("c", "test/2"):
        db.import_files(write_fps(bits, software=software), library=name + suffix)
    hits = db.search(compound="c0003", library=[f"{name}a", f"{name}b"], similarity=1)
    assert hits["library"] == [f"{name}a", f"{name}b"]
    for libraries in [f"{name}a", f"{name}c"], [f"{name}a", "nci"], ["nci", f"{name}a"]:
        with pytest.raises(ConflictError, match="cannot be compared"):
            db.search(compound="c0003", library=libraries)
