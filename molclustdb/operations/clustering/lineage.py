"""The lineage of a run: how many members of each old cluster are in each new cluster."""

import numpy as np

from molclustdb.algorithms.clustering.id_matching import GroupOverlaps, count_overlaps
from molclustdb.db.queries.publishing import ClusteringState, LineageEvent, insert_lineage_rows
from molclustdb.db.session import Session


def count_member_flows(old_state: ClusteringState, new_state: ClusteringState) -> GroupOverlaps:
    """Count the compounds shared by each pair of a cluster id in `old_state` and a cluster id in `new_state`."""
    new_indices = new_state.members.find_indices(old_state.members.keys)
    is_retained = new_indices >= 0
    return count_overlaps(
        old_state.members.cluster_ids[is_retained], new_state.members.cluster_ids[new_indices[is_retained]]
    )


def write_lineage(
    session: Session,
    run_id: int,
    old_state: ClusteringState,
    new_state: ClusteringState,
    flows: GroupOverlaps,
    skip_unchanged: bool,
) -> None:
    """Write the lineage events of `run_id`, from the `flows` that `count_member_flows` returned.

    Compounds that left a cluster are `split` if its id still exists, and `merged` otherwise. `skip_unchanged` omits
    the `continued` events of clusters whose row did not change.
    """
    old_clusters, new_clusters = old_state.clusters, new_state.clusters
    old_ids, new_ids, shared_counts = flows
    has_same_id = old_ids == new_ids
    old_id_exists = new_clusters.find_indices(old_ids) >= 0
    is_continued = has_same_id
    if skip_unchanged:
        changed_ids = old_clusters.ids[old_clusters.mark_rows_missing_from(new_clusters)]
        is_continued = has_same_id & np.isin(old_ids, changed_ids)
    masks_by_event: dict[LineageEvent, np.ndarray] = {
        "continued": is_continued,
        "split": ~has_same_id & old_id_exists,
        "merged": ~old_id_exists,
    }
    for event, mask in masks_by_event.items():
        insert_lineage_rows(
            session,
            run_id,
            event,
            old_cluster_id=old_ids[mask],
            new_cluster_id=new_ids[mask],
            shared=shared_counts[mask],
        )

    # After a rollback, an id can exist in both states without any shared member.
    common_ids = np.intersect1d(old_clusters.ids, new_clusters.ids)
    disjoint_ids = np.setdiff1d(common_ids, old_ids[has_same_id])
    insert_lineage_rows(session, run_id, "continued", old_cluster_id=disjoint_ids, new_cluster_id=disjoint_ids)
    insert_lineage_rows(session, run_id, "retired", old_cluster_id=np.setdiff1d(old_clusters.ids, common_ids))
    insert_lineage_rows(session, run_id, "new", new_cluster_id=np.setdiff1d(new_clusters.ids, common_ids))
