"""Link a library to a query on the user's own tables, and synchronise it with that query."""

from functools import partial
from itertools import chain
from tempfile import TemporaryFile
from typing import IO

from molclustdb.chem.batch_fingerprints import retry_without_kernel
from molclustdb.config.fingerprints import Fingerprint
from molclustdb.db.queries import links
from molclustdb.db.queries.libraries import Library, check_library_name, find_library, get_library
from molclustdb.db.queries.links import LINK_SOURCE_NAME, LinkComparison, read_difference_pages
from molclustdb.db.store import Store
from molclustdb.errors import ConflictError, InputError, UsageError
from molclustdb.formats.records import RecordSource
from molclustdb.formats.storable_values import create_record_from_json
from molclustdb.operations.compounds.import_summary import ImportSummary, SourceColumns
from molclustdb.operations.compounds.library_transaction import LibraryTransaction, open_library_transaction
from molclustdb.operations.compounds.record_loader import RecordLoader
from molclustdb.parameter_names import format_parameter
from molclustdb.progress import track_progress

# A sync may withdraw this many compounds without `accept_shrink`, even if they are more than half of the library.
MAX_UNCONFIRMED_WITHDRAWALS = 5
MAX_OUTDATED_SNAPSHOTS = 5


def link_library(
    store: Store,
    library: str,
    *,
    query: str | None = None,
    accept_shrink: bool = False,
    off: bool = False,
    threads: int | None = None,
) -> ImportSummary:
    """Link `library` to a `query` that returns id, smiles and any property columns, and synchronise it.

    The query runs read-only. If `query` is None, the stored query is run again. `accept_shrink` allows this sync to
    withdraw more than half of the library. `off` removes the link and keeps the compounds. `threads` limits the number
    of RDKit processes.
    """
    check_library_name(library)
    if off and query is not None:
        raise UsageError(f"Specify {format_parameter('query')} or {format_parameter('off', True)}, not both.")
    if query is not None:
        query = query.strip().rstrip("; \t\r\n")
        return retry_without_kernel(partial(_sync_with_query, store, library, query, accept_shrink, threads))
    with store.open_transaction(read_only=True) as session:
        if get_library(session, library).link_query is None:
            raise UsageError(f"{library} is not linked. Link it with {format_parameter('query')}.")
    if not off:
        return sync_linked_library(store, library, accept_shrink=accept_shrink, threads=threads)
    with open_library_transaction(store, library) as transaction:
        links.update_link_query(transaction.session, transaction.library.library_id, None)
        transaction.summary.notes.append(f"{library} no longer follows a query, and keeps its compounds.")
    return transaction.summary


def sync_linked_library(
    store: Store, library_name: str, *, accept_shrink: bool = False, threads: int | None = None
) -> ImportSummary:
    """Synchronise a library with its stored query. On an `InputError`, store the message and change no compound."""
    try:
        return retry_without_kernel(partial(_sync_with_query, store, library_name, None, accept_shrink, threads))
    except InputError as error:
        with store.open_transaction() as session:
            links.update_link_error(session, library_name, str(error))
        raise


