"""Predicting which clusters query molecules would join. This operation changes no clustering."""

from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from molclustdb.config.threads import limit_threads
from molclustdb.config.validation import check_thread_count
from molclustdb.db.queries.clusterings import Clustering, count_pending_changes, get_clustering
from molclustdb.db.queries.libraries import check_library_name, get_library
from molclustdb.db.queries.search import get_compound_identities, get_recipe_origin
from molclustdb.db.store import Store
from molclustdb.errors import ConflictError, PermissionDeniedError, UsageError
from molclustdb.kernels.greedy import UNASSIGNED
from molclustdb.kernels.rows import IntArray
from molclustdb.operations.compounds.fingerprint_backfill import get_installed_recipe_id
from molclustdb.operations.search.cluster_assigner import ClusterAssigner
from molclustdb.operations.search.fingerprint_index import StreamedFingerprintIndex
from molclustdb.operations.search.index_cache import get_index_cache
from molclustdb.operations.search.query_reader import (
    QueryBatch,
    check_column_options,
    check_source_comparable,
    log_source_notes,
    open_query_source,
    read_query_batches,
)
from molclustdb.operations.search.query_recipe import is_recipe_comparable, resolve_query_recipe
from molclustdb.operations.search.result_collector import QueryOutputSummary, QueryResults, ResultCollector, ResultRow
from molclustdb.parameter_names import format_parameter
from molclustdb.progress import log_note
from molclustdb.results.formatting import format_count

RESULT_COLUMNS = (
    *("query", "smiles", "outcome", "cluster_id", "subcluster_id"),
    *("similarity", "nearest_library", "nearest", "nearest_smiles", "nearest_cluster_id", "problem"),
)
TARGET_NEIGHBOURS_PER_BATCH = 100_000


def assign_to_clusters(
    store: Store,
    clustering: str,
    smiles: Any = None,
    *,
    file: str | Path | None = None,
    id_column: str | None = None,
    smiles_column: str | None = None,
    out: str | Path | None = None,
    overwrite: bool = False,
    warm: bool = True,
    threads: int | None = None,
) -> QueryResults | QueryOutputSummary:
    """Find the cluster and subcluster that each query would join if it alone were added, and its nearest member.

    The queries are `smiles` (one string, or anything that `register` accepts) or the records of `file`. Each gets one
    row, whose `outcome` is "joins", "none" or "unreadable". `out` writes the rows to a CSV or TSV file. If `warm` is
    true, the index of `clustering` is cached for later calls.
    """
    if (smiles is None) == (file is None):
        raise UsageError(f"Pass exactly one of a SMILES or {format_parameter('file')}.")
    check_library_name(clustering, "clustering")
    threads = check_thread_count(threads)
    check_column_options(smiles, file, id_column, smiles_column)
    collector = ResultCollector(store, RESULT_COLUMNS, out, overwrite, file)
    outcome_counts = Counter[str]()
    with open_query_source(smiles, file, id_column, smiles_column) as source, limit_threads(threads):
        with get_index_cache(store).lock_loading(ClusterAssigner, clustering):
            assigner = _load_assigner(store, clustering, should_cache=warm)
        definition = assigner.clustering.definition
        check_source_comparable(store, source, clustering, definition.fingerprint, assigner.clustering.recipe_id)
        batch_size = TARGET_NEIGHBOURS_PER_BATCH // (definition.method.neighbours or 1)
        with closing(read_query_batches(source, definition.fingerprint, batch_size, threads)) as batches:
            counted_batches = collector.count_queries(batches, source.name)
            result = collector.collect_rows(_generate_rows(store, assigner, counted_batches, outcome_counts))
    if file is not None:
        log_source_notes(source)
        joining_count, unassigned_count = outcome_counts["joins"], outcome_counts["none"]
        log_note(
            f"Of {format_count(joining_count + unassigned_count, 'structure')}, "
            f"{joining_count:,} would join a cluster of {clustering}, and {unassigned_count:,} none."
        )
    return result


