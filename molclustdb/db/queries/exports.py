"""Queries that select the rows of an export, and stream them as tuples or as CSV."""

from collections.abc import Generator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import orjson
from psycopg import sql
from psycopg.rows import tuple_row
from psycopg.types.json import set_json_loads

from molclustdb.config.fingerprints import FPS_PREFIX, Fingerprint
from molclustdb.db.queries.properties import ColumnType, PropertyProfile
from molclustdb.db.session import Session

if TYPE_CHECKING:
    from molclustdb.db.queries.annotations import ClusterLabel
    from molclustdb.db.queries.clusterings import Clustering

# The pattern of text that gets a leading apostrophe, and every character that a match can start with.
EscapeRule = tuple[str, str]

BATCH_ROWS = 2_000
BLOCK_BYTES = 1 << 20

LABEL_COLUMNS: dict[str, ColumnType] = {"cluster_name": "text", "cluster_note": "text"}
_MEMBER_COLUMNS: dict[str, ColumnType] = {
    "library": "text",
    "cluster_id": "integer",
    "subcluster_id": "integer",
    "similarity_to_medoid": "float",
    "is_medoid": "boolean",
    "centre_library": "text",
    "centre": "text",
    "similarity_to_centre": "float",
    "is_centre": "boolean",
}
_PICK_COLUMNS: dict[str, ColumnType] = {"library": "text", "rank": "integer", "reason": "text", "cluster_id": "integer"}
_SPLIT_COLUMNS: dict[str, ColumnType] = {"library": "text", "part": "text", "cluster_id": "integer"}


@dataclass(frozen=True)
class ExportQuery:
    """The rows of one export."""

    subquery: sql.Composable  # selects `compound`, `smiles`, `compound_key`, `properties` and `extra_columns`
    extra_columns: dict[str, ColumnType]
    sort_columns: tuple[str, ...]
    clustering: "Clustering | None" = None  # set if the rows are its members
    cluster_id: int | None = None  # set if the rows are the members of this cluster only
    labels: Mapping[int, "ClusterLabel"] = field(default_factory=dict)  # the values of `LABEL_COLUMNS`, by cluster id

    def build_select(self, expressions: Sequence[sql.Composable]) -> sql.Composed:
        """Return a statement that selects `expressions` from the rows, in export order."""
        sort_keys = sql.SQL(", ").join(sql.Identifier("r", column) for column in self.sort_columns)
        select_list = sql.SQL(", ").join(expressions)
        return sql.SQL("SELECT {} FROM ({}) r ORDER BY {}").format(select_list, self.subquery, sort_keys)


class ExportRecipe(NamedTuple):
    """The stored fingerprint recipe that an FPS export reads."""

    recipe_id: int
    fingerprint: Fingerprint


def build_library_query(library_name: str) -> ExportQuery:
    """Select the current compounds of the library `library_name`, in registration order."""
    subquery = sql.SQL("SELECT * FROM molclust.compounds WHERE library = {}").format(library_name)
    return ExportQuery(subquery, {}, ("compound_key",))


def build_member_query(clustering: "Clustering", cluster_id: int | None) -> ExportQuery:
    """Select the current members of `clustering`, or only those of `cluster_id` unless it is None."""
    subquery = sql.SQL("SELECT * FROM molclust.members WHERE clustering = {}").format(clustering.name)
    if cluster_id is not None:
        subquery += sql.SQL(" AND cluster_id = {}").format(cluster_id)
    return ExportQuery(subquery, _MEMBER_COLUMNS, ("cluster_id", "compound_key"), clustering, cluster_id)


