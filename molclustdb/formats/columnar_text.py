"""Split a block of lines into Arrow columns. A block that only the row-wise readers can split is declined."""

import re
from collections.abc import Callable

import pyarrow as pa
from pyarrow import csv

from molclustdb.formats.row_readers import Cells

_TOKEN = r"[!#-{}~]++"  # printable ASCII, other than the space, the quote and the bar of a CXSMILES block


def split_delimited_block(text: str, separator: str, column_count: int) -> list[Cells] | None:
    """Split `text`, unless a quote is irregular, a cell spans lines, or a CXSMILES block may contain `separator`."""
    if separator in ",;" and " |" in text:
        return None
    boundary = f"\n{re.escape(separator)}"
    quoted_cell = f'"(?<![^{boundary}]")[^"\n]*+"(?:"[^"\n]*+")*(?=[{boundary}])'
    if '"' in text and '"' in re.sub(quoted_cell, "", text):
        return None
    return split_block(text, separator, column_count, quote_char='"')


def split_whitespace_block(text: str, split_line: Callable[[str], list[str]], column_count: int) -> list[Cells] | None:
    """Split `text` if its lines have equal numbers of plain tokens, each of which `split_line` takes for one cell."""
    text = text.replace("\t", " ")
    first_line = text[: text.index("\n")]
    tokens = first_line.split()
    if not 0 < len(tokens) <= column_count or split_line(first_line) != tokens:
        return None
    if not re.fullmatch(rf"(?:(?![#!]){_TOKEN}(?: {_TOKEN}){{{len(tokens) - 1}}}+\n|\n)*+", text):
        return None
    return split_block(text, " ", column_count)


def split_block(text: str, separator: str, column_count: int, quote_char: str | bool = False) -> list[Cells] | None:
    """Return `column_count` string columns, if all lines of `text` have one number of cells that is not greater.

    Empty lines are skipped, and missing columns are null.
    """
    if text.startswith("\ufeff"):  # Arrow would remove it as a byte order mark
        return None
    data = text.encode()
    try:
        table = csv.read_csv(
            pa.py_buffer(data),
            csv.ReadOptions(use_threads=False, block_size=len(data) + 1, autogenerate_column_names=True),
            csv.ParseOptions(delimiter=separator, quote_char=quote_char),
            csv.ConvertOptions(column_types={f"f{index}": pa.string() for index in range(column_count)}),
        )
    except pa.ArrowInvalid:
        return None
    if table.num_columns > column_count:
        return None
    missing_columns = [pa.nulls(len(table), pa.string())] * (column_count - table.num_columns)
    return [column.combine_chunks() for column in table.columns] + missing_columns
