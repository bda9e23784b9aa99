"""Apply a library's pending changes: those in the SQL registration queue, and those behind its linked query.

Most commands call this first and find nothing pending. The modules that write compounds load numpy, so they are
imported only when there is a change to apply.
"""

from collections.abc import Iterable, Iterator
from datetime import datetime
from functools import partial
from itertools import chain, groupby, islice
from operator import attrgetter
from typing import TYPE_CHECKING

from molclustdb.config.fingerprints import Fingerprint
from molclustdb.db.queries.libraries import check_library_name
from molclustdb.db.queries.registration_queue import QueuedChange, dequeue_changes, fetch_pending_state
from molclustdb.db.store import Store
from molclustdb.formats.records import Record, RecordSource
from molclustdb.progress import log_note

if TYPE_CHECKING:
    from molclustdb.operations.compounds.import_summary import ImportSummary
    from molclustdb.operations.compounds.library_transaction import LibraryTransaction

QUEUE_SOURCE_NAME = "sql"
QUEUE_PAGE_ROWS = 20_000


def apply_pending_changes(
    store: Store, library_name: str, *, sync_link: bool = True, create: bool = False, skip_if_read_only: bool = False
) -> bool:
    """Apply the changes that SQL clients have queued for `library_name`, creating the library if necessary.

    With nothing pending, this costs one query, takes no lock and writes nothing.

    Args:
        sync_link: Also run the library's linked query, if it has one, and apply the differences.
        create: Create the embedded database if it does not exist.
        skip_if_read_only: If this role or server cannot write to the queue, log a note instead of raising.

    Returns:
        False if queued changes were skipped because of `skip_if_read_only`, otherwise True.
    """
    check_library_name(library_name)
    with store.open_autocommit_session(create=create) as session:
        pending = fetch_pending_state(session, library_name)
    if pending.last_queued_id is not None:
        if skip_if_read_only and not pending.is_queue_writable:
            log_note(
                f"{library_name} has changes queued in SQL ({pending.queued_count:,}). "
                "This role sees them once the worker has run."
            )
            return False
        from molclustdb.chem.batch_fingerprints import retry_without_kernel

        _log_changes(retry_without_kernel(partial(_consume_queue, store, library_name, pending.last_queued_id)))
    if pending.is_linked and sync_link:
        from molclustdb.operations.compounds.link import sync_linked_library

        _log_changes(sync_linked_library(store, library_name))
    return True


def _consume_queue(store: Store, library_name: str, last_queued_id: int) -> "ImportSummary":
    """Apply and delete the queued changes up to `last_queued_id`, in queue order and in one transaction."""
    from molclustdb.formats.storable_values import create_record_from_json
    from molclustdb.operations.compounds.library_transaction import open_library_transaction

    with open_library_transaction(store, library_name, create_with=Fingerprint()) as transaction:
        changes = dequeue_changes(
            transaction.writer.wait_for_session, library_name, through_id=last_queued_id, page_rows=QUEUE_PAGE_ROWS
        )
        for action, action_changes in groupby(changes, attrgetter("action")):
            for load in _split_into_loads(action_changes):
                records = (
                    create_record_from_json(change.queued_id, change.compound_id, change.smiles, change.properties_json)
                    for change in load
                )
                _apply_action(transaction, action, records)
    return transaction.summary


def _split_into_loads(changes: Iterable[QueuedChange]) -> Iterator[Iterable[QueuedChange]]:
    """Group `changes` so that in each group, those of one compound come from one client transaction.

    Values from one transaction are repeated measurements, whereas a later transaction supersedes them. The order of
    each compound's changes is preserved. Consume each group before requesting the next.
    """
    page: list[QueuedChange] = []
    for _, transaction_changes in groupby(changes, attrgetter("queued_at")):
        first_changes = list(islice(transaction_changes, QUEUE_PAGE_ROWS))
        is_large = len(first_changes) == QUEUE_PAGE_ROWS
        if is_large or len(page) >= QUEUE_PAGE_ROWS:
            yield from _split_page_into_loads(page)
            page = []
        if is_large:
            yield chain(first_changes, transaction_changes)  # noqa: B031 (it continues after `first_changes`)
        else:
            page += first_changes
    yield from _split_page_into_loads(page)


def _split_page_into_loads(page: list[QueuedChange]) -> list[list[QueuedChange]]:
    """Return lists of which the nth has the changes from each compound's nth transaction in `page`."""
    loads: list[list[QueuedChange]] = []
    latest_by_id: dict[str, tuple[datetime | None, int]] = {}
    for change in page:
        queued_at, load_index = latest_by_id.get(change.compound_id, (None, -1))
        load_index += queued_at != change.queued_at
        latest_by_id[change.compound_id] = change.queued_at, load_index
        if load_index == len(loads):
            loads.append([])
        loads[load_index].append(change)
    return loads


def _apply_action(transaction: "LibraryTransaction", action: str, records: Iterator[Record]) -> None:
    """Apply queued `records` that have the same `action`."""
    from molclustdb.formats.property_table import PropertySource
    from molclustdb.operations.compounds.property_loader import PropertyLoader
    from molclustdb.operations.compounds.record_loader import RecordLoader

    # The SQL functions make these checks too, but the library may have changed since the records were queued.
    if transaction.library.link_query is not None:
        _reject_records(transaction, records, "the library follows a linked query")
    elif action == "withdraw":
        while page := list(islice(records, QUEUE_PAGE_ROWS)):
            unknown_ids = transaction.withdraw_compounds([str(record.compound_id) for record in page])
            unknown_records = (record for record in page if record.compound_id in unknown_ids)
            _reject_records(transaction, unknown_records, "the library has no such compound to withdraw")
    elif action == "set_properties":
        PropertyLoader(transaction, PropertySource(QUEUE_SOURCE_NAME, "smiles", records)).load_records()
    elif transaction.library.fingerprint.is_imported:
        _reject_records(transaction, records, "the library came from an FPS file and takes no structures")
    else:
        source = RecordSource(QUEUE_SOURCE_NAME, "smiles", records)
        RecordLoader(transaction, source, replace=action == "replace", is_live=True).load_records()


def _reject_records(transaction: "LibraryTransaction", records: Iterator[Record], reason: str) -> None:
    while page := [record._replace(rejection_reason=reason) for record in islice(records, QUEUE_PAGE_ROWS)]:
        transaction.summary.records += len(page)
        transaction.reject_records(QUEUE_SOURCE_NAME, page)


def _log_changes(summary: "ImportSummary") -> None:
    """Log `summary` if it reports a changed compound or a new reject."""
    if summary.added or summary.replaced or summary.withdrawn or summary.matched or summary.first_rejects:
        summary.columns.clear()
        log_note(str(summary))
