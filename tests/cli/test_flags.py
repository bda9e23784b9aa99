"""Messages spell parameters as the command line declares them."""

import ast
from pathlib import Path

import pytest
from typer.main import get_command

import molclustdb
from molclustdb.cli.app import app
from molclustdb.cli.flags import find_parameter, format_flag
from molclustdb.config.method_options import METHOD_OPTIONS

ROOT_COMMAND = get_command(app)
FUNCTIONS_THAT_NAME_A_PARAMETER = {"format_parameter", "check_boolean", "check_choice", "check_integer", "check_number"}
PYTHON_ONLY_PARAMETERS = {"columns", "first", "n_splits", "on_error", "packed", "scale"}


@pytest.mark.parametrize(
    ("command", "name", "value", "expected"),
    [
        ("cluster", "rebuild", True, "--rebuild"),
        ("cluster", "branching_factor", 50, "--branching-factor 50"),
        ("cluster", "classic", False, "--no-classic"),
        ("cluster", "as_drawn", False, "--parent"),
        ("cluster", "where", "heavy_atoms < 40", "--where 'heavy_atoms < 40'"),
        ("search", "compound", None, "--id"),
        ("search", "smiles", None, "SMILES"),
        ("import", "paths", None, "FILE"),
        ("status", "target", None, "--db"),
        ("pick", "clustering", None, "--clustering"),
        ("report", "clustering", None, "CLUSTERING"),
        ("verify", "run", None, "--run"),
        ("rollback", "run", None, "RUN"),
        ("db", "level", None, "LEVEL"),
        ("status", "library", None, "--library"),
        ("search", "warm", False, "`warm=False`"),
    ],
)
def test_parameter_is_spelt_as_the_command_declares_it(command, name, value, expected):
    assert format_flag(ROOT_COMMAND, command, name, value) == expected


def test_every_parameter_in_a_message_exists_on_the_command_line():
    names = set(METHOD_OPTIONS)
    for path in Path(molclustdb.__file__).parent.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            is_match = isinstance(node, ast.Call) and ast.unparse(node.func) in FUNCTIONS_THAT_NAME_A_PARAMETER
            if is_match and isinstance(node.args[0], ast.Constant):
                names.add(node.args[0].value)
    assert {"threads", "rebuild"} <= names
    assert {name for name in names if find_parameter(ROOT_COMMAND, None, name) is None} <= PYTHON_ONLY_PARAMETERS


def test_errors_use_the_spelling_of_the_running_command(cli):
    assert "RUN must be an integer" in cli("rollback", "a", "0", status=2).stderr
    assert "--top must be an integer" in cli("search", "C", "--library", "a", "--top", "0", status=2).stderr
