"""The plan of a run: every decision that `compute_run` and `RunPublisher` follow, made once by `plan_run`."""

from dataclasses import dataclass
from datetime import datetime
from typing import Literal

import numpy as np

from molclustdb.algorithms.bits import to_fingerprint_rows
from molclustdb.algorithms.clustering.bitbirch.criteria import MIN_ROWS_FOR_AUTO_THRESHOLD
from molclustdb.algorithms.search.index import SimilarityIndex
from molclustdb.config.definition import ClusteringDefinition
from molclustdb.db.queries.carry_over import read_changed_keys, read_subcluster_parents
from molclustdb.db.queries.clusterings import Clustering, Watermarks
from molclustdb.db.queries.compound_keys import find_keys_by_digest, get_watermarks, read_current_keys
from molclustdb.db.queries.fingerprint_failures import fetch_members_repaired_since, lock_recipe_against_repairs
from molclustdb.db.queries.fingerprints import compute_digests
from molclustdb.db.queries.libraries import Library
from molclustdb.db.queries.members import ClusterArrays, Int64Array, read_clusters, read_members
from molclustdb.db.queries.publishing import LastIds, fetch_last_ids
from molclustdb.db.queries.runs import RunKind
from molclustdb.db.session import Session
from molclustdb.db.store import Store
from molclustdb.kernels.search import NO_MATCH
from molclustdb.operations.clustering.carry_over import ReturningMembers, find_returning_members, mark_keys_known_to
from molclustdb.operations.clustering.compound_selection import CompoundSelection
from molclustdb.operations.clustering.dask_backend import DaskWorkers
from molclustdb.operations.clustering.fingerprint_loader import load_fingerprint_rows
from molclustdb.operations.clustering.memory_budget import MemoryPlan, plan_memory
from molclustdb.operations.compounds.fingerprint_backfill import ensure_fingerprints
from molclustdb.progress import log_note

# An automatic threshold is measured again when the compound count has grown by this factor since the last build.
REBUILD_GROWTH_FACTOR = 10

# An update with more changes than both limits affects nearly every cluster, so it reads all of them.
PARTIAL_UPDATE_MAX_CHANGE_COUNT = 10_000
PARTIAL_UPDATE_MAX_CHANGE_FRACTION = 0.05

# The ids of a first build need no matching, so the server can store some clusters while the next ones are refined.
MIN_PIPELINED_COMPOUND_COUNT = 100_000
PIPELINE_PART_COUNT = 12

Computation = Literal["build", "refresh", "update"]


@dataclass(frozen=True)
class RunPlan:
    """The inputs of a run, and the decisions about what it computes and with how much memory."""

    name: str
    definition: ClusteringDefinition
    recipe_id: int
    watermarks: Watermarks
    started_at: datetime

    kind: RunKind  # as stored in `molclust.run`
    computation: Computation  # equals `kind`, except that a rollback is computed as an update or a build
    current: Clustering | None  # the run to replace; None for the first build
    base: Clustering | None  # the run to continue: `current`, or the target of a rollback

    keys_to_assign: Int64Array  # ascending: the added compounds in an update, otherwise all selected compounds
    removed_keys: Int64Array  # ascending: the members of `base` that an update removes
    changed_keys: Int64Array  # ascending: the members of `base` whose fingerprint has changed, if it is updated
    returning: ReturningMembers
    change_count: int  # of an update; a removal and a return of the same compound cancel out
    affected_clusters: ClusterArrays | None  # the only clusters of `base` that the run can change; None means all
    memory: MemoryPlan | None  # None for a rollback with no changes to apply, which reads no fingerprints
    part_count: int  # if above 1, the members of each part are written while the next part is computed

    last_ids: LastIds
    built_from: int  # this and `drift` are the values to store; see `Clustering`
    drift: int


def plan_run(
    store: Store,
    session: Session,
    *,
    name: str,
    requested_kind: RunKind,
    definition: ClusteringDefinition,
    libraries: list[Library],
    selection: CompoundSelection,
    current: Clustering | None,
    base: Clustering | None,
    started_at: datetime,
    thread_count: int | None,
    memory_limit: int | None,
    workers: DaskWorkers | None,
) -> RunPlan:
    """Decide the kind of the run, the compounds and clusters that it reads, and its memory budget.

    Missing fingerprints are computed first, with `thread_count` processes or on `workers`, because they
    determine which members of `base` have changed. Raise `ResourceError` if the run cannot fit in `memory_limit` bytes.
    """
    base_member_count = base.compounds if base else 0
    memory_plan = None
    if requested_kind in ("build", "refresh"):
        # The size is already known, so a run that cannot fit fails before any fingerprint is computed.
        memory_plan = plan_memory(memory_limit, definition, selection.compound_count, base_member_count)

    recipe_id = ensure_fingerprints(
        store,
        libraries,
        definition.fingerprint,
        require_current_rdkit=True,
        threads=thread_count,
        map_function=workers.map_jobs if workers else None,
    )
    lock_recipe_against_repairs(session, recipe_id)
    changed_keys = np.zeros(0, np.int64)
    if base and requested_kind in ("update", "rollback"):
        changed_keys = _find_changed_members(session, base, recipe_id)
    returning = ReturningMembers.create_empty()
    if base and base.definition.fingerprint == definition.fingerprint:
        added_keys = selection.added_keys
        if requested_kind == "build":  # `selection` is not a difference from `base`
            added_keys = added_keys[~mark_keys_known_to(base, added_keys)]
        returning = find_returning_members(session, base, recipe_id, added_keys)
    change_count = selection.change_count + len(changed_keys) - 2 * int(returning.is_in_base.sum())
    computation = _choose_computation(requested_kind, base, selection.compound_count, change_count)
    kind: RunKind = "rollback" if requested_kind == "rollback" else computation

    if computation == "update":
        keys_to_assign = selection.added_keys
    else:
        keys_to_assign = read_current_keys(session, libraries) if selection.all_keys is None else selection.all_keys
    affected_clusters = None
    if base and kind == "update":
        affected_clusters = _find_affected_clusters(session, base, recipe_id, selection, changed_keys, returning)

    reads_fingerprints = computation != "update" or change_count > 0
    if memory_plan is None and reads_fingerprints:
        member_count = base_member_count if affected_clusters is None else int(affected_clusters.sizes.sum())
        compound_count = member_count + len(selection.added_keys) - len(selection.removed_keys)
        memory_plan = plan_memory(memory_limit, definition, compound_count, member_count)

    is_parallel = workers is not None or (memory_plan is not None and memory_plan.thread_count > 1)
    is_pipelined = current is None and is_parallel and len(keys_to_assign) >= MIN_PIPELINED_COMPOUND_COUNT

    return RunPlan(
        name=name,
        definition=definition,
        recipe_id=recipe_id,
        watermarks=get_watermarks(libraries),
        started_at=started_at,
        kind=kind,
        computation=computation,
        current=current,
        base=base,
        keys_to_assign=keys_to_assign,
        removed_keys=selection.removed_keys,
        changed_keys=changed_keys,
        returning=returning,
        change_count=change_count,
        affected_clusters=affected_clusters,
        memory=memory_plan,
        part_count=PIPELINE_PART_COUNT if is_pipelined else 1,
        last_ids=fetch_last_ids(session, name),
        built_from=base.built_from if base and computation != "build" else len(keys_to_assign),
        drift=base.drift + change_count if base and computation == "update" else 0,
    )


