"""The results of operations: tables, and summaries that display and convert as tables do."""

import dataclasses
import html
from collections.abc import Iterable, Iterator, Sequence
from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING, Any, SupportsIndex, overload

from molclustdb.config.argument_types import check_argument_types
from molclustdb.config.validation import check_integer
from molclustdb.errors import NotFoundError, UsageError
from molclustdb.results.formatting import (
    FormattedColumn,
    format_columns,
    format_count,
    render_html_table,
    render_text_table,
)
from molclustdb.results.storage import ArrowStorage, RowStorage
from molclustdb.results.structure_renderer import StructureGrid, get_structure_renderer

if TYPE_CHECKING:
    import pandas
    import polars
    import pyarrow as pa

    from molclustdb.config.substructure import SubstructureQuery

PREVIEW_ROW_COUNT = 25
PREVIEW_STRUCTURE_COUNT = 24
STRUCTURE_COLUMNS = ("smiles", "medoid_smiles")


class Result:
    """The base class of `Table`, and of results that are frozen dataclasses with a `__str__`."""

    def to_table(self) -> "Table":
        """Return the first field that holds a table or, if there is none, one row with all fields."""
        fields = {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}  # type: ignore[arg-type]
        tables = (value for value in fields.values() if isinstance(value, Table))
        return next(tables, Table(list(fields), [list(fields.values())]))

    def to_arrow(self) -> "pa.Table":
        """Return a `pyarrow.Table`.

        `properties` becomes a struct. Values that have no common Arrow type, such as numbers mixed with `>10000`,
        become text.
        """
        import pyarrow as pa

        table = self.to_table()
        arrays = [table._storage.get_array(index) for index in range(len(table.columns))]
        return pa.Table.from_arrays(arrays, names=table.columns)

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        """Export `to_arrow()` through the Arrow PyCapsule interface, which polars and DuckDB read."""
        return self.to_arrow().__arrow_c_stream__(requested_schema)

    def to_pandas(self) -> "pandas.DataFrame":
        """Return a `pandas.DataFrame`. Dicts, lists and values of mixed types remain Python objects."""
        pandas = _import_optional_package("pandas")
        table = self.to_table()
        series = {}
        for index, name in enumerate(table.columns):
            array = table._storage.try_get_exact_array(index)
            series[name] = pandas.Series(table.column(name), dtype=object) if array is None else array.to_pandas()
        return pandas.DataFrame(series)

    def to_polars(self) -> "polars.DataFrame":
        """Return a `polars.DataFrame` with the column types of `to_arrow()`."""
        return _import_optional_package("polars").DataFrame(self.to_arrow())

    @check_argument_types
    def grid(
        self, count: int = PREVIEW_STRUCTURE_COUNT, legend: str | Iterable[str] | None = None, columns: int = 4
    ) -> StructureGrid:
        """Draw the structures of the first rows as a figure, which a notebook displays and `save` writes.

        Args:
            count: The number of rows to draw.
            legend: The columns or properties to print under each structure.
            columns: The number of structures in each row of the figure.
        """
        table = self.to_table()
        if not table.structure_column:
            raise UsageError(f"The table has no structures. Select a column named {' or '.join(STRUCTURE_COLUMNS)}.")
        check_integer("count", count, 1)
        check_integer("columns", columns, 1)
        if legend is not None:
            legend = [legend] if isinstance(legend, str) else list(legend)
        return get_structure_renderer()(table.head(count), table.structure_column, legend, columns)

    def _repr_html_(self) -> str:
        table = self.to_table()
        text = str(self)
        if len(table) == 1 and not table.structure_column:
            return f"<pre>{html.escape(text)}</pre>"
        summary = text.replace(str(table), "").strip()
        return (f"<pre>{html.escape(summary)}</pre>" if summary else "") + table._repr_html_()

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(repr(self) if isinstance(self, Table) else str(self))


