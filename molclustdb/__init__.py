"""Chemical clustering and similarity search that lives in PostgreSQL.

`connect` opens a database. `bitbirch`, `butina`, `jarvis_patrick`, `leiden`, `maxmin` and `sphere_exclusion` work on
arrays, which `compute_fingerprints` makes from SMILES.
"""

from collections.abc import Sequence
from importlib import import_module
from typing import TYPE_CHECKING, Any

from molclustdb.errors import MolclustError
from molclustdb.results.structure_renderer import StructureGrid, set_structure_renderer

if TYPE_CHECKING:
    from molclustdb.arrays import bitbirch, butina, jarvis_patrick, leiden, maxmin, sphere_exclusion
    from molclustdb.chem.smiles_arrays import compute_fingerprints
    from molclustdb.connection import Connection, connect
    from molclustdb.results.table import Table

    __version__: str

__all__ = [
    "Connection",
    "MolclustError",
    "Table",
    "bitbirch",
    "butina",
    "compute_fingerprints",
    "connect",
    "jarvis_patrick",
    "leiden",
    "maxmin",
    "sphere_exclusion",
]

_MODULE_BY_NAME = {
    "Connection": "molclustdb.connection",
    "connect": "molclustdb.connection",
    "Table": "molclustdb.results.table",
    "compute_fingerprints": "molclustdb.chem.smiles_arrays",
    "bitbirch": "molclustdb.arrays",
    "butina": "molclustdb.arrays",
    "jarvis_patrick": "molclustdb.arrays",
    "leiden": "molclustdb.arrays",
    "maxmin": "molclustdb.arrays",
    "sphere_exclusion": "molclustdb.arrays",
}


def _import_public_name(name: str) -> Any:
    """Import `name` on first use, so that a process loads numba or the database driver only if it needs them."""
    if name == "__version__":
        return import_module("importlib.metadata").version(__name__)
    if name not in _MODULE_BY_NAME:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_MODULE_BY_NAME[name]), name)


if not TYPE_CHECKING:  # a type checker that sees `__getattr__` accepts every misspelt name
    __getattr__ = _import_public_name


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})


def _render_structures(
    table: "Table", structure_column: str, legend: Sequence[str] | None, column_count: int
) -> StructureGrid:
    from molclustdb.report.structure_grid import draw_structure_grid

    return draw_structure_grid(table, structure_column, legend, column_count)


set_structure_renderer(_render_structures)
