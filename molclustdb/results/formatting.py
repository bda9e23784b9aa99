"""Formatting of values and tables as aligned text or HTML. Values are always escaped."""

import html
import json
import math
import re
import unicodedata
from collections.abc import Mapping, Sequence
from datetime import datetime
from decimal import Decimal
from typing import Any, NamedTuple

MAX_DECIMALS = 4
# A longer value, such as a peptide's SMILES, overflows its column instead of widening every row.
MAX_COLUMN_WIDTH = 72
# Control characters, line separators, bidirectional overrides, and code points that are invalid in XML.
_CONTROL_CHARACTERS = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


class FormattedColumn(NamedTuple):
    name: str
    cells: list[str]
    is_numeric: bool


def escape_control_characters(text: str) -> str:
    """Replace the control characters in `text` by their escape sequences, so that a terminal prints one plain line."""
    return text if text.isprintable() else _CONTROL_CHARACTERS.sub(lambda match: ascii(match[0])[1:-1], text)


def format_count(count: int, noun: str) -> str:
    """Return `count` followed by `noun`, with a plural "s" unless `count` is 1."""
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def truncate_text(text: str, max_length: int) -> str:
    """Limit `text` to `max_length` characters, the last of which is an ellipsis if any were removed."""
    return text if len(text) <= max_length else text[: max_length - 1] + "…"


def format_cell(value: Any) -> str:
    """Return `value` as one line of text. None becomes the empty string."""
    if isinstance(value, str):
        return escape_control_characters(value)
    if value is None:
        return ""
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, float):
        return _format_floats([value])[0]
    if isinstance(value, datetime):
        return value.isoformat(" ", "seconds")
    if isinstance(value, bytes):
        return "\\x" + value.hex()
    if isinstance(value, dict | list | tuple):
        return escape_control_characters(json.dumps(value, ensure_ascii=False, default=str))
    return escape_control_characters(str(value))


def format_columns(columns: Mapping[str, Sequence[Any]]) -> list[FormattedColumn]:
    """Format the values of `columns`, which maps each column name to its values."""
    formatted_columns = []
    for name, values in columns.items():
        value_types = set(map(type, values)) - {type(None)}
        is_numeric = bool(value_types) and all(map(_is_numeric_type, value_types))
        has_floats = is_numeric and any(issubclass(value_type, float) for value_type in value_types)
        cells = _format_floats(values) if has_floats else list(map(format_cell, values))
        formatted_columns.append(FormattedColumn(escape_control_characters(name), cells, is_numeric))
    return formatted_columns


def render_text_table(columns: Sequence[FormattedColumn]) -> str:
    """Return `columns` as aligned text under a header. Numeric columns are right-aligned."""
    padded_columns = []
    for name, cells, is_numeric in columns:
        texts = [name, *cells]
        text_widths = [_get_display_width(text) for text in texts]
        column_width = max(text_widths[0], min(max(text_widths), MAX_COLUMN_WIDTH))
        paddings = (" " * (column_width - text_width) for text_width in text_widths)
        header, *lines = (
            padding + text if is_numeric else text + padding for padding, text in zip(paddings, texts, strict=True)
        )
        padded_columns.append([header, "-" * column_width, *lines])
    return "\n".join("  ".join(line).rstrip() for line in zip(*padded_columns, strict=True))


def render_html_table(columns: Sequence[FormattedColumn]) -> str:
    """Return `columns` as an HTML table. Numeric columns are right-aligned."""
    alignments = ["right" if column.is_numeric else "left" for column in columns]

    def render_row(tag: str, cells: Sequence[str]) -> str:
        elements = (
            f'<{tag} style="text-align:{alignment}">{html.escape(cell)}</{tag}>'
            for alignment, cell in zip(alignments, cells, strict=True)
        )
        return f"<tr>{''.join(elements)}</tr>"

    header = render_row("th", [column.name for column in columns])
    body = "".join(render_row("td", cells) for cells in zip(*(column.cells for column in columns), strict=True))
    return f"<table><thead>{header}</thead><tbody>{body}</tbody></table>"


def _is_numeric_type(value_type: type) -> bool:
    return value_type is not bool and issubclass(value_type, int | float | Decimal)


def _format_floats(values: Sequence[Any]) -> list[str]:
    """Format `values` with a common number of decimals. Very small and very large ones get 4 significant digits."""

    def is_fixed_point(value: Any) -> bool:
        return math.isfinite(value) and (value == 0 or 0.01 <= abs(value) < 1e15)

    texts = {f"{value:.{MAX_DECIMALS}f}".rstrip("0") for value in values if value is not None and is_fixed_point(value)}
    decimal_count = max((len(text.partition(".")[2]) for text in texts), default=0)

    def format_float(value: Any) -> str:
        return f"{value:.{decimal_count}f}" if is_fixed_point(value) else f"{value:.4g}"

    return ["" if value is None else format_float(value) for value in values]


def _get_display_width(text: str) -> int:
    """Return the number of terminal cells that `text` occupies."""
    if text.isascii():
        return len(text)
    spacing_characters = (character for character in text if not unicodedata.combining(character))
    return sum(2 if unicodedata.east_asian_width(character) in "WF" else 1 for character in spacing_characters)
