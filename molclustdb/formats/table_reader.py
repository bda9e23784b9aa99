"""Convert the rows of a table to records. The table may be a text file, a sheet, a Parquet file or a DataFrame."""

from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Any

from molclustdb.errors import InputError
from molclustdb.formats.column_selection import (
    ColumnRequest,
    find_column_index,
    make_unique_column_names,
    rank_structure_name,
    remove_property_prefix,
)
from molclustdb.formats.decimal_marks import detect_decimal_marks
from molclustdb.formats.headers import Row, find_table_start, is_comment
from molclustdb.formats.id_column import (
    IdColumn,
    create_typed_id_formatter,
    prefer_known_ids,
    select_id_column,
    select_id_column_without_header,
)
from molclustdb.formats.molblocks import MOLBLOCK_END, NO_END_LINE_REASON, normalise_line_ends, repair_molblock
from molclustdb.formats.property_table import MatchedIdColumn, PropertySource, select_matching_id_column
from molclustdb.formats.records import Notation, Record, RecordBatch, RecordSource, Scalar
from molclustdb.formats.row_readers import ColumnReader
from molclustdb.formats.smiles_grammar import has_unclosed_block, is_smiles
from molclustdb.formats.streams import MAX_RECORD_CHARS, RECORD_TOO_LONG_REASON, take_sample
from molclustdb.formats.structure_column import NoStructureColumnError, detect_column_notation, select_structure_column
from molclustdb.formats.values import convert_typed_cell, format_cell, format_id, parse_cell

MAX_COLUMNS = 20_000
BLANK_STRUCTURE_REASON = "the structure is blank"


class RejectedRow(list[str]):
    """The cells that could be recovered from a malformed line, with the reason for rejecting its record."""

    def __init__(self, cells: Iterable[str], rejection_reason: str) -> None:
        super().__init__(cells)
        self.rejection_reason = rejection_reason


@dataclass
class _TableLayout:
    """The role of each column, as detected from the sample."""

    column_names: list[str]
    structure_index: int
    notation: Notation
    id_index: int | None
    format_id: Callable[[Any], str]
    decimal_marks: Mapping[str, str] | None  # by column name; None if the cells are typed, so that text stays text
    header: list[str]  # as written in the file, to recognise its repetitions in concatenated files
    may_have_comments: bool  # whether comments and repeated headers can occur between the records
    has_structures: bool = True  # if not, `structure_index` equals `id_index`


