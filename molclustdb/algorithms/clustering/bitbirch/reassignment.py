"""Reassignment of rows to centroids that keeps close analogues in one cluster.

Assigning each row to its nearest centroid would separate analogues on opposite sides of a cluster boundary. Instead,
each row is linked to its nearest analogue, and each connected component of that graph votes for one centroid.

Arrays are indexed by position in `order`, the 1-D indices of the rows of `source` that are clustered:
    candidates: (len(order), 2) int32. Each row's best centroids within the threshold, best first, or `UNASSIGNED`.
    votes: (len(order), 2) uint16. The weight of each candidate. Integers make the sums independent of their order.
    current_labels: (len(order),) int64. Each row's current centroid, or `UNASSIGNED`.
"""

from functools import partial

import numpy as np

from molclustdb import progress
from molclustdb.algorithms.bits import argmin_by_group, argsort_stable, compute_pair_similarities, label_runs
from molclustdb.algorithms.fingerprint_source import FingerprintSource, split_by_label, split_into_blocks
from molclustdb.algorithms.search.index import SimilarityIndex, get_group_slot_ranges
from molclustdb.algorithms.threads import map_in_threads
from molclustdb.kernels.greedy import UNASSIGNED
from molclustdb.kernels.rows import Array, FingerprintRows, FloatArray, IntArray
from molclustdb.kernels.search import NO_MATCH

CANDIDATE_COUNT = 2  # a row's analogue is searched for among the rows that share one of its candidate centroids
MAX_POOL_SIZE = 8192  # more rows with one candidate are searched in parts, so that the time stays linear
VOTE_SCALE = 10_000  # the vote for a similarity of 1
CURRENT_CLUSTER_BONUS = 0.1  # a row leaves its cluster only for a centroid that is this much more similar


def reassign_rows(
    source: FingerprintSource,
    order: IntArray,
    centroids: FingerprintRows,
    threshold: float,
    current_labels: IntArray | None = None,
) -> IntArray:
    """Return (len(order),) indices of `centroids` that are within `threshold` of each row, or `UNASSIGNED`."""
    if not len(centroids):
        return np.full(len(order), UNASSIGNED)
    candidates, votes = _find_candidate_centroids(source, order, centroids, threshold, current_labels)
    min_similarity = (1 + threshold) / 2  # halfway to identity suits every kind of fingerprint
    labels = _vote_by_component(
        label_components(find_nearest_analogues(source, order, candidates, min_similarity)), candidates, votes
    )
    # A centroid that is not one of the row's own candidates may be outside the threshold.
    blocks = _split_in_storage_order(order, np.flatnonzero((labels != candidates[:, 0]) & (labels != candidates[:, 1])))
    block_arguments = ((labels[block],) for block in blocks)
    row_blocks = [order[block] for block in blocks]
    results = source.map_blocks(partial(_compute_centroid_similarities, centroids), row_blocks, block_arguments)
    for block, similarities in zip(blocks, results, strict=True):
        below_threshold = block[similarities < threshold]
        labels[below_threshold] = candidates[below_threshold, 0]
    return labels


def _split_in_storage_order(order: IntArray, positions: IntArray) -> list[IntArray]:
    """Split the 1-D `positions` in `order` into blocks by ascending row index, which is the fastest order to read."""
    return split_into_blocks(positions[argsort_stable(order[positions])])


def _compute_centroid_similarities(centroids: FingerprintRows, rows: FingerprintRows, labels: IntArray) -> FloatArray:
    """Return the similarity of each `rows[i]` to `centroids[labels[i]]`, as (row_count,)."""
    return compute_pair_similarities(rows, np.arange(len(rows)), centroids, labels)


def _find_candidate_centroids(
    source: FingerprintSource,
    order: IntArray,
    centroids: FingerprintRows,
    threshold: float,
    current_labels: IntArray | None,
) -> tuple[Array, Array]:
    """Return `candidates` and `votes` for all rows."""
    candidates = np.empty((len(order), CANDIDATE_COUNT), np.int32)
    votes = np.empty((len(order), CANDIDATE_COUNT), np.uint16)
    blocks = _split_in_storage_order(order, np.arange(len(order)))
    block_arguments = ((None if current_labels is None else current_labels[block],) for block in blocks)
    # Only `current_labels` needs the centroid rows, so they are not sent to Dask workers otherwise.
    needed_centroids = centroids[:0] if current_labels is None else centroids
    find_candidates = partial(_find_block_candidates, SimilarityIndex(centroids), needed_centroids, threshold)
    with progress.track_progress("Finding nearest centroids", len(order)) as advance:
        results = source.map_blocks(find_candidates, [order[block] for block in blocks], block_arguments)
        for block, result in zip(blocks, results, strict=True):
            candidates[block], votes[block] = result
            advance(len(block))
    return candidates, votes


def _find_block_candidates(
    index: SimilarityIndex,
    centroids: FingerprintRows,
    threshold: float,
    rows: FingerprintRows,
    current_labels: IntArray | None,
) -> tuple[Array, Array]:
    """Return `candidates` and `votes` for `rows`. A current centroid within `threshold` is always a candidate."""
    scores, candidates = index.find_nearest(rows, CANDIDATE_COUNT, threshold)
    is_missing = candidates == NO_MATCH
    scores[is_missing] = 0
    candidates[is_missing] = UNASSIGNED
    if current_labels is not None:
        current_similarities = _compute_centroid_similarities(centroids, rows, np.maximum(current_labels, 0))
        eligible = np.flatnonzero((current_labels != UNASSIGNED) & (current_similarities >= threshold))
        columns = np.where(candidates[eligible, 0] == current_labels[eligible], 0, 1)
        candidates[eligible, columns] = current_labels[eligible]
        scores[eligible, columns] = current_similarities[eligible] + CURRENT_CLUSTER_BONUS
        needs_swap = scores[:, 1] > scores[:, 0]
        candidates[needs_swap] = candidates[needs_swap, ::-1]
        scores[needs_swap] = scores[needs_swap, ::-1]
    return candidates.astype(np.int32), np.ceil(scores * VOTE_SCALE).astype(np.uint16)


