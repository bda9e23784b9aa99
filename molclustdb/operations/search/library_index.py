"""The similarity index of a whole library, and keeping its cached copy current. This module only reads."""

import sys
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from molclustdb.algorithms.search.hits import SearchHits
from molclustdb.config.fingerprints import Fingerprint
from molclustdb.config.threads import limit_threads
from molclustdb.db.queries.compound_keys import get_watermarks, read_current_keys, read_key_changes_since
from molclustdb.db.queries.search import scan_fingerprints
from molclustdb.db.store import Store
from molclustdb.operations.search.fingerprint_index import (
    FingerprintIndex,
    InMemoryFingerprintIndex,
    StreamedFingerprintIndex,
)
from molclustdb.operations.search.index_cache import get_index_cache
from molclustdb.operations.search.library_update import FingerprintOptions, LibrarySnapshot

# Each segment slows a search slightly, so an index that has grown by many small additions is loaded again.
MAX_EXTRA_SEGMENTS = 16
COMPOUNDS_PER_SEGMENT = 1 << 19


@dataclass(frozen=True)
class LibraryIndex:
    """The compounds of a library `snapshot`, searchable by similarity."""

    snapshot: LibrarySnapshot
    fingerprint_index: FingerprintIndex

    def find_hits(
        self, store: Store, queries: NDArray[np.uint8], min_similarity: float, top: int | None, threads: int | None
    ) -> SearchHits:
        """Return the `top` nearest compounds at or above `min_similarity` for each query, best first.

        `queries` has shape (query_count, fingerprint.byte_count). If `top` is None, all hits are returned.
        """
        if len(queries) == 1 and isinstance(self.fingerprint_index, StreamedFingerprintIndex):
            # The server scans a library for one query in less time than numba takes to load.
            with store.open_autocommit_session() as session:
                keys, similarities = scan_fingerprints(
                    session, self.snapshot.library, self.snapshot.recipe_id, queries.tobytes(), min_similarity, top
                )
            return SearchHits(np.zeros(len(keys), np.int64), keys, similarities)

        with limit_threads(threads):
            return self.fingerprint_index.find_hits(store, queries, min_similarity, top)


def get_cached_library_index(
    store: Store, library_name: str, fingerprint_options: FingerprintOptions
) -> LibraryIndex | None:
    """Return the library's cached index, which may be stale, or None. This makes no database access."""
    cache = get_index_cache(store)
    default_fingerprint = cache.get_entry(Fingerprint, library_name)
    if default_fingerprint is None:
        return None
    return cache.get_entry(LibraryIndex, (library_name, default_fingerprint.with_options(*fingerprint_options)))


def load_library_index(store: Store, snapshot: LibrarySnapshot, should_cache: bool) -> LibraryIndex:
    """Return the index of `snapshot`. If an earlier index is cached, only the changes since then are read.

    Otherwise the index is loaded into the cache if `should_cache` is true and it fits, and is streamed if not.
    """
    cache = get_index_cache(store)
    library = snapshot.library
    cache_key = (library.name, snapshot.fingerprint)
    in_memory_index = _update_incrementally(store, cache.get_entry(LibraryIndex, cache_key), snapshot)
    if in_memory_index is None:
        cache.remove_entry(LibraryIndex, cache_key)
        with store.open_autocommit_session() as session:
            keys = read_current_keys(session, [library])
        streamed_index = StreamedFingerprintIndex(snapshot.recipe_id, snapshot.fingerprint, keys)
        if not (should_cache and cache.evict_to_fit(streamed_index.estimate_in_memory_bytes())):
            return LibraryIndex(snapshot, streamed_index)
        in_memory_index = streamed_index.load_into_memory(store)
    index = LibraryIndex(snapshot, in_memory_index)
    # The default fingerprint lets `get_cached_library_index` resolve its options without a round trip.
    cache.put_entry(library.name, library.fingerprint, sys.getsizeof(library.fingerprint))
    cache.put_entry(cache_key, index, in_memory_index.byte_count)
    return index


def _update_incrementally(
    store: Store, cached_index: LibraryIndex | None, snapshot: LibrarySnapshot
) -> InMemoryFingerprintIndex | None:
    """Return `cached_index`'s fingerprints with the changes up to `snapshot`, or None if a full load is needed."""
    if cached_index is None or not snapshot.is_continuation_of(cached_index.snapshot):
        return None
    fingerprint_index = cached_index.fingerprint_index
    assert isinstance(fingerprint_index, InMemoryFingerprintIndex)
    cached_watermarks = get_watermarks([cached_index.snapshot.library])
    if cached_watermarks == get_watermarks([snapshot.library]):
        return fingerprint_index
    max_segment_count = MAX_EXTRA_SEGMENTS + snapshot.library.last_serial // COMPOUNDS_PER_SEGMENT
    if len(fingerprint_index.segmented_index.segments) > max_segment_count:
        return None
    with store.open_autocommit_session() as session:
        added_keys, removed_keys = read_key_changes_since(session, [snapshot.library], cached_watermarks)
    return fingerprint_index.copy_with_changes(store, added_keys, removed_keys)
