"""The SQL functions `similar_to` and `cluster_mates`, called from a plain psycopg connection."""

import psycopg
import pytest
from psycopg import errors

from tests.support.fingerprint_samples import generate_fingerprints
from tests.support.reference_implementations import compute_tanimoto_matrix, find_nearest


@pytest.fixture
def fetch_rows(common_url):
    with psycopg.connect(common_url, autocommit=True) as client:
        yield lambda query, *values: client.execute(query, values).fetchall()


@pytest.mark.parametrize("shape", [(20, 0.35), (167, 0.3), (1021, 0.6)])
def test_similar_to_equals_brute_force(db, fetch_rows, write_fps, name, shape):
    bits = generate_fingerprints(6, 200, *shape)
    bits[1] = False
    db.import_files(write_fps(bits), library=name)
    db.import_files(write_fps(bits), library=f"{name} other")
    db.withdraw(name, [f"c{row:04}" for row in range(150, 200)])
    for query, values in enumerate(compute_tanimoto_matrix(bits[:8], bits[:150])):
        for min_similarity, max_rows in [(0, 5), (0.5, None), (0.7, 2), (1 / 3, None), (1, None), (0, None), (0, 0)]:
            call = "SELECT compound, similarity FROM molclust.similar_to(%s, %s, %s, %s)"
            expected = [(f"c{row:04}", values[row]) for row in find_nearest(values, max_rows, min_similarity)]
            assert fetch_rows(call, name, f"c{query:04}", min_similarity, max_rows) == expected


def test_similar_to_with_another_fingerprint(db, fetch_rows, name):
    db.register({"salt": "CCN.Cl", "base": "CCN"}, library=name)
    call = "SELECT compound FROM molclust.similar_to(%s, 'base', 1, as_drawn => %s)"
    assert fetch_rows(call, name, None) == [("salt",), ("base",)]
    with pytest.raises(errors.ObjectNotInPrerequisiteState, match="molclustdb search"):
        fetch_rows(call, name, True)
    db.search("C", library=name, as_drawn=True)
    assert fetch_rows(call, name, True) == [("base",)]


@pytest.mark.parametrize(
    ("call", "error"),
    [
        ("similar_to('nci', 'nothing')", errors.NoDataFound),
        ("similar_to('nothing', 'NCI1')", errors.NoDataFound),
        ("similar_to('nci', 'NCI1', 1.5)", errors.InvalidParameterValue),
        ("similar_to('nci', 'NCI1', 'NaN')", errors.InvalidParameterValue),
        ("similar_to('nci', 'NCI1', 0, -1)", errors.InvalidParameterValue),
        ("cluster_mates('nci', 'nothing')", errors.NoDataFound),
        ("cluster_mates('nothing', 'NCI1')", errors.NoDataFound),
        ("cluster_mates('nci', 'NCI1', 'nothing')", errors.NoDataFound),
    ],
)
def test_invalid_calls_raise(fetch_rows, nci, call, error):
    with pytest.raises(error):
        fetch_rows(f"SELECT * FROM molclust.{call}")


def test_cluster_mates_are_the_members_of_the_cluster(db, fetch_rows, nci):
    members = db.members("nci")
    for member in members[::40]:
        actual_rows = fetch_rows(
            "SELECT compound, similarity_to_medoid FROM molclust.cluster_mates('nci', %s)", member["compound"]
        )
        cluster_members = [row for row in members if row["cluster_id"] == member["cluster_id"]]
        cluster_members.sort(key=lambda row: (-row["similarity_to_medoid"], row["compound"]))
        assert actual_rows == [(row["compound"], row["similarity_to_medoid"]) for row in cluster_members]


def test_ambiguous_compound_id_requires_a_library(db, fetch_rows, name):
    db.register({"x": "CCCCCCO", "y": "CCCCCCCO"}, library=name)
    db.register({"x": "c1ccccc1"}, library=f"{name} 2")
    db.cluster(name, library=[name, f"{name} 2"])
    with pytest.raises(errors.TooManyRows, match="several libraries"):
        fetch_rows("SELECT * FROM molclust.cluster_mates(%s, 'x')", name)
    assert len(fetch_rows("SELECT * FROM molclust.cluster_mates(%s, 'x', %s)", name, name)) == 2
    assert len(fetch_rows("SELECT * FROM molclust.cluster_mates(%s, 'x', %s)", name, f"{name} 2")) == 1