# Not a `Sequence`: polars would read that row by row, and infer the types from the first 100 rows only.
class Table(Result):
    """A read-only table. `pandas.DataFrame(table)`, `polars.DataFrame(table)` and `pyarrow.table(table)` accept it.

    `table[0]` and iteration give rows as dicts, `table["smiles"]` gives a column as a list, and `table[:10]` gives a
    table.
    """

    highlighted_query: "SubstructureQuery | None" = None  # drawings of the table highlight its matches

    def __init__(self, columns: Sequence[str], rows: Iterable[Sequence[Any]] = ()) -> None:
        """Create a table from `rows`, each of which has one value for each name in `columns`."""
        self.columns = list(columns)
        self._storage: RowStorage | ArrowStorage = RowStorage(list(rows))

    @staticmethod
    def from_arrow(arrow_table: "pa.Table", json_columns: Iterable[str] = ()) -> "Table":
        """Wrap `arrow_table` without copying it or creating Python objects for its rows.

        The columns named in `json_columns` hold JSON text, and are decoded when they are read.
        """
        table = Table(arrow_table.column_names)
        table._storage = ArrowStorage(arrow_table, frozenset(map(table._get_column_index, json_columns)))
        return table

    @property
    def structure_column(self) -> str | None:
        """The name of the column that holds SMILES, if there is one."""
        return next((name for name in STRUCTURE_COLUMNS if name in self.columns), None)

    def column(self, name: str) -> list[Any]:
        """Return the values of the column `name`."""
        return self._storage.get_values(self._get_column_index(name))

    def iter_rows(self) -> Iterator[Sequence[Any]]:
        """Yield the values of each row, in the order of `columns`."""
        return self._storage.iter_rows()

    @check_argument_types
    def head(self, count: int = PREVIEW_ROW_COUNT) -> "Table":
        """Return a table of the first `count` rows."""
        return self[:count]

    def spread(self) -> "Table":
        """Return a table with one column for each property instead of `properties`.

        A property that has the name of another column gets the prefix `properties.`.
        """
        if "properties" not in self.columns:
            return self
        values_by_name = {name: self.column(name) for name in self.columns if name != "properties"}
        properties = [row_properties or {} for row_properties in self.column("properties")]
        keys = dict.fromkeys(key for row_properties in properties for key in row_properties)
        names = [*values_by_name, *(f"properties.{key}" if key in values_by_name else key for key in keys)]
        property_columns = ([row_properties.get(key) for row_properties in properties] for key in keys)
        table = Table(names, zip(*values_by_name.values(), *property_columns, strict=True))
        table.highlighted_query = self.highlighted_query
        return table

    def to_table(self) -> "Table":
        """Return this table."""
        return self

    def __len__(self) -> int:
        return len(self._storage)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        return (dict(zip(self.columns, row, strict=True)) for row in self.iter_rows())

    @overload
    def __getitem__(self, key: str) -> list[Any]: ...

    @overload
    def __getitem__(self, key: slice) -> "Table": ...

    @overload
    def __getitem__(self, key: SupportsIndex) -> dict[str, Any]: ...

    def __getitem__(self, key: str | slice | SupportsIndex) -> "list[Any] | Table | dict[str, Any]":
        if isinstance(key, str):
            return self.column(key)
        if isinstance(key, slice):
            table = Table(self.columns)
            table._storage = self._storage.select_rows(key)
            table.highlighted_query = self.highlighted_query
            return table
        try:
            row_index = range(len(self))[key]
        except IndexError:
            raise IndexError(f"Row {key} is out of range for a table of {format_count(len(self), 'row')}.") from None
        except TypeError:
            raise UsageError(f"A table index must be an integer, a slice or a column name, got {key!r:.60}.") from None
        return next(iter(self[row_index : row_index + 1]))

    def __eq__(self, other: object) -> bool:
        """Compare the rows with those of another table, or with a list of dicts."""
        if not isinstance(other, Table | list):
            return NotImplemented
        return len(self) == len(other) and list(self) == list(other)

    def __str__(self) -> str:
        return render_text_table(self._format_columns()) + ("" if self else "\n(no rows)")

    def __repr__(self) -> str:
        if len(self) <= PREVIEW_ROW_COUNT:
            return str(self)
        return f"{self.head()}\n{self._describe_preview(PREVIEW_ROW_COUNT)}"

    def _repr_html_(self) -> str:
        has_structures = self.structure_column is not None and any(self.head().column(self.structure_column))
        row_count = PREVIEW_STRUCTURE_COUNT if has_structures else PREVIEW_ROW_COUNT
        body = render_html_table(self.head(row_count)._format_columns())
        if has_structures:
            body = f"{self.grid(row_count)._repr_html_()}<details><summary>As a table</summary>{body}</details>"
        # These classes stop MathJax from interpreting dollar signs in the values.
        return f'<div class="tex2jax_ignore mathjax_ignore">{body}<p>{self._describe_preview(row_count)}</p></div>'

    def _get_column_index(self, name: str) -> int:
        if name not in self.columns:
            raise NotFoundError.from_known_names("column", name, self.columns, "The table has no columns.")
        return self.columns.index(name)

    def _get_display_columns(self) -> dict[str, list[Any]]:
        """Return the values to print, by column name. A subclass can override this to omit columns."""
        return {name: self.column(name) for name in self.columns}

    def _format_columns(self) -> list[FormattedColumn]:
        return format_columns(self._get_display_columns())

    def _describe_preview(self, preview_row_count: int) -> str:
        total = format_count(len(self), "row")
        return f"The first {preview_row_count} of {total}" if len(self) > preview_row_count else total


def _import_optional_package(name: str) -> ModuleType:
    try:
        return import_module(name)
    except ImportError as error:
        raise UsageError(f"{name} is not installed. Run: pip install {name}") from error
