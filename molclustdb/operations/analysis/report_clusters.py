"""Selection of the clusters and members that a report lists and draws, within its size limits."""

from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from molclustdb.chem.process_pool import ProcessPool
from molclustdb.db.queries.members import ClusterArrays, Int64Array, MemberArrays
from molclustdb.db.queries.reports import fetch_compound_details
from molclustdb.db.session import Session
from molclustdb.operations.selection.screen import rank_within_groups
from molclustdb.report.contents import (
    FEATURED_CLUSTER_COUNT,
    ListedCluster,
    ListedMember,
    PickSummary,
    get_featured_clusters,
)
from molclustdb.report.structure_grid import draw_structures

MAX_LISTED_CLUSTERS = 20_000
MAX_LISTED_MEMBERS = 40_000
MEMBERS_PER_CARD = 8


def allocate_budget(sizes: Int64Array, budget: int) -> Int64Array:
    """Divide `budget` into quotas that decrease with the index and are capped by `sizes`. Both have shape (n,)."""
    weights = 1 / (np.arange(len(sizes)) + FEATURED_CLUSTER_COUNT)

    def compute_quotas(factor: float) -> Int64Array:
        return np.minimum(sizes, (factor * weights).astype(np.int64))

    # Bisect for the largest factor whose quotas fit in the budget.
    low, high = 0.0, float(budget + 1) * (len(sizes) + FEATURED_CLUSTER_COUNT)
    for _ in range(64):
        middle = (low + high) / 2
        if compute_quotas(middle).sum() <= budget:
            low = middle
        else:
            high = middle
    return compute_quotas(low)


def order_by_size(clusters: ClusterArrays) -> Int64Array:
    """Return the indices, shape (len(clusters),), that sort `clusters` by descending size and then by id."""
    return np.argsort(-clusters.sizes, kind="stable")


def list_clusters(
    session: Session,
    clusters: ClusterArrays,
    members: MemberArrays,
    ranked_ids: Sequence[int],
    property_name: str | None,
) -> list[ListedCluster]:
    """Return the `MAX_LISTED_CLUSTERS` largest clusters and those in `ranked_ids`, by descending size.

    Each lists its medoid, and as many more members as its part of `MAX_LISTED_MEMBERS` allows.
    """
    order = order_by_size(clusters)
    order = order[(np.arange(len(order)) < MAX_LISTED_CLUSTERS) | np.isin(clusters.ids[order], ranked_ids)]
    selected = clusters[order]
    quotas = np.ones(len(order), np.int64)
    priority_order = _order_by_priority(selected.ids, ranked_ids)
    quotas[priority_order] += allocate_budget(selected.sizes[priority_order] - 1, MAX_LISTED_MEMBERS - len(order))

    labels = clusters.find_indices(members.cluster_ids)
    represented_counts = np.bincount(members.find_indices(members.centre_keys), minlength=len(members))
    member_order = _order_members(labels, members.keys == clusters.medoid_keys[labels], represented_counts)
    # Take the first `quota` entries of each selected cluster's range in `member_order`.
    range_starts = (np.cumsum(clusters.sizes) - clusters.sizes)[order]
    offsets = rank_within_groups(np.repeat(np.arange(len(order)), quotas))
    member_indices = member_order[np.repeat(range_starts, quotas) + offsets]

    details = fetch_compound_details(session, members.keys[member_indices], property_name)
    member_columns = members.keys, members.subcluster_ids, represented_counts
    listed_members = [
        ListedMember(key, *details[key], subcluster_id, represented_count)
        for key, subcluster_id, represented_count in zip(
            *(column[member_indices].tolist() for column in member_columns), strict=True
        )
    ]
    columns = selected.ids, selected.sizes, selected.isims, selected.subcluster_counts, quotas, np.cumsum(quotas)
    return [
        ListedCluster(cluster_id, size, isim, subcluster_count, listed_members[end - quota : end])
        for cluster_id, size, isim, subcluster_count, quota, end in zip(
            *(column.tolist() for column in columns), strict=True
        )
    ]