def build_selection_query(kind: Literal["pick", "split"], selection_name: str) -> ExportQuery:
    """Select the compounds of the pick or split `selection_name`.

    A selection includes compounds that were withdrawn later, so this joins the table `compound` and not its view.
    """
    columns = _PICK_COLUMNS if kind == "pick" else _SPLIT_COLUMNS
    subquery = sql.SQL(
        """SELECT s.compound, c.smiles, c.properties, compound_key, {columns}
           FROM {view} s JOIN molclust.compound c USING (compound_key) WHERE s.{name_column} = {name}"""
    ).format(
        columns=sql.SQL(", ").join(sql.Identifier("s", column) for column in columns),
        view=sql.Identifier("molclust", kind + "s"),
        name_column=sql.Identifier(kind),
        name=selection_name,
    )
    return ExportQuery(subquery, columns, ("rank",) if kind == "pick" else ("compound_key",))


def add_label_columns(query: ExportQuery, labels: Mapping[int, "ClusterLabel"]) -> ExportQuery:
    """Add `LABEL_COLUMNS` to `query`, whose rows have a `cluster_id`, unless `labels` is empty."""
    if not labels:
        return query
    names, notes = map(list, zip(*labels.values(), strict=True))
    subquery = sql.SQL(
        """SELECT * FROM ({}) r LEFT JOIN unnest({}::bigint[], {}::text[], {}::text[])
           AS label (cluster_id, cluster_name, cluster_note) USING (cluster_id)"""
    ).format(query.subquery, list(labels), names, notes)
    return replace(query, subquery=subquery, extra_columns=query.extra_columns | LABEL_COLUMNS, labels=labels)


def add_plate_columns(pick_query: ExportQuery, wells: list[str]) -> ExportQuery:
    """Add the columns `plate` and `well` to `pick_query`. Its rows fill `wells` in rank order, plate after plate."""
    subquery = sql.SQL(
        """SELECT *, row_index / {well_count} + 1 AS plate, ({wells}::text[])[mod(row_index, {well_count}) + 1] AS well
           FROM (SELECT *, (row_number() OVER (ORDER BY rank))::integer - 1 AS row_index FROM ({pick}) p) picked"""
    ).format(well_count=len(wells), wells=wells, pick=pick_query.subquery)
    return ExportQuery(subquery, {"plate": "integer", "well": "text", **pick_query.extra_columns}, ("rank",))


def list_fps_library_names(session: Session) -> list[str]:
    """Return the names of the libraries that were imported from FPS files, and so have no structures."""
    return session.fetch_column(
        "SELECT name FROM molclust.library JOIN molclust.recipe USING (recipe_id) WHERE starts_with(kind, %(prefix)s)",
        prefix=FPS_PREFIX,
    )


def fetch_clustering_recipe(session: Session, clustering_name: str) -> ExportRecipe | None:
    """Return the recipe of the clustering `clustering_name`, or None if it has none."""
    row = session.fetch_one(
        """SELECT recipe_id, kind, bits, as_drawn FROM molclust.clustering JOIN molclust.recipe USING (recipe_id)
           WHERE name = %(name)s""",
        name=clustering_name,
    )
    return None if row is None else ExportRecipe(row.recipe_id, Fingerprint(row.kind, row.bits, row.as_drawn))


def fetch_recipe_software(session: Session, recipe_id: int) -> str:
    """Return the name and version of the software that computed the fingerprints of `recipe_id`."""
    return session.fetch_value("SELECT software FROM molclust.recipe WHERE recipe_id = %(id)s", id=recipe_id)


def count_rows(session: Session, query: ExportQuery) -> int:
    """Return the number of rows of `query`."""
    return _fetch_first_column(session, sql.SQL("SELECT count(*) FROM ({}) r").format(query.subquery))[0]


def list_library_names(session: Session, query: ExportQuery) -> list[str]:
    """Return the sorted names of the libraries that the rows of `query` belong to."""
    statement = sql.SQL("SELECT DISTINCT library FROM ({}) r ORDER BY 1").format(query.subquery)
    return _fetch_first_column(session, statement)


def _fetch_first_column(session: Session, statement: sql.Composed) -> list[Any]:
    return [row[0] for row in session.connection.cursor(row_factory=tuple_row).execute(statement)]


