"""Carrying over the memberships of compounds that were withdrawn, or otherwise left a clustering, and have returned."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from molclustdb.db.queries.carry_over import read_identical_versions, read_last_memberships
from molclustdb.db.queries.clusterings import Clustering
from molclustdb.db.queries.libraries import SERIAL_BITS
from molclustdb.db.queries.members import Int64Array, MemberArrays, find_sorted_indices, read_members
from molclustdb.db.queries.publishing import ClusteringState
from molclustdb.db.session import Session

NO_CENTRE = -1


class ReturningMembers(NamedTuple):
    """The last memberships of the returning compounds, under the keys that they had. Arrays are (len(former),)."""

    former: MemberArrays
    new_keys: Int64Array
    is_in_base: NDArray[np.bool_]  # the compound left after the run to continue, so no run has removed it

    @classmethod
    def create_empty(cls) -> "ReturningMembers":
        return cls(MemberArrays.create_empty(), np.zeros(0, np.int64), np.zeros(0, bool))

    def translate_keys(self, keys: Int64Array) -> Int64Array:
        """Return `keys` with each former key replaced by the new key of its compound."""
        indices = self.former.find_indices(keys)
        translated_keys = keys.copy()
        translated_keys[indices >= 0] = self.new_keys[indices[indices >= 0]]
        return translated_keys


def find_returning_members(
    session: Session, base: Clustering, recipe_id: int, added_keys: Int64Array
) -> ReturningMembers:
    """Find those of `added_keys`, which `base` lacks, that were members with the same id and the same fingerprint."""
    if not len(added_keys):
        return ReturningMembers.create_empty()
    old_keys, new_keys = read_identical_versions(session, recipe_id, added_keys)
    # A key that predates `base` was excluded by `where`, which it may have satisfied before.
    excluded_keys = added_keys[mark_keys_known_to(base, added_keys)]
    old_keys, new_keys = np.concatenate([old_keys, excluded_keys]), np.concatenate([new_keys, excluded_keys])
    if not len(old_keys):
        return ReturningMembers.create_empty()

    base_members = read_members(session, base, keys=old_keys)
    past_keys = old_keys[~np.isin(new_keys, new_keys[base_members.find_indices(old_keys) >= 0])]
    past_members, until_runs = read_last_memberships(session, base, past_keys)
    members = MemberArrays.concatenate_tables([base_members, past_members])
    until_runs = np.concatenate([np.full(len(base_members), base.run_id + 1), until_runs])
    key_order = np.argsort(old_keys)
    new_keys = new_keys[key_order[find_sorted_indices(old_keys[key_order], members.keys)]]

    latest_first = np.argsort(-until_runs)
    latest = latest_first[np.unique(new_keys[latest_first], return_index=True)[1]]
    latest = latest[np.argsort(members.keys[latest])]
    return ReturningMembers(members[latest], new_keys[latest], latest < len(base_members))


def mark_keys_known_to(run: Clustering, keys: Int64Array) -> NDArray[np.bool_]:
    """Return a mask of the `keys` that had been registered when `run` selected its compounds."""
    is_known = np.zeros(len(keys), bool)
    for library_id, (last_serial, _) in run.marks.items():
        first_key = int(library_id) << SERIAL_BITS
        is_known |= (keys >= first_key) & (keys <= first_key + last_serial)
    return is_known


def restore_members(state: ClusteringState, returning: ReturningMembers, is_butina: bool) -> ClusteringState:
    """Return `state` with the `returning` compounds in their last clusters, under their new keys.

    A retired cluster gets its members back, but no row in `clusters`.
    """
    if not len(returning.former):
        return state
    members, absent_members = (
        replace(rows, keys=returning.translate_keys(rows.keys), centre_keys=returning.translate_keys(rows.centre_keys))
        for rows in (state.members, returning.former[~returning.is_in_base])
    )
    members = MemberArrays.concatenate_tables([members, absent_members])

    # The centre of a group is its present centre or, without one, the first former centre that returns.
    group_ids = members.cluster_ids if is_butina else members.subcluster_ids
    centre_rows = np.flatnonzero(members.keys == members.centre_keys)
    centre_group_ids, first_indices = np.unique(group_ids[centre_rows], return_index=True)
    centre_keys = np.append(members.keys[centre_rows[first_indices]], NO_CENTRE)
    absent_rows = slice(len(state.members), None)
    members.centre_keys[absent_rows] = centre_keys[find_sorted_indices(centre_group_ids, group_ids[absent_rows])]

    clusters = replace(state.clusters, medoid_keys=returning.translate_keys(state.clusters.medoid_keys))
    return ClusteringState(members[np.argsort(members.keys)], clusters)
