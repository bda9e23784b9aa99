"""Conversion of a column of Python values to an Arrow array.

pyarrow infers one type for a column, and fails or loses data where there is none. Such values become text here, so
that `>10000` among numbers, or a PostgreSQL range, is preserved.
"""

import json
from collections.abc import Sequence
from datetime import date, time, timedelta
from itertools import accumulate
from numbers import Real
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc


def decode_json_column(column: pa.ChunkedArray) -> list[Any]:
    """Return the values of the JSON texts in `column`. Each chunk is parsed in one call, as a JSON array."""
    values = []
    for chunk in column.fill_null("null").chunks:
        texts = pa.ListArray.from_arrays([0, len(chunk)], chunk)
        values += json.loads(f"[{pc.binary_join(texts, pa.scalar(',', chunk.type))[0].as_py()}]")
    return values


def convert_to_arrow(values: Sequence[Any]) -> pa.Array:
    """Return `values` as an array: dicts as a struct, lists as a list, and values with no common type as text."""
    value_types = _get_value_types(values)
    if value_types == {dict}:
        return _convert_dicts(values)
    if value_types and value_types <= {list, tuple}:
        return _convert_lists(values)
    array = try_convert_scalars(values)
    if array is not None:
        return array
    return pa.array([None if value is None else _convert_to_text(value) for value in values], pa.string())


def try_convert_scalars(values: Sequence[Any]) -> pa.Array | None:
    """Return `values` as an array of one scalar type, or None if no such type represents them exactly."""
    if not _has_common_scalar_type(values):
        return None
    try:
        return pa.array(values)
    except (ValueError, OverflowError):  # such as an integer of more than 64 bits
        return None


def _get_value_types(values: Sequence[Any]) -> set[type]:
    return set(map(type, values)) - {type(None)}


def _has_common_scalar_type(values: Sequence[Any]) -> bool:
    value_types = _get_value_types(values)
    if len(value_types) > 1:
        return bool not in value_types and all(issubclass(value_type, Real) for value_type in value_types)
    if value_types == {time}:  # Arrow's time type has no time zone
        return all(value is None or value.tzinfo is None for value in values)
    return all(issubclass(value_type, Real | str | bytes | date | timedelta) for value_type in value_types)


def _convert_dicts(values: Sequence[dict[str, Any] | None]) -> pa.Array:
    keys = list(dict.fromkeys(key for value in values for key in value or ()))
    if not keys:
        return pa.array(values, pa.struct([]))
    fields = [convert_to_arrow([value.get(key) if value else None for value in values]) for key in keys]
    return pa.StructArray.from_arrays(fields, names=keys, mask=_get_null_mask(values))


def _convert_lists(values: Sequence[Sequence[Any] | None]) -> pa.Array:
    offsets = pa.array(accumulate((len(value or ()) for value in values), initial=0), pa.int32())
    elements = convert_to_arrow([element for value in values for element in value or ()])
    return pa.ListArray.from_arrays(offsets, elements, mask=_get_null_mask(values))


def _get_null_mask(values: Sequence[Any]) -> pa.Array:
    return pa.array([value is None for value in values], pa.bool_())


def _convert_to_text(value: Any) -> str:
    text = json.dumps(value, ensure_ascii=False, default=str) if isinstance(value, dict | list) else str(value)
    return text.encode(errors="backslashreplace").decode()  # UTF-8 cannot encode a lone surrogate
