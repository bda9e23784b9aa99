"""Convert the columns of a table to a `RecordBatch`.

Only cells of a few plain forms are converted here. Every other cell goes to the function that the row-wise reader uses.
"""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from molclustdb.formats.arrow_cells import convert_arrow_column
from molclustdb.formats.record_batches import convert_to_batch
from molclustdb.formats.records import Record, RecordBatch, Scalar
from molclustdb.formats.row_readers import Cells
from molclustdb.formats.storable_values import encode_properties
from molclustdb.formats.streams import MAX_RECORD_CHARS
from molclustdb.formats.values import (
    KEYWORD_VALUES,
    MAX_INTEGER_DIGITS,
    MISSING_ID_MARKERS,
    convert_typed_cell,
    parse_cell,
)
from molclustdb.text_column import TextColumn, to_bool_array

# A column with so few distinct values in its first rows is converted faster value by value.
_CARDINALITY_SAMPLE_ROWS = 256
_MAX_CATEGORY_COUNT = 16

_PLAIN_ID = "[!-&(-~](?:[ -~]*[!-~])?"  # printable ASCII with no leading apostrophe, and nothing to strip
# Long counted repetitions make a pattern slow to compile, so the lengths of numbers are limited separately.
_PLAIN_INTEGER = "0|-?[1-9][0-9]*"
_PLAIN_FLOAT = r"-?(?:0|[1-9][0-9]{0,8})(?:\.[0-9]+|(?:\.[0-9]+)?e[-+]?[0-9][0-9]?)"
_MAX_FLOAT_CHARS = 30  # so that it cannot overflow or underflow
# Text with nothing to strip, and nothing to escape in JSON. Untyped text must not start like a number or an escape,
# but may be a date.
_JSON_CHARACTER = r"[!#-\[\]-~]"
_TEXT_TAIL = rf"(?:(?: |{_JSON_CHARACTER})*{_JSON_CHARACTER})?"
_PLAIN_TYPED_TEXT = _JSON_CHARACTER + _TEXT_TAIL
_PLAIN_UNTYPED_TEXT = "(?:[A-Za-z<=>~]|[0-9]+[-/])" + _TEXT_TAIL
_POSSIBLE_COMMENT_START = '[^"$-~]'  # a comment marker, or what may be whitespace before one


@dataclass
class ColumnRoles:
    """How a row-wise reader converts the cells of a row."""

    structure_index: int
    id_index: int | None
    format_id: Callable[[Any], str]
    property_columns: list[tuple[int, str, str | None]]  # index, name, and decimal mark or None for typed cells
    create_record: Callable[[Sequence[Any]], Record | None]  # converts a whole row; None if it is not a record
    may_have_comments: bool
    structure_header: str | None = None


def create_record_batch(columns: list[Cells], roles: ColumnRoles, first_number: int) -> RecordBatch:
    """Return the records in `columns`, numbered from `first_number`."""
    columns = list(map(_normalise_strings, columns))
    row_count = len(columns[0])
    if not row_count:
        return convert_to_batch([])
    structures = columns[roles.structure_index]
    is_regular = _find_plain_structures(structures, roles.structure_header)
    if roles.may_have_comments:
        is_regular &= ~_match_cells(pc.utf8_slice_codeunits(columns[0], 0, 1), _POSSIBLE_COMMENT_START)
    structure_texts = _get_texts(structures, is_regular)
    compound_ids = TextColumn.repeat_value(b"", row_count)
    if roles.id_index is not None:
        compound_ids = convert_ids(columns[roles.id_index], roles.format_id)
    properties = encode_property_columns(
        row_count, ((name, columns[index], mark) for index, name, mark in roles.property_columns)
    )

    irregular_rows = np.flatnonzero(~is_regular)
    irregular_cells = zip(*(_get_cells(cells, irregular_rows) for cells in columns), strict=True)
    results = dict(zip(irregular_rows.tolist(), map(roles.create_record, irregular_cells), strict=True))
    records = {row: record for row, record in results.items() if record is not None}
    is_regular[list(records)] = True
    rows = np.flatnonzero(is_regular)  # those that are records
    numbers = first_number + np.arange(len(rows), dtype=np.int64)
    converted = convert_to_batch(list(records.values()))
    indices = np.searchsorted(rows, list(records)).tolist()
    rejects = {
        indices[row]: record._replace(number=first_number + indices[row]) for row, record in converted.rejects.items()
    }

    def merge_converted(values: TextColumn, converted_values: TextColumn) -> TextColumn:
        return values.replace_rows(dict(zip(records, converted_values.to_bytes(), strict=True))).take_rows(rows)

    structure_texts = merge_converted(structure_texts, TextColumn.from_strings(converted.structures))
    is_rejected = np.zeros(len(rows), bool)
    is_rejected[list(rejects)] = True
    return RecordBatch(
        numbers,
        merge_converted(compound_ids, converted.compound_ids),
        structure_texts.to_arrow(is_null=is_rejected),
        merge_converted(properties, converted.properties),
        rejects,
    )


