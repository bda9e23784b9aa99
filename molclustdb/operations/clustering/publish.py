"""Publication of a computed run: its row in `molclust.run`, the changed members and clusters, and the lineage."""

from concurrent.futures import Future, ThreadPoolExecutor
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from molclustdb.db.queries.compound_keys import CHECKSUM_MODULUS, compute_key_checksum
from molclustdb.db.queries.members import MemberArrays
from molclustdb.db.queries.planner_statistics import analyze_if_stale
from molclustdb.db.queries.publishing import (
    ClusteringState,
    create_clustering,
    insert_rows,
    set_current_run,
    write_changed_rows,
)
from molclustdb.db.queries.runs import CompletedRun, insert_completed_run, reserve_run_id
from molclustdb.db.session import Session
from molclustdb.operations.clustering.compute import RunResult
from molclustdb.operations.clustering.lineage import count_member_flows, write_lineage
from molclustdb.operations.clustering.run_plan import RunPlan
from molclustdb.progress import track_progress


class _Totals(NamedTuple):
    compound_count: int
    cluster_count: int
    singleton_count: int
    checksum: int


class RunPublisher:
    """Writes the run of `plan`. `session` holds the clustering's lock, and the caller commits it.

    Use it in a `with` block, which ends the background writes before the transaction ends.
    """

    def __init__(self, session: Session, plan: RunPlan) -> None:
        self._session = session
        self._plan = plan
        self._executor = ThreadPoolExecutor(1)
        self._pending_writes: list[Future[None]] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._executor.shutdown(wait=False, cancel_futures=True)
        if any(write.running() for write in self._pending_writes):  # the run has failed or was interrupted
            self._session.connection.cancel_safe()
        self._executor.shutdown()

    @cached_property
    def _ids(self) -> tuple[int, int]:
        """The ids of the clustering, which is created if it is new, and of the run."""
        current = self._plan.current
        clustering_id = current.clustering_id if current else create_clustering(self._session, self._plan.name)
        return clustering_id, reserve_run_id(self._session)

    def submit_members(self, members: MemberArrays) -> int:
        """Write one part of a first build in the background. Return the number of earlier, unfinished writes."""
        for write in self._pending_writes:
            if write.done():
                write.result()  # raises the first failure, so that the run ends early
        self._pending_writes.append(self._executor.submit(insert_rows, self._session, *self._ids, members))
        return sum(not write.done() for write in self._pending_writes[:-1])

    def publish_result(self, result: RunResult) -> None:
        """Write `result`, apart from the submitted members, as the new current run."""
        session, plan = self._session, self._plan
        old_state, new_state = result.old_state, result.new_state
        totals = _compute_run_totals(plan, result)
        flows = count_member_flows(old_state, new_state)
        retained_count = int(flows.shared_counts.sum())
        clustering_id, run_id = self._ids
        run = CompletedRun(
            run_id=run_id,
            clustering_id=clustering_id,
            kind=plan.kind,
            started_at=plan.started_at,
            settings=plan.definition.to_settings(),
            recipe_id=plan.recipe_id,
            marks=plan.watermarks,
            similarity=result.threshold.similarity,
            sigma=result.threshold.sigma,
            built_from=plan.built_from,
            drift=plan.drift,
            checksum=totals.checksum,
            compounds=totals.compound_count,
            clusters=totals.cluster_count,
            singletons=totals.singleton_count,
            added=len(new_state.members) - retained_count,
            removed=len(old_state.members) - retained_count,
            moved=int(flows.shared_counts[flows.old_labels != flows.new_labels].sum()),
        )
        if plan.part_count > 1:
            with track_progress("Writing members", len(self._pending_writes)) as advance:
                for write in self._pending_writes:
                    write.result()
                    advance(1)
            analyze_if_stale(session, "member", "clustering_id", clustering_id, len(new_state.members))
        else:
            write_changed_rows(session, clustering_id, run_id, old_state.members, new_state.members)
        write_changed_rows(session, clustering_id, run_id, old_state.clusters, new_state.clusters)
        insert_completed_run(session, run)
        write_lineage(session, run_id, old_state, new_state, flows, skip_unchanged=plan.kind == "update")
        set_current_run(session, clustering_id, run_id, result.last_ids)


def _compute_run_totals(plan: RunPlan, result: RunResult) -> _Totals:
    """Return the totals of the whole clustering after the run."""
    new_totals = _compute_state_totals(result.new_state)
    if plan.current is None or plan.kind != "update":
        return new_totals
    # An update may have read only the affected clusters, so apply its difference to the stored totals.
    old_totals = _compute_state_totals(result.old_state)
    return _Totals(
        plan.current.compounds + new_totals.compound_count - old_totals.compound_count,
        plan.current.clusters + new_totals.cluster_count - old_totals.cluster_count,
        plan.current.singletons + new_totals.singleton_count - old_totals.singleton_count,
        (plan.current.checksum + new_totals.checksum - old_totals.checksum) % CHECKSUM_MODULUS,
    )


def _compute_state_totals(state: ClusteringState) -> _Totals:
    return _Totals(
        compound_count=len(state.members),
        cluster_count=len(state.clusters),
        singleton_count=int(np.count_nonzero(state.clusters.sizes == 1)),
        checksum=compute_key_checksum(state.members.keys),
    )
