"""Queries that publish a run. Only changed rows are written, and the rows they replace move to the `past_` tables."""

from typing import Literal, NamedTuple

import numpy as np

from molclustdb.db.bulk import copy_arrays
from molclustdb.db.queries.clusterings import Clustering
from molclustdb.db.queries.members import (
    CLUSTER_COLUMNS,
    MEMBER_COLUMNS,
    ClusterArrays,
    ColumnArrays,
    Int64Array,
    MemberArrays,
    read_clusters,
    read_members,
)
from molclustdb.db.queries.planner_statistics import analyze_if_stale
from molclustdb.db.session import BigintArray, Session
from molclustdb.progress import track_progress

ROWS_PER_WRITE = 1 << 18

LineageEvent = Literal["continued", "split", "merged", "retired", "new"]


class ClusteringState(NamedTuple):
    """All or a subset of the clusters of one run, each with all of its members."""

    members: MemberArrays
    clusters: ClusterArrays


class LastIds(NamedTuple):
    """The highest ids assigned so far. New ids start above them, so that a retired id is never reused."""

    cluster_id: int = 0
    subcluster_id: int = 0


def read_clustering_state(session: Session, clustering: Clustering) -> ClusteringState:
    """Read all members and clusters of the run `clustering.run_id`."""
    return ClusteringState(read_members(session, clustering), read_clusters(session, clustering))


def fetch_last_ids(session: Session, name: str) -> LastIds:
    """Return the highest ids that any clustering called `name` has assigned, including a dropped one."""
    row = session.fetch_one(
        """SELECT last_cluster_id, last_subcluster_id FROM molclust.clustering WHERE name = %(name)s UNION ALL
           SELECT last_cluster_id, last_subcluster_id FROM molclust.dropped_clustering WHERE name = %(name)s
           ORDER BY 1 DESC, 2 DESC""",
        name=name,
    )
    return LastIds(*row) if row else LastIds()


def create_clustering(session: Session, name: str) -> int:
    """Insert the clustering `name` with no current run, and return its id."""
    statement = "INSERT INTO molclust.clustering (name) VALUES (%(name)s) RETURNING clustering_id"
    return session.fetch_value(statement, name=name)


def write_changed_rows(
    session: Session, clustering_id: int, run_id: int, old_rows: ColumnArrays, new_rows: ColumnArrays
) -> None:
    """Replace the stored members or clusters `old_rows` by `new_rows`, skipping the rows that are equal in both.

    The outdated rows move to the `past_` table.
    """
    table, columns = _get_table(new_rows)
    outdated_indices = np.flatnonzero(old_rows.mark_rows_missing_from(new_rows))
    inserted_indices = np.flatnonzero(new_rows.mark_rows_missing_from(old_rows))
    column_list = ", ".join(columns)
    archive_statement = f"""
        WITH deleted AS (
            DELETE FROM molclust.{table} WHERE clustering_id = %(clustering_id)s AND {columns[0]} = ANY(%(keys)s)
            RETURNING clustering_id, since_run, {column_list})
        INSERT INTO molclust.past_{table} (clustering_id, since_run, {column_list}, until_run)
        SELECT *, %(run_id)s FROM deleted"""
    with track_progress(f"Writing {table}s", len(outdated_indices) + len(inserted_indices)) as advance:
        for indices in _split_into_batches(outdated_indices):
            primary_keys = BigintArray(old_rows.get_arrays()[0][indices])
            session.execute(archive_statement, clustering_id=clustering_id, keys=primary_keys, run_id=run_id)
            advance(len(indices))
        for indices in _split_into_batches(inserted_indices):
            insert_rows(session, clustering_id, run_id, new_rows[indices])
            advance(len(indices))
    analyze_if_stale(session, table, "clustering_id", clustering_id, len(inserted_indices))
    analyze_if_stale(session, f"past_{table}", "clustering_id", clustering_id, len(outdated_indices))


def insert_rows(session: Session, clustering_id: int, run_id: int, rows: ColumnArrays) -> None:
    """Insert the members or clusters `rows` as current since `run_id`."""
    table, columns = _get_table(rows)
    constant_columns = {"clustering_id": np.int32(clustering_id), "since_run": np.int64(run_id)}
    copy_arrays(session, table, constant_columns | dict(zip(columns, rows.get_arrays(), strict=True)))


def insert_lineage_rows(session: Session, run_id: int, event: LineageEvent, **columns: Int64Array) -> None:
    """Insert rows with the same `event` into `molclust.flow`.

    `columns` are arrays of one length, named `old_cluster_id`, `new_cluster_id` or `shared`. An omitted id is null,
    and an omitted `shared` is 0.
    """
    if row_count := len(next(iter(columns.values()))):
        defaults = {"run_id": np.int64(run_id), "event": np.full(row_count, event.encode()), "shared": np.int64(0)}
        copy_arrays(session, "flow", defaults | columns)


def set_current_run(session: Session, clustering_id: int, run_id: int, last_ids: LastIds) -> None:
    """Make `run_id` the current run, store its finish time and `last_ids`, and reference its libraries."""
    session.execute(
        """WITH library_references AS (
               INSERT INTO molclust.clustering_library (clustering_id, library_id)
               SELECT clustering_id, jsonb_object_keys(marks)::int FROM molclust.run WHERE run_id = %(run_id)s
               ON CONFLICT DO NOTHING),
           finished_run AS (
               UPDATE molclust.run SET finished_at = clock_timestamp() WHERE run_id = %(run_id)s RETURNING recipe_id)
           UPDATE molclust.clustering
           SET run_id = %(run_id)s, recipe_id = (TABLE finished_run), last_cluster_id = %(last_cluster_id)s,
               last_subcluster_id = %(last_subcluster_id)s
           WHERE clustering_id = %(clustering_id)s""",
        clustering_id=clustering_id,
        run_id=run_id,
        last_cluster_id=last_ids.cluster_id,
        last_subcluster_id=last_ids.subcluster_id,
    )


def _get_table(rows: ColumnArrays) -> tuple[str, tuple[str, ...]]:
    """Return the name and the columns of the table that stores `rows`."""
    return ("member", MEMBER_COLUMNS) if isinstance(rows, MemberArrays) else ("cluster", CLUSTER_COLUMNS)


def _split_into_batches(indices: Int64Array) -> list[Int64Array]:
    return [indices[start : start + ROWS_PER_WRITE] for start in range(0, len(indices), ROWS_PER_WRITE)]
