"""Array operations on fingerprint rows and labels, and exact similarity cutoffs."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from molclustdb.kernels.rows import (
    Array,
    BoolArray,
    FingerprintRows,
    FloatArray,
    IntArray,
    count_pair_bits,
    count_row_bits,
)
from molclustdb.kernels.vectors import LANE_COUNT, VECTOR_WORDS

CACHE_LINE_BYTES = 64


def divide_rounding_up(dividend: int, divisor: int) -> int:
    return -(-dividend // divisor)


def get_word_count(byte_count: int) -> int:
    """Return the number of uint64 words in a row that holds a fingerprint of `byte_count` bytes, with padding."""
    return divide_rounding_up(byte_count * 8, LANE_COUNT) * VECTOR_WORDS


def allocate_rows(row_count: int, word_count: int) -> FingerprintRows:
    """Return (row_count, word_count) zeros, aligned because a load that spans two cache lines takes twice as long."""
    buffer = np.zeros(row_count * word_count + VECTOR_WORDS, np.uint64)
    offset = -buffer.ctypes.data % CACHE_LINE_BYTES // buffer.itemsize
    return buffer[offset : offset + row_count * word_count].reshape(row_count, word_count)


def to_fingerprint_rows(packed: Array) -> FingerprintRows:
    """Convert `packed`, (row_count, byte_count) uint8, to the kernels' layout. Return a view if it has that layout."""
    word_count = get_word_count(packed.shape[1])
    if packed.shape[1] == 8 * word_count and packed.flags.carray and packed.ctypes.data % 8 == 0:
        return packed.view(np.uint64)
    rows = allocate_rows(len(packed), word_count)
    rows.view(np.uint8)[:, : packed.shape[1]] = packed
    return rows


def compute_popcounts(rows: FingerprintRows) -> IntArray:
    """Return the number of set bits in each of `rows`, as (row_count,)."""
    popcounts = np.empty(len(rows), np.int64)
    count_row_bits(rows, popcounts)
    return popcounts


def compute_tanimoto_from_counts(common_counts: Array, popcount_sums: Array) -> FloatArray:
    """Return the element-wise Tanimoto similarity from two integer arrays of one shape. It is 0 for two empty rows."""
    return common_counts / np.maximum(popcount_sums - common_counts, 1)


def compute_pair_similarities(
    left: FingerprintRows, left_indices: Array | int, right: FingerprintRows, right_indices: Array | int
) -> FloatArray:
    """Return the Tanimoto similarity of each `left[left_indices[k]]` to `right[right_indices[k]]`, as (pair_count,).

    The indices are (pair_count,) integers. One of the two may be a scalar, which is broadcast.
    """
    left_array, right_array = (np.array(side, np.int64) for side in np.broadcast_arrays(left_indices, right_indices))
    common_counts, popcount_sums = np.empty((2, len(left_array)), np.int64)
    count_pair_bits(left, left_array, right, right_array, common_counts, popcount_sums)
    return compute_tanimoto_from_counts(common_counts, popcount_sums)


@dataclass(frozen=True)
class Cutoff:
    """A minimum similarity, or a maximum distance as RDKit tests it. Rounding makes them differ on the boundary."""

    value: float
    is_distance: bool = False

    @property
    def similarity(self) -> float:
        return round(1 - self.value, 12) if self.is_distance else self.value

    @property
    def lower_bound(self) -> float:
        """A value that is at most every similarity that satisfies the cutoff."""
        return max(0.0, self.similarity - 1e-9)

    def is_satisfied_by(self, similarities: Array) -> BoolArray:
        """Return a mask with the shape of the float64 array `similarities`."""
        return 1 - similarities <= self.value if self.is_distance else similarities >= self.value

    def get_min_common_by_sum(self, word_count: int) -> Array:
        """Return the minimum number of common bits for each sum of two popcounts, as (128 * word_count + 1,) int32."""
        return _compute_min_common_by_sum(self, word_count)


@lru_cache(maxsize=64)
def _compute_min_common_by_sum(cutoff: Cutoff, word_count: int) -> Array:
    popcount_sums = np.arange(2 * 64 * word_count + 1)
    min_common = (cutoff.lower_bound / (1 + cutoff.lower_bound) * popcount_sums).astype(np.int32)
    for _ in range(2):  # the estimate is at most 2 too low
        min_common += ~cutoff.is_satisfied_by(compute_tanimoto_from_counts(min_common, popcount_sums))
    # If no count satisfies the cutoff, as for two empty fingerprints, require more common bits than are possible.
    is_satisfiable = cutoff.is_satisfied_by(compute_tanimoto_from_counts(min_common, popcount_sums))
    return np.where(is_satisfiable, min_common, popcount_sums + 1).astype(np.int32)


def mark_run_starts(values: Array) -> BoolArray:
    """Return a mask that is true at the first element of each run of equal elements in the 1-D array `values`."""
    is_run_start = np.ones(len(values), bool)
    is_run_start[1:] = values[1:] != values[:-1]
    return is_run_start


def label_runs(values: Array) -> IntArray:
    """Return the index, from 0, of the run of equal elements that contains each element of the 1-D array `values`."""
    return np.cumsum(mark_run_starts(values)) - 1


def argsort_stable(values: Array) -> IntArray:
    """Return the stable argsort of 1-D integers in [0, 2^31). Sorting packed keys is several times as fast as numpy."""
    packed = (values.astype(np.int64) << 32) | np.arange(len(values))
    packed.sort()
    packed &= 0xFFFFFFFF
    return packed


def argsort_descending(values: IntArray) -> IntArray:
    """Return the indices that sort 1-D `values` in [0, 2^31) in descending order. Ties go to the lower index."""
    return argsort_stable(values.max(initial=0) - values)


def argmin_by_group(values: Array, groups: Array) -> IntArray:
    """Return the index of the first minimum of `values` in each run of equal `groups`, as (run_count,).

    `values` and `groups` are 1-D numeric arrays of one length.
    """
    is_run_start = mark_run_starts(groups)
    run_labels = np.cumsum(is_run_start) - 1
    minimum_indices = np.flatnonzero(values == np.minimum.reduceat(values, np.flatnonzero(is_run_start))[run_labels])
    return minimum_indices[mark_run_starts(run_labels[minimum_indices])]
