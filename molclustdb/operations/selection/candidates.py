"""The compounds that are eligible for a pick or a split."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from molclustdb.config.substructure import SubstructureQuery
from molclustdb.db.queries.clusterings import Clustering, get_clustering
from molclustdb.db.queries.compound_keys import read_key_changes_since
from molclustdb.db.queries.libraries import Library, get_library
from molclustdb.db.queries.members import Int64Array, MemberArrays, find_sorted_indices, read_members
from molclustdb.db.queries.transactions import disable_idle_timeout
from molclustdb.db.session import Session
from molclustdb.db.store import Store
from molclustdb.errors import ResourceError
from molclustdb.operations.compounds.conditions import read_matching_keys
from molclustdb.operations.matching.filters import filter_keys_by_substructure
from molclustdb.operations.search.identity import get_updated_libraries
from molclustdb.parameter_names import format_parameter
from molclustdb.progress import log_note


@dataclass
class Candidates:
    """The members of `clustering`, or else the compounds of `libraries`, that are not withdrawn and satisfy `where`.

    They are read on first use, so that a pick of a few representatives does not read all members.
    """

    store: Store
    session: Session
    libraries: list[Library]
    clustering: Clustering | None
    where: str | None
    substructure_query: SubstructureQuery | None = None  # if set, a candidate must also be one of its hits
    # Ascending keys that are not candidates either. Set it before the first use of `keys` or `members`.
    excluded_keys: Int64Array = field(default_factory=lambda: np.zeros(0, np.int64))

    @cached_property
    def keys(self) -> Int64Array:
        """The candidates' compound keys, in ascending order."""
        if self.clustering:
            return self.members.keys
        return self._matching_keys[find_sorted_indices(self.excluded_keys, self._matching_keys) < 0]

    @cached_property
    def members(self) -> MemberArrays:
        """The candidates' memberships, in the order of `keys`. This requires a `clustering`."""
        assert self.clustering
        members = read_members(self.session, self.clustering)
        is_eligible = self.is_eligible(members.keys)
        return members if is_eligible.all() else members[is_eligible]

    def is_eligible(self, member_keys: Int64Array) -> NDArray[np.bool_]:
        """Return a mask that is true for those of `member_keys` that are candidates."""
        mask = find_sorted_indices(self._withdrawn_keys, member_keys) < 0
        mask &= find_sorted_indices(self.excluded_keys, member_keys) < 0
        if self.where is not None or self.substructure_query is not None:
            mask &= find_sorted_indices(self._matching_keys, member_keys) >= 0
        return mask

    @cached_property
    def _matching_keys(self) -> Int64Array:
        keys = read_matching_keys(self.store, self.libraries, self.where)
        return filter_keys_by_substructure(self.store, self.libraries, self.substructure_query, keys)

    @cached_property
    def _withdrawn_keys(self) -> Int64Array:
        """The members that were withdrawn after the clustering's last run."""
        assert self.clustering
        added_keys, withdrawn_keys = read_key_changes_since(self.session, self.libraries, self.clustering.marks)
        if len(added_keys) or len(withdrawn_keys):
            log_note(
                f"Since the last run of {self.clustering.name}, {len(added_keys):,} compounds were added and "
                f"{len(withdrawn_keys):,} withdrawn. Both are excluded. `molclustdb cluster` brings it up to date."
            )
        return withdrawn_keys


@contextmanager
def open_candidates(
    store: Store,
    clustering_name: str | None,
    libraries: list[Library],
    where: str | None,
    substructure_query: SubstructureQuery | None = None,
) -> Iterator[Candidates]:
    """Yield the candidates of the clustering `clustering_name`, or of `libraries` if that is None.

    They are read in one snapshot, so that a run published concurrently does not affect them.
    """
    if clustering_name is not None:
        with store.open_transaction(read_only=True) as session:
            library_names = get_clustering(session, clustering_name).definition.libraries
        get_updated_libraries(store, library_names, sync_links=False)  # applies withdrawals queued in SQL
    with store.open_transaction(read_only=True, snapshot=True) as session:
        disable_idle_timeout(session)
        clustering = None if clustering_name is None else get_clustering(session, clustering_name)
        if clustering:
            libraries = [get_library(session, name) for name in clustering.definition.libraries]
        try:
            yield Candidates(store, session, libraries, clustering, where, substructure_query)
        except MemoryError as error:
            raise ResourceError(
                f"The fingerprints do not fit in memory. Select fewer compounds with {format_parameter('where')}."
            ) from error
