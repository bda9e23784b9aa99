"""Select compounds by a user's condition, first computing the properties that it names."""

from collections.abc import Sequence

from molclustdb.db.queries.compound_keys import read_current_keys, read_keys_by_condition
from molclustdb.db.queries.conditions import Condition, compile_condition
from molclustdb.db.queries.libraries import Library
from molclustdb.db.queries.members import Int64Array
from molclustdb.db.store import Store
from molclustdb.operations.compounds.computed_sets import ensure_computed_sets


def prepare_condition(
    store: Store, libraries: Sequence[Library], text: str, parameter: str = "where", is_stored: bool = False
) -> Condition:
    """Compile the condition `text`, and compute the sets that it reads for `libraries`.

    Evaluate the result in `Store.open_user_sql_transaction`, which also describes `is_stored`.
    """
    with store.open_user_sql_transaction(is_stored=is_stored) as session:
        condition = compile_condition(session, libraries, text, parameter)
    ensure_computed_sets(store, libraries, condition.set_names)
    return condition


def read_matching_keys(
    store: Store, libraries: Sequence[Library], where: str | None, is_stored: bool = False
) -> Int64Array:
    """Return the ascending keys in `libraries` that satisfy `where`, or all if it is None."""
    if where is None:
        with store.open_transaction(read_only=True) as session:
            return read_current_keys(session, libraries)
    condition = prepare_condition(store, libraries, where, is_stored=is_stored)
    with store.open_user_sql_transaction(snapshot=True, is_stored=is_stored) as session:
        return read_keys_by_condition(session, libraries, condition)
