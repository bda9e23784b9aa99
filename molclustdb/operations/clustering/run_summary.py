"""The result of the `cluster` and `rollback` operations."""

from dataclasses import dataclass, replace
from typing import Any

from molclustdb.db.queries.runs import build_largest_clusters_query, fetch_current_run
from molclustdb.db.session import Session
from molclustdb.results.formatting import format_count
from molclustdb.results.table import Result


@dataclass(frozen=True)
class RunSummary(Result):
    """The counts and settings of a run.

    If `changed` is false, there was nothing to do and this describes the run that was already current. `largest` is
    the size of the largest cluster. `added`, `removed` and `moved` count compounds, relative to the previous run.
    """

    clustering: str
    run_id: int
    kind: str
    changed: bool
    compounds: int
    clusters: int
    singletons: int
    largest: int
    added: int
    removed: int
    moved: int
    similarity: float | None
    settings: dict[str, Any]
    seconds: float

    def __str__(self) -> str:
        counts = (
            f"{format_count(self.compounds, 'compound')} in {format_count(self.clusters, 'cluster')} "
            f"({format_count(self.singletons, 'singleton')}, largest {self.largest:,})"
        )
        if not self.changed:
            return f"{self.clustering} is up to date: nothing new since run {self.run_id}. It has {counts}."
        lines = [f"{self.clustering}: run {self.run_id} ({self.kind}, {self.seconds:.1f} s): {counts}."]
        is_first_build = self.kind == "build" and self.added == self.compounds and not self.removed
        if not is_first_build:
            lines.append(f"{self.added:,} added, {self.removed:,} removed, {self.moved:,} moved to another cluster.")
        lines.append(self.describe_method())
        lines.append(f"Try: molclustdb sql {_double_quote_for_shell(build_largest_clusters_query(self.clustering))}")
        return "\n".join(lines)

    def describe_method(self) -> str:
        """Return one sentence that names the method, its thresholds and the fingerprint."""
        settings = self.settings
        if settings["method"] == "jarvis-patrick":
            description = f"Jarvis-Patrick with {settings['shared']} of {settings['neighbours']} neighbours shared"
        elif settings["method"] == "leiden":
            description = (
                f"Leiden at resolution {settings['resolution']:g}, "
                f"with {format_count(settings['neighbours'], 'neighbour')} at similarity {self.similarity:g}"
            )
        elif "distance" in settings:
            description = f"Butina at distance {settings['distance']:g}"
        elif settings["method"] == "butina":
            description = f"Butina at similarity {self.similarity:g}"
        else:
            method_name = "Classic BitBIRCH" if settings["classic"] else "BitBIRCH"
            description = f"{method_name} at similarity {self.similarity:g}"
            if settings["similarity"] == "auto":
                description += " (automatic)"
        if settings.get("refine", "off") != "off":
            description += f", subclusters at {settings['refine']:g}"
        description += f", on {settings['fingerprint']}"
        return f"{description} as drawn." if settings["as_drawn"] else f"{description}."


def get_current_run_summary(session: Session, name: str, changed: bool, seconds: float) -> RunSummary:
    """Summarise the current run of the clustering `name`. `changed` says whether the caller has just published it."""
    row = fetch_current_run(session, name)
    summary = RunSummary(clustering=name, changed=changed, seconds=round(seconds, 2), **row._asdict())
    return summary if changed else replace(summary, added=0, removed=0, moved=0)


def _double_quote_for_shell(text: str) -> str:
    """Quote `text` as one shell word. Unlike `shlex.quote`, this leaves the single quotes of SQL readable."""
    escaped = "".join("\\" + character if character in '"$`\\' else character for character in text)
    # Only single quotes disable history expansion.
    return '"' + escaped.replace("!", "\"'!'\"") + '"'
