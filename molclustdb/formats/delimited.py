"""Detect the separator of a CSV, TSV or SMILES file, and split its lines into rows of cells."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import NamedTuple

from molclustdb.formats.column_selection import StructureRank, rank_structure_name
from molclustdb.formats.headers import COMMENT_MARKERS
from molclustdb.formats.molblocks import COUNTS_LINE
from molclustdb.formats.row_readers import Cells, ColumnReader, LineReader
from molclustdb.formats.smiles_grammar import has_unclosed_block, is_smiles
from molclustdb.formats.streams import MAX_RECORD_CHARS, RECORD_TOO_LONG_REASON, take_sample
from molclustdb.formats.structure_column import INCHI_PREFIX, is_structure
from molclustdb.formats.table_reader import RejectedRow
from molclustdb.formats.whitespace_columns import select_whitespace_splitter

_SEPARATORS = "\t,;|"
_MAX_LINES_PER_ROW = 2500  # a molblock of 1,000 atoms fits
_UNQUOTED_INCHI = re.compile(rf'(?<!"){INCHI_PREFIX}\S*')


class _SplitScore(NamedTuple):
    """How well one way of splitting lines fits the sample."""

    smiles_score: int  # of the best column: 2 per SMILES, or 1 if its CXSMILES block may have been split
    header_rank: StructureRank  # of the best column name above the first SMILES
    column_count: int  # the most frequent length of the rows that have a SMILES


def is_in_quoted_cell(text: str, offset: int) -> bool:
    """Return whether `offset` of the file's `text` is inside a quoted cell of a table."""
    return text.count('"', 0, offset) % 2 == 1 and (
        re.search('[,;\t|] ?"|\n"', text[:offset]) is not None or re.search(r'M  END[\s$]*"', text) is not None
    )


def split_lines_into_rows(lines: LineReader) -> tuple[Iterator[list[str]], ColumnReader]:
    """Split `lines` at the separator, or at whitespace, whichever isolates the most SMILES in one column.

    Return the rows, and a function that takes the next of them as columns.
    """
    first_lines = take_sample(lines, len, is_uncounted=lambda line: line.lstrip()[:1] in ("", *COMMENT_MARKERS))
    has_molblocks = any(map(COUNTS_LINE.match, first_lines))
    if has_molblocks:  # complete at least one row
        first_lines += islice(lines, _MAX_LINES_PER_ROW)
    sample = [line for line in first_lines if line.strip() and len(line) <= MAX_RECORD_CHARS]
    has_cxsmiles_blocks = any(re.search(r" \|\S", line) for line in sample)
    separators = _SEPARATORS.replace("|", "") if has_cxsmiles_blocks else _SEPARATORS
    if any(INCHI_PREFIX in line for line in sample):
        separators = "".join(separator for separator in separators if _occurs_outside_inchis(separator, sample)) or "\t"
    scores = {
        separator: _score_rows(_split_at_separator(LineReader.from_lines(sample), separator))
        for separator in separators
    }
    separator = max(scores, key=scores.__getitem__)
    if not has_molblocks and not any(score.smiles_score or score.header_rank for score in scores.values()):
        separator = max(separators, key=lambda candidate: _score_regularity(sample, candidate))
    split_at_whitespace = select_whitespace_splitter(sample)
    whitespace_score = _score_rows(map(split_at_whitespace, sample))
    is_delimited = has_molblocks or not _should_split_at_whitespace(whitespace_score, scores[separator], separator)
    lines.push_back_lines(first_lines)

    def read_columns(column_count: int) -> list[Cells] | None:
        from molclustdb.formats.columnar_text import split_delimited_block, split_whitespace_block

        if is_delimited:
            return lines.read_block(lambda text: split_delimited_block(text, separator, column_count))
        return lines.read_block(lambda text: split_whitespace_block(text, split_at_whitespace, column_count))

    if is_delimited:
        return _split_at_separator(lines, separator), read_columns
    rows = (
        split_at_whitespace(line) if len(line) <= MAX_RECORD_CHARS else _reject_long_line(line, None) for line in lines
    )
    return rows, read_columns


def _occurs_outside_inchis(separator: str, lines: list[str]) -> bool:
    """Return whether `separator` is in the first or in most of `lines`, apart from the commas of an InChI."""
    occurrences = [separator in _UNQUOTED_INCHI.sub("", line) for line in lines]
    return occurrences[0] or 2 * sum(occurrences) >= len(lines)


