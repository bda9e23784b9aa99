"""Leiden clustering: communities in the graph that links each distinct fingerprint to its nearest neighbours.

`order`, (node_count,), holds the row index of each node. The rows must be distinct, and ties go to the lower node.
"""

from typing import NamedTuple

import numpy as np

from molclustdb.algorithms.bits import argmin_by_group
from molclustdb.algorithms.clustering.communities import build_graph, find_communities
from molclustdb.algorithms.fingerprint_source import FingerprintSource
from molclustdb.algorithms.search.index import SimilarityIndex
from molclustdb.algorithms.search.neighbour_graph import find_nearest_nodes
from molclustdb.config.definition import Method
from molclustdb.kernels.communities import NO_NEIGHBOUR
from molclustdb.kernels.greedy import UNASSIGNED
from molclustdb.kernels.mutual_search import UNUSED_ID
from molclustdb.kernels.rows import Array, BoolArray, FingerprintRows, FloatArray, IntArray
from molclustdb.kernels.search import NO_MATCH

# An update does not search from the existing members, so a link to one of them stands for both directions.
EXISTING_MEMBER_WEIGHT_FACTOR = 2


class LeidenOptions(NamedTuple):
    neighbour_count: int
    min_similarity: float
    resolution: float

    @classmethod
    def from_method(cls, method: Method) -> "LeidenOptions":
        assert method.neighbours is not None and method.resolution is not None
        assert method.similarity is not None and method.similarity != "auto"
        return cls(method.neighbours, float(method.similarity), method.resolution)


def cluster_leiden(
    source: FingerprintSource, order: IntArray, options: LeidenOptions, labels: IntArray | None = None
) -> IntArray:
    """Return (node_count,) labels. The search starts from `labels`, in which a node may be `UNASSIGNED`, if given."""
    graph = build_graph(*find_weighted_neighbours(source, order, np.arange(len(order)), options))
    if labels is not None:
        unique_labels = np.where(labels == UNASSIGNED, -1 - np.arange(len(labels)), labels)
        labels = np.unique(unique_labels, return_inverse=True)[1]
    return find_communities(graph, options.resolution, labels)


def extend_clusters(
    source: FingerprintSource, order: IntArray, options: LeidenOptions, labels: IntArray, member_counts: IntArray
) -> IntArray:
    """Give a label to each node that is `UNASSIGNED` in `labels`, (node_count,), and move no other node.

    New nodes join existing clusters or form their own. `member_counts` has the size of each cluster, by label. In the
    result, the existing clusters are numbered from 0 in their previous order, and the new ones follow.
    """
    new_nodes = np.flatnonzero(labels == UNASSIGNED)
    existing_labels = np.unique(labels[labels != UNASSIGNED])
    cluster_count = len(existing_labels)
    # In the reduced graph, each existing cluster is one fixed node.
    reduced_nodes = np.searchsorted(existing_labels, labels)
    reduced_nodes[new_nodes] = cluster_count + np.arange(len(new_nodes))
    neighbour_ids, weights = find_weighted_neighbours(source, order, new_nodes, options)
    weights[labels[neighbour_ids] != UNASSIGNED] *= EXISTING_MEMBER_WEIGHT_FACTOR
    neighbour_ids = np.where(neighbour_ids == NO_NEIGHBOUR, NO_NEIGHBOUR, reduced_nodes.astype(np.int32)[neighbour_ids])
    padding = (cluster_count, 0), (0, 0)
    neighbour_ids, weights = np.pad(neighbour_ids, padding, constant_values=NO_NEIGHBOUR), np.pad(weights, padding)
    graph = build_graph(neighbour_ids, weights, fixed_sizes=member_counts[existing_labels])
    # A community is numbered by the rank of one of its nodes, which is its fixed node if it has one.
    return find_communities(graph, options.resolution)[reduced_nodes]


def unassign_unlinked_nodes(
    source: FingerprintSource, order: IntArray, options: LeidenOptions, labels: IntArray, is_candidate: BoolArray
) -> None:
    """Set `labels` to `UNASSIGNED` for each candidate that has no neighbour in its cluster. Both are (node_count,)."""
    nodes = np.flatnonzero(is_candidate & (labels != UNASSIGNED))
    neighbour_ids = find_weighted_neighbours(source, order, nodes, options)[0]
    is_linked = (neighbour_ids != NO_NEIGHBOUR) & (labels[neighbour_ids] == labels[nodes, None])
    labels[nodes[~is_linked.any(axis=1)]] = UNASSIGNED


def choose_clusters(
    member_rows: FingerprintRows,
    member_labels: IntArray,
    member_counts: IntArray,
    query_rows: FingerprintRows,
    options: LeidenOptions,
) -> tuple[IntArray, FloatArray]:
    """Find the existing cluster that `extend_clusters` would give to each of `query_rows` if it were added alone.

    `member_rows` are in node order. `member_labels` is (member_count,), and `member_counts` has the size of each
    cluster, by label. Returns each query's label or `UNASSIGNED`, and the similarity that a further member would need
    to enter its neighbour list. Both are (query_count,).
    """
    labels = np.full(len(query_rows), UNASSIGNED)
    index = SimilarityIndex(member_rows)
    similarities, ids = index.find_nearest(query_rows, options.neighbour_count, options.min_similarity)
    is_found = ids != NO_MATCH
    if is_found.any():
        pair_codes = np.nonzero(is_found)[0] * len(member_counts) + member_labels[ids[is_found]]
        pair_codes, pair_indices = np.unique(pair_codes, return_inverse=True)
        query_indices, pair_labels = np.divmod(pair_codes, len(member_counts))
        weights = np.bincount(pair_indices, EXISTING_MEMBER_WEIGHT_FACTOR * _compute_weights(similarities[is_found]))
        gains = weights - options.resolution * member_counts[pair_labels]
        best_pairs = argmin_by_group(-gains, query_indices)
        labels[query_indices[best_pairs]] = np.where(gains[best_pairs] > 0, pair_labels[best_pairs], UNASSIGNED)
    return labels, similarities[:, -1]


def find_weighted_neighbours(
    source: FingerprintSource, order: IntArray, nodes: IntArray, options: LeidenOptions
) -> tuple[Array, Array]:
    """Return the nearest other nodes of each of the 1-D `nodes`, and the weights of the links to them.

    The results are (len(nodes), neighbour_count): int32 padded with `NO_NEIGHBOUR`, and float32.
    """
    similarities, ids = find_nearest_nodes(source, order, nodes, options.neighbour_count, options.min_similarity)
    ids[ids == UNUSED_ID] = NO_NEIGHBOUR
    return ids, _compute_weights(similarities)


def _compute_weights(similarities: FloatArray) -> Array:
    """Return the cubes of `similarities` as float32. Unlike `pow`, multiplication rounds equally on all platforms."""
    weights = similarities.astype(np.float32)
    return weights * weights * weights
