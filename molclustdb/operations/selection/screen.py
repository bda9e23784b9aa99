"""The outcome of a screen within a clustering, which `triage`, `report` and `pick` share."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from molclustdb.algorithms.enrichment import Enrichment, compute_enrichment
from molclustdb.db.queries.compound_keys import read_keys_by_outcome, sort_keys_by_name
from molclustdb.db.queries.libraries import Library
from molclustdb.db.queries.members import Int64Array, MemberArrays
from molclustdb.db.session import Session
from molclustdb.db.store import Store
from molclustdb.errors import InputError
from molclustdb.operations.compounds.conditions import prepare_condition
from molclustdb.parameter_names import format_parameter
from molclustdb.results.formatting import format_count


class Outcomes(NamedTuple):
    """The keys of the compounds that were tested, by result."""

    active_keys: Int64Array
    inactive_keys: Int64Array


@dataclass(frozen=True)
class Screen:
    """The active members of a clustering, and the enrichment of its clusters."""

    actives: MemberArrays
    tested_count: int
    enrichment: Enrichment


def read_outcomes(store: Store, libraries: Sequence[Library], active: str) -> Outcomes:
    """Evaluate the condition `active` on `libraries`. A compound for which it is null is not tested."""
    condition = prepare_condition(store, libraries, active, parameter="active")
    with store.open_user_sql_transaction(snapshot=True) as session:
        return Outcomes(*read_keys_by_outcome(session, libraries, condition))


def analyse_screen(members: MemberArrays, outcomes: Outcomes) -> Screen:
    """Compute the enrichment among `members`. Raise `InputError` unless they include actives and inactives."""
    is_active = np.isin(members.keys, outcomes.active_keys)
    is_tested = is_active | np.isin(members.keys, outcomes.inactive_keys)
    active_count, tested_count = int(is_active.sum()), int(is_tested.sum())
    if active_count in (0, tested_count):
        if active_count:
            problem = "Every tested compound meets"
            advice = 'If compounds without a value are inactive, write "(CONDITION) IS TRUE". Otherwise, tighten it.'
        else:
            problem, advice = "No compound meets", "Check the condition and the values of its properties."
        raise InputError(
            f"{problem} {format_parameter('active')}: of {format_count(len(members), 'compound')}, it is true for "
            f"{active_count:,}, false for {tested_count - active_count:,} and null for "
            f"{len(members) - tested_count:,}. Enrichment needs both actives and inactives. {advice}"
        )
    enrichment = compute_enrichment(members.cluster_ids[is_tested], is_active[is_tested])
    return Screen(members[is_active], tested_count, enrichment)


def order_over_subclusters(session: Session, members: MemberArrays) -> Int64Array:
    """Return indices into `members` that take one member of each subcluster in turn, largest first.

    Within a subcluster the centre is first. Ties are broken by library and id, so the import order does not matter.
    """
    _, labels, counts = np.unique(members.subcluster_ids, return_inverse=True, return_counts=True)
    name_ranks = np.argsort(members.find_indices(sort_keys_by_name(session, members.keys)))
    order = np.lexsort((name_ranks, members.keys != members.centre_keys, labels))
    rounds = rank_within_groups(labels[order])
    return order[np.lexsort((name_ranks[order], -counts[labels[order]], rounds))]


def rank_within_groups(groups: Int64Array) -> Int64Array:
    """Return the index of each element within its run of equal values. `groups` has shape (n,) and is sorted."""
    return np.arange(len(groups)) - np.searchsorted(groups, groups)
