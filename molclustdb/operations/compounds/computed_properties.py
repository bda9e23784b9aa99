"""The `compute` command: add computed property sets to a library, or remove them."""

from collections.abc import Iterable
from dataclasses import dataclass

from molclustdb.config.computed_properties import PROPERTY_SETS
from molclustdb.config.validation import check_choice, check_thread_count
from molclustdb.db.queries import computed_properties as queries
from molclustdb.db.queries.libraries import get_library, lock_library
from molclustdb.db.store import Store
from molclustdb.errors import UsageError
from molclustdb.operations.compounds.computed_sets import update_set
from molclustdb.operations.compounds.pending_changes import apply_pending_changes
from molclustdb.parameter_names import format_parameter
from molclustdb.results.formatting import format_count
from molclustdb.results.table import Result, Table


@dataclass(frozen=True)
class ComputeResult(Result):
    """The outcome for each of the `sets` of `library`.

    A row has the set's `name`, whether it `is_enabled`, the number of `compounds` in it, the number of those that
    `failed`, and the number of compound versions that this call `computed`.
    """

    library: str
    sets: Table

    def __str__(self) -> str:
        lines = []
        for name, is_enabled, compound_count, failed_count, _ in self.sets.iter_rows():
            if is_enabled:
                failures = f" ({failed_count:,} failed)" if failed_count else ""
                compounds = format_count(compound_count, "compound")
                lines.append(f"{self.library}: molclust.{name} is current for {compounds}{failures}.")
            else:
                lines.append(f"{self.library}: {name} are off.")
        return "\n".join(lines)


def compute_properties(
    store: Store, library: str, properties: str | Iterable[str], *, off: bool = False, threads: int | None = None
) -> ComputeResult:
    """Compute the sets `properties` for `library`, and keep them current from now on. `off` deletes them instead."""
    names = [properties] if isinstance(properties, str) else list(properties)
    if not names:
        raise UsageError(f"{format_parameter('properties')} is empty. Choose from: {', '.join(PROPERTY_SETS)}.")
    names = list(dict.fromkeys(check_choice("properties", name, tuple(PROPERTY_SETS)) for name in names))
    threads = check_thread_count(threads)
    if not off:
        apply_pending_changes(store, library)
    rows = []
    for name in names:
        property_set = PROPERTY_SETS[name]
        if off:
            with store.open_transaction() as session:
                locked_library = lock_library(session, library) or get_library(session, library)
                queries.delete_set(session, locked_library.library_id, property_set)
            rows.append((name, False, 0, 0, 0))
        else:
            with store.open_autocommit_session() as session:
                snapshot = get_library(session, library)
            computed_count = update_set(store, snapshot, property_set, threads, should_retry=True)
            with store.open_autocommit_session() as session:
                rows.append(
                    (name, True, *queries.count_rows(session, snapshot.library_id, property_set), computed_count)
                )
    return ComputeResult(library, Table(["name", "is_enabled", "compounds", "failed", "computed"], rows))
