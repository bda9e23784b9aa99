"""The R-group table of a cluster, and its display as text, in a notebook and as a page."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from molclustdb.chem.process_pool import ProcessPool
from molclustdb.report.structure_grid import BATCH_SIZE, Drawing, draw_structures
from molclustdb.results.formatting import format_columns, format_count
from molclustdb.results.table import PREVIEW_ROW_COUNT, Table

DRAW_FRAGMENT_TASK = "molclustdb.chem.rgroups:draw_fragment"
MAX_PAGE_ROWS = 2_000
MAX_DISPLAYED_PROPERTIES = 6
HYDROGEN_PREFIX = "[H][*:"


@dataclass(frozen=True)
class Series:
    """The cluster of an R-group table, and its core. `core_smarts` is the query that the members were matched with."""

    clustering: str
    cluster_id: int
    name: str | None
    note: str | None
    core_smarts: str
    rgroup_columns: list[str]
    value_columns: list[str]


class RGroupTable(Table):
    """One row for each member of a cluster: its `core`, its R-groups `R1`, `R2` and so on, and its property values.

    The members that do not match the core come last, with `matches_core` false and no R-groups.
    """

    def __init__(self, series: Series, columns: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
        super().__init__(columns, rows)
        self.series = series

    @property
    def core(self) -> str:
        """The SMILES of the most frequent core, with its numbered attachment points."""
        return Counter(self.matched["core"]).most_common(1)[0][0]

    @property
    def matched(self) -> Table:
        """The rows of the members that match the core."""
        return self[: sum(self["matches_core"])]

    @property
    def unmatched(self) -> Table:
        """The rows of the members that do not match the core."""
        return self[sum(self["matches_core"]) :]

    @property
    def summary(self) -> str:
        """One sentence with the cluster and its number of matching members."""
        series = self.series
        name = f" ({series.name})" if series.name else ""
        return (
            f"Cluster {series.cluster_id}{name} of {series.clustering}: the core matches {len(self.matched):,} of "
            f"{format_count(len(self), 'member')}."
        )

    def __str__(self) -> str:
        return self._format_text(len(self))

    def __repr__(self) -> str:
        return self._format_text(PREVIEW_ROW_COUNT)

    def _repr_html_(self) -> str:
        from molclustdb.report.rendering import render_fragment

        return render_fragment("rgroups_notebook.html", **self._build_template_variables(PREVIEW_ROW_COUNT, 1))

    def render_page(self, threads: int | None = None) -> str:
        """Return a self-contained HTML page that draws the first `MAX_PAGE_ROWS` matching and other members."""
        from molclustdb.report.rendering import render_page

        variables = self._build_template_variables(MAX_PAGE_ROWS, threads)
        return render_page("rgroups.html", [], created_at=datetime.now().astimezone(), **variables)

    def _get_values(self, rows: Table) -> dict[str, list[Any]]:
        """Return the requested properties of `rows`, or else the first `MAX_DISPLAYED_PROPERTIES` of all."""
        if self.series.value_columns:
            return {name: rows[name] for name in self.series.value_columns}
        spread_rows = rows.spread()
        names = [name for name in spread_rows.columns if name not in self.columns]
        return {name: spread_rows[name] for name in names[:MAX_DISPLAYED_PROPERTIES]}

    def _format_text(self, max_row_count: int) -> str:
        lines = [self.summary, f"Core: {self.core}"]
        for heading, rows, columns in (
            ("", self.matched, self.series.rgroup_columns),
            ("\nMembers that do not match the core:\n", self.unmatched, ["smiles"]),
        ):
            if rows:
                head = rows[:max_row_count]
                values = {name: head[name] for name in ("compound", *columns)} | self._get_values(head)
                lines.append(heading + str(Table(list(values), zip(*values.values(), strict=True))))
            if len(rows) > max_row_count:
                lines.append(f"... and {len(rows) - max_row_count:,} more.")
        return "\n".join(lines)

    def _build_template_variables(self, max_row_count: int, threads: int | None) -> dict[str, Any]:
        matched, unmatched = self.matched[:max_row_count], self.unmatched[:max_row_count]
        has_several_cores = len(set(self.matched["core"])) > 1
        fragment_columns = self.series.rgroup_columns + ["core"] * has_several_cores
        fragments = {self.core, *(text for name in fragment_columns for text in matched[name])}
        with ProcessPool(threads) as pool:
            drawings = _draw_fragments(pool, [text for text in fragments if text and HYDROGEN_PREFIX not in text])
            requests = [(smiles, None, self.series.core_smarts) for smiles in unmatched["smiles"]]
            drawings.update(zip(unmatched["smiles"], draw_structures(pool, requests), strict=True))
        return {
            "table": self,
            "core": self.core,
            "series": self.series,
            "drawings": drawings,
            "hydrogen_prefix": HYDROGEN_PREFIX,
            "matched": (list(matched), len(self.matched), fragment_columns, format_columns(self._get_values(matched))),
            "unmatched": (
                list(unmatched),
                len(self.unmatched),
                ["smiles"],
                format_columns(self._get_values(unmatched)),
            ),
        }


def _draw_fragments(pool: ProcessPool, fragments: list[str]) -> dict[str, Drawing]:
    batches = (fragments[start : start + BATCH_SIZE] for start in range(0, len(fragments), BATCH_SIZE))
    return {
        text: Drawing(svgs[index], errors.get(index))
        for batch, (svgs, errors) in pool.map_batches(DRAW_FRAGMENT_TASK, ((batch, batch) for batch in batches))
        for index, text in enumerate(batch)
    }
