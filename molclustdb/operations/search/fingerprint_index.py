"""Similarity indexes over stored fingerprints: held in memory, or streamed from the database for each search.

The imports that load numba are deferred, because a command-line search for one query runs without it.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from molclustdb.algorithms.search.hits import NO_HITS, SearchHits
from molclustdb.config.fingerprints import Fingerprint
from molclustdb.db.queries.members import Int64Array
from molclustdb.db.store import Store

if TYPE_CHECKING:
    from molclustdb.algorithms.search.segments import IndexSegment, SegmentedIndex
    from molclustdb.kernels.rows import FingerprintRows

IN_MEMORY_SEGMENT_BYTES = 1 << 28
STREAMED_SEGMENT_BYTES = 1 << 25
ROW_OVERHEAD_BYTES = 24  # an upper bound for a row's key, slot id and popcount


@dataclass(frozen=True)
class FingerprintIndex(ABC):
    """An immutable set of compounds, searchable by their fingerprints of the recipe `recipe_id`."""

    recipe_id: int
    fingerprint: Fingerprint

    def find_hits(self, store: Store, queries: NDArray[np.uint8], min_similarity: float, top: int | None) -> SearchHits:
        """Return the `top` nearest compounds at or above `min_similarity` for each query, best first.

        `queries` has shape (query_count, fingerprint.byte_count). If `top` is None, all hits are returned.
        """
        from molclustdb.algorithms.bits import to_fingerprint_rows
        from molclustdb.algorithms.search.segments import search_segments

        if not len(queries):
            return NO_HITS
        return search_segments(self._get_segments(store), to_fingerprint_rows(queries), min_similarity, top)

    @property
    @abstractmethod
    def byte_count(self) -> int:
        """The memory that the index holds between searches."""

    @abstractmethod
    def _get_segments(self, store: Store) -> Iterable["IndexSegment"]:
        """Return the segments in ascending order of their keys."""

    def _read_blocks(
        self, store: Store, keys: Int64Array, block_bytes: int
    ) -> Iterator[tuple[Int64Array, "FingerprintRows"]]:
        """Yield consecutive blocks of the ascending `keys`, each with at most `block_bytes` of fingerprints."""
        from molclustdb.algorithms.fingerprint_source import split_into_blocks
        from molclustdb.operations.clustering.fingerprint_loader import load_fingerprint_rows

        for block_keys in split_into_blocks(keys, block_bytes // self.fingerprint.padded_byte_count):
            with store.open_autocommit_session() as session:
                rows = load_fingerprint_rows(session, self.recipe_id, self.fingerprint, block_keys)
            yield block_keys, rows
            del rows  # free this block before the next one is read


@dataclass(frozen=True)
class InMemoryFingerprintIndex(FingerprintIndex):
    """Holds all fingerprints in memory, so that a search needs no database access."""

    segmented_index: "SegmentedIndex"

    @property
    def byte_count(self) -> int:
        return self.segmented_index.byte_count

    def copy_with_changes(
        self, store: Store, added_keys: Int64Array, removed_keys: Int64Array
    ) -> "InMemoryFingerprintIndex":
        """Return an updated index that shares the unchanged arrays. `added_keys` must exceed all current keys."""
        segmented_index = self.segmented_index.copy_without_keys(removed_keys)
        for block_keys, rows in self._read_blocks(store, added_keys, IN_MEMORY_SEGMENT_BYTES):
            segmented_index = segmented_index.copy_with_rows(block_keys, rows)
            del rows  # free this block before the next one is read
        return replace(self, segmented_index=segmented_index)

    def _get_segments(self, store: Store) -> Iterable["IndexSegment"]:
        return self.segmented_index.segments


@dataclass(frozen=True)
class StreamedFingerprintIndex(FingerprintIndex):
    """Holds only the ascending compound `keys`. Each search reads their fingerprints one segment at a time."""

    keys: Int64Array

    @property
    def byte_count(self) -> int:
        return self.keys.nbytes

    def estimate_in_memory_bytes(self) -> int:
        """Estimate the `byte_count` of the index that `load_into_memory` returns."""
        return len(self.keys) * (self.fingerprint.padded_byte_count + ROW_OVERHEAD_BYTES)

    def load_into_memory(self, store: Store) -> InMemoryFingerprintIndex:
        """Read all fingerprints into an equivalent in-memory index."""
        from molclustdb.algorithms.search.segments import SegmentedIndex

        empty_index = InMemoryFingerprintIndex(self.recipe_id, self.fingerprint, SegmentedIndex())
        return empty_index.copy_with_changes(store, added_keys=self.keys, removed_keys=np.zeros(0, np.int64))

    def _get_segments(self, store: Store) -> Iterable["IndexSegment"]:
        from molclustdb.algorithms.search.segments import IndexSegment

        blocks = self._read_blocks(store, self.keys, STREAMED_SEGMENT_BYTES)
        return (IndexSegment.from_rows(block_keys, rows) for block_keys, rows in blocks)
