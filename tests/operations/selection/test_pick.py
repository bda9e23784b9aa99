"""Picks, compared with slow reference implementations."""

import logging

import numpy as np
import pandas as pd
import pytest

from molclustdb.algorithms.selection.picks import allocate_picks_in_rounds
from molclustdb.errors import ConflictError, InputError, NotFoundError, UsageError
from tests.support.fingerprint_samples import generate_fingerprints
from tests.support.reference_implementations import compute_tanimoto_matrix, pick_maxmin


def parse_row_index(compound):
    return int(compound[1:])


def pick_from_clusters_reference(members, bits, role, is_eligible):
    """Return the ids of all eligible members, in the order in which the `clusters` method picks them."""
    clusters = {}
    for member in members:
        clusters.setdefault(member["cluster_id"], []).append(member)
    similarity = compute_tanimoto_matrix(bits, bits)
    queues, empty_queues = [], []
    for _, cluster_members in sorted(clusters.items(), key=lambda item: (-len(item[1]), item[0])):
        (representative,) = (member["compound"] for member in cluster_members if member[role])
        names = [member["compound"] for member in cluster_members if is_eligible(member["compound"])]
        (queues if bits[parse_row_index(representative)].any() else empty_queues).append(
            sorted(
                names,
                key=lambda compound: (
                    compound != representative,
                    -similarity[parse_row_index(compound), parse_row_index(representative)],
                    compound,
                ),
            )
        )
    queues += empty_queues
    picks = [queue.pop(0) for queue in queues if queue]
    while any(queues):
        for queue in queues:
            round_size = 10 if len(queue) > 10 else len(queue) // 2 + 1
            picks += queue[:round_size]
            del queue[:round_size]
    return picks


@pytest.mark.parametrize(("method", "role"), [("bitbirch", "is_medoid"), ("butina", "is_centre")])
@pytest.mark.parametrize("shape", [(20, 0.35), (167, 0.3)])
def test_cluster_pick_equals_the_reference_for_a_shuffled_import(db, write_fps, name, method, role, shape):
    bits = generate_fingerprints(3, 300, *shape)
    order = np.random.default_rng(0).permutation(len(bits))
    db.import_files(write_fps(bits[order], [f"c{row:04}" for row in order]), library=name)
    db.cluster(name, method=method, similarity=0.45)
    members = db.members(name)
    assert max(db.clusters(name).column("size")) > 12

    def check_picks(is_eligible, **options):
        expected = pick_from_clusters_reference(members, bits, role, is_eligible)
        for count in (1, 7, 60, 130, 220, 1000):
            pick = db.pick(name, clustering=name, count=count, replace=True, **options)
            assert pick.column("compound") == expected[:count]
            assert pick.column("rank") == list(range(1, len(pick) + 1))
        cluster_ids = dict(zip(members.column("compound"), members.column("cluster_id"), strict=True))
        assert all(cluster_ids[row["compound"]] == row["cluster_id"] for row in pick)

    check_picks(lambda compound: True)
    check_picks(lambda compound: compound[-1] in "13579", where="compound ~ '[13579]$'")
    withdrawn_ids = [member["compound"] for member in members if member[role]][:3]
    db.withdraw(name, withdrawn_ids)
    check_picks(lambda compound: compound not in withdrawn_ids)
    assert "in place of " + role[3:] in db.picks(name).column("reason")


def test_each_round_picks_ten_members_or_a_majority_of_the_rest():
    clusters, offsets = allocate_picks_in_rounds(np.array([23, 0, 11, 1]), 99)
    assert clusters.tolist() == [0, 2, 3, *[0] * 10, *[2] * 6, *[0] * 10, *[2] * 3, 0, 0, 2]
    assert offsets[clusters == 0].tolist() == list(range(23))


