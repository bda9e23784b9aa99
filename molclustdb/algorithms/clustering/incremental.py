"""Incremental updates: assigning new rows to existing clusters, and repairing the clusters that lost rows."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from molclustdb.algorithms.bits import Cutoff, argmin_by_group, argsort_stable, compute_pair_similarities, label_runs
from molclustdb.algorithms.cluster_sums import ClusterSums
from molclustdb.algorithms.clustering.bitbirch.pipeline import repair_and_assign
from molclustdb.algorithms.clustering.butina import cluster_butina
from molclustdb.algorithms.clustering.leiden import LeidenOptions, extend_clusters, unassign_unlinked_nodes
from molclustdb.algorithms.clustering.methods import (
    Clusterer,
    ResolvedThreshold,
    build_merge_criterion,
    get_centre_cutoff,
)
from molclustdb.algorithms.clustering.partition import Partition
from molclustdb.algorithms.clustering.spheres import SphereBuilder
from molclustdb.algorithms.fingerprint_source import FingerprintSource, split_by_label, split_into_blocks
from molclustdb.algorithms.search.index import SimilarityIndex
from molclustdb.algorithms.search.neighbours import find_nearest_targets
from molclustdb.kernels.greedy import UNASSIGNED
from molclustdb.kernels.rows import BoolArray, FingerprintRows, FloatArray, IntArray
from molclustdb.kernels.search import NO_MATCH

TENTATIVE_EVICTION_RANK = 2  # other rows have the rank 1 in a shrunk cluster, and otherwise 0


@dataclass
class PreviousPartition:
    """The clusters before an update, indexed by the current rows.

    A changed row has another fingerprint than before. A returning row was removed by an earlier update. The label and
    the centre of either are tentative: they are kept only where they are still valid.
    """

    labels: IntArray  # (row_count,): UNASSIGNED for a new row
    centres: IntArray  # (row_count,): a row index, UNASSIGNED, or row_count plus an index into `removed_rows`
    false_singletons: BoolArray  # (row_count,)
    is_in_shrunk_cluster: BoolArray  # (row_count,): whether the row's cluster has lost a member, or one has changed
    removed_rows: FingerprintRows  # for Butina, followed by the previous fingerprints of the changed rows
    is_changed: BoolArray  # (row_count,)
    is_returning: BoolArray  # (row_count,)
    returning_centres: IntArray  # 1-D: the returning rows that were centres

    @property
    def is_tentative(self) -> BoolArray:
        return self.is_changed | self.is_returning


def update_partition(
    clusterer: Clusterer, threshold: ResolvedThreshold, previous: PreviousPartition
) -> tuple[Partition, BoolArray]:
    """Apply the differences in `previous`. An unchanged row moves only if its cluster has lost or changed a member.

    Returns the new partition, and a (row_count,) mask of the rows that stayed in their cluster.
    """
    source = clusterer.source
    is_butina = clusterer.method.method == "butina"
    centres = _replace_removed_centres(source, previous)
    # A changed singleton is assigned like a new row, so that it can join a cluster.
    is_changed_singleton = previous.is_changed & (np.bincount(previous.labels + 1)[previous.labels + 1] == 1)
    centres[is_changed_singleton] = UNASSIGNED
    cutoff = get_centre_cutoff(clusterer.method)
    if cutoff and is_butina:
        _reinstate_centres(source, previous, centres, cutoff)
    if cutoff:
        _unassign_distant_rows(source, previous, centres, cutoff)
    if cutoff and is_butina:
        _choose_missing_centres(source, previous, centres, cutoff)
        partition = _update_butina(clusterer, previous, centres.copy())
        return partition, partition.centres == centres

    order = clusterer.representative_rows
    is_leiden = clusterer.method.method == "leiden"
    row_labels = np.where(is_changed_singleton, UNASSIGNED, previous.labels)
    if not is_leiden:
        criterion = build_merge_criterion(clusterer.method, threshold.similarity)
        _unassign_changed_outliers(source, row_labels, previous.is_changed, criterion.threshold)
    # A tentative row follows a row with the same fingerprint whose label is definite.
    is_definite = (row_labels != UNASSIGNED) & ~previous.is_tentative
    definite_ranks = clusterer.reduce_to_representatives(
        np.where(is_definite, previous.is_in_shrunk_cluster, UNASSIGNED)
    )
    is_overridden = ~is_definite & (clusterer.expand_to_rows(definite_ranks) != UNASSIGNED)
    row_labels[is_overridden] = centres[is_overridden] = UNASSIGNED
    old_labels = clusterer.reduce_to_representatives(row_labels)
    if is_leiden:
        options = LeidenOptions.from_method(clusterer.method)
        is_changed = previous.is_changed[order] & (definite_ranks == UNASSIGNED)
        unassign_unlinked_nodes(source, order, options, old_labels, is_changed)
        labels = extend_clusters(source, order, options, old_labels, np.bincount(row_labels + 1)[1:])
    else:
        eviction_ranks = np.where(definite_ranks == UNASSIGNED, TENTATIVE_EVICTION_RANK, definite_ranks)
        labels = repair_and_assign(source, order, old_labels, criterion, eviction_ranks)[1]
    # Replace each centre by its representative, and give all rows with one fingerprint the same centre.
    centres = np.where(centres == UNASSIGNED, UNASSIGNED, clusterer.expand_to_rows(order)[centres])
    centres = clusterer.expand_to_rows(clusterer.reduce_to_representatives(centres))
    partition = clusterer.describe_clusters(labels, centres)
    # A repair never empties a cluster, so the old clusters have the lowest labels, in their previous order.
    renumbered_labels = np.searchsorted(np.unique(old_labels[old_labels != UNASSIGNED]), row_labels)
    has_old_label = (row_labels != UNASSIGNED) & (row_labels == clusterer.expand_to_rows(old_labels))
    return partition, has_old_label & (partition.labels == renumbered_labels)


def _unassign_changed_outliers(
    source: FingerprintSource, labels: IntArray, is_changed: BoolArray, threshold: float
) -> None:
    """Set `labels`, (row_count,), to `UNASSIGNED` for the changed rows that are below `threshold` to their centroid."""
    blocks = split_by_label(np.where(np.isin(labels, labels[is_changed]), labels, UNASSIGNED))
    results = source.map_blocks(_compute_own_centroid_similarities, blocks, [(labels[block],) for block in blocks])
    for block, similarities in zip(blocks, results, strict=True):
        labels[block[is_changed[block] & (similarities < threshold)]] = UNASSIGNED


def _compute_own_centroid_similarities(rows: FingerprintRows, labels: IntArray) -> FloatArray:
    """Return the similarity of each of `rows` to the centroid of its cluster. `labels` is (row_count,) and sorted."""
    labels = label_runs(labels)
    centroids = ClusterSums.from_labels(rows, labels).centroids
    return compute_pair_similarities(rows, np.arange(len(rows)), centroids, labels)


def _mark_distant_rows(
    source: FingerprintSource, row_indices: IntArray, centres: IntArray, cutoff: Cutoff
) -> BoolArray:
    """Return whether each of the 1-D `row_indices` is outside `cutoff` of the corresponding entry of `centres`."""
    blocks = [np.concatenate(pair) for pair in zip(*map(split_into_blocks, (row_indices, centres)), strict=True)]
    similarities = np.concatenate([np.zeros(0), *source.map_blocks(_compare_halves, blocks)])
    return ~cutoff.is_satisfied_by(similarities) & (row_indices != centres)


def _compare_halves(rows: FingerprintRows) -> FloatArray:
    """Return the similarity of each row in the first half of `rows` to its counterpart in the second half."""
    indices = np.arange(len(rows) // 2)
    return compute_pair_similarities(rows, indices, rows, indices + len(indices))


def _reinstate_centres(
    source: FingerprintSource, previous: PreviousPartition, centres: IntArray, cutoff: Cutoff
) -> None:
    """Make a returning centre the centre of its Butina cluster again, if all present members are within `cutoff`."""
    labels = previous.labels
    centre_by_label = np.full(labels.max(initial=0) + 2, UNASSIGNED)  # the last entry is for the label UNASSIGNED
    centre_by_label[labels[previous.returning_centres]] = previous.returning_centres
    members = np.flatnonzero(centre_by_label[labels] != UNASSIGNED)
    present = members[~previous.is_returning[members]]
    distant = present[_mark_distant_rows(source, present, centre_by_label[labels[present]], cutoff)]
    members = members[~np.isin(labels[members], labels[distant])]
    centres[members] = centre_by_label[labels[members]]


def _unassign_distant_rows(
    source: FingerprintSource, previous: PreviousPartition, centres: IntArray, cutoff: Cutoff
) -> None:
    """Unassign in `centres` each row that is outside `cutoff` of its centre, where either of the two is tentative.

    A changed centre that would lose most of its members loses all, so that the id stays with the majority.
    """
    has_centre = centres != UNASSIGNED
    candidate_rows = np.flatnonzero(has_centre & (previous.is_tentative | previous.is_changed[centres]))
    distant = candidate_rows[_mark_distant_rows(source, candidate_rows, centres[candidate_rows], cutoff)]
    sizes, lost_counts = (np.bincount(centres[rows], minlength=len(centres)) for rows in (has_centre, distant))
    is_dissolved = previous.is_changed & (2 * lost_counts >= sizes)
    centres[has_centre & is_dissolved[centres]] = UNASSIGNED
    centres[distant] = UNASSIGNED


def _choose_missing_centres(
    source: FingerprintSource, previous: PreviousPartition, centres: IntArray, cutoff: Cutoff
) -> None:
    """Give each Butina cluster that has tentative rows but no centre the largest sphere of its members."""
    labels = previous.labels
    is_changed_centre = previous.is_changed & (previous.centres == np.arange(len(centres)))
    centreless_labels = np.setdiff1d(labels[is_changed_centre | previous.is_returning], labels[centres != UNASSIGNED])
    members = np.flatnonzero(np.isin(labels, centreless_labels) & ~is_changed_centre)
    if len(members):
        members = members[argsort_stable(labels[members])]
        groups = label_runs(labels[members])
        local_centres = SphereBuilder(source.read_rows(members), cutoff, groups).assign_by_neighbour_count()
        largest_centres = argmin_by_group(-np.bincount(local_centres, minlength=len(members)), groups)
        is_in_largest = local_centres == largest_centres[groups]
        centres[members[is_in_largest]] = members[local_centres[is_in_largest]]


def _replace_removed_centres(source: FingerprintSource, previous: PreviousPartition) -> IntArray:
    """Return `previous.centres` with each removed centre replaced by a member that has the same fingerprint.

    Such a member may be another salt of the compound. Without one, the centre becomes `UNASSIGNED`.
    """
    centres = previous.centres.copy()
    replacements = np.full(len(previous.removed_rows), source.row_count)
    affected_rows = np.flatnonzero(centres >= source.row_count)
    blocks = split_into_blocks(affected_rows)
    for block, rows in zip(blocks, source.read_blocks(blocks), strict=True):
        removed_indices = centres[block] - source.row_count
        is_identical = (rows == previous.removed_rows[removed_indices]).all(axis=1)
        np.minimum.at(replacements, removed_indices[is_identical], block[is_identical])
    replacements[replacements == source.row_count] = UNASSIGNED
    centres[affected_rows] = replacements[centres[affected_rows] - source.row_count]
    return centres


def _update_butina(clusterer: Clusterer, previous: PreviousPartition, centres: IntArray) -> Partition:
    """Assign each row without a centre to the nearest centre within the cutoff, and run Butina on the remaining rows.

    `centres`, (row_count,), is updated in place.
    """
    source = clusterer.source
    cutoff = get_centre_cutoff(clusterer.method)
    assert cutoff is not None
    all_rows = clusterer.representative_rows  # Butina does not deduplicate
    unassigned = np.flatnonzero(centres == UNASSIGNED)
    existing = np.flatnonzero(centres == all_rows)
    if len(existing):
        similarities, nearest = find_nearest_targets(source, unassigned, source.read_rows(existing), cutoff.lower_bound)
        is_within_cutoff = cutoff.is_satisfied_by(np.where(nearest == NO_MATCH, 0.0, similarities))
        centres[unassigned[is_within_cutoff]] = existing[np.where(nearest == NO_MATCH, 0, nearest)[is_within_cutoff]]
    remaining = np.flatnonzero(centres == UNASSIGNED)
    centres[remaining] = cluster_butina(source, remaining, cutoff, bool(clusterer.method.reorder))[0]

    is_singleton = np.bincount(centres, minlength=len(all_rows)) == 1
    false_singletons = previous.false_singletons & (is_singleton | (centres != all_rows))
    is_movable = previous.is_tentative
    is_movable[unassigned] = True
    false_singletons[is_movable] = False
    # Only a singleton that is new, or is near an added or removed row, can have gained or lost its last neighbour.
    singletons = np.flatnonzero(is_singleton)
    changed_rows = np.concatenate([source.read_rows(np.flatnonzero(is_movable)), previous.removed_rows])
    is_near_change = find_nearest_targets(source, singletons, changed_rows, cutoff.lower_bound)[1] != NO_MATCH
    stale_singletons = singletons[is_near_change | previous.is_in_shrunk_cluster[singletons]]
    false_singletons[stale_singletons] = _count_neighbours_including_self(source, stale_singletons, cutoff) > 1
    is_movable |= previous.is_in_shrunk_cluster
    clusterer.attach_false_singletons(centres, false_singletons & is_movable)
    return clusterer.describe_butina_clusters(centres, false_singletons)


def _count_hits_per_slot(index: SimilarityIndex, cutoff: Cutoff, rows: FingerprintRows) -> IntArray:
    """Return how many of `rows` are within `cutoff` of each slot of `index`, as (target_count,)."""
    return index.count_neighbours(rows, np.arange(len(rows)), cutoff)[1]


def _count_neighbours_including_self(source: FingerprintSource, row_indices: IntArray, cutoff: Cutoff) -> IntArray:
    """Count the rows of `source` within `cutoff` of each row at the 1-D `row_indices`. The result has their shape."""
    counts = np.zeros(len(row_indices), np.int64)
    if len(row_indices):
        index = SimilarityIndex(source.read_rows(row_indices))
        blocks = split_into_blocks(np.arange(source.row_count))
        for slot_counts in source.map_blocks(partial(_count_hits_per_slot, index, cutoff), blocks):
            counts[index.ids] += slot_counts
    return counts
