"""Queries on saved searches and their hits.

A new definition is a new row of `molclust.search`. It replaces the earlier row of its name only together with its
first hits, so an invalid query leaves the earlier search intact.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass, fields
from typing import TYPE_CHECKING, Any

from psycopg.types.json import Jsonb

from molclustdb.config.fingerprints import Fingerprint
from molclustdb.config.saved_search import SearchDefinition
from molclustdb.db.session import BigintArray, Session
from molclustdb.results.table import Table

if TYPE_CHECKING:
    from molclustdb.db.queries.members import Int64Array

NOTIFICATION_CHANNEL = "molclust_searches"
_DEFINITION_COLUMNS = [field.name for field in fields(SearchDefinition)]
_CLAIM_LOCK_KEY_SQL = "hashtextextended('molclust search id ' || %(id)s, 0)"
_IS_DUE_SQL = """marks IS DISTINCT FROM molclust.get_library_marks(libraries)
                 AND (not_before <= now() OR %(ignore_backoff)s AND error IS NULL)"""
# 5 seconds, doubling up to an hour.
_RETRY_TIME_SQL = "now() + least(5 * 2 ^ least(attempts, 10), 3600) * interval '1 second'"

# By library id: the last serial, the revision, the default recipe and the number of repaired fingerprints.
LibraryMarks = dict[str, list[int]]


@dataclass(frozen=True)
class StoredSearch:
    """A saved search. Its stored hits are those at `marks`, computed by `version`. Without hits, `version` is None."""

    search_id: int
    definition: SearchDefinition
    marks: LibraryMarks | None
    version: str | None


def check_searches_writable(session: Session) -> None:
    """Raise if the role cannot save searches."""
    session.execute("DELETE FROM molclust.search WHERE false")


def fetch_library_marks(session: Session, library_names: list[str]) -> LibraryMarks:
    """Return the marks of those of `library_names` that exist."""
    return session.fetch_value("SELECT molclust.get_library_marks(%(names)s::text[])", names=library_names)


def has_stored_fingerprints(session: Session, library_id: int, fingerprint: Fingerprint) -> bool:
    """Return whether any recipe of `fingerprint` has been computed for the library."""
    return session.fetch_value(
        """SELECT EXISTS (SELECT FROM molclust.coverage JOIN molclust.recipe USING (recipe_id)
                          WHERE (library_id, kind, bits, as_drawn) = (%(id)s, %(kind)s, %(bits)s, %(as_drawn)s))""",
        id=library_id,
        **asdict(fingerprint),
    )


def lock_search_name(session: Session, name: str) -> None:
    """Block other writers of the hits of a search called `name` until the transaction ends."""
    session.execute("SELECT pg_advisory_xact_lock(hashtextextended(%(name)s, 0))", name=f"molclust search name {name}")


def insert_search(session: Session, definition: SearchDefinition) -> int:
    """Store `definition` without hits, and return its `search_id`."""
    placeholders = ", ".join(f"%({column})s" for column in _DEFINITION_COLUMNS)
    return session.fetch_value(
        f"INSERT INTO molclust.search ({', '.join(_DEFINITION_COLUMNS)}) VALUES ({placeholders}) RETURNING search_id",
        **asdict(definition),
    )


def mark_search_current(session: Session, search_id: int, marks: LibraryMarks, version: str) -> bool:
    """Record a successful evaluation, and delete the searches that it replaces. Return False if it was dropped."""
    name = session.fetch_value(
        """UPDATE molclust.search
           SET marks = %(marks)s, version = %(version)s, searched_at = now(), error = NULL, attempts = 0,
               not_before = now()
           WHERE search_id = %(id)s RETURNING name""",
        id=search_id,
        marks=Jsonb(marks),
        version=version,
    )
    session.execute(
        """DELETE FROM molclust.search
           WHERE name = %(name)s AND search_id <> %(id)s AND (search_id < %(id)s OR searched_at IS NOT NULL)""",
        id=search_id,
        name=name,
    )
    return name is not None


def mark_search_failed(session: Session, search_id: int, error_message: str, marks: LibraryMarks | None) -> None:
    """Record `error_message`, and delete the hits, which can no longer be complete.

    The search is due again when its libraries differ from `marks`, or if that is None, after a backoff.
    """
    session.execute(
        f"""UPDATE molclust.search
            SET error = %(error)s, marks = %(marks)s::jsonb, version = NULL,
                not_before = CASE WHEN %(marks)s::jsonb IS NULL THEN {_RETRY_TIME_SQL} ELSE now() END
            WHERE search_id = %(id)s""",
        id=search_id,
        error=error_message,
        marks=None if marks is None else Jsonb(marks),
    )
    delete_hits(session, search_id, None)


def delete_hits(session: Session, search_id: int, keys: "Int64Array | None") -> None:
    """Delete the hits with the compound `keys`, or all hits if that is None."""
    statement = "DELETE FROM molclust.search_hit WHERE search_id = %(id)s"
    if keys is None:
        session.execute(statement, id=search_id)
    elif len(keys):
        session.execute(f"{statement} AND compound_key = ANY(%(keys)s)", id=search_id, keys=BigintArray(keys))


def insert_hits(session: Session, search_id: int, columns: Mapping[str, Any]) -> None:
    """Insert hits. `columns` has an array for `compound_key`, and may have one for `similarity` or `level_index`."""
    import numpy as np

    from molclustdb.db.bulk import copy_arrays

    if len(columns["compound_key"]):
        copy_arrays(session, "search_hit", {"search_id": np.int32(search_id), **columns})


def fetch_hit_similarities(session: Session, search_id: int) -> dict[int, float]:
    """Return the similarity of each stored hit, by compound key."""
    query = "SELECT compound_key, similarity FROM molclust.search_hit WHERE search_id = %(id)s"
    return dict(session.fetch_all(query, id=search_id))


def fetch_search_names(session: Session) -> list[str]:
    return session.fetch_column("SELECT DISTINCT name FROM molclust.search")


def delete_search(session: Session, name: str) -> None:
    """Delete the search `name` and its hits."""
    session.execute("SELECT molclust.drop_search(%(name)s)", name=name)


def fetch_search_summaries(session: Session) -> Table:
    return session.fetch_table(
        """SELECT search, kind, query, array_to_string(libraries, ', ') AS libraries, status, hits
           FROM molclust.searches ORDER BY search, created_at"""
    )


def invalidate_other_versions(session: Session, installation_digest: str) -> None:
    """Make each search due whose hits were computed by another installation than `installation_digest`."""
    session.execute(
        "UPDATE molclust.search SET marks = NULL WHERE NOT starts_with(version, %(digest)s)", digest=installation_digest
    )


def fetch_due_search_ids(session: Session, ignore_backoff: bool) -> list[int]:
    """Return the searches to evaluate. New ones come first, and those that failed or were interrupted come last."""
    return session.fetch_column(
        f"SELECT search_id FROM molclust.search WHERE {_IS_DUE_SQL} ORDER BY attempts, searched_at NULLS FIRST, 1",
        ignore_backoff=ignore_backoff,
    )


def fetch_search_ids(session: Session) -> list[int]:
    return session.fetch_column("SELECT search_id FROM molclust.search")


@contextmanager
def claim_search(session: Session, search_id: int, ignore_backoff: bool) -> Iterator[StoredSearch | None]:
    """Lock the search against other workers, and yield it. Yield None if it is locked, dropped or no longer due.

    The attempt is counted at once, so that a search that crashes its worker is retried only after a backoff.
    `session` must come from `Store.open_autocommit_session`, which releases the lock after an error.
    """
    if not session.fetch_value(f"SELECT pg_try_advisory_lock({_CLAIM_LOCK_KEY_SQL})", id=search_id):
        yield None
        return
    row = session.fetch_one(
        f"""UPDATE molclust.search SET attempts = attempts + 1, not_before = {_RETRY_TIME_SQL}
            WHERE search_id = %(id)s AND {_IS_DUE_SQL} RETURNING marks, version, {", ".join(_DEFINITION_COLUMNS)}""",
        id=search_id,
        ignore_backoff=ignore_backoff,
    )
    yield None if row is None else StoredSearch(search_id, SearchDefinition(*row[2:]), row.marks, row.version)
    session.execute(f"SELECT pg_advisory_unlock({_CLAIM_LOCK_KEY_SQL})", id=search_id)


def listen_for_search_changes(session: Session) -> None:
    """Subscribe to the notifications of requested, dropped and evaluated searches."""
    session.execute(f"LISTEN {NOTIFICATION_CHANNEL}")


def notify_searches_changed(session: Session) -> None:
    session.execute(f"NOTIFY {NOTIFICATION_CHANNEL}")
