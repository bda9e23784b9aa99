"""The queries of a substructure search. All of them only read."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
from psycopg import sql
from psycopg.rows import tuple_row

from molclustdb.db.bulk import build_key_condition, fetch_packed_array
from molclustdb.db.queries.exports import ExportQuery
from molclustdb.db.queries.libraries import SERIAL_BITS, Library
from molclustdb.db.queries.members import Int64Array
from molclustdb.db.session import Session
from molclustdb.results.table import Table


def read_smiles_batch(session: Session, keys: Int64Array) -> tuple[bytes, Int64Array] | None:
    """Return the joined SMILES of the ascending `keys`, and their (n + 1,) offsets. Return None if a key is missing."""
    condition, parameters = build_key_condition(keys)
    cursor = session.connection.cursor(binary=True, row_factory=tuple_row).execute(
        f"""SELECT string_agg(int8send(compound_key) || int4send(length(text)), ''), string_agg(text, '')
            FROM (SELECT compound_key, textsend(coalesce(smiles, '')) AS text FROM molclust.compound
                  WHERE {condition} ORDER BY compound_key) compounds""",
        parameters,
        prepare=False,
    )
    packed_rows, text = cursor.fetchall()[0]
    rows = np.frombuffer(packed_rows or b"", [("key", ">i8"), ("length", ">i4")])
    lengths = rows["length"].astype(np.int64)
    if not np.array_equal(rows["key"], keys):  # the condition may select more than `keys`
        is_selected = np.isin(rows["key"], keys)
        if is_selected.sum() != len(keys):
            return None
        text = np.frombuffer(text, np.uint8)[is_selected.repeat(lengths)].tobytes()
        lengths = lengths[is_selected]
    return text, np.concatenate([[0], lengths.cumsum()])


def count_hits_by_cluster(session: Session, keys: Int64Array, clustering_names: Mapping[Library, str | None]) -> Table:
    """Count `keys` by their cluster in their library's clustering, most hits first. Those in none come last."""
    statement = sql.SQL(
        """SELECT h.clustering, h.cluster_id, h.hits, k.size, h.hits::float8 / k.size AS hit_fraction,
                  c.name AS medoid, c.smiles AS medoid_smiles
           FROM (SELECT g.name AS clustering, g.clustering_id, m.cluster_id, count(*) AS hits
                 FROM {} GROUP BY 1, 2, 3) h
           LEFT JOIN molclust.cluster k ON (k.clustering_id, k.cluster_id) = (h.clustering_id, h.cluster_id)
           LEFT JOIN molclust.compound c ON c.compound_key = k.medoid_key
           ORDER BY h.cluster_id IS NULL, h.hits DESC, h.clustering, h.cluster_id"""
    ).format(_join_memberships(keys, clustering_names))
    session.execute("SET LOCAL jit = off")
    return session.fetch_table(statement.as_string(session.connection))


def build_hit_query(keys: Int64Array, clustering_names: Mapping[Library, str | None]) -> ExportQuery:
    """Select the compounds `keys` for an export, each with its cluster in its library's clustering."""
    subquery = sql.SQL(
        """SELECT c.name AS compound, c.smiles, c.properties, c.compound_key, chosen.library, g.name AS clustering,
                  m.cluster_id, m.subcluster_id
           FROM {} JOIN molclust.compound c ON c.compound_key = hit.key"""
    ).format(_join_memberships(keys, clustering_names))
    return ExportQuery(
        subquery,
        {"library": "text", "clustering": "text", "cluster_id": "integer", "subcluster_id": "integer"},
        ("compound_key",),
    )


def read_export_keys(session: Session, query: ExportQuery) -> Int64Array:
    """Return the ascending compound keys of the rows of `query`."""
    clauses = sql.SQL("FROM ({}) r").format(query.subquery).as_string(session.connection).replace("%", "%%")
    return np.sort(fetch_packed_array(session, ">i8", "int8send(compound_key)", clauses).astype(np.int64))


def restrict_export_query(query: ExportQuery, keys: Int64Array) -> ExportQuery:
    """Select only those rows of `query` that have one of `keys`."""
    subquery = sql.SQL("SELECT * FROM ({}) r WHERE compound_key IN (SELECT unnest({}))").format(
        query.subquery, _build_key_array(keys)
    )
    return replace(query, subquery=subquery, clustering=None, cluster_id=None)


def _build_key_array(keys: Int64Array) -> sql.Composable:
    """Return `keys` as a literal, because an export runs as COPY, which takes no parameters."""
    return sql.SQL("{}::bigint[]").format(f"{{{','.join(map(str, keys.tolist()))}}}")


def _join_memberships(keys: Int64Array, clustering_names: Mapping[Library, str | None]) -> sql.Composable:
    """Return a FROM clause with each `hit.key`, its `chosen.library`, its clustering `g` and its membership `m`."""
    libraries = sql.SQL(", ").join(
        sql.SQL("({}, {}, {}::text)").format(library.library_id, library.name, clustering_name)
        for library, clustering_name in clustering_names.items()
    )
    return sql.SQL(
        """unnest({}) AS hit (key)
           JOIN (VALUES {}) AS chosen (library_id, library, clustering) ON chosen.library_id = hit.key >> {}
           LEFT JOIN molclust.clustering g ON g.name = chosen.clustering
           LEFT JOIN molclust.member m ON (m.clustering_id, m.compound_key) = (g.clustering_id, hit.key)"""
    ).format(_build_key_array(keys), libraries, SERIAL_BITS)
