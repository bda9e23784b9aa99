"""Exact search: the compounds that are the same as a query at some level of identity."""

from collections.abc import Generator, Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from molclustdb.chem.batch_fingerprints import BatchFingerprinter
from molclustdb.chem.record_processing import fingerprint_record_chunks
from molclustdb.config.identity import IDENTITY_LEVELS, LOOSEST_LEVEL
from molclustdb.config.validation import check_thread_count
from molclustdb.db.queries.libraries import SERIAL_BITS, Library, check_library_name
from molclustdb.db.queries.search import fetch_hit_details
from molclustdb.db.store import Store
from molclustdb.errors import ConflictError, InputError, UsageError
from molclustdb.formats.records import RecordSource
from molclustdb.operations.clustering.definition_resolver import normalise_library_names
from molclustdb.operations.compounds.skeleton_index import HASHING_FINGERPRINT, SkeletonIndex, open_skeleton_index
from molclustdb.operations.search.identity import Match, find_all_matches, get_updated_libraries, parse_level
from molclustdb.operations.search.query_reader import (
    QueryBatch,
    check_column_options,
    create_queries,
    log_source_notes,
    open_query_source,
)
from molclustdb.operations.search.result_collector import QueryOutputSummary, QueryResults, ResultCollector, ResultRow
from molclustdb.operations.search.similarity import resolve_hit_clusterings
from molclustdb.parameter_names import format_parameter
from molclustdb.progress import log_note
from molclustdb.results.formatting import format_count

RESULT_COLUMNS = (
    *("query", "match", "library", "compound", "smiles"),
    *("clustering", "cluster_id", "subcluster_id", "properties"),
)


@dataclass
class _MatchedBatch(QueryBatch):
    matches: list[list[Match]]  # of each query, strictest first


def search_exact(
    store: Store,
    smiles: Any = None,
    *,
    library: str | Iterable[str],
    file: str | Path | None = None,
    level: str = LOOSEST_LEVEL,
    clustering: str | None = None,
    id_column: str | None = None,
    smiles_column: str | None = None,
    out: str | Path | None = None,
    overwrite: bool = False,
    threads: int | None = None,
) -> QueryResults | QueryOutputSummary:
    """Find the compounds of `library` that match each query at `level` or a stricter one, strictest first.

    The queries are `smiles` or the records of `file`. The other arguments are those of `search_by_similarity`.
    """
    if (smiles is None) == (file is None):
        raise UsageError(f"Pass either a SMILES or {format_parameter('file')}.")
    library_names = normalise_library_names(library)
    max_level = parse_level(level)
    threads = check_thread_count(threads)
    if clustering is not None:
        check_library_name(clustering, "clustering")
    check_column_options(smiles, file, id_column, smiles_column)
    collector = ResultCollector(store, RESULT_COLUMNS, out, overwrite, file)
    matched_query_count = 0
    with open_query_source(smiles, file, id_column, smiles_column) as source:
        libraries = get_updated_libraries(store, library_names, sync_links=False)
        clustering_names = resolve_hit_clusterings(store, library_names, clustering)
        index = open_skeleton_index(store, libraries, threads)

        def generate_rows(batch: _MatchedBatch) -> list[ResultRow]:
            nonlocal matched_query_count
            matched_query_count += sum(map(bool, batch.matches))
            keys = {match.key for matches in batch.matches for match in matches}
            columns_by_key = _fetch_hit_columns(store, libraries, clustering_names, keys)
            return [
                (query.name, IDENTITY_LEVELS[match.level], *columns_by_key[match.key])
                for query, matches in zip(batch.queries, batch.matches, strict=True)
                for match in matches
            ]

        with closing(_match_source(index, source, max_level, threads)) as batches:
            result = collector.collect_rows(map(generate_rows, collector.count_queries(batches, source.name)))
    if file is not None:
        log_source_notes(source)
        usable_count = collector.query_count - len(collector.rejected_queries)
        log_note(
            f"Searched for {format_count(usable_count, 'structure')}: "
            f"{matched_query_count:,} had a match, {usable_count - matched_query_count:,} none."
        )
    return result


def find_exact_matches(
    store: Store, libraries: Sequence[Library], smiles: str, level: str = LOOSEST_LEVEL
) -> dict[int, str]:
    """Return the name of the strictest matching level by compound key, strictest first, for the one query `smiles`.

    Only compounds up to the `last_serial` of each of `libraries` are found, and none that is withdrawn. Pending
    changes are not applied. Raise `InputError` if `smiles` is invalid.
    """
    max_level = parse_level(level)
    index = open_skeleton_index(store, libraries, threads=None)
    with open_query_source(smiles, None, None, None) as source:
        (batch,) = _match_source(index, source, max_level, threads=1)
    return {match.key: IDENTITY_LEVELS[match.level] for match in batch.matches[0]}


def _match_source(
    index: SkeletonIndex, source: RecordSource, max_level: int, threads: int | None
) -> Generator[_MatchedBatch, None, None]:
    """Yield the queries of `source` in batches, with the matches of each query. A rejected query has none."""
    if source.fingerprint is not None:
        raise InputError(f"{source.name} has fingerprints, which cannot match exactly. Use a file of structures.")
    with BatchFingerprinter(HASHING_FINGERPRINT, threads) as fingerprinter:
        for records, batch in fingerprint_record_chunks(fingerprinter, source, describe=True):
            reasons = list(map(batch.rejection_reasons.get, range(len(records))))
            queries = create_queries(source, records, reasons)
            smiles = [
                "" if reasons[row] else batch.converted_smiles.get(row, record.structure)
                for row, record in enumerate(records)
            ]
            matches = find_all_matches(index, fingerprinter.process_pool, smiles, batch.skeleton_hashes, max_level)
            yield _MatchedBatch(queries, batch.packed, list(matches))


def _fetch_hit_columns(
    store: Store, libraries: Sequence[Library], clustering_names: dict[str, str | None], keys: set[int]
) -> dict[int, ResultRow]:
    """Return the result columns from `library` to `properties` for each of the compound `keys`."""
    columns_by_key: dict[int, ResultRow] = {}
    for library in libraries:
        library_keys = [key for key in keys if key >> SERIAL_BITS == library.library_id]
        if not library_keys:
            continue
        with store.open_autocommit_session() as session:
            state, details = fetch_hit_details(
                session, library.name, clustering_names.get(library.name), np.array(library_keys, np.int64)
            )
        if state is None or len(details) != len(library_keys):
            raise ConflictError(f"{library.name} was dropped during the search. Import it again.")
        clustering_name = clustering_names.get(library.name)
        for key, (compound_id, smiles, *cluster_ids, properties) in zip(library_keys, details, strict=True):
            cluster_columns = (clustering_name, *cluster_ids) if clustering_name else (None, None, None)
            columns_by_key[key] = (library.name, compound_id, smiles, *cluster_columns, properties)
    return columns_by_key
