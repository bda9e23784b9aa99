"""Read Excel and OpenDocument workbooks."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain, repeat
from typing import IO, Any

from python_calamine import CalamineSheet, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from molclustdb.errors import InputError, UsageError
from molclustdb.formats.column_selection import ColumnRequest
from molclustdb.formats.number_formats import has_id_number_format, read_formatted_integers
from molclustdb.formats.property_table import BrokenStructureColumnError, PropertySource
from molclustdb.formats.records import Record, RecordSource
from molclustdb.formats.streams import CorruptFileError, translate_read_errors
from molclustdb.formats.structure_column import AmbiguousStructureColumnError
from molclustdb.formats.table_reader import create_table_source
from molclustdb.formats.values import FormattedInteger


def create_workbook_source(source_name: str, file: IO[bytes], request: ColumnRequest) -> RecordSource:
    """Return a source that streams the sheets of the seekable workbook `file` as records.

    It reads the first visible sheet that has structures, and each later one with the same structure and id columns.
    If no sheet has structures, it reads in the same way those that have ids of the library, if `request` allows that.
    """
    with translate_read_errors(source_name):
        workbook = CalamineWorkbook.from_filelike(file)
        has_id_format = has_id_number_format(file)
    sheets = [sheet for sheet in workbook.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
    notes: list[str] = []
    sheet_errors: list[InputError | UsageError] = []

    def create_sheet_sources(request: ColumnRequest) -> Iterator[tuple[str, RecordSource]]:
        for sheet in sheets:
            if sheet.visible != SheetVisibleEnum.Visible:
                notes.append(f"Skipped the hidden sheet {sheet.name!r}.")
                continue
            with translate_read_errors(source_name):
                cells = workbook.get_sheet_by_name(sheet.name, load_merged_cells=False)
            formatted_rows = read_formatted_integers(file, sheet.name) if has_id_format else iter(())
            column_offset = cells.start[1] if cells.start else 0
            rows = _read_sheet_rows(source_name, cells, column_offset, formatted_rows)
            try:
                source = create_table_source(source_name, None, rows, request._replace(column_offset=column_offset))
            except (CorruptFileError, AmbiguousStructureColumnError, BrokenStructureColumnError):
                raise
            except (InputError, UsageError) as error:
                sheet_errors.append(error)
                notes.append(f"Skipped the sheet {sheet.name!r}, which has no matching table of structures.")
            else:
                yield sheet.name, source

    sheet_sources = create_sheet_sources(request._replace(find_known_ids=None))
    first_sheet = next(sheet_sources, None)
    if first_sheet is None and request.find_known_ids:
        notes.clear()
        sheet_errors.clear()
        sheet_sources = iter(sorted(create_sheet_sources(request), key=lambda sheet: not _has_known_ids(sheet[1])))
        first_sheet = next(sheet_sources, None)
    if first_sheet is None:
        if not sheet_errors:
            raise InputError(f"{source_name} has no visible sheet. Unhide one.")
        raise max(sheet_errors, key=lambda error: len(str(error)))  # the longest message lists the most columns
    _, first_source = first_sheet

    def read_records() -> Iterator[Record]:
        record_number = 0
        for sheet_name, source in chain([first_sheet], sheet_sources):
            if _get_column_roles(source) != _get_column_roles(first_source):
                notes.append(
                    f"Skipped the sheet {sheet_name!r}, which has different columns. Save it as a file to import it."
                )
                continue
            offset = record_number
            for record_number, record in enumerate(source.records, offset + 1):
                yield record._replace(number=record_number) if offset else record
            notes.extend(source.notes)
            if len(sheets) > 1:
                notes.append(f"Read {record_number - offset} record(s) from the sheet {sheet_name!r}.")

    return replace(first_source, records=read_records(), notes=notes)


def _has_known_ids(source: RecordSource) -> bool:
    return isinstance(source, PropertySource) and source.has_known_ids


def _get_column_roles(source: RecordSource) -> tuple[str | None, str | None, str]:
    return source.id_column, source.structure_column, source.notation


def _read_sheet_rows(
    source_name: str, sheet: CalamineSheet, column_offset: int, formatted_rows: Iterator[dict[int, FormattedInteger]]
) -> Iterator[list[Any]]:
    """Yield the rows of `sheet`, from row 1 and from the 0-based column `column_offset`, its first that is in use.

    A workbook stores all numbers as floats, so restore the integers, and take those of `formatted_rows` from there.
    """
    with translate_read_errors(source_name):
        if not sheet.height:
            return
        for row, formatted_integers in zip(sheet.iter_rows(), chain(formatted_rows, repeat({})), strict=False):
            cells: list[Any] = [
                int(cell) if type(cell) is float and cell.is_integer() and abs(cell) < 1e15 else cell for cell in row
            ]
            for column_index, number in formatted_integers.items():
                cells[column_index - column_offset] = number
            yield cells
