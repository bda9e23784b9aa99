"""The sequential steps of Butina, sphere exclusion, MaxMin and Jarvis-Patrick, which follow the neighbour search."""

import numpy as np

from molclustdb.kernels.compiler import inline, int64, kernel
from molclustdb.kernels.rows import Array, FingerprintRows, FloatArray, IntArray, compute_tanimoto, count_common_bits

UNASSIGNED = -1  # a row without a centre or a cluster
PRIORITY_COUNT_SHIFT = 32  # a Butina priority is (neighbour_count << PRIORITY_COUNT_SHIFT) + row_index


@kernel
def assign_sphere_centres(
    candidates: IntArray,
    starts: IntArray,
    neighbour_ids: IntArray,
    centres: IntArray,
    priorities: IntArray,
    external_priority: int,
) -> None:
    """Make each unassigned candidate a centre, and assign its unassigned neighbours to it.

    Args:
        candidates: (candidate_count,) int64 row indices.
        starts: (candidate_count + 1,) int64. Candidate k has the neighbours `neighbour_ids[starts[k]:starts[k + 1]]`.
        neighbour_ids: 1-D int64 row indices.
        centres: (row_count,) int64, updated in place. The centre of each row, or `UNASSIGNED`.
        priorities: Empty, to process the candidates in order. Otherwise (candidate_count,) int64 upper bounds, updated
            in place: the highest is recounted, and is processed and set to -1 if it did not decrease.
        external_priority: The highest priority outside `candidates`. The loop ends when no priority exceeds it.
    """
    iteration = 0
    while len(priorities) or iteration < len(candidates):
        k = iteration
        iteration += 1
        if len(priorities):
            k, max_priority = 0, priorities[0]
            for j in range(len(priorities)):
                if priorities[j] > max_priority:
                    k, max_priority = j, priorities[j]
            if max_priority <= external_priority:
                return
            unassigned_count = 0
            for i in range(starts[k], starts[k + 1]):
                unassigned_count += centres[neighbour_ids[i]] == UNASSIGNED
            if centres[candidates[k]] == UNASSIGNED and unassigned_count < max_priority >> PRIORITY_COUNT_SHIFT:
                priorities[k] = (unassigned_count << PRIORITY_COUNT_SHIFT) + candidates[k]
                continue
            priorities[k] = -1
        centre = candidates[k]
        if centres[centre] == UNASSIGNED:
            centres[centre] = centre
            for i in range(starts[k], starts[k + 1]):
                if centres[neighbour_ids[i]] == UNASSIGNED:
                    centres[neighbour_ids[i]] = centre


@kernel
def pick_farthest_rows(
    rows: FingerprintRows,
    popcounts: IntArray,
    ids: IntArray,
    max_similarities: FloatArray,
    external_similarity: float,
    external_id: int,
    picks: IntArray,
    pick_similarities: FloatArray,
) -> int:
    """Repeatedly pick the row with the lowest maximum similarity to all picks, and return the number of new picks.

    Args:
        rows: (pool_size, word_count) uint64. The candidate pool.
        popcounts, ids: (pool_size,) int64. `ids` is ascending, and ties go to the lower id.
        max_similarities: (pool_size,) float64, updated in place. Each row's maximum similarity to a pick, or infinity
            if it has been picked.
        external_similarity, external_id: The best candidate outside the pool. Picking ends when it would be next.
        picks: (capacity,) int64, output. The ids of the new picks.
        pick_similarities: (capacity,) float64, output. The maximum similarity of each when it was picked.
    """
    for pick_count in range(len(picks)):
        pick = 0
        for k in range(len(rows)):
            if max_similarities[k] < max_similarities[pick]:
                pick = k
        pick_similarity = max_similarities[pick]
        if (
            pick_similarity > external_similarity
            or (pick_similarity == external_similarity and ids[pick] > external_id)
            or pick_similarity == np.inf
        ):
            return pick_count
        picks[pick_count] = ids[pick]
        pick_similarities[pick_count] = pick_similarity
        max_similarities[pick] = np.inf
        for k in range(len(rows)):
            # A row above `external_similarity` cannot be picked in this call. The caller updates it in a later pool.
            if max_similarities[k] <= external_similarity:
                similarity = compute_tanimoto(count_common_bits(rows, k, rows, pick), popcounts[k] + popcounts[pick])
                max_similarities[k] = max(max_similarities[k], similarity)
    return len(picks)


@inline
def _find_root(parents: IntArray, node: int) -> int:
    """Return the root of `node` in the union-find forest `parents`, with path halving."""
    while parents[node] != node:
        parents[node] = parents[parents[node]]
        node = parents[node]
    return node


@kernel
def link_shared_neighbours(neighbour_ids: Array, min_shared_count: int, parents: IntArray, markers: IntArray) -> None:
    """Find the connected components of rows that list each other and share `min_shared_count` neighbours or more.

    Args:
        neighbour_ids: (row_count, neighbour_count) int32. Negative entries are ignored.
        parents: (row_count,) int64. On input, `arange(row_count)`. On output, the lowest row of each row's component.
        markers: (row_count,) int64 filled with -1, temporary. `markers[j] == i` while j is a neighbour of row i.
    """
    for i in range(len(neighbour_ids)):
        for neighbour in neighbour_ids[i]:
            if neighbour >= 0:
                markers[neighbour] = i
        for j in neighbour_ids[i]:
            if j > i:
                is_mutual = False
                shared_count = 0
                for neighbour in neighbour_ids[j]:
                    is_mutual |= neighbour == i
                    shared_count += neighbour >= 0 and markers[neighbour] == i
                if is_mutual and shared_count >= min_shared_count:
                    left_root, right_root = _find_root(parents, i), _find_root(parents, int64(j))
                    parents[max(left_root, right_root)] = min(left_root, right_root)
    for i in range(len(neighbour_ids)):
        parents[i] = _find_root(parents, i)