def test_medoid_pick_is_ordered_by_cluster_size(db, nci, name, caplog):
    caplog.set_level(logging.INFO, "molclustdb")
    clusters = sorted(db.clusters("nci"), key=lambda row: (-row["size"], row["cluster_id"]))
    pick = db.pick(name, clustering="nci", count=9999, method="medoids")
    assert pick.column("compound") == [row["medoid"] for row in clusters]
    assert f"Picked {len(clusters)}, not 9,999" in caplog.text
    filtered_pick = db.pick(
        name, clustering="nci", count=5, method="medoids", where="compound ~ '[13579]$'", replace=True
    )
    assert filtered_pick.column("compound") == [row["medoid"] for row in clusters if row["medoid"][-1] in "13579"][:5]


@pytest.mark.parametrize("shape", [(6, 0.5), (167, 0.3), (1021, 0.04)])
@pytest.mark.parametrize("should_avoid", [False, True])
def test_maxmin_and_sphere_equal_the_reference_implementations(db, write_fps, name, shape, should_avoid):
    bits, avoided_bits = np.split(generate_fingerprints(5, 260, *shape), [220])
    bits[[4, 9]] = False
    db.import_files(write_fps(bits), library=name)
    db.import_files(write_fps(avoided_bits), library=f"{name} avoided")
    options = {"library": name, "replace": True, "avoid": f"{name} avoided" if should_avoid else None}
    similarity_to_avoided = np.zeros(len(bits))
    if should_avoid:
        similarity_to_avoided = compute_tanimoto_matrix(bits, avoided_bits).max(axis=1)
    similarity = compute_tanimoto_matrix(bits, bits)
    picks, expected_similarities = pick_maxmin(bits, len(bits), [], similarity_to_avoided)
    for count, threads in [(30, 1), (999, 2)]:
        pick = db.pick(name, method="maxmin", count=count, threads=threads, **options)
        assert list(map(parse_row_index, pick.column("compound"))) == picks[:count]
        assert pick.column("similarity")[1:] == expected_similarities[1:count]
    for threshold in (0.25, 0.5, 1):
        expected_rows = []
        for row in sorted(np.flatnonzero(similarity_to_avoided < threshold), key=lambda row: not bits[row].any()):
            if (similarity[row, expected_rows] < threshold).all():
                expected_rows.append(row)
        for count in (3, 999):
            pick = db.pick(name, method="sphere", similarity=threshold, count=count, **options)
            assert list(map(parse_row_index, pick.column("compound"))) == expected_rows[:count]


def test_sphere_visits_candidates_in_order_of_rank_by(db, name, caplog):
    caplog.set_level(logging.INFO, "molclustdb")
    rows = [
        ("weak", "CCCCCCCCCCO", 9),
        ("strong", "CCCCCCCCCCCO", 10.5),
        ("untested", "c1ccncc1", None),
        ("vague", "C1CC1", "n.d."),
        ("other", "OC(=O)c1ccccc1", -2),
    ]
    db.register(pd.DataFrame(rows, columns=["id", "smiles", "it's 100%"]), library=name)
    options = {"library": name, "method": "sphere", "count": 9, "replace": True, "rank_by": "it's 100%"}
    pick = db.pick(name, **options)
    assert pick.column("compound") == ["strong", "other", "untested", "vague"]
    assert pick.column("value") == [10.5, -2, None, "n.d."]
    assert "2 candidates come last" in caplog.text
    assert db.pick(name, ascending=True, **options).column("compound")[:2] == ["other", "weak"]
    with pytest.raises(NotFoundError, match="Choose from: it's 100%"):
        db.pick(name, **options | {"rank_by": "potency"})
    with pytest.raises(InputError, match="No candidate has a number"):
        db.pick(name, where="compound = 'vague'", **options)


def test_fingerprints_are_backfilled_for_candidates_and_avoided_libraries(db, name):
    db.register({"salt": "CCN.Cl", "base": "CCN", "other": "c1ccccc1"}, library=name)
    db.register({"owned": "c1ccccc1"}, library=f"{name} avoided", fingerprint="maccs")
    options = {"library": name, "method": "sphere", "similarity": 1, "count": 9, "avoid": f"{name} avoided"}
    assert db.pick(name, **options).column("compound") == ["salt"]
    assert db.pick(name, as_drawn=True, replace=True, **options).column("compound") == ["salt", "base"]


