"""Exact similarity search over a fixed set of fingerprints. All clustering and picking methods use it.

`kernels.bit_planes` defines tiles and slots. `slot_ranges` is always (2, query_count) int64: the start and stop of the
slots that each query may match.
"""

import copy
from typing import NamedTuple

import numpy as np

from molclustdb.algorithms.bits import (
    Cutoff,
    allocate_rows,
    argsort_stable,
    compute_popcounts,
    compute_tanimoto_from_counts,
    divide_rounding_up,
)
from molclustdb.algorithms.threads import map_in_threads, split_range, split_range_for_threads
from molclustdb.kernels.bit_planes import MAX_DIGITS, PLANES_PER_STEP, list_query_planes, write_rows_to_tiles
from molclustdb.kernels.mutual_search import TopLists, search_mutual_top_k
from molclustdb.kernels.rows import BIT_LIST_PADDING, Array, BoolArray, FingerprintRows, FloatArray, IntArray, WordArray
from molclustdb.kernels.search import NO_MATCH, REMOVED, QueryBatch, Tiles, search_by_threshold, search_top_k
from molclustdb.kernels.vectors import LANE_COUNT, VECTOR_WORDS

QUERY_BATCH_SIZE = 4096  # the plane lists of a batch and one tile fit in a core's cache together
FREQUENCY_SAMPLE_TILES = 4


class NeighbourLists(NamedTuple):
    """Neighbours in compressed sparse row form: those of query i are `ids[starts[i] : starts[i + 1]]`."""

    starts: IntArray  # (query_count + 1,)
    ids: IntArray  # (pair_count,)
    similarities: FloatArray  # (pair_count,)

    @property
    def query_indices(self) -> IntArray:
        """The query of each pair, as (pair_count,)."""
        return np.repeat(np.arange(len(self.starts) - 1), np.diff(self.starts))


def allocate_tiles(tile_count: int, word_count: int) -> Tiles:
    """Return `tile_count` empty tiles for rows of `word_count` words. The id of each slot is its index."""
    return Tiles(
        planes=allocate_rows(tile_count, (64 * word_count + 1) * VECTOR_WORDS),
        popcounts=np.zeros(tile_count * LANE_COUNT, np.int32),
        ids=np.arange(tile_count * LANE_COUNT),
        min_popcounts=np.full(tile_count, 64 * word_count),
        max_popcounts=np.zeros(tile_count, np.int64),
    )


def allocate_bit_list(word_count: int) -> Array:
    """Return a 1-D uint32 buffer for the bit indices or the plane offsets of one row of `word_count` words."""
    return np.empty(64 * word_count + PLANES_PER_STEP + BIT_LIST_PADDING, np.uint32)


def allocate_count_digits() -> WordArray:
    """Return the (MAX_DIGITS, 8) uint64 buffer that a search kernel needs."""
    return np.empty((MAX_DIGITS, VECTOR_WORDS), np.uint64)


def fill_tiles(
    tiles: Tiles, first_tile: int, rows: FingerprintRows, row_indices: IntArray, popcounts: IntArray
) -> None:
    """Write `rows[row_indices]` into empty `tiles`, starting at `first_tile`. `popcounts` has one entry per index."""
    first_slot = first_tile * LANE_COUNT
    tile_starts = np.arange(0, len(row_indices), LANE_COUNT)

    def write_tiles(tile_slice: slice) -> None:
        start, stop = tile_slice.start * LANE_COUNT, tile_slice.stop * LANE_COUNT
        bit_indices = allocate_bit_list(rows.shape[1])
        write_rows_to_tiles(tiles.planes, first_slot + start, rows, row_indices[start:stop], bit_indices)

    list(map_in_threads(write_tiles, split_range_for_threads(len(tile_starts), min_size=8, max_size=256)))
    tiles.popcounts[first_slot : first_slot + len(popcounts)] = popcounts
    tiles.min_popcounts[first_tile : first_tile + len(tile_starts)] = np.minimum.reduceat(popcounts, tile_starts)
    tiles.max_popcounts[first_tile : first_tile + len(tile_starts)] = np.maximum.reduceat(popcounts, tile_starts)


