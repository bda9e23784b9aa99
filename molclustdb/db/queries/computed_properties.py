"""Queries on `molclust.computed_set` and on the table of each property set.

If a library has a row in `computed_set`, each of its compound versions has a row in the table of that set.
"""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from molclustdb.config.computed_properties import PropertySet
from molclustdb.db.queries.libraries import SERIAL_BITS, Library
from molclustdb.db.session import BigintArray, Session
from molclustdb.errors import ConflictError

_KEY_RANGE_SQL = "compound_key BETWEEN %(first_key)s AND %(last_key)s"


class SetVersion(NamedTuple):
    """The software that computes a set, and the digest of its results for the probe structures."""

    software: str
    probe_digest: str


def fetch_set_versions(session: Session, library_id: int) -> dict[str, SetVersion]:
    """Return the version of each set that is computed for the library, by the name of the set."""
    rows = session.fetch_all(
        "SELECT name, software, probes FROM molclust.computed_set WHERE library_id = %(id)s ORDER BY name",
        id=library_id,
    )
    return {row.name: SetVersion(row.software, row.probes) for row in rows}


def check_sets_computed(session: Session, libraries: Sequence[Library], set_names: Sequence[str]) -> None:
    """Raise `ConflictError` if one of `libraries` lacks one of `set_names`, which the caller has just computed."""
    for library in libraries if set_names else ():
        if missing_names := set(set_names) - fetch_set_versions(session, library.library_id).keys():
            raise ConflictError(f"The {min(missing_names)} of {library.name} were deleted meanwhile. Try again.")


def fetch_computed_library_names(session: Session) -> list[str]:
    """Return the names of the libraries that have any computed set."""
    return session.fetch_column("SELECT DISTINCT library FROM molclust.computed_properties ORDER BY 1")


def insert_set(session: Session, library_id: int, set_name: str, version: SetVersion) -> bool:
    """Add the set to the library. Return False if it exists, after waiting for a concurrent insert to commit."""
    row_count = session.execute(
        """INSERT INTO molclust.computed_set (library_id, name, software, probes)
           VALUES (%(id)s, %(name)s, %(software)s, %(probe_digest)s) ON CONFLICT DO NOTHING""",
        id=library_id,
        name=set_name,
        **version._asdict(),
    )
    return row_count > 0


def delete_set(session: Session, library_id: int, property_set: PropertySet) -> None:
    """Remove `property_set` and its rows from the library."""
    session.execute(
        "DELETE FROM molclust.computed_set WHERE (library_id, name) = (%(id)s, %(name)s)",
        id=library_id,
        name=property_set.name,
    )
    session.execute(f"DELETE FROM molclust.{property_set.table} WHERE {_KEY_RANGE_SQL}", **_get_key_range(library_id))


def delete_failed_rows(session: Session, library_id: int, property_set: PropertySet) -> list[int]:
    """Delete the library's rows of `property_set` that have an error, and return their compound keys."""
    return session.fetch_column(
        f"""DELETE FROM molclust.{property_set.table} WHERE {_KEY_RANGE_SQL} AND error IS NOT NULL
            RETURNING compound_key""",
        **_get_key_range(library_id),
    )


def fetch_smiles(session: Session, keys: Sequence[int]) -> list[str]:
    """Return the SMILES of each of the compound `keys`, in the same order."""
    return session.fetch_value(
        """SELECT json_agg((SELECT smiles FROM molclust.compound WHERE compound_key = key) ORDER BY ordinal)
           FROM unnest(%(keys)s) WITH ORDINALITY AS requested (key, ordinal)""",
        keys=BigintArray(keys),
    )


def insert_rows(session: Session, property_set: PropertySet, rows: Iterable[Sequence[Any]]) -> None:
    """Insert `rows`, each of which holds a compound key, the columns of `property_set` and an error."""
    columns = ", ".join(["compound_key", *property_set.column_types, "error"])
    statement = f"COPY molclust.{property_set.table} ({columns}) FROM STDIN"
    with session.connection.cursor().copy(statement) as copy:
        for row in rows:
            copy.write_row(row)


def count_rows(session: Session, library_id: int, property_set: PropertySet) -> tuple[int, int]:
    """Return the number of the library's current compounds in `property_set`, and the number that have an error."""
    return session.fetch_one(
        f"""SELECT count(*) AS compound_count, count(error) AS error_count
            FROM molclust.{property_set.table} JOIN molclust.compound USING (compound_key)
            WHERE {_KEY_RANGE_SQL} AND withdrawn_revision IS NULL""",
        **_get_key_range(library_id),
    )


def _get_key_range(library_id: int) -> dict[str, int]:
    return {"first_key": library_id << SERIAL_BITS, "last_key": ((library_id + 1) << SERIAL_BITS) - 1}
