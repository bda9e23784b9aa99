"""Enrichment of actives in clusters: the hypergeometric test, its Benjamini-Hochberg adjustment and odds ratios."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Int64Array = NDArray[np.int64]
Float64Array = NDArray[np.float64]

MAX_ENRICHED_Q_VALUE = 0.05  # exclusive


@dataclass(frozen=True)
class Enrichment:
    """The clusters that have a tested member, by ascending q and then by descending odds ratio.

    Each array has the shape (cluster_count,).
    """

    cluster_ids: Int64Array
    tested_counts: Int64Array
    active_counts: Int64Array
    odds_ratios: Float64Array
    p_values: Float64Array
    q_values: Float64Array

    @property
    def enriched_count(self) -> int:
        """The number of enriched clusters, which are the first ones."""
        return int(np.count_nonzero(self.q_values < MAX_ENRICHED_Q_VALUE))

    def find_indices(self, cluster_ids: Int64Array) -> Int64Array:
        """Return the index of each of `cluster_ids`, all of which must have a tested member."""
        order = np.argsort(self.cluster_ids)
        return order[np.searchsorted(self.cluster_ids[order], cluster_ids)]


def compute_enrichment(cluster_ids: Int64Array, is_active: NDArray[np.bool_]) -> Enrichment:
    """Test each cluster for more actives than chance gives. Both arrays have one entry per tested compound."""
    distinct_ids, labels, tested_counts = np.unique(cluster_ids, return_inverse=True, return_counts=True)
    active_counts = np.bincount(labels[is_active], minlength=len(distinct_ids))
    total_active_count = int(active_counts.sum())
    inactive_counts = tested_counts - active_counts
    other_active_counts = total_active_count - active_counts
    other_inactive_counts = len(cluster_ids) - total_active_count - inactive_counts
    # Adding 0.5 to each cell keeps the ratio finite.
    odds_ratios = (active_counts + 0.5) * (other_inactive_counts + 0.5)
    odds_ratios /= (inactive_counts + 0.5) * (other_active_counts + 0.5)
    p_values = compute_upper_tails(active_counts, tested_counts, total_active_count, len(cluster_ids))
    q_values = adjust_p_values(p_values)
    order = np.lexsort((distinct_ids, -odds_ratios, q_values))
    return Enrichment(
        distinct_ids[order],
        tested_counts[order],
        active_counts[order],
        odds_ratios[order],
        p_values[order],
        q_values[order],
    )


def compute_upper_tails(
    active_counts: Int64Array, sample_sizes: Int64Array, total_active_count: int, population_size: int
) -> Float64Array:
    """Return the hypergeometric probability of at least `active_counts` actives in samples of `sample_sizes`.

    All arrays have the shape (n,). The time is proportional to the sum of the distinct sample sizes.
    """
    total_inactive_count = population_size - total_active_count
    p_values = np.ones(len(sample_sizes))
    order = np.argsort(sample_sizes, kind="stable")
    distinct_sizes, starts = np.unique(sample_sizes[order], return_index=True)
    for size, indices in zip(distinct_sizes.tolist(), np.split(order, starts)[1:], strict=True):
        min_count = max(0, size - total_inactive_count)
        counts = np.arange(min_count, min(size, total_active_count), dtype=np.float64)
        # The ratios P(count + 1) / P(count), accumulated outwards from the mode. Log factorials would lose digits.
        log_ratios = np.log(
            (total_active_count - counts) * (size - counts) / (counts + 1) / (total_inactive_count - size + counts + 1)
        )
        below_mode, above_mode = np.split(log_ratios, [np.count_nonzero(log_ratios > 0)])
        log_weights = np.concatenate([-np.cumsum(below_mode[::-1])[::-1], [0], np.cumsum(above_mode)])
        log_tails = np.logaddexp.accumulate(log_weights[::-1])[::-1]
        p_values[indices] = np.exp(log_tails[active_counts[indices] - min_count] - log_tails[0])
    return p_values


def adjust_p_values(p_values: Float64Array) -> Float64Array:
    """Return the Benjamini-Hochberg q value of each of `p_values`, shape (n,)."""
    order = np.argsort(p_values)[::-1]
    q_values = np.empty(len(p_values))
    q_values[order] = np.minimum.accumulate(p_values[order] * (len(order) / np.arange(len(order), 0, -1)))
    return q_values
