"""The plots and the HTML page of a threshold sweep."""

from collections.abc import Mapping
from datetime import datetime
from operator import attrgetter

import numpy as np
from numpy.typing import NDArray

from molclustdb.report.canvas import (
    AMBER,
    GREY,
    MUTED_TEXT_COLOUR,
    PALE_TEAL,
    SERIES_COLOURS,
    TEAL,
    Canvas,
    Scale,
    format_percent,
    format_tick,
)
from molclustdb.report.figure import Figure
from molclustdb.report.plots import estimate_density
from molclustdb.report.rendering import render_page
from molclustdb.report.sweep import Recommendation, Sweep, SweepStep
from molclustdb.results.formatting import format_columns
from molclustdb.results.table import Table

SPARKLINE_CHARACTERS = " ▁▂▃▄▅▆▇█"
SPARKLINE_WIDTH = 50
# For each figure name: its title, and the function that reads the metric from a step.
METRICS = {
    "clusters": ("Clusters", attrgetter("cluster_count")),
    "singletons": ("Singletons", attrgetter("singleton_count")),
    "singleton_ratio": ("Singletons per cluster", attrgetter("singleton_ratio")),
    "largest": ("Largest cluster", attrgetter("largest_size")),
    "medoid_isim": ("Medoid iSIM", attrgetter("medoid_isim")),
    "retention": ("Analogue retention", attrgetter("retention")),
    "core_coverage": ("Core coverage", attrgetter("core_coverage")),
    "seconds": ("Seconds", attrgetter("seconds")),
}


def format_sparkline(similarities: NDArray[np.float64]) -> str:
    """Return a one-line histogram of `similarities`, shape (n,), over the range 0 to 1. Empty bins are spaces."""
    counts, _ = np.histogram(similarities, SPARKLINE_WIDTH, (0, 1))
    levels = np.ceil(counts / counts.max() * (len(SPARKLINE_CHARACTERS) - 1)).astype(int)
    return "".join(SPARKLINE_CHARACTERS[level] for level in levels)


def plot_sweep_figures(sweep: Sweep, recommended_step: SweepStep) -> dict[str, Figure]:
    """Return the plots of `sweep` by name, each with `recommended_step` marked. Empty plots are omitted."""
    figures = {"pairs": _plot_pair_similarities(sweep, recommended_step)}
    for name, (title, get_value) in METRICS.items():
        points = [(step, get_value(step)) for step in sweep.steps if get_value(step) is not None]
        if points:
            reference_value = sweep.isim if name == "medoid_isim" else None
            figures[name] = _plot_metric(name, title, points, recommended_step, reference_value)
    return figures


def render_sweep_page(
    sweep: Sweep, table: Table, figures: Mapping[str, Figure], recommendation: Recommendation, command: str
) -> str:
    """Return the HTML page of `sweep`. `table` has one row per step, and `command` builds the recommended step."""
    return render_page(
        "sweep.html",
        ["figures.js"],
        sweep=sweep,
        columns=format_columns({name: table.column(name) for name in table.columns if name != "recommended"}),
        figures=figures,
        recommended_step=recommendation.step,
        reason=recommendation.reason,
        command=command,
        created_at=datetime.now().astimezone(),
    )


