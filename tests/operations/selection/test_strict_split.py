"""`split` with `max_similarity`, compared with brute force and with RDKit."""

import tracemalloc

import numpy as np
import pytest
from rdkit import DataStructs

from molclustdb.algorithms.bits import Cutoff, to_fingerprint_rows
from molclustdb.algorithms.search import segments
from molclustdb.algorithms.selection import strict_splits
from molclustdb.algorithms.selection.splits import EXCLUDED
from molclustdb.algorithms.selection.strict_splits import assign_strict_parts
from molclustdb.errors import InputError, NotFoundError
from tests.support.reference_implementations import compute_tanimoto_matrix


def generate_chain(row_count, step_size):
    """Return bits in which each row differs from the previous one by `step_size` of its 30 draws."""
    draws = np.random.default_rng(0).integers(0, 512, row_count * step_size + 30)
    bits = np.zeros((row_count, 512), bool)
    for index, row in enumerate(bits):
        row[draws[index * step_size : index * step_size + 30]] = True
    return bits


def convert_to_rows(bits):
    return to_fingerprint_rows(np.packbits(bits, axis=1, bitorder="little"))


@pytest.mark.parametrize("fractions", [[0.8, 0.2], [0.8, 0.1, 0.1], [0.25] * 4])
@pytest.mark.parametrize("step_size", [2, 8, 30])
def test_guarantee_holds_and_each_exclusion_is_needed(fractions, step_size, monkeypatch):
    monkeypatch.setattr(segments, "MAX_QUERIES_PER_BATCH", 70)
    order = np.random.default_rng(1).permutation(900)
    bits, labels = generate_chain(900, step_size)[order], order // 3
    parts = assign_strict_parts(convert_to_rows(bits), labels, fractions, Cutoff(0.5), seed=0)
    is_similar = compute_tanimoto_matrix(bits, bits) >= 0.5
    is_kept = parts != EXCLUDED
    assert not (is_similar & (parts[:, None] != parts))[is_kept][:, is_kept].any()
    assert len(set(zip(labels[is_kept], parts[is_kept], strict=True))) == len(set(labels[is_kept]))
    assert np.bincount(parts[is_kept]) / is_kept.sum() == pytest.approx(fractions, abs=0.02)
    assert is_similar[~is_kept][:, is_kept].any(axis=1).all()
    assert is_kept.mean() >= (1 if step_size == 30 else 0.95)


def test_memory_does_not_grow_with_the_pair_count(monkeypatch):
    monkeypatch.setattr(strict_splits, "MAX_ROUND_COUNT", 1)
    monkeypatch.setattr(segments, "MAX_PAIRS_PER_BATCH", 10_000)
    rows = convert_to_rows(np.ones((1_200, 512), bool))
    assign_strict_parts(rows[:10], np.arange(10), [0.5, 0.5], Cutoff(0.5), seed=0)  # loads the kernels
    tracemalloc.start()
    assign_strict_parts(rows, np.arange(len(rows)), [0.5, 0.5], Cutoff(0.5), seed=0)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 2 * len(rows) ** 2  # storing each pair once would take twice that


def test_unreachable_fractions_are_reported_and_not_stored(db, write_fps, name):
    bits = generate_chain(200, 10)
    bits[4:, :200] = True
    db.import_files(write_fps(bits), library=name)
    db.cluster(name, method="butina", similarity=0.99)
    with pytest.raises(InputError, match=r"closest split found has train \d+.*excludes \d+ of the 200"):
        db.split(name, clustering=name, fractions=[0.5, 0.5], max_similarity=0.5)
    with pytest.raises(NotFoundError):
        db.splits(name)


def test_egfr_has_no_similar_pair_across_parts_by_rdkit(db, name, shared):
    db.import_files(shared / "egfr.csv", library=name)
    db.cluster(name)
    result = db.split(name, clustering=name, max_similarity=0.55, fractions=[0.8, 0.2])
    compounds, packed = db.get_fingerprints(name)
    vectors = {
        compound: DataStructs.CreateFromBinaryText(row.tobytes())
        for compound, row in zip(compounds["compound"], packed, strict=True)
    }
    rows = [row for row in db.splits(name) if row["part"] != "excluded"]
    assert len(rows) + result.excluded == len(packed)
    others = [vectors[row["compound"]] for row in rows if row["part"] == "train"]
    held_out = [row for row in rows if row["part"] == "test"]
    nearest = [max(DataStructs.BulkTanimotoSimilarity(vectors[row["compound"]], others)) for row in held_out]
    assert max(nearest) < 0.55 and [row["similarity_to_train"] for row in held_out] == pytest.approx(nearest)
    assert len(held_out) / len(rows) == pytest.approx(0.2, abs=0.02)
    assert result.excluded <= len(packed) / 10
