"""Run-time type checks of the public API's arguments, derived from its annotations.

Ranges and choices are checked by the operations, with `validation.py`, because the command line needs those too.
"""

import inspect
import os
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache, wraps
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, NamedTuple, TypeVar, Union, Unpack, cast, get_args, get_origin

from molclustdb.config.threads import limit_threads
from molclustdb.errors import UsageError
from molclustdb.parameter_names import format_parameter

Function = TypeVar("Function", bound=Callable[..., Any])

# `Annotated[T, UNCHECKED]` marks a parameter that the function validates itself.
UNCHECKED = object()
_MISMATCH = object()


class _TypeRule(NamedTuple):
    """How to check one annotation. `convert` returns the normalised value, or `_MISMATCH`."""

    descriptions: tuple[str, ...]
    convert: Callable[[Any], Any]


def check_argument_types(function: Function) -> Function:
    """Make `function` raise `UsageError` for an unknown keyword, or an argument that contradicts its annotation.

    `function` receives numpy scalars as Python scalars, path-like objects as `Path`, and iterables as lists. Its
    keyword `threads` limits every step of the call, including those that do not take that argument.
    """

    @cache  # on the first call, so that importing the API costs nothing
    def get_rules() -> tuple[list[str], dict[str, _TypeRule]]:
        return _build_parameter_rules(function)

    @wraps(function)
    def call_with_checked_arguments(*arguments: Any, **keywords: Any) -> Any:
        positional_names, rules = get_rules()
        positional = [
            _check_argument(name, value, rules[name]) for name, value in zip(positional_names, arguments, strict=False)
        ]
        for name, value in keywords.items():
            if name not in rules:
                raise _build_unknown_keyword_error(function.__name__, name, rules)
            keywords[name] = _check_argument(name, value, rules[name])
        with limit_threads(keywords.get("threads")):
            # Python itself reports surplus and missing arguments.
            return function(*positional, *arguments[len(positional) :], **keywords)

    return cast(Function, call_with_checked_arguments)


def _check_argument(name: str, value: Any, rule: _TypeRule) -> Any:
    converted = rule.convert(value)
    if converted is _MISMATCH:
        raise UsageError(f"{format_parameter(name)} must be {_join_alternatives(rule)}, got {value!r:.60}.")
    return converted


def _join_alternatives(rule: _TypeRule) -> str:
    *others, last = rule.descriptions
    return f"{', '.join(others)} or {last}" if others else last


def _build_unknown_keyword_error(function_name: str, keyword: str, parameter_names: Iterable[str]) -> UsageError:
    from difflib import get_close_matches

    names = [name for name in parameter_names if name != "self"]
    if matches := get_close_matches(keyword, names, n=1):
        advice = f"Did you mean {format_parameter(matches[0])}?"
    else:
        advice = f"Choose from: {', '.join(names)}." if names else "It takes no options."
    return UsageError(f"Unknown option {keyword!r} for {function_name}(). {advice}")


def _build_parameter_rules(function: Callable[..., Any]) -> tuple[list[str], dict[str, _TypeRule]]:
    """Return the names of the positional parameters of `function`, and the rule of every parameter."""
    positional_names = []
    annotations: dict[str, Any] = {}
    for name, parameter in inspect.signature(function).parameters.items():
        if get_origin(parameter.annotation) is Unpack:
            annotations |= get_args(parameter.annotation)[0].__annotations__
        else:
            annotations[name] = Any if parameter.annotation is parameter.empty else parameter.annotation
        if parameter.kind is parameter.POSITIONAL_OR_KEYWORD:
            positional_names.append(name)
    return positional_names, {name: _build_rule(annotation) for name, annotation in annotations.items()}


def _build_rule(annotation: Any) -> _TypeRule:
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        return _build_rule(Any if UNCHECKED in arguments else arguments[0])
    if origin in (Union, UnionType):
        return _build_union_rule([_build_rule(argument) for argument in arguments])
    if origin is Literal:
        # Only the type of a literal is checked here: the operation accepts a choice in any letter case.
        return _build_union_rule([_TypeRule((repr(value),), _RULES[type(value)].convert) for value in arguments])
    if origin is Iterable:
        return _build_iterable_rule(_build_rule(arguments[0]))
    return _RULES[origin or annotation]


def _build_union_rule(rules: list[_TypeRule]) -> _TypeRule:
    converters = [rule.convert for rule in rules]

    def convert_union(value: Any) -> Any:
        for convert in converters:
            if (converted := convert(value)) is not _MISMATCH:
                return converted
        return _MISMATCH

    return _TypeRule(tuple(description for rule in rules for description in rule.descriptions), convert_union)


def _build_iterable_rule(element_rule: _TypeRule) -> _TypeRule:
    def convert_iterable(value: Any) -> Any:
        if isinstance(value, str | bytes):
            return _MISMATCH
        try:
            iterator = iter(value)
        except TypeError:
            return _MISMATCH
        elements = list(map(element_rule.convert, iterator))
        return _MISMATCH if any(element is _MISMATCH for element in elements) else elements

    return _TypeRule((f"a list (each element {_join_alternatives(element_rule)})",), convert_iterable)


def _build_scalar_rule(description: str, *accepted_types: type) -> _TypeRule:
    def convert_scalar(value: Any) -> Any:
        value = _unwrap_numpy_scalar(value)
        return value if isinstance(value, accepted_types) and not isinstance(value, bool) else _MISMATCH

    return _TypeRule((description,), convert_scalar)


def _unwrap_numpy_scalar(value: Any) -> Any:
    # A program that has not imported numpy has no numpy scalars. `getattr` covers an import in another thread.
    scalar_type = getattr(sys.modules.get("numpy"), "generic", None)
    return value.item() if scalar_type is not None and isinstance(value, scalar_type) else value


def _convert_boolean(value: Any) -> Any:
    value = _unwrap_numpy_scalar(value)
    return bool(value) if isinstance(value, int) and value in (0, 1) else _MISMATCH


def _convert_sequence(value: Any) -> Any:
    return value if isinstance(value, Sequence) and not isinstance(value, str | bytes) else _MISMATCH


_RULES: dict[Any, _TypeRule] = {
    Any: _TypeRule(("any value",), lambda value: value),
    NoneType: _TypeRule(("None",), lambda value: None if value is None else _MISMATCH),
    bool: _TypeRule(("True", "False"), _convert_boolean),
    int: _build_scalar_rule("an integer", int),
    float: _build_scalar_rule("a number", int, float),
    str: _build_scalar_rule("a string", str),
    Path: _TypeRule(("a path",), lambda value: Path(value) if isinstance(value, os.PathLike) else _MISMATCH),
    Sequence: _TypeRule(("a list",), _convert_sequence),
    Mapping: _TypeRule(("a dict",), lambda value: value if isinstance(value, Mapping) else _MISMATCH),
}
