"""Exact Butina clustering and sphere exclusion, in blocks, so that memory does not grow with the number of pairs."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from molclustdb import progress
from molclustdb.algorithms.bits import Cutoff, argmin_by_group, argsort_stable, compute_popcounts
from molclustdb.algorithms.clustering.spheres import SphereBuilder
from molclustdb.algorithms.deduplication import find_distinct_fingerprints
from molclustdb.algorithms.fingerprint_source import FingerprintSource, concatenate_blocks, split_into_blocks
from molclustdb.algorithms.search.index import SimilarityIndex
from molclustdb.kernels.greedy import UNASSIGNED
from molclustdb.kernels.rows import FingerprintRows, IntArray

MAX_BLOCK_BYTES = 1 << 24
INITIAL_BLOCK_SIZE = 8192
QUERY_BLOCK_SIZE = 8192


def _get_max_block_size(source: FingerprintSource) -> int:
    return min(65_536, MAX_BLOCK_BYTES // (8 * source.word_count))


def _count_block_neighbours(cutoff: Cutoff, rows: FingerprintRows, split_index: int) -> IntArray:
    """Count each row's neighbours on the other side of `split_index`, or in all `rows` if that is `len(rows)`.

    The result is (row_count,).
    """
    if split_index == len(rows):
        return SphereBuilder(rows, cutoff).count_neighbours()
    index = SimilarityIndex(rows[:split_index])
    counts = np.empty(len(rows), np.int64)
    counts[split_index:], counts[index.ids] = index.count_neighbours(rows, np.arange(split_index, len(rows)), cutoff)
    return counts


def count_all_neighbours(source: FingerprintSource, row_indices: IntArray, cutoff: Cutoff) -> IntArray:
    """Count the other rows within `cutoff` of each row, among the 1-D `row_indices`. The result has their shape."""
    popcounts = concatenate_blocks(source.map_blocks(compute_popcounts, split_into_blocks(row_indices)))
    blocks = split_into_blocks(argsort_stable(popcounts), _get_max_block_size(source))
    counts = np.zeros(len(row_indices), np.int64)
    with progress.track_progress("Counting neighbours", len(blocks) * (len(blocks) + 1) // 2) as advance:
        for i, block in enumerate(blocks):
            # The ratio of two popcounts is an upper bound on the similarity, which excludes some earlier blocks.
            min_popcount = cutoff.lower_bound * popcounts[block[0]]
            earlier_blocks = [other for other in blocks[:i] if popcounts[other[-1]] >= min_popcount]
            jobs = [*(np.concatenate([other, block]) for other in earlier_blocks), block]
            split_indices = [(len(first_block),) for first_block in [*earlier_blocks, block]]
            job_rows = [row_indices[job] for job in jobs]
            results = source.map_blocks(partial(_count_block_neighbours, cutoff), job_rows, split_indices)
            for job, job_counts in zip(jobs, results, strict=True):
                counts[job] += job_counts
                advance(1)
            advance(i - len(earlier_blocks))
    return counts


def _find_first_centres(centre_index: SimilarityIndex, cutoff: Cutoff, rows: FingerprintRows) -> IntArray:
    """Return the lowest id in `centre_index` within `cutoff` of each row, or `UNASSIGNED`, as (row_count,)."""
    neighbours = centre_index.find_neighbours(rows, cutoff, capacity=1 << 18)
    query_indices = neighbours.query_indices
    first_pairs = argmin_by_group(neighbours.ids, query_indices)
    centres = np.full(len(rows), UNASSIGNED)
    centres[query_indices[first_pairs]] = neighbours.ids[first_pairs]
    return centres


def generate_sphere_centres(
    source: FingerprintSource, order: IntArray, cutoff: Cutoff, centres: IntArray
) -> Iterator[IntArray]:
    """Make each unassigned row in the 1-D `order` a centre, and assign to it the unassigned rows within `cutoff`.

    Yields the 1-D row indices of each block's new centres. `centres`, (source.row_count,), is an output parameter: it
    has the centre of every row in `order` once the iterator is exhausted.
    """
    block_size = INITIAL_BLOCK_SIZE
    with progress.track_progress("Forming spheres", len(order)) as advance:
        while len(order):
            unassigned_count = len(order)
            block, order = order[:block_size], order[block_size:]
            rows = source.read_rows(block)
            local_centres = SphereBuilder(rows, cutoff).assign_in_order(np.arange(len(block)))
            centres[block] = block[local_centres]
            new_centres = np.flatnonzero(local_centres == np.arange(len(block)))
            yield block[new_centres]
            find_centres = partial(_find_first_centres, SimilarityIndex(rows, new_centres), cutoff)
            matches = concatenate_blocks(source.map_blocks(find_centres, split_into_blocks(order, QUERY_BLOCK_SIZE)))
            del find_centres  # releases the index before the next block is read
            is_assigned = matches != UNASSIGNED
            centres[order[is_assigned]] = block[matches[is_assigned]]
            order = order[~is_assigned]
            block_size = min(2 * block_size, _get_max_block_size(source))
            advance(unassigned_count - len(order))


def cluster_butina(
    source: FingerprintSource, row_indices: IntArray, cutoff: Cutoff, reorder: bool = False
) -> tuple[IntArray, IntArray]:
    """Cluster the rows of `source` at the 1-D, ascending `row_indices`. Ties go to the higher row, as in RDKit.

    With `reorder`, neighbour counts are updated after each cluster is formed. Returns the row index of each row's
    centre, and each row's initial neighbour count, both (len(row_indices),).
    """
    row_count = len(row_indices)
    if cutoff.similarity == 0:  # all pairs are neighbours, including those without a common bit, which a search omits
        return np.full(row_count, row_indices.max(initial=0)), np.full(row_count, row_count - 1)
    # Identical rows have equal counts and the same centre, so the highest one, which wins the tie, stands for all.
    positions, group_indices = _group_identical_rows(source, row_indices)
    distinct_rows = row_indices[positions]
    distinct_counts = count_all_neighbours(source, distinct_rows, cutoff)
    distinct_counts += _count_duplicate_neighbours(source, distinct_rows, np.bincount(group_indices) - 1, cutoff)
    counts = distinct_counts[group_indices]
    if reorder:
        with progress.track_progress("Forming spheres"):
            builder = SphereBuilder(source.read_rows(row_indices), cutoff)
            return row_indices[builder.assign_with_reordering(counts, positions)], counts
    centres = np.arange(source.row_count)
    order = argsort_stable(distinct_counts)[::-1]
    for _ in generate_sphere_centres(source, distinct_rows[order[distinct_counts[order] > 0]], cutoff, centres):
        pass
    # Empty rows are identical, but not neighbours.
    return np.where(counts > 0, centres[distinct_rows[group_indices]], row_indices), counts


def _group_identical_rows(source: FingerprintSource, row_indices: IntArray) -> tuple[IntArray, IntArray]:
    """Return the ascending last positions in `row_indices` of each fingerprint, and each row's index among those."""
    first_positions, inverse_indices = find_distinct_fingerprints(source, row_indices[::-1])
    last_positions = len(row_indices) - 1 - first_positions
    order = argsort_stable(last_positions)
    return last_positions[order], argsort_stable(order)[inverse_indices[::-1]]


def _count_duplicate_neighbours(
    source: FingerprintSource, row_indices: IntArray, duplicate_counts: IntArray, cutoff: Cutoff
) -> IntArray:
    """Sum `duplicate_counts` over the rows within `cutoff` of each row, itself included. All arrays are (row_count,).

    The search kernel has no weights, so each binary digit of the counts takes one search.
    """
    totals = np.zeros(len(row_indices), np.int64)
    for digit in range(int(duplicate_counts.max(initial=0)).bit_length()):
        for targets in split_into_blocks(row_indices[duplicate_counts >> digit & 1 == 1], _get_max_block_size(source)):
            count_hits = partial(_count_hits_per_query, SimilarityIndex(source.read_rows(targets)), cutoff)
            totals += concatenate_blocks(source.map_blocks(count_hits, split_into_blocks(row_indices))) << digit
    return totals


def _count_hits_per_query(index: SimilarityIndex, cutoff: Cutoff, rows: FingerprintRows) -> IntArray:
    """Return how many targets of `index` are within `cutoff` of each of `rows`, as (row_count,)."""
    return index.count_neighbours(rows, np.arange(len(rows)), cutoff)[0]
