"""Applying a clustering method, with its options, to a set of fingerprints."""

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np

from molclustdb.algorithms.bits import Cutoff, argsort_descending
from molclustdb.algorithms.clustering.bitbirch.criteria import (
    MIN_ROWS_FOR_AUTO_THRESHOLD,
    SAMPLE_ROW_COUNT,
    MergeCriterion,
    ReclusteringOptions,
)
from molclustdb.algorithms.clustering.bitbirch.pipeline import cluster_bitbirch, cluster_classic, refresh_bitbirch
from molclustdb.algorithms.clustering.butina import cluster_butina
from molclustdb.algorithms.clustering.jarvis_patrick import cluster_jarvis_patrick
from molclustdb.algorithms.clustering.leiden import LeidenOptions, cluster_leiden
from molclustdb.algorithms.clustering.partition import Partition, create_partition
from molclustdb.algorithms.deduplication import DistinctFingerprints, find_distinct_fingerprints
from molclustdb.algorithms.fingerprint_source import FingerprintSource
from molclustdb.algorithms.metrics import SimilarityStatistics, compute_similarity_statistics
from molclustdb.algorithms.search.neighbours import find_nearest_targets
from molclustdb.config.definition import Method
from molclustdb.config.fingerprints import KindDefaults
from molclustdb.kernels.greedy import UNASSIGNED
from molclustdb.kernels.rows import Array, BoolArray, IntArray
from molclustdb.kernels.search import NO_MATCH


class ResolvedThreshold(NamedTuple):
    """The similarity threshold of a run, with "auto" replaced by a number."""

    similarity: float | None  # None for Jarvis-Patrick
    sigma: float | None = None  # the standard deviation of the pair similarities, if an option needed it


class PartitionPart(NamedTuple):
    """Some whole clusters of a partition. The indices in `partition` and `representative_rows` are local to them."""

    row_indices: IntArray  # ascending
    partition: Partition
    representative_rows: IntArray


def get_centre_cutoff(method: Method) -> Cutoff | None:
    """Return the cutoff between a member and its centre: Butina's threshold, or else the `refine` option."""
    if method.distance is not None:
        return Cutoff(method.distance, is_distance=True)
    similarity = method.similarity if method.method == "butina" else method.refine
    if similarity == "off":
        return None
    assert similarity is not None and similarity != "auto"
    return Cutoff(similarity)


def build_merge_criterion(method: Method, similarity: float | None) -> MergeCriterion:
    """Return the criterion of the BitBIRCH `method` at the resolved threshold `similarity`."""
    assert similarity is not None and method.merge is not None, "only BitBIRCH has a merge criterion"
    return MergeCriterion(similarity, method.merge, method.tolerance or 0.0, bool(method.fixed_tolerance))


def compute_auto_threshold(statistics: SimilarityStatistics, sigmas: float, defaults: KindDefaults) -> float:
    """Return the iSIM plus `sigmas` standard deviations, clamped to the range in `defaults`.

    It is rounded to two decimals, so that users can type it and it does not change with every new compound.
    """
    threshold = round(statistics.isim + sigmas * statistics.sigma, 2)
    return min(defaults.max_threshold, max(defaults.min_threshold, threshold))


