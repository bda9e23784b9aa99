"""Search over targets that are identified by keys and indexed in segments, which may be cached or streamed."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from molclustdb.algorithms.bits import Cutoff
from molclustdb.algorithms.search.hits import SearchHits, rank_hits
from molclustdb.algorithms.search.index import SimilarityIndex
from molclustdb.errors import ResourceError
from molclustdb.kernels.rows import FingerprintRows, FloatArray, IntArray
from molclustdb.kernels.search import NO_MATCH
from molclustdb.parameter_names import format_parameter

OPEN_SEGMENT_ROW_LIMIT = 8192  # the last segment is rebuilt on each addition until it has this many rows
MAX_KERNEL_TOP_K = 512  # the kernel uses insertion sort, so longer lists are cheaper to sort afterwards
MAX_PAIRS_PER_BATCH = 1 << 21
MAX_QUERIES_PER_BATCH = 512
MAX_HIT_COUNT = 10_000_000


class IndexSegment(NamedTuple):
    """An index over a contiguous range of keys. The target with id i has the key `keys[i]`."""

    keys: IntArray  # (row_count,), ascending
    similarity_index: SimilarityIndex
    rows: FingerprintRows | None  # retained only while the segment is small enough to be rebuilt

    @classmethod
    def from_rows(cls, keys: IntArray, rows: FingerprintRows) -> "IndexSegment":
        """Index `rows`, whose ascending `keys` are (row_count,)."""
        return cls(keys, SimilarityIndex(rows), rows if len(keys) < OPEN_SEGMENT_ROW_LIMIT else None)

    @property
    def byte_count(self) -> int:
        """The memory of the keys, the tiles and any retained rows."""
        arrays = self.keys, *self.similarity_index.tiles, self.rows
        return sum(array.nbytes for array in arrays if array is not None)

    def copy_without_keys(self, keys: IntArray) -> "IndexSegment":
        """Return a segment that excludes the targets with the 1-D `keys`. This segment is not modified."""
        keys_in_range = keys[(keys >= self.keys[0]) & (keys <= self.keys[-1])]
        if not len(keys_in_range):
            return self
        is_removed = np.isin(self.keys, keys_in_range)
        return self._replace(similarity_index=self.similarity_index.copy_without_targets(is_removed))


@dataclass(frozen=True)
class SegmentedIndex:
    """Segments in memory, in ascending order of key. Changes return a copy, so concurrent searches are unaffected."""

    segments: tuple[IndexSegment, ...] = ()

    @property
    def byte_count(self) -> int:
        return sum(segment.byte_count for segment in self.segments)

    def copy_with_rows(self, keys: IntArray, rows: FingerprintRows) -> "SegmentedIndex":
        """Return an index that also contains `rows`. Their `keys`, (row_count,), ascend and exceed all present keys."""
        segments = self.segments
        if segments and len(keys) < OPEN_SEGMENT_ROW_LIMIT and (last_segment := segments[-1]).rows is not None:
            ids = last_segment.similarity_index.ids
            remaining_ids = np.sort(ids[ids >= 0])
            keys = np.concatenate([last_segment.keys[remaining_ids], keys])
            rows = np.concatenate([last_segment.rows[remaining_ids], rows])
            segments = segments[:-1]
        return SegmentedIndex((*segments, IndexSegment.from_rows(keys, rows)) if len(keys) else segments)

    def copy_without_keys(self, keys: IntArray) -> "SegmentedIndex":
        """Return an index that excludes the targets with the 1-D `keys`. Unknown keys are ignored."""
        return SegmentedIndex(tuple(segment.copy_without_keys(keys) for segment in self.segments))


def search_segments(
    segments: Iterable[IndexSegment], rows: FingerprintRows, min_similarity: float, top: int | None
) -> SearchHits:
    """Return the `top` most similar targets of each of `rows`, or all if `top` is `None`, sorted as by `rank_hits`.

    A hit has a similarity of at least `min_similarity` and at least one common bit. `segments` must ascend by key.
    """
    if top is not None and top <= MAX_KERNEL_TOP_K:
        return _search_top_k(segments, rows, min_similarity, top)
    batches: list[SearchHits] = []
    cutoff = Cutoff(max(min_similarity, 1e-9))
    for segment in segments:
        hit_count = sum(len(batch.target_keys) for batch in batches)
        for batch in search_by_threshold(segment, rows, cutoff):
            batches.append(batch if top is None else rank_hits([batch], top))
            hit_count += len(batches[-1].target_keys)
            if hit_count > MAX_HIT_COUNT:
                raise ResourceError(
                    f"The search has over {MAX_HIT_COUNT:,} hits. "
                    f"Raise {format_parameter('similarity')}, or set a low {format_parameter('top')}."
                )
        if top is not None:
            batches = [rank_hits(batches, top)]
    return rank_hits(batches, top)


def _search_top_k(
    segments: Iterable[IndexSegment], rows: FingerprintRows, min_similarity: float, top: int
) -> SearchHits:
    """Merge the `top` hits of each segment. The last similarity so far bounds the search of the next segment."""
    top_similarities = np.zeros((len(rows), 0))
    top_keys = np.zeros((len(rows), 0), np.int64)
    lower_bounds: float | FloatArray = min_similarity
    for segment in segments:
        similarities, ids = segment.similarity_index.find_nearest(rows, top, lower_bounds)
        similarities[ids == NO_MATCH] = -1
        keys = segment.keys.take(ids, mode="clip")
        if top_similarities.size:
            similarities, keys = np.hstack([top_similarities, similarities]), np.hstack([top_keys, keys])
            order = np.arange(len(rows))[:, None], np.argsort(-similarities, axis=1, kind="stable")[:, :top]
            similarities, keys = similarities[order], keys[order]
        top_similarities, top_keys = similarities, keys
        lower_bounds = np.maximum(min_similarity, similarities[:, -1])
    is_hit = top_similarities > 0
    return SearchHits(is_hit.nonzero()[0], top_keys[is_hit], top_similarities[is_hit])


def search_by_threshold(segment: IndexSegment, rows: FingerprintRows, cutoff: Cutoff) -> Iterator[SearchHits]:
    """Yield the hits of `rows` in batches. A low `cutoff` matches most pairs, so the batch size adapts to the hits."""
    start = 0
    batch_size = max(1, min(MAX_QUERIES_PER_BATCH, MAX_PAIRS_PER_BATCH // len(segment.keys)))
    while len(batch := rows[start : start + batch_size]):
        capacity = min(MAX_PAIRS_PER_BATCH, len(batch) << 14)
        neighbours = segment.similarity_index.find_neighbours(batch, cutoff, capacity=capacity)
        yield SearchHits(neighbours.query_indices + start, segment.keys[neighbours.ids], neighbours.similarities)
        start += batch_size
        size_within_budget = batch_size * MAX_PAIRS_PER_BATCH // (len(neighbours.ids) + 1)
        batch_size = max(1, min(MAX_QUERIES_PER_BATCH, 4 * batch_size, size_within_budget))
