"""Find the header, if there is one, and the first record of a table that may start with titles and comments."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

from molclustdb.formats.column_selection import IdRank, StructureRank, rank_id_name, rank_structure_name
from molclustdb.formats.smiles_grammar import has_only_smiles_tokens, is_smiles
from molclustdb.formats.structure_column import are_trivial_molecules, detect_notation, is_structure
from molclustdb.formats.values import format_cell

Row = Sequence[Any]
COMMENT_MARKERS = ("#", "!")
_PUBCHEM_METADATA_PREFIX = "RESULT_"


class TableStart(NamedTuple):
    """The header of a table, or None if it has none, and the row index of its first record."""

    header: list[str] | None
    first_record_index: int


def is_comment(row: Row) -> bool:
    """Return whether `row` starts with a comment marker and has no SMILES. `#12,CCO` is a record."""
    first_cell = row[0]
    return (
        isinstance(first_cell, str)
        and first_cell.lstrip()[:1] in COMMENT_MARKERS
        and not any(map(is_structure, row[1:]))
    )


def find_table_start(rows: Sequence[Row], requested_columns: Sequence[str]) -> TableStart:
    """Find the header and the first record in `rows`, the first non-empty rows of a table.

    `requested_columns` are the id and structure columns that the user specified. An ambiguous row is classified as
    a record, because a rejected record is reported to the user and a header is not.
    """
    structure_index, first_structure_index = _find_first_structure(
        rows, has_column_number=any(map(str.isdigit, requested_columns))
    )
    records = [row for row in rows[first_structure_index:] if not is_comment(row)]
    classifier = _RowClassifier(rows, records, structure_index, requested_columns)
    leading_indices = range(first_structure_index)
    candidate_indices = [index for index in leading_indices if classifier.is_header_candidate(rows[index])]
    if not candidate_indices:
        default_index = 0 if structure_index is None else first_structure_index
        record_indices = (index for index in leading_indices if classifier.is_invalid_record(rows[index]))
        return TableStart(None, next(record_indices, default_index))

    widths = Counter(map(_get_width, rows))
    modal_width = max(widths, key=lambda width: (widths[width], width))

    def get_priority(index: int) -> tuple[bool, tuple[StructureRank, int], int]:
        row = rows[index]
        is_uncommented = not is_comment(row) or row[0] == "#"  # a lone "#" is the name of a row number column
        if structure_index is None:  # the records are candidates too, so take the first row that is as wide as they are
            rank, _ = classifier.score_header(row)
            is_name = rank > StructureRank.GENERIC  # `Molecule 7` may be an id
            return is_uncommented, (rank if is_name else StructureRank.NONE, _get_width(row) >= modal_width), -index
        return is_uncommented, classifier.score_header(row), index  # the last row wins a tie: titles come first

    header_index = max(candidate_indices, key=get_priority)
    header = _format_header_cells(rows[header_index])
    if structure_index and records and all(len(row) == len(header) + 1 for row in records):
        padded_header = ["", *header]  # R writes no name for its column of row names
        if rank_structure_name(padded_header[structure_index]) > StructureRank.NONE:
            header = padded_header
    record_index = header_index + 1
    while record_index < first_structure_index and _is_metadata_row(rows[record_index], header, structure_index):
        record_index += 1
    return TableStart(header, record_index)


def _find_first_structure(rows: Sequence[Row], has_column_number: bool) -> tuple[int | None, int]:
    """Return the index of the column that most likely has the structures, and that of its first row with one.

    If there is none, the column is None. With `has_column_number`, the user may have selected any column.
    """
    smiles_index, first_smiles_index = _find_first_smiles(rows)
    smiles_column = [] if smiles_index is None else [row[smiles_index] for row in rows if len(row) > smiles_index]
    if any(rank_structure_name(format_cell(cell)) for cell in smiles_column[:first_smiles_index]):
        return smiles_index, first_smiles_index
    for row_index, row in enumerate(rows[: first_smiles_index + 1]):
        for column_index, cell in enumerate(row):
            if detect_notation(cell) in ("inchi", "molblock"):
                return column_index, row_index
    if smiles_index and not has_column_number and are_trivial_molecules(list(filter(is_smiles, smiles_column))):
        return None, first_smiles_index  # the header is above it in any case
    return smiles_index, first_smiles_index


def _find_first_smiles(rows: Sequence[Row]) -> tuple[int | None, int]:
    """Return the index of the column with the most SMILES text, and the index of its first row with a SMILES.

    If `rows` contain no SMILES, return None and `len(rows)`.
    """
    positions = [
        (row_index, column_index)
        for row_index, row in enumerate(rows)
        for column_index, cell in enumerate(row)
        if is_smiles(cell)
    ]
    # Ignore column names that are also valid SMILES, such as PO and NO.
    first_row_indices = {row_index for row_index, _ in positions[:20]}
    header_indices = [row_index for row_index in first_row_indices if _has_plain_smiles_name(rows[row_index])]
    if len(header_indices) == 1 and len(rows[header_indices[0]]) > 2:
        positions = [
            (row_index, column_index)
            for row_index, column_index in positions
            if row_index != header_indices[0] or not rows[row_index][column_index].isalpha()
        ]
    if not positions:
        return None, len(rows)
    character_counts: Counter[int] = Counter()
    for row_index, column_index in positions:
        character_counts[column_index] += len(rows[row_index][column_index])
    structure_index = max(character_counts, key=character_counts.__getitem__)
    row_indices = [row_index for row_index, column_index in positions if column_index == structure_index]
    if len(row_indices) > 1:
        # The first match is only a word of a title if the header lies between it and the second match.
        cells_above = (row[structure_index : structure_index + 1] for row in rows[: row_indices[1]])
        header_index = next((index for index, cells in enumerate(cells_above) if _has_plain_smiles_name(cells)), -1)
        if header_index > row_indices[0]:
            return structure_index, row_indices[1]
    return structure_index, row_indices[0]


class _RowClassifier:
    """Classifies the rows above the first valid SMILES by comparing them with the records from there on."""

    def __init__(
        self,
        rows: Sequence[Row],
        records: Sequence[Row],
        structure_index: int | None,
        requested_columns: Sequence[str],
    ) -> None:
        self._structure_index = structure_index
        self._requested_names = {name.strip().casefold() for name in requested_columns if not name.isdigit()}
        self._record_patterns = {
            (index, _to_character_pattern(format_cell(cell)))
            for row in records[:20]
            for index, cell in enumerate(row)
            if index != structure_index
        }
        self._min_non_empty_count = min(map(_count_non_empty_cells, records), default=1)
        self._max_cell_count = max(map(len, records or rows))

    def score_header(self, row: Row) -> tuple[StructureRank, int]:
        """Return the rank of the name that `row` gives the structure column, and its number of non-empty cells."""
        names = _format_header_cells(row)
        index = self._structure_index
        if index is not None and len(names) < index:
            return StructureRank.NONE, 0
        if any(name.casefold() in self._requested_names for name in names):
            rank = StructureRank.USER_SPECIFIED
        else:
            # Include the preceding name, because a header that R wrote is one cell short.
            candidate_names = names if index is None else names[max(index - 1, 0) : index + 1]
            rank = max(map(rank_structure_name, candidate_names), default=StructureRank.NONE)
        return rank, _count_non_empty_cells(names)

    def is_invalid_record(self, row: Row) -> bool:
        """Return whether `row` is a record whose structure is missing or malformed."""
        texts = [format_cell(cell) for cell in row]
        if is_comment(row) or self._structure_index is None or self._structure_index >= len(texts):
            return False
        structure = texts[self._structure_index]
        rank = rank_structure_name(structure)
        has_id_name = any(rank_id_name(text) > IdRank.NONE and text.isalpha() for text in texts)
        if rank == StructureRank.PLAIN_SMILES or has_id_name:
            return False
        if has_only_smiles_tokens(structure) or re.search(r"[Cc][0-9(=\[]", structure):
            return True
        patterns = {
            (index, _to_character_pattern(text))
            for index, text in enumerate(texts)
            if index != self._structure_index and text
        }
        if not patterns:
            return self._max_cell_count == 1 and " " not in structure and rank == StructureRank.NONE
        has_number = any("9" in pattern for _, pattern in patterns)
        return (rank == StructureRank.NONE or has_number) and patterns <= self._record_patterns

    def is_header_candidate(self, row: Row) -> bool:
        """Return whether the names and the width of `row` are plausible for the header."""
        rank, non_empty_count = self.score_header(row)
        if is_comment(row) and row[0].strip() not in COMMENT_MARKERS:  # such as `#SMILES ID`
            has_record_width = self._min_non_empty_count <= len(row) <= self._max_cell_count
            has_unique_names = len(set(_format_header_cells(row))) == len(row)
            return rank >= StructureRank.PLAIN_SMILES and has_record_width and has_unique_names
        if rank == StructureRank.USER_SPECIFIED:
            return True
        if self.is_invalid_record(row) or str(row[0]).startswith(_PUBCHEM_METADATA_PREFIX):
            return False
        if non_empty_count < min(self._min_non_empty_count, 2):
            return False
        has_record_width = len(row) <= self._max_cell_count and non_empty_count >= self._min_non_empty_count - 1
        return rank > StructureRank.NONE or has_record_width


def _format_header_cells(row: Row) -> list[str]:
    """Return the cells of `row` as text, without a comment marker before the first name."""
    texts = [format_cell(cell) for cell in row]
    return [texts[0].lstrip("#! ") or texts[0], *texts[1:]]


def _to_character_pattern(text: str) -> str:
    """Replace each number in `text` with `9` and each run of letters with `a`: `CHEMBL25` and `bad1` become `a9`."""
    return re.sub(r"[^\W\d]+", "a", re.sub(r"[-+]?\d[\d.,]*", "9", text[:200]))


def _count_non_empty_cells(row: Row) -> int:
    return sum(1 for cell in row if format_cell(cell))


def _get_width(row: Row) -> int:
    """Return the number of cells of `row` up to its last non-empty one."""
    return max((number for number, cell in enumerate(row, 1) if format_cell(cell)), default=0)


def _has_plain_smiles_name(cells: Row) -> bool:
    return any(rank_structure_name(format_cell(cell)) == StructureRank.PLAIN_SMILES for cell in cells)


def _is_metadata_row(row: Row, header: list[str], structure_index: int | None) -> bool:
    """Return whether `row` is a PubChem `RESULT_*` row, or a row of units: one with no structure, id or number."""
    texts = _format_header_cells(row)
    if texts[0].upper().startswith(_PUBCHEM_METADATA_PREFIX):
        return True
    return structure_index is not None and not any(
        text and (index == structure_index or rank_id_name(name) > IdRank.NONE or re.match(r"[-+<>.]*\d", text))
        for index, (name, text) in enumerate(zip(header, texts, strict=False))
    )
