"""Bulk queries on the `compound` and `reject` tables. The caller holds the library's lock."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import orjson
from psycopg.rows import tuple_row

from molclustdb.db.session import BigintArray, Session

# The id and the structure text of a reject are truncated to these lengths.
MAX_REJECT_ID_CHARS = 1_000
MAX_REJECT_TEXT_CHARS = 100_000
JSONB_VERSION = b"\x01"  # the binary format of jsonb is this byte followed by the JSON text

# A row of `molclust.reject`: record number, compound id, structure text and rejection reason.
RejectRow = tuple[int, str | None, str, str]


@dataclass(slots=True)
class CompoundVersion:
    """A row of `molclust.compound`. Replacing the structure of a compound creates a new version with a new key.

    A version with one source row stores it inline, in `source_id` and `record_number`. With several, both are None
    and the rows are in `molclust.record`.
    """

    key: int
    compound_id: str
    smiles: str | None
    properties: bytes  # JSON
    source_id: int | None
    record_number: int | None
    batch_row: int | None = None  # for a version that is not stored yet, the row of its record in the current batch


def encode_json(values: Any) -> str:
    """Encode `values` as one JSON parameter, which is much cheaper to send than an array."""
    return orjson.dumps(values).decode()


def prefer_index_scans(session: Session) -> None:
    """Make the planner use indexes until the transaction ends.

    Its statistics exclude this transaction's rows, so it would keep choosing sequential scans of a growing table.
    """
    session.execute(
        """SET LOCAL enable_seqscan = off; SET LOCAL enable_hashjoin = off; SET LOCAL enable_mergejoin = off;
           SET LOCAL jit = off; SET LOCAL plan_cache_mode = force_custom_plan"""
    )


def fetch_current_versions(session: Session, library_id: int, compound_ids: list[str]) -> dict[str, CompoundVersion]:
    """Return the current version of each of `compound_ids`, by id. Unknown and withdrawn ids are omitted."""
    cursor = session.connection.cursor(row_factory=tuple_row).execute(
        """SELECT c.* FROM json_array_elements_text(%s::json) AS requested_id, LATERAL (
               SELECT compound_key, name, smiles, properties::text, source_id, record FROM molclust.compound
               WHERE name = requested_id AND library_id = %s AND withdrawn_revision IS NULL LIMIT 1) c""",
        (encode_json(compound_ids), library_id),
    )
    return {
        compound_id: CompoundVersion(key, compound_id, smiles, properties.encode(), source_id, record_number)
        for key, compound_id, smiles, properties, source_id, record_number in cursor.fetchall()
    }


def stream_withdrawn_versions(session: Session, library_id: int, max_revision: int) -> Iterator[tuple[str, str | None]]:
    """Yield `(compound_id, smiles)` for each version that was withdrawn or replaced up to `max_revision`."""
    return session.connection.cursor(row_factory=tuple_row).stream(
        "SELECT name, smiles FROM molclust.compound WHERE library_id = %s AND withdrawn_revision <= %s",
        (library_id, max_revision),
    )


def fetch_compound_id(session: Session, key: int) -> str:
    return session.fetch_value("SELECT name FROM molclust.compound WHERE compound_key = %(key)s", key=key)


def fetch_smiles_in_range(session: Session, first_key: int, last_key: int) -> list[str]:
    """Return the SMILES of the versions from `first_key` to `last_key` inclusive, in key order."""
    smiles_list = session.fetch_value(
        """SELECT json_agg(smiles ORDER BY compound_key) FROM molclust.compound
           WHERE compound_key BETWEEN %(first_key)s AND %(last_key)s""",
        first_key=first_key,
        last_key=last_key,
    )
    return smiles_list or []


def fetch_compound_ids_in_range(session: Session, first_key: int, last_key: int) -> list[str]:
    """Return the ids of the current versions from `first_key` to `last_key` inclusive, in any order."""
    compound_ids = session.fetch_value(
        """SELECT json_agg(name) FROM molclust.compound
           WHERE compound_key BETWEEN %(first_key)s AND %(last_key)s AND withdrawn_revision IS NULL""",
        first_key=first_key,
        last_key=last_key,
    )
    return compound_ids or []


def fetch_binary_timestamp(session: Session) -> bytes:
    """Return the time of the transaction in the binary format of COPY."""
    return session.fetch_value("SELECT timestamptz_send(now())")


def merge_properties(session: Session, updates: Iterable[tuple[int, bytes]]) -> int:
    """Merge each `(key, properties_json)` into the properties of that compound. Return the number of rows updated.

    The inline source row is cleared, so the caller must have written it to `molclust.record`.
    """
    return session.execute(
        """UPDATE molclust.compound c SET properties = c.properties || new.value, source_id = NULL, record = NULL
           FROM jsonb_each(%(updates)s::jsonb) AS new
           WHERE c.compound_key = new.key::bigint
             AND (c.source_id IS NOT NULL OR NOT c.properties @> new.value)""",
        updates=encode_json({str(key): orjson.Fragment(properties) for key, properties in updates}),
    )


def withdraw_versions(session: Session, keys: list[int], revision: int) -> None:
    """Mark the versions `keys` as withdrawn in the library's `revision`."""
    session.execute(
        """UPDATE molclust.compound SET withdrawn_revision = %(revision)s, withdrawn_at = now()
           WHERE compound_key = ANY(%(keys)s)""",
        keys=BigintArray(keys),
        revision=revision,
    )


def insert_rejects(session: Session, source_id: int, rows: list[RejectRow]) -> None:
    """Insert `rows`, except those that the source already has with the same record number, id and text."""
    session.execute(
        """INSERT INTO molclust.reject (source_id, record, name, text, reason)
           SELECT %(source_id)s, (new->>0)::bigint, new->>1, new->>2, new->>3
           FROM jsonb_array_elements(%(rows)s::jsonb) new
           WHERE NOT EXISTS (
               SELECT FROM molclust.reject r WHERE r.source_id = %(source_id)s AND r.record = (new->>0)::bigint
                 AND (r.name, r.text) IS NOT DISTINCT FROM (new->>1, new->>2) OFFSET 0)""",
        source_id=source_id,
        rows=encode_json(rows),
    )
