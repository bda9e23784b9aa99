"""Bringing a library up to date before a search. This is the only step of a search that writes to the database."""

from dataclasses import dataclass, replace
from datetime import datetime
from typing import NamedTuple

from molclustdb.config.fingerprints import Fingerprint
from molclustdb.db.queries.fingerprint_failures import count_repairs
from molclustdb.db.queries.libraries import Library, get_library
from molclustdb.db.queries.search import LibraryState, get_library_state
from molclustdb.db.store import Store
from molclustdb.operations.compounds.pending_changes import apply_pending_changes
from molclustdb.operations.search.query_recipe import resolve_query_recipe


class FingerprintOptions(NamedTuple):
    """Overrides of a library's default fingerprint. None keeps the default."""

    kind: str | None
    bits: int | None
    as_drawn: bool | None


@dataclass(frozen=True)
class LibrarySnapshot:
    """One version of a library, in which every compound has a stored `fingerprint` of the recipe `recipe_id`."""

    library: Library
    created_at: datetime
    fingerprint: Fingerprint
    recipe_id: int
    repair_count: int  # the number of failed fingerprints of the recipe that have been replaced
    is_queue_ignored: bool  # the connection cannot write, so queued changes do not make the snapshot stale

    def has_version_of(self, state: LibraryState) -> bool:
        """Return whether the library, which is now in `state`, has the same compounds as this snapshot."""
        library = self.library
        version = (library.library_id, self.created_at, library.last_serial, library.revision)
        return version == (state.library_id, state.created_at, state.last_serial, state.revision)

    def is_current(self, state: LibraryState) -> bool:
        """Return whether the library in `state` is unchanged, and has no queue that `update_library` would apply."""
        return self.has_version_of(state) and (self.is_queue_ignored or not state.has_queued_changes)

    def is_continuation_of(self, previous: "LibrarySnapshot") -> bool:
        """Return whether this snapshot differs from `previous` only by registrations and withdrawals.

        It does not if the library was dropped and created again, or restored from a backup, or if a stored
        fingerprint or the recipe changed.
        """
        return (
            (self.library.library_id, self.created_at) == (previous.library.library_id, previous.created_at)
            and (self.recipe_id, self.repair_count) == (previous.recipe_id, previous.repair_count)
            and self.library.last_serial >= previous.library.last_serial
            and self.library.revision >= previous.library.revision
        )


def update_library(
    store: Store,
    library_name: str,
    fingerprint_options: FingerprintOptions,
    threads: int | None,
    previous_snapshot: LibrarySnapshot | None = None,
) -> LibrarySnapshot:
    """Apply the library's queued changes, backfill missing fingerprints, and return the resulting snapshot.

    The recipe is one that query fingerprints are comparable with. Nothing is written if the library is up to date.
    A connection that cannot write skips the queue, and fails if fingerprints are missing.
    If the library is unchanged since `previous_snapshot`, its fingerprints are not checked again.
    """
    is_queue_applied = apply_pending_changes(store, library_name, sync_link=False, skip_if_read_only=True)
    with store.open_transaction(read_only=True, snapshot=True) as session:
        library = get_library(session, library_name)
        state = get_library_state(session, library_name)
    assert state
    fingerprint = library.fingerprint.with_options(*fingerprint_options)
    if previous_snapshot and previous_snapshot.fingerprint == fingerprint and previous_snapshot.has_version_of(state):
        return replace(previous_snapshot, is_queue_ignored=not is_queue_applied)
    recipe_id = resolve_query_recipe(store, [library], fingerprint, threads)
    with store.open_autocommit_session() as session:
        repair_count = count_repairs(session, library.library_id, recipe_id)
    return LibrarySnapshot(
        library, state.created_at, fingerprint, recipe_id, repair_count, is_queue_ignored=not is_queue_applied
    )
