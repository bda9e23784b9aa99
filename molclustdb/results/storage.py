"""The two representations of a table's data: Python rows and Arrow columns.

A small result stays in rows until it is converted, because importing pyarrow takes longer than a small command.
Columns are identified by index; `Table` holds their names.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import pyarrow as pa

BATCH_ROW_COUNT = 10_000


@dataclass(frozen=True)
class RowStorage:
    """Rows of Python values, as a database cursor returns them."""

    rows: list[Sequence[Any]]

    def __len__(self) -> int:
        return len(self.rows)

    def iter_rows(self) -> Iterator[Sequence[Any]]:
        return iter(self.rows)

    def select_rows(self, row_slice: slice) -> "RowStorage":
        return RowStorage(self.rows[row_slice])

    def get_values(self, column_index: int) -> list[Any]:
        return [row[column_index] for row in self.rows]

    def get_array(self, column_index: int) -> "pa.Array":
        from molclustdb.results.arrow_conversion import convert_to_arrow

        return convert_to_arrow(self.get_values(column_index))

    def try_get_exact_array(self, column_index: int) -> "pa.Array | None":
        """Return the column as an array, or None if the conversion could change its values."""
        from molclustdb.results.arrow_conversion import try_convert_scalars

        return try_convert_scalars(self.get_values(column_index))


@dataclass(frozen=True)
class ArrowStorage:
    """An Arrow table. The columns at `json_column_indices` hold JSON text, which is decoded on access."""

    table: "pa.Table"
    json_column_indices: frozenset[int]

    def __len__(self) -> int:
        return self.table.num_rows

    def iter_rows(self) -> Iterator[Sequence[Any]]:
        for start in range(0, len(self), BATCH_ROW_COUNT):
            batch = self.select_rows(slice(start, start + BATCH_ROW_COUNT))
            yield from zip(*map(batch.get_values, range(self.table.num_columns)), strict=True)

    def select_rows(self, row_slice: slice) -> "ArrowStorage":
        return ArrowStorage(self.table[row_slice], self.json_column_indices)

    def get_values(self, column_index: int) -> list[Any]:
        from molclustdb.results.arrow_conversion import decode_json_column

        column = self.table.column(column_index)
        return decode_json_column(column) if column_index in self.json_column_indices else column.to_pylist()

    def get_array(self, column_index: int) -> "pa.Array | pa.ChunkedArray":
        from molclustdb.results.arrow_conversion import convert_to_arrow

        if column_index in self.json_column_indices:
            return convert_to_arrow(self.get_values(column_index))
        return self.table.column(column_index)

    def try_get_exact_array(self, column_index: int) -> "pa.ChunkedArray | None":
        """Return the column as an array, or None if the conversion could change its values."""
        return None if column_index in self.json_column_indices else self.table.column(column_index)
