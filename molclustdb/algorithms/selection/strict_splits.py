"""Splits in which no two similar compounds are in different parts.

Pairs are streamed in batches and never stored, so memory use is linear in the number of compounds.
"""

import heapq
from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np

from molclustdb.algorithms.bits import Cutoff
from molclustdb.algorithms.search.index import SimilarityIndex
from molclustdb.algorithms.search.segments import IndexSegment, search_by_threshold
from molclustdb.algorithms.selection.splits import EXCLUDED, assign_clusters_to_parts
from molclustdb.kernels.rows import BoolArray, FingerprintRows, FloatArray, IntArray
from molclustdb.progress import track_progress

LINKS_PER_COMPOUND = 8
MAX_ROUND_COUNT = 5
# A part has reached its fraction if it is within both tolerances.
ABSOLUTE_TOLERANCE = 0.015
RELATIVE_TOLERANCE = 0.1


def assign_strict_parts(
    rows: FingerprintRows, labels: IntArray, fractions: Sequence[float], cutoff: Cutoff, seed: int
) -> IntArray:
    """Return an index into `fractions`, or `EXCLUDED`, for each of `rows`. No pair across parts satisfies `cutoff`.

    `labels`, (row_count,), has consecutive cluster indices. The members of a cluster that are not excluded share a
    part. The fractions refer to the compounds that are not excluded. If they cannot be reached, the closest split found
    is returned, in which a part may be empty.
    """
    requested = np.array(fractions) / sum(fractions)
    components, linked_labels = _link_clusters(rows, labels, cutoff)
    sizes = np.bincount(labels)
    component_sizes = np.bincount(components[labels])
    attempts = []
    if len(component_sizes) >= len(fractions):
        attempts.append(assign_clusters_to_parts(component_sizes, fractions, seed)[components[labels]])
        if not _measure_deviation(attempts[0], requested):
            return attempts[0]

    is_divisible = component_sizes >= min(component_sizes.max(), requested.max() * len(rows))
    divider = _ComponentDivider(sizes, components, is_divisible, labels, linked_labels, seed)
    divisible_rows = np.flatnonzero(is_divisible[components[labels]])
    target_sizes = requested * len(rows)
    for _ in range(MAX_ROUND_COUNT):
        parts = divider.assign_parts(target_sizes, int(requested.argmax()))[labels]
        is_excluded = _find_exclusions(rows, divisible_rows, parts, cutoff)
        attempts.append(np.where(is_excluded, EXCLUDED, parts))
        if not _measure_deviation(attempts[-1], requested):
            break
        # The next round adds what each part lost in this one.
        lost_counts = np.bincount(parts[is_excluded], minlength=len(requested))
        target_sizes = requested * (len(rows) - lost_counts.sum()) + lost_counts
    return min(attempts, key=lambda parts: (_measure_deviation(parts, requested), np.count_nonzero(parts == EXCLUDED)))


def _measure_deviation(parts: IntArray, requested: FloatArray) -> float:
    """Return the largest deviation of a part from its `requested` fraction, in tolerances, or 0 if it is within one."""
    counts = np.bincount(parts[parts != EXCLUDED], minlength=len(requested))
    tolerances = np.minimum(ABSOLUTE_TOLERANCE, RELATIVE_TOLERANCE * requested)
    deviation = float((np.abs(counts / counts.sum() - requested) / tolerances).max())
    return deviation if deviation > 1 else 0


def _stream_pairs(rows: FingerprintRows, groups: IntArray, cutoff: Cutoff) -> Iterator[tuple[IntArray, IntArray]]:
    """Yield the row indices of the pairs in different `groups` that satisfy `cutoff`, in ascending order of the first.

    Each pair is listed from both ends, and one batch has all pairs of each of its first rows.
    """
    searched_count = 0
    with track_progress("Finding similar pairs", len(rows)) as advance:
        for first, second, _ in search_by_threshold(IndexSegment.from_rows(np.arange(len(rows)), rows), rows, cutoff):
            is_across = groups[first] != groups[second]
            yield first[is_across], second[is_across]
            advance(int(first.max(initial=searched_count)) - searched_count)
            searched_count = int(first.max(initial=searched_count))


def _link_clusters(rows: FingerprintRows, labels: IntArray, cutoff: Cutoff) -> tuple[IntArray, IntArray]:
    """Return each cluster's connected component, and a sample of the other clusters that each row has a neighbour in.

    The sample has the shape (row_count, LINKS_PER_COMPOUND). A row without such a neighbour repeats its own label.
    """
    roots = np.arange(labels.max() + 1)
    linked_labels = np.repeat(labels[:, None], LINKS_PER_COMPOUND, axis=1)
    for first, second in _stream_pairs(rows, labels, cutoff):
        first_labels, second_labels = labels[first], labels[second]
        sorted_labels = np.sort(first * len(roots) + second_labels) % len(roots)  # neighbours come in any order
        starts = np.flatnonzero(np.diff(first, prepend=-1))
        counts = np.diff(starts, append=len(first))
        offsets = counts[:, None] * (2 * np.arange(LINKS_PER_COMPOUND) + 1) // (2 * LINKS_PER_COMPOUND)
        linked_labels[first[starts]] = sorted_labels[starts[:, None] + offsets]
        while (is_separate := roots[first_labels] != roots[second_labels]).any():
            first_labels, second_labels = first_labels[is_separate], second_labels[is_separate]
            root_pairs = roots[first_labels], roots[second_labels]
            np.minimum.at(roots, np.maximum(*root_pairs), np.minimum(*root_pairs))
            while not np.array_equal(jumped_roots := roots[roots], roots):
                roots = jumped_roots
    return np.unique(roots, return_inverse=True)[1], linked_labels


