"""The plots of a report."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from molclustdb.report.canvas import (
    AMBER,
    GREY,
    GRID_COLOUR,
    MUTED_TEXT_COLOUR,
    PALE_TEAL,
    SERIES_COLOURS,
    TEAL,
    TEXT_COLOUR,
    WHITE,
    Canvas,
    Scale,
    format_number,
    format_percent,
)
from molclustdb.report.contents import (
    ListedCluster,
    PropertyStatistics,
    PropertySummary,
    ReportContents,
    SimilarityMetrics,
    get_featured_clusters,
)
from molclustdb.report.figure import Figure
from molclustdb.results.formatting import truncate_text

SIZE_BIN_STARTS = (1, 2, 6, 26, 101, 1001, 10_001)
ROW_HEIGHT = 24
MAX_PLOT_WIDTH = 1040
LOG_SCALE_RATIO = 1000  # a positive property gets a logarithmic axis if maximum / minimum exceeds this
MAX_SCATTER_POINTS = 1500


def plot_report_figures(contents: ReportContents) -> dict[str, Figure]:
    """Return the plots of `contents` by name, without those that would be empty."""
    figures = {}
    if len(contents.cluster_sizes):
        figures["sizes"] = _plot_size_histogram(contents.cluster_sizes)
        figures["ranks"] = _plot_sizes_by_rank(contents.cluster_sizes)
    if contents.metrics.library_isim is not None:
        figures["medoids"] = _plot_medoid_isims(contents.metrics)
    if featured_clusters := get_featured_clusters(contents.clusters):
        figures["violins"] = _plot_violins(
            featured_clusters, contents.metrics.pair_similarities, contents.run.similarity
        )
    summary = contents.property
    if summary and summary.overall.number_count:
        figures["property"] = _plot_property_quantiles(summary)
        figures["property_by_size"] = _plot_property_by_size(summary, contents.clusters)
    elif summary:
        figures["property"] = _plot_text_fractions(summary)
    return figures


def estimate_density(
    similarities: NDArray[np.float64], minimum: float, maximum: float, point_count: int = 60
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Estimate the density of `similarities`, shape (n,), with a Gaussian kernel.

    Returns evenly spaced positions from `minimum` to `maximum` and the density at each, scaled to a peak of 1.
    Both have shape (point_count,).
    """
    counts, edges = np.histogram(similarities, 400, (0, 1))
    bin_centres = (edges[1:] + edges[:-1]) / 2
    bandwidth = max(0.012, float(np.std(similarities)) * 0.2)
    positions = np.linspace(minimum, maximum, point_count)
    densities = (np.exp(-0.5 * ((positions[:, None] - bin_centres) / bandwidth) ** 2) * counts).sum(axis=1)
    return positions, densities / densities.max()


def _plot_size_histogram(sizes: NDArray[np.int64]) -> Figure:
    """Plot the cluster count and the compound count of each size bin. `sizes` is in descending order."""
    bin_starts = [start for start in SIZE_BIN_STARTS if start <= max(int(sizes[0]), SIZE_BIN_STARTS[3])]
    bin_indices = np.searchsorted(bin_starts, sizes, "right") - 1
    cluster_counts = np.bincount(bin_indices, minlength=len(bin_starts))
    compound_counts = np.bincount(bin_indices, sizes, len(bin_starts)).astype(int)
    canvas = Canvas("Clusters and compounds by cluster size", 340, 240)
    x_scale = Scale(0, compound_counts.max(), 150, 282)
    row_height = 212 / len(bin_starts)
    canvas.add_text(0, 8, "Size", fill=TEXT_COLOUR)
    canvas.add_text(136, 8, "Clusters", "end", TEXT_COLOUR)
    canvas.add_text(150, 8, "Compounds in them", fill=TEXT_COLOUR)
    for index, start in enumerate(bin_starts):
        if start == 1:
            label = "1"
        elif start == bin_starts[-1]:
            label = f"over {start - 1:,}"
        else:
            label = f"{start:,}–{bin_starts[index + 1] - 1:,}"
        y = 26 + row_height * (index + 0.5)
        bar_end = x_scale(compound_counts[index])
        canvas.add_line([(0, y - row_height / 2), (340, y - row_height / 2)], GRID_COLOUR)
        canvas.add_text(0, y, label)
        canvas.add_text(136, y, f"{cluster_counts[index]:,}", "end", TEXT_COLOUR)
        canvas.add_bar(150, y - 8, bar_end - 150, 16, AMBER if start == 1 else TEAL)
        canvas.add_text(bar_end + 5, y, f"{compound_counts[index]:,}")
    return canvas.to_figure()