def create_table_source(
    source_name: str,
    header: Sequence[Any] | None,
    rows: Iterable[Row],
    request: ColumnRequest,
    *,
    is_typed: bool = False,
    read_columns: ColumnReader | None = None,
) -> RecordSource:
    """Return a source that streams `rows` as records.

    If `header` is None, it is detected among the first rows, and empty rows, titles and comments are skipped.
    Otherwise every row is a record. Columns that `request` does not specify are selected from a sample. With
    `is_typed`, a string cell is text, and is not parsed as a number or a missing value. `read_columns` takes the next
    of `rows` as columns. A table without structures gives a `PropertySource`, if `request` allows that.
    """
    notes: list[str] = []
    is_free_form = header is None
    if header is None:
        remaining_rows: Iterator[Row] = filter(_has_content, rows)
        requested_columns = [column for column in (request.id_column, request.smiles_column) if column]
        header, sample = _read_header_and_sample(source_name, remaining_rows, requested_columns, notes)
    else:
        remaining_rows = iter(rows)
        sample = _take_row_sample(remaining_rows)
    valid_rows = [row for row in sample if not isinstance(row, RejectedRow) and not (is_free_form and is_comment(row))]
    names = _get_column_names(source_name, header, valid_rows)
    columns = [[row[index] if index < len(row) else None for row in valid_rows] for index in range(len(names))]

    def create_property_source(id_column: MatchedIdColumn) -> PropertySource:
        index = id_column.column_index
        value_columns = [column for column in zip(names, columns, strict=True) if column[0] != names[index]]
        marks = None if is_typed else detect_decimal_marks(value_columns, notes)
        layout = _TableLayout(
            names,
            index,
            "smiles",
            index,
            id_column.format_cell,
            marks,
            list(header),
            is_free_form,
            has_structures=False,
        )
        reader = _TableReader(sample, remaining_rows, layout)
        return PropertySource(
            source_name,
            "smiles",
            reader.read_records(notes),
            id_column=names[index],
            notes=notes,
            read_batch=partial(reader.read_batch, read_columns) if read_columns else None,
            column_names=names,
            has_known_ids=id_column.known_count > 0,
        )

    if request.smiles_column is None:
        try:
            structure_index = select_structure_column(source_name, names, columns, has_header=bool(header))
        except NoStructureColumnError:
            if header and (id_column := select_matching_id_column(source_name, names, columns, request, is_typed)):
                return create_property_source(id_column)
            raise
    else:
        structure_index = find_column_index(
            source_name, names, request.smiles_column, "smiles_column", request.column_offset
        )
    notation = detect_column_notation(columns[structure_index])
    id_index: int | None
    if request.id_column is not None:
        id_index = find_column_index(source_name, names, request.id_column, "id_column", request.column_offset)
    elif header:
        id_index = select_id_column(names, columns, columns[structure_index], structure_index)
    else:
        id_index = select_id_column_without_header(columns, structure_index)
    id_formatter = create_typed_id_formatter(columns[id_index]) if is_typed and id_index is not None else format_id
    structures = [
        _read_molblock_cell(cell)[0] if notation == "molblock" else format_cell(cell)
        for cell in columns[structure_index]
    ]
    id_columns = [
        [None] * len(cells) if index == structure_index != id_index else cells for index, cells in enumerate(columns)
    ]
    id_index, id_formatter = prefer_known_ids(
        IdColumn(id_index, id_formatter), names, id_columns, structures, notation, request, notes
    )

    property_columns = [
        (names[index], cells) for index, cells in enumerate(columns) if index not in (structure_index, id_index)
    ]
    decimal_marks = None if is_typed else detect_decimal_marks(property_columns, notes)
    layout = _TableLayout(
        names, structure_index, notation, id_index, id_formatter, decimal_marks, list(header), is_free_form
    )
    reader = _TableReader(sample, remaining_rows, layout)
    return RecordSource(
        source_name,
        notation,
        reader.read_records(notes),
        id_column=None if id_index is None else names[id_index],
        structure_column=names[structure_index],
        notes=notes,
        read_batch=partial(reader.read_batch, read_columns) if read_columns and notation != "molblock" else None,
    )


def _has_content(row: Row) -> bool:
    return any(cell.strip() if isinstance(cell, str) else cell is not None for cell in row)


def _take_row_sample(rows: Iterator[Row]) -> list[Row]:
    return take_sample(
        rows,
        get_size=lambda row: sum(10 + len(str(cell)) for cell in row),
        is_uncounted=lambda row: bool(row) and is_comment(row),
    )


def _read_header_and_sample(
    source_name: str, rows: Iterator[Row], requested_columns: list[str], notes: list[str]
) -> tuple[list[str], list[Row]]:
    """Consume the first `rows`, and return the header (empty if there is none) and a sample of the rows below it."""
    sample = _take_row_sample(rows)
    if not sample:
        raise InputError(f"{source_name} is empty. Check that it was saved in full.")
    header, first_record_index = find_table_start(sample, requested_columns)
    skipped_count = first_record_index if header is None else first_record_index - 1
    if skipped_count:
        notes.append(f"Skipped {skipped_count} title, comment or unit line(s) before the first record.")
    sample = sample[first_record_index:] or _take_row_sample(rows)
    if not sample and header and any(map(rank_structure_name, header)):
        raise InputError(f"{source_name} has a header but no records. Check that it was saved in full.")
    return header or [], sample


def _get_column_names(source_name: str, header: Sequence[Any], sample: list[Row]) -> list[str]:
    """Return unique names from `header`. If it is empty, generate them for the most frequent row length in `sample`."""
    length_counts = Counter(len(row) for row in sample)
    modal_length = max(length_counts, key=lambda length: (length_counts[length], length), default=0)
    if max(modal_length, len(header)) > MAX_COLUMNS:
        raise InputError(f"{source_name} has more than {MAX_COLUMNS:,} columns. Remove those that you do not need.")
    return make_unique_column_names(header, min_column_count=0 if header else max(modal_length, 2))


def _read_molblock_cell(cell: Any) -> tuple[str, str | None]:
    """Return the molblock in `cell`, and the reason to reject it or None. Its leading blank lines are significant."""
    if not format_id(cell):
        return "", BLANK_STRUCTURE_REASON
    molblock, end_line, remainder = normalise_line_ends(str(cell)).partition(MOLBLOCK_END)
    if not end_line:
        return molblock, NO_END_LINE_REASON
    reason = "the cell has several molfiles" if MOLBLOCK_END in remainder else None
    return f"{repair_molblock(molblock)}{MOLBLOCK_END}\n", reason