def _normalise_strings(cells: Cells) -> Cells:
    """Decode a dictionary column, and give all string columns one type."""
    if isinstance(cells, list):
        return cells
    value_type = cells.type.value_type if pa.types.is_dictionary(cells.type) else cells.type
    return cells.cast(pa.string()) if value_type in (pa.string(), pa.large_string(), pa.string_view()) else cells


def _has_type(cells: Cells, is_type: Callable[[pa.DataType], bool]) -> bool:
    return not isinstance(cells, list) and is_type(cells.type)


def _match_cells(cells: Cells, pattern: str, excluded: Collection[str] = ()) -> NDArray[np.bool_]:
    """Return a mask of the strings among `cells` that match `pattern` in full and are not in `excluded`."""
    if not _has_type(cells, pa.types.is_string):
        return np.zeros(len(cells), bool)
    mask = to_bool_array(pc.match_substring_regex(cells, f"^(?:{pattern})$"))
    if excluded and mask.any():
        mask &= ~_is_in(cells, excluded)
    return mask


def _find_plain_structures(cells: Cells, header: str | None) -> NDArray[np.bool_]:
    """Return a mask of the `cells` that are printable ASCII with no space, of a valid length, and not `header`."""
    if not _has_type(cells, pa.types.is_string):
        return np.zeros(len(cells), bool)
    texts = TextColumn.from_strings(cells)
    mask = (texts.lengths > 0) & (texts.lengths <= MAX_RECORD_CHARS)
    if mask.any() and not ord(" ") < texts.data.min() <= texts.data.max() <= ord("~"):
        mask[texts.find_rows((texts.data <= ord(" ")) | (texts.data > ord("~")))] = False
    return mask & ~_is_in(cells, [header]) if header else mask


def _is_in(cells: pa.Array, values: Collection[str]) -> NDArray[np.bool_]:
    return to_bool_array(pc.is_in(cells, TextColumn.from_strings(list(values)).to_arrow()))


def _get_texts(cells: Cells, mask: NDArray[np.bool_]) -> TextColumn:
    """Return the string `cells` where `mask` is true, and empty values elsewhere."""
    return TextColumn.from_strings(cells).clear_rows(~mask) if mask.any() else TextColumn.repeat_value(b"", len(mask))


def _get_cells(cells: Cells, rows: NDArray[np.intp]) -> list[Any]:
    """Return the Python objects that the row-wise reader has in `rows` of a column."""
    if isinstance(cells, list):
        return [cells[row] for row in rows.tolist()]
    return convert_arrow_column(cells.take(wrap_numbers(rows.astype(np.int64)))) if len(rows) else []


def wrap_numbers(values: NDArray[Any], is_null: NDArray[np.bool_] | None = None) -> pa.Array:
    """Wrap `values` without `pyarrow.array`, which would import pandas."""
    validity = None if is_null is None else pa.py_buffer(np.packbits(~is_null, bitorder="little"))
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [validity, pa.py_buffer(values)])


def view_numbers(values: pa.Array, dtype: type[np.generic]) -> NDArray[Any]:
    """View `values` without `to_numpy`, which would import pandas. The value of a null is arbitrary."""
    return np.frombuffer(values.buffers()[1], dtype)[values.offset :][: len(values)]


def _convert_cells(cells: Cells, mask: NDArray[np.bool_], convert: Callable[[Any], bytes]) -> TextColumn:
    """Return `convert(cell)` where `mask` is true, and empty values elsewhere. Equal strings are converted once."""
    rows = np.flatnonzero(mask)
    if len(rows) and _has_type(cells, pa.types.is_string):
        encoded = TextColumn.from_strings(cells).take_rows(rows).to_arrow().dictionary_encode()
        distinct_values = TextColumn.from_bytes(list(map(convert, encoded.dictionary.to_pylist())))
        return distinct_values.take_rows(view_numbers(encoded.indices, np.int32)).expand_to_mask(mask)
    return TextColumn.from_bytes(list(map(convert, _get_cells(cells, rows)))).expand_to_mask(mask)


def convert_ids(cells: Cells, format_id: Callable[[Any], str]) -> TextColumn:
    """Return `format_id(cell)` for each of `cells`. It must return a plain id unchanged."""
    if _has_type(cells, pa.types.is_integer):
        return TextColumn.from_strings(cells.cast(pa.string()))  # type: ignore[union-attr]
    is_plain = _match_cells(cells, _PLAIN_ID, excluded=MISSING_ID_MARKERS)
    other_ids = _convert_cells(cells, ~is_plain, lambda cell: format_id(cell).encode(errors="surrogatepass"))
    return TextColumn.join_columns([_get_texts(cells, is_plain), other_ids])


