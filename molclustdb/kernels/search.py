"""Top-k search and threshold search over tiles. `bit_planes` describes the layout and the shared arrays."""

from typing import NamedTuple

import numpy as np

from molclustdb.kernels.bit_planes import PREFIX_MATCH_COUNT, find_matching_lanes, find_max_count, round_up_to_step
from molclustdb.kernels.compiler import inline, int64, kernel
from molclustdb.kernels.rows import Array, FloatArray, IntArray, WordArray, compute_tanimoto
from molclustdb.kernels.vectors import LANE_COUNT, has_set_lane, pop_lowest_lane, prefetch_vector

NO_MATCH = np.iinfo(np.int64).max  # greater than every target id, so it loses all ties
REMOVED = -1
PREFETCH_DISTANCE = 4  # in tiles


class Tiles(NamedTuple):
    """Targets in bit-plane layout."""

    planes: WordArray  # (tile_count, (64 * word_count + 1) * 8) uint64
    popcounts: Array  # (tile_count * 512,) int32: the popcount of the target in each slot
    ids: IntArray  # (tile_count * 512,): the id of the target in each slot, or REMOVED
    min_popcounts: IntArray  # (tile_count,): a lower bound on the popcounts in each tile
    max_popcounts: IntArray  # (tile_count,): an upper bound


class QueryBatch(NamedTuple):
    """Queries as lists of planes, which `list_query_planes` writes."""

    plane_offsets: Array  # 1-D uint32
    starts: IntArray  # (query_count,): the start of each query's list in `plane_offsets`
    popcounts: IntArray  # (query_count,)


@inline
def get_min_common(similarity: float, popcount_sum: int) -> int:
    """Return a lower bound on the common bits needed for `similarity`. The 1e-6 margin exceeds any rounding error."""
    return int(similarity / (1.0 + similarity) * popcount_sum + 0.999999) if similarity > 1e-5 else 1


@inline
def _prefetch_tile(tiles: Tiles, tile: int, queries: QueryBatch, min_common: int) -> None:
    """Prefetch the planes of `tile` that query 0 reads first. A single query is otherwise bound by memory latency."""
    popcount = queries.popcounts[0]
    if min_common <= min(popcount, tiles.max_popcounts[tile]):
        for k in range(round_up_to_step(min(popcount, popcount - min_common + PREFIX_MATCH_COUNT))):
            prefetch_vector(tiles.planes, tile * tiles.planes.shape[1] + queries.plane_offsets[k])


@inline
def update_top_k(
    tiles: Tiles,
    tile: int,
    slot_range: tuple[int, int],
    plane_offsets: Array,
    start: int,
    popcount: int,
    top_similarities: FloatArray,
    top_ids: IntArray,
    query: int,
    count_digits: WordArray,
) -> None:
    """Merge the targets of `tile` that lie in `slot_range` into row `query` of `top_similarities` and `top_ids`.

    The query has `popcount` set bits, and its list begins at `plane_offsets[start]`. The arrays are as in
    `search_top_k`. Ties go to the lower id.
    """
    last_rank = top_similarities.shape[1] - 1
    min_popcount_sum = popcount + tiles.min_popcounts[tile]
    min_common = max(1, get_min_common(top_similarities[query, last_rank], min_popcount_sum))
    if min_common > min(popcount, tiles.max_popcounts[tile]):
        return
    hits = find_matching_lanes(tiles.planes, tile, plane_offsets, start, popcount, min_common, count_digits)
    while has_set_lane(hits):
        common_count, tied_lanes = find_max_count(count_digits, popcount, hits)
        if common_count < get_min_common(top_similarities[query, last_rank], min_popcount_sum):
            return
        hits = hits ^ tied_lanes
        while has_set_lane(tied_lanes):
            lane, tied_lanes = pop_lowest_lane(tied_lanes)
            slot = tile * LANE_COUNT + lane
            similarity = compute_tanimoto(common_count, popcount + tiles.popcounts[slot])
            target_id = tiles.ids[slot]
            rank = last_rank + 1
            while rank and target_id != REMOVED and slot_range[0] <= slot < slot_range[1]:  # insertion sort
                previous = rank - 1
                if similarity < top_similarities[query, previous] or (
                    similarity == top_similarities[query, previous] and target_id >= top_ids[query, previous]
                ):
                    break
                if rank <= last_rank:
                    top_similarities[query, rank] = top_similarities[query, previous]
                    top_ids[query, rank] = top_ids[query, previous]
                top_similarities[query, previous] = similarity
                top_ids[query, previous] = target_id
                rank = previous


