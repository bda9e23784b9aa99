"""Write Excel workbooks row by row, in constant memory."""

import io
import tempfile
from collections.abc import Iterable, Sequence
from itertools import chain
from typing import IO, Any

from xlsxwriter import Workbook
from xlsxwriter.exceptions import FileCreateError

from molclustdb.errors import InputError

MAX_ROWS = 1_048_575  # excluding the header
MAX_COLUMNS = 16_384
MAX_CELL_CHARS = 32_767
IMAGE_SCALE = 0.5
IMAGE_CELL_WIDTH, IMAGE_CELL_HEIGHT = 224, 164  # in pixels; they fit an image of 440 by 320 at `IMAGE_SCALE`


class _FullPrecisionFloat(float):
    """A float that ignores format specifications. XlsxWriter asks for 16 digits, but a round trip can need 17."""

    def __format__(self, format_spec: str) -> str:
        return repr(float(self))


def write_xlsx(
    file: IO[bytes],
    header: Sequence[str],
    rows: Iterable[Sequence[Any]],
    row_count: int,
    image_column_index: int | None = None,
) -> None:
    """Write `header` and `rows` to `file` as one sheet. `row_count` is the number of `rows`.

    A `bytes` cell in the column `image_column_index` is a PNG image. Raise `InputError` if the table or one of its
    cells exceeds a limit of Excel.
    """
    if row_count > MAX_ROWS or len(header) > MAX_COLUMNS:
        raise InputError(
            f"A sheet is limited to {MAX_ROWS:,} rows and {MAX_COLUMNS:,} columns, "
            f"got {row_count:,} and {len(header):,}. Export to CSV or Parquet."
        )
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as temporary_directory:
        options = {"constant_memory": True, "tmpdir": temporary_directory, "use_zip64": row_count > 100_000}
        workbook = Workbook(file, options)
        sheet = workbook.add_worksheet("compounds")
        sheet.freeze_panes(1, 1)
        sheet.autofilter(0, 0, row_count, len(header) - 1)
        for column_index, name in enumerate(header):
            width = 50 if name == "smiles" else min(max(len(name) + 4, 16), 40)
            sheet.set_column(column_index, column_index, width)
        if image_column_index is not None:
            sheet.set_column_pixels(image_column_index, image_column_index, IMAGE_CELL_WIDTH)
        for row_index, row in enumerate(chain([header], rows)):
            for column_index, value in enumerate(row):
                if isinstance(value, str) and len(value) > MAX_CELL_CHARS:
                    raise InputError(
                        f"{header[column_index][:60]!r} of {row[0][:60]!r} exceeds the limit of "
                        f"{MAX_CELL_CHARS:,} characters per cell. Export to CSV or Parquet."
                    )
                if isinstance(value, bytes) and column_index == image_column_index:
                    _insert_image(sheet, row_index, column_index, value)
                elif value is not None:
                    _write_cell(sheet, row_index, column_index, value)
        try:
            workbook.close()
        except FileCreateError as error:
            raise error.args[0] from error  # the underlying OSError


def _insert_image(sheet: Any, row_index: int, column_index: int, png: bytes) -> None:
    """Anchor `png` inside its cell, so that it follows its row when the sheet is sorted or filtered."""
    sheet.set_row_pixels(row_index, IMAGE_CELL_HEIGHT)
    options = {"x_scale": IMAGE_SCALE, "y_scale": IMAGE_SCALE, "x_offset": 1, "y_offset": 1, "object_position": 1}
    sheet.insert_image(row_index, column_index, "structure.png", options | {"image_data": io.BytesIO(png)})


def _write_cell(sheet: Any, row_index: int, column_index: int, value: Any) -> None:
    """Write `value` with an explicit cell type, so that text never becomes a formula or a number."""
    if isinstance(value, bool):
        sheet.write_boolean(row_index, column_index, value)
    elif isinstance(value, float):
        sheet.write_number(row_index, column_index, _FullPrecisionFloat(value))
    elif isinstance(value, int) and abs(value) < 10**15:  # Excel keeps 15 significant digits
        sheet.write_number(row_index, column_index, value)
    elif (text := str(value)).startswith("<r>") and text.endswith("</r>"):
        # `write_string` would treat this text as rich-text markup, and write it unescaped.
        sheet.write_rich_string(row_index, column_index, text[0], text[1], text[2:])
    else:
        sheet.write_string(row_index, column_index, text)
