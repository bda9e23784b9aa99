"""Printing results to stdout, as text or JSON."""

import dataclasses
import json
import math
from collections.abc import Mapping
from datetime import date, time
from typing import Any

from molclustdb.results.formatting import escape_control_characters
from molclustdb.results.table import Table


def print_result(result: object, as_json: bool) -> None:
    """Print `result` as JSON if `as_json` is set, and otherwise as text with its control characters escaped."""
    if as_json:
        print(json.dumps(_convert_to_json_value(result), indent=2))
    else:
        print("\n".join(map(escape_control_characters, str(result).split("\n"))))


def _convert_to_json_value(value: Any) -> Any:
    """Convert `value` to the types of standard JSON. That has no NaN or infinity, so those become strings."""
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, float):
        return value if math.isfinite(value) else json.dumps(value)
    if isinstance(value, Mapping):
        return {str(key): _convert_to_json_value(item) for key, item in value.items()}
    if isinstance(value, list | tuple | Table):
        return [_convert_to_json_value(item) for item in value]
    if dataclasses.is_dataclass(value):
        names = [field.name for field in dataclasses.fields(value) if field.repr]
        return {name: _convert_to_json_value(getattr(value, name)) for name in names}
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, bytes):
        return "\\x" + value.hex()
    return _convert_to_json_value(value.tolist()) if hasattr(value, "tolist") else str(value)
