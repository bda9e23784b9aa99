"""Find the keys of the compounds that contain a substructure. Searches and filters share this read-only step.

The kernels decide most compounds, and RDKit the rest. A small job uses RDKit alone, which saves loading numba.
"""

import math
import sys
import threading
from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from functools import partial
from typing import Protocol

import numpy as np

from molclustdb.algorithms.search.substructure.patterns import Pattern
from molclustdb.chem.batch_fingerprints import (
    MIN_ROWS_IF_LOADED,
    MIN_ROWS_TO_COMPILE,
    MIN_ROWS_TO_LOAD,
    is_kernel_enabled,
    retry_without_kernel,
)
from molclustdb.chem.query_patterns import build_pattern
from molclustdb.chem.substructure_query import list_query_notes
from molclustdb.config.environment import MAX_SEARCH_TIMEOUT_SECONDS, get_search_timeout
from molclustdb.config.substructure import SubstructureQuery
from molclustdb.config.validation import check_number
from molclustdb.db.queries.compound_keys import read_current_keys
from molclustdb.db.queries.libraries import Library
from molclustdb.db.queries.members import Int64Array
from molclustdb.db.store import Store
from molclustdb.errors import ConflictError
from molclustdb.operations.matching.verifier import Deadline, MatchBlock, verify_candidates
from molclustdb.progress import log_note

DEFAULT_TIMEOUT_SECONDS = 60  # for each million compounds or part of a million
MAX_UNDECIDED_KEYS = 1 << 16
_NO_KEYS = np.zeros(0, np.int64)

# Yields the matches of one library in key order. Its argument raises once the deadline has passed.
_Scan = Callable[[Callable[[], None]], Generator[MatchBlock, None, None]]


class PatternIndex(Protocol):
    """The current compounds of one version of `library`, in memory."""

    @property
    def library(self) -> Library: ...

    def match_pattern(
        self, pattern: Pattern, keys: Int64Array | None, check_deadline: Callable[[], None]
    ) -> Generator[MatchBlock, None, None]: ...


IndexLoader = Callable[[Library], PatternIndex | None]


def validate_query(query: SubstructureQuery) -> None:
    """Raise `InputError` if `query` is invalid, and log a note if it is unlikely to mean what its author expects."""
    build_pattern(query)
    for note in list_query_notes(query):
        log_note(note)


def scan_libraries(
    store: Store,
    libraries: Sequence[Library],
    query: SubstructureQuery,
    *,
    keys: Int64Array | None = None,
    limit: int | None = None,
    timeout: float | None = None,
    load_index: IndexLoader | None = None,
    is_filter: bool = False,
    cancel_event: threading.Event | None = None,
) -> Int64Array:
    """Return the ascending keys of the compounds in `libraries` that are hits of `query`.

    Args:
        keys: The ascending keys of the only compounds to test. Without `load_index`, they may be withdrawn.
        limit: Return only this many of the lowest keys.
        timeout: The seconds after which `SearchTimeoutError` is raised. Loading kernels or an index does not count.
            Default: MOLCLUSTDB_SEARCH_TIMEOUT, or else `DEFAULT_TIMEOUT_SECONDS` for each million compounds.
        load_index: Returns an index of a library, or None if it must be streamed. By default all are streamed.
        is_filter: Whether the caller has no `timeout` parameter, so that an error must name the variable.
        cancel_event: Setting it from another thread expires the timeout at once.
    """
    build_pattern(query)  # an invalid query fails even if there is nothing to search
    if timeout is None:
        million_count = max(1, math.ceil(sum(library.last_serial for library in libraries) / 1e6))
        seconds = get_search_timeout() or DEFAULT_TIMEOUT_SECONDS * million_count
    else:
        seconds = check_number("timeout", timeout, 0.001, MAX_SEARCH_TIMEOUT_SECONDS)
    for library in libraries:
        if library.fingerprint.is_imported:
            raise ConflictError(
                f"{library.name} came from an FPS file, so it has no structures to match. Import its structures."
            )

    def search_libraries() -> Int64Array:
        sorted_libraries = sorted(libraries, key=lambda library: library.library_id)
        scans = [_prepare_scan(store, library, query, keys, load_index) for library in sorted_libraries]
        return _collect_hits(store, scans, query, limit, Deadline(query, seconds, is_filter, cancel_event))

    return retry_without_kernel(search_libraries)


def _prepare_scan(
    store: Store, library: Library, query: SubstructureQuery, keys: Int64Array | None, load_index: IndexLoader | None
) -> _Scan:
    """Choose how to search `library`, and load what that needs."""
    last_key = library.get_compound_key(library.last_serial)
    if keys is not None:
        keys = keys[slice(*keys.searchsorted([library.get_compound_key(0), last_key], "right"))]

    def read_keys() -> Int64Array:
        if keys is not None:
            return keys
        with store.open_autocommit_session() as session:
            return read_current_keys(session, [library])

    if not _should_use_kernels(library.last_serial if keys is None else len(keys), is_repeated=load_index is not None):
        return lambda _: (MatchBlock(_NO_KEYS, undecided_keys) for undecided_keys in [read_keys()])

    from molclustdb.operations.matching.streaming import prepare_kernels, stream_matches

    prepare_kernels()
    pattern = build_pattern(query)
    index = load_index(library) if load_index else None
    if index is None:
        return partial(stream_matches, store, read_keys(), pattern, query.as_drawn)
    is_index_newer = index.library.last_serial > library.last_serial
    return partial(index.match_pattern, pattern, read_keys() if is_index_newer else keys)


def _should_use_kernels(compound_count: int, is_repeated: bool) -> bool:
    """Test whether the search amortises loading the kernels or, if they are not compiled yet, compiling them."""
    is_loading_free = is_repeated or "molclustdb.operations.matching.streaming" in sys.modules
    if not is_kernel_enabled() or compound_count < (MIN_ROWS_IF_LOADED if is_loading_free else MIN_ROWS_TO_LOAD):
        return False
    from molclustdb.operations.matching.streaming import are_kernels_compiled

    return compound_count >= MIN_ROWS_TO_COMPILE or are_kernels_compiled()


def _collect_hits(
    store: Store, scans: list[_Scan], query: SubstructureQuery, limit: int | None, deadline: Deadline
) -> Int64Array:
    """Run `scans` in order, have RDKit decide what they leave undecided, and return the first `limit` hits."""
    hit_blocks, undecided_blocks = [_NO_KEYS], [_NO_KEYS]
    hit_count = undecided_count = 0

    def verify_undecided() -> None:
        nonlocal hit_count, undecided_count
        hit_blocks.append(verify_candidates(store, np.concatenate(undecided_blocks), query, limit, deadline))
        hit_count, undecided_count = hit_count + len(hit_blocks[-1]), 0
        del undecided_blocks[1:]

    max_hit_count = math.inf if limit is None else limit
    with closing(block for scan in scans for block in scan(deadline.check_time)) as blocks:
        for hit_keys, undecided_keys in blocks:
            hit_blocks.append(hit_keys)
            undecided_blocks.append(undecided_keys)
            hit_count, undecided_count = hit_count + len(hit_keys), undecided_count + len(undecided_keys)
            if hit_count + undecided_count >= max_hit_count or undecided_count >= MAX_UNDECIDED_KEYS:
                verify_undecided()
            if hit_count >= max_hit_count:
                break
    verify_undecided()
    return np.sort(np.concatenate(hit_blocks), kind="stable")[:limit]