class _TableReader:
    """Converts the `sample` and the `remaining_rows` of a table to records, one by one or in batches."""

    def __init__(self, sample: list[Row], remaining_rows: Iterator[Row], layout: _TableLayout) -> None:
        self._sample = deque(sample)
        self._remaining_rows = remaining_rows
        self._layout = layout
        other_indices = layout.structure_index, layout.id_index
        names_by_index = {index: name for index, name in enumerate(layout.column_names) if index not in other_indices}
        property_names = set(names_by_index.values())
        self._property_columns = [
            (
                index,
                remove_property_prefix(name, property_names),
                None if layout.decimal_marks is None else layout.decimal_marks[name],
            )
            for index, name in names_by_index.items()
        ]
        self._structure_header = layout.header[layout.structure_index] if layout.header else None
        self._record_count = self._skipped_count = self._unclosed_block_count = 0

    def read_records(self, notes: list[str]) -> Iterator[Record]:
        """Yield a record for each row. At the end, append the counts of skipped and repaired rows to `notes`."""
        sample_rows = (self._sample.popleft() for _ in range(len(self._sample)))
        for row in chain(sample_rows, self._remaining_rows):
            if record := self._create_record(row):
                self._record_count += 1
                yield record
        if self._skipped_count:
            notes.append(f"Skipped {self._skipped_count} comment(s) or repeated header(s) between the records.")
        if self._unclosed_block_count:
            notes.append(f"{self._unclosed_block_count} CXSMILES block(s) lacked a '|', which was added.")

    def read_batch(self, read_columns: ColumnReader) -> RecordBatch | None:
        """Return the records of the rows that `read_columns` takes from `remaining_rows`, if it takes any."""
        from molclustdb.formats.columnar_table import ColumnRoles, create_record_batch

        layout = self._layout
        if self._sample or (columns := read_columns(len(layout.column_names))) is None:
            return None
        roles = ColumnRoles(
            layout.structure_index,
            layout.id_index,
            layout.format_id,
            self._property_columns,
            lambda row: self._create_record(row) if not layout.may_have_comments or _has_content(row) else None,
            layout.may_have_comments,
            self._structure_header if layout.may_have_comments else None,
        )
        batch = create_record_batch(columns, roles, self._record_count + 1)
        self._record_count += len(batch)
        return batch

    def _create_record(self, row: Row) -> Record | None:
        """Convert `row` to the next record, or return None for a comment or a repeated header."""
        layout = self._layout
        column_count = len(layout.column_names)
        reason = row.rejection_reason if type(row) is RejectedRow else None
        if len(row) < column_count:
            row = [*row, *[None] * (column_count - len(row))]
        structure = format_cell(row[layout.structure_index])
        if (
            layout.may_have_comments
            and (structure == self._structure_header or is_comment(row))
            and not is_smiles(structure)
        ):
            self._skipped_count += 1
            return None
        if reason is None and len(row) > column_count and _has_content(row[column_count:]):
            reason = f"the row has {len(row)} cells, not {column_count}; quote values that contain the separator"
        properties: dict[str, Scalar] = {}
        for index, name, decimal_mark in self._property_columns:
            value = convert_typed_cell(row[index]) if decimal_mark is None else parse_cell(row[index], decimal_mark)
            if value is not None:
                properties[name] = value
        if not layout.has_structures:
            structure = ""
        elif len(structure) > MAX_RECORD_CHARS:
            structure = structure[:200]
            reason = RECORD_TOO_LONG_REASON
        elif layout.notation == "molblock":
            structure, molblock_reason = _read_molblock_cell(row[layout.structure_index])
            reason = reason or molblock_reason
        elif " " in structure or not structure.isprintable():
            if has_unclosed_block(structure):
                structure += "|"
                if reason is None:
                    self._unclosed_block_count += 1
            elif not (structure.endswith("|") and structure.split(None, 1)[-1].startswith("|")):
                # RDKit would parse the text after a space as a name, and so read only a part of the structure.
                notation_name = "InChI" if layout.notation == "inchi" else "SMILES"
                reason = reason or f"the {notation_name} has a space or a control character in it"
        elif not structure:
            reason = reason or BLANK_STRUCTURE_REASON
        compound_id = "" if layout.id_index is None else layout.format_id(row[layout.id_index])
        return Record(self._record_count + 1, compound_id or None, structure, properties, reason)