@kernel
def search_top_k(
    tiles: Tiles,
    schedule: IntArray,
    queries: QueryBatch,
    slot_ranges: IntArray,
    top_similarities: FloatArray,
    top_ids: IntArray,
    count_digits: WordArray,
) -> None:
    """Find the k most similar targets of each query. The outer loop is over tiles, so that each stays in the cache.

    Args:
        schedule: (step_count, 3) int64. Each row is a tile, and the start and stop of the queries that search it.
        slot_ranges: (2, query_count) int64. The start and stop of the slots that each query may match.
        top_similarities: (query_count, k) float64. On input, each query's minimum similarity in every column. On
            output, the similarities in descending order.
        top_ids: (query_count, k) int64. On input, `NO_MATCH`. On output, the corresponding target ids.
        count_digits: (MAX_DIGITS, 8) uint64, temporary.
    """
    for step in range(len(schedule)):
        tile = schedule[step, 0]
        if len(queries.popcounts) == 1 and step + PREFETCH_DISTANCE < len(schedule):
            later_tile = schedule[step + PREFETCH_DISTANCE, 0]
            min_popcount_sum = queries.popcounts[0] + tiles.min_popcounts[later_tile]
            _prefetch_tile(tiles, later_tile, queries, get_min_common(top_similarities[0, -1], min_popcount_sum))
        for query in range(schedule[step, 1], schedule[step, 2]):
            update_top_k(
                tiles,
                tile,
                (slot_ranges[0, query], slot_ranges[1, query]),
                queries.plane_offsets,
                queries.starts[query],
                queries.popcounts[query],
                top_similarities,
                top_ids,
                query,
                count_digits,
            )


@kernel
def search_by_threshold(
    tiles: Tiles,
    queries: QueryBatch,
    slot_ranges: IntArray,
    min_common_by_sum: Array,
    query_hit_counts: IntArray,
    slot_hit_counts: Array,
    pairs: Array,
    count_digits: WordArray,
) -> int:
    """Find the targets of each query that meet a threshold, and return the total number of hits.

    Args:
        slot_ranges: (2, query_count) int64. The start and stop of the slots that each query may match.
        min_common_by_sum: (128 * word_count + 1,) int32. The threshold, as the minimum number of common bits for each
            sum of two popcounts.
        query_hit_counts: (query_count,) int64, output. Incremented for each hit.
        slot_hit_counts: (target_count,) int32, output. Incremented for each hit. Pass an empty array to omit it.
        pairs: (capacity, 3) int32, output. The query, slot and common bit count of the first `capacity` hits.
        count_digits: (MAX_DIGITS, 8) uint64, temporary.
    """
    hit_count = 0
    first_slot, stop_slot = len(tiles.ids), 0
    for query in range(len(queries.popcounts)):
        first_slot = min(first_slot, slot_ranges[0, query])
        stop_slot = max(stop_slot, slot_ranges[1, query])
    for tile in range(first_slot // LANE_COUNT, (stop_slot + LANE_COUNT - 1) // LANE_COUNT):
        tile_start = tile * LANE_COUNT
        min_popcount, max_popcount = tiles.min_popcounts[tile], tiles.max_popcounts[tile]
        if len(queries.popcounts) == 1 and tile + PREFETCH_DISTANCE < len(tiles.max_popcounts):
            later_tile = tile + PREFETCH_DISTANCE
            min_popcount_sum = queries.popcounts[0] + tiles.min_popcounts[later_tile]
            _prefetch_tile(tiles, later_tile, queries, int64(min_common_by_sum[min_popcount_sum]))
        for query in range(len(queries.popcounts)):
            popcount = queries.popcounts[query]
            min_common = int64(min_common_by_sum[np.uint64(popcount + min_popcount)])
            if (
                min_common > min(popcount, max_popcount)
                or slot_ranges[1, query] <= tile_start
                or slot_ranges[0, query] >= tile_start + LANE_COUNT
            ):
                continue
            hits = find_matching_lanes(
                tiles.planes, tile, queries.plane_offsets, queries.starts[query], popcount, min_common, count_digits
            )
            while has_set_lane(hits):
                common_count, tied_lanes = find_max_count(count_digits, popcount, hits)
                hits = hits ^ tied_lanes
                while has_set_lane(tied_lanes):
                    lane, tied_lanes = pop_lowest_lane(tied_lanes)
                    slot = tile_start + lane
                    if not slot_ranges[0, query] <= slot < slot_ranges[1, query] or tiles.ids[slot] == REMOVED:
                        continue
                    if common_count >= min_common_by_sum[popcount + tiles.popcounts[slot]]:
                        if len(slot_hit_counts):
                            slot_hit_counts[slot] += 1
                        if hit_count < len(pairs):
                            pairs[hit_count, 0], pairs[hit_count, 1], pairs[hit_count, 2] = query, slot, common_count
                        query_hit_counts[query] += 1
                        hit_count += 1
    return hit_count
