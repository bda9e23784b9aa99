"""Convert Python objects to records: tables, DataFrames, dicts, (id, SMILES) pairs, SMILES and RDKit molecules."""

import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import chain
from typing import Any

from molclustdb.errors import InputError, UsageError
from molclustdb.formats.column_selection import ColumnRequest, KnownIdCallback, add_property_prefixes
from molclustdb.formats.records import Record, RecordSource
from molclustdb.formats.row_readers import BatchRowReader, Cells
from molclustdb.formats.table_reader import create_table_source
from molclustdb.formats.values import format_cell, parse_cell
from molclustdb.results.table import Table

SOURCE_NAME = "python"

_ACCEPTED_TYPES_ADVICE = "Pass a table, a DataFrame, (id, SMILES) pairs, SMILES or RDKit molecules."
_BATCH_ROWS = 10_000
_ID_COLUMNS_BY_STRUCTURE_COLUMN = {"smiles": "compound", "medoid_smiles": "medoid"}  # in a `Table`

_HeaderAndRows = tuple[Sequence[Any], Iterable[Sequence[Any]]]


class _ConversionFailure(str):
    """Replaces an RDKit molecule that cannot be converted to SMILES. Its text is the reason."""


def create_python_source(
    compounds: Any,
    id_column: str | None,
    smiles_column: str | None,
    select_known_ids: KnownIdCallback | None = None,
    find_known_ids: Callable[[set[str]], set[str] | None] | None = None,
) -> RecordSource:
    """Return a source that streams `compounds` as records.

    `compounds` is a `Table` or a result with `to_table`, a pyarrow table, a pandas or polars DataFrame, a mapping
    from id to structure, one structure, or an iterable of row dicts, (id, structure) pairs or structures.
    `id_column` and `smiles_column` override the column selection of a table. For RDKit molecules, `id_column` names
    the property that has the id. The two callbacks are those of a `ColumnRequest`.
    """
    request = ColumnRequest(id_column, smiles_column, select_known_ids, find_known_ids=find_known_ids)
    if hasattr(type(compounds), "to_table"):
        compounds = compounds.to_table()
    if isinstance(compounds, Table):
        header, rows = _read_result_table(compounds)
        smiles_column = smiles_column or compounds.structure_column
        default_id_column = _ID_COLUMNS_BY_STRUCTURE_COLUMN.get(compounds.structure_column or "")
        if id_column is None and default_id_column in compounds.columns:
            id_column = default_id_column
    elif _is_instance(compounds, "pyarrow", "Table") or _is_instance(compounds, "pyarrow", "RecordBatch"):
        header, rows = _read_arrow_table(compounds)
    elif hasattr(compounds, "columns"):
        header, rows = _read_dataframe(compounds)
    else:
        return _create_iterable_source(compounds, request)
    if not len(compounds):
        return RecordSource(SOURCE_NAME, "smiles", iter(()))
    request = request._replace(id_column=id_column, smiles_column=smiles_column)
    return _create_row_source(header, rows, request, is_typed=True)


def _create_row_source(
    header: Sequence[Any], rows: Iterable[Sequence[Any]], request: ColumnRequest, is_typed: bool
) -> RecordSource:
    converted_rows = ([_convert_cell(cell) for cell in row] for row in rows)
    read_columns = rows.read_columns if isinstance(rows, BatchRowReader) else None
    return create_table_source(
        SOURCE_NAME, header, converted_rows, request, is_typed=is_typed, read_columns=read_columns
    )


