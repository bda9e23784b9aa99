"""Picking from clusters in rounds, and picking by sphere exclusion."""

import numpy as np

from molclustdb.algorithms.bits import Cutoff, compute_popcounts
from molclustdb.algorithms.clustering.butina import INITIAL_BLOCK_SIZE, generate_sphere_centres
from molclustdb.algorithms.fingerprint_source import InMemorySource
from molclustdb.algorithms.search.index import SimilarityIndex
from molclustdb.kernels.rows import FingerprintRows, IntArray
from molclustdb.kernels.search import NO_MATCH

MAX_PICKS_PER_ROUND = 10
MAX_BLOCK_SIZE = 1 << 17


def _count_round_picks(remaining_counts: IntArray) -> IntArray:
    """Return the picks in one round for clusters with the 1-D `remaining_counts`: the maximum, or just over half."""
    small_cluster_counts = np.minimum(remaining_counts, remaining_counts // 2 + 1)
    return np.where(remaining_counts > MAX_PICKS_PER_ROUND, MAX_PICKS_PER_ROUND, small_cluster_counts)


def allocate_picks_in_rounds(available_counts: IntArray, pick_count: int) -> tuple[IntArray, IntArray]:
    """Allocate up to `pick_count` picks to clusters: first one to each cluster in order, then several per round.

    `available_counts` is (cluster_count,). Returns the cluster of each pick and its rank within that cluster, both 1-D.
    """
    non_empty = np.flatnonzero(available_counts)
    clusters = [non_empty]
    ranks = [np.zeros(len(non_empty), np.int64)]
    picked_counts = np.minimum(available_counts, 1)
    active = np.flatnonzero(available_counts > 1)
    remaining_count = pick_count - len(non_empty)
    while remaining_count > 0 and len(active):
        round_counts = _count_round_picks(available_counts[active] - picked_counts[active])
        round_starts = np.cumsum(round_counts) - round_counts
        clusters.append(np.repeat(active, round_counts))
        ranks.append(np.arange(round_counts.sum()) + np.repeat(picked_counts[active] - round_starts, round_counts))
        picked_counts[active] += round_counts
        active = active[picked_counts[active] < available_counts[active]]
        remaining_count -= int(round_counts.sum())
    return np.concatenate(clusters)[:pick_count], np.concatenate(ranks)[:pick_count]


def pick_by_sphere_exclusion(
    rows: FingerprintRows, order: IntArray, cutoff: Cutoff, pick_count: int, avoided_rows: FingerprintRows
) -> IntArray:
    """Pick each row in the 1-D `order` that is not within `cutoff` of an earlier pick or of `avoided_rows`.

    Returns at most `pick_count` row indices, 1-D. Empty rows, which no sphere excludes, come last. `order` is processed
    in blocks of increasing size, so a small `pick_count` compares only a prefix of it.
    """
    is_empty = (compute_popcounts(rows) == 0)[order]
    order = np.concatenate([order[~is_empty], order[is_empty]])
    source = InMemorySource(rows)
    centres = np.arange(len(rows))
    avoided_index = SimilarityIndex(avoided_rows)
    picks = np.zeros(0, np.int64)
    block_size = min(INITIAL_BLOCK_SIZE, 2 * pick_count)
    while len(picks) < pick_count and len(order):
        block, order = order[:block_size], order[block_size:]
        block_size = min(2 * block_size, MAX_BLOCK_SIZE)
        for index in (SimilarityIndex(rows[picks]), avoided_index):
            if index.target_count:
                block = block[index.find_nearest(rows[block], min_similarity=cutoff.similarity)[1].ravel() == NO_MATCH]
        for new_centres in generate_sphere_centres(source, block, cutoff, centres):
            picks = np.concatenate([picks, new_centres])
            if len(picks) >= pick_count:
                break
    return picks[:pick_count]
