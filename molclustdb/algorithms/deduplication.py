"""Finding identical fingerprints, and an order of the distinct ones that does not depend on the input order."""

from typing import NamedTuple

import numpy as np

from molclustdb.algorithms.bits import mark_run_starts
from molclustdb.algorithms.fingerprint_source import FingerprintSource, split_into_blocks
from molclustdb.kernels.rows import FingerprintRows, IntArray, WordArray, hash_rows


class DistinctFingerprints(NamedTuple):
    row_indices: IntArray  # (distinct_count,): the first row with each distinct fingerprint, sorted by hash
    inverse_indices: IntArray  # (row_count,): the index in `row_indices` of each row's fingerprint


def compute_row_hashes(rows: FingerprintRows) -> WordArray:
    """Return a 128-bit hash of each of `rows`, as (row_count, 2) uint64."""
    hashes = np.empty((len(rows), 2), np.uint64)
    hash_rows(rows, hashes)
    return hashes


def find_distinct_fingerprints(source: FingerprintSource, row_indices: IntArray | None = None) -> DistinctFingerprints:
    """Group the rows of `source` by 128-bit hash. The probability of a collision among 10^10 rows is below 10^-18.

    With the 1-D `row_indices`, only those rows are grouped, and the result refers to positions in that array.
    """
    row_count = source.row_count if row_indices is None else len(row_indices)
    high, low = np.empty((2, row_count), np.uint64)
    blocks = split_into_blocks(np.arange(row_count))
    row_blocks = blocks if row_indices is None else split_into_blocks(row_indices)
    for block, hashes in zip(blocks, source.map_blocks(compute_row_hashes, row_blocks), strict=True):
        high[block], low[block] = hashes.T
    # Sort by the high word, then sort only the ties by the low word and the row index.
    order = np.argsort(high)
    is_first = mark_run_starts(high[order])
    ties = np.flatnonzero(~is_first | np.append(~is_first[1:], False)[: len(is_first)])
    order[ties] = order[ties][np.lexsort((order[ties], low[order[ties]], high[order[ties]]))]
    is_first[ties] |= mark_run_starts(low[order[ties]])
    del high, low
    inverse_indices = np.empty(row_count, np.int64)
    inverse_indices[order] = np.cumsum(is_first) - 1
    return DistinctFingerprints(order[is_first], inverse_indices)
