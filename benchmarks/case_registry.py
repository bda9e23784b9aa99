"""Registration and discovery of the cases in `cases/`."""

import pkgutil
from collections.abc import Callable, Iterator
from enum import Enum
from importlib import import_module
from typing import NamedTuple

import cases
from context import BenchmarkContext
from results import Row

CaseFunction = Callable[[BenchmarkContext], Iterator[Row]]


class Subject(Enum):
    """The heading under which a case appears in the docs. Cases run in the order of their subjects."""

    ARRAYS = "Clustering and picking on arrays"
    SEARCH = "Search"
    CLUSTERING = "The default clustering"
    ANALYSIS = "The demo, reports and analysis"
    IMPORT = "Import"
    EXPORT = "Export"
    RESOURCES = "Exact Butina, memory limits and Dask"
    UPDATES = "Updates and stable ids"
    INTERFACES = "Every interface"
    SCALE = "Ten million compounds"


class Case(NamedTuple):
    """A registered case. `register_case` describes the fields."""

    name: str
    subject: Subject
    function: CaseFunction
    is_default: bool
    is_in_docs: bool


_CASES: dict[str, Case] = {}


def register_case(
    name: str, subject: Subject, *, is_default: bool = True, is_in_docs: bool = True
) -> Callable[[CaseFunction], CaseFunction]:
    """Return a decorator that registers a generator of rows as the case `name`. Its docstring appears in `--help`.

    If `is_default` is false, the case runs only when the command line names it. If `is_in_docs` is false, `--tables`
    prints it only when the command line names it.
    """

    def register_function(function: CaseFunction) -> CaseFunction:
        if name in _CASES:
            raise ValueError(f"The case name {name!r} is already used in {_CASES[name].function.__module__}.")
        _CASES[name] = Case(name, subject, function, is_default, is_in_docs)
        return function

    return register_function


def discover_cases() -> dict[str, Case]:
    """Import every module in `cases/`, and return the registered cases by name, in the order in which they run."""
    for module in pkgutil.iter_modules(cases.__path__):
        import_module(f"cases.{module.name}")
    return {name: case for subject in Subject for name, case in _CASES.items() if case.subject is subject}
