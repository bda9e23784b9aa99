"""Conversion of a partition to member and cluster rows whose ids are stable across runs."""

import numpy as np
from numpy.typing import NDArray

from molclustdb.algorithms.clustering.id_matching import assign_new_ids, reuse_ids_by_overlap
from molclustdb.algorithms.clustering.partition import Partition
from molclustdb.db.queries.members import ClusterArrays, Int64Array, MemberArrays, find_sorted_indices
from molclustdb.db.queries.publishing import ClusteringState, LastIds
from molclustdb.operations.clustering.run_plan import RunPlan


def assign_stable_ids(
    plan: RunPlan,
    partition: Partition,
    representative_rows: Int64Array,
    keys: Int64Array,
    base_state: ClusteringState,
    is_unmoved: NDArray[np.bool_] | None = None,
) -> tuple[ClusteringState, LastIds]:
    """Give ids to the clusters and subclusters of `partition`. Return their rows, and the highest ids now in use.

    `keys` (ascending) and `is_unmoved` have the shape (row_count,). `representative_rows` lists the rows that can be
    centres, in tie-breaking order.

    An id of `base_state` goes to the group that has most of its members, with two exceptions. A cluster that has
    `is_unmoved` rows keeps their id, and a subcluster keeps its id if its centre is still a centre. New ids follow
    `plan.last_ids` in descending order of size, so the largest cluster of a first build has the id 1.
    """
    labels = partition.labels
    base_members = base_state.members
    retained_rows = find_sorted_indices(keys, base_members.keys)
    is_retained = retained_rows >= 0
    retained_rows = retained_rows[is_retained]

    # In both id arrays, 0 means that the group has no id yet.
    sizes = np.bincount(labels, minlength=len(partition.medoids))
    cluster_ids = np.zeros(len(sizes), np.int64)
    if is_unmoved is not None:
        cluster_ids[labels[is_unmoved]] = base_members.cluster_ids[base_members.find_indices(keys[is_unmoved])]
    reuse_ids_by_overlap(cluster_ids, base_members.cluster_ids[is_retained], labels[retained_rows])
    last_cluster_id = assign_new_ids(cluster_ids, np.argsort(-sizes, kind="stable"), plan.last_ids.cluster_id)

    centre_rows = representative_rows[partition.centres[representative_rows] == representative_rows]
    subcluster_labels = np.empty(len(keys), np.int64)
    subcluster_labels[centre_rows] = np.arange(len(centre_rows))
    subcluster_labels = subcluster_labels[partition.centres]

    subcluster_ids = np.zeros(len(centre_rows), np.int64)
    old_subcluster_ids = base_members.subcluster_ids[is_retained]
    was_centre = (base_members.keys == base_members.centre_keys)[is_retained]
    is_still_centre = was_centre & (partition.centres[retained_rows] == retained_rows)
    # A returning centre can claim an id that another centre has taken since. The lower key keeps it.
    kept_ids, first_indices = np.unique(old_subcluster_ids[is_still_centre], return_index=True)
    subcluster_ids[subcluster_labels[retained_rows[is_still_centre][first_indices]]] = kept_ids
    reuse_ids_by_overlap(subcluster_ids, old_subcluster_ids, subcluster_labels[retained_rows])
    order_by_cluster_and_size = np.lexsort((-np.bincount(subcluster_labels), cluster_ids[labels[centre_rows]]))
    last_subcluster_id = assign_new_ids(subcluster_ids, order_by_cluster_and_size, plan.last_ids.subcluster_id)

    members = MemberArrays(
        keys=keys,
        cluster_ids=cluster_ids[labels],
        subcluster_ids=subcluster_ids[subcluster_labels],
        centre_keys=keys[partition.centres],
        is_false_singleton=partition.false_singletons,
    )
    clusters = ClusterArrays(
        ids=cluster_ids,
        sizes=sizes,
        medoid_keys=keys[partition.medoids],
        isims=partition.isims,
        subcluster_counts=np.bincount(labels[centre_rows], minlength=len(sizes)),
        centroids=partition.centroids.view(np.uint8)[:, : plan.definition.fingerprint.byte_count],
    )
    return ClusteringState(members, clusters[np.argsort(cluster_ids)]), LastIds(last_cluster_id, last_subcluster_id)
