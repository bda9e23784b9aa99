"""Selection of the compounds of a run, as a difference from the run that it continues."""

from typing import NamedTuple

import numpy as np

from molclustdb.config.definition import ClusteringDefinition
from molclustdb.db.queries.clusterings import Clustering
from molclustdb.db.queries.compound_keys import read_key_changes_since
from molclustdb.db.queries.libraries import Library
from molclustdb.db.queries.members import Int64Array, find_sorted_indices, read_members
from molclustdb.db.session import Session
from molclustdb.db.store import Store
from molclustdb.operations.compounds.conditions import read_matching_keys
from molclustdb.operations.matching.filters import filter_keys_by_substructure


class CompoundSelection(NamedTuple):
    """Ascending compound keys. `all_keys` is None if the difference was computed without reading all keys."""

    added_keys: Int64Array
    removed_keys: Int64Array
    all_keys: Int64Array | None
    compound_count: int

    @property
    def change_count(self) -> int:
        return len(self.added_keys) + len(self.removed_keys)


def select_compounds(
    store: Store, session: Session, libraries: list[Library], definition: ClusteringDefinition, base: Clustering | None
) -> CompoundSelection:
    """Select the compounds of `libraries` that pass the filters of `definition`, and compare them with `base`.

    If `base` is None, all of them count as added. Otherwise it has the same filters, so its members match the
    substructure query. Without a `where`, the difference follows from the watermarks, at a cost proportional to the
    number of changes.
    """
    query = definition.substructure_query
    if base is not None and definition.where is None:
        added_keys, removed_keys = read_key_changes_since(session, libraries, base.marks)
        if query is not None:
            added_keys = filter_keys_by_substructure(store, libraries, query, added_keys)
            removed_keys = read_members(session, base, keys=removed_keys).keys
        return CompoundSelection(added_keys, removed_keys, None, base.compounds + len(added_keys) - len(removed_keys))
    keys = read_matching_keys(store, libraries, definition.where, is_stored=True)
    if base is None:
        keys = filter_keys_by_substructure(store, libraries, query, keys)
        return CompoundSelection(keys, np.zeros(0, np.int64), keys, len(keys))
    base_keys = read_members(session, base).keys
    is_member = find_sorted_indices(base_keys, keys) >= 0
    added_keys = filter_keys_by_substructure(store, libraries, query, keys[~is_member])
    removed_keys = base_keys[find_sorted_indices(keys, base_keys) < 0]
    keys = keys[is_member | (find_sorted_indices(added_keys, keys) >= 0)]
    return CompoundSelection(added_keys, removed_keys, keys, len(keys))
