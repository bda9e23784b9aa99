"""BitBIRCH insertion, into a flat list of clusters and into the classic tree.

`cluster` is an index into `sums`, and `source` is an index into `incoming`, the clusters to be inserted.
"""

from typing import NamedTuple

from molclustdb.kernels.bit_planes import convert_bits_to_offsets, toggle_slot_bits
from molclustdb.kernels.column_sums import (
    ColumnSums,
    MergeRule,
    add_to_cluster,
    compute_merged_square_sum,
    is_merge_accepted,
    update_centroid,
)
from molclustdb.kernels.compiler import inline, int64, kernel
from molclustdb.kernels.rows import (
    Array,
    FingerprintRows,
    FloatArray,
    IntArray,
    WordArray,
    compute_tanimoto,
    count_common_bits,
    list_set_bits,
)
from molclustdb.kernels.search import NO_MATCH, Tiles, update_top_k
from molclustdb.kernels.vectors import LANE_COUNT, VECTOR_WORDS, has_set_lane, load_vector, store_vector

NO_CHILD = -1


class InsertionBuffers(NamedTuple):
    """Temporary arrays for the insertion kernels."""

    plane_offsets: Array  # 1-D uint32: the plane list of the current query
    bit_indices: Array  # 1-D uint32
    count_digits: WordArray  # (MAX_DIGITS, 8) uint64
    row: FingerprintRows  # (1, word_count) uint64
    top_similarity: FloatArray  # (1, 1)
    top_id: IntArray  # (1, 1)


class TreeArrays(NamedTuple):
    """The nodes of the classic tree. Each entry of a node is a cluster."""

    tiles: Tiles  # the entries' centroids, with equally many tiles per node; empty for a small branching factor
    entries: IntArray  # (node_capacity, branching_factor + 1): the last column holds the entry that overflows
    entry_counts: IntArray  # (node_capacity,)
    children: IntArray  # (cluster_capacity,): the child node of each entry, or NO_CHILD in a leaf
    path: IntArray  # (at least level_count, 2): the node and the entry index at each level of the last insertion


@inline
def _update_slot(
    tiles: Tiles,
    slot: int,
    rows: FingerprintRows,
    row_index: int,
    differences: FingerprintRows,
    difference_index: int,
    buffers: InsertionBuffers,
) -> None:
    """Store `rows[row_index]` in `slot`. `differences[difference_index]` is its XOR with the slot's old contents."""
    toggle_slot_bits(tiles.planes, slot, differences, difference_index, buffers.bit_indices)
    tile = slot // LANE_COUNT
    popcount = count_common_bits(rows, row_index, rows, row_index)
    tiles.popcounts[slot] = popcount
    tiles.min_popcounts[tile] = min(tiles.min_popcounts[tile], popcount)
    tiles.max_popcounts[tile] = max(tiles.max_popcounts[tile], popcount)


@inline
def _prepare_query(rows: FingerprintRows, row_index: int, planes: WordArray, buffers: InsertionBuffers) -> int:
    """Write the plane list of `rows[row_index]` to `buffers.plane_offsets`, and return the row's popcount."""
    popcount = list_set_bits(rows, row_index, buffers.plane_offsets, int64(0))
    convert_bits_to_offsets(buffers.plane_offsets, int64(0), popcount, planes)
    return popcount


