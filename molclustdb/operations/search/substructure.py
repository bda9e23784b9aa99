"""Substructure and SMARTS search of one or more libraries: the hits as rows, as a count, by cluster or in a file."""

from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from pathlib import Path

from molclustdb.config.substructure import SubstructureQuery, check_substructure_query
from molclustdb.config.threads import limit_threads
from molclustdb.config.validation import check_boolean, check_integer, check_sql_condition, check_thread_count
from molclustdb.db.queries.clusterings import get_clustering
from molclustdb.db.queries.libraries import SERIAL_BITS, Library, check_library_name, get_library
from molclustdb.db.queries.members import Int64Array
from molclustdb.db.queries.search import fetch_hit_details, get_library_state
from molclustdb.db.queries.substructure import build_hit_query, count_hits_by_cluster
from molclustdb.db.store import Store
from molclustdb.errors import ResourceError, UsageError
from molclustdb.formats.output_files import OutputFile, write_atomically
from molclustdb.operations.clustering.definition_resolver import normalise_library_names
from molclustdb.operations.compounds.conditions import read_matching_keys
from molclustdb.operations.compounds.export_writer import ExportWriter
from molclustdb.operations.compounds.pending_changes import apply_pending_changes
from molclustdb.operations.matching.scan import PatternIndex, scan_libraries, validate_query
from molclustdb.operations.matching.verifier import build_dropped_error
from molclustdb.operations.output_protection import resolve_output
from molclustdb.operations.search.result_collector import (
    MAX_RESULT_ROWS,
    REJECT_COLUMNS,
    QueryOutputSummary,
    QueryResults,
    ResultRow,
)
from molclustdb.operations.table_output import resolve_table_output, write_result_table
from molclustdb.parameter_names import format_parameter
from molclustdb.results.table import Table

RESULT_COLUMNS = ("library", "compound", "smiles", "clustering", "cluster_id", "subcluster_id", "properties")
MAX_HITS_PER_FETCH = 20_000

ClusteringNames = dict[Library, str | None]  # the clustering whose ids accompany the hits of each library


def search_by_substructure(
    store: Store,
    substructure: str | None = None,
    *,
    library: str | Iterable[str],
    smarts: str | None = None,
    as_drawn: bool = False,
    use_chirality: bool = False,
    where: str | None = None,
    limit: int | None = None,
    count: bool = False,
    by_cluster: bool = False,
    clustering: str | None = None,
    out: str | Path | None = None,
    overwrite: bool = False,
    timeout: float | None = None,
    warm: bool = True,
    threads: int | None = None,
) -> Table | int | QueryOutputSummary:
    """Find the compounds of `library` that satisfy `where` and contain the molecule `substructure`, or match `smarts`.

    The result is the first `limit` hits in order of registration, with their clusters in `clustering`; or with `count`
    their number; or with `by_cluster` their number in each cluster. `out` writes the rows to a file instead.
    `scan_libraries` describes `timeout`, and `find_substructure_keys` describes `warm`.
    """
    as_drawn, use_chirality = check_boolean("as_drawn", as_drawn), check_boolean("use_chirality", use_chirality)
    query = check_substructure_query(substructure, smarts, as_drawn, use_chirality)
    if query is None:
        raise UsageError(f"Pass a query as {format_parameter('substructure')} or {format_parameter('smarts')}.")
    count, by_cluster = check_boolean("count", count), check_boolean("by_cluster", by_cluster)
    limit = None if limit is None else check_integer("limit", limit, 1)
    if (limit is not None) + count + by_cluster > 1:
        raise UsageError(f"Pass only one of {', '.join(map(format_parameter, ('limit', 'count', 'by_cluster')))}.")
    if count and out is not None:
        raise UsageError(f"{format_parameter('count')} gives no rows to write. Omit it, or {format_parameter('out')}.")
    where, threads = check_sql_condition(where), check_thread_count(threads)
    validate_query(query)
    output_file = None if out is None else _resolve_output(store, out, overwrite, by_cluster)
    clustering_names = _prepare_libraries(store, normalise_library_names(library), clustering)
    if by_cluster and not any(clustering_names.values()):
        names = ", ".join(library.name for library in clustering_names)
        raise UsageError(f"There is no clustering of {names} to count hits by. Build one with `molclustdb cluster`.")

    libraries = list(clustering_names)
    selected_keys = None if where is None else read_matching_keys(store, libraries, where)
    keys = find_substructure_keys(
        store, libraries, query, keys=selected_keys, limit=limit, timeout=timeout, warm=warm, threads=threads
    )
    if count:
        return len(keys)
    no_rejects = Table(REJECT_COLUMNS)
    table: Table
    if by_cluster:
        with store.open_transaction(read_only=True) as session:
            table = count_hits_by_cluster(session, keys, clustering_names)
        if output_file:
            write_result_table(output_file, table)
            return QueryOutputSummary(str(output_file.path), 1, len(table), no_rejects)
    elif output_file:
        _write_hits(store, keys, clustering_names, output_file, threads)
        return QueryOutputSummary(str(output_file.path), 1, len(keys), no_rejects)
    else:
        table = QueryResults(RESULT_COLUMNS, _fetch_hit_rows(store, keys, clustering_names))
        table.rejects = no_rejects
    table.highlighted_query = query
    return table


