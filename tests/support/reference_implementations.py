"""Slow, direct implementations of each method's definition. Fingerprints are (row_count, bit_count) bool matrices."""

import math
from dataclasses import dataclass
from typing import get_args

import numpy as np

from molclustdb.config.method_options import MergeCriterion

MERGE_CRITERIA = get_args(MergeCriterion)


def compute_tanimoto_matrix(left, right):
    """Return the (len(left), len(right)) similarities, which are 0 for two empty rows."""
    common = (left.astype(np.float32) @ right.astype(np.float32).T).astype(float)  # small integers, so exact
    union = left.sum(axis=1)[:, None] + right.sum(axis=1) - common
    return np.divide(common, union, out=np.zeros_like(common), where=union > 0)


def compute_cutoff_mask(left, right, cutoff):
    """Return a (len(left), len(right)) mask of the pairs that satisfy `cutoff`."""
    similarities = compute_tanimoto_matrix(left, right)
    return 1 - similarities <= cutoff.value if cutoff.is_distance else similarities >= cutoff.value


def compute_neighbour_mask(bits, cutoff):
    """Return a square mask of the pairs of different rows that satisfy `cutoff`."""
    return compute_cutoff_mask(bits, bits, cutoff) & ~np.eye(len(bits), dtype=bool)


def find_nearest(similarities, neighbour_count, min_similarity=0.0):
    """Return the indices of the highest positive values in the 1-D `similarities`. Ties go to the lower index."""
    order = np.argsort(-similarities, kind="stable")
    return order[(similarities[order] > 0) & (similarities[order] >= min_similarity)][:neighbour_count].tolist()


def canonicalise_labels(labels):
    """Replace each label by the first row that has it, so that equal partitions give equal lists."""
    first_rows = {}
    return [first_rows.setdefault(label, row) for row, label in enumerate(labels)]


def cluster_butina(bits, cutoff, reorder=False):
    """Return the centre of each row."""
    is_neighbour = compute_neighbour_mask(bits, cutoff)
    centres = np.full(len(bits), -1)
    counts = is_neighbour.sum(axis=1)
    while (is_unassigned := centres == -1).any():
        centre = np.flatnonzero(is_unassigned & (counts == counts[is_unassigned].max()))[-1]
        centres[centre] = centres[is_unassigned & is_neighbour[centre]] = centre
        if reorder:
            counts -= is_neighbour[is_unassigned & (centres != -1)].sum(axis=0)
    return centres.tolist()


def pick_by_sphere_exclusion(bits, cutoff, order):
    """Return the rows in `order` that are not within `cutoff` of an earlier pick."""
    is_neighbour = compute_neighbour_mask(bits, cutoff)
    picks = []
    for row in order:
        if not is_neighbour[row, picks].any():
            picks.append(row)
    return picks


def pick_maxmin(bits, pick_count, initial_picks, avoided_similarities=None):
    """Return the picks and, for those after `initial_picks`, the maximum similarity to the previous picks.

    `avoided_similarities` is each row's maximum similarity to the avoided fingerprints.
    """
    similarities = compute_tanimoto_matrix(bits, bits)
    picks = list(initial_picks)
    pick_similarities = []
    max_similarities = similarities[picks].max(axis=0, initial=0)
    if avoided_similarities is not None:
        max_similarities = np.maximum(max_similarities, avoided_similarities)
    while len(picks) < min(pick_count, len(bits)):
        max_similarities[picks] = np.inf
        picks.append(int((max_similarities + 2 * ~bits.any(axis=1)).argmin()))  # empty rows come last
        pick_similarities.append(max_similarities[picks[-1]])
        max_similarities = np.maximum(max_similarities, similarities[picks[-1]])
    return picks, pick_similarities


def cluster_jarvis_patrick(bits, neighbour_count, min_shared_count):
    """Return the lowest row of each row's cluster."""
    similarities = compute_tanimoto_matrix(bits, bits)
    np.fill_diagonal(similarities, 0)
    neighbour_sets = [set(find_nearest(row, neighbour_count)) for row in similarities]
    labels = np.arange(len(bits))
    for row, neighbours in enumerate(neighbour_sets):
        for neighbour in neighbours:
            if row in neighbour_sets[neighbour] and len(neighbours & neighbour_sets[neighbour]) >= min_shared_count:
                labels[labels == labels[neighbour]] = labels[row]
    return canonicalise_labels(labels)