def get_group_slot_ranges(target_groups: IntArray, query_groups: IntArray) -> IntArray:
    """Return the `slot_ranges` that restrict each query to its own group, in an index built with `target_groups`.

    `target_groups` is (target_count,) and `query_groups` is (query_count,).
    """
    sizes = np.bincount(target_groups, minlength=query_groups.max(initial=0) + 1)
    stops = np.cumsum(sizes)
    return np.stack([stops - sizes, stops])[:, query_groups]


class SimilarityIndex:
    """A bit-plane index. A target's id is its index in `rows`. Slots are sorted by popcount, so searches skip tiles.

    Args:
        rows: The fingerprints. The index keeps no reference to them.
        row_indices: (target_count,). The rows to index. The default is all rows.
        groups: (target_count,) non-negative labels. If given, slots are sorted by group first.

    Attributes:
        ids: (target_count,) int64. The id in each slot, or `REMOVED`. A view of `tiles.ids`.
    """

    def __init__(
        self, rows: FingerprintRows, row_indices: IntArray | None = None, groups: IntArray | None = None
    ) -> None:
        ids = np.arange(len(rows)) if row_indices is None else row_indices
        popcounts = compute_popcounts(rows)[ids]
        order = argsort_stable(popcounts)
        if groups is not None:
            order = order[argsort_stable(groups[order])]
        self.target_count = len(ids)
        self.word_count = rows.shape[1]
        self.tiles = allocate_tiles(divide_rounding_up(self.target_count, LANE_COUNT), self.word_count)
        self.tiles.ids[self.target_count :] = REMOVED
        self.ids = self.tiles.ids[: self.target_count]
        self.ids[:] = ids[order]
        fill_tiles(self.tiles, 0, rows, self.ids, popcounts[order])
        self._bit_by_rank = argsort_stable(self._sample_bit_frequencies()).astype(np.uint32)
        self._rank_by_bit = argsort_stable(self._bit_by_rank).astype(np.uint32)

    def remove_targets(self, is_removed: BoolArray) -> None:
        """Exclude from later searches the targets whose id is true in `is_removed`, (row_count,)."""
        self.ids[is_removed[self.ids]] = REMOVED

    def copy_without_targets(self, is_removed: BoolArray) -> "SimilarityIndex":
        """Like `remove_targets`, but return a copy that shares the planes, and leave this index unchanged."""
        index = copy.copy(self)
        index.tiles = self.tiles._replace(ids=self.tiles.ids.copy())
        index.ids = index.tiles.ids[: self.target_count]
        index.remove_targets(is_removed)
        return index

    def find_nearest(
        self,
        rows: FingerprintRows,
        neighbour_count: int = 1,
        min_similarity: float | FloatArray = 0.0,
        slot_ranges: IntArray | None = None,
    ) -> tuple[FloatArray, IntArray]:
        """Find the `neighbour_count` most similar targets of each of `rows`. A match needs at least one common bit.

        Args:
            min_similarity: An inclusive bound: a scalar, or (row_count,).
            slot_ranges: Optional. Ranges must be equal or disjoint, as `get_group_slot_ranges` returns them.

        Returns:
            Similarities and ids, both (row_count, neighbour_count), by descending similarity and then ascending id.
            Unused entries hold `min_similarity` and `NO_MATCH`.
        """
        similarities = np.empty((len(rows), neighbour_count))
        similarities[:] = np.reshape(min_similarity, (-1, 1))
        ids = np.full((len(rows), neighbour_count), NO_MATCH)
        popcounts = compute_popcounts(rows)
        order = argsort_stable(popcounts)  # consecutive queries with equal popcounts improve branch prediction
        if slot_ranges is not None:
            order = order[argsort_stable(slot_ranges[0, order])]

        def search_batch(batch: slice) -> None:
            row_indices = order[batch]
            queries = self._prepare_queries(rows, row_indices, popcounts[row_indices])
            if slot_ranges is None:
                ranges = self._get_full_slot_ranges(len(row_indices))
            else:
                ranges = slot_ranges.take(row_indices, axis=1)
            schedule = self._schedule_tiles(queries, ranges)
            top_similarities, top_ids = similarities[row_indices], ids[row_indices]
            search_top_k(self.tiles, schedule, queries, ranges, top_similarities, top_ids, allocate_count_digits())
            similarities[row_indices], ids[row_indices] = top_similarities, top_ids

        list(map_in_threads(search_batch, self._split_into_batches(len(rows))))
        return similarities, ids

    def update_mutual_lists(self, rows: FingerprintRows, row_ids: IntArray, lists: TopLists) -> None:
        """Compare the targets, which must be the first of `rows`, with the other rows, or with each other if none.

        Each row of a pair is offered to the other's entry of `lists`, under its entry of `row_ids`, (row_count,).
        """
        popcounts = compute_popcounts(rows)
        if len(rows) == self.target_count:
            query_rows, slot_stops = self.ids, np.arange(self.target_count)
        else:
            query_rows = self.target_count + argsort_stable(popcounts[self.target_count :])
            slot_stops = np.full(len(query_rows), self.target_count)
        for batch in split_range(len(query_rows), QUERY_BATCH_SIZE):  # on one thread, as all batches write to `lists`
            queries = self._prepare_queries(rows, query_rows[batch], popcounts[query_rows[batch]])
            search_mutual_top_k(
                self.tiles, queries, query_rows[batch], slot_stops[batch], row_ids, lists, allocate_count_digits()
            )

    def count_neighbours(
        self, rows: FingerprintRows, row_indices: IntArray, cutoff: Cutoff, slot_ranges: IntArray | None = None
    ) -> tuple[IntArray, IntArray]:
        """Count the pairs of a query in `rows[row_indices]` and a target that satisfy `cutoff`.

        Returns the counts per query, (len(row_indices),), and per slot, (target_count,).
        """
        popcounts = compute_popcounts(rows)[row_indices]
        ranges = self._get_full_slot_ranges(len(row_indices)) if slot_ranges is None else slot_ranges
        query_counts = np.zeros(len(row_indices), np.int64)
        slot_counts = np.zeros(self.target_count, np.int64)

        def search_batch(batch: slice) -> Array:
            queries = self._prepare_queries(rows, row_indices[batch], popcounts[batch])
            batch_slot_counts = np.zeros(self.target_count, np.int32)
            query_counts[batch] = self._search_by_threshold(queries, cutoff, ranges[:, batch], batch_slot_counts, 0)[0]
            return batch_slot_counts

        for batch_slot_counts in map_in_threads(search_batch, self._split_into_batches(len(row_indices))):
            slot_counts += batch_slot_counts
        return query_counts, slot_counts

    def find_neighbours(
        self, rows: FingerprintRows, cutoff: Cutoff, slot_ranges: IntArray | None = None, capacity: int = 1 << 16
    ) -> NeighbourLists:
        """Return the targets that satisfy `cutoff` for each of `rows`, in no particular order.

        `capacity` is the initial size of each batch's pair buffer. A batch with more pairs is searched again.
        """
        popcounts = compute_popcounts(rows)
        ranges = self._get_full_slot_ranges(len(rows)) if slot_ranges is None else slot_ranges
        no_slot_counts = np.zeros(0, np.int32)

        def search_batch(batch: slice) -> tuple[IntArray, IntArray, FloatArray]:
            queries = self._prepare_queries(rows, np.arange(batch.start, batch.stop), popcounts[batch])
            counts, pairs = self._search_by_threshold(queries, cutoff, ranges[:, batch], no_slot_counts, capacity)
            if len(pairs) < (pair_count := counts.sum()):
                counts, pairs = self._search_by_threshold(queries, cutoff, ranges[:, batch], no_slot_counts, pair_count)
            query_indices, slots, common_counts = pairs.take(argsort_stable(pairs[:, 0]), axis=0).T
            popcount_sums = queries.popcounts[query_indices] + self.tiles.popcounts[slots]
            return counts, self.tiles.ids[slots], compute_tanimoto_from_counts(common_counts, popcount_sums)

        initial = np.zeros(1, np.int64), np.zeros(0, np.int64), np.zeros(0)  # its count of 0 becomes `starts[0]`
        results = [initial, *map_in_threads(search_batch, self._split_into_batches(len(rows)))]
        counts, ids, similarities = map(np.concatenate, zip(*results, strict=True))
        return NeighbourLists(np.cumsum(counts), ids, similarities)

    def _sample_bit_frequencies(self) -> IntArray:
        """Return how many targets in a sample of the tiles have each bit set, as (64 * word_count,)."""
        sample = self.tiles.planes[:: len(self.tiles.planes) // FREQUENCY_SAMPLE_TILES + 1, :-VECTOR_WORDS]
        plane_popcounts = compute_popcounts(sample.reshape(-1, VECTOR_WORDS).copy())
        return plane_popcounts.reshape(-1, 64 * self.word_count).sum(axis=0)

    def _split_into_batches(self, query_count: int) -> list[slice]:
        """Split the queries among threads. A small index needs larger batches to amortise the cost of a thread."""
        min_size = min(QUERY_BATCH_SIZE, 16 + 20_000 // (len(self.tiles.planes) + 8))
        return split_range_for_threads(query_count, min_size, QUERY_BATCH_SIZE)

    def _get_full_slot_ranges(self, query_count: int) -> IntArray:
        """Return the `slot_ranges` that let each query match every target."""
        return np.repeat([[0], [self.target_count]], query_count, axis=1)

    def _prepare_queries(self, rows: FingerprintRows, row_indices: IntArray, popcounts: IntArray) -> QueryBatch:
        """Return the plane lists of `rows[row_indices]`. `popcounts` has one entry per index."""
        padded_lengths = (popcounts + PLANES_PER_STEP - 1) & -PLANES_PER_STEP
        stops = np.cumsum(padded_lengths)
        starts = stops - padded_lengths
        offsets = np.empty(stops[-1] + BIT_LIST_PADDING, np.uint32)
        ranked_row = np.empty((1, self.word_count), np.uint64)
        list_query_planes(
            self.tiles.planes, rows, row_indices, self._rank_by_bit, self._bit_by_rank, starts, offsets, ranked_row
        )
        return QueryBatch(offsets, starts, popcounts)

    def _schedule_tiles(self, queries: QueryBatch, slot_ranges: IntArray) -> IntArray:
        """Return the (tile_count, 3) schedule for `search_top_k`.

        Tiles with popcounts near those of the queries come first. They tend to hold the nearest targets, which raises
        the bound that prunes the other tiles.
        """
        median_popcount = queries.popcounts[len(queries.popcounts) // 2]
        tile_order = argsort_stable(np.abs(self.tiles.max_popcounts - median_popcount))
        query_starts = slot_ranges[1].searchsorted(tile_order * LANE_COUNT, "right")
        query_stops = slot_ranges[0].searchsorted((tile_order + 1) * LANE_COUNT)
        return np.stack([tile_order, query_starts, query_stops], axis=1)

    def _search_by_threshold(
        self, queries: QueryBatch, cutoff: Cutoff, slot_ranges: IntArray, slot_counts: Array, capacity: int
    ) -> tuple[IntArray, Array]:
        """Return the hit counts, (query_count,), and the first `capacity` pairs, (pair_count, 3) int32.

        `slot_counts` is (target_count,) int32 and is incremented for each hit, or is empty.
        """
        query_counts = np.zeros(len(queries.popcounts), np.int64)
        pairs = np.empty((capacity, 3), np.int32)
        min_common_by_sum = cutoff.get_min_common_by_sum(self.word_count)
        ranges = slot_ranges.copy()  # C-contiguous, so that the kernel has one signature
        hit_count = search_by_threshold(
            self.tiles, queries, ranges, min_common_by_sum, query_counts, slot_counts, pairs, allocate_count_digits()
        )
        return query_counts, pairs[:hit_count]
