"""The queue of requested runs. A request is deleted only after its run, so a worker crash loses no request."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

from molclustdb.db.session import Session

# A run of one kind also satisfies requests of the kinds before it.
REQUEST_KINDS = ["update", "refresh", "rebuild"]
CLAIM_LOCK_KEY_SQL = "hashtextextended('molclust requests ' || %(id)s, 0)"


class RequestedClustering(NamedTuple):
    clustering_id: int
    name: str


@dataclass(frozen=True)
class Job:
    """The requests of one clustering that a single run of `kind` satisfies. `attempt_number` starts at 1."""

    kind: str
    request_ids: list[int]
    attempt_number: int


def can_process_requests(session: Session) -> bool:
    """Return whether the current role has the privileges of a worker."""
    return session.fetch_value("SELECT has_table_privilege('molclust.request', 'DELETE')")


def insert_request(session: Session, clustering_id: int, kind: str) -> None:
    session.execute(
        "INSERT INTO molclust.request (clustering_id, kind) VALUES (%(id)s, %(kind)s)", id=clustering_id, kind=kind
    )


def delete_requests(session: Session, clustering_id: int) -> None:
    session.execute("DELETE FROM molclust.request WHERE clustering_id = %(id)s", id=clustering_id)


def fetch_requested_clusterings(session: Session, ignore_backoff: bool) -> list[RequestedClustering]:
    """Return the clusterings that have a due request. Those whose runs failed or crashed a worker come last."""
    return session.fetch_all_as(
        RequestedClustering,
        """SELECT clustering_id, c.name FROM molclust.request r JOIN molclust.clustering c USING (clustering_id)
           WHERE r.not_before <= now() OR %(ignore_backoff)s
           GROUP BY 1, 2 ORDER BY max(r.attempts), min(r.request_id)""",
        ignore_backoff=ignore_backoff,
    )


def fetch_seconds_until_due(session: Session) -> float | None:
    """Return the seconds until the next retry or cron time (negative if it is overdue), or None if there is none."""
    return session.fetch_value(
        """SELECT date_part('epoch', least(
               (SELECT min(not_before) FROM molclust.request),
               (SELECT min(least(next_update_at, next_refresh_at)) FROM molclust.schedule)) - now())"""
    )


@contextmanager
def claim_requests(session: Session, clustering_id: int, should_wait: bool) -> Iterator[bool]:
    """Lock a clustering's requests against other workers, and yield whether the lock was acquired."""
    if should_wait:
        session.execute(f"SELECT pg_advisory_lock({CLAIM_LOCK_KEY_SQL})", id=clustering_id)
    elif not session.fetch_value(f"SELECT pg_try_advisory_lock({CLAIM_LOCK_KEY_SQL})", id=clustering_id):
        yield False
        return
    yield True
    # No `finally` is needed: after an error the worker closes this connection, which releases the lock.
    session.execute(f"SELECT pg_advisory_unlock({CLAIM_LOCK_KEY_SQL})", id=clustering_id)


def start_job(session: Session, clustering_id: int, ignore_backoff: bool) -> Job | None:
    """Mark a clustering's current requests as started, and return them as one job, or None if none is due.

    A request that arrives later is left for the next job.
    """
    # A worker may have crashed between publishing a run and deleting its requests.
    session.execute(
        """DELETE FROM molclust.request q USING molclust.run r
           WHERE q.clustering_id = %(id)s AND r.clustering_id = %(id)s AND r.status <> 'failed'
             AND r.started_at >= q.started_at AND r.kind = replace(q.kind, 'rebuild', 'build')""",
        id=clustering_id,
    )
    requests = session.fetch_all(
        "SELECT request_id, kind, not_before <= now() AS is_due FROM molclust.request WHERE clustering_id = %(id)s",
        id=clustering_id,
    )
    due_kinds = [request.kind for request in requests if request.is_due or ignore_backoff]
    if not due_kinds:
        return None
    kind = max(due_kinds, key=REQUEST_KINDS.index)
    satisfied_kinds = REQUEST_KINDS[: REQUEST_KINDS.index(kind) + 1]
    request_ids = [request.request_id for request in requests if request.kind in satisfied_kinds]
    attempt_counts = session.fetch_column(
        """UPDATE molclust.request SET attempts = attempts + 1, started_at = now()
           WHERE request_id = ANY(%(ids)s) RETURNING attempts""",
        ids=request_ids,
    )
    return Job(kind, request_ids, max(attempt_counts)) if attempt_counts else None


def complete_job(session: Session, job: Job) -> None:
    session.execute("DELETE FROM molclust.request WHERE request_id = ANY(%(ids)s)", ids=job.request_ids)


def requeue_job(session: Session, job: Job) -> None:
    """Undo `start_job` for a `job` whose run could not start, so that it does not count as an attempt."""
    session.execute(
        "UPDATE molclust.request SET attempts = attempts - 1, started_at = NULL WHERE request_id = ANY(%(ids)s)",
        ids=job.request_ids,
    )


def postpone_job(session: Session, job: Job, error_message: str, delay_seconds: int) -> None:
    """Retry the failed `job` after `delay_seconds`.

    Only the oldest request of each kind is kept, so that requests do not accumulate during repeated failures.
    """
    session.execute(
        """WITH postponed AS (
               UPDATE molclust.request SET not_before = now() + %(delay)s * interval '1 second', error = %(error)s
               WHERE request_id IN (
                   SELECT min(request_id) FROM molclust.request WHERE request_id = ANY(%(ids)s) GROUP BY kind)
               RETURNING request_id)
           DELETE FROM molclust.request WHERE request_id = ANY(%(ids)s) AND request_id NOT IN (TABLE postponed)""",
        ids=job.request_ids,
        delay=delay_seconds,
        error=error_message,
    )