def _should_split_at_whitespace(whitespace: _SplitScore, delimited: _SplitScore, separator: str) -> bool:
    """Compare the score of splitting at whitespace with that of splitting at the best `separator`."""
    if whitespace.smiles_score == 0 and whitespace.header_rank == StructureRank.NONE:
        return False
    finds_more_smiles = whitespace.smiles_score > delimited.smiles_score
    is_separator_plausible = delimited.column_count > 1 and (
        delimited.smiles_score >= 0.9 * whitespace.smiles_score
        or (delimited.smiles_score > 0 and delimited.header_rank > whitespace.header_rank)
    )
    if is_separator_plausible:
        # The exception is a SMILES file that mixes tabs and spaces.
        return finds_more_smiles and delimited.column_count == 2 and separator == "\t"
    if whitespace.smiles_score != delimited.smiles_score:
        return finds_more_smiles
    return whitespace.header_rank >= delimited.header_rank and (
        whitespace.column_count > 1 or delimited.header_rank == StructureRank.NONE
    )


def _score_rows(rows: Iterable[list[str]]) -> _SplitScore:
    """Score `rows`, the sample as split in one way."""
    column_scores: Counter[int] = Counter()
    row_length_counts: Counter[int] = Counter()
    best_header = (StructureRank.NONE, 0)  # its rank and its length
    for row in rows:
        smiles_indices = [index for index, cell in enumerate(row) if is_structure(cell)]
        for index in smiles_indices:
            may_be_split_block = has_unclosed_block(row[index]) and "," not in row[index]
            column_scores[index] += 1 if may_be_split_block else 2
        if smiles_indices:
            row_length_counts[len(row)] += 1
        elif not column_scores:
            rank = max(map(rank_structure_name, row), default=StructureRank.NONE)
            best_header = max(best_header, (rank, len(row)))
    header_rank, header_length = best_header
    column_count = max(row_length_counts, key=row_length_counts.__getitem__, default=header_length)
    return _SplitScore(max(column_scores.values(), default=0), header_rank, column_count)


def _score_regularity(lines: list[str], separator: str) -> tuple[int, int]:
    """Return the largest number of `lines` that `separator` splits into equally many cells, and that cell count.

    This decides for a table without SMILES, in which decimal commas can give as many cells as the real separator.
    """
    length_counts = Counter(map(len, _split_at_separator(LineReader.from_lines(lines), separator)))
    return max(((count, length) for length, count in length_counts.items() if length > 1), default=(0, 0))


def _reject_long_line(line: str, separator: str | None) -> RejectedRow:
    """Return a rejected row with the truncated cells of `line`, so that the rejection can name the id."""
    return RejectedRow([cell[:200] for cell in line.split(separator, 1000)], RECORD_TOO_LONG_REASON)


def _split_at_separator(lines: LineReader, separator: str) -> Iterator[list[str]]:
    """Split `lines` at `separator`. A quoted cell may span lines, but an unclosed quote rejects only its own line."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_RECORD_CHARS))
    row_lines: list[str] = []  # consumed by `strict_reader` for the current row
    row_char_count = 0

    def read_row_line() -> str | None:
        nonlocal row_char_count
        if len(row_lines) > _MAX_LINES_PER_ROW or row_char_count > MAX_RECORD_CHARS:
            raise csv.Error("unclosed quote")
        line = next(lines, None)
        if line is None:
            raise csv.Error("unclosed quote")
        row_lines.append(line)
        row_char_count += len(line)
        return line + "\n"

    strict_reader = csv.reader(iter(read_row_line, None), delimiter=separator, skipinitialspace=True, strict=True)
    for line in lines:
        if len(line) > MAX_RECORD_CHARS:
            yield _reject_long_line(line, separator)
            continue
        if '"' not in line:
            row = line.split(separator)
        else:
            lines.push_back_lines([line])
            row_lines.clear()
            row_char_count = 0
            try:
                row = next(strict_reader)
            except csv.Error:
                # Parse this line alone and leniently, and push back the lines after it.
                lines.push_back_lines(row_lines[1:])
                row = next(csv.reader([line + "\n"], delimiter=separator, skipinitialspace=True))
                if row[-1].endswith("\n"):
                    yield RejectedRow(line.split(separator), "a quote opens and does not close")
                    continue
        yield _rejoin_cxsmiles_block(row, separator) if separator in ",;" and " |" in line else row


def _rejoin_cxsmiles_block(row: list[str], separator: str) -> list[str]:
    """Merge the cells of `row` that belong to one unquoted CXSMILES block which contains `separator`."""
    for start, cell in enumerate(row):
        if has_unclosed_block(cell) and is_smiles(cell):
            end = next((index for index in range(start + 1, len(row)) if "|" in row[index]), None)
            if end is not None and row[end].count("|") == 1:
                return [*row[:start], separator.join(row[start : end + 1]), *row[end + 1 :]]
    return row