def draw_members(
    pool: ProcessPool,
    clusters: list[ListedCluster],
    ranked_ids: Sequence[int],
    picks: Iterable[PickSummary],
    structure_count: int,
) -> None:
    """Set `drawing` on about `structure_count` members of `clusters`, and on the previews of `picks`.

    Cluster members are aligned with their medoid, on the cluster's common substructure if it is known.
    """
    cluster_ids = np.array([cluster.cluster_id for cluster in clusters], np.int64)
    prioritised = [clusters[index] for index in _order_by_priority(cluster_ids, ranked_ids)]
    card_ids = {*ranked_ids, *(cluster.cluster_id for cluster in get_featured_clusters(clusters))}
    quotas = _allocate_drawings(
        np.array([len(cluster.members) for cluster in prioritised], np.int64),
        np.array([cluster.cluster_id in card_ids for cluster in prioritised], bool),
        structure_count,
    )

    # Each job is (member, reference SMILES, SMARTS).
    jobs: list[tuple[ListedMember, str | None, str | None]]
    jobs = [(picked.member, None, None) for pick in picks for picked in pick.preview]
    for cluster, quota in zip(prioritised, quotas, strict=True):
        smarts = cluster.chemotype.substructure if cluster.chemotype else None
        jobs += [(member, cluster.members[0].smiles, smarts) for member in cluster.members[:quota]]
    jobs = [(member, reference, smarts) for member, reference, smarts in jobs if member.smiles]
    drawings = draw_structures(pool, [(str(member.smiles), reference, smarts) for member, reference, smarts in jobs])
    for (member, _, _), drawing in zip(jobs, drawings, strict=True):
        member.drawing = drawing


def _allocate_drawings(member_counts: Int64Array, has_card: NDArray[np.bool_], budget: int) -> Int64Array:
    """Return how many members of each cluster to draw. All arrays have shape (n,) and are in priority order.

    Cards are always filled, even beyond `budget`. The medoids of other clusters get half of the remaining budget, or
    more if the other members do not need their half.
    """
    quotas = np.where(has_card, np.minimum(member_counts, MEMBERS_PER_CARD), 0)
    remaining_budget = max(0, budget - int(quotas.sum()))
    other_member_count = int((member_counts - np.maximum(quotas, 1)).sum())
    medoid_budget = max(remaining_budget // 2, remaining_budget - other_member_count)
    quotas[np.flatnonzero(quotas == 0)[:medoid_budget]] = 1
    undrawn_counts = np.where(quotas > 0, member_counts - quotas, 0)
    return quotas + allocate_budget(undrawn_counts, max(0, budget - int(quotas.sum())))


def _order_by_priority(cluster_ids: Int64Array, ranked_ids: Sequence[int]) -> Int64Array:
    """Return indices into `cluster_ids`, shape (n,) and sorted by size, with featured and ranked clusters first."""
    has_priority = (np.arange(len(cluster_ids)) < FEATURED_CLUSTER_COUNT) | np.isin(cluster_ids, ranked_ids)
    return np.argsort(~has_priority, kind="stable")


def _order_members(labels: Int64Array, is_medoid: NDArray[np.bool_], represented_counts: Int64Array) -> Int64Array:
    """Return member indices grouped by label, such that any prefix of a cluster is a representative sample.

    The medoid comes first. Then subcluster centres, largest first, alternate with the other members, shuffled. All
    arrays have shape (member count,).
    """
    member_count = len(labels)
    is_centre = (represented_counts > 1) & ~is_medoid
    random_ranks = np.random.default_rng(0).permutation(member_count) + 1
    sort_keys = np.where(is_centre, member_count - represented_counts, random_ranks)
    sort_keys[is_medoid] = 0
    # Each cluster has two groups: an even one for the medoid and other members, and an odd one for the centres.
    groups = 2 * labels + is_centre
    order = np.argsort(groups * (member_count + 1) + sort_keys, kind="stable")
    interleaved_ranks = 2 * rank_within_groups(groups[order]) + is_centre[order]
    return order[np.argsort(labels[order] * (2 * member_count + 2) + interleaved_ranks, kind="stable")]
