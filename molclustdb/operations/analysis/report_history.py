"""The history sections of a report: the picks from a clustering, and the changes made by its last run."""

from collections import Counter, defaultdict
from typing import NamedTuple

import numpy as np

from molclustdb.db.queries.clusterings import Clustering
from molclustdb.db.queries.members import ClusterArrays, MemberArrays
from molclustdb.db.queries.reports import (
    count_clusters_by_event,
    fetch_compound_details,
    fetch_largest_moves,
    fetch_largest_size_changes,
    fetch_picked_keys,
    fetch_previous_run,
    fetch_related_picks,
    fetch_top_picked,
)
from molclustdb.db.session import Session
from molclustdb.report.contents import ListedCluster, ListedMember, PickedMember, PickSummary, RunChanges

MAX_LISTED_PICKS = 5
PICK_PREVIEW_SIZE = 12
MAX_LISTED_CHANGES = 10


class RecentPicks(NamedTuple):
    summaries: list[PickSummary]  # newest first
    omitted_count: int
    names_by_key: dict[int, list[str]]  # for each listed member, the picks that contain it


def summarise_picks(
    session: Session,
    clustering: Clustering,
    clusters: ClusterArrays,
    members: MemberArrays,
    listed_clusters: list[ListedCluster],
    property_name: str | None,
) -> RecentPicks:
    """Summarise the latest picks that relate to `clustering`, and set `picked_count` on each of `listed_clusters`."""
    picks = fetch_related_picks(session, clustering)
    listed_keys = np.array([member.key for cluster in listed_clusters for member in cluster.members], np.int64)
    summaries = []
    names_by_key = defaultdict(list)
    is_picked = np.zeros(len(members), bool)
    for pick in picks[:MAX_LISTED_PICKS]:
        keys = fetch_picked_keys(session, pick.selection_id)
        member_indices = members.find_indices(keys)
        member_indices = member_indices[member_indices >= 0]
        is_picked[member_indices] = True
        for key in np.intersect1d(keys, listed_keys).tolist():
            names_by_key[key].append(pick.name)
        covered_sizes = clusters.sizes[clusters.find_indices(np.unique(members.cluster_ids[member_indices]))]
        summaries.append(
            PickSummary(
                name=pick.name,
                run_id=pick.run_id,
                method=pick.method,
                compound_count=len(keys),
                member_count=len(member_indices),
                covered_cluster_count=len(covered_sizes),
                covered_compound_count=int(covered_sizes.sum()),
                preview=_read_pick_preview(session, pick.selection_id, members, property_name),
            )
        )
    picked_counts = Counter(members.cluster_ids[is_picked].tolist())
    for cluster in listed_clusters:
        cluster.picked_count = picked_counts[cluster.cluster_id]
    return RecentPicks(summaries, len(picks) - len(summaries), names_by_key)


def summarise_changes(session: Session, clustering: Clustering) -> RunChanges | None:
    """Compare the current run of `clustering` with the previous one. Return None for the first run."""
    previous_run = fetch_previous_run(session, clustering)
    if previous_run is None:
        return None
    # The cluster sizes of a pruned run have been deleted.
    has_old_sizes = previous_run.status == "done"
    return RunChanges(
        previous_run,
        count_clusters_by_event(session, clustering.run_id),
        fetch_largest_size_changes(session, clustering, MAX_LISTED_CHANGES) if has_old_sizes else [],
        fetch_largest_moves(session, clustering.run_id, MAX_LISTED_CHANGES),
    )


def _read_pick_preview(
    session: Session, selection_id: int, members: MemberArrays, property_name: str | None
) -> list[PickedMember]:
    rows = fetch_top_picked(session, selection_id, PICK_PREVIEW_SIZE)
    keys = np.array([key for key, _ in rows], np.int64)
    details = fetch_compound_details(session, keys, property_name)
    return [
        PickedMember(ListedMember(key, *details[key]), int(members.cluster_ids[index]) if index >= 0 else None, reason)
        for (key, reason), index in zip(rows, members.find_indices(keys), strict=True)
    ]
