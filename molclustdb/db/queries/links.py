"""Compare a linked query with its library inside PostgreSQL, so that only the differences are transferred."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import IO, Literal, NamedTuple

import orjson
import psycopg
from psycopg import sql
from psycopg.rows import tuple_row

from molclustdb.db.queries.compounds import MAX_REJECT_ID_CHARS, MAX_REJECT_TEXT_CHARS, encode_json
from molclustdb.db.queries.libraries import Library
from molclustdb.db.session import BigintArray, Session, get_server_message
from molclustdb.db.user_sql import check_user_sql, get_failure_advice
from molclustdb.errors import InputError

LINK_SOURCE_NAME = "link"
PAGE_ROWS = 2_000

# Do not reword these: `_COMPARISON_TEMPLATE` compares them with the reasons that are stored in `molclust.reject`.
EMPTY_ID_REASON = "the id is empty"
AMBIGUOUS_ID_REASON = "the query returns this id more than once, with different values"

_MAX_PROPERTIES_PER_CALL = 50  # `jsonb_build_object` takes at most 100 arguments
# The SQL for a property's value, by the type of its column. NaN is a missing value, and a number that a float cannot
# hold becomes text. The text of a money value would depend on lc_monetary.
_PROPERTY_TEMPLATES_BY_OID = {
    psycopg.postgres.types[type_name].oid: template
    for type_names, template in (
        (("int2", "int4", "int8", "bool"), "{0}"),
        (("float4", "float8"), "nullif({0}, 'NaN')"),
        (("money",), "{0}::numeric"),
        (
            ("numeric",),
            """CASE WHEN {0} = 0 OR abs({0}) BETWEEN 1e-323 AND 1.7976931348623157e308 THEN to_jsonb({0})
                    ELSE to_jsonb(nullif({0}, 'NaN')::text) END""",
        ),
    )
    for type_name in type_names
}
_TEXT_PROPERTY_TEMPLATE = "to_jsonb({0}) #>> '{{}}'"  # properties are scalars, so every other type becomes text

# structure:    the id is new, its SMILES differs, or the row must be rejected
# properties:   only the properties differ
# removed:      the library has the id, and the query does not
# stale_reject: a stored reject no longer matches a row of the query
DifferenceKind = Literal["structure", "properties", "removed", "stale_reject"]

# Returns a row for each difference, then two totals. A row that matches a stored reject gets the kind 'rejected', so
# that it is not parsed again.
_COMPARISON_TEMPLATE = """
WITH queried AS MATERIALIZED (
    SELECT name, min(smiles) AS smiles, min(properties) AS properties,
           CASE WHEN name = '' THEN {empty_id_reason}
                WHEN min(smiles) <> max(smiles) OR min(properties) <> max(properties) THEN {ambiguous_id_reason}
           END AS reason
    FROM (SELECT coalesce({id}::text, '') COLLATE "C" AS name, coalesce({smiles}::text, '') COLLATE "C" AS smiles,
                 {properties}::text COLLATE "C" AS properties
          FROM ({query}
          ) AS linked ({aliases})) AS typed
    GROUP BY name, CASE WHEN name = '' THEN smiles END
), stored AS MATERIALIZED (
    SELECT name, smiles, properties FROM molclust.compound
    WHERE compound_key BETWEEN {first_key} AND {last_key} AND withdrawn_revision IS NULL
), differing AS MATERIALIZED (
    SELECT name, q.smiles, q.properties, q.reason,
           CASE WHEN q.name IS NULL THEN 'removed'
                WHEN q.reason IS NOT NULL OR q.smiles IS DISTINCT FROM s.smiles THEN 'structure'
                ELSE 'properties' END AS kind,
           md5(ARRAY[left(name, {max_id_chars}), left(q.smiles, {max_text_chars}), q.reason]::text) AS digest
    FROM queried q FULL JOIN stored s USING (name)
    WHERE q.reason IS NOT NULL OR q.smiles IS DISTINCT FROM s.smiles OR q.properties::jsonb <> s.properties
), rejected AS MATERIALIZED (
    SELECT reject_id,
           md5(ARRAY[r.name, r.text,
                     CASE WHEN r.reason IN ({empty_id_reason}, {ambiguous_id_reason}) THEN r.reason END]::text)
               COLLATE "C" AS digest
    FROM molclust.reject r JOIN molclust.source USING (source_id)
    WHERE library_id = {library_id} AND source.name = {source_name}
)
(SELECT CASE WHEN known.digest IS NULL THEN kind ELSE 'rejected' END,
        row_number() OVER (ORDER BY name), name, smiles, properties, reason
 FROM differing LEFT JOIN (SELECT DISTINCT digest FROM rejected) AS known USING (digest) ORDER BY name)
