"""Cluster assignment, compared with registering each query alone and updating the clustering."""

import numpy as np
import pytest

from molclustdb.algorithms.clustering.jarvis_patrick import find_jarvis_patrick_links
from molclustdb.algorithms.search.segments import IndexSegment, search_segments
from molclustdb.errors import ConflictError, InputError, NotFoundError
from molclustdb.operations.search import cluster_assigner
from tests.support.fingerprint_samples import bits_to_rows, generate_fingerprints
from tests.support.reference_implementations import compute_tanimoto_matrix, find_nearest

METHOD_OPTIONS = [
    {"similarity": 0.6, "refine": 0.75},
    {"similarity": 0.55, "refine": "off", "merge": "tolerance-diameter", "tolerance": 0.01},
    {"similarity": 0.7, "refine": 0.8, "merge": "radius"},
    {"similarity": 0.6, "refine": 0.75, "classic": True, "branching_factor": 5},
    {"method": "butina", "similarity": 0.6},
    {"method": "butina", "distance": 0.4, "attach_singletons": True},
    {"method": "leiden", "similarity": 0.6, "neighbours": 2, "resolution": 0.03, "refine": 0.75},
]


@pytest.mark.parametrize("options", METHOD_OPTIONS, ids=str)
def test_assign_predicts_an_incremental_update(db, write_fps, name, options, monkeypatch):
    monkeypatch.setattr(cluster_assigner, "MEMBER_BLOCK_BYTES", 64 * 30)
    bits, queries = np.split(generate_fingerprints(11, 136, 20, 0.35), [120])
    queries = queries[queries.any(axis=1)]
    db.import_files(write_fps(bits), library=name)
    db.cluster(name, **options)
    outcomes = []
    for query_index, query in enumerate(queries):
        before = {row["compound"]: row for row in db.members(name)}
        # The other queries in the file must not affect this row.
        assignment = db.assign(name, file=write_fps(queries), warm=query_index % 2 == 1)[query_index]
        similarities = compute_tanimoto_matrix(query[None], bits)[0]
        nearest = before[f"c{similarities.argmax():04}"]
        assert (assignment["nearest"], assignment["similarity"]) == (nearest["compound"], similarities.max())
        assert assignment["nearest_cluster_id"] == nearest["cluster_id"]

        compound = f"c{len(bits):04}"
        bits = np.vstack([bits, query])
        db.import_files(write_fps(query[None], [compound]), library=name)
        db.cluster(name)
        (actual,) = (row for row in db.members(name) if row["compound"] == compound)
        for column in ("cluster_id", "subcluster_id"):
            is_existing_id = any(row[column] == actual[column] for row in before.values())
            assert assignment[column] == (actual[column] if is_existing_id else None)
        outcomes.append(assignment["outcome"])
    assert set(outcomes) == {"joins", "none"}


@pytest.mark.parametrize(("attach_singletons", "predicted_id", "actual_id"), [(False, None, 2), (True, 1, 1)])
def test_butina_query_near_a_member_but_not_its_centre(db, write_fps, name, attach_singletons, predicted_id, actual_id):
    chain = np.array([[start <= bit < start + 10 for bit in range(16)] for start in (0, 2, 4, 6)])
    db.import_files(write_fps(chain[:3]), library=name)
    db.cluster(name, method="butina", similarity=0.6, attach_singletons=attach_singletons)
    assert db.assign(name, file=write_fps(chain[3:])).column("cluster_id") == [predicted_id]
    db.import_files(write_fps(chain[3:], ["new"]), library=name)
    db.cluster(name)
    assert [row["cluster_id"] for row in db.members(name) if row["compound"] == "new"] == [actual_id]


def find_link_by_brute_force(bits, query, neighbour_count, shared_count):
    """Return the nearest row of `bits` that `query` links to in Jarvis-Patrick on all of them, or -1."""
    all_bits = np.vstack([bits, query])
    similarity = compute_tanimoto_matrix(all_bits, all_bits)
    np.fill_diagonal(similarity, 0)
    neighbour_lists = [find_nearest(row, neighbour_count) for row in similarity]
    links = (
        row
        for row in neighbour_lists[-1]
        if len(bits) in neighbour_lists[row] and len({*neighbour_lists[row]} & {*neighbour_lists[-1]}) >= shared_count
    )
    return next(links, -1)


