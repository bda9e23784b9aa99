"""Predicting the clusters of queries from a partition in memory, by the rules that `assign` applies to a stored one."""

from dataclasses import dataclass

import numpy as np

from molclustdb.algorithms.bits import argsort_stable
from molclustdb.algorithms.clustering.assignment import check_cluster_acceptance
from molclustdb.algorithms.clustering.leiden import LeidenOptions, choose_clusters
from molclustdb.algorithms.clustering.methods import (
    Clusterer,
    ResolvedThreshold,
    build_merge_criterion,
    get_centre_cutoff,
)
from molclustdb.algorithms.clustering.partition import Partition
from molclustdb.algorithms.search.index import SimilarityIndex
from molclustdb.config.definition import Method
from molclustdb.kernels.greedy import UNASSIGNED
from molclustdb.kernels.rows import FingerprintRows, FloatArray, IntArray
from molclustdb.kernels.search import NO_MATCH


@dataclass(frozen=True)
class ClusterPredictor:
    """A copy of what predictions need from a BitBIRCH, Butina or Leiden partition."""

    method: Method
    similarity: float | None
    member_rows: FingerprintRows  # of the representative rows, in their order
    member_labels: IntArray  # (len(member_rows),)
    sizes: IntArray  # (cluster_count,), including duplicates
    centroids: FingerprintRows  # (cluster_count, word_count), in the order that breaks ties
    centroid_labels: IntArray  # (cluster_count,)

    @classmethod
    def from_partition(
        cls, clusterer: Clusterer, threshold: ResolvedThreshold, partition: Partition, labels: IntArray
    ) -> "ClusterPredictor":
        """`labels`, (row_count,), renumbers the clusters of `partition` from 0. Predictions use these numbers."""
        order, medoids = clusterer.representative_rows, partition.medoids
        is_butina = clusterer.method.method == "butina"
        tie_order = argsort_stable(partition.centres[medoids] if is_butina else labels[medoids])
        return cls(
            method=clusterer.method,
            similarity=threshold.similarity,
            member_rows=clusterer.source.read_rows(order),
            member_labels=labels[order],
            sizes=np.bincount(labels),
            centroids=partition.centroids[tie_order],
            centroid_labels=labels[medoids[tie_order]],
        )

    def predict_labels(self, query_rows: FingerprintRows) -> IntArray:
        """Return the cluster that each query would join if it were added alone, or `UNASSIGNED`, as (query_count,)."""
        if self.method.method == "butina":
            return self._predict_butina_labels(query_rows)
        if self.method.method == "leiden":
            options = LeidenOptions.from_method(self.method)
            labels = choose_clusters(self.member_rows, self.member_labels, self.sizes, query_rows, options)[0]
        else:
            labels = _find_nearest_labels(self.centroids, self.centroid_labels, query_rows, self.similarity or 0.0)[1]
            candidates = np.flatnonzero(labels != UNASSIGNED)
            criterion = build_merge_criterion(self.method, self.similarity)
            is_accepted = check_cluster_acceptance(
                self.member_rows, self.member_labels, query_rows[candidates], labels[candidates], criterion
            )
            labels[candidates[~is_accepted]] = UNASSIGNED
        if self.method.deduplicates_fingerprints:
            duplicate_labels = _find_nearest_labels(self.member_rows, self.member_labels, query_rows, 1.0)[1]
            labels = np.where(duplicate_labels == UNASSIGNED, labels, duplicate_labels)
        return labels

    def _predict_butina_labels(self, query_rows: FingerprintRows) -> IntArray:
        cutoff = get_centre_cutoff(self.method)
        assert cutoff is not None
        similarities, labels = _find_nearest_labels(self.centroids, self.centroid_labels, query_rows, 0.0)
        labels[~cutoff.is_satisfied_by(similarities)] = UNASSIGNED
        has_members = self.sizes[self.centroid_labels] > 1
        if self.method.attach_singletons and has_members.any():
            nearest_similarities = _find_nearest_labels(self.member_rows, self.member_labels, query_rows, 0.0)[0]
            is_false_singleton = (labels == UNASSIGNED) & cutoff.is_satisfied_by(nearest_similarities)
            labels[is_false_singleton] = _find_nearest_labels(
                self.centroids[has_members], self.centroid_labels[has_members], query_rows[is_false_singleton], 0.0
            )[1]
        return labels


def _find_nearest_labels(
    target_rows: FingerprintRows, target_labels: IntArray, query_rows: FingerprintRows, min_similarity: float
) -> tuple[FloatArray, IntArray]:
    """Return each query's similarity to its nearest target, and that target's label or `UNASSIGNED`."""
    similarities, ids = SimilarityIndex(target_rows).find_nearest(query_rows, min_similarity=min_similarity)
    return similarities.ravel(), np.where(ids == NO_MATCH, UNASSIGNED, target_labels.take(ids, mode="clip")).ravel()
