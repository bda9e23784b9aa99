"""Queries on `molclust.record`, the source rows of compounds that have several. The caller holds the library's lock."""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from psycopg.rows import tuple_row

from molclustdb.db.queries.compounds import JSONB_VERSION, encode_json
from molclustdb.db.session import BigintArray, Session


class StoredRow(NamedTuple):
    """A stored source row, as `fetch_source_rows` returns it for one `source_id`."""

    record_id: int | None  # None for the row that is inline in `molclust.compound`
    load_number: int
    properties: bytes | None  # JSON; None if the row is from another source


class NewRow(NamedTuple):
    """A row to insert into `molclust.record`."""

    compound_key: int
    source_id: int | None
    record_number: int | None
    load_number: int
    properties: bytes  # JSON


def fetch_source_rows(session: Session, keys: list[int], source_id: int) -> dict[int, list[StoredRow]]:
    """Return the rows of the compounds `keys`, by key and oldest first. Only those of `source_id` have properties."""
    rows_by_key = defaultdict(list)
    if keys:
        cursor = session.connection.cursor(row_factory=tuple_row).execute(
            """SELECT compound_key, record_id, load_number, CASE WHEN source_id = %s THEN properties::text END
               FROM molclust.record WHERE compound_key = ANY(%s) ORDER BY load_number, record_id""",
            (source_id, BigintArray(keys)),
        )
        for key, record_id, load_number, properties in cursor.fetchall():
            rows_by_key[key].append(StoredRow(record_id, load_number, properties and properties.encode()))
    return rows_by_key


def insert_source_rows(session: Session, rows: Iterable[NewRow]) -> None:
    statement = (
        "COPY molclust.record (compound_key, source_id, record, load_number, properties) FROM STDIN (FORMAT binary)"
    )
    with session.connection.cursor().copy(statement) as copy:
        copy.set_types(["int8", "int4", "int8", "int4", "bytea"])
        for row in rows:
            copy.write_row((*row[:-1], JSONB_VERSION + row.properties))


def update_load_numbers(session: Session, load_numbers: list[tuple[int | None, int]]) -> None:
    """Apply each `(record_id, load_number)` of `load_numbers`."""
    session.execute(
        """UPDATE molclust.record SET load_number = (new->>1)::integer
           FROM jsonb_array_elements(%(load_numbers)s::jsonb) AS new WHERE record_id = (new->>0)::bigint""",
        load_numbers=encode_json(load_numbers),
    )


def transfer_source_rows(session: Session, key_pairs: list[tuple[int, int]]) -> None:
    """Move the rows of each `(old_key, new_key)`, which keep their `record_id`, and leave copies at `old_key`."""
    session.execute(
        """WITH moved AS (
               UPDATE molclust.record r SET compound_key = (pair->>1)::bigint
               FROM jsonb_array_elements(%(key_pairs)s::jsonb) AS pair WHERE r.compound_key = (pair->>0)::bigint
               RETURNING (pair->>0)::bigint AS old_key, r.*)
           INSERT INTO molclust.record (compound_key, source_id, record, load_number, properties)
           SELECT old_key, source_id, record, load_number, properties FROM moved ORDER BY record_id""",
        key_pairs=encode_json(key_pairs),
    )
