"""The steps of the Leiden algorithm (Traag, Waltman and van Eck 2019) under the constant Potts model.

The quality of a partition is the weight of the edges inside communities, minus `resolution` for each pair of rows that
share a community. Nodes are visited in index order and ties go to the lower label, so no step is random.
"""

from typing import NamedTuple

import numpy as np

from molclustdb.kernels.compiler import inline, int64, kernel
from molclustdb.kernels.rows import Array, BoolArray, FloatArray, IntArray

NO_NEIGHBOUR = -1
MIN_GAIN = 1e-9  # above the rounding error of a gain, so that no node moves back and forth


class Graph(NamedTuple):
    """An undirected graph in compressed sparse row form. Both ends list an edge, and parallel edges add up."""

    starts: IntArray  # (node_count + 1,): node i has the entries `starts[i]:starts[i + 1]`
    targets: Array  # (entry_count,) int32
    weights: Array  # (entry_count,) float32, positive
    sizes: IntArray  # (node_count,): the number of rows that each node stands for, at least 1
    is_fixed: BoolArray  # (node_count,): a fixed node never moves, so two of them never come to share a community


class WeightAccumulator(NamedTuple):
    """Temporary arrays that sum edge weights by label."""

    totals: FloatArray  # (node_count,): zeros between uses
    labels: Array  # (node_count,) int32: the labels whose total is not zero


@inline
def _add_weight(accumulator: WeightAccumulator, label_count: int, label: int, weight: float) -> int:
    """Add `weight` to the total of `label`, and return the new number of labels in `accumulator`."""
    if accumulator.totals[label] == 0:
        accumulator.labels[label_count] = label
        label_count += 1
    accumulator.totals[label] += weight
    return label_count


@kernel
def write_symmetric_edges(neighbour_ids: Array, neighbour_weights: Array, graph: Graph) -> None:
    """Fill `graph.starts`, which must be zeros, and the entries of `graph`, with one edge for each listed neighbour.

    Args:
        neighbour_ids: (node_count, k) int32, padded with `NO_NEIGHBOUR`.
        neighbour_weights: (node_count, k) float32.
    """
    for node in range(len(neighbour_ids)):
        for rank in range(neighbour_ids.shape[1]):
            if neighbour_ids[node, rank] != NO_NEIGHBOUR:
                graph.starts[node] += 1
                graph.starts[neighbour_ids[node, rank]] += 1
    for node in range(len(neighbour_ids)):  # each start is now a stop, and decreases as entries are written
        graph.starts[node + 1] += graph.starts[node]
    for node in range(len(neighbour_ids)):
        for rank in range(neighbour_ids.shape[1]):
            neighbour = int64(neighbour_ids[node, rank])
            if neighbour != NO_NEIGHBOUR:
                for source, target in (node, neighbour), (neighbour, node):
                    graph.starts[source] -= 1
                    graph.targets[graph.starts[source]] = target
                    graph.weights[graph.starts[source]] = neighbour_weights[node, rank]


@kernel
def move_nodes(
    graph: Graph,
    resolution: float,
    labels: Array,
    community_sizes: IntArray,
    accumulator: WeightAccumulator,
    queue: Array,
    is_queued: BoolArray,
    unused_labels: Array,
) -> int:
    """Move each node to its best community, revisit the neighbours of those that move, and return the move count.

    Args:
        labels: (node_count,) int32 values below node_count, updated in place.
        community_sizes: (node_count,) int64, updated in place. The sum of `graph.sizes` for each label.
        queue, unused_labels: (node_count,) int32, temporary.
        is_queued: (node_count,) bool, temporary.
    """
    node_count = len(labels)
    unused_count = 0
    for node in range(node_count):
        queue[node], is_queued[node] = node, True
        if not community_sizes[node]:
            unused_labels[unused_count] = node
            unused_count += 1
    move_count, head, tail = 0, 0, node_count
    while head < tail:
        node = int64(queue[head % node_count])
        head += 1
        if graph.is_fixed[node]:
            continue
        is_queued[node] = False
        label_count = int64(0)
        for entry in range(graph.starts[node], graph.starts[node + 1]):
            label_count = _add_weight(accumulator, label_count, labels[graph.targets[entry]], graph.weights[entry])

        old_label = int64(labels[node])
        community_sizes[old_label] -= graph.sizes[node]
        penalty = resolution * graph.sizes[node]
        old_gain = accumulator.totals[old_label] - penalty * community_sizes[old_label]
        best_label, best_gain = -1, 0.0  # an empty community
        for k in range(label_count):
            label = int64(accumulator.labels[k])
            gain = accumulator.totals[label] - penalty * community_sizes[label]
            accumulator.totals[label] = 0
            if gain > best_gain or (gain == best_gain and label < best_label):
                best_label, best_gain = label, gain
        if best_gain <= old_gain + MIN_GAIN:
            community_sizes[old_label] += graph.sizes[node]
            continue

        if best_label < 0:
            unused_count -= 1
            best_label = unused_labels[unused_count]
        if not community_sizes[old_label]:
            unused_labels[unused_count] = old_label
            unused_count += 1
        labels[node] = best_label
        community_sizes[best_label] += graph.sizes[node]
        move_count += 1
        for entry in range(graph.starts[node], graph.starts[node + 1]):
            neighbour = graph.targets[entry]
            if not is_queued[neighbour] and labels[neighbour] != best_label:
                queue[tail % node_count], is_queued[neighbour] = neighbour, True
                tail += 1
    return move_count


