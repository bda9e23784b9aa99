"""Exact similarity search of one or more libraries.

A search has three steps: `update_library`, which alone may write, `load_library_index`, and `SimilaritySearch`.
A search of one library for one SMILES first runs the last step on the cached index, and runs all three only if that
index is stale.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from molclustdb.algorithms.search.hits import rank_hits
from molclustdb.config.validation import check_integer, check_number, check_thread_count
from molclustdb.db.queries.clusterings import get_clustering
from molclustdb.db.queries.libraries import SERIAL_BITS, check_library_name, find_library
from molclustdb.db.queries.members import Int64Array
from molclustdb.db.queries.search import fetch_hit_details, get_library_state
from molclustdb.db.store import Store
from molclustdb.errors import ConflictError, UsageError
from molclustdb.operations.clustering.definition_resolver import normalise_library_names
from molclustdb.operations.compounds.fingerprint_backfill import ensure_fingerprints
from molclustdb.operations.search.index_cache import get_index_cache
from molclustdb.operations.search.library_index import LibraryIndex, get_cached_library_index, load_library_index
from molclustdb.operations.search.library_update import FingerprintOptions, update_library
from molclustdb.operations.search.query_reader import (
    QueryBatch,
    check_column_options,
    check_source_comparable,
    fingerprint_simple_smiles,
    log_source_notes,
    open_query_source,
    read_query_batches,
    read_stored_query_batches,
)
from molclustdb.operations.search.result_collector import QueryOutputSummary, QueryResults, ResultCollector, ResultRow
from molclustdb.parameter_names import format_parameter
from molclustdb.progress import log_note
from molclustdb.results.formatting import format_count

RESULT_COLUMNS = (
    *("query", "rank", "similarity", "library", "compound", "smiles"),
    *("clustering", "cluster_id", "subcluster_id", "properties"),
)
DEFAULT_TOP = 10
MAX_TOP = 2**62  # fits in a bigint
MAX_QUERIES_PER_BATCH = 50_000
TARGET_HITS_PER_BATCH = 1_000_000
ESTIMATED_HITS_PER_QUERY = 100  # for a search without `top`
MAX_HITS_PER_FETCH = 20_000


def search_by_similarity(
    store: Store,
    smiles: Any = None,
    *,
    library: str | Iterable[str],
    file: str | Path | None = None,
    compound: str | int | Iterable[str | int] | None = None,
    similarity: float | None = None,
    top: int | None = None,
    clustering: str | None = None,
    fingerprint: str | None = None,
    bits: int | None = None,
    as_drawn: bool | None = None,
    id_column: str | None = None,
    smiles_column: str | None = None,
    out: str | Path | None = None,
    overwrite: bool = False,
    warm: bool = True,
    threads: int | None = None,
) -> QueryResults | QueryOutputSummary:
    """Find each query's `top` nearest compounds in `library`, or all at or above `similarity`, or apply both limits.

    With neither limit, `top` is 10. The queries are `smiles` (one string, or anything that `register` accepts), the
    records of `file`, or the library's compounds with the ids in `compound`. An invalid query is listed in the result's
    `rejects`, but an invalid single SMILES raises. Each hit has its cluster in `clustering`, by default the clustering
    with the library's name, else its oldest. `out` writes the hits to a CSV or TSV file. If `warm` is true, the
    library's index is cached for later searches. Several libraries give one ranking, by the fingerprint of the first.
    """
    if sum(queries is not None for queries in (smiles, file, compound)) != 1:
        raise UsageError(f"Pass exactly one of a SMILES, {format_parameter('file')} or {format_parameter('compound')}.")
    library_names = [library] if isinstance(library, str) else normalise_library_names(library)
    check_library_name(library_names[0])
    if clustering is not None:
        check_library_name(clustering, "clustering")
    if top is None and similarity is None:
        top = DEFAULT_TOP
    search = SimilaritySearch(
        store,
        min_similarity=0.0 if similarity is None else check_number("similarity", similarity, 0, 1),
        top=None if top is None else min(check_integer("top", top, 1), MAX_TOP),
        clustering_name=clustering,
        threads=check_thread_count(threads),
    )
    options = FingerprintOptions(fingerprint, None if bits is None else check_integer("bits", bits, 1), as_drawn)
    check_column_options(smiles, file, id_column, smiles_column)
    collector = ResultCollector(store, RESULT_COLUMNS, out, overwrite, file)

    # Only a result in memory can be discarded if the cached index turns out to be stale.
    may_use_cache = out is None and len(library_names) == 1
    if (
        may_use_cache
        and (result := _try_cached_search(search, library_names[0], options, smiles, collector)) is not None
    ):
        return result

    with ExitStack() as stack:
        source = None
        if compound is None:
            # Opened first, so that an unreadable file fails before a large index is loaded.
            source = stack.enter_context(open_query_source(smiles, file, id_column, smiles_column))
        indexes = _prepare_indexes(store, library_names, options, search.threads, should_cache=warm)
        snapshots = [index.snapshot for index in indexes]
        snapshot = snapshots[0]
        search.clustering_names = resolve_hit_clusterings(store, library_names, clustering)
        if source is None:
            assert compound is not None
            batches = read_stored_query_batches(store, snapshots, compound, search.batch_size)
        else:
            check_source_comparable(store, source, library_names[0], snapshot.fingerprint, snapshot.recipe_id)
            batches = read_query_batches(source, snapshot.fingerprint, search.batch_size, search.threads)
        stack.enter_context(closing(batches))
        counted_batches = collector.count_queries(batches, source.name if source else ", ".join(library_names))
        result = collector.collect_rows(search.generate_rows(indexes, counted_batches))
    if source and file is not None:
        log_source_notes(source)
        usable_count = collector.query_count - len(collector.rejected_queries)
        log_note(
            f"Searched for {format_count(usable_count, 'structure')}: "
            f"{search.matched_query_count:,} had hits, {usable_count - search.matched_query_count:,} none."
        )
    return result


def resolve_hit_clusterings(
    store: Store, library_names: list[str], requested_name: str | None
) -> dict[str, str | None]:
    """Return the clustering of each library's hits, by library name. `requested_name` must cover at least one."""
    with store.open_autocommit_session() as session:
        states = {name: get_library_state(session, name, requested_name) for name in library_names}
        clustering_names = {name: state.clustering_name for name, state in states.items() if state}
        if requested_name is not None and set(clustering_names.values()) == {None}:
            covered_libraries = ", ".join(get_clustering(session, requested_name).definition.libraries)
            raise UsageError(
                f"{requested_name} is a clustering of {covered_libraries}, not of "
                f"{', '.join(library_names)}. Choose another {format_parameter('clustering')}."
            )
    return clustering_names


