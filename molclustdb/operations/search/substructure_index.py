"""The in-memory graphs and screen of a whole library, and keeping their cached copy current. This module only reads."""

from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass
from datetime import datetime
from itertools import islice

import numpy as np

from molclustdb.algorithms.search.substructure.graphs import AtomTypeRegistry, concatenate_graphs
from molclustdb.algorithms.search.substructure.matcher import PatternMatcher
from molclustdb.algorithms.search.substructure.patterns import Pattern
from molclustdb.algorithms.search.substructure.screen import Screen, build_screen, find_query_features
from molclustdb.algorithms.threads import map_in_threads, split_range
from molclustdb.chem.batch_graphs import encode_smiles_batch
from molclustdb.chem.process_pool import ProcessPool
from molclustdb.db.queries.compound_keys import get_watermarks, read_key_changes_since
from molclustdb.db.queries.libraries import Library, get_library
from molclustdb.db.queries.members import Int64Array, find_sorted_indices
from molclustdb.db.queries.search import get_library_state
from molclustdb.db.store import Store
from molclustdb.kernels.graph_adjacency import AdjacencyLists
from molclustdb.operations.matching.verifier import MatchBlock, build_dropped_error, read_smiles
from molclustdb.operations.search.index_cache import get_index_cache
from molclustdb.progress import track_progress

BATCH_ROWS = 8192  # a multiple of 64, so that screens can be concatenated
BATCHES_PER_SEGMENT = 16
CANDIDATES_PER_JOB = 16_384
MIN_CANDIDATES_FOR_THREADS = 4096
ESTIMATED_BYTES_PER_COMPOUND = 450


@dataclass(frozen=True)
class GraphSegment:
    """The graphs and the screen of the compounds with the ascending `keys`."""

    keys: Int64Array
    graphs: AdjacencyLists
    screen: Screen

    @property
    def byte_count(self) -> int:
        return sum(array.nbytes for array in (self.keys, *self.graphs, self.screen.planes))


@dataclass(frozen=True)
class SubstructureIndex:
    """The compounds of one version of a `library`: those of `segments`, without the ascending `withdrawn_keys`."""

    library: Library
    created_at: datetime
    registry: AtomTypeRegistry
    segments: tuple[GraphSegment, ...]
    withdrawn_keys: Int64Array

    def match_pattern(
        self, pattern: Pattern, keys: Int64Array | None, check_deadline: Callable[[], None]
    ) -> Generator[MatchBlock, None, None]:
        """Yield the matches of `pattern` in key order, among the ascending `keys` unless that is None."""
        matcher = PatternMatcher(pattern, self.registry.get_atom_types())
        features = find_query_features(matcher)
        jobs = []
        for segment in self.segments:
            rows = segment.screen.find_candidates(features)
            if len(self.withdrawn_keys):
                rows = rows[find_sorted_indices(self.withdrawn_keys, segment.keys[rows]) < 0]
            if keys is not None:
                rows = rows[find_sorted_indices(keys, segment.keys[rows]) >= 0]
            jobs += [(segment, rows[block]) for block in split_range(len(rows), CANDIDATES_PER_JOB)]

        def run_job(job: tuple[GraphSegment, Int64Array]) -> MatchBlock:
            segment, rows = job
            hit_rows, undecided_rows = matcher.match_rows(segment.graphs, rows, check_deadline)
            return MatchBlock(segment.keys[hit_rows], segment.keys[undecided_rows])

        is_large = sum(len(rows) for _, rows in jobs) >= MIN_CANDIDATES_FOR_THREADS
        yield from map_in_threads(run_job, jobs) if is_large else map(run_job, jobs)