def configure_planner(session: Session) -> None:
    """For the rest of the transaction, plan cursors for reading all rows, and disable JIT compilation."""
    session.execute("SET LOCAL cursor_tuple_fraction = 1; SET LOCAL jit = off")


def stream_row_batches(
    session: Session, query: ExportQuery, column_names: Sequence[str]
) -> Generator[list[tuple[Any, ...]], None, None]:
    """Yield `column_names` of the rows of `query` from a server-side cursor, in batches of `BATCH_ROWS`."""
    with session.connection.cursor("export", row_factory=tuple_row) as cursor:
        set_json_loads(orjson.loads, cursor)
        cursor.execute(query.build_select([sql.Identifier(name) for name in column_names]))
        while batch := cursor.fetchmany(BATCH_ROWS):
            yield batch


def stream_csv_blocks(
    session: Session,
    query: ExportQuery,
    column_types: dict[str, ColumnType],
    properties: Sequence[PropertyProfile],
    *,
    label_rule: EscapeRule,
    property_rule: EscapeRule,
    separator: str,
) -> Generator[tuple[int, bytearray], None, None]:
    """Yield the rows of `query` as (row count, block of complete CSV rows), formatted by the server's COPY.

    A row has the columns in `column_types`, whose text is escaped by `label_rule`, and then `properties`, whose text
    is escaped by `property_rule`.
    """
    expressions: list[sql.Composable] = []
    for name, column_type in column_types.items():
        column = sql.Identifier(name)
        if column_type == "text" and name != "smiles":
            expressions.append(_build_escaped_text(column, label_rule))
        elif column_type == "boolean":
            expressions.append(column + sql.SQL("::text"))  # `true`, where COPY would write `t`
        else:
            expressions.append(column)
    expressions += [build_property_expression(profile, property_rule) for profile in properties]
    statement = sql.SQL("COPY ({}) TO STDOUT (FORMAT csv, ENCODING 'UTF8', DELIMITER {})")
    with session.connection.cursor().copy(statement.format(query.build_select(expressions), separator)) as copy:
        block = bytearray()
        row_count = 0
        for row in copy:
            block += row
            row_count += 1
            if len(block) > BLOCK_BYTES:
                yield row_count, block
                block = bytearray()
                row_count = 0
        if row_count:
            yield row_count, block


def _build_escaped_text(text: sql.Composable, rule: EscapeRule) -> sql.Composed:
    """Return an expression that prefixes the expression `text` with an apostrophe if it matches `rule`."""
    pattern, first_characters = rule
    # Testing the first character excludes nearly all values, at a tenth of the cost of the regular expression.
    return sql.SQL(
        "CASE WHEN ascii({text}) = ANY({codes}::int[]) AND {text} ~ {pattern} THEN '''' || {text} ELSE {text} END"
    ).format(text=text, codes=[ord(character) for character in first_characters], pattern=pattern)


def build_property_expression(profile: PropertyProfile, rule: EscapeRule) -> sql.Composable:
    """Return an expression for the CSV cell of the property `profile.key`, with text escaped by `rule`."""
    text = sql.SQL("(properties ->> {})").format(profile.key)
    cases = []
    if profile.has_text:
        escaped_text = _build_escaped_text(sql.SQL("nullif({}, '')").format(text), rule)
        cases.append(sql.SQL("WHEN 'string' THEN {}").format(escaped_text))
    if profile.max_magnitude >= 1e18:  # jsonb writes all digits of 1e20, which an import would read as text
        cases.append(
            sql.SQL(
                """WHEN 'number' THEN
                       CASE WHEN abs({0}::numeric) BETWEEN 1e18 AND 1e308 THEN {0}::float8::text ELSE {0} END"""
            ).format(text)
        )
    if not cases:
        return text
    return sql.SQL("CASE jsonb_typeof(properties -> {}) {} ELSE {} END").format(
        profile.key, sql.SQL(" ").join(cases), text
    )
