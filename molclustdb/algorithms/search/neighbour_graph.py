"""The exact nearest neighbours of rows within their own set. Each pair of blocks is a job for a thread or worker."""

from functools import partial

import numpy as np

from molclustdb import progress
from molclustdb.algorithms.bits import argsort_stable
from molclustdb.algorithms.fingerprint_source import FingerprintSource, split_into_blocks
from molclustdb.algorithms.search.index import SimilarityIndex
from molclustdb.kernels.mutual_search import UNUSED_ID, TopLists, merge_top_lists
from molclustdb.kernels.rows import FingerprintRows, FloatArray, IntArray

MAX_BLOCK_BYTES = 1 << 24
MAX_BLOCK_NEIGHBOURS = 800_000
MIN_BLOCK_SIZE = 4096
MIN_BLOCK_COUNT = 4  # so that a set of medium size has a job for each thread
UNREACHABLE_SIMILARITY = 2.0


def find_nearest_nodes(
    source: FingerprintSource, order: IntArray, nodes: IntArray, neighbour_count: int, min_similarity: float
) -> TopLists:
    """Return the list of the nearest other nodes at `min_similarity` or more, for each of the distinct 1-D `nodes`.

    `order`, (node_count,), holds the row index of each node. A neighbour needs at least one common bit.
    """
    lists = _create_lists(np.full(len(nodes), min_similarity), neighbour_count)
    list_indices = np.full(len(order), -1)
    list_indices[nodes] = np.arange(len(nodes))
    block_size = min(
        max(MIN_BLOCK_SIZE, len(order) // MIN_BLOCK_COUNT + 1),
        MAX_BLOCK_BYTES // (8 * source.word_count),
        MAX_BLOCK_NEIGHBOURS // neighbour_count,
    )
    nodes_by_row = argsort_stable(order)  # a spool file is read fastest in this order
    is_query = list_indices[nodes_by_row] >= 0
    query_blocks = split_into_blocks(nodes_by_row[is_query], block_size)
    other_blocks = split_into_blocks(nodes_by_row[~is_query], block_size)

    def get_bounds(job: IntArray) -> FloatArray:
        return np.where(list_indices[job] < 0, UNREACHABLE_SIMILARITY, lists.similarities[list_indices[job], -1])

    search_block_pair = partial(_search_block_pair, neighbour_count)
    job_count = sum(1 + i + len(other_blocks) for i in range(len(query_blocks)))
    with progress.track_progress("Finding nearest neighbours", job_count) as advance:
        for i, block in enumerate(query_blocks):
            target_blocks = [*query_blocks[:i], *other_blocks]
            jobs = [block, *(np.concatenate([targets, block]) for targets in target_blocks)]
            # A job gets the bounds that are known when it starts. They affect its time, but not the final lists.
            arguments = zip(jobs, map(len, [block, *target_blocks]), map(get_bounds, jobs), strict=True)
            results = source.map_blocks(search_block_pair, [order[job] for job in jobs], arguments)
            for job, new_lists in zip(jobs, results, strict=True):
                merge_top_lists(lists, list_indices[job], new_lists)  # the new list of any other node is empty
                advance(1)
    return lists


def _search_block_pair(
    neighbour_count: int, rows: FingerprintRows, nodes: IntArray, split_index: int, bounds: FloatArray
) -> TopLists:
    """Find each row's neighbours on the other side of `split_index`, or in all `rows` if that is `len(rows)`.

    `nodes` and `bounds` are (row_count,): the id of each row, and the minimum similarity of its neighbours.
    """
    lists = _create_lists(bounds, neighbour_count)
    SimilarityIndex(rows[:split_index]).update_mutual_lists(rows, nodes, lists)
    return lists


def _create_lists(bounds: FloatArray, neighbour_count: int) -> TopLists:
    """Return an empty list for each of the 1-D minimum similarities `bounds`."""
    similarities = np.repeat(bounds[:, None], neighbour_count, axis=1)
    return TopLists(similarities, np.full(similarities.shape, UNUSED_ID, np.int32))
