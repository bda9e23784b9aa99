"""Computation of the clusters of a planned run, by a build, a refresh or an update."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from molclustdb.algorithms.clustering.bitbirch.criteria import MIN_ROWS_FOR_AUTO_THRESHOLD
from molclustdb.algorithms.clustering.incremental import PreviousPartition, update_partition
from molclustdb.algorithms.clustering.methods import Clusterer, PartitionPart, ResolvedThreshold
from molclustdb.algorithms.fingerprint_source import FingerprintSource
from molclustdb.config.definition import get_kind_defaults
from molclustdb.config.fingerprints import KindDefaults
from molclustdb.config.threads import get_thread_count, limit_threads
from molclustdb.db.queries.compound_keys import sort_keys_by_name
from molclustdb.db.queries.members import ClusterArrays, Int64Array, MemberArrays, find_sorted_indices, read_members
from molclustdb.db.queries.publishing import ClusteringState, LastIds, read_clustering_state
from molclustdb.db.session import Session
from molclustdb.db.store import Store
from molclustdb.kernels.greedy import UNASSIGNED
from molclustdb.operations.clustering.carry_over import restore_members
from molclustdb.operations.clustering.dask_backend import DaskSource, DaskWorkers
from molclustdb.operations.clustering.fingerprint_loader import load_fingerprint_rows, open_fingerprint_source
from molclustdb.operations.clustering.memory_budget import enforce_memory_plan
from molclustdb.operations.clustering.run_plan import RunPlan
from molclustdb.operations.clustering.stable_ids import assign_stable_ids
from molclustdb.parameter_names import format_parameter
from molclustdb.progress import log_note

ClustererFactory = Callable[[Int64Array], AbstractContextManager[Clusterer]]  # takes ascending compound keys
MemberWriter = Callable[[MemberArrays], int]  # starts a write, and returns the number of earlier, unfinished ones


class RunResult(NamedTuple):
    """The rows that a run replaces and the rows that replace them. Both cover only `plan.affected_clusters`."""

    old_state: ClusteringState
    new_state: ClusteringState
    last_ids: LastIds
    threshold: ResolvedThreshold


def compute_run(
    store: Store,
    session: Session,
    plan: RunPlan,
    workers: DaskWorkers | None,
    submit_members: MemberWriter,
) -> RunResult:
    """Compute the clusters that `plan` describes, on `workers` if that is not None.

    Nothing is written, but if `plan.part_count` is above 1, the members of each part are passed to `submit_members`.
    """
    open_clusterer = partial(_open_clusterer, store, session, plan, workers)
    state = _read_base_state(session, plan)
    restored_state = restore_members(state, plan.returning, plan.definition.method.method == "butina")
    if plan.base is None or plan.computation == "build":
        new_state, last_ids, threshold = _build_clusters(session, plan, open_clusterer, restored_state, submit_members)
    else:
        threshold = ResolvedThreshold(plan.base.similarity, plan.base.sigma)
        compute_clusters = _refresh_clusters if plan.computation == "refresh" else _update_clusters
        new_state, last_ids = compute_clusters(session, plan, open_clusterer, restored_state, threshold)
    if plan.current and plan.kind == "rollback":
        # A rollback continues `plan.base` but replaces `plan.current`. Free one state before reading the other.
        del state, restored_state
        state = read_clustering_state(session, plan.current)
    return RunResult(state, new_state, last_ids, threshold)


def _read_base_state(session: Session, plan: RunPlan) -> ClusteringState:
    """Read the affected clusters of `plan.base`, with their members."""
    if plan.base is None:
        byte_count = plan.definition.fingerprint.byte_count
        return ClusteringState(MemberArrays.create_empty(), ClusterArrays.create_empty(byte_count))
    if plan.affected_clusters is None:
        return read_clustering_state(session, plan.base)
    members = read_members(session, plan.base, cluster_ids=plan.affected_clusters.ids)
    return ClusteringState(members, plan.affected_clusters)


def _build_clusters(
    session: Session,
    plan: RunPlan,
    open_clusterer: ClustererFactory,
    base_state: ClusteringState,
    submit_members: MemberWriter,
) -> tuple[ClusteringState, LastIds, ResolvedThreshold]:
    """Cluster all selected compounds from scratch. `base_state` only supplies the ids to reuse."""
    keys = plan.keys_to_assign
    kind_defaults = get_kind_defaults(plan.definition.fingerprint)
    with open_clusterer(keys) as clusterer:
        clusterer.prefer_representatives(_sort_rows_by_name(session, keys, clusterer.find_duplicate_rows()))
        threshold = clusterer.resolve_threshold(kind_defaults)
        if "sigmas" in plan.definition.explicit_options:
            _warn_if_sigmas_ineffective(len(clusterer.distinct_fingerprints.row_indices), threshold, kind_defaults)
        if plan.part_count > 1:
            parts = clusterer.build_partition_in_parts(threshold, plan.part_count)
            states, last_ids = _submit_parts(plan, parts, base_state, submit_members)
        else:
            partition = clusterer.build_partition(threshold)
            representative_rows = clusterer.representative_rows
    if plan.part_count == 1:
        return *assign_stable_ids(plan, partition, representative_rows, keys, base_state), threshold
    members = MemberArrays.concatenate_tables([state.members for state in states])
    clusters = ClusterArrays.concatenate_tables([state.clusters for state in states])
    del states
    return ClusteringState(members[np.argsort(members.keys, kind="stable")], clusters), last_ids, threshold


def _submit_parts(
    plan: RunPlan,
    parts: Iterator[PartitionPart],
    base_state: ClusteringState,
    submit_members: MemberWriter,
) -> tuple[list[ClusteringState], LastIds]:
    """Give new ids to each of `parts` and submit its members. Return their rows, and the highest ids now in use."""
    states: list[ClusteringState] = []
    last_ids = plan.last_ids
    backlog_count = 0
    while True:
        # The server writes with one process, so the run ends sooner if a server that is behind gets a whole core.
        with limit_threads(max(1, get_thread_count() - bool(backlog_count))):
            part = next(parts, None)
        if part is None:
            return states, last_ids
        keys = plan.keys_to_assign[part.row_indices]
        part_plan = replace(plan, last_ids=last_ids)
        state, last_ids = assign_stable_ids(part_plan, part.partition, part.representative_rows, keys, base_state)
        backlog_count = submit_members(state.members)
        states.append(state)


def _refresh_clusters(
    session: Session,
    plan: RunPlan,
    open_clusterer: ClustererFactory,
    base_state: ClusteringState,
    threshold: ResolvedThreshold,
) -> tuple[ClusteringState, LastIds]:
    """Start from the clusters of `base_state`, and let every selected compound move to its nearest cluster."""
    keys = plan.keys_to_assign
    with open_clusterer(keys) as clusterer:
        _prefer_existing_representatives(session, clusterer, keys, base_state)
        partition = clusterer.refresh_partition(threshold, _get_base_labels(keys, base_state))
        representative_rows = clusterer.representative_rows
    return assign_stable_ids(plan, partition, representative_rows, keys, base_state)


def _update_clusters(
    session: Session,
    plan: RunPlan,
    open_clusterer: ClustererFactory,
    base_state: ClusteringState,
    threshold: ResolvedThreshold,
) -> tuple[ClusteringState, LastIds]:
    """Apply the added, removed and changed compounds of `plan` to the clusters of `base_state`."""
    if not plan.change_count:
        return base_state, plan.last_ids
    keys, previous_partition = _build_previous_partition(session, plan, base_state)
    with open_clusterer(keys) as clusterer:
        _prefer_existing_representatives(session, clusterer, keys, base_state)
        partition, is_unmoved = update_partition(clusterer, threshold, previous_partition)
        representative_rows = clusterer.representative_rows
    return assign_stable_ids(plan, partition, representative_rows, keys, base_state, is_unmoved)


def _build_previous_partition(
    session: Session, plan: RunPlan, base_state: ClusteringState
) -> tuple[Int64Array, PreviousPartition]:
    """Return the ascending keys of the retained and added compounds, and `base_state` with one row for each key."""
    is_retained = find_sorted_indices(plan.removed_keys, base_state.members.keys) < 0
    retained_members = base_state.members[is_retained]
    keys = np.sort(np.concatenate([retained_members.keys, np.setdiff1d(plan.keys_to_assign, plan.returning.new_keys)]))
    retained_rows = find_sorted_indices(keys, retained_members.keys)

    # A removed centre is encoded as `len(keys)` plus its index in `plan.removed_keys`.
    removed_centre_indices = find_sorted_indices(plan.removed_keys, retained_members.centre_keys)
    centres = np.full(len(keys), UNASSIGNED)
    centres[retained_rows] = np.where(
        removed_centre_indices < 0,
        find_sorted_indices(keys, retained_members.centre_keys),
        len(keys) + removed_centre_indices,
    )
    is_false_singleton = np.zeros(len(keys), bool)
    is_false_singleton[retained_rows] = retained_members.is_false_singleton
    cluster_lost_member = np.zeros(len(keys), bool)
    changed_keys = plan.returning.translate_keys(plan.changed_keys)
    shrunken_cluster_ids = base_state.members.cluster_ids[~is_retained | np.isin(base_state.members.keys, changed_keys)]
    cluster_lost_member[retained_rows] = np.isin(retained_members.cluster_ids, shrunken_cluster_ids)

    assert plan.base is not None
    load_old_rows = partial(load_fingerprint_rows, session, plan.base.recipe_id, plan.definition.fingerprint)
    removed_rows = load_old_rows(plan.removed_keys)
    if plan.definition.method.method == "butina":
        removed_rows = np.concatenate([removed_rows, load_old_rows(plan.changed_keys)])
    former, new_keys, is_in_base = plan.returning
    # An attached singleton may be outside the cutoff, so it returns to its cluster without a test.
    is_attached = is_false_singleton & bool(plan.definition.method.attach_singletons)
    return keys, PreviousPartition(
        labels=_get_base_labels(keys, base_state),
        centres=centres,
        false_singletons=is_false_singleton,
        is_in_shrunk_cluster=cluster_lost_member,
        removed_rows=removed_rows,
        is_changed=np.isin(keys, changed_keys),
        is_returning=np.isin(keys, new_keys[~is_in_base]) & ~is_attached,
        returning_centres=find_sorted_indices(keys, new_keys[~is_in_base & (former.keys == former.centre_keys)]),
    )


def _get_base_labels(keys: Int64Array, base_state: ClusteringState) -> Int64Array:
    """Return, for each of `keys`, the rank of its cluster id in `base_state`, or `UNASSIGNED`."""
    member_rows = find_sorted_indices(keys, base_state.members.keys)
    is_selected = member_rows >= 0
    labels = np.full(len(keys), UNASSIGNED)
    labels[member_rows[is_selected]] = np.unique(base_state.members.cluster_ids[is_selected], return_inverse=True)[1]
    return labels


@contextmanager
def _open_clusterer(
    store: Store, session: Session, plan: RunPlan, workers: DaskWorkers | None, keys: Int64Array
) -> Iterator[Clusterer]:
    """Yield a `Clusterer` over the fingerprints of `keys`, with `plan.memory` enforced. It is unusable afterwards."""
    assert plan.memory is not None, "a run that reads fingerprints has a memory plan"
    fingerprint, method = plan.definition.fingerprint, plan.definition.method
    source_context: AbstractContextManager[FingerprintSource]
    if workers and not method.requires_full_index:
        source_context = nullcontext(DaskSource(workers, session, plan.recipe_id, fingerprint, keys))
    else:
        if workers:
            log_note(
                f"Jarvis-Patrick and {format_parameter('reorder', True)} need all fingerprints in one index, "
                "so they run locally and not on Dask."
            )
        memory_budget = plan.memory.fingerprint_bytes
        source_context = open_fingerprint_source(session, plan.recipe_id, fingerprint, keys, memory_budget, store=store)
    with enforce_memory_plan(plan.memory), source_context as source:
        clusterer = Clusterer(source, method)
        yield clusterer
        vars(clusterer).clear()  # the caller's variable would otherwise keep all fingerprints in memory


def _prefer_existing_representatives(
    session: Session, clusterer: Clusterer, keys: Int64Array, base_state: ClusteringState
) -> None:
    """Among identical fingerprints, prefer the centres and medoids of `base_state`, so a new salt replaces neither."""
    duplicate_rows = clusterer.find_duplicate_rows()
    if not len(duplicate_rows):
        return
    members = base_state.members
    centre_keys = members.keys[members.keys == members.centre_keys]
    existing_rows = find_sorted_indices(keys, np.concatenate([centre_keys, base_state.clusters.medoid_keys]))
    ranked_rows = np.concatenate([existing_rows[existing_rows >= 0], _sort_rows_by_name(session, keys, duplicate_rows)])
    clusterer.prefer_representatives(ranked_rows)


def _sort_rows_by_name(session: Session, keys: Int64Array, row_indices: Int64Array) -> Int64Array:
    """Return `row_indices`, which index `keys`, sorted by library name and compound id."""
    return find_sorted_indices(keys, sort_keys_by_name(session, keys[row_indices]))


def _warn_if_sigmas_ineffective(distinct_count: int, threshold: ResolvedThreshold, kind_defaults: KindDefaults) -> None:
    """Log a note if `sigmas` did not determine `threshold`, because the sample is too small or a bound applies."""
    similarity_parameter = format_parameter("similarity")
    if distinct_count < MIN_ROWS_FOR_AUTO_THRESHOLD:
        log_note(
            f"{format_parameter('sigmas')} has no effect on fewer than {MIN_ROWS_FOR_AUTO_THRESHOLD} distinct "
            f"fingerprints. Use {similarity_parameter}."
        )
    elif threshold.similarity in (kind_defaults.min_threshold, kind_defaults.max_threshold):
        log_note(
            f"The automatic threshold stops at {threshold.similarity:g}. To go beyond it, use {similarity_parameter}."
        )
