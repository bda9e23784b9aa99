"""How messages spell a parameter: as in Python by default, as a flag on the command line, or as in a SQL call."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

ParameterFormatter = Callable[[str, object], str]


def format_python_parameter(name: str, value: object) -> str:
    """Return `name` as a keyword argument, with `value` unless that is None."""
    return f"`{name}`" if value is None else f"`{name}={value!r}`"


# One value for the whole process, because messages are also composed in worker threads.
_formatters: list[ParameterFormatter] = [format_python_parameter]
_is_for_sql_caller = ContextVar("is_for_sql_caller", default=False)


def format_parameter(name: str, value: object = None) -> str:
    """Spell the Python parameter `name`, with `value` if one is given, for the interface that is in use.

    `format_parameter("rebuild", True)` is `rebuild=True` in Python and `--rebuild` on the command line.
    """
    if _is_for_sql_caller.get():
        return f"`{name}`" if value is None else f"`{name} => {value!r}`"
    return _formatters[-1](name, value)


@contextmanager
def use_parameter_formatter(formatter: ParameterFormatter) -> Iterator[None]:
    """Spell parameters with `formatter` inside the block."""
    _formatters.append(formatter)
    try:
        yield
    finally:
        _formatters.pop()


@contextmanager
def use_sql_parameter_names() -> Iterator[None]:
    """Spell parameters as the named arguments of a SQL routine inside the block, in this thread only."""
    token = _is_for_sql_caller.set(True)
    try:
        yield
    finally:
        _is_for_sql_caller.reset(token)
