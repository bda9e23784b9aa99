"""Structure drawings and grids of them. RDKit runs in child processes, so this module does not import it."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from molclustdb.chem.process_pool import ProcessPool
from molclustdb.config.substructure import SubstructureQuery
from molclustdb.errors import NotFoundError
from molclustdb.report.canvas import GRID_COLOUR, MUTED_TEXT_COLOUR, TEXT_COLOUR, Canvas
from molclustdb.report.figure import Figure
from molclustdb.results.formatting import format_columns, truncate_text
from molclustdb.results.table import Table

DRAW_TASK = "molclustdb.chem.depiction:draw_structure"
DRAW_HIT_TASK = "molclustdb.chem.hit_depiction:draw_hit"
BATCH_SIZE = 50
CELL_WIDTH = 220
DRAWING_HEIGHT = 160
LINE_HEIGHT = 16
MAX_LINE_LENGTH = 32
ID_COLUMNS = ("compound", "medoid", "query")
PREFERRED_COLUMNS = (
    "rank",
    "part",
    "cluster_id",
    "hits",
    "size",
    "similarity",
    "similarity_to_medoid",
    "value",
    "reason",
)
MAX_DETAIL_COLUMNS = 3


class Drawing(NamedTuple):
    """The SVG of a structure, or the reason why it could not be drawn."""

    svg: str | None
    error: str | None


def draw_structures(
    pool: ProcessPool, requests: Sequence[tuple[str, str | None, str | None]], query: SubstructureQuery | None = None
) -> list[Drawing]:
    """Draw each (SMILES, reference SMILES, SMARTS) in `requests` with `chem.depiction.draw_structure`.

    A `query` replaces each SMARTS.
    """
    batches = ((None, list(requests[start : start + BATCH_SIZE])) for start in range(0, len(requests), BATCH_SIZE))
    drawings: list[Drawing] = []
    results = pool.map_batches(DRAW_HIT_TASK, batches, query) if query else pool.map_batches(DRAW_TASK, batches)
    for _, (svgs, errors) in results:
        drawings += (Drawing(svg, errors.get(index)) for index, svg in enumerate(svgs))
    return drawings


def draw_structure_grid(table: Table, structure_column: str, legend: Sequence[str] | None, column_count: int) -> Figure:
    """Draw the structures in `table[structure_column]`, aligned with the first, in `column_count` columns.

    `legend` names the columns or properties to print under each structure. None selects them automatically.
    """
    if legend is None:
        legend = _select_legend_columns(table, structure_column)
    legend = [legend] if isinstance(legend, str) else list(legend)
    if not set(legend) <= set(table.columns):
        table = table.spread()
    for name in legend:
        if name not in table.columns:
            raise NotFoundError.from_known_names("column", name, table.columns, "")
    smiles_values = [str(value or "") for value in table.column(structure_column)]
    with ProcessPool(None if len(table) > BATCH_SIZE else 1) as pool:
        requests = [(smiles, smiles_values[0], None) for smiles in smiles_values]
        drawings = draw_structures(pool, requests, table.highlighted_query)

    legend_columns = format_columns({name: table.column(name) for name in legend})
    column_count = max(1, min(column_count, len(table)))
    row_count = max(1, math.ceil(len(table) / column_count))
    cell_height = DRAWING_HEIGHT + LINE_HEIGHT * len(legend_columns) + 12
    canvas = Canvas("Structures", CELL_WIDTH * column_count, cell_height * row_count)
    for index, drawing in enumerate(drawings):
        left = index % column_count * CELL_WIDTH
        top = index // column_count * cell_height
        _add_cell(canvas, drawing, left, top, cell_height)
        for line_index, (name, cells, _) in enumerate(legend_columns):
            is_id = line_index == 0 and name in ID_COLUMNS
            text = cells[index] if is_id or not cells[index] else f"{name} {cells[index]}"
            y = top + DRAWING_HEIGHT + LINE_HEIGHT * line_index + 8
            colour = TEXT_COLOUR if is_id else MUTED_TEXT_COLOUR
            canvas.add_text(left + CELL_WIDTH / 2, y, truncate_text(text, MAX_LINE_LENGTH), "middle", colour)
    return canvas.to_figure()


def _add_cell(canvas: Canvas, drawing: Drawing, left: int, top: int, height: int) -> None:
    """Add the border of a cell, and inside it the structure or the drawing's error."""
    canvas.add_element(
        "rect",
        x=left + 2.5,
        y=top + 2.5,
        width=CELL_WIDTH - 5,
        height=height - 5,
        rx=6,
        fill="none",
        stroke=GRID_COLOUR,
    )
    if drawing.svg:
        canvas.add_element("svg", drawing.svg, x=left + 4, y=top + 4, width=CELL_WIDTH - 8, height=DRAWING_HEIGHT - 6)
    else:
        message = truncate_text(str(drawing.error), MAX_LINE_LENGTH)
        canvas.add_text(left + CELL_WIDTH / 2, top + DRAWING_HEIGHT / 2, message, "middle")


def _select_legend_columns(table: Table, structure_column: str) -> list[str]:
    """Return an id column and up to `MAX_DETAIL_COLUMNS` others. If there are more, `PREFERRED_COLUMNS` are used."""
    id_columns = [name for name in ID_COLUMNS if name in table.columns][:1]
    detail_columns = [name for name in table.columns if name not in (*id_columns, structure_column, "properties")]
    if len(detail_columns) > MAX_DETAIL_COLUMNS:
        detail_columns = [name for name in PREFERRED_COLUMNS if name in detail_columns] or detail_columns
    return id_columns + detail_columns[:MAX_DETAIL_COLUMNS]
