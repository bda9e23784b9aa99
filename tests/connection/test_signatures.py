"""The methods of `Connection` match their operations, and are documented."""

import ast
import inspect
import re
import subprocess
import sys
import textwrap
from importlib import import_module
from typing import get_args, get_overloads

import pytest

from molclustdb.config.method_options import METHOD_OPTIONS
from molclustdb.connection import Connection

METHOD_NAMES = [name for name in dir(Connection) if not name.startswith("_") and name != "close"]


def parse_method(method):
    """Return the operation that `method` imports, and the syntax tree of its call."""
    *_, import_statement, return_statement = ast.parse(textwrap.dedent(inspect.getsource(method))).body[0].body
    return getattr(import_module(import_statement.module), import_statement.names[0].name), return_statement.value


def get_parameters(function):
    """Return the parameters of `function` after `self` or `store`."""
    return list(inspect.signature(function).parameters.values())[1:]


@pytest.mark.parametrize("name", METHOD_NAMES)
def test_parameters_and_defaults_match_the_operation(name):
    method = getattr(Connection, name)
    operation, _ = parse_method(method)
    actual, expected = (
        [
            "**" if parameter.kind is parameter.VAR_KEYWORD else (parameter.name, parameter.kind, parameter.default)
            for parameter in get_parameters(function)
        ]
        for function in (method, operation)
    )
    assert actual == expected


@pytest.mark.parametrize("name", METHOD_NAMES)
def test_every_argument_is_forwarded(name):
    method = getattr(Connection, name)
    _, call = parse_method(method)
    forwarded = [ast.unparse(argument) for argument in (*call.args, *(keyword.value for keyword in call.keywords))]
    assert forwarded == ["self.store", *(parameter.name for parameter in get_parameters(method))]
    assert all(keyword.arg in (None, keyword.value.id) for keyword in call.keywords)


@pytest.mark.parametrize("name", METHOD_NAMES)
def test_docstring_describes_every_parameter(name):
    method = getattr(Connection, name)
    expected = []
    for parameter in get_parameters(method):
        expected += METHOD_OPTIONS if parameter.kind is parameter.VAR_KEYWORD else [parameter.name]
    assert re.findall(r"^    (\w+): \S", inspect.getdoc(method), re.MULTILINE) == expected


@pytest.mark.parametrize("method", [Connection.search, Connection.assign, Connection.search_exact])
def test_overloads_have_the_parameters_of_the_implementation(method):
    expected = {parameter.name: parameter.annotation for parameter in get_parameters(method) if parameter.name != "out"}
    assert len(get_overloads(method)) == 2
    for overload in get_overloads(method):
        *parameters, options = get_parameters(overload)
        actual = {parameter.name: parameter.annotation for parameter in parameters if parameter.name != "out"}
        assert actual | get_args(options.annotation)[0].__annotations__ == expected


def test_connect_imports_no_operation_and_no_large_library():
    program = "import sys, molclustdb; molclustdb.connect().close(); print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", program], check=True, capture_output=True, text=True).stdout.split()
    assert "molclustdb.connection" in modules
    assert not {"molclustdb.operations", "numpy", "numba", "pyarrow", "rdkit", "sqlalchemy"}.intersection(modules)
