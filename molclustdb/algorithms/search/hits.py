"""The result type of a similarity search. Importing this module does not import numba."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray


class SearchHits(NamedTuple):
    """Pairs of a query and a target. Each array is (hit_count,)."""

    query_indices: NDArray[np.int64]
    target_keys: NDArray[np.int64]
    similarities: NDArray[np.float64]


NO_HITS = SearchHits(np.zeros(0, np.int64), np.zeros(0, np.int64), np.zeros(0))


def concatenate_hits(batches: Sequence[SearchHits]) -> SearchHits:
    """Concatenate `batches`, of which there may be none."""
    if len(batches) == 1:
        return batches[0]
    return SearchHits._make(map(np.concatenate, zip(NO_HITS, *batches, strict=True)))


def rank_hits(batches: Sequence[SearchHits], top: int | None) -> SearchHits:
    """Sort the hits in `batches` by query, descending similarity and key, and keep the first `top` of each query."""
    query_indices, target_keys, similarities = concatenate_hits(batches)
    order = np.lexsort((target_keys, -similarities, query_indices))
    if top is not None and top < len(order):
        ranks = np.arange(len(order)) - np.searchsorted(query_indices[order], query_indices[order])
        order = order[ranks < top]
    return SearchHits(query_indices[order], target_keys[order], similarities[order])
