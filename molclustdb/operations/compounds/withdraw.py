"""Withdraw compounds from a library by id."""

from collections.abc import Iterable

from molclustdb.db.queries.libraries import get_library
from molclustdb.db.store import Store
from molclustdb.errors import NotFoundError
from molclustdb.formats.storable_values import replace_unstorable_characters
from molclustdb.operations.compounds.import_summary import ImportSummary
from molclustdb.operations.compounds.library_transaction import open_library_transaction
from molclustdb.operations.compounds.pending_changes import apply_pending_changes

MAX_IDS_SHOWN = 5


def withdraw_compounds(store: Store, library: str, ids: str | int | Iterable[str | int]) -> ImportSummary:
    """Exclude the compounds `ids` of `library` from later runs. Earlier runs and picks keep them.

    If any id is unknown, no compound is withdrawn.
    """
    if isinstance(ids, str) or not isinstance(ids, Iterable):
        ids = [ids]
    compound_ids = [replace_unstorable_characters(str(compound_id)) for compound_id in ids]
    apply_pending_changes(store, library, sync_link=False)
    with store.open_transaction(read_only=True) as session:
        get_library(session, library)  # raises NotFoundError with the known names
    with open_library_transaction(store, library) as transaction:
        transaction.check_not_linked()
        if unknown_ids := sorted(transaction.withdraw_compounds(compound_ids)):
            raise NotFoundError(
                f"{library} has no compound {_format_ids(unknown_ids)}, so nothing was withdrawn. Check the ids."
            )
    return transaction.summary


def _format_ids(compound_ids: list[str]) -> str:
    """List the first `MAX_IDS_SHOWN` of `compound_ids`, followed by the number of the others."""
    text = ", ".join(map(repr, compound_ids[:MAX_IDS_SHOWN]))
    omitted_count = len(compound_ids) - MAX_IDS_SHOWN
    return f"{text} and {omitted_count:,} more" if omitted_count > 0 else text