class StaleIndexError(Exception):
    """The library has changed since its index was cached, or the requested clustering does not cover it."""


@dataclass
class SimilaritySearch:
    """A read-only search. `top` is None for no limit, and `clustering_name` for the default."""

    store: Store
    min_similarity: float
    top: int | None
    clustering_name: str | None
    threads: int | None
    matched_query_count: int = 0
    # By library name. A default is resolved once, so that all blocks of hits show the same clustering.
    clustering_names: dict[str, str | None] = field(default_factory=dict)

    @property
    def batch_size(self) -> int:
        """The number of queries in a batch, chosen to bound the number of hits in memory."""
        hits_per_query = self.top or ESTIMATED_HITS_PER_QUERY
        return max(1, min(MAX_QUERIES_PER_BATCH, TARGET_HITS_PER_BATCH // hits_per_query))

    def generate_rows(
        self, indexes: Sequence[LibraryIndex], batches: Iterable[QueryBatch], should_verify_index: bool = False
    ) -> Iterator[list[ResultRow]]:
        """Search `indexes` for the queries in `batches`, and yield blocks of rows with the `RESULT_COLUMNS`.

        With `should_verify_index`, raise `StaleIndexError` unless they are current. The check needs no round trip
        of its own, because the library's state is fetched together with the hits.
        """
        for batch in batches:
            library_hits = [
                index.find_hits(self.store, batch.fingerprints, self.min_similarity, self.top, self.threads)
                for index in indexes
            ]
            hits = library_hits[0] if len(indexes) == 1 else rank_hits(library_hits, self.top)
            ranks = np.arange(1, len(hits.target_keys) + 1) - np.searchsorted(hits.query_indices, hits.query_indices)
            # There is a fetch even without hits, so that the index is verified.
            for start in range(0, max(1, len(ranks)), MAX_HITS_PER_FETCH):
                block = slice(start, start + MAX_HITS_PER_FETCH)
                hit_columns = self._fetch_hit_columns(indexes, hits.target_keys[block], should_verify_index)
                yield [
                    (batch.queries[query_index].name, rank, similarity, *columns)
                    for query_index, rank, similarity, columns in zip(
                        hits.query_indices[block].tolist(),
                        ranks[block].tolist(),
                        hits.similarities[block].tolist(),
                        hit_columns,
                        strict=True,
                    )
                ]
            self.matched_query_count += int(np.count_nonzero(ranks == 1))

    def _fetch_hit_columns(
        self, indexes: Sequence[LibraryIndex], keys: Int64Array, should_verify_index: bool
    ) -> list[ResultRow]:
        """Return the result columns from `library` to `properties` for each of the compound `keys`."""
        if len(indexes) == 1:
            return self._fetch_library_hit_columns(indexes[0], keys, should_verify_index)
        library_ids = keys >> SERIAL_BITS
        rows_by_library_id = {}
        for index in indexes:
            library_id = index.snapshot.library.library_id
            rows = self._fetch_library_hit_columns(index, keys[library_ids == library_id], should_verify_index)
            rows_by_library_id[library_id] = iter(rows)
        return [next(rows_by_library_id[library_id]) for library_id in library_ids.tolist()]

    def _fetch_library_hit_columns(
        self, index: LibraryIndex, keys: Int64Array, should_verify_index: bool
    ) -> list[ResultRow]:
        library_name = index.snapshot.library.name
        clustering_name = self.clustering_names.get(library_name) or self.clustering_name
        with self.store.open_autocommit_session() as session:
            state, details = fetch_hit_details(session, library_name, clustering_name, keys)
        if should_verify_index and not (
            state and index.snapshot.is_current(state) and self.clustering_name in (None, state.clustering_name)
        ):
            raise StaleIndexError
        if state is None or len(details) != len(keys):
            raise ConflictError(f"{library_name} was dropped during the search. Import it again.")
        return [
            (library_name, compound_id, smiles, state.clustering_name, cluster_id, subcluster_id, properties)
            for compound_id, smiles, cluster_id, subcluster_id, properties in details
        ]


def _prepare_indexes(
    store: Store, library_names: list[str], options: FingerprintOptions, threads: int | None, should_cache: bool
) -> list[LibraryIndex]:
    """Return the index of each library, all with the fingerprint that `options` select for the first."""
    first_name, *other_names = library_names
    indexes = [_prepare_index(store, first_name, options, threads, should_cache)]
    fingerprint = indexes[0].snapshot.fingerprint
    common_options = FingerprintOptions(fingerprint.kind, fingerprint.bits, fingerprint.as_drawn)
    for name in other_names:
        with store.open_autocommit_session() as session:
            library = find_library(session, name)  # None if it exists only in the queue
        if library and (fingerprint.is_imported or library.fingerprint.is_imported):
            ensure_fingerprints(store, [indexes[0].snapshot.library, library], fingerprint)  # raises if they differ
        elif library and library.fingerprint.with_options(*options) != fingerprint:
            log_note(f"{name} has another default fingerprint. Using that of {first_name}: {fingerprint}.")
        indexes.append(_prepare_index(store, name, common_options, threads, should_cache))
    return indexes


def _prepare_index(
    store: Store, library_name: str, options: FingerprintOptions, threads: int | None, should_cache: bool
) -> LibraryIndex:
    """Update the library and return its index. The lock keeps an older snapshot from replacing a newer one."""
    with get_index_cache(store).lock_loading(LibraryIndex, library_name):
        cached_index = get_cached_library_index(store, library_name, options)
        previous_snapshot = cached_index.snapshot if cached_index else None
        del cached_index  # so that a stale index can be freed before its replacement is loaded
        snapshot = update_library(store, library_name, options, threads, previous_snapshot)
        return load_library_index(store, snapshot, should_cache)


def _try_cached_search(
    search: SimilaritySearch, library_name: str, options: FingerprintOptions, smiles: Any, collector: ResultCollector
) -> QueryResults | QueryOutputSummary | None:
    """Search the cached index for one simple `smiles` in a single round trip. Return None if that is not possible."""
    index = get_cached_library_index(search.store, library_name, options)
    if index is None or (batch := fingerprint_simple_smiles(smiles, index.snapshot.fingerprint)) is None:
        return None
    try:
        return collector.collect_rows(search.generate_rows([index], [batch], should_verify_index=True))
    except StaleIndexError:
        return None
