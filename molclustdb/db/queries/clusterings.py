"""Queries that find, lock and read clusterings."""

from dataclasses import dataclass
from typing import Any

from molclustdb.config.definition import ClusteringDefinition
from molclustdb.db.queries.libraries import check_library_name
from molclustdb.db.queries.transactions import disable_idle_timeout
from molclustdb.db.session import Session
from molclustdb.errors import ConflictError, NotFoundError
from molclustdb.progress import log_note

# Maps each library id, as text, to `[last_serial, revision]`. It is stored in `molclust.run.marks`.
Watermarks = dict[str, list[int]]

LOCK_KEY_SQL = "hashtextextended('molclust clustering ' || %(name)s, 0)"

# The number of compounds registered or withdrawn since the watermarks of the run with the alias `r`. A compound that
# was both registered and withdrawn since then is not counted.
PENDING_CHANGE_COUNT_SQL = """(
    SELECT coalesce(sum(l.last_serial - (mark ->> 0)::bigint + (
        SELECT coalesce(sum(CASE WHEN c.compound_key > (l.library_id::bigint << 40) + (mark ->> 0)::bigint
                                 THEN -1 ELSE 1 END), 0)
        FROM molclust.compound c
        WHERE c.library_id = l.library_id AND c.withdrawn_revision > (mark ->> 1)::bigint)), 0)::bigint
    FROM jsonb_each(r.marks) AS marks (id, mark) JOIN molclust.library l ON l.library_id = id::int)"""


class RunInProgressError(ConflictError):
    """Another transaction holds the advisory lock of the clustering."""


@dataclass(frozen=True)
class Clustering:
    """A clustering as of the run `run_id`. Fields are named after the columns of `molclust.run`."""

    clustering_id: int
    name: str
    run_id: int
    is_current: bool
    recipe_id: int
    definition: ClusteringDefinition
    similarity: float | None  # the resolved threshold; None for Jarvis-Patrick
    sigma: float | None  # the standard deviation of pair similarities, if the run measured it
    marks: Watermarks
    checksum: int  # of the member keys; see `compute_key_checksum`
    compounds: int
    clusters: int
    singletons: int
    built_from: int  # the compound count of the last build
    drift: int  # the number of compounds added or removed since the last build or refresh
    last_cluster_id: int  # the highest id assigned by any run, including later ones


def find_clustering(session: Session, name: str, run_id: int | None = None) -> Clustering | None:
    """Return the clustering `name` as of `run_id` (default: the current run), or None if there is no such run."""
    check_library_name(name, "clustering")
    row = session.fetch_one(
        """SELECT clustering_id, g.name, r.run_id, r.run_id = g.run_id AS is_current, r.recipe_id, settings, similarity,
                  sigma, marks, checksum, compounds, clusters, singletons, built_from, drift, last_cluster_id
           FROM molclust.clustering g JOIN molclust.run r USING (clustering_id)
           WHERE g.name = %(name)s AND r.run_id = coalesce(%(run_id)s, g.run_id) AND r.status = 'done'""",
        name=name,
        run_id=run_id,
    )
    if row is None:
        return None
    fields: dict[str, Any] = row._asdict()
    return Clustering(definition=ClusteringDefinition.from_settings(fields.pop("settings")), **fields)


def get_clustering(session: Session, name: str, run_id: int | None = None) -> Clustering:
    """Return the clustering `name` as of `run_id` (default: the current run), or raise `NotFoundError`."""
    if clustering := find_clustering(session, name, run_id):
        return clustering
    known_names = session.fetch_column("SELECT name FROM molclust.clustering")
    if name not in known_names:
        hint = "Build one with `molclustdb cluster LIBRARY`."
        raise NotFoundError.from_known_names("clustering", name, known_names, hint)
    status = session.fetch_value(
        "SELECT status FROM molclust.runs WHERE clustering = %(name)s AND run_id = %(run_id)s", name=name, run_id=run_id
    )
    reason = {"failed": "failed", "pruned": "was pruned"}.get(status, "does not exist")
    raise NotFoundError(f"Run {run_id} of {name!r} {reason}. Choose one that `molclustdb runs` lists as done.")


def lock_clustering(session: Session, name: str, wait: bool = True) -> None:
    """Hold the advisory lock of the clustering `name` until the transaction ends.

    The lock is transaction-scoped, so a process that loses it can no longer commit a run. If another transaction holds
    it and `wait` is false, raise `RunInProgressError`.
    """
    check_library_name(name, "clustering")
    disable_idle_timeout(session)
    if session.fetch_value(f"SELECT pg_try_advisory_xact_lock({LOCK_KEY_SQL})", name=name):
        return
    if not wait:
        raise RunInProgressError(f"Another run of {name!r} is in progress. Try again when it has finished.")
    log_note(f"Waiting for another run of {name!r} to finish.")
    session.execute(f"SELECT pg_advisory_xact_lock({LOCK_KEY_SQL})", name=name)


def count_pending_changes(session: Session, clustering_id: int) -> int:
    """Count the compounds registered or withdrawn since the current run's watermarks, ignoring its `where`."""
    query = f"""SELECT {PENDING_CHANGE_COUNT_SQL} FROM molclust.clustering g JOIN molclust.run r USING (run_id)
                WHERE g.clustering_id = %(clustering_id)s"""
    return session.fetch_value(query, clustering_id=clustering_id) or 0
