"""BitBIRCH insertion without a tree, so that each insertion is tested against its exact nearest centroid."""

import numpy as np

from molclustdb.algorithms.bits import divide_rounding_up
from molclustdb.algorithms.cluster_sums import ClusterSums, count_digits
from molclustdb.algorithms.clustering.bitbirch.criteria import MergeCriterion
from molclustdb.algorithms.search.index import SimilarityIndex, allocate_bit_list, allocate_count_digits, allocate_tiles
from molclustdb.kernels.birch import InsertionBuffers, clear_rejected_labels, insert_batch
from molclustdb.kernels.rows import BoolArray, FingerprintRows, IntArray
from molclustdb.kernels.search import NO_MATCH
from molclustdb.kernels.vectors import LANE_COUNT

MIN_BATCH_SIZE = 64
MAX_BATCH_SIZE = 16_384
BATCH_SIZE_DIVISOR = 8  # a batch is at most 1/8 of the rows so far, which limits how stale its centroids can be
MAX_MEAN_SOURCE_SIZE = 64  # a batch of larger clusters is shortened


def allocate_insertion_buffers(word_count: int) -> InsertionBuffers:
    """Return uninitialised buffers for fingerprints of `word_count` words."""
    return InsertionBuffers(
        plane_offsets=allocate_bit_list(word_count),
        bit_indices=allocate_bit_list(word_count),
        count_digits=allocate_count_digits(),
        row=np.empty((1, word_count), np.uint64),
        top_similarity=np.empty((1, 1)),
        top_id=np.empty((1, 1), np.int64),
    )


def insert_clusters(
    clusters: ClusterSums, incoming: ClusterSums, sources: IntArray, criterion: MergeCriterion, min_similarity: float
) -> IntArray:
    """Insert the clusters of `incoming` at the 1-D `sources` into `clusters`, in order, and return the label of each.

    A source joins the cluster with the nearest centroid if their similarity is at least `min_similarity` and
    `criterion` accepts the merge. Each batch is searched in parallel against fixed centroids, then inserted in order.
    """
    labels = np.empty(len(sources), np.int64)
    rule = criterion.to_merge_rule()
    start = 0
    while start < len(sources):
        max_size = min(MAX_BATCH_SIZE, max(MIN_BATCH_SIZE, int(clusters.sizes.sum()) // BATCH_SIZE_DIVISOR))
        cumulative_sizes = np.cumsum(incoming.sizes[sources[start : start + max_size]])
        batch_size = max(1, int(np.searchsorted(cumulative_sizes, MAX_MEAN_SOURCE_SIZE * max_size)))
        batch = sources[start : start + batch_size]
        batch_labels = (
            SimilarityIndex(clusters.centroids)
            .find_nearest(incoming.centroids[batch], min_similarity=min_similarity)[1]
            .ravel()
        )
        clusters.reserve_capacity(len(batch), count_digits(incoming.sizes[batch]))
        new_tiles = allocate_tiles(divide_rounding_up(len(batch), LANE_COUNT), clusters.word_count)
        buffers = allocate_insertion_buffers(clusters.word_count)
        insert_batch(clusters.sums, incoming.sums, batch, batch_labels, rule, float(min_similarity), new_tiles, buffers)
        labels[start : start + len(batch)] = batch_labels
        start += len(batch)
    return labels


def insert_rows(clusters: ClusterSums, rows: FingerprintRows, criterion: MergeCriterion) -> IntArray:
    """Insert each of `rows` into `clusters`, in order, and return the labels, as (row_count,)."""
    incoming = ClusterSums.from_singletons(rows)
    return insert_clusters(clusters, incoming, np.arange(len(rows)), criterion, criterion.threshold)


def check_merges(
    clusters: ClusterSums, rows: FingerprintRows, labels: IntArray, criterion: MergeCriterion
) -> BoolArray:
    """Return whether `criterion` accepts each `rows[i]` alone into the cluster `labels[i]`, as (row_count,)."""
    labels = labels.copy()
    incoming = ClusterSums.from_singletons(rows)
    row_buffer = np.empty((1, clusters.word_count), np.uint64)
    clear_rejected_labels(clusters.sums, incoming.sums, labels, criterion.to_merge_rule(), row_buffer)
    return labels != NO_MATCH
