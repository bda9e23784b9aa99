"""MaxMin picking: each pick is the candidate with the lowest maximum similarity to the previous picks."""

from collections.abc import Iterator
from math import isqrt

import numpy as np

from molclustdb import progress
from molclustdb.algorithms.bits import compute_popcounts
from molclustdb.algorithms.fingerprint_source import InMemorySource
from molclustdb.algorithms.search.index import SimilarityIndex
from molclustdb.algorithms.search.neighbours import find_nearest_targets
from molclustdb.kernels.greedy import pick_farthest_rows
from molclustdb.kernels.rows import FingerprintRows, FloatArray, IntArray

POOL_SIZE = 8192
AVOIDED_SAMPLE_STEP = 16  # every 16th avoided row gives each candidate its initial lower bound
EMPTY_ROW_SCORE = 2.0  # above every similarity: an empty row resembles nothing, but that does not make it diverse


def pick_maxmin(
    rows: FingerprintRows, pick_count: int, initial_picks: IntArray, avoided_rows: FingerprintRows
) -> tuple[IntArray, FloatArray]:
    """Pick `pick_count` of `rows`, or all if there are fewer. Ties go to the lower row index, and empty rows come last.

    A candidate's maximum similarity to the picks never decreases, so a stale value is a lower bound. Only the pool of
    lowest values is updated, and picks are made from it until a candidate outside it could be lower.

    Args:
        initial_picks: 1-D row indices, at most `pick_count`. The result starts with them.
        avoided_rows: Fingerprints that are treated as previous picks.

    Returns:
        The row indices of the picks, and the maximum similarity of each to the previous picks and to `avoided_rows`,
        which is 0 for `initial_picks`. Both are (pick_count,).
    """
    pick_count = min(pick_count, len(rows))
    avoided_sample = avoided_rows[::AVOIDED_SAMPLE_STEP].copy()
    max_similarities = find_nearest_targets(InMemorySource(rows), np.arange(len(rows)), avoided_sample)[0]
    avoided_index = SimilarityIndex(avoided_rows)
    needs_avoided_search = np.full(len(rows), len(avoided_rows) > 1)
    picks = np.empty(pick_count, np.int64)
    pick_similarities = np.zeros(pick_count)
    picked_count = len(initial_picks)
    picks[:picked_count] = initial_picks
    popcounts = compute_popcounts(rows)
    max_similarities[popcounts == 0] = EMPTY_ROW_SCORE
    max_similarities[initial_picks] = np.inf
    compared_counts = np.zeros(len(rows), np.int64)  # how many picks each entry of `max_similarities` includes
    pools = _generate_pools(max_similarities)
    with progress.track_progress("Picking", pick_count) as advance:
        while picked_count < pick_count:
            pool, external_similarity, external_id = next(pools)
            if len(stale := pool[needs_avoided_search[pool] & (max_similarities[pool] < 1)]):
                similarities = avoided_index.find_nearest(rows[stale], min_similarity=max_similarities[stale])[0]
                max_similarities[stale] = similarities.ravel()
                needs_avoided_search[stale] = False
            pool_rows = rows[pool]
            recent_index = SimilarityIndex(rows[picks[compared_counts[pool].min() : picked_count]])
            similarities = recent_index.find_nearest(pool_rows, min_similarity=np.minimum(max_similarities[pool], 1))[0]
            pool_similarities = np.maximum(similarities.ravel(), max_similarities[pool])
            compared_counts[pool] = picked_count
            added_count = pick_farthest_rows(
                pool_rows,
                popcounts[pool],
                pool,
                pool_similarities,
                external_similarity,
                external_id,
                picks[picked_count:],
                pick_similarities[picked_count:],
            )
            max_similarities[pool] = pool_similarities
            picked_count += added_count
            advance(added_count)
    pick_similarities[popcounts[picks] == 0] = 0
    return picks, pick_similarities


def _generate_pools(values: FloatArray) -> Iterator[tuple[IntArray, float, int]]:
    """Yield `_select_lowest(values, POOL_SIZE)` indefinitely, while the caller increases the 1-D `values` in place.

    Pools are selected from a shortlist, which is rebuilt only when a value outside it could be needed.
    """
    while True:
        shortlist, *next_after_shortlist = _select_lowest(values, max(2 * POOL_SIZE, isqrt(POOL_SIZE * len(values))))
        ids = np.append(shortlist, len(values))
        while True:
            pool, next_value, next_index = _select_lowest(values[shortlist], POOL_SIZE)
            if [next_value, ids[next_index]] > next_after_shortlist:
                break
            yield ids[pool], next_value, int(ids[next_index])


def _select_lowest(values: FloatArray, count: int) -> tuple[IntArray, float, int]:
    """Return the ascending indices of the `count` lowest of the 1-D `values`, and the next value and its index.

    Ties go to the lower index. If no value remains, the next value is infinity and its index is `len(values)`.
    """
    if len(values) <= count:
        return np.arange(len(values)), np.inf, len(values)
    next_value = np.partition(values, count)[count]
    lower_indices = np.flatnonzero(values < next_value)
    tied_indices = np.flatnonzero(values == next_value)
    tie_count = count - len(lower_indices)
    indices = np.sort(np.concatenate([lower_indices, tied_indices[:tie_count]]))
    return indices, float(next_value), int(tied_indices[tie_count])