def _sync_with_query(
    store: Store, library_name: str, new_query: str | None, accept_shrink: bool, threads: int | None
) -> ImportSummary:
    """Compare the library with `new_query`, or with its stored query if that is None, and apply the differences.

    The comparison holds no lock, so it is repeated if another transaction changes the library in the meantime. It
    is also repeated if a linked table was truncated or replaced after the snapshot was taken.
    """
    outdated_snapshot_count = 0
    while outdated_snapshot_count < MAX_OUTDATED_SNAPSHOTS:
        with TemporaryFile() as spool:
            with store.open_user_sql_transaction(snapshot=True, is_stored=True) as session:
                library = find_library(session, library_name)
                query = library.link_query if library and new_query is None else new_query
                if query is None:
                    return ImportSummary(library_name)
                if library and library.fingerprint.is_imported:
                    raise ConflictError(
                        f"{library_name} came from an FPS file and takes no structures. Link another library."
                    )
                comparison = links.compare_linked_query(session, library, query, spool)
                with store.open_autocommit_session() as current_session:
                    if links.is_snapshot_outdated_by_ddl(session, current_session):
                        outdated_snapshot_count += 1
                        continue
            if library and not accept_shrink:
                _check_shrink(library, comparison)
            if library and query == library.link_query and comparison.is_up_to_date:
                return _complete_summary(ImportSummary(library_name, str(library.fingerprint)), comparison)
            with open_library_transaction(
                store, library_name, create_with=Fingerprint(), threads=threads
            ) as transaction:
                locked_library = transaction.library
                is_unchanged = locked_library == library if library else locked_library.revision == 0
                if is_unchanged:
                    _apply_differences(transaction, spool)
                    links.update_link_query(transaction.session, locked_library.library_id, query)
                    return _complete_summary(transaction.summary, comparison)
    raise InputError(
        f"The tables of the linked query were truncated or altered during each of {MAX_OUTDATED_SNAPSHOTS} reads, "
        "so nothing was changed. Try again when they have been loaded."
    )


def _check_shrink(library: Library, comparison: LinkComparison) -> None:
    """Raise `InputError` if the sync would withdraw over half of `library`, or any compound when it is first linked."""
    removed_count = comparison.removed_count
    stored_count = comparison.stored_count
    removes_all = removed_count == stored_count
    removes_majority = removed_count > MAX_UNCONFIRMED_WITHDRAWALS and 2 * removed_count > stored_count
    if removed_count and (removes_all or removes_majority or library.link_query is None):
        # The message is stored and shown in other interfaces, so it names the whole command.
        raise InputError(
            f"The query of {library.name} lacks {removed_count:,} of its {stored_count:,} compounds, so nothing was "
            "changed. If they should be withdrawn, run `molclustdb link` with --accept-shrink."
        )


def _apply_differences(transaction: LibraryTransaction, spool: IO[bytes]) -> None:
    """Apply the differences that `compare_linked_query` wrote to `spool`."""
    for page in read_difference_pages(spool, "removed"):
        transaction.withdraw_compounds([row.compound_id for row in page])
    for page in read_difference_pages(spool, "stale_reject"):
        links.delete_rejects(transaction.session, [row.number for row in page])

    records = (create_record_from_json(*row) for page in read_difference_pages(spool, "structure") for row in page)
    loader = RecordLoader(transaction, RecordSource(LINK_SOURCE_NAME, "smiles", records), replace=True, is_live=True)
    with track_progress(f"Synchronising {transaction.library.name}") as advance_progress:
        loader.load_records(advance_progress)

    # Store the query's exact SMILES text and properties, so that the next comparison finds no difference.
    source_id = transaction.get_source_id(LINK_SOURCE_NAME)
    for page in chain(read_difference_pages(spool, "structure"), read_difference_pages(spool, "properties")):
        accepted_rows = [row for row in page if row.number not in loader.rejected_record_numbers]
        if links.copy_linked_rows(transaction.session, transaction.library.library_id, source_id, accepted_rows):
            transaction.has_changes = True


def _complete_summary(summary: ImportSummary, comparison: LinkComparison) -> ImportSummary:
    """Add the rows that the comparison handled without a `RecordLoader` to `summary`, and return it."""
    summary.records = comparison.record_count
    summary.rejected += comparison.known_reject_count
    summary.unchanged = summary.records - summary.added - summary.replaced - summary.rejected
    summary.updated = 0
    if comparison.changed_properties_count:
        summary.notes.append(f"Compounds whose properties changed: {comparison.changed_properties_count:,}.")
    summary.columns.append(SourceColumns(LINK_SOURCE_NAME, comparison.id_column, comparison.smiles_column))
    return summary
