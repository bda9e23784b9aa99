"""Writing and reading stored picks and splits, and reading the values that order their candidates."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from psycopg import sql
from psycopg.types.json import Jsonb

from molclustdb.config.validation import check_boolean
from molclustdb.db.bulk import copy_arrays, fetch_packed_array
from molclustdb.db.queries.clusterings import Clustering
from molclustdb.db.queries.computed_columns import build_compound_relation, build_value_sql
from molclustdb.db.queries.large_results import fetch_keyed_table
from molclustdb.db.queries.libraries import Library, check_library_name
from molclustdb.db.queries.members import Int64Array
from molclustdb.db.queries.numeric_values import build_numeric_value_sql
from molclustdb.db.queries.properties import find_properties
from molclustdb.db.session import Session
from molclustdb.errors import ConflictError, NotFoundError
from molclustdb.parameter_names import format_parameter
from molclustdb.results.table import Table

SelectionKind = Literal["pick", "split"]
Float64Array = NDArray[np.float64]

_COLUMNS_BY_KIND = {
    "pick": "l.name AS library, c.name AS compound, c.smiles, s.cluster_id, s.label AS reason, s.similarity",
    "split": """s.label AS part, l.name AS library, c.name AS compound, c.smiles, s.cluster_id,
                s.similarity AS similarity_to_train""",
}


@dataclass
class SelectedCompounds:
    """The compounds of a pick or a split, as arrays of shape (compound_count,) in rank order."""

    keys: Int64Array
    cluster_ids: Int64Array | None
    similarities: Float64Array  # NaN if not measured
    label_indices: Int64Array  # into `labels`
    labels: Sequence[str]  # the reasons of a pick, or the part names of a split

    @classmethod
    def from_single_label(
        cls, keys: Int64Array, cluster_ids: Int64Array | None, label: str, similarities: Float64Array | None = None
    ) -> "SelectedCompounds":
        """Create a selection whose compounds all have `label`. By default no similarity is measured."""
        if similarities is None:
            similarities = np.full(len(keys), np.nan)
        return cls(keys, cluster_ids, similarities, np.zeros(len(keys), np.int64), [label])


def check_selection_writable(session: Session, kind: SelectionKind, name: str, replace: bool) -> None:
    """Fail early if the role cannot write selections, or if `name` is invalid, or exists and `replace` is false."""
    check_library_name(name, kind)
    session.execute("DELETE FROM molclust.selection WHERE false")  # raises if the privilege is missing
    if not check_boolean("replace", replace):
        _check_name_unused(session, kind, name)


def _check_name_unused(session: Session, kind: SelectionKind, name: str) -> None:
    query = "SELECT true FROM molclust.selection WHERE (kind, name) = (%(kind)s, %(name)s)"
    if session.fetch_value(query, kind=kind, name=name):
        raise ConflictError(
            f"A {kind} named {name!r} exists. "
            f"Choose another name, or overwrite it with {format_parameter('replace', True)}."
        )


def write_selection(
    session: Session,
    kind: SelectionKind,
    name: str,
    compounds: SelectedCompounds,
    *,
    clustering: str | None,
    run_id: int | None,
    settings: Mapping[str, Any],
    replace: bool,
) -> int:
    """Store `compounds` as the pick or split `name`, and return its `selection_id`.

    A concurrent writer of the same name waits for this transaction, and then replaces the selection or fails.
    """
    session.execute("SELECT pg_advisory_xact_lock(hashtextextended(%(name)s, 0))", name=f"molclust {kind} {name}")
    if replace:
        delete_selection(session, kind, name)
    _check_name_unused(session, kind, name)
    selection_id = session.fetch_value(
        """INSERT INTO molclust.selection (kind, name, clustering, run_id, settings)
           VALUES (%(kind)s, %(name)s, %(clustering)s, %(run)s, %(settings)s) RETURNING selection_id""",
        kind=kind,
        name=name,
        clustering=clustering,
        run=run_id,
        settings=Jsonb(settings),
    )
    # `copy_arrays` needs fixed widths and no nulls, so each label is copied separately, with and without similarities.
    is_measured = ~np.isnan(compounds.similarities)
    for label_index, label in enumerate(compounds.labels):
        has_label = compounds.label_indices == label_index
        for has_similarity in (True, False):
            row_indices = np.flatnonzero(has_label & (is_measured == has_similarity))
            if not len(row_indices):
                continue
            columns = {
                "selection_id": np.int32(selection_id),
                "rank": row_indices + 1,
                "compound_key": compounds.keys[row_indices],
                "label": np.bytes_(label.encode()),
            }
            if compounds.cluster_ids is not None:
                columns["cluster_id"] = compounds.cluster_ids[row_indices]
            if has_similarity:
                columns["similarity"] = compounds.similarities[row_indices]
            copy_arrays(session, "selected", columns)
    return selection_id


def delete_selection(session: Session, kind: SelectionKind, name: str) -> None:
    """Delete the pick or split `name` and its rows, if it exists."""
    session.execute(
        """WITH deleted AS (
               DELETE FROM molclust.selection WHERE (kind, name) = (%(kind)s, %(name)s) RETURNING selection_id)
           DELETE FROM molclust.selected WHERE selection_id = (SELECT selection_id FROM deleted)""",
        kind=kind,
        name=name,
    )


def read_selection(session: Session, kind: SelectionKind, name: str, value_property: str | None = None) -> Table:
    """Read the compounds of the pick or split `name` in rank order, with their current `properties`.

    If `value_property` is set, that property is also returned in the column `value`.
    """
    known_names = session.fetch_column("SELECT name FROM molclust.selection WHERE kind = %(kind)s", kind=kind)
    if name not in known_names:
        raise NotFoundError.from_known_names(kind, name, known_names, f"Create one with `molclustdb {kind}`.")
    selection = session.fetch_one(
        """SELECT selection_id, (SELECT max(rank) FROM molclust.selected WHERE selection_id = p.selection_id) AS size
           FROM molclust.selection p WHERE (kind, name) = (%(kind)s, %(name)s)""",
        kind=kind,
        name=name,
    )
    columns = _COLUMNS_BY_KIND[kind]
    if value_property is not None:
        columns += f", {build_value_sql('c', value_property, '{property}')} AS value"
    query = sql.SQL(
        f"""SELECT s.rank, {columns}, c.properties
            FROM molclust.selected s
            JOIN molclust.compound c USING (compound_key)
            JOIN molclust.library l USING (library_id)
            WHERE s.selection_id = {selection.selection_id}"""
    ).format(property=value_property)
    return fetch_keyed_table(session, query, "rank", range(1, (selection.size or 0) + 1), include_key=kind == "pick")


def read_representatives(session: Session, clustering: Clustering, use_centres: bool) -> tuple[Int64Array, Int64Array]:
    """Return the cluster ids, largest cluster first, and the keys of their medoids or, if `use_centres`, centres."""
    key_column, tables = "medoid_key", "molclust.cluster k"
    if use_centres:
        key_column = "centre_key"
        tables += " JOIN molclust.member m ON (m.clustering_id, m.compound_key) = (k.clustering_id, k.medoid_key)"
    rows = fetch_packed_array(
        session,
        [("id", ">i8"), ("size", ">i8"), ("key", ">i8")],
        f"int8send(k.cluster_id) || int8send(size) || int8send({key_column})",
        f"FROM {tables} WHERE k.clustering_id = %(id)s",
        id=clustering.clustering_id,
    )
    rows = rows[np.lexsort((rows["id"], -rows["size"]))]
    return rows["id"].astype(np.int64), rows["key"].astype(np.int64)


def read_numeric_property(
    session: Session, libraries: Sequence[Library], keys: Int64Array, property_name: str
) -> tuple[Float64Array, int]:
    """Return the property's numeric value for each of the ascending `keys`, and the count of non-numeric values.

    A missing or non-numeric value is NaN. Raise `NotFoundError` if no compound of `libraries` has the property.
    """
    values = np.full(len(keys), np.nan)
    non_numeric_count = 0
    has_property = False
    numeric_value = build_numeric_value_sql("c", "%(name)s")
    for library in libraries:
        rows = fetch_packed_array(
            session,
            [("key", ">i8"), ("value", ">f8")],
            f"int8send(compound_key) || float8send(coalesce({numeric_value}, 'NaN'))",
            f"""FROM {build_compound_relation(property_name)} c WHERE compound_key BETWEEN %(first)s AND %(last)s
               AND withdrawn_revision IS NULL AND properties -> %(name)s <> 'null'""",
            name=property_name,
            first=library.get_compound_key(0),
            last=library.get_compound_key(library.last_serial),
        )
        has_property |= len(rows) > 0
        rows = rows[np.isin(rows["key"], keys)]
        values[np.searchsorted(keys, rows["key"])] = rows["value"]
        non_numeric_count += int(np.isnan(rows["value"]).sum())
    if not has_property:
        query = sql.SQL("SELECT properties FROM molclust.compounds WHERE library = ANY({})")
        profiles = find_properties(session, query.format([library.name for library in libraries]))
        known_names = [profile.key for profile in profiles]
        raise NotFoundError.from_known_names("property", property_name, known_names, "These compounds have none.")
    return values, non_numeric_count