def load_substructure_index(store: Store, library: Library, as_drawn: bool) -> SubstructureIndex | None:
    """Return an index that is at least as recent as `library`, or None if it does not fit in the cache.

    A cached index is brought up to date by reading only the changes.
    """
    index_cache = get_index_cache(store)
    cache_key = library.name, as_drawn
    with index_cache.lock_loading(SubstructureIndex, cache_key):
        index = index_cache.get_entry(SubstructureIndex, cache_key)
        with store.open_autocommit_session() as session:
            state = get_library_state(session, library.name)
            if state is None or state.library_id != library.library_id:
                raise build_dropped_error()
            if (state.last_serial, state.revision) != (library.last_serial, library.revision):
                library = get_library(session, library.name)
        if index is None or not _is_reusable(index, library, state.created_at):
            index = None  # frees a stale index before its replacement is built
            index_cache.remove_entry(SubstructureIndex, cache_key)
        elif (index.library.last_serial, index.library.revision) == (library.last_serial, library.revision):
            return index
        index = _update_index(store, index, library, state.created_at, as_drawn)
        if index is None:
            index_cache.remove_entry(SubstructureIndex, cache_key)
        else:
            index_cache.put_entry(cache_key, index, sum(segment.byte_count for segment in index.segments))
        return index


def _is_reusable(index: SubstructureIndex, library: Library, created_at: datetime) -> bool:
    """Test whether `library` continues the version of `index`, and most compounds of `index` are not withdrawn."""
    return (
        (index.library.library_id, index.created_at) == (library.library_id, created_at)
        and index.library.last_serial <= library.last_serial
        and index.library.revision <= library.revision
        and 2 * len(index.withdrawn_keys) <= sum(len(segment.keys) for segment in index.segments)
    )


def _update_index(
    store: Store, index: SubstructureIndex | None, library: Library, created_at: datetime, as_drawn: bool
) -> SubstructureIndex | None:
    """Return `index`, which None makes empty, with the changes up to `library`. Return None if it would not fit."""
    with store.open_autocommit_session() as session:
        watermarks = get_watermarks([index.library] if index else [])
        new_keys, withdrawn_keys = read_key_changes_since(session, [library], watermarks)
    registry = index.registry if index else AtomTypeRegistry()
    segments = list(index.segments) if index else []
    if index:
        withdrawn_keys = np.union1d(index.withdrawn_keys, withdrawn_keys)
    # Rebuilding the trailing segments that are no larger than the addition keeps their number logarithmic.
    while segments and len(segments[-1].keys) <= min(len(new_keys), BATCH_ROWS * BATCHES_PER_SEGMENT - 1):
        new_keys = np.concatenate([segments.pop().keys, new_keys])

    index_cache = get_index_cache(store)
    byte_count = sum(segment.byte_count for segment in segments)
    if not index_cache.evict_to_fit(len(new_keys) * ESTIMATED_BYTES_PER_COMPOUND):
        return None
    for segment in _build_segments(store, new_keys, as_drawn, registry):
        segments.append(segment)
        byte_count += segment.byte_count
        if byte_count > index_cache.max_bytes:
            return None
    return SubstructureIndex(library, created_at, registry, tuple(segments), withdrawn_keys)


def _build_segments(
    store: Store, keys: Int64Array, as_drawn: bool, registry: AtomTypeRegistry
) -> Iterator[GraphSegment]:
    with ProcessPool() as pool, track_progress("Loading structures", len(keys)) as advance_progress:

        def build_batch(block: slice) -> GraphSegment:
            coded_graphs = encode_smiles_batch(*read_smiles(store, keys[block]), as_drawn, pool)
            graphs = registry.build_adjacency_lists(coded_graphs)
            advance_progress(block.stop - block.start)
            return GraphSegment(keys[block], graphs, build_screen(graphs, registry.get_atom_types()))

        all_batches = map_in_threads(build_batch, split_range(len(keys), BATCH_ROWS))
        while batches := list(islice(all_batches, BATCHES_PER_SEGMENT)):
            yield GraphSegment(
                np.concatenate([batch.keys for batch in batches]),
                concatenate_graphs([batch.graphs for batch in batches]),
                Screen.from_screens([batch.screen for batch in batches]),
            )
