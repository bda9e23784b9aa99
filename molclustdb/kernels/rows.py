"""Kernels on fingerprint rows: C-contiguous uint64 words, padded with zeros to a multiple of 512 bits."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from molclustdb.kernels.compiler import inline, kernel
from molclustdb.kernels.vectors import (
    VECTOR_WORDS,
    add_popcounts,
    broadcast_word,
    count_set_bits,
    count_trailing_zeros,
    load_vector,
    sum_words,
)

FingerprintRows = NDArray[np.uint64]  # (row_count, word_count)
WordArray = NDArray[np.uint64]  # words that are not fingerprints, such as bit planes and hashes
IntArray = NDArray[np.int64]
FloatArray = NDArray[np.float64]
BoolArray = NDArray[np.bool_]
Array = NDArray[Any]

UINT64_ONE = np.uint64(1)
HASH_SHIFT = np.uint64(32)
HASH_MULTIPLIERS = np.uint64(0x9E3779B97F4A7C15), np.uint64(0xD6E8FEB86659FD93), np.uint64(0xBF58476D1CE4E5B9)
BIT_LIST_PADDING = 4  # `list_set_bits` may write this many entries past the end of its list


@inline
def count_common_bits(left: FingerprintRows, left_index: int, right: FingerprintRows, right_index: int) -> int:
    """Return the popcount of `left[left_index] & right[right_index]`. Both arrays have the same `word_count`."""
    word_count = left.shape[1]
    totals = broadcast_word(0)
    for word_index in range(0, word_count, VECTOR_WORDS):
        left_vector = load_vector(left, left_index * word_count + word_index)
        right_vector = load_vector(right, right_index * word_count + word_index)
        totals = add_popcounts(totals, left_vector & right_vector)
    return sum_words(totals)


@inline
def compute_tanimoto(common_count: int, popcount_sum: int) -> float:
    """Return the Tanimoto similarity of two rows with `common_count` common bits, which is 0 for two empty rows."""
    return common_count / (popcount_sum - common_count) if common_count else 0.0


@inline
def list_set_bits(rows: FingerprintRows, row_index: int, bit_indices: Array, start: int) -> int:
    """Write the indices of the set bits of `rows[row_index]` to `bit_indices[start:]`, and return their count.

    `bit_indices` is a 1-D uint32 array with capacity for the list and for `BIT_LIST_PADDING` more entries.
    """
    stop = start
    for word_index in range(rows.shape[1]):
        word = rows[row_index, word_index]
        cursor = stop
        stop += count_set_bits(word)
        # Write four entries even if fewer bits remain, because a branch per bit would be mispredicted.
        while True:
            for k in range(BIT_LIST_PADDING):
                bit_indices[np.uint64(cursor + k)] = word_index * 64 + count_trailing_zeros(word)
                word &= word - UINT64_ONE
            cursor += BIT_LIST_PADDING
            if not word:
                break
    return stop - start


@kernel
def count_pair_bits(
    left: FingerprintRows,
    left_indices: IntArray,
    right: FingerprintRows,
    right_indices: IntArray,
    common_counts: IntArray,
    popcount_sums: IntArray,
) -> None:
    """Count the bits of each pair of rows `left[left_indices[k]]` and `right[right_indices[k]]`.

    Args:
        left, right: (any, word_count) uint64.
        left_indices, right_indices: (pair_count,) int64.
        common_counts: (pair_count,) int64, output. The number of bits that are set in both rows.
        popcount_sums: (pair_count,) int64, output. The sum of the two popcounts.
    """
    for k in range(len(common_counts)):
        i, j = left_indices[k], right_indices[k]
        common_counts[k] = count_common_bits(left, i, right, j)
        popcount_sums[k] = count_common_bits(left, i, left, i) + count_common_bits(right, j, right, j)


@kernel
def count_row_bits(rows: FingerprintRows, popcounts: IntArray) -> None:
    """Write the popcount of each of `rows`, (row_count, word_count) uint64, to `popcounts`, (row_count,) int64."""
    for i in range(len(rows)):
        popcounts[i] = count_common_bits(rows, i, rows, i)


@kernel
def hash_rows(rows: FingerprintRows, hashes: WordArray) -> None:
    """Write a 128-bit hash of each of `rows`, (row_count, word_count) uint64, to `hashes`, (row_count, 2) uint64.

    The order of these hashes breaks all ties in clustering, so a change to this function changes the clusters.
    """
    for i in range(len(rows)):
        high, low = HASH_MULTIPLIERS[0], HASH_MULTIPLIERS[1]
        for word_index in range(rows.shape[1]):
            high = (high ^ rows[i, word_index]) * HASH_MULTIPLIERS[1]
            high = (high ^ (high >> HASH_SHIFT)) * HASH_MULTIPLIERS[2]
            high ^= high >> HASH_SHIFT
            low = (low + high) * HASH_MULTIPLIERS[0]
            low ^= low >> HASH_SHIFT
        hashes[i, 0], hashes[i, 1] = high, low
