"""Matching new groups (clusters or subclusters) to old ones, so that ids are stable between runs."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

IntArray = NDArray[np.int64]  # not imported from `kernels`, which would import numba


class GroupOverlaps(NamedTuple):
    """The pairs of an old and a new group that share items. Each array is (pair_count,)."""

    old_labels: IntArray
    new_labels: IntArray
    shared_counts: IntArray


def count_overlaps(old_labels: IntArray, new_labels: IntArray) -> GroupOverlaps:
    """Count the items with each pair of labels, sorted by old and then new label. Both arguments are (item_count,)."""
    if not len(old_labels):
        return GroupOverlaps(old_labels, new_labels, old_labels)
    radix = int(new_labels.max()) + 1
    if int(old_labels.max()) >= 2**63 // radix:  # packing a pair into one int64 would overflow
        pairs, shared_counts = np.unique(np.stack([old_labels, new_labels]), axis=1, return_counts=True)
        return GroupOverlaps(pairs[0], pairs[1], shared_counts)
    packed, shared_counts = np.unique(old_labels * radix + new_labels, return_counts=True)
    return GroupOverlaps(packed // radix, packed % radix, shared_counts)


def reuse_ids_by_overlap(group_ids: IntArray, old_ids: IntArray, new_labels: IntArray) -> None:
    """Give old ids to the new groups that have none, greedily by descending overlap. Ties go to the lower old id.

    Args:
        group_ids: (group_count,), updated in place. The id of each new group, or 0.
        old_ids, new_labels: (item_count,). Each item's old id, and the index of its new group.
    """
    overlaps = count_overlaps(old_ids, new_labels)
    order = np.argsort(-overlaps.shared_counts, kind="stable")
    pair_ids, pair_labels = overlaps.old_labels[order], overlaps.new_labels[order]
    used_ids = group_ids[group_ids > 0]
    # Each iteration matches the pairs that come first for both of their groups, as a sequential greedy pass would.
    while (is_available := (group_ids[pair_labels] == 0) & ~np.isin(pair_ids, used_ids)).any():
        pair_ids, pair_labels = pair_ids[is_available], pair_labels[is_available]
        is_match = _mark_first_occurrences(pair_ids) & _mark_first_occurrences(pair_labels)
        used_ids = pair_ids[is_match]
        group_ids[pair_labels[is_match]] = used_ids


def _mark_first_occurrences(values: IntArray) -> NDArray[np.bool_]:
    """Return a mask that is true at the first occurrence of each value in the 1-D `values`."""
    is_first = np.zeros(len(values), bool)
    is_first[np.unique(values, return_index=True)[1]] = True
    return is_first


def assign_new_ids(group_ids: IntArray, order: IntArray, last_id: int) -> int:
    """Give consecutive unused ids above `last_id` to the groups whose id is 0, and return the highest id now used.

    `group_ids`, (group_count,), is updated in place. `order`, (group_count,), is the order of assignment.
    """
    groups_without_id = order[group_ids[order] == 0]
    last_id = int(group_ids.max(initial=last_id))
    group_ids[groups_without_id] = np.arange(last_id + 1, last_id + 1 + len(groups_without_id))
    return last_id + len(groups_without_id)
