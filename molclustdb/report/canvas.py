"""Scales, axes and shapes in SVG. Styles are set as attributes, which the pages' content security policy allows."""

import html
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from molclustdb.report.figure import Figure
from molclustdb.results.formatting import escape_control_characters

TEXT_COLOUR = "#1c2430"
MUTED_TEXT_COLOUR = "#5d6877"
GRID_COLOUR = "#e4e8ed"
TEAL = "#0e7478"
PALE_TEAL = "#b5dcdb"
AMBER = "#c96a0a"
GREY = "#a3adba"
WHITE = "#fff"
SERIES_COLOURS = (TEAL, AMBER, "#5b5bd6", "#c2366b", "#4d7c0f", MUTED_TEXT_COLOUR)


def format_number(value: float) -> str:
    """Format `value` with three significant digits, or with all its integer digits if it has more."""
    if 100 <= abs(value) < 1e9:
        return f"{value:,.0f}"
    return f"{value:.3g}"


def format_percent(fraction: float) -> str:
    """Format `fraction` as a percentage. Only exactly 0 and 1 are shown as 0% and 100%."""
    if 0 < fraction < 0.001:
        return "<0.1%"
    if 0.999 < fraction < 1:
        return ">99.9%"
    return f"{fraction:.1%}" if 0 < fraction < 0.1 or 0.99 < fraction < 1 else f"{fraction:.0%}"


def format_tick(value: float) -> str:
    """Format an axis tick, with the suffix k for thousands and M for millions."""
    for unit, suffix in (1e6, "M"), (1e3, "k"):
        if unit <= abs(value) < 1000 * unit:
            return f"{value / unit:g}{suffix}"
    return f"{value + 0.0:g}"  # adding 0.0 turns -0.0 into 0.0


@dataclass(frozen=True)
class Scale:
    """A callable that maps values from `minimum` to `maximum` onto the pixel coordinates from `start` to `end`."""

    minimum: float
    maximum: float
    start: float
    end: float
    is_logarithmic: bool = False

    @classmethod
    def from_values(cls, values: Sequence[float], start: float, end: float, is_logarithmic: bool = False) -> "Scale":
        """Create a scale that covers `values` with a margin, so that no point is drawn on an edge."""
        minimum, maximum = min(values), max(values)
        if is_logarithmic:
            factor = max((maximum / minimum) ** 0.04, 1.2)
            return cls(minimum / factor, maximum * factor, start, end, is_logarithmic=True)
        margin = (maximum - minimum) * 0.05 or abs(maximum) * 0.1 or 1
        return cls(minimum - margin, maximum + margin, start, end)

    def __call__(self, value: float) -> float:
        minimum, maximum = self.minimum, self.maximum
        if self.is_logarithmic:
            minimum, maximum, value = map(math.log, (minimum, maximum, value))
        return round(self.start + (value - minimum) / ((maximum - minimum) or 1) * (self.end - self.start), 1)

    def compute_ticks(self) -> list[float]:
        """Return round values within the scale's range, in ascending order."""
        if self.is_logarithmic:
            powers = range(math.floor(math.log10(self.minimum)), math.ceil(math.log10(self.maximum)) + 1)
            multiples = (1, 2, 5) if self.maximum / self.minimum < 200 else (1,)
            ticks = [multiple * 10.0**power for power in powers[:: len(powers) // 9 + 1] for multiple in multiples]
            return [tick for tick in ticks if self.minimum <= tick <= self.maximum] or [self.minimum]
        span = (self.maximum - self.minimum) or 1
        unit = 10.0 ** math.floor(math.log10(span / 6))
        step = next(multiple * unit for multiple in (1, 2, 5, 10) if span / (multiple * unit) <= 6.5)
        first_index = math.ceil(self.minimum / step - 1e-9)
        last_index = math.floor(self.maximum / step + 1e-9)
        return [index * step for index in range(first_index, last_index + 1)]


class Canvas:
    """A builder for one `Figure`. Coordinates are in pixels from the top left corner."""

    def __init__(self, title: str, width: int = 400, height: int = 250) -> None:
        self.title = escape_control_characters(title)
        self.width = width
        self.height = height
        self._elements: list[str] = []

    def add_element(self, tag: str, markup: str = "", /, **attributes: object) -> None:
        """Add an element that contains `markup`, unescaped. Underscores in attribute names become hyphens."""
        attribute_text = "".join(
            f' {name.replace("_", "-")}="{round(value, 2) if isinstance(value, float) else value}"'
            for name, value in attributes.items()
        )
        self._elements.append(f"<{tag}{attribute_text}>{markup}</{tag}>" if markup else f"<{tag}{attribute_text}/>")

    def add_text(
        self, x: float, y: float, text: str, anchor: str = "start", fill: str = MUTED_TEXT_COLOUR, **attributes: object
    ) -> None:
        """Add `text`, escaped and vertically centred on `y`."""
        markup = html.escape(escape_control_characters(text))
        self.add_element("text", markup, x=x, y=y + 4, text_anchor=anchor, fill=fill, **attributes)

    def add_line(
        self, points: Iterable[tuple[float, float]], stroke: str, fill: str = "none", **attributes: object
    ) -> None:
        """Add a polyline through `points`."""
        outline = " ".join(f"{x:.1f},{y:.1f}" for x, y in points)
        self.add_element("polyline", points=outline, stroke=stroke, fill=fill, stroke_linejoin="round", **attributes)

    def add_bar(self, x: float, y: float, width: float, height: float, fill: str) -> None:
        """Add a rectangle whose top left corner is (`x`, `y`)."""
        self.add_element("rect", x=x, y=y, width=width, height=height, fill=fill, rx=2)

    def add_dot(self, x: float, y: float, fill: str, radius: float = 3, **attributes: object) -> None:
        """Add a circle centred on (`x`, `y`)."""
        self.add_element("circle", cx=x, cy=y, r=radius, fill=fill, **attributes)

    def add_x_axis(self, scale: Scale, top: float, bottom: float, title: str, has_grid: bool = False) -> None:
        """Add a horizontal axis at `bottom`. With `has_grid`, each tick extends up to `top`."""
        self.add_line([(scale.start, bottom), (scale.end, bottom)], GREY)
        for tick in scale.compute_ticks():
            x = scale(tick)
            self.add_line([(x, top if has_grid else bottom), (x, bottom + 4)], GRID_COLOUR if has_grid else GREY)
            self.add_text(x, bottom + 14, format_tick(tick), "middle")
        self.add_text((scale.start + scale.end) / 2, bottom + 32, title, "middle", TEXT_COLOUR)

    def add_y_axis(
        self, scale: Scale, left: float, right: float, title: str, format_label: Callable[[float], str] = format_tick
    ) -> None:
        """Add a labelled grid line from `left` to `right` for each tick, and `title` above them."""
        for tick in scale.compute_ticks():
            y = scale(tick)
            self.add_line([(left, y), (right, y)], GRID_COLOUR)
            self.add_text(left - 6, y, format_label(tick), "end")
        self.add_text(0, 8, title, fill=TEXT_COLOUR)

    def to_figure(self) -> Figure:
        return Figure(self.title, self.width, self.height, "".join(self._elements))
