"""Bulk transfer of query results into Arrow tables, without a Python object for each row."""

from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from psycopg import sql
from psycopg.rows import tuple_row

from molclustdb.db.session import Session

BATCH_ROWS = 8192  # PostgreSQL limits a value to 1 GB, which leaves 128 kB for each cell of a column

JSON_TYPE = pa.large_string()  # only JSON columns have this type
_ARROW_TYPES = {
    "text": pa.string(),
    "int4": pa.int64(),
    "int8": pa.int64(),
    "float8": pa.float64(),
    "bool": pa.bool_(),
    "jsonb": JSON_TYPE,
}
# A column is transferred as one value that joins the text of its cells. No text contains either of these bytes.
_SEPARATOR = b"\x00"
_NULL_MARKER = b"\xff"


class ArrowQuery:
    """A SELECT whose rows are fetched in batches, as Arrow tables with the same column names.

    Several batches are consistent only if the transaction of `session` has a snapshot.
    """

    def __init__(self, session: Session, query: sql.Composable) -> None:
        """Determine the column types of `query`, which must have no placeholders."""
        self._cursor = session.connection.cursor(binary=True, row_factory=tuple_row)
        self._cursor.execute(sql.SQL("SELECT * FROM ({}) r LIMIT 0").format(query), prepare=False)
        arrow_types = {**_ARROW_TYPES, "timestamptz": pa.timestamp("us", session.connection.info.timezone)}
        postgres_types = session.connection.adapters.types
        columns = self._cursor.description or []
        self.schema = pa.schema({column.name: arrow_types[postgres_types[column.type_code].name] for column in columns})
        aggregate = sql.SQL("string_agg(coalesce(textsend({}::text), {}), {})")
        aggregates = [aggregate.format(sql.Identifier(column.name), _NULL_MARKER, _SEPARATOR) for column in columns]
        statement = sql.SQL("SELECT {} FROM ({}) r").format(sql.SQL(", ").join(aggregates), query)
        # A literal in `query` may contain a percent sign, which psycopg would read as a placeholder.
        self._statement = statement.as_string(session.connection).replace("%", "%%")

    def fetch_batch(self, condition: str, /, **parameters: Any) -> pa.Table:
        """Return the rows that satisfy the SQL `condition`, in unspecified order."""
        self._cursor.execute(f"{self._statement} WHERE {condition}", parameters, prepare=False)
        joined_columns = self._cursor.fetchall()[0]
        if joined_columns[0] is None:
            return self.schema.empty_table()
        return pa.table(list(map(_split_column, joined_columns, self.schema.types)), self.schema)

    def fetch_range(self, key_column: str, keys: range) -> pa.Table:
        """Return the rows whose unique integer `key_column` is in the non-empty `keys`, sorted by that column."""

        condition = f"{key_column} BETWEEN %(first)s AND %(last)s"
        batches = [
            self.fetch_batch(condition, first=first, last=first + BATCH_ROWS - 1).sort_by(key_column)
            for first in keys[::BATCH_ROWS]
        ]
        return pa.concat_tables(batches)


def _split_column(joined_cells: bytes, arrow_type: pa.DataType) -> pa.Array:
    """Return the cells that `joined_cells` contains as an array of `arrow_type`."""
    cells = pc.split_pattern(pa.array([joined_cells], pa.binary()), _SEPARATOR).values
    if _NULL_MARKER in joined_cells:
        cells = pc.if_else(pc.equal(cells, _NULL_MARKER), None, cells)
    return cells.cast(pa.string()).cast(arrow_type)
