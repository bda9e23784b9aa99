"""Write a result table to a file in an export format."""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from molclustdb.db.store import Store
from molclustdb.errors import ConflictError, UsageError
from molclustdb.formats.column_selection import add_property_prefixes
from molclustdb.formats.output_files import OutputFile, check_output_directory, encode_csv_rows, write_atomically
from molclustdb.operations.output_protection import resolve_output
from molclustdb.parameter_names import format_parameter
from molclustdb.results.table import Table

TABLE_FORMATS = ("csv", "tsv", "xlsx", "parquet")
STRUCTURE_FORMATS = ("sdf", "smi")
BATCH_ROWS = 1_000


def resolve_table_output(store: Store, out: str | Path, overwrite: bool, has_structures: bool = False) -> OutputFile:
    """Return `out` as a file that can hold a table. Call it before the computation, so that errors come early.

    `has_structures` allows SDF and SMILES files, for a table that has an id and a SMILES in each row.
    """
    output_file = resolve_output(store, out, overwrite)
    formats = [*TABLE_FORMATS, *(STRUCTURE_FORMATS if has_structures else ())]
    if output_file.format not in formats:
        raise UsageError(
            f"Cannot write this table as {output_file.format}. "
            f"{format_parameter('out')} must end in .{', .'.join(formats[:-1])} or .{formats[-1]}."
        )
    check_output_directory(output_file.path)
    return output_file


def write_result_table(
    output_file: OutputFile, table: Table, id_column: str = "compound", smiles_column: str = "smiles"
) -> None:
    """Write `table` to `output_file` atomically, with a column for each property. Text stays text in a spreadsheet.

    `id_column` and `smiles_column` give the title and the structure of each record of an SDF or SMILES file.
    """
    leading_columns = {"sdf": [id_column, smiles_column], "smi": [smiles_column, id_column]}.get(output_file.format, [])
    if leading_columns and not all(table.column(smiles_column)):
        raise ConflictError("Compounds from an FPS file have no structures. Write the rows to a .csv file.")
    with write_atomically(output_file) as file:
        if output_file.format == "parquet":
            from pyarrow import parquet

            parquet.write_table(table.spread().to_arrow(), file, compression="zstd")
            return
        rows = _generate_escaped_rows(output_file, table, leading_columns)
        header = next(rows)
        batches = iter(lambda: list(islice(rows, BATCH_ROWS)), [])
        if output_file.format == "xlsx":
            from molclustdb.formats.xlsx_writer import write_xlsx

            write_xlsx(file, header, rows, len(table))
        elif output_file.format == "sdf":
            from molclustdb.operations.compounds.export_writer import write_sdf_batches

            write_sdf_batches(file, header, batches, threads=None)
        else:
            file.write(encode_csv_rows([header], output_file.separator))
            for batch in batches:
                file.write(encode_csv_rows(batch, output_file.separator))


def _generate_escaped_rows(output_file: OutputFile, table: Table, leading_columns: list[str]) -> Iterator[list[Any]]:
    """Yield the header, and then the rows of `table` with `leading_columns` first and the properties last."""
    escape_label, escape_property = (escaper.escape for escaper in output_file.text_escapers)
    columns = [name for name in dict.fromkeys([*leading_columns, *table.columns]) if name != "properties"]
    property_keys: dict[str, None] = {}
    if "properties" in table.columns:
        for start in range(0, len(table), BATCH_ROWS):
            for properties in table[start : start + BATCH_ROWS].column("properties"):
                property_keys.update(dict.fromkeys(properties or ()))
    yield list(map(escape_label, columns + add_property_prefixes(list(property_keys), reserved_names=columns)))
    for row in table:
        properties = row.get("properties") or {}
        yield [escape_label(cell) if isinstance(cell, str) else cell for cell in map(row.get, columns)] + [
            escape_property(cell) if isinstance(cell, str) else cell for cell in map(properties.get, property_keys)
        ]
