"""Top-k search in which one comparison updates the lists of both rows, so that each pair is compared only once."""

from typing import NamedTuple

import numpy as np

from molclustdb.kernels.bit_planes import find_matching_lanes, find_max_count
from molclustdb.kernels.compiler import inline, int64, kernel
from molclustdb.kernels.rows import Array, FloatArray, IntArray, WordArray, compute_tanimoto
from molclustdb.kernels.search import REMOVED, QueryBatch, Tiles, get_min_common
from molclustdb.kernels.vectors import LANE_COUNT, has_set_lane, pop_lowest_lane

UNUSED_ID = np.iinfo(np.int32).max  # greater than every id, so it loses all ties


class TopLists(NamedTuple):
    """The nearest neighbours of each row, by descending similarity and then ascending id."""

    similarities: FloatArray  # (row_count, k): an unused entry holds the row's minimum similarity
    ids: Array  # (row_count, k) int32, padded with UNUSED_ID


@inline
def _insert_neighbour(lists: TopLists, row: int, similarity: float, neighbour_id: int) -> None:
    """Insert a neighbour into the list of `row`, unless it ranks after the last entry."""
    list_length = lists.ids.shape[1]
    for rank in range(list_length - 1, -1, -1):
        listed_similarity, listed_id = lists.similarities[row, rank], lists.ids[row, rank]
        if similarity < listed_similarity or (similarity == listed_similarity and neighbour_id >= listed_id):
            return
        if rank + 1 < list_length:
            lists.similarities[row, rank + 1], lists.ids[row, rank + 1] = listed_similarity, listed_id
        lists.similarities[row, rank], lists.ids[row, rank] = similarity, neighbour_id


@kernel
def search_mutual_top_k(
    tiles: Tiles,
    queries: QueryBatch,
    query_rows: IntArray,
    slot_stops: IntArray,
    row_ids: IntArray,
    lists: TopLists,
    count_digits: WordArray,
) -> None:
    """Compare each query with the targets before its slot stop, and offer each of the two to the other's list.

    Args:
        tiles: Their ids are rows of `lists`.
        query_rows: (query_count,) int64. The row of `lists` of each query.
        slot_stops: (query_count,) int64, non-decreasing.
        row_ids: (row_count,) int64. The id under which each row is listed.
        lists: Updated in place.
        count_digits: (MAX_DIGITS, 8) uint64, temporary.
    """
    last_rank = lists.ids.shape[1] - 1
    for tile in range((slot_stops[len(slot_stops) - 1] + LANE_COUNT - 1) // LANE_COUNT):
        tile_start = tile * LANE_COUNT
        tile_bound = 1.0
        for slot in range(tile_start, tile_start + LANE_COUNT):
            if tiles.ids[slot] != REMOVED:
                tile_bound = min(tile_bound, lists.similarities[tiles.ids[slot], last_rank])
        for query in range(len(query_rows)):
            row, popcount = query_rows[query], queries.popcounts[query]
            bound = min(tile_bound, lists.similarities[row, last_rank])
            min_common = max(1, get_min_common(bound, popcount + tiles.min_popcounts[tile]))
            if slot_stops[query] <= tile_start or min_common > min(popcount, tiles.max_popcounts[tile]):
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
                    if slot < slot_stops[query]:
                        similarity = compute_tanimoto(common_count, popcount + tiles.popcounts[slot])
                        _insert_neighbour(lists, row, similarity, row_ids[tiles.ids[slot]])
                        _insert_neighbour(lists, tiles.ids[slot], similarity, row_ids[row])


@kernel
def merge_top_lists(lists: TopLists, row_indices: IntArray, new_lists: TopLists) -> None:
    """Insert the entries of each row of `new_lists` into the row of `lists` at the 1-D `row_indices`."""
    for new_row in range(len(row_indices)):
        for rank in range(new_lists.ids.shape[1]):
            neighbour_id = int64(new_lists.ids[new_row, rank])
            if neighbour_id == UNUSED_ID:
                break
            _insert_neighbour(lists, row_indices[new_row], new_lists.similarities[new_row, rank], neighbour_id)
