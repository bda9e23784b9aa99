"""Jarvis-Patrick clustering: two rows are linked if they are mutual nearest neighbours with enough shared ones."""

import numpy as np

from molclustdb import progress
from molclustdb.algorithms.fingerprint_source import split_into_blocks
from molclustdb.algorithms.search.hits import SearchHits
from molclustdb.algorithms.search.index import SimilarityIndex
from molclustdb.kernels.greedy import UNASSIGNED, link_shared_neighbours
from molclustdb.kernels.rows import FingerprintRows, FloatArray, IntArray
from molclustdb.kernels.search import NO_MATCH

QUERY_BLOCK_SIZE = 16_384
NO_NEIGHBOUR = -1


def cluster_jarvis_patrick(rows: FingerprintRows, neighbour_count: int, min_shared_count: int) -> IntArray:
    """Return the lowest row index in each row's cluster, as (row_count,). Ties in similarity go to the lower row."""
    index = SimilarityIndex(rows)
    neighbour_ids = np.empty((len(rows), neighbour_count), np.int32)
    with progress.track_progress("Finding nearest neighbours", len(rows)) as advance:
        for block in split_into_blocks(index.ids, QUERY_BLOCK_SIZE):
            neighbour_ids[block] = _find_nearest_other_rows(index, rows, block, neighbour_count)
            advance(len(block))
    labels = np.arange(len(rows))
    link_shared_neighbours(neighbour_ids, min_shared_count, labels, np.full(len(rows), -1))
    return labels


def _find_nearest_other_rows(
    index: SimilarityIndex, rows: FingerprintRows, row_indices: IntArray, neighbour_count: int
) -> IntArray:
    """Return the nearest targets of the indexed `rows[row_indices]`, excluding each row itself.

    The result is (len(row_indices), neighbour_count), padded with `NO_NEIGHBOUR`.
    """
    ids = index.find_nearest(rows[row_indices], neighbour_count + 1)[1]
    is_dropped = ids == row_indices[:, None]
    is_dropped[:, -1] |= ~is_dropped.any(axis=1)  # an empty row, or one with many duplicates, does not find itself
    ids = ids[~is_dropped].reshape(len(row_indices), neighbour_count)
    return np.where(ids == NO_MATCH, NO_NEIGHBOUR, ids)


def find_jarvis_patrick_links(
    query_hits: SearchHits,
    member_hits: SearchHits,
    member_keys: IntArray,
    query_count: int,
    neighbour_count: int,
    min_shared_count: int,
) -> IntArray:
    """Find the nearest member of an existing clustering that each query would link to if it were added alone.

    Args:
        query_hits: The `neighbour_count` nearest members of each query, ranked.
        member_hits: The `neighbour_count + 1` nearest members of each of `member_keys`, since a member finds itself.
        member_keys: 1-D, ascending. The distinct target keys in `query_hits`.

    Returns:
        (query_count,). The key of the linked member, or `UNASSIGNED`.
    """
    neighbour_keys, similarities = _build_neighbour_lists(member_hits, member_keys, neighbour_count)
    member_indices = np.searchsorted(member_keys, query_hits.target_keys)
    # A query would have the highest key, so it loses ties. It displaces the last neighbour of a list that it enters.
    mutual_hits = np.flatnonzero(query_hits.similarities > similarities[member_indices, -1])
    hit_codes = query_hits.query_indices * len(member_keys) + member_indices
    shared_counts = np.zeros(len(mutual_hits), np.int64)
    for keys_at_rank in neighbour_keys.T[:-1]:
        keys = keys_at_rank[member_indices[mutual_hits]]
        indices = np.minimum(np.searchsorted(member_keys, keys), len(member_keys) - 1)
        codes = query_hits.query_indices[mutual_hits] * len(member_keys) + indices
        shared_counts += (member_keys[indices] == keys) & np.isin(codes, hit_codes)
    linked_hits = mutual_hits[shared_counts >= min_shared_count][::-1]  # reversed, so the nearest is assigned last
    linked_keys = np.full(query_count, UNASSIGNED)
    linked_keys[query_hits.query_indices[linked_hits]] = query_hits.target_keys[linked_hits]
    return linked_keys


def _build_neighbour_lists(hits: SearchHits, query_keys: IntArray, neighbour_count: int) -> tuple[IntArray, FloatArray]:
    """Convert ranked `hits` to keys and similarities, both (len(query_keys), neighbour_count).

    A query's hit on its own key is dropped. Short lists are padded with `NO_NEIGHBOUR` and 0.
    """
    is_other = hits.target_keys != query_keys[hits.query_indices]
    query_indices = hits.query_indices[is_other]
    ranks = np.arange(len(query_indices)) - np.searchsorted(query_indices, query_indices)
    keys = np.full((len(query_keys), neighbour_count + 1), NO_NEIGHBOUR)
    similarities = np.zeros(keys.shape)
    keys[query_indices, ranks] = hits.target_keys[is_other]
    similarities[query_indices, ranks] = hits.similarities[is_other]
    return keys[:, :neighbour_count], similarities[:, :neighbour_count]