def find_substructure_keys(
    store: Store,
    libraries: Sequence[Library],
    query: SubstructureQuery,
    *,
    keys: Int64Array | None = None,
    limit: int | None = None,
    timeout: float | None = None,
    warm: bool = False,
    threads: int | None = None,
) -> Int64Array:
    """Return the ascending keys of the hits of `query` in `libraries`, as `scan_libraries` does. This only reads.

    To test only the compounds registered after some watermarks, pass the first result of `read_key_changes_since` as
    `keys`. With `warm`, each library's index is cached, and a compound withdrawn since `libraries` may be omitted.
    """

    def load_index(library: Library) -> PatternIndex | None:
        from molclustdb.operations.search.substructure_index import load_substructure_index

        return load_substructure_index(store, library, query.as_drawn)

    with limit_threads(threads):
        return scan_libraries(
            store, libraries, query, keys=keys, limit=limit, timeout=timeout, load_index=load_index if warm else None
        )


def _resolve_output(store: Store, out: str | Path, overwrite: bool, by_cluster: bool) -> OutputFile:
    if by_cluster:
        return resolve_table_output(store, out, overwrite)
    output_file = resolve_output(store, out, overwrite)
    if output_file.format == "fps":
        raise UsageError("A search does not write fingerprints. Use `molclustdb export` with the same query.")
    return output_file


def _prepare_libraries(store: Store, names: list[str], clustering: str | None) -> ClusteringNames:
    """Apply the queued changes of the libraries `names`. An explicit `clustering` must cover at least one of them."""
    if clustering is not None:
        check_library_name(clustering, "clustering")
    clustering_names: ClusteringNames = {}
    for name in names:
        with store.open_autocommit_session() as session:
            state = get_library_state(session, name, clustering)
        if state is None or state.has_queued_changes:
            apply_pending_changes(store, name, sync_link=False, skip_if_read_only=True)
        with store.open_autocommit_session() as session:
            clustering_names[get_library(session, name)] = state.clustering_name if state else None
    if clustering is not None and not any(clustering_names.values()):
        with store.open_autocommit_session() as session:
            covered_names = ", ".join(get_clustering(session, clustering).definition.libraries)
        raise UsageError(
            f"{clustering} is a clustering of {covered_names}, not of {', '.join(names)}. "
            f"Choose another {format_parameter('clustering')}."
        )
    return clustering_names


def _fetch_hit_rows(store: Store, keys: Int64Array, clustering_names: ClusteringNames) -> list[ResultRow]:
    """Return a row with the `RESULT_COLUMNS` for each of the ascending `keys`."""
    if len(keys) > MAX_RESULT_ROWS:
        raise ResourceError(
            f"The result has {len(keys):,} rows, and the limit is {MAX_RESULT_ROWS:,}. Write it to a file with "
            f"{format_parameter('out', 'FILE.csv')}, or use {format_parameter('limit')} or {format_parameter('count')}."
        )
    rows: list[ResultRow] = []
    for library in sorted(clustering_names, key=lambda library: library.library_id):
        library_keys = keys[keys >> SERIAL_BITS == library.library_id]
        for start in range(0, len(library_keys), MAX_HITS_PER_FETCH):
            block_keys = library_keys[start : start + MAX_HITS_PER_FETCH]
            with store.open_autocommit_session() as session:
                state, details = fetch_hit_details(session, library.name, clustering_names[library], block_keys)
            if state is None or len(details) != len(block_keys):
                raise build_dropped_error()
            rows += [
                (library.name, compound_id, smiles, state.clustering_name, cluster_id, subcluster_id, properties)
                for compound_id, smiles, cluster_id, subcluster_id, properties in details
            ]
    return rows


def _write_hits(
    store: Store, keys: Int64Array, clustering_names: ClusteringNames, output_file: OutputFile, threads: int | None
) -> None:
    """Stream the compounds `keys` to `output_file` as an export does, with one column for each property."""
    with (
        write_atomically(output_file) as file,
        store.open_transaction(read_only=True, snapshot=True) as session,
        ExitStack() as exit_stack,
    ):
        writer = ExportWriter(session, build_hit_query(keys, clustering_names), output_file, exit_stack)
        if output_file.format == "sdf":
            writer.write_sdf(file, threads)
        else:
            writer.write_table(file)
        if writer.written_count != len(keys):
            raise build_dropped_error()
