"""Read JSON lines, or one JSON array, in which each object is a record."""

import json
from collections import deque
from collections.abc import Iterator
from itertools import chain
from typing import Any

from molclustdb.errors import InputError
from molclustdb.formats.column_selection import ColumnRequest, format_column_names
from molclustdb.formats.records import Record, RecordSource
from molclustdb.formats.streams import MAX_RECORD_CHARS, RECORD_TOO_LONG_REASON, split_text, take_sample
from molclustdb.formats.table_reader import RejectedRow, create_table_source
from molclustdb.formats.values import convert_typed_cell

MAX_ARRAY_CHARS = 200_000_000
MAX_NESTING_DEPTH = 10

_FlatObject = dict[str, Any] | str  # the scalars of an object by name, or the reason to reject it


def create_json_source(source_name: str, text_blocks: Iterator[str], request: ColumnRequest) -> RecordSource:
    """Return a source that streams the objects in `text_blocks` as records. A nested key is named as in `a.b`."""
    first_block = next(text_blocks)
    text_blocks = chain([first_block], text_blocks)
    skipped_keys: dict[str, None] = {}
    if first_block.lstrip().startswith("["):
        objects = (_flatten_object(value, skipped_keys) for value in _parse_array(source_name, text_blocks))
    else:
        objects = (_parse_line(line, skipped_keys) for line in split_text(text_blocks) if line.strip())
    sample = take_sample(objects, lambda flat_object: len(str(flat_object)))
    header = dict.fromkeys(key for flat_object in sample if isinstance(flat_object, dict) for key in flat_object)
    if not header:
        raise InputError(f"{source_name} is JSON, but neither one object per line nor an array of objects. Convert it.")
    late_cells: deque[dict[str, Any]] = deque()  # of each row that has been read, for the keys that the sample lacks

    def read_rows() -> Iterator[list[Any]]:
        for flat_object in chain(sample, objects):
            if isinstance(flat_object, str):
                late_cells.append({})
                yield RejectedRow([], flat_object)
            else:
                row = [flat_object.pop(key, None) for key in header]
                late_cells.append(flat_object)
                yield row

    source = create_table_source(source_name, list(header), read_rows(), request, is_typed=True)

    def complete_records(records: Iterator[Record]) -> Iterator[Record]:
        for record in records:
            for key, cell in late_cells.popleft().items():
                if (value := convert_typed_cell(cell)) is not None:
                    record.properties[key] = value
            yield record
        if skipped_keys:
            names = format_column_names(list(skipped_keys))
            source.notes.append(f"Skipped lists and deeply nested objects, because properties are scalars: {names}.")

    source.records = complete_records(source.records)
    return source


def _parse_array(source_name: str, text_blocks: Iterator[str]) -> list[Any]:
    """Parse `text_blocks` as one JSON array, which has to fit in memory."""
    blocks = []
    char_count = 0
    for block in text_blocks:
        blocks.append(block)
        char_count += len(block)
        if char_count > MAX_ARRAY_CHARS:
            raise InputError(
                f"{source_name} is a JSON array of over {MAX_ARRAY_CHARS:,} characters. Save it as JSON lines."
            )
    try:
        return json.loads("".join(blocks))
    except (ValueError, RecursionError) as error:
        raise InputError(f"{source_name} is not valid JSON ({error}). Check that it was saved in full.") from None


def _parse_line(line: str, skipped_keys: dict[str, None]) -> _FlatObject:
    if len(line) > MAX_RECORD_CHARS:
        return RECORD_TOO_LONG_REASON
    try:
        return _flatten_object(json.loads(line), skipped_keys)  # unlike orjson, it accepts the NaN that Python writes
    except (ValueError, RecursionError):
        return "the line is not valid JSON"


def _flatten_object(value: Any, skipped_keys: dict[str, None]) -> _FlatObject:
    """Return the scalars in the object `value` by name, and add the names of its lists to `skipped_keys`."""
    if not isinstance(value, dict):
        return "the record is not a JSON object"
    cells: dict[str, Any] = {}

    def add_cells(members: dict[str, Any], prefix: str, depth: int) -> None:
        for key, member in members.items():
            if isinstance(member, dict) and depth < MAX_NESTING_DEPTH:
                # The members of `properties` keep their names, as in the output of this program.
                has_plain_names = not depth and key == "properties" and member.keys().isdisjoint(members)
                add_cells(member, "" if has_plain_names else f"{prefix}{key}.", depth + 1)
            elif isinstance(member, dict | list):
                skipped_keys[prefix + key] = None
            else:
                cells[prefix + key] = member

    add_cells(value, "", 0)
    return cells
