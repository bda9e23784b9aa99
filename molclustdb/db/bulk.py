"""Bulk transfer of numpy arrays to and from PostgreSQL, without a Python object for each row."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray
from psycopg.rows import tuple_row

from molclustdb.db.session import BigintArray, Session

COPY_HEADER = b"PGCOPY\n\xff\r\n\0" + bytes(8)
COPY_TRAILER = b"\xff\xff"
COPY_BUFFER_BYTES = 1 << 20


def copy_arrays(session: Session, table: str, columns: Mapping[str, Any]) -> None:
    """Insert fixed-width `columns` into the private `table` with a binary COPY.

    Each value of `columns` is one of:
    - an array of shape (row_count,) whose dtype matches the column: int32, int64, float64, bool, or bytes for text;
    - a uint8 array of shape (row_count, byte_count) that holds the column's binary representation;
    - a numpy scalar, which is repeated in every row.
    """
    arrays = [values for values in columns.values() if np.ndim(values)]
    batch_size = COPY_BUFFER_BYTES // (sum(values[:1].nbytes for values in arrays) + 1) + 1
    statement = f"COPY molclust.{table} ({', '.join(columns)}) FROM STDIN (FORMAT binary)"
    with session.connection.cursor().copy(statement) as copy:
        copy.write(COPY_HEADER)
        for start in range(0, len(arrays[0]), batch_size):
            rows = slice(start, start + batch_size)
            batch = {name: values[rows] if np.ndim(values) else values for name, values in columns.items()}
            copy.write(encode_arrays(batch).data)
        copy.write(COPY_TRAILER)


def encode_arrays(columns: Mapping[str, Any]) -> NDArray[np.uint8]:
    """Return the rows of `columns`, which are as in `copy_arrays`, in the binary format of COPY."""
    fields: list[Any] = [("field count", ">i2")]
    for name, values in columns.items():
        fields += [(f"{name} length", ">i4"), (name, values.dtype.newbyteorder(">"), np.shape(values)[1:])]
    rows = np.empty(next(len(values) for values in columns.values() if np.ndim(values)), fields)
    rows["field count"] = len(columns)
    for name, values in columns.items():
        rows[f"{name} length"] = rows.dtype[name].itemsize
        rows[name] = values
    return rows.view(np.uint8)


def fetch_packed_array(
    session: Session, dtype: Any, row_expression: str, from_clause: str, /, **parameters: Any
) -> NDArray[Any]:
    """Return the rows of `SELECT row_expression from_clause` as a read-only array of shape (row_count,).

    `row_expression` must give a bytea with the layout of the big-endian `dtype`. The row order is unspecified.
    The rows are aggregated into one value, so the result must stay below PostgreSQL's limit of 1 GB.
    """
    cursor = session.connection.cursor(binary=True, row_factory=tuple_row)
    cursor.execute(f"SELECT string_agg({row_expression}, '') {from_clause}", parameters, prepare=False)
    return np.frombuffer(cursor.fetchall()[0][0] or b"", dtype)


def build_key_condition(keys: NDArray[np.int64]) -> tuple[str, dict[str, Any]]:
    """Return the cheapest SQL condition on `compound_key` that selects at least `keys`, and its parameters.

    `keys` has shape (key_count,), is not empty, and must be in ascending order.
    """
    first_key, last_key = int(keys[0]), int(keys[-1])
    parameters = {"first_key": first_key, "last_key": last_key, "keys": BigintArray(keys)}
    range_condition = "compound_key BETWEEN %(first_key)s AND %(last_key)s"
    if len(keys) > 3 / 4 * (last_key - first_key):
        return range_condition, parameters
    if len(keys) > 1 / 6 * (last_key - first_key):
        # `+ 0` makes PostgreSQL filter the range with a hash table, instead of one index lookup for each key.
        return f"{range_condition} AND compound_key + 0 = ANY(%(keys)s)", parameters
    return "compound_key = ANY(%(keys)s)", parameters
