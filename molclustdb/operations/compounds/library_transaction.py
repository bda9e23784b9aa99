"""The transaction in which a library's compounds are added, replaced or withdrawn."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from molclustdb.chem.batch_fingerprints import BatchFingerprinter
from molclustdb.config.fingerprints import Fingerprint
from molclustdb.config.validation import check_thread_count
from molclustdb.db.background_writer import BackgroundWriter
from molclustdb.db.queries import compounds, libraries, sources
from molclustdb.db.queries.libraries import Library
from molclustdb.db.queries.planner_statistics import analyze_if_stale
from molclustdb.db.queries.recipes import update_coverage
from molclustdb.db.queries.skeletons import Hashes
from molclustdb.db.queries.sources import SourceFile
from molclustdb.db.session import Session
from molclustdb.db.store import Store
from molclustdb.errors import ConflictError, InputError
from molclustdb.formats.records import Record
from molclustdb.formats.storable_values import replace_unstorable_characters
from molclustdb.operations.compounds.computed_sets import extend_computed_sets
from molclustdb.operations.compounds.fingerprint_backfill import (
    backfill_fingerprints,
    get_installed_recipe_id,
    get_or_create_recipe,
)
from molclustdb.operations.compounds.import_summary import MAX_REJECTS_SHOWN, ImportSummary
from molclustdb.operations.compounds.skeleton_index import extend_skeleton_index
from molclustdb.parameter_names import format_parameter

MIN_ROWS_FOR_ANALYZE = 1_000


class LibraryTransaction:
    """The state of a transaction that holds a library's write lock. `library` is the snapshot from its start."""

    def __init__(
        self, writer: BackgroundWriter, library: Library, fingerprinter: BatchFingerprinter, strict: bool
    ) -> None:
        self.writer = writer
        self.library = library
        self.fingerprinter = fingerprinter
        self.is_strict = strict
        self.summary = ImportSummary(library.name, str(library.fingerprint))
        self.revision = library.revision + 1
        self.next_key = library.get_compound_key(library.last_serial + 1)
        self.has_changes = False
        self.skeleton_hashes: list[Hashes] = []  # of the new versions, in blocks in the order of their keys
        self._recipe_id: int | None = None

    @property
    def session(self) -> Session:
        """The session, once the background writes have finished. Do not keep it across a write."""
        return self.writer.wait_for_session()

    def ensure_recipe(self) -> int:
        """Return the recipe id for new compounds.

        If the installed RDKit has a different recipe from the library's, the existing compounds are backfilled with it
        and it becomes the library's default.
        """
        if self._recipe_id is None:
            library = self.library
            if library.fingerprint.is_imported:
                self._recipe_id = library.recipe_id
            else:
                self._recipe_id = get_or_create_recipe(self.session, library.fingerprint)
                pool = self.fingerprinter.process_pool
                backfill_fingerprints(self.session, library, self._recipe_id, library.fingerprint, pool)
        return self._recipe_id

    def withdraw_compounds(self, compound_ids: list[str]) -> set[str]:
        """Withdraw `compound_ids`, and return those that are not current compounds of the library."""
        versions = compounds.fetch_current_versions(self.session, self.library.library_id, compound_ids)
        if versions:
            compounds.withdraw_versions(self.session, [version.key for version in versions.values()], self.revision)
            self.summary.withdrawn += len(versions)
            self.has_changes = True
        return set(compound_ids) - versions.keys()

    def reject_records(self, source_name: str, records: list[Record], source_id: int | None = None) -> None:
        """Store `records` as rejects, each with its `rejection_reason`. In strict mode, raise `InputError` instead.

        `source_id` defaults to the id of the source `source_name` that is not a file.
        """
        if not records:
            return
        summary = self.summary
        for record in records[: MAX_REJECTS_SHOWN - len(summary.first_rejects)]:
            id_suffix = f" ({record.compound_id[:60]!r})" if record.compound_id else ""
            message = f"{source_name}, record {record.number}{id_suffix}: {record.rejection_reason}"
            summary.first_rejects.append(replace_unstorable_characters(message))
        if self.is_strict:
            raise InputError(
                f"{summary.first_rejects[0]}. Nothing was imported. "
                f"Correct the record, or omit {format_parameter('strict', True)}."
            )
        summary.rejected += len(records)
        rows = [
            (
                number,
                compound_id and replace_unstorable_characters(compound_id[: compounds.MAX_REJECT_ID_CHARS]),
                replace_unstorable_characters(structure[: compounds.MAX_REJECT_TEXT_CHARS]),
                replace_unstorable_characters(str(rejection_reason)),
            )
            for number, compound_id, structure, _, rejection_reason in records
        ]
        compounds.insert_rejects(self.session, source_id or self.get_source_id(source_name), rows)

    def get_source_id(self, source_name: str, files: Sequence[SourceFile] = ()) -> int:
        """Return the id of the library's source for `source_name` and its `files`, creating the source if it is new."""
        stored_name = replace_unstorable_characters(source_name)
        return sources.get_or_create_source(self.session, self.library.library_id, stored_name, files)

    def check_not_linked(self) -> None:
        """Raise `ConflictError` if the library is linked, because the next sync would undo a direct change."""
        if self.library.link_query is not None:
            raise ConflictError(
                f"{self.library.name} follows a linked query. Change the linked table, or use another library."
            )

    def publish_revision(self) -> None:
        """If any compound changed, store the new revision and all that is derived from it, and notify listeners."""
        if not self.has_changes:
            return
        library = self.library
        last_serial = self.next_key - library.get_compound_key(1)
        extend_computed_sets(self.session, library, last_serial, self.fingerprinter.process_pool)
        if self.skeleton_hashes:
            extend_skeleton_index(
                self.session, library, self.skeleton_hashes, self.fingerprinter.process_pool.process_count
            )
        libraries.update_library_revision(
            self.session,
            library.library_id,
            revision=self.revision,
            last_serial=last_serial,
            recipe_id=self._recipe_id or library.recipe_id,
        )
        if self._recipe_id is not None:
            update_coverage(self.session, library.library_id, self._recipe_id, last_serial)
        libraries.notify_library_changed(self.session, library.name)


