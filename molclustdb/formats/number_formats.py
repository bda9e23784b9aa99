"""Apply the xlsx number formats that show an integer as an id, such as `000000` and `"CPD-"0000`."""

import io
import re
import zipfile
from collections.abc import Iterator
from html import unescape
from typing import IO, Any

from molclustdb.formats.values import FormattedInteger

_MAX_STYLES_BYTES = 1 << 20  # the number formats come first
_FORMAT_TOKEN = re.compile(r'"([^"]*)"|\\(.)|([-_/ ])|(0)')


def has_id_number_format(file: IO[bytes]) -> bool:
    """Return whether the seekable workbook `file` is an xlsx file that defines a format for ids."""
    if not zipfile.is_zipfile(file):
        return False
    with zipfile.ZipFile(file) as archive:
        if "xl/styles.xml" not in archive.namelist():
            return False
        with archive.open("xl/styles.xml") as styles_file:
            styles = styles_file.read(_MAX_STYLES_BYTES).decode(errors="replace")
    return any(format_integer(1, unescape(code)) for code in re.findall('formatCode="([^"]*)"', styles))


def format_integer(number: int, format_code: str) -> str | None:
    """Return `number` as `format_code` shows it, or None unless the format pads it or puts letters before it."""
    tokens = list(_FORMAT_TOKEN.finditer(format_code))
    digit_indices = [index for index, token in enumerate(tokens) if token[4]]
    if number < 0 or not digit_indices or "".join(token[0] for token in tokens) != format_code:
        return None
    parts = [token[1] or token[2] or token[3] or "" for token in tokens]
    if len(digit_indices) == 1 and not any(map(str.isalpha, "".join(parts[: digit_indices[0]]))):
        return None
    digits = str(number).zfill(len(digit_indices))
    first_length = len(digits) - len(digit_indices) + 1  # the first placeholder takes the excess digits
    for index, text in zip(digit_indices, [digits[:first_length], *digits[first_length:]], strict=True):
        parts[index] = text
    return "".join(parts).strip()


def read_formatted_integers(file: IO[bytes], sheet_name: str) -> Iterator[dict[int, FormattedInteger]]:
    """Yield, for each row of the sheet from row 1, its integers that have an id format, by 0-based column index."""
    from openpyxl import load_workbook  # calamine is much faster, but does not report number formats

    file.seek(0)
    workbook = load_workbook(io.BytesIO(file.read()), read_only=True, data_only=True)
    sheet: Any = workbook[sheet_name]
    sheet.reset_dimensions()  # some writers declare a wrong range
    for row in sheet.iter_rows():
        yield {
            cell.column - 1: FormattedInteger(cell.value, text)
            for cell in row
            if type(cell.value) is int and (text := format_integer(cell.value, cell.number_format))
        }
