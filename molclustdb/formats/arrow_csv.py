"""Encode Arrow columns as CSV rows, in the same bytes as PostgreSQL's COPY writes."""

import re
from collections.abc import Iterable

import pyarrow as pa
import pyarrow.compute as pc

from molclustdb.formats.values import TextEscaper

_NEGATIVE_LOOKAHEAD = re.compile(r"\(\?![^()]*\)")


def escape_text_array(cells: pa.Array, escaper: TextEscaper) -> pa.Array:
    """Return `escaper.escape` of each of the string `cells`."""
    if not _contains_any(cells, escaper.first_characters):
        return cells
    # Arrow supports no negative lookahead. Without it the pattern matches a superset, which Python then tests.
    is_candidate = pc.match_substring_regex(cells, _NEGATIVE_LOOKAHEAD.sub("", escaper.pattern))
    escaped_cells = pa.array(map(escaper.escape, cells.filter(is_candidate).to_pylist()), pa.string())
    return pc.replace_with_mask(cells, is_candidate, escaped_cells)


def encode_csv_columns(columns: Iterable[pa.Array], separator: str) -> bytes:
    """Return one UTF-8 line for each row of `columns`, with `separator` between the cells. A null is an empty cell.

    pyarrow's own writer quotes either all strings or none.
    """
    cell_columns = [_format_cells(column, separator).fill_null("") for column in columns]
    lines = pc.binary_join_element_wise(*cell_columns, separator)
    return pc.binary_join(pa.ListArray.from_arrays([0, len(lines)], lines), "\n")[0].as_buffer().to_pybytes() + b"\n"


def _format_cells(column: pa.Array, separator: str) -> pa.Array:
    """Return `column` as strings, quoted where they contain `separator`, a quote or a line break."""
    if not pa.types.is_string(column.type):
        return column.cast(pa.string())
    special_characters = separator + '"\r\n'
    if not _contains_any(column, special_characters):
        return column
    quoted_cells = pc.binary_join_element_wise('"', pc.replace_substring(column, '"', '""'), '"', "")
    return pc.if_else(pc.match_substring_regex(column, f"[{special_characters}]"), quoted_cells, column)


def _contains_any(cells: pa.Array, characters: str) -> bool:
    """Return whether the data buffer of `cells` has one of `characters`. This is much faster than a test per cell."""
    data = bytes(cells.buffers()[2] or b"")
    return any(character.encode() in data for character in characters)