def _plot_pair_similarities(sweep: Sweep, recommended_step: SweepStep) -> Figure:
    """Plot the density of the pair similarities, with lines at the iSIM and at each step's threshold."""
    canvas = Canvas("The similarity of pairs of compounds", 700, 240)
    thresholds = {step.similarity for step in sweep.steps}
    max_similarity = min(1.0, 1.1 * max(*thresholds, float(np.quantile(sweep.pair_similarities, 0.999)), 0.1))
    x_scale = Scale(0, max_similarity, 8, 688)
    y_scale = Scale(0, 1, 198, 34)
    bottom = y_scale.start
    positions, densities = estimate_density(sweep.pair_similarities, 0, max_similarity, 200)
    outline = zip(map(x_scale, positions), map(y_scale, densities), strict=True)
    canvas.add_line([(x_scale.start, bottom), *outline, (x_scale.end, bottom)], TEAL, PALE_TEAL)
    canvas.add_x_axis(x_scale, y_scale.end, bottom, "Tanimoto similarity")
    isim_x = x_scale(sweep.isim)
    canvas.add_line([(isim_x, bottom), (isim_x, 20)], TEAL, stroke_dasharray="5 4")
    canvas.add_text(max(34, isim_x), 10, f"iSIM {sweep.isim:.3f}", "middle", TEAL)
    for x in map(x_scale, thresholds):
        canvas.add_line([(x, bottom), (x, 150)], MUTED_TEXT_COLOUR)
    recommended_x = x_scale(recommended_step.similarity)
    canvas.add_line([(recommended_x, bottom), (recommended_x, 40)], AMBER, stroke_width=2)
    canvas.add_text(min(640, recommended_x), 30, f"recommended {recommended_step.similarity:g}", "middle", AMBER)
    return canvas.to_figure()


def _get_threshold(step: SweepStep) -> float:
    """Return the distance if `step` was specified by one, otherwise its similarity."""
    return step.options.get("distance", step.similarity)


def _plot_metric(
    name: str,
    title: str,
    points: list[tuple[SweepStep, float]],
    recommended_step: SweepStep,
    reference_value: float | None,
) -> Figure:
    """Plot `points` against the threshold, with one line per variant and a horizontal line at `reference_value`."""
    variants = list(dict.fromkeys(step.variant for step, _ in points))
    legend_row_count = len(variants) if len(variants) > 1 else 0
    canvas = Canvas(f"{title} by threshold", 340, 240 + 16 * legend_row_count)
    thresholds = [_get_threshold(recommended_step), *(_get_threshold(step) for step, _ in points)]
    x_scale = Scale.from_values(thresholds, 44, 330)
    max_value = max(reference_value or 0, *(value for _, value in points))
    y_scale = Scale(0, 1.0 if name in ("retention", "core_coverage") else (1.1 * max_value or 1), 198, 26)
    format_label = format_percent if name in ("singleton_ratio", "retention", "core_coverage") else format_tick
    canvas.add_y_axis(y_scale, x_scale.start, x_scale.end, title, format_label)
    x_title = "Distance" if "distance" in recommended_step.options else "Similarity threshold"
    canvas.add_x_axis(x_scale, y_scale.end, y_scale.start, x_title)
    recommended_x = x_scale(_get_threshold(recommended_step))
    canvas.add_line([(recommended_x, y_scale.start), (recommended_x, 18)], AMBER, stroke_dasharray="5 4")
    if reference_value is not None:
        reference_y = y_scale(reference_value)
        canvas.add_line([(x_scale.start, reference_y), (x_scale.end, reference_y)], GREY, stroke_width=2)
        canvas.add_text(x_scale.end, 8, f"— all compounds {reference_value:.3f}", "end")
    for index, variant in enumerate(variants):
        colour = SERIES_COLOURS[index % len(SERIES_COLOURS)]
        dash_pattern = "4 3" if index >= len(SERIES_COLOURS) else "none"
        line = sorted(
            (x_scale(_get_threshold(step)), y_scale(value)) for step, value in points if step.variant == variant
        )
        canvas.add_line(line, colour, stroke_width=2, stroke_dasharray=dash_pattern)
        for point in line:
            canvas.add_dot(*point, colour)
        if legend_row_count:
            y = 248 + 16 * index
            canvas.add_line([(44, y), (64, y)], colour, stroke_width=2, stroke_dasharray=dash_pattern)
            canvas.add_text(70, y, variant)
    for step, value in points:
        if step is recommended_step:
            canvas.add_dot(recommended_x, y_scale(value), "none", 6, stroke=AMBER, stroke_width=2)
    return canvas.to_figure()
