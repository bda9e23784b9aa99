"""Nearest-neighbour search with queries that are read in blocks from a `FingerprintSource`."""

from functools import partial

import numpy as np

from molclustdb import progress
from molclustdb.algorithms.fingerprint_source import FingerprintSource, split_into_blocks
from molclustdb.algorithms.search.index import SimilarityIndex
from molclustdb.kernels.rows import FingerprintRows, FloatArray, IntArray
from molclustdb.kernels.search import NO_MATCH


def _search_block(index: SimilarityIndex, min_similarity: float, rows: FingerprintRows) -> tuple[FloatArray, IntArray]:
    """Return the similarity and the id of each row's nearest target, both (row_count,)."""
    similarities, ids = index.find_nearest(rows, min_similarity=min_similarity)
    return similarities.ravel(), ids.ravel()


def find_nearest_targets(
    source: FingerprintSource, row_indices: IntArray, targets: FingerprintRows, min_similarity: float = 0.0
) -> tuple[FloatArray, IntArray]:
    """Find the nearest of `targets` for each row of `source` at the 1-D `row_indices`.

    Returns the similarities and the indices into `targets`, both (len(row_indices),). A row without a target at or
    above `min_similarity` gets `min_similarity` and `NO_MATCH`.
    """
    similarities = np.full(len(row_indices), min_similarity)
    ids = np.full(len(row_indices), NO_MATCH)
    if not len(row_indices) or not len(targets):
        return similarities, ids
    with progress.track_progress("Finding nearest neighbours", len(row_indices)) as advance:
        search_block = partial(_search_block, SimilarityIndex(targets), min_similarity)
        start = 0
        for block_similarities, block_ids in source.map_blocks(search_block, split_into_blocks(row_indices)):
            stop = start + len(block_ids)
            similarities[start:stop], ids[start:stop] = block_similarities, block_ids
            start = stop
            advance(len(block_ids))
    return similarities, ids
