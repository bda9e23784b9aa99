"""The public array functions: results against the reference implementations, input forms and errors."""

from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from rdkit import DataStructs
from rdkit.SimDivFilters import rdSimDivPickers

from molclustdb import arrays
from molclustdb.algorithms.bits import Cutoff
from molclustdb.config.fingerprints import KIND_DEFAULTS
from molclustdb.errors import InputError, UsageError
from tests.support import reference_implementations
from tests.support.fingerprint_samples import (
    SMALL_ROW_COUNTS,
    cutoffs,
    draw_fingerprints,
    generate_fingerprints,
    pack_bits,
    thresholds,
)

BITS = generate_fingerprints(5, 300, 1021, 0.04)
PACKED = pack_bits(BITS)
CLUSTERING_FUNCTIONS = [arrays.bitbirch, arrays.butina, arrays.jarvis_patrick]


def to_bit_vectors(bits):
    return [DataStructs.CreateFromBitString("".join("01"[bit] for bit in row.tolist())) for row in bits]


def is_same_partition(labels, expected):
    return reference_implementations.canonicalise_labels(labels) == reference_implementations.canonicalise_labels(
        expected
    )


@settings(max_examples=40)
@given(draw_fingerprints(SMALL_ROW_COUNTS), cutoffs, st.booleans())
def test_butina_matches_reference(bits, cutoff, reorder):
    options = {"distance" if cutoff.is_distance else "similarity": cutoff.value, "reorder": reorder}
    expected = reference_implementations.cluster_butina(bits, cutoff, reorder)
    assert arrays.butina(bits, **options, centres=True).tolist() == expected
    assert is_same_partition(arrays.butina(bits, **options), expected)


@settings(max_examples=40)
@given(draw_fingerprints(SMALL_ROW_COUNTS), cutoffs)
def test_false_singletons_attach_to_the_nearest_centre_that_has_members(bits, cutoff):
    centres, similarity = (
        np.array(reference_implementations.cluster_butina(bits, cutoff), int),
        reference_implementations.compute_tanimoto_matrix(bits, bits),
    )
    sizes = np.bincount(centres, minlength=len(bits))
    centre_indices = np.flatnonzero(sizes > 1)
    for row in np.flatnonzero(
        (sizes == 1) & reference_implementations.compute_neighbour_mask(bits, cutoff).any(axis=1)
    ):
        centres[row] = [
            *centre_indices[reference_implementations.find_nearest(similarity[row, centre_indices], 1)],
            row,
        ][0]
    threshold = {"distance" if cutoff.is_distance else "similarity": cutoff.value}
    assert arrays.butina(bits, **threshold, attach_singletons=True, centres=True).tolist() == centres.tolist()


def test_jarvis_patrick_matches_reference():
    assert is_same_partition(
        arrays.jarvis_patrick(PACKED, 6, 2), reference_implementations.cluster_jarvis_patrick(BITS, 6, 2)
    )


def test_classic_bitbirch_matches_reference():
    tree = reference_implementations.BitBirchTree(BITS, 5, "tolerance-radius", 0.6, 0.02, True).insert_groups(
        [row] for row in range(len(BITS))
    )
    options = {"merge": "tolerance-radius", "tolerance": 0.02, "fixed_tolerance": True}
    assert is_same_partition(
        arrays.bitbirch(PACKED, 0.6, classic=True, branching_factor=5, **options), tree.get_labels()
    )


def test_default_bitbirch_labels_are_independent_of_row_order():
    order = np.random.default_rng(0).permutation(len(BITS))
    assert np.array_equal(arrays.bitbirch(PACKED)[order], arrays.bitbirch(PACKED[order], threads=1))


@settings(max_examples=40)
@given(draw_fingerprints(SMALL_ROW_COUNTS), st.sampled_from([3, 100]), st.integers(0, 2), st.booleans())
def test_maxmin_matches_reference(bits, count, first_count, has_avoid):
    first = list(range(len(bits)))[::-1][:first_count]
    avoid = bits[1::9] if has_avoid else None
    avoided = (
        reference_implementations.compute_tanimoto_matrix(bits, avoid).max(axis=1, initial=0) if has_avoid else None
    )
    assert (
        arrays.maxmin(bits, count, first, avoid=avoid).tolist()
        == reference_implementations.pick_maxmin(bits, count, first, avoided)[0]
    )


@settings(max_examples=60)
@given(draw_fingerprints(SMALL_ROW_COUNTS), thresholds, st.sampled_from([None, 4]), st.sampled_from([0, 3]))
def test_sphere_exclusion_matches_reference(bits, similarity, count, avoid_count):
    order, cutoff = np.random.default_rng(0).permutation(len(bits))[1:], Cutoff(similarity)
    allowed = order[~reference_implementations.compute_cutoff_mask(bits[order], bits[:avoid_count], cutoff).any(axis=1)]
    allowed = sorted(allowed, key=lambda row: not bits[row].any())
    picked = arrays.sphere_exclusion(bits, similarity, count=count, order=order, avoid=bits[:avoid_count])
    assert picked.tolist() == reference_implementations.pick_by_sphere_exclusion(bits, cutoff, allowed)[:count]


def test_sphere_exclusion_at_zero_excludes_rows_that_share_no_bit():
    bits = np.eye(8, dtype=bool)
    assert arrays.sphere_exclusion(bits, 0, count=2).tolist() == [0]
    assert arrays.sphere_exclusion(bits[1:], 0, avoid=bits[:1]).tolist() == []


