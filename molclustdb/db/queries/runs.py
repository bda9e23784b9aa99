"""Queries that start, record, list and prune the runs of a clustering."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal, NamedTuple

from psycopg.types.json import Jsonb

from molclustdb.db.queries.clusterings import Clustering, Watermarks
from molclustdb.db.session import Session
from molclustdb.results.table import Table

RunKind = Literal["build", "update", "refresh", "rollback"]


@dataclass(frozen=True)
class CompletedRun:
    """A row of `molclust.run` with the status `done`. Fields are named after the columns; see also `Clustering`."""

    run_id: int
    clustering_id: int
    kind: RunKind
    started_at: datetime
    settings: dict[str, Any]
    recipe_id: int
    marks: Watermarks
    similarity: float | None
    sigma: float | None
    built_from: int
    drift: int
    checksum: int
    compounds: int
    clusters: int
    singletons: int
    added: int
    removed: int
    moved: int


class RunSummaryRow(NamedTuple):
    """The columns of `molclust.run` that a summary shows, and the size of the largest cluster."""

    run_id: int
    kind: RunKind
    compounds: int
    clusters: int
    singletons: int
    added: int
    removed: int
    moved: int
    similarity: float | None
    settings: dict[str, Any]
    largest: int


def prepare_run_transaction(session: Session) -> datetime:
    """Disable JIT for the transaction, check the privilege to publish, and return the server's time."""
    # The DELETE matches no row. It fails for a role that may not publish, before any work is done.
    session.execute("SET LOCAL jit = off; DELETE FROM molclust.run WHERE false")
    return session.fetch_value("SELECT clock_timestamp()")


def reserve_run_id(session: Session) -> int:
    return session.fetch_value("SELECT nextval(pg_get_serial_sequence('molclust.run', 'run_id'))")


def insert_completed_run(session: Session, run: CompletedRun) -> None:
    """Insert `run`, whose id is from `reserve_run_id`, with the status `done`."""
    _insert_run(session, status="done", **vars(run))


def insert_failed_run(
    session: Session, clustering_id: int, kind: RunKind, started_at: datetime, settings: dict[str, Any], error: str
) -> None:
    """Insert a run with the status `failed` and the message `error`."""
    _insert_run(
        session,
        status="failed",
        clustering_id=clustering_id,
        kind=kind,
        started_at=started_at,
        settings=settings,
        error=error,
    )


def advance_watermarks(session: Session, clustering: Clustering, watermarks: Watermarks) -> None:
    """Record that library changes up to `watermarks` do not affect the run `clustering.run_id`."""
    if watermarks != clustering.marks:
        statement = "UPDATE molclust.run SET marks = %(watermarks)s WHERE run_id = %(run_id)s"
        session.execute(statement, watermarks=Jsonb(watermarks), run_id=clustering.run_id)


def fetch_current_run(session: Session, name: str) -> RunSummaryRow:
    """Return the current run of the clustering `name`, which must exist."""
    row = session.fetch_one(
        """SELECT run_id, kind, compounds, clusters, singletons, added, removed, moved, similarity, settings,
                  (SELECT coalesce(max(size), 0) FROM molclust.cluster k WHERE k.clustering_id = g.clustering_id)
                      AS largest
           FROM molclust.clustering g JOIN molclust.run r USING (run_id) WHERE g.name = %(name)s""",
        name=name,
    )
    return RunSummaryRow(*row)


def fetch_run_table(session: Session, name: str) -> Table:
    """Return one row for each run of the clustering `name`, oldest first."""
    return session.fetch_table(
        """SELECT run_id, kind, status, is_current, compounds, clusters, singletons, added, removed, moved,
                  similarity, date_trunc('second', started_at) AS started_at,
                  round(extract(epoch FROM finished_at - started_at), 1)::float8 AS seconds, error
           FROM molclust.runs WHERE clustering = %(name)s ORDER BY run_id""",
        name=name,
    )


def build_largest_clusters_query(name: str) -> str:
    """Return an example query, to show to the user, for the ten largest clusters of the clustering `name`."""
    escaped_name = name.replace("'", "''")
    return (
        f"SELECT cluster_id, size, medoid FROM molclust.clusters WHERE clustering = '{escaped_name}' "
        "ORDER BY size DESC LIMIT 10"
    )


def fetch_completed_run_ids(session: Session, clustering_id: int) -> list[int]:
    """Return the ids of the runs with the status `done`, newest first."""
    return session.fetch_column(
        "SELECT run_id FROM molclust.run WHERE clustering_id = %(clustering_id)s AND status = 'done' ORDER BY 1 DESC",
        clustering_id=clustering_id,
    )


def mark_runs_pruned(session: Session, clustering_id: int, oldest_retained_run_id: int) -> int:
    """Set the status of completed runs before `oldest_retained_run_id` to `pruned`, and return their count."""
    return session.execute(
        """UPDATE molclust.run SET status = 'pruned'
           WHERE clustering_id = %(clustering_id)s AND status = 'done' AND run_id < %(run_id)s""",
        clustering_id=clustering_id,
        run_id=oldest_retained_run_id,
    )


def delete_past_rows(session: Session, clustering_id: int, oldest_retained_run_id: int) -> int:
    """Delete the past members and clusters of runs before `oldest_retained_run_id`, and return the row count."""
    return sum(
        session.execute(
            f"DELETE FROM molclust.{table} WHERE clustering_id = %(clustering_id)s AND until_run <= %(run_id)s",
            clustering_id=clustering_id,
            run_id=oldest_retained_run_id,
        )
        for table in ("past_member", "past_cluster")
    )


def delete_unused_library_references(session: Session, clustering_id: int) -> None:
    """Delete the clustering's references to libraries that no completed run uses, so that they can be dropped."""
    session.execute(
        """DELETE FROM molclust.clustering_library
           WHERE clustering_id = %(clustering_id)s AND NOT EXISTS (
               SELECT FROM molclust.run
               WHERE clustering_id = %(clustering_id)s AND status = 'done' AND marks ? library_id::text)""",
        clustering_id=clustering_id,
    )


def _insert_run(session: Session, **columns: Any) -> None:
    placeholders = ", ".join(f"%({name})s" for name in columns)
    parameters = {name: Jsonb(value) if isinstance(value, dict) else value for name, value in columns.items()}
    session.execute(
        f"""INSERT INTO molclust.run (finished_at, {", ".join(columns)})
            VALUES (clock_timestamp(), {placeholders})""",
        **parameters,
    )