def _create_iterable_source(compounds: Any, request: ColumnRequest) -> RecordSource:
    """Return a source for the kinds of `compounds` that have no columns."""
    if isinstance(compounds, Mapping) or (_is_instance(compounds, "pandas", "Series") and _has_index_labels(compounds)):
        compounds = compounds.items()
    elif isinstance(compounds, str) or _is_molecule(compounds):
        compounds = [compounds]
    try:
        items = iter(compounds)
    except TypeError:
        raise _create_unsupported_type_error(compounds) from None
    try:
        first_item = next(items)
    except StopIteration:
        return RecordSource(SOURCE_NAME, "smiles", iter(()))
    if isinstance(first_item, Mapping):
        row_dicts = [first_item, *items]
        header = list(dict.fromkeys(chain.from_iterable(row_dicts)))
        rows = ([row_dict.get(name) for name in header] for row_dict in row_dicts)
        # The dicts of a `csv.DictReader` have only text.
        return _create_row_source(header, rows, request, is_typed=False)
    records = (
        _create_record(number, item, request.id_column) for number, item in enumerate(chain([first_item], items), 1)
    )
    return RecordSource(SOURCE_NAME, "smiles", records)


def _create_unsupported_type_error(compounds: Any) -> UsageError:
    return UsageError(
        f"Cannot read compounds from a value of type {type(compounds).__name__}. {_ACCEPTED_TYPES_ADVICE}"
    )


def _read_result_table(table: Table) -> _HeaderAndRows:
    """Return the header and rows of `table`, with one column for each property."""
    header: Sequence[str] = table.columns
    rows: Iterable[Sequence[Any]] = table.iter_rows()
    if "properties" in header:
        header, rows = _spread_properties(header, rows, table.column("properties"))
    return header, rows


def _read_arrow_table(table: Any) -> _HeaderAndRows:
    """Return the header and rows of `table`, a pyarrow table or record batch."""
    import pyarrow as pa

    from molclustdb.formats.arrow_cells import create_arrow_row_reader

    slices = _slice_rows(pa.table(table))
    rows = create_arrow_row_reader(chain.from_iterable(part.combine_chunks().to_batches() for part in slices))
    header = table.schema.names
    if "properties" in header:
        return _spread_properties(header, rows, table.column(header.index("properties")).to_pylist())
    return header, rows


def _spread_properties(header: Sequence[str], rows: Iterable[Sequence[Any]], properties: list[Any]) -> _HeaderAndRows:
    """Replace the column `properties` of `rows` with one column per key, if its values `properties` are dicts."""
    if not all(isinstance(value, dict | None) for value in properties):
        return header, rows
    index = header.index("properties")
    other_names = [*header[:index], *header[index + 1 :]]
    keys = list(dict.fromkeys(chain.from_iterable(filter(None, properties))))
    spread_rows = ([*row[:index], *row[index + 1 :], *map((row[index] or {}).get, keys)] for row in rows)
    return other_names + add_property_prefixes(keys, other_names), spread_rows


def _read_dataframe(frame: Any) -> _HeaderAndRows:
    """Return the header and rows of a pandas or polars `frame`. A pandas index with labels becomes a column."""
    if _is_instance(frame, "polars", "DataFrame"):
        return frame.columns, BatchRowReader(_slice_rows(frame), type(frame).iter_rows, _convert_polars_columns)
    if not _is_instance(frame, "pandas", "DataFrame"):
        raise _create_unsupported_type_error(frame)
    if _has_index_labels(frame) and set(frame.index.names).isdisjoint(frame.columns):
        is_unnamed_id = frame.index.names == [None] and "id" not in frame.columns
        frame = frame.reset_index(names="id" if is_unnamed_id else None)
    batches = (frame.iloc[start : start + _BATCH_ROWS] for start in range(0, len(frame), _BATCH_ROWS))
    return list(frame.columns), BatchRowReader(batches, _convert_pandas_rows, _convert_pandas_columns)


def _slice_rows(table: Any) -> Iterator[Any]:
    """Split a pyarrow table or a polars DataFrame into batches."""
    return (table.slice(start, _BATCH_ROWS) for start in range(0, len(table), _BATCH_ROWS))


def _replace_missing_values(values: Any) -> Any:
    """Return a pandas DataFrame or Series of objects, with None for each missing value of `values`."""
    return values.astype(object).where(values.notna(), None)