def test_different_recipes_are_never_compared(db, write_fps, nci, name):
    db.import_files(write_fps(generate_fingerprints(0, 5, 2048, 0.02)), library=name)
    with pytest.raises(ConflictError, match="cannot be compared"):
        db.pick(name, library="nci", count=2, avoid=name)
    with pytest.raises(ConflictError, match="no structures"):
        db.pick(name, library=name, count=2, fingerprint="ecfp4")


def test_stored_pick_is_unaffected_by_later_changes(db, name):
    db.register({"a": "CCCCCCO", "b": "CCCCCCCO", "c": "c1ccccc1"}, library=name)
    run = db.cluster(name)
    pick = db.pick(name, clustering=name, count=3)
    with pytest.raises(ConflictError, match="`replace=True`"):
        db.pick(name, clustering=name, count=1)
    with pytest.raises(InputError, match="satisfies `where`"):
        db.pick(name, clustering=name, count=1, where="false", replace=True)
    db.withdraw(name, "a")
    db.register({"c": "c1ccncc1"}, library=name, replace=True)
    db.cluster(name, rebuild=True, similarity=0.9)
    db.prune(name, keep=1)
    db.drop("clustering", name)
    assert db.picks(name) == pick
    view_rows = db.sql("SELECT * FROM molclust.picks WHERE pick = %s ORDER BY rank", [name])
    assert [{column: row[column] for column in pick.columns} for row in view_rows] == pick
    assert {(row["clustering"], row["run_id"]) for row in view_rows} == {(name, run.run_id)}


@pytest.mark.parametrize("method", ["clusters", "medoids", "maxmin", "sphere"])
def test_empty_library_gives_an_empty_pick(db, name, method):
    db.register({"a": "C"}, library=name)
    db.withdraw(name, "a")
    db.cluster(name)
    assert db.pick(name, clustering=name, count=1, method=method) == []


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"similarity": 0.5}, "`similarity` does not apply to `method='clusters'`"),
        ({"method": "medoids", "bits": 512}, "`bits` does not apply"),
        ({"method": "maxmin", "rank_by": "x"}, "`rank_by` does not apply"),
        ({"as_drawn": False}, "`as_drawn` does not apply"),
        ({"method": "sphere", "ascending": True}, "without `rank_by`"),
        ({"method": "sphere", "similarity": 1.5}, "from 0 to 1"),
        ({"method": "sphere", "similarity": 0}, "exclude all others"),
        ({"method": "random"}, "Choose from"),
        ({"count": 0}, "`count`"),
        ({"library": "nci"}, "either"),
        ({"clustering": None, "library": "nci", "method": "medoids"}, "needs `clustering`"),
    ],
)
def test_invalid_options_raise_and_store_nothing(db, nci, name, options, message):
    with pytest.raises(UsageError, match=message):
        db.pick(name, **{"clustering": "nci", "count": 3} | options)
    with pytest.raises(NotFoundError):
        db.picks(name)


def test_cluster_pick_reproduces_teachopencadd_on_egfr(db, shared, name):
    db.import_files(shared / "egfr.csv", library=name, fingerprint="rdkit5", as_drawn=True)
    db.cluster(name, method="butina", distance=0.2)
    pick = db.pick(name, clustering=name, count=1140)
    assert pick[0]["compound"] == "CHEMBL3671499"
    assert pick.column("reason") == ["centre"] * 1128 + ["near centre"] * 12
    assert pick.column("cluster_id")[1128:] == [1] * 10 + [2] * 2


def test_picks_include_properties(db, name):
    compounds = pd.DataFrame({"id": ["a", "b"], "smiles": ["CCCCCCO", "c1ccccc1"], "pIC50": [7.5, None]})
    db.register(compounds, library=name)
    pick = db.pick(name, library=name, count=2, method="sphere", rank_by="pIC50")
    assert pick.columns[-2:] == ["value", "properties"]
    assert pick["properties"] == db.picks(name)["properties"] == [{"pIC50": 7.5}, {}]
    assert pick.spread()["pIC50"] == [7.5, None]
    assert "properties" not in str(pick)
