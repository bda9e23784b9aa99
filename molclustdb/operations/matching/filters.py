"""A substructure query as the filter of another operation. Without one, neither RDKit nor numba is loaded."""

from collections.abc import Sequence

from molclustdb.config.substructure import SubstructureQuery, check_substructure_query
from molclustdb.db.queries.libraries import Library
from molclustdb.db.queries.members import Int64Array
from molclustdb.db.store import Store


def check_substructure_filter(substructure: str | None, smarts: str | None) -> SubstructureQuery | None:
    """Return the query that one of `substructure` and `smarts` gives, or None. Raise if RDKit cannot read it."""
    query = check_substructure_query(substructure, smarts)
    if query is not None:
        from molclustdb.operations.matching.scan import validate_query

        validate_query(query)
    return query


def filter_keys_by_substructure(
    store: Store, libraries: Sequence[Library], query: SubstructureQuery | None, keys: Int64Array
) -> Int64Array:
    """Return those of the ascending `keys` of `libraries` that are hits of `query`, or all if that is None."""
    if query is None or not len(keys):
        return keys
    from molclustdb.operations.matching.scan import scan_libraries

    return scan_libraries(store, libraries, query, keys=keys, is_filter=True)
