"""Butina clustering of rows in memory, optionally within groups. A sphere is a centre and the rows assigned to it."""

import numpy as np

from molclustdb.algorithms.bits import Cutoff, argmin_by_group, argsort_stable
from molclustdb.algorithms.search.index import QUERY_BATCH_SIZE, SimilarityIndex, get_group_slot_ranges
from molclustdb.kernels.greedy import PRIORITY_COUNT_SHIFT, UNASSIGNED, assign_sphere_centres
from molclustdb.kernels.rows import FingerprintRows, IntArray

TARGET_PAIRS_PER_BATCH = 1 << 19
INITIAL_BATCH_SIZE = 32
# An assigned row slows each search until the index is rebuilt, which happens below this fraction of unassigned rows.
REBUILD_FRACTION = 0.85


class SphereBuilder:
    """Assigns each of `rows` to a centre within `cutoff`. An instance performs one assignment.

    `groups` is (row_count,) and non-decreasing. Rows in different groups are never neighbours. `centres` is
    (row_count,): the row index of each row's centre, or `UNASSIGNED`.
    """

    def __init__(self, rows: FingerprintRows, cutoff: Cutoff, groups: IntArray | None = None) -> None:
        self._rows = rows
        self._cutoff = cutoff
        self._groups = np.zeros(len(rows), np.int64) if groups is None else groups
        self._index = SimilarityIndex(rows, groups=groups)
        self._slot_ranges = get_group_slot_ranges(self._groups, self._groups)
        self._batch_size = INITIAL_BATCH_SIZE
        self.centres = np.full(len(rows), UNASSIGNED)

    def count_neighbours(self) -> IntArray:
        """Return the number of other rows within the cutoff of each row, as (row_count,). Each pair is tested once."""
        ids = self._index.ids
        earlier_slots = np.stack([self._slot_ranges[0], np.arange(len(ids))])
        counts = np.empty(len(ids), np.int64)
        counts[ids] = np.add(*self._index.count_neighbours(self._rows, ids, self._cutoff, earlier_slots))
        return counts

    def assign_by_neighbour_count(self) -> IntArray:
        """Run Butina in each group, and return each row's centre, as (row_count,). Ties go to the higher row."""
        counts = self.count_neighbours()
        order = argsort_stable(counts)[::-1]
        order = order[argsort_stable(self._groups[order])]
        self.assign_in_order(order[counts[order] > 0])
        return np.where(self.centres == UNASSIGNED, np.arange(len(counts)), self.centres)

    def assign_in_order(self, order: IntArray) -> IntArray:
        """Make a centre of each row in the 1-D `order` that is unassigned when it is reached, and return `centres`."""
        while len(order := order[self.centres[order] == UNASSIGNED]):
            self._assign_batch(order[: self._batch_size], priorities=np.zeros(0, np.int64), external_priority=0)
        return self.centres

    def assign_with_reordering(self, neighbour_counts: IntArray, candidates: IntArray) -> IntArray:
        """Repeatedly make a centre of the row with the most unassigned neighbours, and return `centres`.

        `neighbour_counts`, (row_count,), holds the initial counts. A count never increases, so a stale one is an upper
        bound, and is recomputed only when it is the highest. All rows must be in one group. `candidates`, 1-D, are the
        rows that can be centres, and must include one row with each fingerprint.
        """
        unassigned = np.arange(len(neighbour_counts))
        priorities = ((neighbour_counts + 1) << PRIORITY_COUNT_SHIFT) + unassigned
        self.centres[neighbour_counts == 0] = unassigned[neighbour_counts == 0]
        while len(unassigned := unassigned[self.centres[unassigned] == UNASSIGNED]):
            if len(unassigned) < REBUILD_FRACTION * self._index.target_count:
                del self._index  # so that two indexes are never in memory together
                self._index = SimilarityIndex(self._rows, unassigned)
                self._slot_ranges[1] = len(unassigned)
            batch = candidates = candidates[self.centres[candidates] == UNASSIGNED]
            external_priority = -1
            if len(candidates) > self._batch_size:
                highest = candidates[np.argpartition(-priorities[candidates], self._batch_size)[: self._batch_size + 1]]
                batch = highest[:-1]
                external_priority = int(priorities[highest[-1]])
            batch_priorities = priorities[batch]
            self._assign_batch(batch, batch_priorities, external_priority)
            priorities[batch] = batch_priorities
        return self.centres

    def _assign_batch(self, batch: IntArray, priorities: IntArray, external_priority: int) -> None:
        """Run `assign_sphere_centres` on the candidates in the 1-D `batch`, and adapt the size of the next batch."""
        neighbours = self._index.find_neighbours(
            self._rows[batch], self._cutoff, self._slot_ranges[:, batch], capacity=2 * TARGET_PAIRS_PER_BATCH
        )
        assign_sphere_centres(batch, neighbours.starts, neighbours.ids, self.centres, priorities, external_priority)
        self._index.remove_targets(self.centres != UNASSIGNED)
        size_within_budget = len(batch) * TARGET_PAIRS_PER_BATCH // (len(neighbours.ids) + 1)
        self._batch_size = max(1, min(QUERY_BATCH_SIZE, 4 * self._batch_size, size_within_budget))


def assign_missing_centres(rows: FingerprintRows, groups: IntArray, centres: IntArray, cutoff: Cutoff) -> IntArray:
    """Return a copy of `centres` in which no row is `UNASSIGNED`.

    An unassigned row gets the nearest existing centre of its group within `cutoff`. The remaining rows are clustered
    with Butina. `groups` and `centres` are (row_count,), and `groups` is non-decreasing.
    """
    centres = centres.copy()
    unassigned = np.flatnonzero(centres == UNASSIGNED)
    existing = np.flatnonzero(centres == np.arange(len(rows)))
    if len(unassigned) and len(existing):
        existing = existing[np.isin(groups[existing], groups[unassigned])]
        index = SimilarityIndex(rows, existing, groups[existing])
        slot_ranges = get_group_slot_ranges(groups[existing], groups[unassigned])
        neighbours = index.find_neighbours(rows[unassigned], cutoff, slot_ranges)
        query_indices = neighbours.query_indices
        pair_order = np.lexsort((neighbours.ids, query_indices))
        nearest_pairs = pair_order[argmin_by_group(-neighbours.similarities[pair_order], query_indices)]
        centres[unassigned[query_indices[nearest_pairs]]] = neighbours.ids[nearest_pairs]
        unassigned = unassigned[centres[unassigned] == UNASSIGNED]
    if len(unassigned):
        builder = SphereBuilder(rows[unassigned], cutoff, groups[unassigned])
        centres[unassigned] = unassigned[builder.assign_by_neighbour_count()]
    return centres