def _plot_sizes_by_rank(sizes: NDArray[np.int64]) -> Figure:
    """Plot `sizes`, which is in descending order, against rank on logarithmic axes."""
    canvas = Canvas("The size of each cluster, largest first", 340, 240)
    x_scale = Scale(1, max(len(sizes), 2) * 1.15, 38, 326, is_logarithmic=True)
    y_scale = Scale(0.8, max(int(sizes[0]), 2) * 1.25, 198, 26, is_logarithmic=True)
    canvas.add_y_axis(y_scale, x_scale.start, x_scale.end, "Members")
    canvas.add_x_axis(x_scale, y_scale.end, y_scale.start, "Cluster, by rank")
    ranks = np.unique(np.geomspace(1, len(sizes), 300).round().astype(int))
    points = [(x_scale(rank), y_scale(sizes[rank - 1])) for rank in ranks]
    area = [(x_scale.start, y_scale.start), *points, (points[-1][0], y_scale.start)]
    canvas.add_line(area, "none", PALE_TEAL, fill_opacity=0.5)
    canvas.add_line(points, TEAL, stroke_width=2)
    canvas.add_dot(*points[0], TEAL)
    return canvas.to_figure()


def _plot_medoid_isims(metrics: SimilarityMetrics) -> Figure:
    canvas = Canvas("The iSIM of the medoids and of all compounds", 340, 240)
    bars = [
        ("All compounds", metrics.library_isim, GREY),
        ("Medoids", metrics.medoid_isim, TEAL),
        ("Medoids without singletons", metrics.medoid_isim_without_singletons, TEAL),
    ]
    x_scale = Scale(0, max(0.01, *(isim or 0 for _, isim, _ in bars)) * 1.2, 6, 326)
    canvas.add_x_axis(x_scale, 198, 198, "iSIM (mean similarity)")
    for index, (label, isim, colour) in enumerate(bars):
        y = 14 + 60 * index
        bar_end = x_scale(isim or 0)
        canvas.add_text(x_scale.start, y, label, fill=TEXT_COLOUR)
        canvas.add_bar(x_scale.start, y + 12, bar_end - x_scale.start, 22, colour)
        canvas.add_text(bar_end + 6, y + 23, "fewer than two" if isim is None else f"{isim:.3f}")
    return canvas.to_figure()


