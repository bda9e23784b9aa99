"""Column sums of clusters of fingerprints, and the BitBIRCH merge criteria that are computed from them.

A cluster's column sums are a linked list of binary digits, each a row of the fingerprint's width. A cluster of n rows
has `n.bit_length()` digits, so a singleton is its own fingerprint, and sparse and dense fingerprints cost the same.

Throughout, `cluster` is an index into `sums`, and `source` is an index into `incoming`, the clusters to be added.
"""

import math
from typing import NamedTuple

from molclustdb.kernels.bit_planes import compare_digit
from molclustdb.kernels.compiler import inline, int64, kernel
from molclustdb.kernels.rows import FingerprintRows, FloatArray, IntArray, WordArray, count_common_bits
from molclustdb.kernels.vectors import (
    VECTOR_WORDS,
    add_lanes,
    broadcast_word,
    get_bit_length,
    load_vector,
    store_vector,
)

END_OF_LIST = -1
NO_SOURCE = -1
NO_TOLERANCE, ADAPTIVE_TOLERANCE, FIXED_TOLERANCE, LEGACY_TOLERANCE = range(4)


class ColumnSums(NamedTuple):
    """Preallocated storage for clusters. Sums are float64, which cannot overflow and is exact up to 2^53."""

    digits: WordArray  # (digit_capacity, word_count) uint64
    next_digits: IntArray  # (digit_capacity,): the next more significant digit, or END_OF_LIST
    first_digits: IntArray  # (cluster_capacity,): the least significant digit, or END_OF_LIST
    sizes: IntArray  # (cluster_capacity,): the number of rows
    linear_sums: FloatArray  # (cluster_capacity,): the sum of the column sums
    square_sums: FloatArray  # (cluster_capacity,): the sum of their squares
    centroids: FingerprintRows  # (cluster_capacity, word_count) uint64
    used_counts: IntArray  # (2,): the number of clusters in use, and the number of digits in use


class MergeRule(NamedTuple):
    """A merge criterion in the form that kernels take."""

    threshold: float
    use_radius: bool  # compare the radius score with the threshold, instead of the iSIM
    tolerance_kind: int
    tolerance: float


@inline
def compute_isim(size: float, linear_sum: float, square_sum: float) -> float:
    """Return the Tanimoto iSIM of `size` rows, which is 1 for fewer than two rows and for empty rows."""
    if size < 2 or linear_sum == 0:
        return 1.0
    common_total = (square_sum - linear_sum) / 2
    return common_total / (common_total + size * linear_sum - square_sum)


@inline
def compute_dot_product(sums: ColumnSums, cluster: int, rows: FingerprintRows, row_index: int) -> float:
    """Return the dot product of the column sums of `cluster` with the bits of `rows[row_index]`."""
    total = 0
    weight = 1
    digit = sums.first_digits[cluster]
    while digit != END_OF_LIST:
        total += weight * count_common_bits(sums.digits, digit, rows, row_index)
        weight *= 2
        digit = sums.next_digits[digit]
    return float(total)


@inline
def compute_merged_square_sum(sums: ColumnSums, cluster: int, incoming: ColumnSums, source: int) -> float:
    """Return the square sum that `cluster` would have after `source` is added."""
    total = sums.square_sums[cluster] + incoming.square_sums[source]
    weight = 2.0
    digit = incoming.first_digits[source]
    while digit != END_OF_LIST:
        total += weight * compute_dot_product(sums, cluster, incoming.digits, digit)
        weight *= 2
        digit = incoming.next_digits[digit]
    return total