def compute_isim(bits):
    """Return the total intersection of all pairs of rows divided by their total union."""
    row_count = len(bits)
    column_sums = bits.sum(axis=0)
    match_count = int((column_sums * (column_sums - 1) // 2).sum())
    mismatch_count = int((column_sums * (row_count - column_sums)).sum())
    return match_count / (match_count + mismatch_count) if row_count > 1 and bits.any() else 1.0


def compute_centroid(bits):
    """Return the bits that are set in at least half of the rows."""
    return 2 * bits.sum(axis=0) >= len(bits)


def find_medoid(bits):
    """Return the first row whose removal leaves the lowest iSIM."""
    return int(np.argmin([compute_isim(np.delete(bits, row, axis=0)) for row in range(len(bits))]))


def compute_score(bits, criterion_name):
    """Return the value that the merge criterion compares with its threshold."""
    if criterion_name.endswith("radius"):
        isim_with_centroid = compute_isim(np.vstack([bits, compute_centroid(bits)]))
        return (isim_with_centroid * (len(bits) + 1) - compute_isim(bits) * (len(bits) - 1)) / 2
    return compute_isim(bits)


def is_merge_accepted(members, incoming, criterion_name, threshold, tolerance, fixed_tolerance):
    """Return whether the cluster of the rows `members` accepts the rows `incoming`."""
    size = len(members)
    old_score = compute_score(members, criterion_name)
    new_score = compute_score(np.vstack([members, incoming]), criterion_name)
    if new_score < threshold or not criterion_name.startswith("tolerance") or size == 1:
        return new_score >= threshold
    if criterion_name == "tolerance-legacy":
        return len(incoming) > 1 or (new_score * (size + 1) - old_score * (size - 1)) / 2 >= old_score - tolerance
    if not fixed_tolerance:
        tolerance = max(0, tolerance * (math.exp(-size / 1000) - math.exp(-1)))
    return new_score >= old_score - tolerance


@dataclass(eq=False)
class TreeEntry:
    rows: list
    centroid: np.ndarray
    child: list | None = None


class BitBirchTree:
    """BitBIRCH as published. A node is a list of entries. `criterion` is the last arguments of `is_merge_accepted`."""

    def __init__(self, bits, branching_factor, *criterion):
        self.bits = bits
        self.branching_factor = branching_factor
        self.criterion = criterion
        self.root = []
        self.leaves = [self.root]

    def get_clusters(self):
        """Return the rows of each leaf entry, by descending size and then from left to right."""
        return sorted((entry.rows for leaf in self.leaves for entry in leaf), key=len, reverse=True)

    def get_labels(self):
        """Return the lowest row of each row's cluster."""
        label_by_row = {row: label for label, rows in enumerate(self.get_clusters()) for row in rows}
        return canonicalise_labels([label_by_row[row] for row in range(len(self.bits))])

    def insert_groups(self, groups):
        """Insert each list of row indices in `groups` as one entry, and return the tree."""
        for rows in groups:
            self._insert_entry(self.root, self._create_entry(rows))
            if len(self.root) > self.branching_factor:
                self.root = self._split_node(self.root)
        return self

    def _create_entry(self, rows, child=None):
        return TreeEntry(rows, compute_centroid(self.bits[rows]), child)

    def _insert_entry(self, node, incoming):
        if not node:
            node.append(incoming)
            return
        index = compute_tanimoto_matrix(np.array([entry.centroid for entry in node]), incoming.centroid[None]).argmax()
        nearest = node[index]
        is_leaf = nearest.child is None
        if is_leaf and not is_merge_accepted(self.bits[nearest.rows], self.bits[incoming.rows], *self.criterion):
            node.append(incoming)
            return
        node[index] = self._create_entry(nearest.rows + incoming.rows, nearest.child)
        if not is_leaf:
            self._insert_entry(nearest.child, incoming)
            if len(nearest.child) > self.branching_factor:
                node[index], right_entry = self._split_node(nearest.child)
                node.append(right_entry)

    def _split_node(self, node):
        """Move some entries of `node` to a new node, and return the parent entries of the new node and of `node`."""
        centroids = np.array([entry.centroid for entry in node])
        similarities = compute_tanimoto_matrix(centroids, centroids)
        first_seed = compute_tanimoto_matrix(centroids, compute_centroid(centroids)[None]).argmin()
        second_seed = similarities[first_seed].argmin()
        new_node = [
            entry
            for i, entry in enumerate(node)
            if i == first_seed or similarities[first_seed, i] > similarities[second_seed, i]
        ]
        node[:] = [entry for entry in node if entry not in new_node]
        if new_node[0].child is None:
            self.leaves.insert([leaf is node for leaf in self.leaves].index(True), new_node)
        return [self._create_entry([row for entry in half for row in entry.rows], half) for half in (new_node, node)]
