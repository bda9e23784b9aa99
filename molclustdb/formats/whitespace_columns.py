"""Split the lines of a whitespace-separated SMILES file, in which a compound name may itself contain spaces."""

import re
from collections import Counter
from collections.abc import Callable
from functools import partial
from itertools import takewhile

from molclustdb.formats.column_selection import StructureRank, rank_structure_name
from molclustdb.formats.headers import COMMENT_MARKERS
from molclustdb.formats.structure_column import is_structure

LineSplitter = Callable[[str], list[str]]

# A token is quoted text, or a word with its CXSMILES block. An unclosed block ends at the next whitespace.
_TOKEN = re.compile(r'"[^"]*"(?!\S)|\S+(?:\s+\|(?:[^|]*\|(?!\S)|\S*))?')
_UNOPENED_BLOCK = re.compile(r"^([^\s|]++\s++)([&^a-z]{1,3}[0-9]*:[^\s|]*)\|(?!\S)")
_DECIMAL_NUMBER = re.compile(r"-?[0-9]+\.[0-9]+")
_ID_CODE = re.compile(r"[\w.:-]*[0-9][A-Za-z]?")


def select_whitespace_splitter(sample_lines: list[str]) -> LineSplitter:
    """Return a function that splits a line of the file into cells.

    `sample_lines` determine whether the words beside the SMILES are separate columns or one name with spaces.
    """
    rows = [_split_tokens(line) for line in sample_lines]
    smiles_counts = Counter(index for row in rows for index, cell in enumerate(row) if is_structure(cell))
    smiles_index = max(smiles_counts, key=smiles_counts.__getitem__, default=0)
    trailing_smiles_count = sum(is_structure(row[-1]) for row in rows)
    if trailing_smiles_count > smiles_counts[smiles_index] or _have_multiword_name_first(rows, smiles_index):
        return _split_name_and_smiles

    record_indices = [
        index for index, row in enumerate(rows) if len(row) > smiles_index and is_structure(row[smiles_index])
    ]
    leading_rows = rows[: record_indices[0]] if record_indices else rows
    named_records = [rows[index] for index in record_indices if len(rows[index]) > smiles_index + 1]
    header = _find_header(leading_rows, named_records, smiles_index)
    cell_count = smiles_index + 2  # by default, all words after the SMILES are one name
    if len(header) > cell_count or (header and smiles_index > 0):
        return _create_header_splitter(header)
    if header:
        return _create_bounded_splitter(cell_count)

    first_words = [row[smiles_index + 1] for row in named_records]
    has_id_codes = all(map(_ID_CODE.fullmatch, first_words)) and len(set(first_words)) > len(first_words) / 2
    if has_id_codes:
        min_record_length = min(map(len, named_records))
        longer_record_count = sum(len(row) > cell_count for row in named_records)
        if min_record_length > cell_count:
            cell_count = min_record_length
        elif 2 * longer_record_count > len(named_records):  # most ids are followed by a name
            cell_count += 1
    elif smiles_index == 0 and (number_count := min(map(_count_trailing_numbers, named_records), default=0)):
        return partial(_split_smiles_name_and_numbers, number_count=number_count)
    return _create_bounded_splitter(cell_count)


def _split_tokens(line: str, max_cell_count: int = 0) -> list[str]:
    """Split `line` at whitespace into at most `max_cell_count` cells, or without a limit for 0.

    Quoted text is one cell, and a CXSMILES block stays in the cell of its SMILES.
    """
    line = line.strip()
    if line[:1] in COMMENT_MARKERS:
        line = line[0] + line[1:].lstrip()
    if "|" not in line and '"' not in line:
        return line.split(None, max_cell_count - 1)
    line = _UNOPENED_BLOCK.sub(r"\1|\2", line)
    tokens = list(_TOKEN.finditer(line))
    cells = [token[0] for token in tokens]
    if 0 < max_cell_count < len(cells):
        cells[max_cell_count - 1 :] = [line[tokens[max_cell_count - 1].start() :]]
    return [cell[1:-1] if re.fullmatch('"[^"]*"', cell) else cell.replace("\t|", " |") for cell in cells]


def _find_header(leading_rows: list[list[str]], records: list[list[str]], smiles_index: int) -> list[str]:
    """Return the last of `leading_rows` that names the SMILES column and is no longer than `records`, or else []."""
    max_record_length = max(map(len, records), default=0)
    for row in reversed(leading_rows):
        names_smiles = len(row) > smiles_index and rank_structure_name(row[smiles_index]) > StructureRank.NONE
        if names_smiles and (not records or len(row) <= max_record_length):
            return row
    return []


def _have_multiword_name_first(rows: list[list[str]], smiles_index: int) -> bool:
    """Return whether all `rows` are like `Compound 12 CCO`: several words, of which the first is no id, then SMILES."""
    return smiles_index > 1 and all(
        len(row) == smiles_index + 1 and is_structure(row[smiles_index]) and not _ID_CODE.fullmatch(row[0])
        for row in rows
    )


def _count_trailing_numbers(row: list[str]) -> int:
    """Count the decimal numbers at the end of `row`, after its SMILES and at least one other word."""
    return len(list(takewhile(_DECIMAL_NUMBER.fullmatch, reversed(row[2:]))))


def _split_name_and_smiles(line: str) -> list[str]:
    """Split a `line` such as `acetic acid CC(=O)O` into the name and the SMILES."""
    cells = _split_tokens(line)
    return [" ".join(cells[:-1]), cells[-1]] if len(cells) > 1 else ["", *cells]


def _split_smiles_name_and_numbers(line: str, number_count: int) -> list[str]:
    """Split a `line` such as `CCO ethyl alcohol 46.07` into the SMILES, the name and `number_count` numbers."""
    cells = _split_tokens(line)
    if len(cells) <= number_count + 1:
        return cells
    return [cells[0], " ".join(cells[1:-number_count]), *cells[-number_count:]]


def _create_bounded_splitter(max_cell_count: int) -> LineSplitter:
    """Return a splitter that leaves the rest of the line in the last of `max_cell_count` cells."""
    return lambda line: _split_tokens(line, max_cell_count)


def _create_header_splitter(header: list[str]) -> LineSplitter:
    """Return a splitter that merges the words in excess of `header` into its name column.

    Unless `header` has exactly one name column, the excess words remain, and the table reader rejects the row.
    """
    name_indices = [index for index, name in enumerate(header) if re.search("name|title", name, re.IGNORECASE)]

    def split_line(line: str) -> list[str]:
        cells = _split_tokens(line)
        excess_count = len(cells) - len(header)
        if excess_count > 0 and len(name_indices) == 1:
            name_slice = slice(name_indices[0], name_indices[0] + excess_count + 1)
            cells[name_slice] = [" ".join(cells[name_slice])]
        return cells

    return split_line