def test_sphere_exclusion_matches_rdkit_leader_picker():
    bits = BITS[BITS.any(axis=1)]
    leaders = rdSimDivPickers.LeaderPicker().LazyBitVectorPick(to_bit_vectors(bits), len(bits), 0.5)
    assert arrays.sphere_exclusion(bits, 0.5).tolist() == list(leaders)


@pytest.mark.parametrize("method", CLUSTERING_FUNCTIONS)
def test_labels_count_from_the_largest_cluster(method):
    sizes = np.bincount(method(PACKED)).tolist()
    assert sizes == sorted(sizes, reverse=True)
    assert sizes[0] > sizes[-1] > 0


@pytest.mark.parametrize("method", CLUSTERING_FUNCTIONS)
def test_empty_single_and_duplicate_input(method):
    assert method([]).tolist() == method(PACKED[:0]).tolist() == []
    assert method(PACKED[:1]).tolist() == [0]
    assert method(np.full((20, 3), 7, np.uint8)).tolist()[:5] == [0] * 5


def test_fingerprint_kind_selects_the_defaults():
    for kind in ("ecfp4", "maccs"):
        assert np.array_equal(
            arrays.butina(PACKED, fingerprint=kind), arrays.butina(PACKED, KIND_DEFAULTS[kind].butina_threshold)
        )
    assert not np.array_equal(arrays.butina(PACKED), arrays.butina(PACKED, fingerprint="maccs"))


def test_every_form_of_input_gives_the_same_labels_and_is_not_modified():
    read_only, wide = PACKED.copy(), np.repeat(PACKED, 2, axis=1)
    read_only.flags.writeable = False
    unpacked = [BITS, BITS.astype(np.uint8), BITS.astype(np.float32), BITS.astype(int).tolist(), to_bit_vectors(BITS)]
    for form in (read_only, wide[:, ::2], np.asfortranarray(PACKED), *unpacked):
        assert np.array_equal(arrays.bitbirch(form), arrays.bitbirch(PACKED))
    assert np.array_equal(PACKED, pack_bits(BITS))


@pytest.mark.parametrize(
    ("fingerprints", "message"),
    [
        (PACKED[0], "one in each row"),
        (["CCO", "C1CC"], "row 1.*unclosed ring"),
        (None, "one in each row"),
        (PACKED.astype(np.int64), "not other int64 values"),
        (np.full((2, 8), np.nan), "not other float64 values"),
        ([[0, 1], [1]], "differ in length"),
        (PACKED[:, :0], "1 to 4,096 bytes"),
        (np.full((2, 4097), 3, np.uint8), "1 to 4,096 bytes"),
        ([DataStructs.ExplicitBitVect(8), None], "Row 1 is not a bit vector"),
        ([DataStructs.ExplicitBitVect(8), DataStructs.ExplicitBitVect(7)], "Row 1 is not a bit vector"),
    ],
)
def test_invalid_fingerprints_are_rejected(fingerprints, message):
    for method in (*CLUSTERING_FUNCTIONS, arrays.sphere_exclusion, lambda packed: arrays.maxmin(packed, 1)):
        with pytest.raises(InputError, match=message):
            method(fingerprints)


@pytest.mark.parametrize(
    ("method", "options", "message"),
    [
        (arrays.bitbirch, {"similarity": 1.2}, "from 0 to 1"),
        (arrays.bitbirch, {"similarity": float("nan")}, "from 0 to 1"),
        (arrays.bitbirch, {"branching_factor": 50}, "without `classic=True`"),
        (arrays.bitbirch, {"fingerprint": "morgan"}, "Choose from: ecfp4"),
        (arrays.bitbirch, {"threads": 1.5}, "must be an integer"),
        (arrays.bitbirch, {"classic": "false"}, "must be True, False or None"),
        (arrays.bitbirch, {"reorder": True}, "Unknown option 'reorder'"),
        (arrays.butina, {"similarity": 0.7, "distance": 0.3}, "not both"),
        (arrays.jarvis_patrick, {"neighbours": 5, "shared": 5}, "must be below"),
        (arrays.maxmin, {"count": 0}, "at least 1"),
        (arrays.maxmin, {"count": 5, "first": [300]}, "below 300"),
        (arrays.maxmin, {"count": 5, "first": [-1]}, "from 0"),
        (arrays.maxmin, {"count": 5, "first": [1, 1]}, "twice"),
        (arrays.maxmin, {"count": 1, "first": [1, 2]}, "more than `count=1`"),
        (arrays.sphere_exclusion, {"order": [0.5]}, "row indices"),
        (arrays.sphere_exclusion, {"similarity": -1}, "from 0 to 1"),
    ],
)
def test_invalid_options_are_rejected(method, options, message):
    with pytest.raises(UsageError, match=message):
        method(PACKED, **options)


def test_avoid_must_be_as_wide_as_the_candidates():
    with pytest.raises(InputError, match="Use one fingerprint"):
        arrays.maxmin(PACKED, 3, avoid=PACKED[:, :100])


@pytest.mark.parametrize("kind", KIND_DEFAULTS)
def test_docs_list_the_defaults(kind):
    typical, minimum, maximum, butina, refine, leiden, neighbours, shared, _ = KIND_DEFAULTS[kind]
    cells = [f"{minimum:.2f} to {maximum:.2f}", *(f"{value:.2f}" for value in (typical, refine, butina))]
    manual = (Path(__file__).parents[1] / "docs" / "methods.md").read_text()
    assert f"| `{kind}` | {' | '.join(cells)} | {shared} of {neighbours} | {leiden:.2f} |" in manual
    assert minimum <= typical <= maximum <= refine