def _plot_violins(
    clusters: Sequence[ListedCluster], overall_similarities: NDArray[np.float64], threshold: float | None
) -> Figure:
    """Plot the distribution of `overall_similarities`, and of the pair similarities in each of `clusters`."""
    violins = [("All", "", overall_similarities, GREY, GRID_COLOUR)]
    violins += [
        (str(cluster.cluster_id), f"{cluster.size:,}", cluster.pair_similarities, TEAL, PALE_TEAL)
        for cluster in clusters
        if cluster.pair_similarities is not None
    ]
    spacing = min(80, (MAX_PLOT_WIDTH - 60) / len(violins))
    max_half_width = 0.44 * min(spacing, 56)
    canvas = Canvas("Pair similarities inside the largest clusters", max(340, round(60 + spacing * len(violins))), 290)
    y_scale = Scale(0, 1, 244, 28)
    canvas.add_y_axis(y_scale, 34, canvas.width, "Tanimoto similarity of pairs")
    canvas.add_text(0, 262, "Cluster", fill=TEXT_COLOUR)
    canvas.add_text(0, 279, "Size")
    if threshold is not None:
        canvas.add_line([(34, y_scale(threshold)), (canvas.width, y_scale(threshold))], AMBER, stroke_dasharray="5 4")
        canvas.add_text(canvas.width, 8, f"– – threshold {threshold:g}", "end", AMBER)
    for index, (label, size_label, similarities, stroke, fill) in enumerate(violins):
        x = 60 + spacing * (index + 0.5)
        minimum, lower_quartile, median, upper_quartile, maximum = np.quantile(similarities, [0, 0.25, 0.5, 0.75, 1])
        profile = [
            (max_half_width * density, y_scale(similarity))
            for similarity, density in zip(*estimate_density(similarities, minimum, maximum), strict=True)
        ]
        outline = [(x + offset, y) for offset, y in profile] + [(x - offset, y) for offset, y in reversed(profile)]
        canvas.add_line([*outline, outline[0]], stroke, fill)
        canvas.add_line([(x, y_scale(lower_quartile)), (x, y_scale(upper_quartile))], TEXT_COLOUR, stroke_width=3)
        canvas.add_dot(x, y_scale(median), WHITE, 2.6, stroke=TEXT_COLOUR)
        canvas.add_text(x, 262, label, "middle", TEXT_COLOUR)
        canvas.add_text(x, 279, size_label, "middle")
    return canvas.to_figure()


def _create_property_scale(summary: PropertySummary, values: Sequence[float], start: float, end: float) -> Scale:
    minimum, *_, maximum = summary.overall.quantiles or (0, 0)
    return Scale.from_values(values, start, end, is_logarithmic=minimum > 0 and maximum > LOG_SCALE_RATIO * minimum)


def _list_property_rows(summary: PropertySummary) -> list[tuple[str, PropertyStatistics]]:
    """Return the label and statistics of the whole clustering, then of each ranked cluster."""
    ranked_rows = [(str(cluster_id), summary.by_cluster_id[cluster_id]) for cluster_id in summary.ranked_cluster_ids]
    return [("All", summary.overall), *ranked_rows]


def _plot_property_quantiles(summary: PropertySummary) -> Figure:
    """Draw a box plot of a numeric property for each ranked cluster."""
    rows = _list_property_rows(summary)
    bottom = 22 + ROW_HEIGHT * len(rows)
    canvas = Canvas(f"{summary.name} in the best clusters", 480, bottom + 42)
    x_scale = _create_property_scale(summary, summary.overall.quantiles or (), 112, 410)
    canvas.add_x_axis(x_scale, 22, bottom, truncate_text(summary.name, 48), has_grid=True)
    for x, title, anchor in (0, "Cluster", "start"), (100, "Values", "end"), (480, "Median", "end"):
        canvas.add_text(x, 8, title, anchor, TEXT_COLOUR)
    for index, (label, statistics) in enumerate(rows):
        y = 22 + ROW_HEIGHT * (index + 0.5)
        minimum, lower_quartile, median, upper_quartile, maximum = statistics.quantiles or ()
        colour = GREY if index == 0 else TEAL
        canvas.add_text(0, y, label, fill=TEXT_COLOUR)
        canvas.add_text(100, y, f"{statistics.number_count:,}", "end")
        canvas.add_line([(x_scale(minimum), y), (x_scale(maximum), y)], colour)
        canvas.add_bar(x_scale(lower_quartile), y - 7, x_scale(upper_quartile) - x_scale(lower_quartile), 14, colour)
        canvas.add_dot(x_scale(median), y, WHITE, 3.2, stroke=TEXT_COLOUR)
        canvas.add_text(480, y, format_number(median), "end", TEXT_COLOUR)
    return canvas.to_figure()