class Clusterer:
    """Runs `method` on the fingerprints of `source`.

    A method that deduplicates fingerprints clusters one representative row per distinct fingerprint, and the other rows
    copy its result. Otherwise every row represents itself.
    """

    def __init__(self, source: FingerprintSource, method: Method) -> None:
        self.source = source
        self.method = method

    @cached_property
    def distinct_fingerprints(self) -> DistinctFingerprints:
        return find_distinct_fingerprints(self.source)

    @cached_property
    def representative_rows(self) -> IntArray:
        """The indices of the rows that are clustered, as (representative_count,), in the order that breaks ties."""
        if self.method.deduplicates_fingerprints:
            return self.distinct_fingerprints.row_indices
        return np.arange(self.source.row_count)

    def find_duplicate_rows(self) -> IntArray:
        """Return the 1-D indices of all rows that share their representative with another row."""
        if not self.method.deduplicates_fingerprints or len(self.representative_rows) == self.source.row_count:
            return np.zeros(0, np.int64)
        inverse_indices = self.distinct_fingerprints.inverse_indices
        return np.flatnonzero((np.bincount(inverse_indices) > 1)[inverse_indices])

    def prefer_representatives(self, ranked_rows: IntArray) -> None:
        """Make the first of the 1-D `ranked_rows` with each fingerprint its representative.

        Only a representative can be a medoid or a centre.
        """
        if len(ranked_rows):
            fingerprint_indices = self.distinct_fingerprints.inverse_indices[ranked_rows]
            distinct_indices, first_positions = np.unique(fingerprint_indices, return_index=True)
            self.representative_rows[distinct_indices] = ranked_rows[first_positions]

    def expand_to_rows(self, representative_values: Array) -> Array:
        """Convert (representative_count,) values of any dtype to (row_count,)."""
        if not self.method.deduplicates_fingerprints:
            return representative_values
        return representative_values[self.distinct_fingerprints.inverse_indices]

    def reduce_to_representatives(self, row_values: IntArray) -> IntArray:
        """Convert (row_count,) values to (representative_count,). Any other value overrides `UNASSIGNED`."""
        if not self.method.deduplicates_fingerprints:
            return row_values
        values = np.full(len(self.representative_rows), UNASSIGNED)
        is_assigned = row_values >= 0
        values[self.distinct_fingerprints.inverse_indices[is_assigned]] = row_values[is_assigned]
        return values

    def measure_similarity_statistics(self) -> SimilarityStatistics:
        """Return the statistics of a sample of the distinct fingerprints. Their hash order is a shuffle."""
        sample = self.distinct_fingerprints.row_indices[:SAMPLE_ROW_COUNT]
        return compute_similarity_statistics(self.source.read_rows(sample))

    def resolve_threshold(self, defaults: KindDefaults) -> ResolvedThreshold:
        """Return the threshold of the method. `defaults` are those of the fingerprint kind."""
        method = self.method
        if method.method in ("butina", "jarvis-patrick"):
            cutoff = get_centre_cutoff(method)
            return ResolvedThreshold(cutoff.similarity if cutoff and method.method == "butina" else None)
        if method.similarity != "auto" and not method.recluster_sigmas:
            return ResolvedThreshold(method.similarity)
        statistics = self.measure_similarity_statistics()
        if method.similarity != "auto":
            return ResolvedThreshold(method.similarity, statistics.sigma)
        if len(self.distinct_fingerprints.row_indices) < MIN_ROWS_FOR_AUTO_THRESHOLD:
            return ResolvedThreshold(defaults.typical_threshold, statistics.sigma)
        assert method.sigmas is not None
        return ResolvedThreshold(compute_auto_threshold(statistics, method.sigmas, defaults), statistics.sigma)

    def compute_labels(self, threshold: ResolvedThreshold) -> IntArray:
        """Return (row_count,) labels, not necessarily consecutive. This is faster than `build_partition`."""
        if self.method.method == "butina":
            return self._run_butina()[0]
        return self.expand_to_rows(self._label_representatives(threshold))

    def build_partition(self, threshold: ResolvedThreshold) -> Partition:
        """Cluster all rows from scratch, and compute the subclusters, medoids and statistics."""
        if self.method.method == "butina":
            return self.describe_butina_clusters(*self._run_butina())
        return self.describe_clusters(self._label_representatives(threshold))

    def build_partition_in_parts(self, threshold: ResolvedThreshold, part_count: int) -> Iterator[PartitionPart]:
        """Yield the result of `build_partition` in up to `part_count` parts of similar size, largest clusters first."""
        row_count = self.source.row_count
        if self.method.method == "butina":
            yield PartitionPart(np.arange(row_count), self.build_partition(threshold), self.representative_rows)
            return
        labels = self._label_representatives(threshold)
        row_labels, representatives = self.expand_to_rows(labels), self.expand_to_rows(self.representative_rows)
        sizes = np.bincount(row_labels)
        by_size = argsort_descending(sizes)
        part_by_label = np.empty(len(sizes), np.int16)
        part_by_label[by_size] = (np.cumsum(sizes[by_size]) - sizes[by_size]) * part_count // row_count
        row_parts, representative_parts = part_by_label[row_labels], part_by_label[labels]
        del row_labels
        local_indices = np.empty(row_count, np.int64)
        for part in np.unique(part_by_label[sizes > 0]):
            row_indices, positions = np.flatnonzero(row_parts == part), np.flatnonzero(representative_parts == part)
            local_indices[row_indices] = np.arange(len(row_indices))
            order = self.representative_rows[positions]
            partition = create_partition(self.source, order, labels[positions], get_centre_cutoff(self.method))
            partition.labels = partition.labels[representatives[row_indices]]
            partition.centres = local_indices[partition.centres[representatives[row_indices]]]
            partition.false_singletons = partition.false_singletons[row_indices]
            partition.medoids = local_indices[partition.medoids]
            yield PartitionPart(row_indices, partition, local_indices[order])

    def refresh_partition(self, threshold: ResolvedThreshold, labels: IntArray) -> Partition:
        """Continue BitBIRCH or Leiden from `labels`, (row_count,), where new rows are `UNASSIGNED`."""
        labels = self.reduce_to_representatives(labels)
        if self.method.method == "leiden":
            leiden_options = LeidenOptions.from_method(self.method)
            return self.describe_clusters(cluster_leiden(self.source, self.representative_rows, leiden_options, labels))
        criterion = build_merge_criterion(self.method, threshold.similarity)
        options = self._get_reclustering_options(threshold)
        labels = refresh_bitbirch(self.source, self.representative_rows, labels, criterion, options)
        return self.describe_clusters(labels)

    def describe_clusters(self, labels: IntArray, centres: IntArray | None = None) -> Partition:
        """Return the partition of all rows for `labels`, (representative_count,).

        `centres`, (row_count,), holds previous centres, which are preserved where they are still valid.
        """
        cutoff = get_centre_cutoff(self.method)
        partition = create_partition(self.source, self.representative_rows, labels, cutoff, centres)
        if len(duplicates := self.find_duplicate_rows()):
            representatives = self.representative_rows[self.distinct_fingerprints.inverse_indices[duplicates]]
            partition.labels[duplicates] = partition.labels[representatives]
            partition.centres[duplicates] = partition.centres[representatives]
        return partition

    def describe_butina_clusters(self, centres: IntArray, false_singletons: BoolArray) -> Partition:
        """Return the partition with one cluster per centre, which is also its centroid. Both are (row_count,)."""
        partition = self.describe_clusters(centres, centres)
        partition.false_singletons = false_singletons
        partition.centroids = self.source.read_rows(centres[partition.medoids])
        return partition

    def attach_false_singletons(self, centres: IntArray, false_singletons: BoolArray) -> None:
        """With the `attach_singletons` option, move each false singleton to the nearest centre that has other members.

        Both arrays are (row_count,), and `centres` is updated in place.
        """
        if self.method.attach_singletons:
            sizes = np.bincount(centres, minlength=len(centres))
            singletons = np.flatnonzero(false_singletons & (sizes == 1))
            candidates = np.flatnonzero(sizes > 1)
            nearest = find_nearest_targets(self.source, singletons, self.source.read_rows(candidates))[1]
            has_match = nearest != NO_MATCH
            centres[singletons[has_match]] = candidates[nearest[has_match]]

    def _run_butina(self) -> tuple[IntArray, BoolArray]:
        """Return each row's centre, and a mask of the singletons that have a neighbour. Both are (row_count,)."""
        cutoff = get_centre_cutoff(self.method)
        assert cutoff is not None
        reorder = bool(self.method.reorder)
        centres, neighbour_counts = cluster_butina(self.source, self.representative_rows, cutoff, reorder)
        false_singletons = (np.bincount(centres, minlength=len(centres)) == 1) & (neighbour_counts > 0)
        self.attach_false_singletons(centres, false_singletons)
        return centres, false_singletons

    def _label_representatives(self, threshold: ResolvedThreshold) -> IntArray:
        """Run any method but Butina, and return (representative_count,) labels."""
        method = self.method
        order = self.representative_rows
        if not self.source.row_count:
            return order
        if method.method == "jarvis-patrick":
            assert method.neighbours is not None and method.shared is not None
            return cluster_jarvis_patrick(self.source.read_rows(order), method.neighbours, method.shared)
        if method.method == "leiden":
            return cluster_leiden(self.source, order, LeidenOptions.from_method(method))
        criterion = build_merge_criterion(method, threshold.similarity)
        options = self._get_reclustering_options(threshold)
        if method.classic:
            assert method.branching_factor is not None
            return cluster_classic(self.source, order, criterion, options, method.branching_factor)
        return cluster_bitbirch(self.source, order, criterion, options)

    def _get_reclustering_options(self, threshold: ResolvedThreshold) -> ReclusteringOptions:
        method = self.method
        threshold_step = (method.recluster_sigmas or 0.0) * (threshold.sigma or 0.0)
        return ReclusteringOptions(method.recluster, threshold_step, method.recluster_merge, method.break_largest or 0)