@contextmanager
def open_library_transaction(
    store: Store,
    library_name: str,
    *,
    create_with: Fingerprint | None = None,
    software: str | None = None,
    strict: bool = False,
    threads: int | None = None,
) -> Iterator[LibraryTransaction]:
    """Lock the library and yield a transaction, which commits when the block ends and rolls back if it raises.

    Args:
        create_with: The default fingerprint with which a missing library is created. If None, the library must exist.
        software: The software that computed `create_with`, if that comes from an FPS file.
        strict: Raise `InputError` for the first rejected record.
        threads: The number of cores for fingerprinting. None means all.
    """
    libraries.check_library_name(library_name)
    check_thread_count(threads)
    recipe_id = None if create_with is None else _create_recipe_if_new(store, library_name, create_with, software)
    with store.open_transaction() as session:
        if recipe_id is None:
            library = libraries.lock_library(session, library_name)
        else:
            library = libraries.lock_or_create_library(session, library_name, recipe_id)
        if library is None:
            raise ConflictError(f"{library_name} was dropped meanwhile. Try again.")
        compounds.prefer_index_scans(session)
        with BatchFingerprinter(library.fingerprint, threads) as fingerprinter, BackgroundWriter(session) as writer:
            transaction = LibraryTransaction(writer, library, fingerprinter, strict)
            yield transaction
            transaction.publish_revision()
    new_version_count = transaction.summary.added + transaction.summary.replaced
    if new_version_count >= MIN_ROWS_FOR_ANALYZE:
        with store.open_transaction() as session:
            analyze_if_stale(session, "compound", "library_id", library.library_id, new_version_count, "fingerprint")


def _create_recipe_if_new(
    store: Store, library_name: str, fingerprint: Fingerprint, software: str | None
) -> int | None:
    """Return the recipe id with which to create the library, or None if it exists.

    The recipe is committed separately. Otherwise first imports into other libraries would block on its row.
    """
    with store.open_transaction(create=True) as session:
        if libraries.find_library(session, library_name) is not None:
            return None
        if fingerprint.is_imported:
            return get_or_create_recipe(session, fingerprint, software)
    return get_installed_recipe_id(store, fingerprint)