def find_nearest_analogues(
    source: FingerprintSource, order: IntArray, candidates: Array, min_similarity: float
) -> IntArray:
    """Return the position of each row's nearest other row among those that share a candidate, as (len(order),).

    A row without one at or above `min_similarity` gets its own position. The rows must be distinct.
    """
    pools = _assign_pools(candidates)
    blocks = split_by_label(pools)  # indices into the flattened `candidates`
    block_arguments = ((pools[block],) for block in blocks)
    row_blocks = [order[block // CANDIDATE_COUNT] for block in blocks]
    results = source.map_blocks(partial(_find_nearest_in_pools, min_similarity), row_blocks, block_arguments)
    max_similarities = np.zeros(len(order))
    nearest = np.arange(len(order))
    with progress.track_progress("Finding close analogues", sum(map(len, blocks))) as advance:
        for block, (query_indices, neighbour_indices, block_similarities) in zip(blocks, results, strict=True):
            for column in range(CANDIDATE_COUNT):  # separately, because a row can occur once per column in a block
                pairs = np.flatnonzero(block[query_indices] % CANDIDATE_COUNT == column)
                positions = block[query_indices[pairs]] // CANDIDATE_COUNT
                neighbours = block[neighbour_indices[pairs]] // CANDIDATE_COUNT
                similarities = block_similarities[pairs]
                wins_tie = (similarities == max_similarities[positions]) & (neighbours < nearest[positions])
                is_nearer = (similarities > max_similarities[positions]) | wins_tie
                max_similarities[positions[is_nearer]] = similarities[is_nearer]
                nearest[positions[is_nearer]] = neighbours[is_nearer]
            advance(len(block))
    return nearest


def _assign_pools(candidates: Array) -> Array:
    """Return a pool label for each element of the flattened `candidates`, as (2 * len(order),) int32.

    The pool is the candidate, unless it has over `MAX_POOL_SIZE` rows. Then it is split in order of each row's other
    candidate, so that rows with the same two candidates tend to share a pool.
    """
    pools = candidates.flatten()
    sizes = np.bincount(pools + 1)
    oversized = np.flatnonzero((sizes > MAX_POOL_SIZE)[pools + 1] & (pools != UNASSIGNED))
    oversized = oversized[argsort_stable(pools[oversized ^ 1] + 1)]  # `^ 1` selects the row's other candidate
    oversized = oversized[argsort_stable(pools[oversized])]
    ranks = np.arange(len(oversized)) - np.searchsorted(pools[oversized], pools[oversized])
    pools[oversized] = len(sizes) + np.cumsum(ranks % MAX_POOL_SIZE == 0)
    return pools


def _find_nearest_in_pools(
    min_similarity: float, rows: FingerprintRows, pools: Array
) -> tuple[IntArray, IntArray, FloatArray]:
    """Find each row's nearest other row in its pool. `pools` is (row_count,) int32 and sorted.

    Returns the indices of the rows that have one, the indices of those neighbours, and the similarities, all 1-D.
    """
    pools = label_runs(pools)
    slot_ranges = get_group_slot_ranges(pools, pools)
    similarities, ids = SimilarityIndex(rows, groups=pools).find_nearest(rows, 2, min_similarity, slot_ranges)
    query_indices = np.flatnonzero(ids[:, 1] != NO_MATCH)  # the rows are distinct, so column 0 is the row itself
    return query_indices, ids[query_indices, 1], similarities[query_indices, 1]


def label_components(nearest: IntArray) -> IntArray:
    """Label the connected components of the graph with the edges from i to `nearest[i]`. Both are (row_count,).

    Each component has one cycle: a self-loop or a mutual pair. Its lowest index is the label, found by pointer jumping.
    """
    roots = np.arange(len(nearest))
    roots = np.where(nearest[nearest] == roots, np.minimum(nearest, roots), nearest)
    for _ in range(len(roots).bit_length()):
        previous_roots, roots = roots, roots[roots]
        if np.array_equal(previous_roots, roots):
            break
    return roots


def _vote_by_component(components: IntArray, candidates: Array, votes: Array) -> IntArray:
    """Return the candidate with the most votes in each row's component. Ties go to the lower centroid.

    `components` and the result are (len(order),).
    """

    def count_votes(members: IntArray) -> IntArray:
        local_components = label_runs(components[members])
        # A key packs a component into the high 32 bits, and a candidate plus 1 into the low 32 bits.
        keys = ((local_components[:, None] << 32) + candidates[members] + 1).ravel()
        keys, inverse_indices = np.unique(keys, return_inverse=True)
        totals = np.bincount(inverse_indices, votes[members].ravel())
        winning_keys = keys[argmin_by_group(-totals, keys >> 32)]
        return (winning_keys & 0xFFFFFFFF)[local_components] - 1

    labels = np.empty(len(components), np.int64)
    blocks = split_by_label(components)
    for members, block_labels in zip(blocks, map_in_threads(count_votes, blocks), strict=True):
        labels[members] = block_labels
    return labels
