"""The kernel cache: when an entry is reused, and which edits invalidate it."""

import ast
import os
import shutil
import subprocess
import sys

import pytest

from molclustdb.kernels.compiler import KERNEL_DIRECTORY, KERNEL_IMPORT_PATTERN

PROGRAM = """
import sys, numpy
from molclustdb.kernels import rows

popcounts = numpy.zeros(1, "i8")
rows.count_row_bits(numpy.full((1, 8), 7, "u8"), popcounts)
assert popcounts[0] == 24
assert rows.__file__.startswith(sys.argv[1])
print(rows.count_row_bits.stats.cache_misses.total(), "numba.np.arraymath" in sys.modules)
"""
# The number of cache misses, and whether numba's compiler was initialised.
COMPILED = ["1", "True"]
LOADED_FROM_CACHE = ["0", "False"]


def copy_package(directory):
    """Copy the package into `directory` with new modification times, and return `directory`."""
    ignore = shutil.ignore_patterns("__pycache__")
    shutil.copytree(KERNEL_DIRECTORY.parent, directory / "molclustdb", ignore=ignore, copy_function=shutil.copy)
    return directory


def edit_kernel_module(checkout, name):
    with (checkout / "molclustdb" / "kernels" / name).open("a") as file:
        file.write("# edited\n")


def run_kernel(checkout, cache_directory):
    """Call one kernel of the package in `checkout` in a new process, and return the words that `PROGRAM` prints."""
    environment = os.environ | {"NUMBA_CACHE_DIR": str(cache_directory), "PYTHONPATH": str(checkout)}
    command = [sys.executable, "-c", PROGRAM, str(checkout)]
    return subprocess.check_output(command, env=environment, cwd=checkout, text=True).split()


def test_cache_entry_depends_only_on_the_module_and_its_imports(tmp_path):
    cache_directory = tmp_path / "cache"
    assert run_kernel(copy_package(tmp_path / "first"), cache_directory) == COMPILED

    checkout = copy_package(tmp_path / "second")
    edit_kernel_module(checkout, "birch.py")  # not imported by rows.py
    assert run_kernel(checkout, cache_directory) == LOADED_FROM_CACHE

    edit_kernel_module(checkout, "vectors.py")
    assert run_kernel(checkout, cache_directory) == COMPILED


def test_damaged_cache_file_is_a_cache_miss_and_is_replaced(tmp_path):
    checkout = KERNEL_DIRECTORY.parents[1]
    assert run_kernel(checkout, tmp_path) == COMPILED
    (index_path,) = tmp_path.rglob("*.nbi")
    index_path.write_bytes(index_path.read_bytes()[:40])
    assert run_kernel(checkout, tmp_path) == COMPILED

    (data_path,) = tmp_path.rglob("*.nbc")
    data = data_path.read_bytes()
    data_path.write_bytes(data[:200] + bytes(500) + data[700:])  # inside the machine code, so it still unpickles
    assert run_kernel(checkout, tmp_path) == COMPILED
    assert run_kernel(checkout, tmp_path) == LOADED_FROM_CACHE


def test_unwritable_cache_directory_falls_back_to_the_package_directory(tmp_path):
    checkout = copy_package(tmp_path / "checkout")
    (tmp_path / "file").touch()
    cache_directory = tmp_path / "file" / "cache"
    assert run_kernel(checkout, cache_directory) == COMPILED
    assert run_kernel(checkout, cache_directory) == LOADED_FROM_CACHE

    edit_kernel_module(checkout, "vectors.py")
    assert run_kernel(checkout, cache_directory) == COMPILED


@pytest.mark.parametrize(
    "path", [path for path in sorted(KERNEL_DIRECTORY.rglob("*.py")) if path.stem != "compiler"], ids=lambda p: p.stem
)
def test_source_digest_covers_every_package_import(path):
    """A constant or inline function from a module outside the digest would leave stale code in the cache."""
    imported_modules = set()
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            imported_modules.update(alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            imported_modules.add("." * node.level + (node.module or ""))
    expected = {name for name in imported_modules if name.startswith(("molclustdb", "."))}
    matched = {f"molclustdb.kernels.{name.decode()}" for name in KERNEL_IMPORT_PATTERN.findall(path.read_bytes())}
    assert matched == expected
