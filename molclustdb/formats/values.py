"""Parse cells into typed values, and escape text with an apostrophe so that it is read back as text."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from datetime import date, time
from decimal import Decimal
from typing import Any, NamedTuple

from molclustdb.formats.records import Scalar

MAX_INTEGER_DIGITS = 18  # a longer digit string is a barcode, and may overflow a 64-bit integer
# The decimal mark of a column of numbers such as 257.330, in a file whose other columns use a decimal comma.
AMBIGUOUS_DECIMAL_MARK = "?"

KEYWORD_VALUES: dict[str, bool | None] = {
    **dict.fromkeys(["true", "True", "TRUE"], True),
    **dict.fromkeys(["false", "False", "FALSE"], False),
    **dict.fromkeys(["NaN", "nan", "null", "NULL", "NA", "N/A", "n/a", "None", "<NA>"]),
    **dict.fromkeys(["#N/A", "#DIV/0!", "#VALUE!", "#NUM!", "#REF!", "#NAME?", "#NULL!"]),  # spreadsheet errors
}
# In an id column, these also stand for a missing value. `Na` and `Nd` are elements.
MISSING_ID_MARKERS = frozenset(
    [keyword for keyword, value in KEYWORD_VALUES.items() if value is None]
    + ["-", "--", "---", "–", "—", "?", ".", "na", "N/a", "n.a.", "N.A.", "ND", "n.d.", "N.D.", "n/d", "N/D", "NAN"]
    + ["none", "NONE", "Null", "(null)", "\\N", "unknown", "Unknown", "UNKNOWN", "TBD", "tbd", "missing", "Missing"]
    + ["not available", "Not available", "Not Available"]
)
_UNKNOWN_DECIMAL_MARKS: Mapping[str, str] = defaultdict(str)

# These patterns must mean the same in Python and PostgreSQL. 007 and 1E5 are text; 1e5, 1E+05 and 1.0E5 are numbers.
INTEGER_PATTERN = f"(?:0|[1-9][0-9]{{0,{MAX_INTEGER_DIGITS - 1}}})"
_NUMBER = (
    rf"[-−+]?(?:(?:{INTEGER_PATTERN}\.[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?"
    rf"|{INTEGER_PATTERN}(?:e[-+]?[0-9]+|E[-+][0-9]+)?)"
)
_POINT_THOUSANDS = r"[-−+]?[1-9][0-9]{0,2}(?:\.[0-9]{3})+(?:,[0-9]+)?"  # 1.250,5
_COMMA_THOUSANDS = r"[-−+]?[1-9][0-9]{0,2}(?:,[0-9]{3})+(?:\.[0-9]+)?"  # 1,250.5
# 3 400, 1 250,5 or 1'250.5
_SPACE_THOUSANDS = "[-−+]?[1-9][0-9]{0,2}(?:[ \u00a0\u2009\u202f'\u2019][0-9]{3}){1,5}(?:[.,][0-9]+)?"
_DECIMAL_COMMA = rf"[-−+]?{INTEGER_PATTERN},[0-9]+(?:[eE][-+]?[0-9]+)?"  # 6,9
_KEYWORD = "|".join(KEYWORD_VALUES).replace("?", "[?]")
_FORMULA_START = r"[-=+@\t\r]"
_NON_TEXT = f"(?:{_NUMBER}|{_POINT_THOUSANDS}|{_COMMA_THOUSANDS}|{_SPACE_THOUSANDS}|{_DECIMAL_COMMA}|{_KEYWORD})$"
_MISSING_ID = f"(?:{'|'.join(map(re.escape, sorted(MISSING_ID_MARKERS)))})$"
_QUOTED_OPERATOR = "'[-=+<>~/]{1,3}'$"  # ChEMBL writes the relation of a value as '='
_ESCAPED_TEXT = f"(?!{_QUOTED_OPERATOR})'+(?:{_FORMULA_START}|{_NON_TEXT}|{_MISSING_ID})"

is_number = re.compile(_NUMBER).fullmatch
has_point_thousands = re.compile(_POINT_THOUSANDS).fullmatch
has_comma_thousands = re.compile(_COMMA_THOUSANDS).fullmatch
has_space_thousands = re.compile(_SPACE_THOUSANDS).fullmatch
has_decimal_comma = re.compile(_DECIMAL_COMMA).fullmatch
_is_plain_decimal = re.compile(rf"-?{INTEGER_PATTERN}\.[0-9]{{1,40}}").fullmatch  # cannot underflow
_is_escaped = re.compile(_ESCAPED_TEXT).match


class FormattedInteger(int):
    """An integer of a workbook whose number format shows it as `text`, such as `000123`."""

    text: str

    def __new__(cls, number: int, text: str) -> "FormattedInteger":
        instance = super().__new__(cls, number)
        instance.text = text
        return instance


class TextEscaper(NamedTuple):
    """Prefixes text that matches `pattern` with an apostrophe, which `unescape_text` removes."""

    pattern: str
    first_characters: str  # every character that a match can start with, as a fast pre-filter

    def escape(self, text: str) -> str:
        """Return `text`, with a leading apostrophe if it needs one."""
        return "'" + text if text[:1] in self.first_characters and re.match(self.pattern, text) else text


def create_text_escaper(*, escape_formulas: bool, escape_literals: bool) -> TextEscaper:
    """Build an escaper. It always escapes text from which `unescape_text` would remove an apostrophe.

    `escape_formulas` adds text that a spreadsheet would evaluate. `escape_literals` adds text that `parse_cell` would
    convert to a number, a boolean or None. Without it, text that `format_id` would take for a missing id is added.
    """
    patterns = [_ESCAPED_TEXT]
    first_characters = {"'"}
    if escape_formulas:
        patterns.append(_FORMULA_START)
        first_characters.update("-=+@\t\r")
    if escape_literals:
        patterns.append(_NON_TEXT)
        first_characters.update("-−+.0123456789", (keyword[0] for keyword in KEYWORD_VALUES))
    else:
        patterns.append(_MISSING_ID)
        first_characters.update(marker[0] for marker in MISSING_ID_MARKERS)
    return TextEscaper(f"^(?:{'|'.join(patterns)})", "".join(sorted(first_characters)))


def unescape_text(text: str) -> str:
    """Remove the apostrophe that a `TextEscaper` adds. Return other `text` unchanged."""
    return text[1:] if text[:1] == "'" and _is_escaped(text) else text


def format_cell(cell: Any) -> str:
    """Return `cell` as stripped text for an id or a name, or "" if it is missing.

    The float 12.0 becomes "12", because spreadsheets and DataFrames store numeric ids as floats.
    """
    if isinstance(cell, str):
        return cell.strip()
    if isinstance(cell, FormattedInteger):
        return cell.text
    value = parse_cell(cell)
    if value is None:
        return ""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def is_missing_marker(text: str) -> bool:
    """Return whether `text`, in a column of ids or structures, stands for a missing value."""
    return text in MISSING_ID_MARKERS


def format_id(cell: Any) -> str:
    """Return the id in the untyped `cell`, or "" if it is blank or a marker such as `NA`."""
    text = format_cell(cell)
    return "" if text in MISSING_ID_MARKERS else unescape_text(text)


def format_literal_id(cell: Any) -> str:
    """Return the id in `cell`, with no regard to missing-value markers and number formats."""
    return unescape_text(format_cell(int(cell) if isinstance(cell, FormattedInteger) else cell))


def parse_cell(cell: Any, decimal_mark: str = "") -> Scalar:
    """Return the typed value of `cell`, or None if it is missing.

    `decimal_mark` is that of the column: ".", ",", `AMBIGUOUS_DECIMAL_MARK`, or "" if it is unknown.
    """
    if not isinstance(cell, str):
        return convert_typed_cell(cell)
    text = cell.strip()
    if not text:
        return None
    if text.isdigit() and len(text) <= MAX_INTEGER_DIGITS and text.isascii() and (text[0] != "0" or text == "0"):
        return int(text)
    if text[0] not in "0123456789-+.−":
        return KEYWORD_VALUES[text] if text in KEYWORD_VALUES else unescape_text(text)
    if decimal_mark in ("", ".") and _is_plain_decimal(text):
        return float(text)
    number_text = "-" + text[1:] if text[0] == "−" else text
    if decimal_mark == "," and (has_point_thousands(number_text) or has_decimal_comma(number_text)):
        number_text = number_text.replace(".", "").replace(",", ".")
    elif decimal_mark == "." and "," in number_text and has_comma_thousands(number_text):
        number_text = number_text.replace(",", "")
    elif decimal_mark == AMBIGUOUS_DECIMAL_MARK and has_point_thousands(number_text):
        return text
    if not is_number(number_text):
        if not has_space_thousands(number_text):
            return text
        number_text = re.sub("[^-0-9.]", "", number_text.replace(",", "."))
    if number_text.lstrip("-+").isdigit():
        return int(number_text)
    number = float(number_text)
    # A number that underflows (1e-999) or overflows (1e999) stays text.
    if not number:
        significant_digits = number_text.lower().partition("e")[0].strip("-+0.")
        return text if significant_digits else number
    return number if math.isfinite(number) else text


def parse_properties(
    named_cells: Iterable[tuple[str, Any]], decimal_marks: Mapping[str, str] = _UNKNOWN_DECIMAL_MARKS
) -> dict[str, Scalar]:
    """Parse each (name, cell) pair of `named_cells` with `decimal_marks[name]`, and omit missing values."""
    return {name: value for name, cell in named_cells if (value := parse_cell(cell, decimal_marks[name])) is not None}


def convert_typed_cell(cell: Any) -> Scalar:
    """Convert `cell` of a workbook, a Parquet file, JSON or a DataFrame to a JSON scalar. Text stays text."""
    if isinstance(cell, str):
        return str(cell).strip() or None
    if cell is None or isinstance(cell, bool):
        return cell
    if isinstance(cell, int):
        return int(cell) if abs(cell) < 10**MAX_INTEGER_DIGITS else str(cell)
    if isinstance(cell, float):
        if math.isfinite(cell):
            return float(cell)
        return None if math.isnan(cell) else str(cell)
    if isinstance(cell, Decimal):
        return parse_cell(str(cell))
    if isinstance(cell, date | time):
        return cell.isoformat() if cell == cell else None  # pandas.NaT is a date that is not equal to itself
    if isinstance(cell, bytes):
        return cell.hex() or None
    if getattr(cell, "shape", None) == ():  # a numpy scalar
        return convert_typed_cell(cell.item())
    return None if type(cell).__name__ == "NAType" else str(cell)
