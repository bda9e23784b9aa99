"""Convert Arrow data to the cells that the table reader takes."""

from collections.abc import Iterator
from operator import attrgetter
from typing import Any

import pyarrow as pa

from molclustdb.formats.row_readers import BatchRowReader


def create_arrow_row_reader(batches: Iterator[pa.RecordBatch]) -> BatchRowReader[pa.RecordBatch]:
    return BatchRowReader(
        batches, lambda batch: zip(*map(convert_arrow_column, batch.columns), strict=True), attrgetter("columns")
    )


def convert_arrow_column(column: Any) -> list[Any]:
    """Convert `column`, an Arrow array or chunked array, to a list of Python cells."""
    if pa.types.is_float32(column.type):  # a direct cast would turn 6.9 into 6.900000095367432
        column = column.cast(pa.string()).cast(pa.float64())
    elif pa.types.is_timestamp(column.type):  # datetime has no nanoseconds
        column = column.cast(pa.timestamp("us", column.type.tz), safe=False)
    elif pa.types.is_binary(column.type) or pa.types.is_large_binary(column.type):
        values = column.to_pylist()  # some writers store text without the string annotation
        return [value.decode() if value and value.isascii() and b"\0" not in value else value for value in values]
    return column.to_pylist()
