"""Checking a stored partition against values recomputed from its members' fingerprints."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from molclustdb import progress
from molclustdb.algorithms.bits import compute_pair_similarities, mark_run_starts
from molclustdb.algorithms.cluster_sums import ClusterSums
from molclustdb.algorithms.clustering.methods import Clusterer, get_centre_cutoff
from molclustdb.algorithms.fingerprint_source import split_by_label
from molclustdb.config.definition import Method
from molclustdb.kernels.rows import Array, FingerprintRows, FloatArray, IntArray

ROUNDING_TOLERANCE = 1e-9


@dataclass
class StoredPartition:
    """Non-empty clusters, numbered consecutively from 0. Centres and medoids are rows of their own cluster."""

    labels: IntArray  # (row_count,)
    centres: IntArray  # (row_count,)
    medoids: IntArray  # (cluster_count,)
    isims: FloatArray  # (cluster_count,)
    centroids: Array  # (cluster_count, byte_count) uint8
    threshold: float | None


class PartitionViolations(NamedTuple):
    """What fails each check. All arrays are 1-D: the first holds row indices, and the others hold cluster labels."""

    rows_outside_cutoff: IntArray
    clusters_below_threshold: IntArray
    wrong_medoids: IntArray
    wrong_isims: IntArray
    wrong_centroids: IntArray


def find_separated_duplicates(clusterer: Clusterer, centres: IntArray) -> IntArray:
    """Return the 1-D indices of rows whose entry in `centres`, (row_count,), differs from their representative's."""
    return np.flatnonzero(centres != centres[clusterer.expand_to_rows(clusterer.representative_rows)])


def find_violations(clusterer: Clusterer, stored: StoredPartition) -> PartitionViolations:
    """Check the representative rows of `stored`. This requires that `find_separated_duplicates` finds no row."""
    order = clusterer.representative_rows
    representatives = clusterer.expand_to_rows(order)
    blocks = [order[block] for block in split_by_label(stored.labels[order])]
    positions_in_block = np.empty(len(representatives), np.int64)
    for block in blocks:
        positions_in_block[block] = np.arange(len(block))

    def generate_block_arguments() -> Iterator[tuple[StoredPartition]]:
        for block in blocks:
            labels = stored.labels[block]
            clusters = slice(labels[0], labels[-1] + 1)
            block_partition = StoredPartition(
                labels=labels - clusters.start,
                centres=positions_in_block[representatives[stored.centres[block]]],
                medoids=positions_in_block[representatives[stored.medoids[clusters]]],
                isims=stored.isims[clusters],
                centroids=stored.centroids[clusters],
                threshold=stored.threshold,
            )
            yield (block_partition,)

    violations = [PartitionViolations(*np.zeros((len(PartitionViolations._fields), 0), np.int64))]
    with progress.track_progress("Checking clusters", len(order)) as advance:
        check_block = partial(_find_block_violations, clusterer.method)
        results = clusterer.source.map_blocks(check_block, blocks, generate_block_arguments())
        for block, (local_rows, *label_arrays) in zip(blocks, results, strict=True):
            first_label = stored.labels[block[0]]
            violations.append(
                PartitionViolations(block[local_rows], *(labels + first_label for labels in label_arrays))
            )
            advance(len(block))
    return PartitionViolations(*map(np.concatenate, zip(*violations, strict=True)))


def _find_block_violations(method: Method, rows: FingerprintRows, stored: StoredPartition) -> PartitionViolations:
    """Check one block of whole clusters. `rows` is sorted by label, and all indices are local to the block."""
    labels = stored.labels
    clusters = ClusterSums.from_labels(rows, labels)

    if cutoff := get_centre_cutoff(method):
        similarities = compute_pair_similarities(rows, np.arange(len(rows)), rows, stored.centres)
        is_outside = ~cutoff.is_satisfied_by(similarities)
        # An empty fingerprint has similarity 0 to itself, so a row that equals its centre is always valid.
        is_outside[is_outside] = (rows[is_outside] != rows[stored.centres[is_outside]]).any(axis=1)
    else:
        is_outside = stored.centres != stored.medoids[labels]

    is_below_threshold = np.zeros(len(clusters), bool)
    if method.method == "bitbirch":
        radius_options = {name.endswith("radius") for name in (method.merge, method.recluster_merge) if name}
        scores = np.max([clusters.compute_scores(use_radius) for use_radius in radius_options], axis=0)
        is_below_threshold = (clusters.sizes > 1) & (scores + ROUNDING_TOLERANCE < stored.threshold)

    complementary_isims = clusters.compute_complementary_isims(rows, labels)
    medoid_isims = np.minimum.reduceat(complementary_isims, np.flatnonzero(mark_run_starts(labels)))
    is_isim_correct = np.abs(clusters.compute_scores() - stored.isims) <= ROUNDING_TOLERANCE  # false for NaN
    centroids = rows[stored.centres[stored.medoids]] if method.method == "butina" else clusters.centroids
    packed_centroids = centroids.view(np.uint8)[:, : stored.centroids.shape[1]]
    return PartitionViolations(
        rows_outside_cutoff=np.flatnonzero(is_outside),
        clusters_below_threshold=np.flatnonzero(is_below_threshold),
        wrong_medoids=np.flatnonzero(complementary_isims[stored.medoids] > medoid_isims + ROUNDING_TOLERANCE),
        wrong_isims=np.flatnonzero(~is_isim_correct),
        wrong_centroids=np.flatnonzero((packed_centroids != stored.centroids).any(axis=1)),
    )
