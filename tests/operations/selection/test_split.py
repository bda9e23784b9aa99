"""Splits and their leakage, compared with brute force."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from molclustdb.algorithms.selection.splits import assign_clusters_to_parts
from molclustdb.errors import ConflictError, InputError, UsageError
from molclustdb.operations.search import fingerprint_index
from molclustdb.operations.selection import leakage
from tests.support.fingerprint_samples import generate_fingerprints
from tests.support.reference_implementations import compute_tanimoto_matrix


@given(
    st.lists(st.integers(1, 3) | st.integers(1, 500), min_size=5, max_size=200),
    st.sampled_from([[0.8, 0.1, 0.1], [0.5, 0.5], [0.2] * 5, [0.98, 0.01, 0.01]]),
    st.integers(0, 9),
)
def test_no_part_is_empty_or_far_from_its_fraction(sizes, fractions, seed):
    part_sizes = np.bincount(assign_clusters_to_parts(np.array(sizes), fractions, seed), sizes, len(fractions))
    assert part_sizes.all()
    assert np.abs(part_sizes - np.multiply(fractions, sum(sizes))).max() <= max(sizes) * (len(fractions) - 1)


@pytest.mark.parametrize(
    ("options", "expected_fractions"),
    [
        ({}, {"train": 0.8, "validation": 0.1, "test": 0.1}),
        ({"fractions": "0.7, 0.3"}, {"train": 0.7, "test": 0.3}),
        ({"fractions": [0.75, 0, 0.25]}, {"train": 0.75, "test": 0.25}),
        ({"folds": 3}, dict.fromkeys(["fold_1", "fold_2", "fold_3"], 1 / 3)),
    ],
)
def test_no_cluster_is_divided_and_leakage_is_exact(db, write_fps, name, options, expected_fractions, monkeypatch):
    monkeypatch.setattr(fingerprint_index, "STREAMED_SEGMENT_BYTES", 64 * 150)
    monkeypatch.setattr(leakage, "QUERY_BLOCK_BYTES", 64 * 150)
    bits = generate_fingerprints(1, 700, 167, 0.3)
    bits[5] = False
    db.import_files(write_fps(bits), library=name)
    db.cluster(name, similarity=0.5)
    result = db.split(name, clustering=name, threads=2, **options)
    rows = sorted(db.splits(name), key=lambda row: row["compound"])
    members = sorted(db.members(name), key=lambda row: row["compound"])
    assert [row["cluster_id"] for row in rows] == [row["cluster_id"] for row in members]
    assert len({(row["cluster_id"], row["part"]) for row in rows}) == len(db.clusters(name))

    parts = np.array([row["part"] for row in rows])
    similarity = compute_tanimoto_matrix(bits, bits)
    assert result.parts.column("part") == list(expected_fractions)
    for summary in result.parts:
        is_in_part = parts == summary["part"]
        assert summary["compounds"] == is_in_part.sum()
        assert summary["fraction"] == pytest.approx(expected_fractions[summary["part"]], abs=0.005)
        stored_similarities = [row["similarity_to_train"] for row in rows if row["part"] == summary["part"]]
        if summary["part"] == "train":
            assert set(stored_similarities) == {None}
            continue
        nearest = similarity[is_in_part][:, ~is_in_part if "folds" in options else parts == "train"].max(axis=1)
        assert stored_similarities == nearest.tolist()
        assert (summary["median_nearest"], summary["max_nearest"]) == (np.median(nearest), nearest.max())
        assert summary["share_0.4"] == np.mean(nearest >= 0.4)


def test_split_depends_only_on_the_seed_and_requires_replace(db, nci, name):
    def create_split(**options):
        db.split(name, clustering="nci", **options)
        return db.sql("SELECT compound, part FROM molclust.splits WHERE split = %s ORDER BY 1", [name])

    first_split = create_split(threads=1)
    with pytest.raises(ConflictError, match="`replace=True`"):
        create_split()
    assert len(first_split) == len(nci)
    assert create_split(threads=2, leakage=False, replace=True) == first_split
    assert create_split(seed=1, replace=True) != first_split
    assert {row["compound"][-1] for row in create_split(where="compound LIKE '%7'", replace=True)} == {"7"}


def test_split_with_few_clusters(db, name):
    db.register({"a": "CCCCCCCCO", "b": "CCCCCCCCCO", "c": "c1ccccc1", "withdrawn": "N#N"}, library=name)
    db.cluster(name)
    db.withdraw(name, "withdrawn")
    with pytest.raises(InputError, match="3 parts need as many clusters"):
        db.split(name, clustering=name)
    assert "miss their fractions" in str(db.split(name, clustering=name, fractions=(0.9, 0.1)))
    assert db.splits(name).column("part") == ["train", "train", "test"]


@pytest.mark.parametrize(
    "fractions", ["0.8,0.1", "80,20", "1", "1,0", "0,0.5,0.5", "a,b", "nan,1", "", 0.8, [0.25] * 4]
)
def test_invalid_fractions_raise(db, fractions):
    with pytest.raises(UsageError, match="`fractions`"):
        db.split("no", clustering="nci", fractions=fractions)


@pytest.mark.parametrize("options", [{"folds": 1}, {"folds": 101}, {"folds": 2, "fractions": "0.5,0.5"}])
def test_invalid_folds_raise(db, options):
    with pytest.raises(UsageError, match="`folds`"):
        db.split("no", clustering="nci", **options)


def test_splits_include_properties(db, name):
    compounds = pd.DataFrame({"id": ["a", "b"], "smiles": ["CCCCCCO", "c1ccccc1"], "pIC50": [7.5, None]})
    db.register(compounds, library=name)
    db.cluster(name)
    db.split(name, clustering=name, folds=2)
    split = db.splits(name)
    assert dict(zip(split["compound"], split["properties"], strict=True)) == {"a": {"pIC50": 7.5}, "b": {}}
    view_rows = db.sql("SELECT * FROM molclust.splits WHERE split = %s ORDER BY part", [name])
    assert [{column: row[column] for column in split.columns} for row in view_rows] == split
