"""Tasks are "module:function" strings, which no linter checks. These tests fail if a rename makes one stale."""

import ast
import pkgutil
import re
from pathlib import Path

import pytest

import molclustdb
from molclustdb.chem.batch_fingerprints import DESCRIBE_STRUCTURE_TASK

TASK_NAME = re.compile(r"[a-z_]\w*(?:\.\w+)+:[A-Za-z_][\w.]*")


def find_task_names(source_code):
    """Return the string literals of `source_code` that are task names."""
    constants = (node.value for node in ast.walk(ast.parse(source_code)) if isinstance(node, ast.Constant))
    return {value for value in constants if isinstance(value, str) and TASK_NAME.fullmatch(value)}


PACKAGE_TASK_NAMES = {
    task_name
    for path in Path(molclustdb.__file__).parent.rglob("*.py")
    for task_name in find_task_names(path.read_text(encoding="utf-8"))
}


def test_task_names_are_found_in_constants_and_arguments():
    source_code = 'TASK = "a.b:c"\npool.map_items("a.b:d", ["fps:type", "db.example:5432", "see a.b:g"])'
    assert find_task_names(source_code) == {"a.b:c", "a.b:d"}
    assert DESCRIBE_STRUCTURE_TASK in PACKAGE_TASK_NAMES


@pytest.mark.parametrize("task_name", sorted(PACKAGE_TASK_NAMES))
def test_task_name_resolves_to_a_function(task_name):
    assert callable(pkgutil.resolve_name(task_name))
