"""Computing subclusters, medoids, centroids and iSIM values from cluster labels."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from molclustdb import progress
from molclustdb.algorithms.bits import Cutoff, argsort_stable, label_runs, mark_run_starts
from molclustdb.algorithms.cluster_sums import ClusterSums
from molclustdb.algorithms.clustering.spheres import assign_missing_centres
from molclustdb.algorithms.fingerprint_source import FingerprintSource, split_by_label, split_into_blocks
from molclustdb.algorithms.memory_limit import check_block_memory
from molclustdb.algorithms.search.index import SimilarityIndex
from molclustdb.algorithms.threads import map_in_threads
from molclustdb.kernels.greedy import UNASSIGNED
from molclustdb.kernels.rows import BoolArray, FingerprintRows, FloatArray, IntArray
from molclustdb.kernels.search import NO_MATCH
from molclustdb.parameter_names import format_parameter

# Butina takes quadratic time, so a larger cluster is refined in parts. This must exceed `BLOCK_SIZE`.
MAX_EXACT_CLUSTER_SIZE = 100_000
MEAN_PART_SIZE = 25_000


@dataclass
class Partition:
    """The result of clustering. Clusters are numbered consecutively from 0."""

    labels: IntArray  # (row_count,)
    centres: IntArray  # (row_count,): the row index of the centre of each row's subcluster
    false_singletons: BoolArray  # (row_count,): Butina singletons that have a neighbour within the cutoff
    medoids: IntArray  # (cluster_count,): row indices
    isims: FloatArray  # (cluster_count,)
    centroids: FingerprintRows  # (cluster_count, word_count)


def create_partition(
    source: FingerprintSource, order: IntArray, labels: IntArray, cutoff: Cutoff | None, centres: IntArray | None = None
) -> Partition:
    """Return the partition in which the row `order[i]` has the label `labels[i]`. Other rows are `UNASSIGNED`.

    Args:
        order, labels: 1-D, of one length. Labels are renumbered consecutively, in ascending order.
        cutoff: The cutoff of the subclusters. If it is `None`, each cluster is one subcluster, centred on its medoid.
        centres: (source.row_count,). A row keeps this centre if it is in the row's cluster and is its own centre.
    """
    blocks = split_by_label(labels)
    row_blocks = [order[block] for block in blocks]
    sizes = np.bincount(labels)
    cluster_count = int(np.count_nonzero(sizes))
    check_block_memory(source.word_count, blocks)
    if cutoff and centres is None and sizes.max(initial=0) > MAX_EXACT_CLUSTER_SIZE:
        progress.log_note(
            f"A cluster has {sizes.max():,} members, so its subclusters are found in parts. "
            f"A higher {format_parameter('similarity')} gives smaller clusters."
        )
    partition = Partition(
        labels=np.full(source.row_count, UNASSIGNED),
        centres=np.full(source.row_count, UNASSIGNED),
        false_singletons=np.zeros(source.row_count, bool),
        medoids=np.empty(cluster_count, np.int64),
        isims=np.empty(cluster_count),
        centroids=np.empty((cluster_count, source.word_count), np.uint64),
    )
    block_arguments = (
        (labels[block], _select_valid_centres(row_indices, labels[block], centres))
        for block, row_indices in zip(blocks, row_blocks, strict=True)
    )
    first_label = 0
    with progress.track_progress("Finding subclusters and medoids", len(order)) as advance:
        results = source.map_blocks(partial(_describe_block, cutoff), row_blocks, block_arguments)
        for row_indices, result in zip(row_blocks, results, strict=True):
            local_labels, local_centres, local_medoids, isims, centroids = result
            clusters = slice(first_label, first_label + len(local_medoids))
            partition.labels[row_indices] = local_labels + first_label
            partition.centres[row_indices] = row_indices[local_centres]
            partition.medoids[clusters] = row_indices[local_medoids]
            partition.isims[clusters] = isims
            partition.centroids[clusters] = centroids
            first_label = clusters.stop
            advance(len(row_indices))
    return partition


def _select_valid_centres(row_indices: IntArray, labels: IntArray, centres: IntArray | None) -> IntArray:
    """Return each row's previous centre as a position in `row_indices`, or `UNASSIGNED` if it is no longer valid.

    `row_indices`, `labels` and the result are (block_size,). `centres` is as in `create_partition`.
    """
    if centres is None:
        return np.full(len(row_indices), UNASSIGNED)
    previous_centres = centres[row_indices]
    order = np.argsort(row_indices)
    positions = order[np.minimum(np.searchsorted(row_indices[order], previous_centres), len(row_indices) - 1)]
    is_in_cluster = (row_indices[positions] == previous_centres) & (labels[positions] == labels)
    is_own_centre = previous_centres[positions] == previous_centres
    return np.where(is_in_cluster & is_own_centre, positions, UNASSIGNED)


def _describe_block(
    cutoff: Cutoff | None, rows: FingerprintRows, labels: IntArray, centres: IntArray
) -> tuple[IntArray, IntArray, IntArray, FloatArray, FingerprintRows]:
    """Return the labels, centres, medoids, iSIM values and centroids of one block, with indices local to it.

    `labels`, which is sorted, and `centres` are (row_count,). The results are shaped as in `Partition`.
    """
    labels = label_runs(labels)
    clusters = ClusterSums.from_labels(rows, labels)
    medoids = clusters.find_medoids(rows, labels)
    centres = medoids[labels] if cutoff is None else _find_subcluster_centres(rows, labels, centres, cutoff)
    return labels, centres, medoids, clusters.compute_scores(), clusters.centroids


def _find_subcluster_centres(rows: FingerprintRows, labels: IntArray, centres: IntArray, cutoff: Cutoff) -> IntArray:
    """Like `assign_missing_centres`, but process a cluster above `MAX_EXACT_CLUSTER_SIZE` in parts."""
    sizes = np.bincount(labels)
    if sizes.max() <= MAX_EXACT_CLUSTER_SIZE or (centres != UNASSIGNED).all():
        return assign_missing_centres(rows, labels, centres, cutoff)
    # A block has at most one such cluster, and it is the last one.
    start = len(rows) - sizes[-1]
    is_unassigned = centres == UNASSIGNED
    is_needed = is_unassigned | (centres == np.arange(len(rows)))
    parts = [np.arange(start), *(start + part for part in _split_by_similarity(rows[start:]))]
    parts = [part[is_needed[part]] for part in parts if is_unassigned[part].any()]

    def assign_part(part: IntArray) -> IntArray:
        local_centres = np.where(is_unassigned[part], UNASSIGNED, np.arange(len(part)))
        return part[assign_missing_centres(rows[part], labels[part], local_centres, cutoff)]

    new_centres = centres.copy()
    for part, part_centres in zip(parts, map_in_threads(assign_part, parts), strict=True):
        new_centres[part] = part_centres
    return new_centres


def _split_by_similarity(rows: FingerprintRows) -> list[IntArray]:
    """Split the indices of `rows` into 1-D parts: the Voronoi cells of evenly spaced rows, limited in size."""
    cells = SimilarityIndex(rows[::MEAN_PART_SIZE].copy()).find_nearest(rows)[1].ravel()
    cells[cells == NO_MATCH] = 0
    order = argsort_stable(cells)
    return [
        part
        for cell in np.split(order, np.flatnonzero(mark_run_starts(cells[order])))
        for part in split_into_blocks(cell, MAX_EXACT_CLUSTER_SIZE)
    ]