def _find_changed_members(session: Session, base: Clustering, recipe_id: int) -> Int64Array:
    """Return the ascending keys of the members of `base` whose fingerprint of `recipe_id` is not the one it used."""
    keys = np.array(fetch_members_repaired_since(session, base), np.int64)
    if recipe_id != base.recipe_id:
        keys = np.union1d(keys, read_members(session, base, keys=read_changed_keys(session, base, recipe_id)).keys)
        log_note(
            f"RDKit or the standardisation has changed since run {base.run_id} of {base.name}, "
            f"which changes the fingerprints of {len(keys):,} of its {base.compounds:,} compounds."
        )
    return keys


def _choose_computation(
    requested_kind: RunKind, base: Clustering | None, compound_count: int, change_count: int
) -> Computation:
    """Return the computation for `requested_kind`, or "build" if the clusters of `base` cannot be continued."""
    if base is None or requested_kind == "build":
        return "build"
    method = base.definition.method
    if method.method == "jarvis-patrick" and (requested_kind == "refresh" or change_count):
        reason = "any added, removed or changed compound can change the Jarvis-Patrick neighbour lists"
    elif method.method == "butina" and requested_kind == "refresh":
        reason = "only a build gives exact Butina clusters"
    elif (
        method.similarity == "auto"
        and requested_kind != "rollback"
        and compound_count >= max(MIN_ROWS_FOR_AUTO_THRESHOLD, REBUILD_GROWTH_FACTOR * base.built_from)
    ):
        reason = (
            f"the automatic threshold was measured on {base.built_from:,} compounds, "
            f"and there are now {compound_count:,}"
        )
    else:
        return "refresh" if requested_kind == "refresh" else "update"
    log_note(f"Rebuilding {base.name}, because {reason}.")
    return "build"


def _find_affected_clusters(
    session: Session,
    base: Clustering,
    recipe_id: int,
    selection: CompoundSelection,
    changed_keys: Int64Array,
    returning: ReturningMembers,
) -> ClusterArrays | None:
    """Return the clusters of `base` that an update can change, or None if it must read all of them.

    A cluster is affected if it loses or regains a member, has a changed member, has a member with the fingerprint of
    an added or changed compound, or has the centroid nearest to such a compound.
    """
    max_change_count = max(PARTIAL_UPDATE_MAX_CHANGE_COUNT, PARTIAL_UPDATE_MAX_CHANGE_FRACTION * base.compounds)
    is_small_change = selection.change_count + len(changed_keys) <= max_change_count
    if base.definition.method.method in ("butina", "leiden") or not is_small_change:
        return None
    fingerprint = base.definition.fingerprint
    added_rows = load_fingerprint_rows(session, recipe_id, fingerprint, np.union1d(selection.added_keys, changed_keys))
    added_digests = compute_digests(added_rows.view(np.uint8)[:, : fingerprint.byte_count])
    duplicate_keys = find_keys_by_digest(session, recipe_id, added_digests)  # includes `changed_keys`
    cluster_ids = read_members(session, base, keys=np.concatenate([selection.removed_keys, duplicate_keys])).cluster_ids
    if len(absent_members := returning.former[~returning.is_in_base]):
        parent_ids = read_subcluster_parents(session, base.clustering_id, absent_members.subcluster_ids)
        cluster_ids = np.concatenate([cluster_ids, absent_members.cluster_ids, parent_ids])

    clusters = read_clusters(session, base)
    if len(added_rows) and len(clusters):
        centroid_index = SimilarityIndex(to_fingerprint_rows(clusters.centroids))
        _, nearest_indices = centroid_index.find_nearest(added_rows, min_similarity=base.similarity or 0.0)
        cluster_ids = np.concatenate([cluster_ids, clusters.ids[nearest_indices[nearest_indices != NO_MATCH]]])
    return clusters[np.isin(clusters.ids, cluster_ids)]
