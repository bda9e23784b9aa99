"""BitBIRCH as published: a tree of centroids whose nodes split when they exceed the branching factor."""

import numpy as np

from molclustdb.algorithms.bits import compute_pair_similarities, compute_popcounts, divide_rounding_up
from molclustdb.algorithms.cluster_sums import ClusterSums, count_digits, grow_array
from molclustdb.algorithms.clustering.bitbirch.criteria import MergeCriterion
from molclustdb.algorithms.clustering.bitbirch.insertion import allocate_insertion_buffers
from molclustdb.algorithms.search.index import allocate_tiles, fill_tiles
from molclustdb.kernels.birch import NO_CHILD, TreeArrays, insert_into_tree
from molclustdb.kernels.rows import IntArray
from molclustdb.kernels.vectors import LANE_COUNT

MIN_TILED_BRANCHING_FACTOR = 128  # a tile uses the memory of 512 centroids, however few it holds
MAX_BATCH_SIZE = 4096
MAX_DIGITS_PER_CLUSTER = 64


class ClassicTree:
    """The BitBIRCH tree. `clusters` holds the entries of all nodes, of which those in leaves are the result."""

    def __init__(self, word_count: int, branching_factor: int) -> None:
        self.clusters = ClusterSums.create_empty(word_count)
        self._branching_factor = branching_factor
        is_tiled = branching_factor >= MIN_TILED_BRANCHING_FACTOR
        self._tiles_per_node = divide_rounding_up(branching_factor, LANE_COUNT) if is_tiled else 0
        self._buffers = allocate_insertion_buffers(word_count)
        self._root = 0
        self._node_count = 1
        self._level_count = 1
        self._leaves = [self._root]
        self._arrays = TreeArrays(
            tiles=allocate_tiles(self._tiles_per_node, word_count),
            entries=np.zeros((1, branching_factor + 1), np.int64),
            entry_counts=np.zeros(1, np.int64),
            children=np.zeros(0, np.int64),
            path=np.zeros((1, 2), np.int64),
        )

    def list_leaf_clusters(self) -> IntArray:
        """Return the 1-D indices into `clusters` of the leaf entries, from left to right."""
        return np.concatenate([self._get_entries(leaf) for leaf in self._leaves])

    def insert_clusters(self, incoming: ClusterSums, sources: IntArray, criterion: MergeCriterion) -> IntArray:
        """Insert the clusters of `incoming` at the 1-D `sources`, in order, and return the leaf cluster of each."""
        labels = np.empty(len(sources), np.int64)
        rule = criterion.to_merge_rule()
        start = 0
        while start < len(sources):
            batch = sources[start : start + min(MAX_BATCH_SIZE, 16 * self._branching_factor)]
            self._reserve_capacity(len(batch), count_digits(incoming.sizes[batch]) * self._level_count)
            inserted_count, level = insert_into_tree(
                self._arrays, self._root, self.clusters.sums, incoming.sums, batch, labels[start:], rule, self._buffers
            )
            start += inserted_count
            while level >= 0 and self._arrays.entry_counts[self._arrays.path[level, 0]] > self._branching_factor:
                self._split_node(level)
                level -= 1
        return labels

    def _get_entries(self, node: int) -> IntArray:
        """Return a 1-D view of the clusters in `node`."""
        return self._arrays.entries[node, : self._arrays.entry_counts[node]]

    def _reserve_capacity(self, cluster_count: int, digit_count: int) -> None:
        self.clusters.reserve_capacity(cluster_count, digit_count)
        children = grow_array(self._arrays.children, len(self.clusters) + cluster_count, NO_CHILD)
        self._arrays = self._arrays._replace(children=children)

    def _allocate_node(self) -> int:
        """Return the index of a new, empty node."""
        self._node_count += 1
        arrays = self._arrays
        if self._node_count > len(arrays.entries):
            entries = grow_array(arrays.entries, self._node_count)
            tiles = allocate_tiles(len(entries) * self._tiles_per_node, self.clusters.word_count)
            for new_array, old_array in zip(tiles, arrays.tiles, strict=True):
                new_array[: len(old_array)] = old_array
            entry_counts = grow_array(arrays.entry_counts, len(entries))
            self._arrays = arrays._replace(tiles=tiles, entries=entries, entry_counts=entry_counts)
        return self._node_count - 1

    def _set_entries(self, node: int, entries: IntArray) -> None:
        """Replace the clusters in `node` by the 1-D `entries`, and rewrite its tiles unless it overflows."""
        arrays = self._arrays
        arrays.entries[node, : len(entries)] = entries
        arrays.entry_counts[node] = len(entries)
        if self._tiles_per_node and len(entries) <= self._branching_factor:
            first_tile = node * self._tiles_per_node
            arrays.tiles.planes[first_tile : first_tile + self._tiles_per_node] = 0
            centroids = self.clusters.centroids
            fill_tiles(arrays.tiles, first_tile, centroids, entries, compute_popcounts(centroids[entries]))

    def _partition_entries(self, entries: IntArray) -> tuple[IntArray, IntArray]:
        """Divide the 1-D `entries` between two seeds, and return those of the first and those of the second.

        The first seed is the entry least similar to the centroid of all. The second is least similar to the first.
        """
        centroids = self.clusters.centroids[entries]
        indices = np.arange(len(entries))
        node_centroid = ClusterSums.from_single_cluster(centroids).centroids
        first_seed = int(compute_pair_similarities(centroids, indices, node_centroid, 0).argmin())
        first_similarities = compute_pair_similarities(centroids, indices, centroids, first_seed)
        second_seed = int(first_similarities.argmin())
        is_nearer_first = first_similarities > compute_pair_similarities(centroids, indices, centroids, second_seed)
        is_nearer_first[first_seed] = True
        return entries[is_nearer_first], entries[~is_nearer_first]

    def _split_node(self, level: int) -> None:
        """Split the node at `level` of the last insertion path, and replace its entry in its parent by two."""
        node = int(self._arrays.path[level, 0])
        left_entries, right_entries = self._partition_entries(self._get_entries(node))
        left_node = self._allocate_node()
        if self._arrays.children[left_entries[0]] == NO_CHILD:
            self._leaves.insert(self._leaves.index(node), left_node)
        self._set_entries(left_node, left_entries)
        self._set_entries(node, right_entries)

        new_entries = len(self.clusters) + np.arange(2)
        self._reserve_capacity(2, 2 * MAX_DIGITS_PER_CLUSTER)
        sides = np.repeat([0, 1], [len(left_entries), len(right_entries)])
        self.clusters.append_clusters(self.clusters, np.concatenate([left_entries, right_entries]), sides)
        self._arrays.children[new_entries] = left_node, node
        if level:
            parent, entry_index = self._arrays.path[level - 1].tolist()
            parent_entries = np.append(self._get_entries(parent), new_entries[1])
            parent_entries[entry_index] = new_entries[0]
            self._set_entries(parent, parent_entries)
        else:
            self._root = self._allocate_node()
            self._level_count += 1
            self._arrays = self._arrays._replace(path=grow_array(self._arrays.path, self._level_count))
            self._set_entries(self._root, new_entries)