@pytest.mark.parametrize(("neighbour_count", "shared_count"), [(1, 0), (3, 1), (6, 3), (8, 7), (70, 40)])
@pytest.mark.parametrize("shape", [(6, 0.5), (20, 0.35), (512, 0.02)])
def test_jarvis_patrick_links_equal_brute_force(neighbour_count, shared_count, shape):
    bits, queries = np.split(generate_fingerprints(neighbour_count, 90, *shape), [60])
    segments = [IndexSegment.from_rows(np.arange(len(bits)), bits_to_rows(bits))]
    query_neighbours = search_segments(segments, bits_to_rows(queries), 0, neighbour_count)
    neighbour_keys = np.unique(query_neighbours.target_keys)
    linked_keys = find_jarvis_patrick_links(
        query_neighbours,
        search_segments(segments, bits_to_rows(bits[neighbour_keys]), 0, neighbour_count + 1),
        neighbour_keys,
        30,
        neighbour_count,
        shared_count,
    )
    assert linked_keys.tolist() == [
        find_link_by_brute_force(bits, query, neighbour_count, shared_count) for query in queries
    ]


def test_jarvis_patrick_assigns_the_cluster_of_the_nearest_link(db, write_fps, name):
    bits, queries = np.split(generate_fingerprints(11, 160, 20, 0.35), [120])
    db.import_files(write_fps(bits), library=name)
    db.cluster(name, method="jarvis-patrick", neighbours=6, shared=3)
    cluster_ids = {int(row["compound"][1:]): row["cluster_id"] for row in db.members(name)}
    expected = [cluster_ids.get(find_link_by_brute_force(bits, query, 6, 3)) for query in queries]
    assert db.assign(name, file=write_fps(queries)).column("cluster_id") == expected
    assert 5 < expected.count(None) < 35


@pytest.mark.parametrize("method", ["bitbirch", "butina", "jarvis-patrick", "leiden"])
def test_empty_fingerprints_and_empty_clusterings_match_nothing(db, write_fps, name, method):
    bits = np.array([[0] * 8, [1] * 8], bool)
    db.import_files(write_fps(bits), library=name)
    db.cluster(name, method=method)
    assignment = db.assign(name, file=write_fps(bits))[0]
    assert (assignment["outcome"], assignment["nearest"], assignment["similarity"]) == ("none", None, 0)
    db.withdraw(name, ["c0000", "c0001"])
    db.cluster(name)
    assert db.assign(name, file=write_fps(bits)).column("outcome") == ["none", "none"]


def test_assign_returns_one_row_per_query_and_stores_nothing(db, nci):
    member = db.members("nci")[0]
    count_query = "SELECT (SELECT count(*) FROM molclust.compound), count(*) FROM molclust.run"
    before = db.sql(count_query)
    known, invalid, new = db.assign("nci", {"known": member["smiles"], "bad": "C1CC", "new": "F[Xe]F"})
    assert (known["outcome"], known["similarity"]) == ("joins", 1)
    assert (known["cluster_id"], known["subcluster_id"]) == (member["cluster_id"], member["subcluster_id"])
    assert (invalid["outcome"], invalid["problem"]) == ("unreadable", "the SMILES has an unclosed ring")
    assert (new["outcome"], new["cluster_id"]) == ("none", None)
    assert db.sql(count_query) == before
    with pytest.raises(InputError, match="'C1CC'"):
        db.assign("nci", "C1CC")
    with pytest.raises(NotFoundError):
        db.assign("nothing", "C")


def test_fingerprints_of_another_rdkit_are_not_mixed(db, name):
    db.register({"a": "CCO"}, library=name, bits=777)
    db.cluster(name)
    db.sql(
        """UPDATE molclust.recipe SET probes = 'old', software = 'RDKit/2019' WHERE bits = 777;
           UPDATE molclust.fingerprint SET bits = ~bits WHERE length(bits) = 784"""
    )
    with pytest.raises(ConflictError, match="RDKit/2019"):
        db.assign(name, "CCO")
    assert db.search("CCO", library=name).column("similarity") == [1]
    db.cluster(name, rebuild=True)
    assert db.assign(name, "CCO").column("similarity") == [1]


def test_result_tables_are_accepted_as_queries(db, nci):
    members = db.members("nci")[::50]
    assignments = db.assign("nci", members)
    assert assignments["query"] == members["compound"]
    assert assignments["cluster_id"] == members["cluster_id"]