class _ComponentDivider:
    """Fills parts with whole components, and then with the least linked clusters of the `is_divisible` components."""

    def __init__(
        self,
        sizes: IntArray,
        components: IntArray,
        is_divisible: BoolArray,
        labels: IntArray,
        linked_labels: IntArray,
        seed: int,
    ) -> None:
        self._sizes = sizes
        self._components = components
        self._component_sizes = np.bincount(components, sizes)
        self._is_divisible = is_divisible
        self._jitter = np.random.Generator(np.random.PCG64(seed)).uniform(0.8, 1, len(sizes))
        # A symmetric graph of clusters in compressed sparse row form. A weight estimates the cost of separating two.
        codes, counts = np.unique(labels[:, None] * len(sizes) + linked_labels, return_counts=True)
        first, second = np.divmod(codes, len(sizes))
        weights = np.tile(np.where(first == second, 0, counts), 2)
        first, second = np.concatenate([first, second]), np.concatenate([second, first])
        order = np.argsort(first, kind="stable")
        self._starts = np.searchsorted(first[order], np.arange(len(sizes) + 1))
        self._neighbours, self._weights = second[order], weights[order]
        self._total_weights = np.bincount(first, weights, len(sizes))

    def assign_parts(self, target_sizes: FloatArray, remainder_part: int) -> IntArray:
        """Return each cluster's part. `remainder_part` gets the clusters that the other parts do not need."""
        capacities = target_sizes.copy()
        capacities[remainder_part] = 0
        component_parts = np.full(len(self._component_sizes), remainder_part)
        order = np.argsort(-self._component_sizes * self._jitter[: len(component_parts)], kind="stable")
        for component in order[~self._is_divisible[order]].tolist():
            part = int((capacities / target_sizes).argmax())
            if self._component_sizes[component] <= capacities[part]:
                component_parts[component] = part
                capacities[part] -= self._component_sizes[component]
        parts = component_parts[self._components]
        is_available = self._is_divisible[self._components]
        costs = self._total_weights.astype(np.float64)  # the weight that is cut if a cluster leaves the remainder
        for part, capacity in enumerate(capacities.tolist()):
            parts[self._take_clusters(capacity, is_available, costs)] = part
        return parts

    def _take_clusters(self, capacity: float, is_available: BoolArray, costs: FloatArray) -> list[int]:
        """Return clusters with about `capacity` members, greedily by cost per member. Both arrays are updated."""
        scales = self._jitter / self._sizes
        net_costs = costs.copy()  # also counts the links to this part, which are no longer cut
        clusters = np.flatnonzero(is_available)
        heap = list(zip((net_costs * scales)[clusters].tolist(), clusters.tolist(), strict=True))
        heapq.heapify(heap)
        taken = []
        while heap and capacity >= 1:
            _, cluster = heapq.heappop(heap)
            if not is_available[cluster] or self._sizes[cluster] > capacity + 1:
                continue
            taken.append(cluster)
            is_available[cluster] = False
            capacity -= self._sizes[cluster]
            links = slice(self._starts[cluster], self._starts[cluster + 1])
            neighbours = self._neighbours[links]
            np.subtract.at(costs, neighbours, self._weights[links])
            np.subtract.at(net_costs, neighbours, 2 * self._weights[links])
            for entry in zip((net_costs[neighbours] * scales[neighbours]).tolist(), neighbours.tolist(), strict=True):
                heapq.heappush(heap, entry)
        return taken


def _find_exclusions(rows: FingerprintRows, row_indices: IntArray, parts: IntArray, cutoff: Cutoff) -> BoolArray:
    """Return a mask, (row_count,), of rows whose removal leaves no pair across `parts` among `row_indices`.

    Rows are kept in ascending order of their number of such pairs, unless one of those is with a row already kept.
    """
    pair_counts = np.zeros(len(rows), np.int64)
    for part in np.unique(parts[row_indices])[:-1]:
        query_rows = row_indices[parts[row_indices] == part]
        index = SimilarityIndex(rows, row_indices[parts[row_indices] > part])
        query_counts, slot_counts = index.count_neighbours(rows, query_rows, cutoff)
        pair_counts[query_rows] += query_counts
        pair_counts[index.ids] += slot_counts
    is_excluded = np.zeros(len(rows), bool)
    order = np.argsort(pair_counts, kind="stable")[np.count_nonzero(pair_counts == 0) :]
    if len(order):
        for first, second in _stream_pairs(rows[order], parts[order], cutoff):
            for start, stop in pairwise([*np.flatnonzero(np.diff(first, prepend=-1)).tolist(), len(first)]):
                if not is_excluded[order[first[start]]]:
                    is_excluded[order[second[start:stop]]] = True
    return is_excluded
