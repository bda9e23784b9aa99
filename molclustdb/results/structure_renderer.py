"""The interface through which tables draw structures.

Drawing needs the `report` and `chem` layers, which import `results`. To avoid a cycle, `molclustdb/__init__.py` passes
the implementation to `set_structure_renderer`.
"""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Protocol

if TYPE_CHECKING:
    from pathlib import Path


class StructureGrid(Protocol):
    """A figure of structures, which a notebook displays and `save` writes as SVG or PNG."""

    @property
    def width(self) -> int: ...

    @property
    def height(self) -> int: ...

    @property
    def svg(self) -> str: ...

    def save(self, out: "str | Path", scale: float = 3) -> "Path": ...

    def _repr_html_(self) -> str: ...


# The arguments are the table, its structure column, the legend columns and the number of grid columns.
StructureRenderer = Callable[[Any, str, Sequence[str] | None, int], StructureGrid]

_renderer: StructureRenderer


def set_structure_renderer(renderer: StructureRenderer) -> None:
    """Make `renderer` the function that draws the structures of every table."""
    global _renderer
    _renderer = renderer


def get_structure_renderer() -> StructureRenderer:
    """Return the function that was passed to `set_structure_renderer`."""
    return _renderer