def _load_assigner(store: Store, clustering_name: str, should_cache: bool) -> ClusterAssigner:
    """Return the assigner for the clustering's current run, from the cache if it is there."""
    cache = get_index_cache(store)
    with store.open_transaction(read_only=True, snapshot=True) as session:
        clustering = get_clustering(session, clustering_name)
        if pending_count := count_pending_changes(session, clustering.clustering_id):
            log_note(
                f"This result is for run {clustering.run_id} of {clustering_name}. "
                f"It excludes {format_count(pending_count, 'later change')}."
            )
        assigner = cache.get_entry(ClusterAssigner, clustering_name)
        if assigner and replace(assigner.clustering, recipe_id=clustering.recipe_id) == clustering:
            return assigner
        del assigner  # free the stale assigner before its replacement is read
        cache.remove_entry(ClusterAssigner, clustering_name)
        recipe_id = _resolve_member_recipe(store, clustering)
        assigner = ClusterAssigner.from_database(session, replace(clustering, recipe_id=recipe_id))
    streamed_index = assigner.member_index
    assert isinstance(streamed_index, StreamedFingerprintIndex)
    if should_cache and cache.evict_to_fit(assigner.byte_count + streamed_index.estimate_in_memory_bytes()):
        assigner = replace(assigner, member_index=streamed_index.load_into_memory(store))
        cache.put_entry(clustering_name, assigner, assigner.byte_count)
    return assigner


def _resolve_member_recipe(store: Store, clustering: Clustering) -> int:
    """Return the recipe of the members' fingerprints that queries are compared with.

    After a change of RDKit or of the standardisation, the centroids are still those of the run's recipe. Raise
    `ConflictError` if so many fingerprints have changed that they no longer represent the clusters.
    """
    fingerprint = clustering.definition.fingerprint
    with suppress(PermissionDeniedError):  # the installed recipe is new, and this role cannot store it
        if fingerprint.is_imported or get_installed_recipe_id(store, fingerprint) == clustering.recipe_id:
            return clustering.recipe_id
    with store.open_transaction(read_only=True) as session:
        libraries = [get_library(session, name) for name in clustering.definition.libraries]
        software = get_recipe_origin(session, clustering.recipe_id).software
    if not is_recipe_comparable(store, libraries, fingerprint, clustering.recipe_id):
        raise ConflictError(
            f"{clustering.name} has fingerprints of {software}, and many of those of this installation differ. "
            "Update the clustering with `cluster` first."
        )
    return resolve_query_recipe(store, libraries, fingerprint, threads=None)


def _generate_rows(
    store: Store, assigner: ClusterAssigner, batches: Iterable[QueryBatch], outcome_counts: Counter[str]
) -> Iterator[list[ResultRow]]:
    """Yield the rows of each batch, with the `RESULT_COLUMNS`, and add their outcomes to `outcome_counts`."""
    for batch in batches:
        assignments = assigner.assign_queries(store, batch.fingerprints)
        with store.open_autocommit_session() as session:
            identities = get_compound_identities(session, assignments.nearest_keys)
        rows: list[ResultRow] = []
        for query, cluster_id, subcluster_id, similarity, nearest_key, nearest_cluster_id in zip(
            batch.queries,
            _to_nullable_ids(assignments.cluster_ids),
            _to_nullable_ids(assignments.subcluster_ids),
            assignments.similarities.tolist(),
            assignments.nearest_keys.tolist(),
            _to_nullable_ids(assignments.nearest_cluster_ids),
            strict=True,
        ):
            if query.rejection_reason:
                outcome, similarity = "unreadable", None
            else:
                outcome = "none" if cluster_id is None else "joins"
            outcome_counts[outcome] += 1
            nearest_columns = (similarity, *identities.get(nearest_key, (None, None, None)), nearest_cluster_id)
            rows.append(
                (query.name, query.smiles, outcome, cluster_id, subcluster_id, *nearest_columns, query.rejection_reason)
            )
        yield rows


def _to_nullable_ids(ids: IntArray) -> list[int | None]:
    return [None if value == UNASSIGNED else value for value in ids.tolist()]