@inline
def _find_nearest_slot(
    tiles: Tiles, first_tile: int, slot_count: int, popcount: int, min_similarity: float, buffers: InsertionBuffers
) -> int:
    """Return the slot nearest to the prepared query among `slot_count` slots from `first_tile`, or `NO_MATCH`."""
    zero = int64(0)
    all_slots = zero, len(tiles.ids)
    buffers.top_similarity[0, 0] = min_similarity
    buffers.top_id[0, 0] = NO_MATCH
    for tile in range(first_tile, first_tile + (slot_count + LANE_COUNT - 1) // LANE_COUNT):
        update_top_k(
            tiles,
            tile,
            all_slots,
            buffers.plane_offsets,
            zero,
            popcount,
            buffers.top_similarity,
            buffers.top_id,
            zero,
            buffers.count_digits,
        )
    return buffers.top_id[0, 0]


@kernel
def insert_batch(
    sums: ColumnSums,
    incoming: ColumnSums,
    sources: IntArray,
    labels: IntArray,
    rule: MergeRule,
    min_similarity: float,
    new_tiles: Tiles,
    buffers: InsertionBuffers,
) -> None:
    """Insert `sources` in order into a flat list of clusters.

    A source joins its nearest existing cluster if `rule` accepts it. Otherwise it tries the nearest cluster created in
    this batch that is within `min_similarity`, and then creates a cluster.

    Args:
        sums: Updated in place. It must have capacity for every source as a new cluster.
        sources: (source_count,) int64.
        labels: (source_count,) int64. On input, the nearest existing cluster or `NO_MATCH`. On output, the cluster
            that contains the source.
        new_tiles: Empty tiles with at least `source_count` slots, temporary. They index the new clusters.
    """
    old_cluster_count = sums.used_counts[0]
    for k in range(len(sources)):
        source, cluster = sources[k], labels[k]
        square_sum = 0.0
        for attempt in range(2):
            if attempt:
                popcount = _prepare_query(incoming.centroids, source, new_tiles.planes, buffers)
                new_cluster_count = sums.used_counts[0] - old_cluster_count
                slot = _find_nearest_slot(new_tiles, int64(0), new_cluster_count, popcount, min_similarity, buffers)
                cluster = NO_MATCH if slot == NO_MATCH else old_cluster_count + slot
            if cluster != NO_MATCH:
                square_sum = compute_merged_square_sum(sums, cluster, incoming, source)
                if is_merge_accepted(rule, sums, cluster, incoming, source, square_sum, buffers.row):
                    break
                cluster = NO_MATCH
        if cluster == NO_MATCH:
            cluster = sums.used_counts[0]
            square_sum = incoming.square_sums[source]
            sums.used_counts[0] += 1
            slot = cluster - old_cluster_count
            _update_slot(new_tiles, slot, incoming.centroids, source, incoming.centroids, source, buffers)
        add_to_cluster(sums, cluster, incoming, source, square_sum)
        update_centroid(sums, cluster)
        labels[k] = cluster


@kernel
def clear_rejected_labels(
    sums: ColumnSums, incoming: ColumnSums, labels: IntArray, rule: MergeRule, row_buffer: FingerprintRows
) -> None:
    """Test each source against its candidate cluster, without changing `sums`.

    Args:
        labels: (source_count,) int64. On input, the candidate cluster or `NO_MATCH`. On output, also `NO_MATCH` where
            `rule` rejects the merge.
        row_buffer: (1, word_count) uint64, temporary.
    """
    for source in range(len(labels)):
        cluster = labels[source]
        if cluster != NO_MATCH:
            square_sum = compute_merged_square_sum(sums, cluster, incoming, source)
            if not is_merge_accepted(rule, sums, cluster, incoming, source, square_sum, row_buffer):
                labels[source] = NO_MATCH


@inline
def _find_nearest_entry(
    entries: IntArray,
    node: int,
    entry_count: int,
    centroids: FingerprintRows,
    rows: FingerprintRows,
    row_index: int,
    popcount: int,
) -> int:
    """Return the index of the first entry of `node` whose centroid is nearest to `rows[row_index]`, without tiles."""
    nearest_index, max_similarity = 0, 0.0
    for entry_index in range(entry_count):
        cluster = entries[node, entry_index]
        popcount_sum = popcount + count_common_bits(centroids, cluster, centroids, cluster)
        similarity = compute_tanimoto(count_common_bits(centroids, cluster, rows, row_index), popcount_sum)
        if similarity > max_similarity:
            nearest_index, max_similarity = entry_index, similarity
    return nearest_index


@kernel
def insert_into_tree(
    tree: TreeArrays,
    root: int,
    sums: ColumnSums,
    incoming: ColumnSums,
    sources: IntArray,
    labels: IntArray,
    rule: MergeRule,
    buffers: InsertionBuffers,
) -> tuple[int, int]:
    """Insert `sources` in order, starting at the node `root`, until a leaf overflows and the caller must split it.

    Args:
        tree, sums: Updated in place. They must have capacity for every source as a new cluster.
        sources: (source_count,) int64.
        labels: (at least source_count,) int64, output. The leaf cluster of each inserted source.

    Returns:
        The number of inserted sources, and the level in `tree.path` of the leaf that overflowed, or -1.
    """
    word_count = sums.digits.shape[1]
    branching_factor = tree.entries.shape[1] - 1
    tiles_per_node = len(tree.tiles.planes) // len(tree.entries)
    for k in range(len(sources)):
        source = sources[k]
        node, level = root, 0
        popcount = _prepare_query(incoming.centroids, source, tree.tiles.planes, buffers)
        while node != NO_CHILD:
            entry_count = tree.entry_counts[node]
            first_slot = node * tiles_per_node * LANE_COUNT
            if tiles_per_node:
                slot = _find_nearest_slot(tree.tiles, node * tiles_per_node, entry_count, popcount, 0.0, buffers)
                entry_index = 0 if slot == NO_MATCH else slot - first_slot
            else:
                entry_index = _find_nearest_entry(
                    tree.entries, node, entry_count, sums.centroids, incoming.centroids, source, popcount
                )
            cluster = tree.entries[node, entry_index]
            should_merge = entry_count > 0
            square_sum = 0.0  # only leaf clusters are scored, so internal entries do not maintain it
            if should_merge and tree.children[cluster] == NO_CHILD:
                square_sum = compute_merged_square_sum(sums, cluster, incoming, source)
                should_merge = is_merge_accepted(rule, sums, cluster, incoming, source, square_sum, buffers.row)
            if not should_merge:
                cluster = sums.used_counts[0]
                entry_index = entry_count
                square_sum = incoming.square_sums[source]
                sums.used_counts[0] += 1
                tree.entries[node, entry_count] = cluster
                tree.entry_counts[node] = entry_count + 1
            # `buffers.row` holds the old centroid, and then its XOR with the new one.
            for word_index in range(0, word_count, VECTOR_WORDS):
                store_vector(buffers.row, word_index, load_vector(sums.centroids, cluster * word_count + word_index))
            add_to_cluster(sums, cluster, incoming, source, square_sum)
            update_centroid(sums, cluster)
            has_centroid_changed = False
            for word_index in range(0, word_count, VECTOR_WORDS):
                old_vector = load_vector(buffers.row, word_index)
                difference = old_vector ^ load_vector(sums.centroids, cluster * word_count + word_index)
                store_vector(buffers.row, word_index, difference)
                has_centroid_changed |= has_set_lane(difference)
            labels[k] = cluster
            tree.path[level, 0], tree.path[level, 1] = node, entry_index
            if entry_index == branching_factor:
                return k + 1, level
            if has_centroid_changed and tiles_per_node:
                slot = first_slot + entry_index
                _update_slot(tree.tiles, slot, sums.centroids, cluster, buffers.row, int64(0), buffers)
            node, level = tree.children[cluster], level + 1
    return len(sources), -1