@inline
def add_to_cluster(sums: ColumnSums, cluster: int, incoming: ColumnSums, source: int, square_sum: float) -> None:
    """Add `source` to `cluster` in place, without updating the centroid. `square_sum` is that of the result."""
    word_count = sums.digits.shape[1]
    size = sums.sizes[cluster] + incoming.sizes[source]
    previous_digit, digit = END_OF_LIST, sums.first_digits[cluster]
    needs_more_digits = get_bit_length(size) > get_bit_length(sums.sizes[cluster])
    for _ in range(get_bit_length(size) if needs_more_digits else 0):
        if digit == END_OF_LIST:
            digit = sums.used_counts[1]
            sums.used_counts[1] += 1
            sums.next_digits[digit] = END_OF_LIST
            for word_index in range(0, word_count, VECTOR_WORDS):
                store_vector(sums.digits, digit * word_count + word_index, broadcast_word(0))
            if previous_digit == END_OF_LIST:
                sums.first_digits[cluster] = digit
            else:
                sums.next_digits[previous_digit] = digit
        previous_digit, digit = digit, sums.next_digits[digit]
    for word_index in range(0, word_count, VECTOR_WORDS):
        carry = broadcast_word(0)
        digit, source_digit = sums.first_digits[cluster], incoming.first_digits[source]
        while digit != END_OF_LIST:
            addend = broadcast_word(0)
            if source_digit != END_OF_LIST:
                addend = load_vector(incoming.digits, source_digit * word_count + word_index)
                source_digit = incoming.next_digits[source_digit]
            carry, total = add_lanes(load_vector(sums.digits, digit * word_count + word_index), addend, carry)
            store_vector(sums.digits, digit * word_count + word_index, total)
            digit = sums.next_digits[digit]
    sums.sizes[cluster] = size
    sums.square_sums[cluster] = square_sum
    sums.linear_sums[cluster] += incoming.linear_sums[source]


@inline
def _write_centroid(
    sums: ColumnSums, cluster: int, incoming: ColumnSums, source: int, output: FingerprintRows, output_index: int
) -> None:
    """Write to `output[output_index]` the bits set in at least half of the rows of `cluster` and `source` together.

    `source` may be `NO_SOURCE`.
    """
    word_count = output.shape[1]
    size = sums.sizes[cluster] + (incoming.sizes[source] if source != NO_SOURCE else 0)
    for word_index in range(0, word_count, VECTOR_WORDS):
        digit = sums.first_digits[cluster]
        source_digit = incoming.first_digits[source] if source != NO_SOURCE else END_OF_LIST
        carry = broadcast_word(0)
        majority = broadcast_word(-1)
        for d in range(get_bit_length(size)):
            left = right = broadcast_word(0)
            if digit != END_OF_LIST:
                left = load_vector(sums.digits, digit * word_count + word_index)
                digit = sums.next_digits[digit]
            if source_digit != END_OF_LIST:
                right = load_vector(incoming.digits, source_digit * word_count + word_index)
                source_digit = incoming.next_digits[source_digit]
            carry, total = add_lanes(left, right, carry)
            majority = compare_digit(majority, total, (size + 1) >> (d + 1))
        store_vector(output, output_index * word_count + word_index, majority)


@inline
def update_centroid(sums: ColumnSums, cluster: int) -> None:
    """Recompute `sums.centroids[cluster]` from the column sums."""
    _write_centroid(sums, cluster, sums, int64(NO_SOURCE), sums.centroids, cluster)


@inline
def _compute_score(
    size: int, linear_sum: float, square_sum: float, use_radius: bool, centroid_popcount: int, centroid_dot: float
) -> float:
    """Return the iSIM or the radius score. Only the latter uses the centroid's popcount and dot product."""
    isim = compute_isim(float(size), linear_sum, square_sum)
    if not use_radius:
        return isim
    isim_with_centroid = compute_isim(
        size + 1.0, linear_sum + centroid_popcount, square_sum + 2 * centroid_dot + centroid_popcount
    )
    return (isim_with_centroid * (size + 1) - isim * (size - 1)) / 2


@inline
def score_cluster(sums: ColumnSums, cluster: int, use_radius: bool) -> float:
    """Return the iSIM of `cluster` or, with `use_radius`, its radius score, which needs a current centroid."""
    centroid_popcount, centroid_dot = 0, 0.0
    if use_radius:
        centroid_popcount = count_common_bits(sums.centroids, cluster, sums.centroids, cluster)
        centroid_dot = compute_dot_product(sums, cluster, sums.centroids, cluster)
    size, linear_sum, square_sum = sums.sizes[cluster], sums.linear_sums[cluster], sums.square_sums[cluster]
    return _compute_score(size, linear_sum, square_sum, use_radius, centroid_popcount, centroid_dot)


