"""Picks based on a clustering: each cluster's representative, and the members that are most similar to it.

A cluster's representative is its centre for Butina, and its medoid for the other methods. The imports that load numba
are deferred, because a pick of representatives alone runs without it.
"""

import numpy as np

from molclustdb.db.queries.compound_keys import find_keys_by_digest, sort_keys_by_name
from molclustdb.db.queries.fingerprints import compute_digests, read_fingerprints, stream_fingerprints
from molclustdb.db.queries.members import Int64Array, find_sorted_indices
from molclustdb.db.queries.selections import Float64Array, SelectedCompounds, read_representatives
from molclustdb.db.session import Session
from molclustdb.operations.selection.candidates import Candidates

REPRESENTATIVE_SCORE = 2  # above every similarity, so that a representative precedes its duplicates


def pick_medoids(candidates: Candidates, count: int) -> SelectedCompounds:
    """Pick up to `count` medoids that are `candidates`, largest cluster first."""
    cluster_ids, medoid_keys = _read_ranked_representatives(candidates, use_centres=False)
    picked_indices = np.flatnonzero(candidates.is_eligible(medoid_keys))[:count]
    return SelectedCompounds.from_single_label(medoid_keys[picked_indices], cluster_ids[picked_indices], "medoid")


def pick_from_clusters(candidates: Candidates, count: int) -> SelectedCompounds:
    """Pick up to `count` candidates: first one from each cluster, largest cluster first, then more in rounds.

    Within a cluster, candidates are picked in order of decreasing similarity to the representative. In each round,
    clusters of empty fingerprints come last.
    """
    assert candidates.clustering
    is_butina = candidates.clustering.definition.method.method == "butina"
    role = "centre" if is_butina else "medoid"
    cluster_ids, representative_keys = _read_ranked_representatives(candidates, is_butina)
    if count <= len(cluster_ids) and candidates.is_eligible(representative_keys[:count]).all():
        return SelectedCompounds.from_single_label(representative_keys[:count], cluster_ids[:count], role)

    from molclustdb.algorithms.selection.picks import allocate_picks_in_rounds

    # A cluster index refers to `cluster_ids`. Arrays named `pick_*` have one entry per pick.
    id_order = np.argsort(cluster_ids)
    keys = candidates.members.keys
    cluster_indices = id_order[find_sorted_indices(cluster_ids[id_order], candidates.members.cluster_ids)]
    candidate_counts = np.bincount(cluster_indices, minlength=len(cluster_ids))
    pick_cluster_indices, pick_offsets = allocate_picks_in_rounds(candidate_counts, count)
    quotas = np.bincount(pick_cluster_indices, minlength=len(cluster_ids))

    # If a cluster contributes only its representative, the fingerprints of its other members are not read.
    needs_other_members = np.where(candidates.is_eligible(representative_keys), quotas > 1, quotas > 0)
    is_representative = keys == representative_keys[cluster_indices]
    is_needed = needs_other_members[cluster_indices] | (is_representative & (quotas[cluster_indices] > 0))
    keys, cluster_indices, is_representative = keys[is_needed], cluster_indices[is_needed], is_representative[is_needed]

    similarities = _compute_similarities(candidates, keys, representative_keys[cluster_indices])
    scores = np.where(is_representative, REPRESENTATIVE_SCORE, similarities)
    order = _sort_within_clusters(candidates.session, keys, cluster_indices, scores, quotas)
    picked_indices = order[np.searchsorted(cluster_indices[order], pick_cluster_indices) + pick_offsets]
    pick_is_representative = is_representative[picked_indices]
    return SelectedCompounds(
        keys=keys[picked_indices],
        cluster_ids=cluster_ids[pick_cluster_indices],
        similarities=np.where(pick_is_representative, np.nan, similarities[picked_indices]),
        label_indices=np.select([pick_is_representative, pick_offsets == 0], [0, 1], default=2),
        labels=[role, f"in place of {role}", f"near {role}"],
    )


def _read_ranked_representatives(candidates: Candidates, use_centres: bool) -> tuple[Int64Array, Int64Array]:
    """Like `read_representatives`, but empty fingerprints come last."""
    session, clustering = candidates.session, candidates.clustering
    assert clustering
    cluster_ids, keys = read_representatives(session, clustering, use_centres)
    byte_count = clustering.definition.fingerprint.byte_count
    empty_digests = compute_digests(np.zeros((1, byte_count), np.uint8))
    is_empty = np.isin(keys, find_keys_by_digest(session, clustering.recipe_id, empty_digests))
    is_empty[is_empty] = ~read_fingerprints(session, clustering.recipe_id, byte_count, keys[is_empty]).any(axis=1)
    order = np.argsort(is_empty, kind="stable")
    return cluster_ids[order], keys[order]


def _compute_similarities(candidates: Candidates, keys: Int64Array, representative_keys: Int64Array) -> Float64Array:
    """Return the similarity of each of the ascending `keys` to the corresponding entry of `representative_keys`."""
    from molclustdb.algorithms.bits import compute_pair_similarities, to_fingerprint_rows

    clustering = candidates.clustering
    assert clustering
    byte_count = clustering.definition.fingerprint.byte_count
    distinct_keys, representative_indices = np.unique(representative_keys, return_inverse=True)
    representative_rows = to_fingerprint_rows(
        read_fingerprints(candidates.session, clustering.recipe_id, byte_count, distinct_keys)
    )
    similarities = np.empty(len(keys))
    for start, block in stream_fingerprints(candidates.session, clustering.recipe_id, byte_count, keys):
        block_slice = slice(start, start + len(block))
        similarities[block_slice] = compute_pair_similarities(
            to_fingerprint_rows(block), np.arange(len(block)), representative_rows, representative_indices[block_slice]
        )
    return similarities


def _sort_within_clusters(
    session: Session, keys: Int64Array, cluster_indices: Int64Array, scores: Float64Array, quotas: Int64Array
) -> Int64Array:
    """Return the indices that sort `keys` by cluster index, then by descending score.

    `cluster_indices` and `scores` have one entry per key, and `quotas` has the number of picks of each cluster. Ties
    that affect the picks are broken by library and compound id, so that the import order does not matter.
    """
    order = np.lexsort((-scores, cluster_indices))
    sorted_clusters = cluster_indices[order]

    # A tie group is a run of keys with the same cluster and score.
    is_group_start = np.ones(len(order), bool)
    is_group_start[1:] = (np.diff(sorted_clusters) != 0) | (np.diff(scores[order]) != 0)
    group_starts = np.flatnonzero(is_group_start)
    group_indices = np.cumsum(is_group_start) - 1
    group_clusters = sorted_clusters[group_starts]
    is_within_quota = group_starts - np.searchsorted(sorted_clusters, group_clusters) < quotas[group_clusters]
    tied_indices = np.flatnonzero((is_within_quota & (np.bincount(group_indices) > 1))[group_indices])

    tied_order = order[tied_indices]
    name_ranks = np.zeros(len(keys), np.int64)
    name_ranks[find_sorted_indices(keys, sort_keys_by_name(session, keys[tied_order]))] = np.arange(len(tied_order))
    order[tied_indices] = tied_order[np.lexsort((name_ranks[tied_order], group_indices[tied_indices]))]
    return order
