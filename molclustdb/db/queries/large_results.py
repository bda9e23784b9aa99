"""Read a result table as Python rows if it is small, and as Arrow columns if it is large."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Literal

from psycopg import sql
from psycopg.rows import tuple_row

from molclustdb.db.session import Session
from molclustdb.results.table import Table

if TYPE_CHECKING:
    import pyarrow as pa

MIN_BULK_ROWS = 30_000  # fewer rows are read in less time than pyarrow and numba take to load

SortKey = tuple[str, Literal["ascending", "descending"]]


def is_large(row_count: int) -> bool:
    """Return whether `row_count` rows are read faster in bulk than as Python rows."""
    return row_count >= MIN_BULK_ROWS


def fetch_keyed_table(
    session: Session,
    query: sql.Composable,
    key_column: str,
    keys: range,
    *,
    sort_keys: Sequence[SortKey] = (),
    row_count: int | None = None,
    include_key: bool = True,
) -> Table:
    """Return all rows of `query`. The transaction of `session` must have a snapshot.

    Args:
        query: A SELECT without placeholders.
        key_column: A unique, indexed integer column of `query`.
        keys: A range that contains every value of `key_column`.
        sort_keys: The columns, without nulls, by which rows are ordered before `key_column`.
        row_count: The expected number of rows. Default: `len(keys)`.
        include_key: Whether the result has `key_column`.
    """
    if is_large(len(keys) if row_count is None else row_count):
        from molclustdb.db.arrow_reader import ArrowQuery

        arrow_table = ArrowQuery(session, query).fetch_range(key_column, keys)
        if sort_keys:
            arrow_table = arrow_table.sort_by(list(sort_keys))  # stable
        return wrap_arrow_table(arrow_table if include_key else arrow_table.drop_columns(key_column))
    order = [f"{name} DESC" if direction == "descending" else name for name, direction in sort_keys] + [key_column]
    statement = sql.SQL("SELECT * FROM ({}) r ORDER BY {}").format(query, sql.SQL(", ".join(order)))
    cursor = session.connection.cursor(row_factory=tuple_row).execute(statement)
    names = [column.name for column in cursor.description or ()]
    if include_key:
        return Table(names, cursor.fetchall())
    key_index = names.index(key_column)
    del names[key_index]
    return Table(names, (row[:key_index] + row[key_index + 1 :] for row in cursor))


def wrap_arrow_table(arrow_table: "pa.Table") -> Table:
    """Return a result table for `arrow_table`, whose column types are those that `ArrowQuery` produces."""
    from molclustdb.db.arrow_reader import JSON_TYPE

    return Table.from_arrow(arrow_table, [field.name for field in arrow_table.schema if field.type == JSON_TYPE])
