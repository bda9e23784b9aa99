"""Split many records of an SD file into columns at once. Records that need a repair or a rejection are declined."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from molclustdb.formats.columnar_table import view_numbers, wrap_numbers
from molclustdb.formats.streams import MAX_RECORD_CHARS
from molclustdb.text_column import TextColumn, to_bool_array

_COUNTS_LINE_INDEX = 3
_HEADER_SUFFIX_CHARACTERS = " ()0123456789\n"  # many programs write the record number after the name of each field
_MIN_BYTES_PER_CELL = 4  # bounds the size of the columns if each record has other field names


class SdfColumns(NamedTuple):
    """The parts of n records."""

    titles: list[str]
    molblocks: list[str | None]
    fields: dict[str, pa.Array]  # by name, n strings, with a null for each record that lacks the field


def split_sdf_records(texts: Sequence[str], parse_header: Callable[[str], str | None]) -> SdfColumns | None:
    """Split `texts`, which are records without their `$$$$` lines, or return None if any of them is irregular.

    `parse_header` returns the field name in a line that starts with `>`, or None if the line is not a field header.
    """
    records = TextColumn.from_strings(texts)
    data = records.data
    if records.lengths.max() > MAX_RECORD_CHARS or (data[records.offsets[1:] - 1] != ord("\n")).any():
        return None
    line_offsets = np.concatenate([[0], np.flatnonzero(data == ord("\n")) + 1])
    lines = TextColumn(line_offsets, data).to_arrow()
    record_bounds = np.searchsorted(line_offsets, records.offsets)  # these and all `*_lines` below are line indices
    counts_lines = record_bounds[:-1] + _COUNTS_LINE_INDEX
    end_lines = np.flatnonzero(to_bool_array(pc.starts_with(lines, "M  END")))
    if not (
        len(end_lines) == len(texts)
        and ((counts_lines < end_lines) & (end_lines < record_bounds[1:])).all()
        and (np.diff(line_offsets)[end_lines] == len("M  END\n")).all()
        and to_bool_array(pc.ends_with(lines.take(wrap_numbers(counts_lines)), "000\n")).all()
    ):
        return None
    is_blank = to_bool_array(pc.ascii_is_space(lines))
    blank_lines = np.flatnonzero(is_blank)
    if (np.searchsorted(blank_lines, counts_lines) != np.searchsorted(blank_lines, end_lines)).any():
        return None

    line_rows = np.repeat(np.arange(len(texts)), np.diff(record_bounds))
    first_bytes = np.where(np.arange(len(lines)) > end_lines[line_rows], data[line_offsets[:-1]], 0)  # 0 in a molblock
    marked_lines = np.flatnonzero(first_bytes == ord(">"))
    names, name_indices = _parse_headers(lines.take(wrap_numbers(marked_lines)), parse_header)
    header_lines, name_indices = marked_lines[name_indices >= 0], name_indices[name_indices >= 0]
    header_rows = line_rows[header_lines]
    # Anywhere but at the start of a value, `>` may begin an unnamed field, and a space may be an escape.
    is_value_start = np.zeros(len(lines) + 1, bool)
    is_value_start[header_lines + 1] = True
    is_ambiguous = np.isin(first_bytes, list(b"> ")) & ~is_value_start[:-1]
    is_ambiguous[header_lines] = False
    if is_ambiguous.any() or len(names) * len(texts) * _MIN_BYTES_PER_CELL > len(data):
        return None
    header_indices = np.full((len(names), len(texts)), -1)
    header_indices[name_indices, header_rows] = np.arange(len(header_lines))
    if np.count_nonzero(header_indices >= 0) < len(header_lines):  # a record has two fields with one name
        return None

    value_stops = np.minimum(np.append(header_lines[1:], len(lines)), record_bounds[header_rows + 1])
    values = pc.ascii_trim_whitespace(_take_ranges(data, line_offsets[header_lines + 1], line_offsets[value_stops]))
    molblocks = _take_ranges(data, records.offsets[:-1], line_offsets[end_lines + 1])
    return SdfColumns(
        [text[: text.index("\n")].strip() for text in texts],
        molblocks.to_pylist(),
        {
            name: values.take(wrap_numbers(indices, is_null=indices < 0))
            for name, indices in zip(names, header_indices, strict=True)
        },
    )


def _parse_headers(lines: pa.Array, parse_header: Callable[[str], str | None]) -> tuple[list[str], NDArray[np.int64]]:
    """Return the distinct field names in `lines`, and for each line the index of its name, or -1 if it has none."""
    if not len(lines):
        return [], np.zeros(0, np.int64)
    encoded = pc.ascii_rtrim(lines, _HEADER_SUFFIX_CHARACTERS).dictionary_encode()
    indices_by_name: dict[str, int] = {}
    name_indices = [
        -1 if name is None else indices_by_name.setdefault(name, len(indices_by_name))
        for name in map(parse_header, encoded.dictionary.to_pylist())
    ]
    return list(indices_by_name), np.array(name_indices)[view_numbers(encoded.indices, np.int32)]


def _take_ranges(data: NDArray[np.uint8], starts: NDArray[np.int64], stops: NDArray[np.int64]) -> pa.Array:
    """Return the strings `data[start:stop]`. The ranges must be in ascending order, and must not overlap."""
    offsets = np.concatenate([[0], np.column_stack([starts, stops]).ravel(), [len(data)]])
    return TextColumn(offsets, data).to_arrow().take(wrap_numbers(2 * np.arange(len(starts)) + 1))
