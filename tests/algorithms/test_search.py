"""Similarities, cutoffs and the index, against the reference implementations."""

from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from molclustdb.algorithms.bits import Cutoff, compute_pair_similarities
from molclustdb.algorithms.fingerprint_source import InMemorySource
from molclustdb.algorithms.search.index import QUERY_BATCH_SIZE, SimilarityIndex
from molclustdb.algorithms.search.neighbours import find_nearest_targets
from molclustdb.algorithms.search.segments import IndexSegment, SegmentedIndex, search_segments
from molclustdb.config.fingerprints import MAX_BITS
from molclustdb.config.threads import limit_threads
from molclustdb.kernels.search import NO_MATCH
from tests.support import reference_implementations as reference
from tests.support.fingerprint_samples import (
    bits_to_rows,
    cutoffs,
    draw_fingerprints,
    generate_fingerprints,
    thresholds,
)


def assert_threshold_search_is_exact(targets, queries, cutoff, is_removed=None):
    index = SimilarityIndex(bits_to_rows(targets))
    similarities = reference.compute_tanimoto_matrix(queries, targets)
    is_within_cutoff = reference.compute_cutoff_mask(queries, targets, cutoff)
    expected = is_within_cutoff & (similarities > 0)
    if is_removed is not None:
        index.remove_targets(is_removed)
        expected &= ~is_removed
    neighbours = index.find_neighbours(bits_to_rows(queries), cutoff, capacity=7)
    is_listed = np.zeros_like(expected)
    is_listed[neighbours.query_indices, neighbours.ids] = True
    assert np.array_equal(is_listed & (similarities > 0), expected)
    assert len(neighbours.ids) == is_listed.sum()
    assert not (is_listed & ~is_within_cutoff).any()
    assert np.array_equal(neighbours.similarities, similarities[neighbours.query_indices, neighbours.ids])
    query_counts, slot_counts = index.count_neighbours(bits_to_rows(queries), np.arange(len(queries)), cutoff)
    assert np.array_equal(query_counts, is_listed.sum(axis=1))
    assert slot_counts.sum() == is_listed.sum()


def assert_top_k_search_is_exact(targets, queries, neighbour_count, min_similarity):
    results = SimilarityIndex(bits_to_rows(targets)).find_nearest(
        bits_to_rows(queries), neighbour_count, min_similarity
    )
    for similarities, top_similarities, ids in zip(
        reference.compute_tanimoto_matrix(queries, targets), *results, strict=True
    ):
        expected = reference.find_nearest(similarities, neighbour_count, min_similarity)
        padding_count = neighbour_count - len(expected)
        assert ids.tolist() == expected + [NO_MATCH] * padding_count
        assert top_similarities.tolist() == similarities[expected].tolist() + [min_similarity] * padding_count


@settings(max_examples=50)
@given(draw_fingerprints())
def test_pair_similarities_match_reference(bits):
    left, right = np.random.default_rng(0).permuted(np.tile(np.arange(len(bits)), (2, 1)), axis=1)
    similarities = compute_pair_similarities(bits_to_rows(bits), left, bits_to_rows(bits), right)
    assert np.array_equal(similarities, reference.compute_tanimoto_matrix(bits, bits)[left, right])


@pytest.mark.parametrize("percent", [1, 7, 20, 28, 30, 35, 55, 56, 57, 65, 70, 99, 100])
def test_similarity_cutoff_is_inclusive_and_exact(percent):
    min_common_by_sum = Cutoff(percent / 100).get_min_common_by_sum(8)
    for popcount_sum in range(1, len(min_common_by_sum)):
        common_count = int(min_common_by_sum[popcount_sum])
        if 2 * common_count <= popcount_sum:
            assert Fraction(common_count, popcount_sum - common_count) >= Fraction(percent, 100)
        common_count = min(common_count - 1, popcount_sum // 2)
        assert Fraction(common_count, popcount_sum - common_count) < Fraction(percent, 100)


def test_boundary_pair_satisfies_similarity_cutoff_but_not_rdkit_distance_cutoff():
    index = SimilarityIndex(bits_to_rows(np.arange(10)[None] < 10))
    query = bits_to_rows(np.arange(10)[None] < 7)
    assert index.find_neighbours(query, Cutoff(0.7)).similarities.tolist() == [0.7]
    assert index.find_neighbours(query, Cutoff(0.3, is_distance=True)).similarities.tolist() == []


@settings(max_examples=50)
@given(draw_fingerprints(), cutoffs, st.booleans())
def test_threshold_search_matches_reference(bits, cutoff, has_removed_targets):
    is_removed = np.arange(len(bits)) % 4 == 1 if has_removed_targets else None
    assert_threshold_search_is_exact(bits, bits[::-3], cutoff, is_removed)


@settings(max_examples=50)
@given(draw_fingerprints(), st.sampled_from([1, 2, 10, 80]), thresholds)
def test_top_k_search_matches_reference(bits, neighbour_count, min_similarity):
    assert_top_k_search_is_exact(bits, bits[::-7], neighbour_count, min_similarity)


@pytest.mark.parametrize("popcount", [1, 7, 8, 9, 119, 120, 121, 127, 128, 240, 241, 255, 256, 1024, MAX_BITS])
def test_search_is_exact_at_counter_boundaries(popcount):
    popcounts = np.array([popcount, popcount - 1, popcount // 2, popcount + 1, 0, popcount])
    bits = np.arange(min(MAX_BITS, popcount + 1)) < popcounts[:, None]
    assert_top_k_search_is_exact(bits, bits, 6, 0.0)
    for similarity in (0.01, 0.5, 1.0):
        assert_threshold_search_is_exact(bits, bits, Cutoff(similarity))


@pytest.mark.parametrize("thread_count", [1, 3])
def test_search_is_exact_across_query_batches(thread_count):
    bits = generate_fingerprints(1, QUERY_BATCH_SIZE + 600, 167, 0.3)
    with limit_threads(thread_count):
        assert_threshold_search_is_exact(bits[:520], bits, Cutoff(0.5))
        assert_top_k_search_is_exact(bits[:520], bits, 3, 0.0)


@settings(max_examples=30)
@given(draw_fingerprints(), thresholds)
def test_nearest_targets_match_reference(bits, min_similarity):
    row_indices = np.arange(1, len(bits), 2)
    targets = bits[::2]
    source = InMemorySource(bits_to_rows(bits))
    ids = find_nearest_targets(source, row_indices, bits_to_rows(targets), min_similarity)[1]
    similarities = reference.compute_tanimoto_matrix(bits[row_indices], targets)
    assert ids.tolist() == [[*reference.find_nearest(row, 1, min_similarity), NO_MATCH][0] for row in similarities]


@pytest.mark.parametrize("top", [None, 6])
def test_copy_without_keys_leaves_the_original_index_unchanged(top):
    rows = bits_to_rows(np.ones((3, 8), bool))
    original = SegmentedIndex(tuple(IndexSegment.from_rows(np.arange(3) + start, rows) for start in (10, 20)))

    def list_keys(index):
        return search_segments(index.segments, rows[:1], 0.5, top).target_keys.tolist()

    reduced = original.copy_without_keys(np.array([5, 11, 22])).copy_without_keys(np.array([12]))
    assert list_keys(reduced) == [10, 20, 21]
    assert list_keys(reduced.copy_with_rows(np.array([30]), rows[:1])) == [10, 20, 21, 30]
    assert list_keys(original) == [10, 11, 12, 20, 21, 22]
