"""One iteration of the worker: apply pending changes, request the runs that are due, and execute them."""

import time
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from molclustdb.db.queries import run_requests, schedules, workers
from molclustdb.db.queries.clusterings import RunInProgressError, count_pending_changes
from molclustdb.db.queries.computed_properties import fetch_computed_library_names
from molclustdb.db.queries.run_requests import Job, RequestedClustering
from molclustdb.db.session import Session
from molclustdb.db.store import Store
from molclustdb.errors import MolclustError
from molclustdb.operations.admin.schedule import compute_next_cron_time
from molclustdb.operations.clustering.cluster import run_clustering
from molclustdb.operations.compounds.computed_sets import refresh_computed_sets
from molclustdb.operations.compounds.pending_changes import apply_pending_changes
from molclustdb.progress import logger
from molclustdb.results.formatting import format_count

INITIAL_RETRY_DELAY_SECONDS = 5
MAX_RUN_RETRY_DELAY_SECONDS = 3600
MAX_LIBRARY_RETRY_DELAY_SECONDS = 300


@dataclass
class WorkerResult:
    """The outcome of one iteration: the ids of the published `runs`, and the names of the tasks that failed."""

    runs: list[int] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)

    def __str__(self) -> str:
        return f"Published {format_count(len(self.runs), 'run')}."


class Scheduler:
    """Executes the work that is due in `store`, one iteration at a time.

    Args:
        poll_seconds: The minimum interval between two reads of a linked query.
        is_single_iteration: No later iteration will follow, so wait for other runs and ignore retry delays.
        run_options: Keyword arguments for `run_clustering`.
    """

    def __init__(
        self, store: Store, poll_seconds: float, is_single_iteration: bool, run_options: dict[str, Any]
    ) -> None:
        self.store = store
        self.poll_seconds = poll_seconds
        self.is_single_iteration = is_single_iteration
        self.run_options = run_options
        # The keys are library names, and the times are from `time.monotonic`.
        self._failure_counts: Counter[str] = Counter()
        self._next_retry_times: dict[str, float] = {}
        self._next_poll_times: dict[str, float] = {}
        self._refreshed_libraries: set[str] = set()  # their computed sets were checked against the installed RDKit

    def run_iteration(self, control_session: Session) -> WorkerResult:
        """Do all work that is due. An error in the autocommit `control_session` aborts the iteration."""
        result = WorkerResult()
        self._update_libraries(control_session, result)
        _request_runs_by_cron(control_session)
        _request_runs_by_change_count(control_session)
        busy_clusterings = []
        for clustering in run_requests.fetch_requested_clusterings(control_session, self.is_single_iteration):
            if not self._try_process_requests(control_session, clustering, result, should_wait=False):
                busy_clusterings.append(clustering)
        if self.is_single_iteration:
            for clustering in busy_clusterings:
                self._try_process_requests(control_session, clustering, result, should_wait=True)
        return result

    def _update_libraries(self, session: Session, result: WorkerResult) -> None:
        """Apply the queued changes of each library, and synchronise the links whose poll interval has elapsed.

        Outdated computed sets are refreshed too, once in the life of the worker.
        """
        now = time.monotonic()
        libraries = set(workers.fetch_queued_library_names(session))
        libraries.update(
            name for name in workers.fetch_linked_library_names(session) if self._next_poll_times.get(name, now) <= now
        )
        unrefreshed_libraries = set(fetch_computed_library_names(session)) - self._refreshed_libraries
        for library in sorted(libraries | unrefreshed_libraries):
            if self._next_retry_times.get(library, now) > now:
                continue
            try:
                apply_pending_changes(self.store, library)
                if library in unrefreshed_libraries:
                    refresh_computed_sets(self.store, library)
                    self._refreshed_libraries.add(library)
            except Exception as error:
                self._failure_counts[library] += 1
                delay_seconds = _compute_retry_delay(self._failure_counts[library], MAX_LIBRARY_RETRY_DELAY_SECONDS)
                self._next_retry_times[library] = time.monotonic() + delay_seconds
                self._record_failure(result, f"library {library}", error, delay_seconds)
            else:
                del self._failure_counts[library]
                self._next_poll_times[library] = time.monotonic() + self.poll_seconds

    def _try_process_requests(
        self, session: Session, clustering: RequestedClustering, result: WorkerResult, should_wait: bool
    ) -> bool:
        """Execute the due requests of `clustering`. Return False if another worker or run has locked it."""
        with run_requests.claim_requests(session, clustering.clustering_id, should_wait) as is_claimed:
            if not is_claimed:
                return False
            job = run_requests.start_job(session, clustering.clustering_id, self.is_single_iteration)
            return job is None or self._try_execute_job(session, clustering.name, job, result, should_wait)

    def _try_execute_job(self, session: Session, name: str, job: Job, result: WorkerResult, should_wait: bool) -> bool:
        """Run the clustering `name` for `job`, and record the outcome. Return False if another run has locked it."""
        start_time = time.monotonic()
        try:
            run = run_clustering(
                self.store,
                name,
                refresh=job.kind == "refresh",
                rebuild=job.kind == "rebuild",
                wait=should_wait,
                create=False,
                **self.run_options,
            )
        except RunInProgressError:
            run_requests.requeue_job(session, job)
            return False
        except Exception as error:
            delay_seconds = _compute_retry_delay(job.attempt_number, MAX_RUN_RETRY_DELAY_SECONDS)
            error_message = self._record_failure(result, f"{job.kind} of {name}", error, delay_seconds)
            run_requests.postpone_job(session, job, error_message, delay_seconds)
            return True
        run_requests.complete_job(session, job)
        if run.changed:
            result.runs.append(run.run_id)
            elapsed_seconds = time.monotonic() - start_time
            logger.info("%s: published run %s (%s) in %.1f s", name, run.run_id, run.kind, elapsed_seconds)
        else:
            logger.info("%s: no changes", name)
        return True

    def _record_failure(self, result: WorkerResult, task_name: str, error: Exception, delay_seconds: int) -> str:
        """Log `error`, add `task_name` to the failures in `result`, and return the error message."""
        is_expected = isinstance(error, MolclustError)
        error_message = str(error) if is_expected else repr(error)
        retry_note = "" if self.is_single_iteration else f" Retrying in {delay_seconds} s."
        logger.error("%s failed: %s%s", task_name, error_message, retry_note, exc_info=not is_expected)
        result.failures.append(task_name)
        return error_message


def _request_runs_by_cron(session: Session) -> None:
    """Insert one request for each cron trigger that is due, however many of its times were missed."""
    for kind in schedules.CRON_COLUMNS_BY_KIND:
        with session.connection.transaction():
            for trigger in schedules.lock_due_cron_triggers(session, kind):
                run_requests.insert_request(session, trigger.clustering_id, kind)
                now = schedules.fetch_transaction_time(session)
                next_time = compute_next_cron_time(trigger.cron, trigger.timezone, now)
                schedules.set_next_cron_time(session, trigger.clustering_id, kind, next_time)


def _request_runs_by_change_count(session: Session) -> None:
    """Request an update of each clustering whose pending changes have reached its schedule's `after` count."""
    for trigger in schedules.fetch_change_count_triggers(session):
        if count_pending_changes(session, trigger.clustering_id) >= trigger.min_change_count:
            run_requests.insert_request(session, trigger.clustering_id, "update")


def _compute_retry_delay(failure_count: int, max_seconds: int) -> int:
    """Return the exponential backoff in seconds after `failure_count` consecutive failures."""
    return min(max_seconds, INITIAL_RETRY_DELAY_SECONDS * 2 ** (failure_count - 1))
