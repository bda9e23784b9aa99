"""A growable list of clusters, each stored as its column sums. `kernels.column_sums` describes the layout."""

import numpy as np

from molclustdb.algorithms.bits import argmin_by_group, compute_popcounts
from molclustdb.kernels.column_sums import (
    END_OF_LIST,
    ColumnSums,
    accumulate_clusters,
    score_clusters,
    score_clusters_without_rows,
)
from molclustdb.kernels.rows import Array, FingerprintRows, FloatArray, IntArray

NO_SCORES = np.zeros(0)


def grow_array(array: Array, min_length: int, fill_value: int = 0) -> Array:
    """Return `array`, or a copy extended along axis 0 with `fill_value`, with a length of at least `min_length`."""
    if min_length <= len(array):
        return array
    grown = np.zeros((max(min_length, len(array) * 3 // 2), *array.shape[1:]), array.dtype)
    grown[: len(array)] = array
    if fill_value:  # zero pages use no physical memory until they are written
        grown[len(array) :] = fill_value
    return grown


def count_digits(sizes: Array) -> int:
    """Return the total number of digit rows that clusters with the 1-D `sizes`, integer or float64, need."""
    return int(np.frexp(sizes)[1].sum())


class ClusterSums:
    """Clusters numbered from 0. `sums` holds the arrays that the kernels take, which may have unused capacity."""

    def __init__(self, sums: ColumnSums) -> None:
        self.sums = sums

    @classmethod
    def from_singletons(cls, rows: FingerprintRows) -> "ClusterSums":
        """Return one cluster per row. The result shares memory with `rows`, so it must not be modified."""
        row_count = len(rows)
        popcounts = compute_popcounts(rows).astype(np.float64)
        sums = ColumnSums(
            digits=rows,
            next_digits=np.full(row_count, END_OF_LIST),
            first_digits=np.arange(row_count),
            sizes=np.ones(row_count, np.int64),
            linear_sums=popcounts,
            square_sums=popcounts,
            centroids=rows,
            used_counts=np.array([row_count, row_count]),
        )
        return cls(sums)

    @classmethod
    def create_empty(cls, word_count: int) -> "ClusterSums":
        """Return an empty list for fingerprints of `word_count` words."""
        return cls.from_singletons(np.zeros((0, word_count), np.uint64))

    @classmethod
    def from_labels(
        cls, rows: FingerprintRows, labels: IntArray, running_scores: FloatArray = NO_SCORES, use_radius: bool = False
    ) -> "ClusterSums":
        """Return the clusters of `rows` with `labels`, (row_count,). The parameters are as in `append_clusters`."""
        clusters = cls.create_empty(rows.shape[1])
        clusters.append_clusters(cls.from_singletons(rows), np.arange(len(rows)), labels, running_scores, use_radius)
        return clusters

    @classmethod
    def from_single_cluster(cls, rows: FingerprintRows) -> "ClusterSums":
        """Return one cluster that contains all `rows`."""
        return cls.from_labels(rows, np.zeros(len(rows), np.int64))

    def __len__(self) -> int:
        return int(self.sums.used_counts[0])

    @property
    def word_count(self) -> int:
        return self.sums.digits.shape[1]

    @property
    def sizes(self) -> IntArray:
        """A (cluster_count,) view."""
        return self.sums.sizes[: len(self)]

    @property
    def centroids(self) -> FingerprintRows:
        """A (cluster_count, word_count) view."""
        return self.sums.centroids[: len(self)]

    def reserve_capacity(self, cluster_count: int, digit_count: int) -> None:
        """Ensure capacity for `cluster_count` more clusters and `digit_count` more digits. Kernels do not check it."""
        sums = self.sums
        cluster_capacity = sums.used_counts[0] + cluster_count
        digit_capacity = sums.used_counts[1] + digit_count
        self.sums = ColumnSums(
            digits=grow_array(sums.digits, digit_capacity),
            next_digits=grow_array(sums.next_digits, digit_capacity),
            first_digits=grow_array(sums.first_digits, cluster_capacity, END_OF_LIST),
            sizes=grow_array(sums.sizes, cluster_capacity),
            linear_sums=grow_array(sums.linear_sums, cluster_capacity),
            square_sums=grow_array(sums.square_sums, cluster_capacity),
            centroids=grow_array(sums.centroids, cluster_capacity),
            used_counts=sums.used_counts,
        )

    def append_clusters(
        self,
        incoming: "ClusterSums",
        sources: IntArray,
        labels: IntArray,
        running_scores: FloatArray = NO_SCORES,
        use_radius: bool = False,
    ) -> None:
        """Append one cluster per label, which is the union of the `sources` with that label.

        Args:
            sources: (source_count,) indices into `incoming`.
            labels: (source_count,), using every value from 0 to its maximum.
            running_scores: (source_count,), optional output. The cluster's score after each source is added.
            use_radius: Whether that score is the radius score instead of the iSIM.
        """
        sizes = np.bincount(labels, incoming.sizes[sources])
        self.reserve_capacity(len(sizes), count_digits(sizes))
        accumulate_clusters(self.sums, labels + len(self), incoming.sums, sources, use_radius, running_scores)
        self.sums.used_counts[0] += len(sizes)

    def compute_scores(self, use_radius: bool = False) -> FloatArray:
        """Return each cluster's iSIM or, with `use_radius`, its radius score, as (cluster_count,)."""
        scores = np.empty(len(self))
        score_clusters(self.sums, use_radius, scores)
        return scores

    def compute_complementary_isims(self, rows: FingerprintRows, labels: IntArray) -> FloatArray:
        """Return the iSIM of each row's cluster without that row. It is lowest for the most central member.

        `labels` and the result are (row_count,).
        """
        isims = np.empty(len(rows))
        score_clusters_without_rows(self.sums, labels, rows, isims)
        return isims

    def find_medoids(self, rows: FingerprintRows, labels: IntArray) -> IntArray:
        """Return (cluster_count,) indices into `rows`, which are all members, sorted by `labels`, (row_count,)."""
        return argmin_by_group(self.compute_complementary_isims(rows, labels), labels)
