"""The BitBIRCH pipelines.

Each function labels the rows of `source` at the 1-D indices `order`, and breaks all ties by that order. `labels` is
always (len(order),), with `UNASSIGNED` for a row that has no cluster.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from molclustdb import progress
from molclustdb.algorithms.bits import argsort_descending, argsort_stable, label_runs, mark_run_starts
from molclustdb.algorithms.cluster_sums import ClusterSums
from molclustdb.algorithms.clustering.bitbirch.classic_tree import ClassicTree
from molclustdb.algorithms.clustering.bitbirch.criteria import MergeCriterion, ReclusteringOptions
from molclustdb.algorithms.clustering.bitbirch.insertion import MAX_BATCH_SIZE, insert_clusters, insert_rows
from molclustdb.algorithms.clustering.bitbirch.reassignment import reassign_rows
from molclustdb.algorithms.fingerprint_source import (
    FingerprintSource,
    concatenate_blocks,
    split_by_label,
    split_into_blocks,
)
from molclustdb.algorithms.memory_limit import check_block_memory, check_cluster_memory
from molclustdb.algorithms.threads import split_range
from molclustdb.kernels.greedy import UNASSIGNED
from molclustdb.kernels.rows import FingerprintRows, IntArray

SEED_STAGE_SIZE = 1 << 18
MIN_NEW_CLUSTER_FRACTION = 0.03  # seeding ends after a stage in which a smaller fraction of rows create a cluster
MAX_AUTO_ROUNDS = 5
MIN_MERGE_FRACTION = 0.01  # automatic reclustering ends after a round that merges no more than this
# The similarity that two centroids need to merge, on a scale from the threshold (0) to identity (1).
# A refresh is stricter, because each merge retires a cluster id.
BUILD_MERGE_STRICTNESS = 0.5
REFRESH_MERGE_STRICTNESS = 0.75


def cluster_classic(
    source: FingerprintSource,
    order: IntArray,
    criterion: MergeCriterion,
    options: ReclusteringOptions,
    branching_factor: int,
) -> IntArray:
    """Return the labels of the published algorithm, which builds a new tree in each reclustering round."""

    def insert_into_tree(tree: ClassicTree, row_indices: IntArray, round_criterion: MergeCriterion) -> IntArray:
        block_labels = []
        with progress.track_progress("Building the tree", len(row_indices)) as advance:
            for rows in source.read_blocks(split_into_blocks(row_indices)):
                block_labels.append(
                    tree.insert_clusters(ClusterSums.from_singletons(rows), np.arange(len(rows)), round_criterion)
                )
                check_cluster_memory(source.word_count, len(tree.clusters), len(order))
                advance(len(rows))
        return concatenate_blocks(block_labels)

    create_tree = partial(ClassicTree, source.word_count, min(branching_factor, max(2, len(order))))
    tree = create_tree()
    labels = insert_into_tree(tree, order, criterion)
    first_round = 0 if options.break_count else 1  # round 0 breaks the largest clusters
    for round_number in range(first_round, (options.round_count or 0) + 1):
        round_criterion = options.get_round_criterion(criterion, round_number)
        old_clusters = tree.clusters
        leaf_clusters = tree.list_leaf_clusters()
        leaf_clusters = leaf_clusters[argsort_descending(old_clusters.sizes[leaf_clusters])]
        broken, intact = np.split(leaf_clusters, [options.break_count if round_number == 0 else 0])
        tree = create_tree()
        label_map = np.empty(len(old_clusters), np.int64)
        label_map[broken] = np.arange(-len(broken), 0)  # negative, and ascending from the largest cluster
        with progress.track_progress("Reclustering"):
            label_map[intact] = tree.insert_clusters(old_clusters, intact, round_criterion)
        labels = label_map[labels]
        unassigned = np.flatnonzero(labels < 0)
        unassigned = unassigned[np.argsort(labels[unassigned], kind="stable")]
        labels[unassigned] = insert_into_tree(tree, order[unassigned], round_criterion)
    return labels


def cluster_bitbirch(
    source: FingerprintSource, order: IntArray, criterion: MergeCriterion, options: ReclusteringOptions
) -> IntArray:
    """Return the labels of the default pipeline: seed clusters, merge them, reassign all rows, and repair."""
    centroids = _merge_clusters(_seed_clusters(source, order, criterion), criterion, options, BUILD_MERGE_STRICTNESS)[0]
    return repair_and_assign(source, order, reassign_rows(source, order, centroids, criterion.threshold), criterion)[1]


def refresh_bitbirch(
    source: FingerprintSource,
    order: IntArray,
    labels: IntArray,
    criterion: MergeCriterion,
    options: ReclusteringOptions,
) -> IntArray:
    """Return the labels of the default pipeline, starting from the clusters in `labels` instead of seeding."""
    clusters, labels = repair_and_assign(source, order, labels, criterion)
    centroids, label_map = _merge_clusters(clusters, criterion, options, REFRESH_MERGE_STRICTNESS)
    del clusters
    labels = reassign_rows(source, order, centroids, criterion.threshold, label_map[labels])
    return repair_and_assign(source, order, labels, criterion)[1]


def repair_and_assign(
    source: FingerprintSource,
    order: IntArray,
    labels: IntArray,
    criterion: MergeCriterion,
    eviction_ranks: IntArray | None = None,
) -> tuple[ClusterSums, IntArray]:
    """Evict outliers from each cluster that fails `criterion`, then insert them and the other unassigned rows.

    `eviction_ranks` is (len(order),). Rows of a higher rank are evicted first, and those of the rank 0 never.
    Returns the clusters and the new labels, which are consecutive and preserve the order of the old ones.
    """
    clusters, labels = _repair_clusters(source, order, labels, criterion, eviction_ranks)
    unassigned = np.flatnonzero(labels == UNASSIGNED)
    with progress.track_progress("Assigning compounds", len(unassigned)) as advance:
        labels[unassigned] = concatenate_blocks(_insert_blocks(source, order[unassigned], clusters, criterion, advance))
    return clusters, labels


def _insert_blocks(
    source: FingerprintSource,
    row_indices: IntArray,
    clusters: ClusterSums,
    criterion: MergeCriterion,
    advance: Callable[[float], None],
    later_row_count: int = 0,
) -> list[IntArray]:
    """Insert the rows at the 1-D `row_indices` into `clusters`, and return the 1-D labels of each block.

    `later_row_count` is the number of rows that later calls may insert, for the memory estimate.
    """
    block_labels = []
    remaining_count = len(row_indices) + later_row_count
    for rows in source.read_blocks(split_into_blocks(row_indices, MAX_BATCH_SIZE)):
        old_cluster_count = len(clusters)
        remaining_count -= len(rows)
        block_labels.append(insert_rows(clusters, rows, criterion))
        # The rate of new clusters decreases, so extrapolating the current rate gives an upper bound.
        max_cluster_count = len(clusters) + (len(clusters) - old_cluster_count) * remaining_count // len(rows)
        check_cluster_memory(source.word_count, len(clusters), max_cluster_count)
        advance(len(rows))
    return block_labels


def _seed_clusters(source: FingerprintSource, order: IntArray, criterion: MergeCriterion) -> ClusterSums:
    """Insert rows in stages until few create a cluster. `order` is a shuffle, so a prefix is a random sample."""
    clusters = ClusterSums.create_empty(source.word_count)
    with progress.track_progress("Finding clusters", len(order)) as advance:
        for stage in split_range(len(order), SEED_STAGE_SIZE):
            old_cluster_count = len(clusters)
            _insert_blocks(source, order[stage], clusters, criterion, advance, len(order) - stage.stop)
            if len(clusters) - old_cluster_count < MIN_NEW_CLUSTER_FRACTION * SEED_STAGE_SIZE:
                break
    return clusters


def _merge_clusters(
    clusters: ClusterSums, criterion: MergeCriterion, options: ReclusteringOptions, strictness: float
) -> tuple[FingerprintRows, IntArray]:
    """Merge `clusters` by reinserting them in rounds, largest first.

    Without an explicit round count, only centroids that are as similar as `strictness` requires are merged, because
    other merges would give unrepresentative centroids. The `options.break_count` largest clusters are omitted, so that
    the reassignment assigns their members individually.

    Returns the new centroids, largest cluster first, and the index among them of each input cluster, as
    (cluster_count,), which is `UNASSIGNED` for an omitted one.
    """
    is_automatic = options.round_count is None
    round_count = MAX_AUTO_ROUNDS if options.round_count is None else options.round_count
    by_size = argsort_descending(clusters.sizes)[options.break_count :]
    label_map = np.full(len(clusters), UNASSIGNED)  # each input cluster's position in `by_size`
    label_map[by_size] = np.arange(len(by_size))
    with progress.track_progress("Reclustering"):
        for round_number in range(1, round_count + 1):
            round_criterion = options.get_round_criterion(criterion, round_number)
            min_similarity = round_criterion.threshold
            if is_automatic:
                min_similarity += strictness * (1 - round_criterion.threshold)
            old_clusters = clusters
            clusters = ClusterSums.create_empty(clusters.word_count)
            new_labels = insert_clusters(clusters, old_clusters, by_size, round_criterion, min_similarity)
            del old_clusters
            merge_count = len(by_size) - len(clusters)
            by_size = argsort_descending(clusters.sizes)
            # The appended element maps the index UNASSIGNED (-1) to itself.
            label_map = np.append(argsort_stable(by_size)[new_labels], UNASSIGNED)[label_map]
            if merge_count <= (MIN_MERGE_FRACTION * len(by_size) if is_automatic else 0):
                break
    return clusters.centroids[by_size], label_map


def _repair_clusters(
    source: FingerprintSource,
    order: IntArray,
    labels: IntArray,
    criterion: MergeCriterion,
    eviction_ranks: IntArray | None,
) -> tuple[ClusterSums, IntArray]:
    """Apply `_evict_outliers` to all clusters in `labels`, and return the clusters and the new labels."""
    clusters = ClusterSums.create_empty(source.word_count)
    new_labels = np.full(len(order), UNASSIGNED)
    blocks = split_by_label(labels)
    check_block_memory(source.word_count, blocks)
    cluster_count = int(np.count_nonzero(np.bincount(labels + 1)[1:]))
    block_arguments = ((labels[block], None if eviction_ranks is None else eviction_ranks[block]) for block in blocks)
    with progress.track_progress("Checking clusters", len(blocks)) as advance:
        row_blocks = [order[block] for block in blocks]
        results = source.map_blocks(partial(_evict_outliers, criterion), row_blocks, block_arguments)
        for block, (block_clusters, local_labels) in zip(blocks, results, strict=True):
            new_labels[block] = np.where(local_labels == UNASSIGNED, UNASSIGNED, local_labels + len(clusters))
            clusters.append_clusters(block_clusters, np.arange(len(block_clusters)), np.arange(len(block_clusters)))
            check_cluster_memory(source.word_count, len(clusters), cluster_count)
            advance(1)
    return clusters, new_labels


def _evict_outliers(
    criterion: MergeCriterion, rows: FingerprintRows, labels: IntArray, eviction_ranks: IntArray | None
) -> tuple[ClusterSums, IntArray]:
    """Reduce each cluster that fails `criterion` to the longest prefix of its most central members that satisfies it.

    `labels`, which is sorted, and `eviction_ranks` are (row_count,). Returns the clusters, and (row_count,) labels that
    are consecutive from 0, with `UNASSIGNED` for an evicted row.
    """
    labels = label_runs(labels)
    clusters = ClusterSums.from_labels(rows, labels)
    is_failing = (clusters.compute_scores(criterion.use_radius) < criterion.threshold) & (clusters.sizes > 1)
    ranks = np.ones(len(rows), np.int64) if eviction_ranks is None else eviction_ranks
    members = np.flatnonzero((is_failing & (np.bincount(labels, ranks) > 0))[labels])
    if not len(members):
        return clusters, labels
    complementary_isims = clusters.compute_complementary_isims(rows[members], labels[members])
    members = members[np.lexsort((complementary_isims, ranks[members], labels[members]))]
    is_first_member = mark_run_starts(labels[members])
    failing_labels = np.cumsum(is_first_member) - 1
    prefix_scores = np.empty(len(members))
    ClusterSums.from_labels(rows[members], failing_labels, prefix_scores, criterion.use_radius)  # fills `prefix_scores`
    positions = np.arange(len(members))
    is_valid_end = is_first_member | (ranks[members] == 0) | (prefix_scores >= criterion.threshold)
    valid_positions = np.where(is_valid_end, positions, 0)
    last_valid_positions = np.maximum.reduceat(valid_positions, np.flatnonzero(is_first_member))
    labels[members[positions > last_valid_positions[failing_labels]]] = UNASSIGNED
    remaining = np.flatnonzero(labels != UNASSIGNED)
    repaired_clusters = ClusterSums.create_empty(clusters.word_count)
    repaired_clusters.append_clusters(ClusterSums.from_singletons(rows), remaining, labels[remaining])
    return repaired_clusters, labels
