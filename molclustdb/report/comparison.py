"""The summary, the plots and the HTML page of a library comparison."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from molclustdb.chem.process_pool import ProcessPool
from molclustdb.config.identity import IDENTITY_LEVELS
from molclustdb.report.canvas import (
    AMBER,
    GREY,
    GRID_COLOUR,
    PALE_TEAL,
    TEAL,
    TEXT_COLOUR,
    Canvas,
    Scale,
    format_percent,
)
from molclustdb.report.figure import Figure
from molclustdb.report.rendering import render_page
from molclustdb.report.structure_grid import Drawing, draw_structures
from molclustdb.results.formatting import format_count
from molclustdb.results.table import Result, Table

# The label of each category. Every compared compound is in exactly one.
LABELS = {
    "structure": "Same structure",
    "parent": "Other salt or charge state",
    "tautomer": "Tautomer",
    "stereoisomer": "Stereoisomer",
    "similar": "Close analogue",
    "novel": "Novel",
}
CATEGORIES = (*IDENTITY_LEVELS, "similar", "novel")
COLOURS = {**dict.fromkeys(IDENTITY_LEVELS, GREY), "similar": PALE_TEAL, "novel": TEAL}
EXAMPLE_COUNTS = {**dict.fromkeys(IDENTITY_LEVELS, 3), "similar": 6, "novel": 9}
BIN_COUNT = 40
ALTERNATIVE_THRESHOLDS = (0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9)


@dataclass(frozen=True)
class ComparisonSummary(Result):
    """The settings of a comparison, the `counts` of its `compounds` by category, and the files that it wrote."""

    library: str
    against: list[str]
    where: str | None
    fingerprint: str
    similarity: float
    compounds: int
    against_compounds: int
    counts: dict[str, int]
    out: str | None
    report: str | None

    @property
    def match_count(self) -> int:
        return sum(self.counts[level] for level in IDENTITY_LEVELS)

    def __str__(self) -> str:
        level_counts = ", ".join(f"{self.counts[level]:,} {level}" for level in IDENTITY_LEVELS if self.counts[level])
        lines = [
            f"{self.library}: {format_count(self.compounds, 'compound')}, compared with "
            f"{self.against_compounds:,} of {', '.join(self.against)} by {self.fingerprint}.",
            f"  With a match: {self.match_count:,}" + (f" ({level_counts})" if level_counts else ""),
            f"  Close analogues, at similarity {self.similarity:g} or more: {self.counts['similar']:,}",
            f"  Novel: {self.counts['novel']:,} ({format_percent(self.counts['novel'] / self.compounds)})",
        ]
        return "\n".join(lines + [f"Wrote {path}." for path in (self.out, self.report) if path])


class Example(NamedTuple):
    """A `row` of the comparison, drawn beside its match or, if it has none, its nearest neighbour."""

    row: dict[str, Any]
    drawing: Drawing
    counterpart: Drawing


def render_comparison_page(
    summary: ComparisonSummary,
    table: Table,
    categories: NDArray[np.int64],
    similarities: NDArray[np.float64],
    pool: ProcessPool,
) -> str:
    """Return the page. `categories` has an index into `CATEGORIES` for each row of `table`, as has `similarities`."""
    unmatched_similarities = similarities[categories >= len(IDENTITY_LEVELS)]
    thresholds = sorted({*ALTERNATIVE_THRESHOLDS, summary.similarity})
    return render_page(
        "comparison.html",
        ["figures.js"],
        summary=summary,
        labels=LABELS,
        figures={"overlap": _plot_overlap(summary), "nearest": _plot_histogram(summary, categories, similarities)},
        median_similarity=float(np.median(similarities)),
        novel_counts={threshold: int((unmatched_similarities < threshold).sum()) for threshold in thresholds},
        examples={
            name: _draw_examples(table, np.flatnonzero(categories == index), similarities, EXAMPLE_COUNTS[name], pool)
            for index, name in enumerate(CATEGORIES)
        },
        created_at=datetime.now().astimezone(),
    )


def _draw_examples(
    table: Table, row_indices: NDArray[np.intp], similarities: NDArray[np.float64], count: int, pool: ProcessPool
) -> list[Example]:
    """Draw up to `count` of `row_indices`, at evenly spaced quantiles of their similarity, so that they are typical."""
    ranked_indices = row_indices[np.argsort(similarities[row_indices], kind="stable")]
    count = min(count, len(ranked_indices))
    rows = [table[ranked_indices[(2 * rank + 1) * len(ranked_indices) // (2 * count)]] for rank in range(count)]
    requests: list[tuple[str, str | None, str | None]] = []
    for row in rows:
        smiles, counterpart_smiles = row["smiles"] or "", row["match_smiles"] or row["nearest_smiles"] or ""
        requests += [(smiles, None, None), (counterpart_smiles, smiles, None)]
    drawings = draw_structures(pool, requests)
    return list(map(Example, rows, drawings[::2], drawings[1::2]))


def _plot_overlap(summary: ComparisonSummary) -> Figure:
    canvas = Canvas("Compounds by category", 480, 270)
    x_scale = Scale(0, max(summary.counts.values()), 160, 370)
    row_height = 264 / len(CATEGORIES)
    for index, (name, count) in enumerate(summary.counts.items()):
        y = row_height * (index + 0.5)
        if index:
            canvas.add_line([(0, y - row_height / 2), (480, y - row_height / 2)], GRID_COLOUR)
        canvas.add_text(0, y, LABELS[name], fill=TEXT_COLOUR)
        canvas.add_bar(x_scale.start, y - 10, max(x_scale(count) - x_scale.start, min(count, 2)), 20, COLOURS[name])
        canvas.add_text(x_scale(count) + 8, y, f"{count:,}", fill=TEXT_COLOUR)
        canvas.add_text(480, y, format_percent(count / summary.compounds), "end")
    return canvas.to_figure()


def _plot_histogram(
    summary: ComparisonSummary, categories: NDArray[np.int64], similarities: NDArray[np.float64]
) -> Figure:
    """Plot `similarities` in bars that are stacked by category, with a line at the threshold."""
    masks = {
        "novel": categories == CATEGORIES.index("novel"),
        "similar": categories == CATEGORIES.index("similar"),
        "structure": categories < len(IDENTITY_LEVELS),
    }
    edges = np.arange(BIN_COUNT + 1) / BIN_COUNT
    counts = {name: np.histogram(similarities[mask], edges)[0] for name, mask in masks.items()}
    canvas = Canvas("The similarity of each compound to its nearest neighbour", 480, 270)
    x_scale = Scale(0, 1, 44, 470)
    y_scale = Scale(0, 1.05 * max(5, int(np.sum(list(counts.values()), axis=0).max())), 228, 30)
    canvas.add_y_axis(y_scale, x_scale.start, x_scale.end, "Compounds")
    bottoms = np.zeros(BIN_COUNT, np.int64)
    for index, (name, bin_counts) in enumerate(counts.items()):
        for bin_index in np.flatnonzero(bin_counts):
            left, right = x_scale(edges[bin_index]), x_scale(edges[bin_index + 1])
            bottom, top = y_scale(bottoms[bin_index]), y_scale(bottoms[bin_index] + bin_counts[bin_index])
            canvas.add_bar(left + 0.5, min(top, bottom - 1), right - left - 1, max(bottom - top, 1), COLOURS[name])
        bottoms += bin_counts
        legend_x = (170, 240, 360)[index]
        canvas.add_bar(legend_x, 2, 12, 12, COLOURS[name])
        canvas.add_text(legend_x + 17, 8, "With a match" if name == "structure" else LABELS[name])
    canvas.add_x_axis(x_scale, y_scale.end, y_scale.start, "Tanimoto similarity")
    threshold_x = x_scale(summary.similarity)
    canvas.add_line([(threshold_x, y_scale.start), (threshold_x, y_scale.end - 6)], AMBER, stroke_dasharray="5 4")
    return canvas.to_figure()
