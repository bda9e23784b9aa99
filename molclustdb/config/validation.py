"""Checks of single argument values. Each returns the normalised value, or raises `UsageError`."""

from numbers import Integral, Real
from typing import Any

from molclustdb.errors import UsageError
from molclustdb.parameter_names import format_parameter

MAX_THREADS = 4096
MAX_CLUSTER_ID = 2**63 - 1


def check_number(name: str, value: Any, minimum: float, maximum: float) -> float:
    """Return `value` as a float from `minimum` to `maximum`. Numeric text is accepted."""
    try:
        parsed = float(value) if isinstance(value, Real | str) and not isinstance(value, bool) else None
    except (ValueError, OverflowError):
        parsed = None
    if parsed is None or not minimum <= parsed <= maximum:
        raise UsageError(f"{format_parameter(name)} must be a number from {minimum} to {maximum}, got {value!r}.")
    return parsed


def check_integer(name: str, value: Any, minimum: int, maximum: int | None = None) -> int:
    """Return `value` as an int from `minimum` to `maximum`. None means that there is no maximum."""
    is_integer = isinstance(value, Integral) and not isinstance(value, bool)
    if not is_integer or value < minimum or (maximum is not None and value > maximum):
        bounds = f"of at least {minimum}" if maximum is None else f"from {minimum} to {maximum:,}"
        raise UsageError(f"{format_parameter(name)} must be an integer {bounds}, got {value!r}.")
    return int(value)


def check_boolean(name: str, value: Any) -> bool:
    """Accept only True, False, 1 and 0, because `bool("false")` is true."""
    if str(value) not in ("True", "False", "1", "0") or isinstance(value, str):
        raise UsageError(f"{format_parameter(name)} must be True or False, got {value!r:.60}.")
    return bool(value)


def check_choice(name: str, value: Any, choices: tuple[str, ...]) -> str:
    """Return the one of the lower-case `choices` that equals `value` in any letter case."""
    if str(value).lower() not in choices:
        raise UsageError(f"Unknown {format_parameter(name)} {value!r}. Choose from: {', '.join(choices)}.")
    return str(value).lower()


def check_thread_count(threads: Any) -> int | None:
    """Return the thread count, or None for all cores."""
    return None if threads is None else check_integer("threads", threads, 1, MAX_THREADS)


def check_sql_condition(where: Any, name: str = "where") -> str | None:
    """Return the stripped condition, or None if it is missing or blank."""
    if not isinstance(where, str | None):
        raise UsageError(f'{format_parameter(name)} must be SQL text, such as "heavy_atoms < 40", got {where!r:.60}.')
    return (where or "").strip() or None