def _plot_property_by_size(summary: PropertySummary, clusters: Sequence[ListedCluster]) -> Figure:
    """Draw a scatter plot of median against size for `clusters`, with the ranked ones highlighted."""
    ranked_ids = summary.ranked_cluster_ids
    medians = [
        (cluster, cluster.property_statistics.median)
        for cluster in clusters
        if cluster.property_statistics and cluster.property_statistics.median is not None
    ]
    points = [
        (cluster, median)
        for index, (cluster, median) in enumerate(medians)
        if index < MAX_SCATTER_POINTS or cluster.cluster_id in ranked_ids
    ]
    canvas = Canvas(f"Median {summary.name} against cluster size", 480, 22 + ROW_HEIGHT * 13 + 42)
    overall_median = summary.overall.median or 0.0
    x_scale = Scale.from_values([cluster.size for cluster, _ in points], 52, 468, is_logarithmic=True)
    y_values = [overall_median, *(median for _, median in points)]
    y_scale = _create_property_scale(summary, y_values, canvas.height - 42, 26)
    canvas.add_y_axis(y_scale, x_scale.start, x_scale.end, f"Median {truncate_text(summary.name, 36)}")
    x_title = f"Cluster size (the {MAX_SCATTER_POINTS:,} largest)" if len(points) < len(medians) else "Cluster size"
    canvas.add_x_axis(x_scale, y_scale.end, y_scale.start, x_title)
    overall_y = y_scale(overall_median)
    canvas.add_line([(x_scale.start, overall_y), (x_scale.end, overall_y)], MUTED_TEXT_COLOUR, stroke_dasharray="5 4")
    canvas.add_text(x_scale.end, 8, "– – all compounds", "end")
    label_positions: list[tuple[float, float]] = []
    # Ranked clusters are drawn last, so that they are on top.
    for cluster, median in sorted(points, key=lambda point: point[0].cluster_id in ranked_ids):
        x, y = x_scale(cluster.size), y_scale(median)
        if cluster.cluster_id not in ranked_ids:
            canvas.add_dot(x, y, GREY, 2.6, fill_opacity=0.55)
            continue
        canvas.add_dot(x, y, TEAL, 4.2, stroke=WHITE)
        if all(abs(x - label_x) > 30 or abs(y - label_y) > 12 for label_x, label_y in label_positions):
            canvas.add_text(x, y - 12, str(cluster.cluster_id), "middle", TEAL, font_size=11)
            label_positions.append((x, y))
    return canvas.to_figure()


def _plot_text_fractions(summary: PropertySummary) -> Figure:
    """Draw a stacked bar of the most frequent values of a text property for each ranked cluster."""
    rows = _list_property_rows(summary)
    overall = summary.overall
    texts = sorted((text for text, _ in overall.text_frequencies), key=lambda text: text != summary.target_value)
    colours = dict(zip(texts, (TEAL, GREY, *SERIES_COLOURS[1:]), strict=False))
    legend = list(colours.items())
    if sum(map(overall.get_frequency, colours)) < overall.text_count:
        legend.append(("other", GRID_COLOUR))
    top = 30 + 18 * math.ceil(len(legend) / 2)
    canvas = Canvas("The share of each value", 480, top + ROW_HEIGHT * len(rows))
    for index, (text, colour) in enumerate(legend):
        row_index, column_index = divmod(index, 2)
        canvas.add_bar(column_index * 240, row_index * 18 + 2, 12, 12, colour)
        canvas.add_text(column_index * 240 + 18, row_index * 18 + 8, truncate_text(text, 32), fill=TEXT_COLOUR)
    canvas.add_text(0, top - 12, "Cluster", fill=TEXT_COLOUR)
    canvas.add_text(100, top - 12, "Values", "end", TEXT_COLOUR)
    for index, (label, statistics) in enumerate(rows):
        y = top + ROW_HEIGHT * (index + 0.5)
        left = 112.0
        canvas.add_text(0, y, label, fill=TEXT_COLOUR)
        canvas.add_text(100, y, f"{statistics.text_count:,}", "end")
        canvas.add_bar(left, y - 9, 368, 18, GRID_COLOUR)
        for text, colour in colours.items():
            fraction = statistics.get_frequency(text) / statistics.text_count
            width = 368 * fraction
            canvas.add_bar(left, y - 9, width, 18, colour)
            if fraction > 0.12:
                label_colour = TEXT_COLOUR if colour == GREY else WHITE
                canvas.add_text(left + width / 2, y, format_percent(fraction), "middle", label_colour)
            left += width
    return canvas.to_figure()