def _encode_values(cells: Any, decimal_mark: str | None) -> list[TextColumn]:
    """Return columns whose concatenation is the JSON of each of `cells`, or empty if it is missing."""
    parse: Callable[[Any], Scalar] = convert_typed_cell
    if decimal_mark is not None:
        parse = partial(parse_cell, decimal_mark=decimal_mark)
    parts = []
    is_pending = np.ones(len(cells), bool) if isinstance(cells, list) else to_bool_array(cells.is_valid())
    if _has_type(cells, pa.types.is_boolean):
        return [TextColumn.from_strings(cells.cast(pa.string()))]
    if _has_type(cells, pa.types.is_integer):
        texts = TextColumn.from_strings(cells.cast(pa.string()))
        is_pending = texts.lengths > MAX_INTEGER_DIGITS
        parts = [texts.clear_rows(is_pending)]
    elif _has_type(cells, pa.types.is_float64) and is_pending.any():
        numbers = view_numbers(cells, np.float64)
        is_finite = is_pending & np.isfinite(numbers)
        parts = [_encode_floats(numbers[is_finite]).expand_to_mask(is_finite)]
        is_pending &= np.isinf(numbers)  # NaN is missing
    elif _has_type(cells, pa.types.is_string) and len(cells[:_CARDINALITY_SAMPLE_ROWS].unique()) > _MAX_CATEGORY_COUNT:
        parts = _encode_plain_strings(cells, decimal_mark, is_pending)
    return [*parts, _convert_cells(cells, is_pending, lambda cell: encode_properties({"": parse(cell)})[4:-1])]


def _encode_plain_strings(cells: pa.Array, decimal_mark: str | None, is_pending: NDArray[np.bool_]) -> list[TextColumn]:
    """Like `_encode_values` for the plain numbers and texts among `cells`, which are removed from `is_pending`."""
    texts = TextColumn.from_strings(cells)
    lengths = texts.lengths
    is_pending &= lengths > 0

    def take_matches(pattern: str, is_eligible: Any = True, excluded: Collection[str] = ()) -> NDArray[np.bool_]:
        mask = is_pending & is_eligible
        if mask.any():
            mask[mask] = _match_cells(texts.take_rows(np.flatnonzero(mask)).to_arrow(), pattern, excluded)
            is_pending[mask] = False
        return mask

    if decimal_mark is None:
        return _quote_texts(texts.clear_rows(~take_matches(_PLAIN_TYPED_TEXT)))
    parts = []
    if decimal_mark in ("", "."):
        is_float = take_matches(_PLAIN_FLOAT, lengths <= _MAX_FLOAT_CHARS)
        numbers = texts.take_rows(np.flatnonzero(is_float)).to_arrow().cast(pa.float64())
        if len(numbers):
            parts.append(_encode_floats(view_numbers(numbers, np.float64)).expand_to_mask(is_float))
    parts.append(texts.clear_rows(~take_matches(_PLAIN_INTEGER, lengths <= MAX_INTEGER_DIGITS)))
    return parts + _quote_texts(texts.clear_rows(~take_matches(_PLAIN_UNTYPED_TEXT, excluded=KEYWORD_VALUES)))


def _encode_floats(numbers: NDArray[np.float64]) -> TextColumn:
    """Return the JSON of each of the finite `numbers`."""
    if not len(numbers):
        return TextColumn.repeat_value(b"", 0)
    text = orjson.dumps(numbers, option=orjson.OPT_SERIALIZE_NUMPY)[1:-1] + b","
    comma_indices = np.flatnonzero(np.frombuffer(text, np.uint8) == ord(","))
    return TextColumn.from_lengths(np.diff(comma_indices, prepend=-1) - 1, text.replace(b",", b""))


def _quote_texts(texts: TextColumn) -> list[TextColumn]:
    quotes = _repeat_where(b'"', texts.lengths > 0)
    return [quotes, texts, quotes]


def _repeat_where(value: bytes, mask: NDArray[np.bool_]) -> TextColumn:
    return TextColumn.from_lengths(mask * len(value), value * int(np.count_nonzero(mask)))


def encode_property_columns(row_count: int, columns: Iterable[tuple[str, Cells, str | None]]) -> TextColumn:
    """Return a JSON object for each row. A column is a name, cells, and a decimal mark or None for typed cells."""
    parts = []
    is_empty = np.ones(row_count, bool)
    for name, cells, decimal_mark in columns:
        value_parts = _encode_values(cells, decimal_mark)
        has_value = np.sum([part.lengths for part in value_parts], axis=0) > 0
        is_empty &= ~has_value
        parts += [_repeat_where(b"," + encode_properties({name: 0})[1:-2], has_value), *value_parts]
    objects = TextColumn.join_columns([*parts, _repeat_where(b",", is_empty), TextColumn.repeat_value(b"}", row_count)])
    data = objects.data.copy()
    data[objects.offsets[:-1]] = ord("{")  # replaces the first comma
    return TextColumn(objects.offsets, data)