def _convert_pandas_rows(frame: Any) -> Iterator[tuple[Any, ...]]:
    return _replace_missing_values(frame).itertuples(index=False, name=None)


def _convert_pandas_columns(frame: Any) -> list[Cells]:
    """Return each column of `frame` as an Arrow array if it has only numbers, booleans or text, and else as a list."""
    import pyarrow as pa
    from pandas.api.types import infer_dtype

    def convert_column(series: Any) -> Cells:
        if series.dtype.kind in "iufb" or infer_dtype(series) == "string":
            with suppress(UnicodeError, TypeError, pa.ArrowException):
                array = pa.array(series, from_pandas=True)
                array = array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array
                return array.cast(pa.float64()) if pa.types.is_floating(array.type) else array
        return list(map(_convert_cell, _replace_missing_values(series)))

    return [convert_column(series) for _, series in frame.items()]


def _convert_polars_columns(frame: Any) -> list[Cells]:
    """Return each column of `frame` as an Arrow array if it has numbers, booleans or text, and else as a list."""
    import polars as pl

    frame = frame.cast({pl.Float32: pl.Float64})
    arrow_types = pl.Float64, pl.Int64, pl.Int32, pl.Int16, pl.Int8, pl.UInt64, pl.UInt32, pl.Boolean, pl.String
    return [
        series.to_arrow() if series.dtype in arrow_types else list(map(_convert_cell, series.to_list()))
        for series in frame
    ]


def _has_index_labels(frame: Any) -> bool:
    """Return whether the index of `frame`, a pandas DataFrame or Series, has a name or consists of strings."""
    return any(frame.index.names) or frame.index.inferred_type == "string"


def _create_record(number: int, item: Any, id_column: str | None) -> Record:
    """Convert `item`, a structure or an (id, structure) pair, to the record with the 1-based `number`."""
    raw_id = None
    properties = {}
    if not isinstance(item, str) and isinstance(item, Iterable):
        pair = tuple(item)
        if len(pair) != 2:
            raise UsageError(
                f"Item {number} has {len(pair)} parts, not an id and a structure. {_ACCEPTED_TYPES_ADVICE}"
            )
        raw_id, item = pair
    if _is_molecule(item):
        id_property = id_column or "_Name"
        if raw_id is None and item.HasProp(id_property):
            raw_id = item.GetProp(id_property)
        properties = {key: parse_cell(item.GetProp(key)) for key in item.GetPropNames() if key != id_property}
    compound_id = format_cell(_convert_cell(raw_id)) or None
    structure = _convert_cell(item)
    if isinstance(structure, _ConversionFailure):
        rejection_reason = str(structure)
    elif isinstance(structure, str):
        return Record(number, compound_id, str(structure).strip(), properties)
    elif parse_cell(structure) is None:
        rejection_reason = "the structure is missing"
    else:
        rejection_reason = "the structure is neither a SMILES nor a molecule"
    return Record(number, compound_id, "", properties, rejection_reason)


def _convert_cell(value: Any) -> Any:
    """Convert an RDKit molecule to SMILES, `pandas.NA` to None, and a numpy scalar to a Python one."""
    if _is_molecule(value):
        from molclustdb.chem.parsing import convert_molecule_to_smiles

        try:
            return convert_molecule_to_smiles(value)
        except InputError as error:
            return _ConversionFailure(error)
    if _is_instance(value, "pandas.api.typing", "NAType"):
        return None
    return value.item() if _is_instance(value, "numpy", "generic") else value


def _is_molecule(value: Any) -> bool:
    return _is_instance(value, "rdkit.Chem", "Mol")


def _is_instance(value: Any, module_name: str, class_name: str) -> bool:
    """Test `isinstance` without importing `module_name`. If it is not imported, no instance of its class exists."""
    return isinstance(value, getattr(sys.modules.get(module_name), class_name, ()))
