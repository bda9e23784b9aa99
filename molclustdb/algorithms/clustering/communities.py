"""Community detection in a weighted graph, by the Leiden algorithm. `kernels.communities` defines the quality."""

import numpy as np

from molclustdb import progress
from molclustdb.algorithms.bits import argsort_stable
from molclustdb.kernels.communities import (
    NO_NEIGHBOUR,
    Graph,
    WeightAccumulator,
    move_nodes,
    refine_communities,
    write_aggregate_edges,
    write_symmetric_edges,
)
from molclustdb.kernels.rows import Array, BoolArray, IntArray

MAX_ITERATIONS = 10
MIN_MOVE_FRACTION = 0.001  # of the nodes; an iteration with fewer moves is the last


def build_graph(neighbour_ids: Array, weights: Array, fixed_sizes: IntArray | None = None) -> Graph:
    """Return the graph with an edge from each node to each neighbour that it lists.

    Args:
        neighbour_ids: (node_count, k) int32, padded with `NO_NEIGHBOUR`.
        weights: (node_count, k) float32, positive for each neighbour.
        fixed_sizes: 1-D. The sizes of the first nodes, which are fixed. All other nodes have the size 1.
    """
    sizes, is_fixed = np.ones(len(neighbour_ids), np.int64), np.zeros(len(neighbour_ids), bool)
    if fixed_sizes is not None:
        sizes[: len(fixed_sizes)], is_fixed[: len(fixed_sizes)] = fixed_sizes, True
    graph = _allocate_graph(2 * int(np.count_nonzero(neighbour_ids != NO_NEIGHBOUR)), sizes, is_fixed)
    write_symmetric_edges(neighbour_ids, weights, graph)
    return graph


def find_communities(graph: Graph, resolution: float, initial_labels: IntArray | None = None) -> IntArray:
    """Return the community of each node, as (node_count,) labels from 0. Each community is connected.

    `initial_labels`, (node_count,) values below node_count, is the partition to improve. The default is singletons.
    """
    labels = np.arange(len(graph.sizes)) if initial_labels is None else initial_labels
    with progress.track_progress("Finding communities"):
        for _ in range(MAX_ITERATIONS):
            labels, move_count = _run_iteration(graph, float(resolution), labels.astype(np.int32))
            if move_count <= MIN_MOVE_FRACTION * len(labels):
                break
    return labels.astype(np.int64)


def _run_iteration(graph: Graph, resolution: float, labels: Array) -> tuple[Array, int]:
    """Move, refine and aggregate nodes until none merge. Return the (node_count,) labels, and the number of moves."""
    aggregate_nodes = np.arange(len(labels), dtype=np.int32)
    move_count = 0
    while True:
        node_count = len(labels)
        accumulator = WeightAccumulator(np.zeros(node_count), np.empty(node_count, np.int32))
        community_sizes = np.bincount(labels, graph.sizes, node_count).astype(np.int64)
        queue, unused_labels, parts = np.empty((3, node_count), np.int32)
        is_queued = np.empty(node_count, bool)
        move_count += move_nodes(
            graph, resolution, labels, community_sizes, accumulator, queue, is_queued, unused_labels
        )
        part_sizes, cut_weights = np.empty(node_count, np.int64), np.empty(node_count)
        refine_communities(graph, resolution, labels, community_sizes, accumulator, parts, part_sizes, cut_weights)
        is_part_root = part_sizes > 0
        if is_part_root.all():
            return aggregate_nodes, move_count

        parts = _rank_selected(is_part_root)[parts]
        # A fixed node never joins another part, so it is the root of its own.
        aggregate = _allocate_graph(graph.starts[-1], part_sizes[is_part_root], graph.is_fixed[is_part_root])
        write_aggregate_edges(graph, parts, argsort_stable(parts), accumulator, aggregate)
        graph, aggregate_nodes = aggregate, parts[aggregate_nodes]
        labels = _rank_selected(community_sizes > 0)[labels[is_part_root]]


def _allocate_graph(entry_count: int, sizes: IntArray, is_fixed: BoolArray) -> Graph:
    starts = np.zeros(len(sizes) + 1, np.int64)
    return Graph(starts, np.empty(entry_count, np.int32), np.empty(entry_count, np.float32), sizes, is_fixed)


def _rank_selected(is_selected: BoolArray) -> Array:
    """Return, for each true entry of the 1-D `is_selected`, its int32 index among the true entries."""
    return np.cumsum(is_selected, dtype=np.int32) - 1
