"""Read and write Parquet files in batches."""

import json
from collections.abc import Collection, Iterable, Iterator
from typing import IO, Any

import pyarrow as pa
from pyarrow import compute, csv
from pyarrow.parquet import ParquetFile, ParquetWriter

from molclustdb.formats.arrow_cells import convert_arrow_column
from molclustdb.formats.column_selection import ColumnRequest
from molclustdb.formats.records import RecordSource
from molclustdb.formats.row_readers import BatchRowReader, Cells
from molclustdb.formats.streams import translate_read_errors
from molclustdb.formats.table_reader import create_table_source
from molclustdb.formats.values import parse_cell, unescape_text

BATCH_ROWS = 4096
ROW_GROUP_BYTES = 16 << 20  # measured as CSV

# The file metadata that maps each string column which also holds numbers or booleans to the indices of the rows
# in which text such as `12` really is text.
_MIXED_COLUMNS_KEY = b"molclustdb.mixed_columns"
_ARROW_TYPES = {"text": pa.string(), "integer": pa.int64(), "float": pa.float64(), "boolean": pa.bool_()}


def create_parquet_source(source_name: str, file: IO[bytes], request: ColumnRequest) -> RecordSource:
    """Return a source that streams the rows of the seekable Parquet `file` as records. Nested columns are skipped."""
    with translate_read_errors(source_name):
        parquet_file = ParquetFile(file, buffer_size=1 << 20, pre_buffer=False)
        fields = list(parquet_file.schema_arrow)
        nested_names = [field.name for field in fields if pa.types.is_nested(field.type)]
        scalar_names = [field.name for field in fields if field.name not in nested_names]
        mixed_columns = json.loads((parquet_file.metadata.metadata or {}).get(_MIXED_COLUMNS_KEY, "{}"))
        text_rows_by_column = {
            scalar_names.index(name): set(rows) for name, rows in mixed_columns.items() if name in scalar_names
        }

    def read_batches() -> Iterator[list[Cells]]:
        selected_names = scalar_names if nested_names else None
        first_row_index = 0
        with translate_read_errors(source_name):
            for batch in parquet_file.iter_batches(BATCH_ROWS, columns=selected_names, use_threads=False):
                batch.validate(full=True)
                columns = batch.columns
                for index, text_rows in text_rows_by_column.items():
                    columns[index] = [
                        cell if row_index in text_rows else parse_cell(cell)
                        for row_index, cell in enumerate(convert_arrow_column(columns[index]), first_row_index)
                    ]
                first_row_index += len(batch)
                yield columns

    def convert_to_rows(columns: list[Cells]) -> Iterator[tuple[Any, ...]]:
        with translate_read_errors(source_name):
            lists = [cells if isinstance(cells, list) else convert_arrow_column(cells) for cells in columns]
        return zip(*lists, strict=True)

    rows = BatchRowReader(read_batches(), convert_to_rows, list)
    source = create_table_source(
        source_name, scalar_names, rows, request, is_typed=True, read_columns=rows.read_columns
    )
    if source.read_batch is not None:
        source.read_batch = translate_read_errors(source_name)(source.read_batch)
    if nested_names:
        source.notes.append(
            f"Skipped columns of lists or structs, because properties are scalars: {', '.join(nested_names)}."
        )
    return source


def write_parquet(
    file: IO[bytes], column_types: dict[str, str], mixed_names: Collection[str], csv_blocks: Iterable[bytes | bytearray]
) -> None:
    """Write `csv_blocks`, each of which has complete CSV rows and no header, to `file` as Parquet.

    `column_types` maps each column name, in order, to "text", "integer", "float" or "boolean". The text columns
    `mixed_names` also hold numbers or booleans. The apostrophes with which `csv_blocks` escape text are removed.
    """
    schema = pa.schema({name: _ARROW_TYPES[column_type] for name, column_type in column_types.items()})
    parse_options = csv.ParseOptions(newlines_in_values=True)
    convert_options = csv.ConvertOptions(column_types=schema, null_values=[""], strings_can_be_null=True)
    dictionary_columns = [
        name
        for name, column_type in column_types.items()
        if column_type != "float" and name not in ("compound", "smiles")
    ]
    with ParquetWriter(file, schema, compression="zstd", use_dictionary=dictionary_columns) as writer:
        pending_tables = []
        pending_byte_count = row_count = 0
        text_rows_by_name: dict[str, list[int]] = {name: [] for name in mixed_names}
        for block in csv_blocks:
            read_options = csv.ReadOptions(column_names=schema.names, block_size=len(block) + 1, use_threads=False)
            table = csv.read_csv(pa.py_buffer(block), read_options, parse_options, convert_options)
            pending_tables.append(_unescape_table(table, row_count, text_rows_by_name))
            row_count += len(table)
            pending_byte_count += len(block)
            if pending_byte_count > ROW_GROUP_BYTES:
                writer.write_table(pa.concat_tables(pending_tables))
                pending_tables.clear()
                pending_byte_count = 0
        if pending_tables:
            writer.write_table(pa.concat_tables(pending_tables))
        if text_rows_by_name:
            writer.add_key_value_metadata({_MIXED_COLUMNS_KEY: json.dumps(text_rows_by_name)})


def _unescape_table(table: Any, first_row_index: int, text_rows_by_name: dict[str, list[int]]) -> Any:
    """Return `table` with its text unescaped, and add the indices of the escaped rows to `text_rows_by_name`."""
    for index, (name, column) in enumerate(zip(table.column_names, table.columns, strict=True)):
        if pa.types.is_string(column.type) and compute.any(compute.starts_with(column, "'")).as_py():
            cells = column.to_pylist()
            if name in text_rows_by_name:
                text_rows_by_name[name] += [
                    row_index for row_index, cell in enumerate(cells, first_row_index) if cell and cell[0] == "'"
                ]
            table = table.set_column(
                index, name, pa.array([cell and unescape_text(cell) for cell in cells], pa.string())
            )
    return table