@kernel
def refine_communities(
    graph: Graph,
    resolution: float,
    labels: Array,
    community_sizes: IntArray,
    accumulator: WeightAccumulator,
    parts: Array,
    part_sizes: IntArray,
    cut_weights: FloatArray,
) -> None:
    """Divide each community into connected parts, by merging single nodes into well-connected parts.

    A part is well connected if splitting it from its community would not raise the quality.

    Args:
        labels, community_sizes: As `move_nodes` leaves them.
        parts: (node_count,) int32, output. A node of each node's part.
        part_sizes: (node_count,) int64, output. The sum of `graph.sizes` for each value of `parts`.
        cut_weights: (node_count,) float64, temporary. The weight between each part and the rest of its community.
    """
    for node in range(len(labels)):
        cut_weight = 0.0
        for entry in range(graph.starts[node], graph.starts[node + 1]):
            cut_weight += graph.weights[entry] if labels[graph.targets[entry]] == labels[node] else 0.0
        parts[node], part_sizes[node], cut_weights[node] = node, graph.sizes[node], cut_weight
    for node in range(len(labels)):
        size, community_size = graph.sizes[node], community_sizes[labels[node]]
        is_well_connected = cut_weights[node] + MIN_GAIN >= resolution * size * (community_size - size)
        if graph.is_fixed[node] or part_sizes[node] != size or not is_well_connected:
            continue
        part_count = int64(0)
        for entry in range(graph.starts[node], graph.starts[node + 1]):
            if labels[graph.targets[entry]] == labels[node]:
                part_count = _add_weight(accumulator, part_count, parts[graph.targets[entry]], graph.weights[entry])
        best_part, best_gain, best_weight = -1, -MIN_GAIN, 0.0
        for k in range(part_count):
            part = int64(accumulator.labels[k])
            weight = accumulator.totals[part]
            accumulator.totals[part] = 0
            gain = weight - resolution * size * part_sizes[part]
            min_cut_weight = resolution * part_sizes[part] * (community_size - part_sizes[part])
            if cut_weights[part] + MIN_GAIN >= min_cut_weight and (
                gain > best_gain or (gain == best_gain and part < best_part)
            ):
                best_part, best_gain, best_weight = part, gain, weight
        if best_part >= 0:
            parts[node], part_sizes[node] = best_part, 0
            part_sizes[best_part] += size
            cut_weights[best_part] += cut_weights[node] - 2 * best_weight


@kernel
def write_aggregate_edges(
    graph: Graph, parts: Array, node_order: IntArray, accumulator: WeightAccumulator, aggregate: Graph
) -> None:
    """Fill the starts and entries of `aggregate`, which has one node for each part of `graph`.

    Args:
        parts: (node_count,) int32, consecutive from 0.
        node_order: (node_count,) int64. The nodes, sorted by part.
        aggregate: Its `starts` must be zeros, and it needs capacity for as many entries as `graph` has.
    """
    entry_count, part_count = 0, int64(0)
    for position in range(len(node_order)):
        node = node_order[position]
        for entry in range(graph.starts[node], graph.starts[node + 1]):
            if parts[graph.targets[entry]] != parts[node]:
                part_count = _add_weight(accumulator, part_count, parts[graph.targets[entry]], graph.weights[entry])
        if position + 1 == len(node_order) or parts[node_order[position + 1]] != parts[node]:
            for k in range(part_count):
                part = accumulator.labels[k]
                aggregate.targets[entry_count] = part
                aggregate.weights[entry_count] = np.float32(accumulator.totals[part])
                accumulator.totals[part] = 0
                entry_count += 1
            aggregate.starts[parts[node] + 1] = entry_count
            part_count = 0
