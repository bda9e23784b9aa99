"""Picks of actives, from the enriched clusters first."""

import numpy as np

from molclustdb.db.queries.members import read_members
from molclustdb.db.queries.selections import SelectedCompounds, read_numeric_property
from molclustdb.errors import InputError
from molclustdb.operations.selection.candidates import Candidates
from molclustdb.operations.selection.screen import (
    analyse_screen,
    order_over_subclusters,
    rank_within_groups,
    read_outcomes,
)
from molclustdb.parameter_names import format_parameter
from molclustdb.progress import log_note

REASONS = ("enriched", "active")  # for a pick from an enriched cluster, and from another one


def pick_enriched(
    candidates: Candidates, count: int, active: str, per_cluster: int, rank_by: str | None, is_ascending: bool
) -> SelectedCompounds:
    """Pick up to `count` candidates that meet `active`, at most `per_cluster` from each cluster, by enrichment.

    The enrichment counts all tested members, whether or not they are candidates. Within a cluster, the order is that
    of the property `rank_by`, with missing values last, or else it is spread over the subclusters.
    """
    assert candidates.clustering
    session = candidates.session
    outcomes = read_outcomes(candidates.store, candidates.libraries, active)
    screen = analyse_screen(read_members(session, candidates.clustering), outcomes)
    actives = screen.actives[candidates.is_eligible(screen.actives.keys)]
    if not len(actives):
        avoid_clause = f" and has no match in {format_parameter('avoid')}" if len(candidates.excluded_keys) else ""
        raise InputError(
            f"None of the {len(screen.actives):,} actives satisfies {format_parameter('where')}{avoid_clause}, "
            "so nothing was stored. Check the condition."
        )
    order = order_over_subclusters(session, actives)
    if rank_by is not None:
        values, _ = read_numeric_property(session, candidates.libraries, actives.keys, rank_by)
        if missing_count := int(np.isnan(values).sum()):
            log_note(f"{missing_count:,} of the actives have no number for {rank_by}, and are last in their clusters.")
        order = order[np.argsort(values[order] if is_ascending else -values[order], kind="stable")]
    cluster_ranks = screen.enrichment.find_indices(actives.cluster_ids)
    order = order[np.argsort(cluster_ranks[order], kind="stable")]
    order = order[rank_within_groups(cluster_ranks[order]) < per_cluster][:count]
    if len(order) < count:
        reason = "there are no more actives"
        if len(order) < len(actives):
            reason = f"each cluster gave at most {per_cluster:,}. A higher {format_parameter('per_cluster')} gives more"
        log_note(f"Picked {len(order):,}, not {count:,}: {reason}.")
    return SelectedCompounds(
        keys=actives.keys[order],
        cluster_ids=actives.cluster_ids[order],
        similarities=np.full(len(order), np.nan),
        label_indices=(cluster_ranks[order] >= screen.enrichment.enriched_count).astype(np.int64),
        labels=REASONS,
    )
