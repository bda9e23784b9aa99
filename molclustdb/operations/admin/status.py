"""The `status` command: summarise the stored objects and the pending work."""

from dataclasses import dataclass
from html import escape

from molclustdb.db.queries.saved_searches import fetch_search_summaries
from molclustdb.db.queries.status import (
    fetch_clustering_summaries,
    fetch_library_summaries,
    fetch_schedules,
    fetch_selection_summaries,
    fetch_warnings,
)
from molclustdb.db.queries.workers import count_workers
from molclustdb.db.store import Store
from molclustdb.parameter_names import format_parameter
from molclustdb.results.formatting import format_count
from molclustdb.results.table import Result, Table

DRIFT_WARNING_PERCENT = 20


@dataclass(frozen=True)
class DatabaseStatus(Result):
    """A table for each kind of stored object, the number of connected `workers`, and `warnings`.

    In `clusterings`, the column `pending` counts the compounds registered or withdrawn since the current run,
    whether or not they match its `where` condition. `drift` counts the compounds that updates have added or removed
    since the last build or refresh.
    """

    libraries: Table
    clusterings: Table
    picks: Table
    splits: Table
    searches: Table
    schedules: Table
    workers: int
    warnings: list[str]

    def __str__(self) -> str:
        tables = self.libraries, self.clusterings, self.picks, self.splits, self.searches, self.schedules
        sections = [str(table) for table in tables if table]
        if not sections:
            return "The database is empty. Try `molclustdb import FILE` or `molclustdb demo`."
        notes = [f"{format_count(self.workers, 'worker')} connected."] if self.workers else []
        notes += self.warnings
        if notes:
            sections.append("\n".join(notes))
        return "\n\n".join(sections)

    def _repr_html_(self) -> str:
        return f"<pre>{escape(str(self))}</pre>"


def get_status(store: Store) -> DatabaseStatus:
    """Return the libraries, clusterings, picks, splits, saved searches and schedules, with their warnings."""
    with store.open_transaction(read_only=True, snapshot=True) as session:
        clusterings = fetch_clustering_summaries(session)
        drift_warnings = [
            f"Updates have changed {row['drift_percent']:.0f}% of {row['clustering']}. "
            f"A run with {format_parameter('refresh', True)} would improve it."
            for row in clusterings
            if row["drift_percent"] >= DRIFT_WARNING_PERCENT
        ]
        return DatabaseStatus(
            libraries=fetch_library_summaries(session),
            clusterings=clusterings,
            picks=fetch_selection_summaries(session, "pick"),
            splits=fetch_selection_summaries(session, "split"),
            searches=fetch_search_summaries(session),
            schedules=fetch_schedules(session),
            workers=count_workers(session),
            warnings=fetch_warnings(session) + drift_warnings,
        )
