"""Encode variable-width and nullable columns for a binary COPY, separately from sending them."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from molclustdb.db.bulk import COPY_HEADER, COPY_TRAILER
from molclustdb.db.session import Session
from molclustdb.text_column import TextColumn


class Nullable(NamedTuple):
    """A column that is null where `is_null` is true."""

    values: TextColumn | NDArray[Any]
    is_null: NDArray[np.bool_]


class EncodedRows(NamedTuple):
    """Rows in the binary format of COPY, without its header and trailer."""

    column_names: list[str]
    data: NDArray[np.uint8]


def encode_rows(row_count: int, columns: Mapping[str, TextColumn | NDArray[Any] | Nullable]) -> EncodedRows:
    """Encode `columns`: arrays of shape (row_count,) with the dtype of the SQL type, or binary representations."""
    fields = [TextColumn.repeat_value(len(columns).to_bytes(2), row_count)]
    for column in columns.values():
        values, is_null = column if isinstance(column, Nullable) else (column, np.zeros(row_count, bool))
        if not isinstance(values, TextColumn):
            values = TextColumn.from_array(values.astype(values.dtype.newbyteorder(">")))
        fields += [
            TextColumn.from_array(np.where(is_null, -1, values.lengths).astype(">i4")),
            values.clear_rows(is_null),
        ]
    return EncodedRows(list(columns), TextColumn.join_columns(fields).data)


def copy_encoded_rows(session: Session, table: str, rows: EncodedRows) -> None:
    """Insert `rows` into the private `table`."""
    statement = f"COPY molclust.{table} ({', '.join(rows.column_names)}) FROM STDIN (FORMAT binary)"
    with session.connection.cursor().copy(statement) as copy:
        for data in COPY_HEADER, rows.data.data, COPY_TRAILER:
            copy.write(data)
