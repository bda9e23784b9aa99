"""Resolve a name that may mean a property or a computed column."""

from collections.abc import Sequence

from molclustdb.db.queries.clusterings import get_clustering
from molclustdb.db.queries.computed_columns import SETS_BY_QUALIFIED_NAME, has_property
from molclustdb.db.queries.libraries import Library, get_library
from molclustdb.db.store import Store

_QUALIFIED_NAMES = {spelling: name for name in SETS_BY_QUALIFIED_NAME for spelling in (name, name.partition(".")[2])}


def resolve_property_name(store: Store, libraries: Sequence[Library], name: str, threads: int | None) -> str:
    """Return the qualified name of the computed column `name`, and compute its set. Return any other `name` unchanged.

    A property of `libraries` with exactly that name takes precedence. Call this before opening a snapshot.
    """
    qualified_name = _QUALIFIED_NAMES.get(name.lower())
    if qualified_name is None:
        return name
    with store.open_transaction(read_only=True) as session:
        if has_property(session, libraries, name):
            return name
    from molclustdb.operations.compounds.computed_sets import ensure_computed_sets

    ensure_computed_sets(store, libraries, [SETS_BY_QUALIFIED_NAME[qualified_name].name], threads)
    return qualified_name


def resolve_member_property_name(store: Store, clustering: str, name: str, threads: int | None) -> str:
    """Call `resolve_property_name` for the libraries of `clustering`."""
    with store.open_transaction(read_only=True) as session:
        library_names = get_clustering(session, clustering).definition.libraries
        libraries = [get_library(session, library_name) for library_name in library_names]
    return resolve_property_name(store, libraries, name, threads)