@inline
def is_merge_accepted(
    rule: MergeRule,
    sums: ColumnSums,
    cluster: int,
    incoming: ColumnSums,
    source: int,
    square_sum: float,
    row_buffer: FingerprintRows,
) -> bool:
    """Return whether `rule` allows adding `source` to `cluster`, which would give the square sum `square_sum`.

    `row_buffer` is (1, word_count) uint64, temporary.
    """
    old_size = sums.sizes[cluster]
    size = old_size + incoming.sizes[source]
    centroid_popcount, centroid_dot = 0, 0.0
    if rule.use_radius:
        row_index = int64(0)
        _write_centroid(sums, cluster, incoming, source, row_buffer, row_index)
        centroid_popcount = count_common_bits(row_buffer, row_index, row_buffer, row_index)
        centroid_dot = compute_dot_product(sums, cluster, row_buffer, row_index)
        centroid_dot += compute_dot_product(incoming, source, row_buffer, row_index)
    linear_sum = sums.linear_sums[cluster] + incoming.linear_sums[source]
    new_score = _compute_score(size, linear_sum, square_sum, rule.use_radius, centroid_popcount, centroid_dot)
    if new_score < rule.threshold or rule.tolerance_kind == NO_TOLERANCE or old_size == 1:
        return new_score >= rule.threshold
    old_score = score_cluster(sums, cluster, rule.use_radius)
    tolerance = rule.tolerance
    if rule.tolerance_kind == LEGACY_TOLERANCE:
        return (
            incoming.sizes[source] > 1 or (new_score * size - old_score * (old_size - 1)) / 2 >= old_score - tolerance
        )
    if rule.tolerance_kind == ADAPTIVE_TOLERANCE:
        tolerance = max(0.0, tolerance * (math.exp(-1e-3 * old_size) - math.exp(-1.0)))
    return new_score >= old_score - tolerance


@kernel
def accumulate_clusters(
    sums: ColumnSums,
    labels: IntArray,
    incoming: ColumnSums,
    sources: IntArray,
    use_radius: bool,
    running_scores: FloatArray,
) -> None:
    """Add each `sources[k]` to the cluster `labels[k]`, and update the centroids.

    Args:
        sums: Updated in place. It must have capacity for the new digits.
        labels, sources: (source_count,) int64. A centroid is recomputed after each run of equal labels.
        running_scores: (source_count,) float64, output. The cluster's score after each addition. Pass an empty array
            to omit it.
    """
    for k in range(len(labels)):
        cluster = labels[k]
        square_sum = compute_merged_square_sum(sums, cluster, incoming, sources[k])
        add_to_cluster(sums, cluster, incoming, sources[k], square_sum)
        if k + 1 == len(labels) or labels[k + 1] != cluster or (use_radius and len(running_scores)):
            update_centroid(sums, cluster)
        if len(running_scores):
            running_scores[k] = score_cluster(sums, cluster, use_radius)


@kernel
def score_clusters_without_rows(sums: ColumnSums, labels: IntArray, rows: FingerprintRows, isims: FloatArray) -> None:
    """Compute the complementary iSIM of each row: the iSIM of its cluster without that row.

    Args:
        labels: (row_count,) int64. The cluster that contains each row.
        rows: (row_count, word_count) uint64.
        isims: (row_count,) float64, output.
    """
    for i in range(len(rows)):
        cluster = labels[i]
        popcount = count_common_bits(rows, i, rows, i)
        square_sum = sums.square_sums[cluster] - 2 * compute_dot_product(sums, cluster, rows, i) + popcount
        isims[i] = compute_isim(sums.sizes[cluster] - 1.0, sums.linear_sums[cluster] - popcount, square_sum)


@kernel
def score_clusters(sums: ColumnSums, use_radius: bool, scores: FloatArray) -> None:
    """Write each cluster's iSIM or, with `use_radius`, its radius score to `scores`, (cluster_count,) float64."""
    for cluster in range(len(scores)):
        scores[cluster] = score_cluster(sums, cluster, use_radius)