UNION ALL SELECT 'stale_reject', reject_id, NULL, NULL, NULL, NULL FROM rejected
          WHERE NOT EXISTS (SELECT FROM differing WHERE differing.digest = rejected.digest)
UNION ALL SELECT 'queried_total', count(*), NULL, NULL, NULL, NULL FROM queried
UNION ALL SELECT 'stored_total', count(*), NULL, NULL, NULL, NULL FROM stored
"""


class DifferenceRow(NamedTuple):
    """One difference. A `removed` row has only a number and an id, and a `stale_reject` row has only a number."""

    number: int  # the record number, or the `reject_id` of a `stale_reject`
    compound_id: str
    smiles: str
    properties_json: str
    rejection_reason: str | None


@dataclass
class LinkComparison:
    """The totals of a comparison. The differences themselves are in the spool file."""

    id_column: str
    smiles_column: str
    record_count: int  # the rows of the query, with those of one id counted once
    stored_count: int  # the current compounds of the library
    removed_count: int
    changed_properties_count: int
    known_reject_count: int
    is_up_to_date: bool  # there is no difference to apply, and no stored link error to clear


def compare_linked_query(session: Session, library: Library | None, query: str, spool: IO[bytes]) -> LinkComparison:
    """Compare `query` with `library`, which is None if it does not exist yet.

    The differences are written to `spool`, for `read_difference_pages`.
    """
    check_user_sql(session, query)
    try:
        columns = _describe_query(session, query)
        column_names = [name for name, _ in columns]
        id_index, smiles_index = _find_id_and_smiles_indices(column_names)
        statement = _build_comparison(library, query, columns, id_index, smiles_index)
        counts = _spool_differences(session, statement, spool)
    except psycopg.Error as error:
        if session.connection.broken:
            raise
        cause = get_server_message(error)
        advice = get_failure_advice(error) or "It must be one SELECT that only reads."
        raise InputError(f"The linked query failed, so nothing was changed: {cause}. {advice}") from error
    has_differences = any(counts[kind] for kind in ("structure", "properties", "removed", "stale_reject"))
    return LinkComparison(
        id_column=column_names[id_index],
        smiles_column=column_names[smiles_index],
        record_count=counts["queried_total"],
        stored_count=counts["stored_total"],
        removed_count=counts["removed"],
        changed_properties_count=counts["properties"],
        known_reject_count=counts["rejected"],
        is_up_to_date=not has_differences and (library is None or _is_link_error_clear(session, library.library_id)),
    )


def is_snapshot_outdated_by_ddl(snapshot_session: Session, current_session: Session) -> bool:
    """Return whether a table that `snapshot_session` has read was truncated, altered or replaced after its snapshot.

    Such commands are not MVCC-safe: the older snapshot sees neither the old rows nor the new ones. Each of them writes
    a new version of the table's row in pg_class. The locks of `snapshot_session` prevent any further one.
    """
    oids = snapshot_session.fetch_column(
        "SELECT relation FROM pg_locks WHERE locktype = 'relation' AND pid = pg_backend_pid()"
    )
    query = "SELECT oid, xmin::text FROM pg_class WHERE oid = ANY(%(oids)s::oid[]) ORDER BY oid"
    return snapshot_session.fetch_all(query, oids=oids) != current_session.fetch_all(query, oids=oids)


def read_difference_pages(spool: IO[bytes], kind: DifferenceKind) -> Iterator[list[DifferenceRow]]:
    """Yield the differences of one `kind` from the start of `spool`, in pages of at most `PAGE_ROWS`."""
    prefix = kind.encode()
    spool.seek(0)
    for line in spool:
        if line.startswith(prefix):
            yield list(map(DifferenceRow._make, orjson.loads(line[len(prefix) :])))


def _describe_query(session: Session, query: str) -> list[tuple[str, int]]:
    """Return the name and the type OID of each column of `query`, without running it."""
    # Declaring a cursor also proves that the text is exactly one complete query.
    with session.connection.cursor("linked") as cursor:
        return [(column.name, column.type_code) for column in cursor.execute(query).description or ()]


def _find_id_and_smiles_indices(column_names: list[str]) -> tuple[int, int]:
    """Return the indices of the columns named id and smiles. A missing one defaults to the first unused column."""
    if len(column_names) < 2 or len(set(column_names)) < len(column_names):
        raise InputError("The linked query must return id, smiles and any properties, each under its own name.")
    lower_names = [name.lower() for name in column_names]
    named_indices = {name: lower_names.index(name) for name in ("id", "smiles") if name in lower_names}
    unused_indices = (index for index in range(len(column_names)) if index not in named_indices.values())
    id_index = named_indices["id"] if "id" in named_indices else next(unused_indices)
    smiles_index = named_indices["smiles"] if "smiles" in named_indices else next(unused_indices)
    return id_index, smiles_index


def _build_comparison(
    library: Library | None, query: str, columns: list[tuple[str, int]], id_index: int, smiles_index: int
) -> sql.Composed:
    """Fill in `_COMPARISON_TEMPLATE`. All `columns` other than the id and the SMILES become properties."""
    aliases = [sql.Identifier(f"c{index}") for index in range(len(columns))]
    key_value_pairs = []
    for index, (name, type_oid) in enumerate(columns):
        if index not in (id_index, smiles_index):
            value = sql.SQL(_PROPERTY_TEMPLATES_BY_OID.get(type_oid, _TEXT_PROPERTY_TEMPLATE)).format(aliases[index])
            key_value_pairs.append(sql.SQL("{}, {}").format(name, value))
    json_objects = [
        sql.SQL("jsonb_build_object({})").format(
            sql.SQL(", ").join(key_value_pairs[start : start + _MAX_PROPERTIES_PER_CALL])
        )
        for start in range(0, max(len(key_value_pairs), 1), _MAX_PROPERTIES_PER_CALL)
    ]
    return sql.SQL(_COMPARISON_TEMPLATE).format(
        id=aliases[id_index],
        smiles=aliases[smiles_index],
        properties=sql.SQL("jsonb_strip_nulls({})").format(sql.SQL(" || ").join(json_objects)),
        query=sql.SQL(query),
        aliases=sql.SQL(", ").join(aliases),
        first_key=library.get_compound_key(1) if library else 0,
        last_key=library.get_compound_key(library.last_serial) if library else 0,
        library_id=library.library_id if library else 0,
        source_name=LINK_SOURCE_NAME,
        empty_id_reason=EMPTY_ID_REASON,
        ambiguous_id_reason=AMBIGUOUS_ID_REASON,
        max_id_chars=MAX_REJECT_ID_CHARS,
        max_text_chars=MAX_REJECT_TEXT_CHARS,
    )


def _spool_differences(session: Session, statement: sql.Composed, spool: IO[bytes]) -> Counter[str]:
    """Run the comparison and return the count of each kind. Each line of `spool` is a kind, then a JSON row list."""
    counts: Counter[str] = Counter()
    session.execute("SET LOCAL cursor_tuple_fraction = 1")
    with session.connection.cursor("compared", row_factory=tuple_row) as cursor:
        cursor.execute(statement)
        while page := cursor.fetchmany(PAGE_ROWS):
            rows_by_kind = defaultdict(list)
            for kind, *row in page:
                if kind in ("queried_total", "stored_total"):
                    counts[kind] = row[0]
                else:
                    rows_by_kind[kind].append(row)
            for kind, rows in rows_by_kind.items():
                counts[kind] += len(rows)
                spool.write(kind.encode() + orjson.dumps(rows) + b"\n")
    return counts


def _is_link_error_clear(session: Session, library_id: int) -> bool:
    return session.fetch_value(
        "SELECT link_error IS NULL FROM molclust.library WHERE library_id = %(library_id)s", library_id=library_id
    )


def copy_linked_rows(session: Session, library_id: int, source_id: int, rows: list[DifferenceRow]) -> int:
    """Overwrite the SMILES text and the properties of compounds with those of `rows`. Return the number updated.

    Each row becomes the compound's only source row from the link's source, `source_id`.
    """
    return session.execute(
        """WITH new AS MATERIALIZED (
               SELECT c.*, (linked->>0)::bigint AS number, linked->>2 AS smiles, (linked->>3)::jsonb AS properties
               FROM jsonb_array_elements(%(rows)s::jsonb) AS linked, LATERAL (
                   SELECT compound_key, source_id, record, properties AS old_properties FROM molclust.compound
                   WHERE name = linked->>1 AND library_id = %(library_id)s AND withdrawn_revision IS NULL
                     AND (source_id IS NULL OR (smiles, properties) <> (linked->>2, (linked->>3)::jsonb)) LIMIT 1) c
           ), deleted AS (
               DELETE FROM molclust.record r USING new
               WHERE r.compound_key = new.compound_key AND r.source_id = %(source_id)s
           ), inserted AS (
               INSERT INTO molclust.record (compound_key, source_id, record, properties, load_number)
               SELECT compound_key, source_id, record, old_properties, 1 FROM new WHERE source_id <> %(source_id)s
               UNION ALL
               SELECT compound_key, %(source_id)s, number, properties,
                      (SELECT coalesce(max(load_number), 1) + 1 FROM molclust.record r
                       WHERE r.compound_key = new.compound_key AND r.source_id <> %(source_id)s)
               FROM new
               WHERE source_id IS DISTINCT FROM %(source_id)s
           )
           UPDATE molclust.compound c SET smiles = new.smiles, properties = new.properties,
               source_id = CASE WHEN c.source_id = %(source_id)s THEN c.source_id END,
               record = CASE WHEN c.source_id = %(source_id)s THEN c.record END
           FROM new WHERE c.compound_key = new.compound_key""",
        library_id=library_id,
        source_id=source_id,
        rows=encode_json(list(map(tuple, rows))),
    )


def delete_rejects(session: Session, reject_ids: list[int]) -> None:
    session.execute(
        "DELETE FROM molclust.reject WHERE reject_id = ANY(%(reject_ids)s)", reject_ids=BigintArray(reject_ids)
    )


def update_link_query(session: Session, library_id: int, query: str | None) -> None:
    """Store `query`, or None to unlink. Set the sync time and clear the link error."""
    session.execute(
        """UPDATE molclust.library SET link_query = %(query)s, link_synced_at = now(), link_error = NULL
           WHERE library_id = %(library_id)s""",
        library_id=library_id,
        query=query,
    )


def update_link_error(session: Session, library_name: str, message: str) -> None:
    """Store `message` as the reason why the last sync failed. An unchanged message causes no write."""
    session.execute(
        """UPDATE molclust.library SET link_error = %(message)s
           WHERE name = %(name)s AND link_error IS DISTINCT FROM %(message)s""",
        name=library_name,
        message=message,
    )
