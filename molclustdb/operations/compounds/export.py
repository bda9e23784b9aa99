"""The `export` operation: select the compounds of a clustering, cluster, pick, split or library for a file."""

from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from molclustdb.config.fingerprints import Fingerprint
from molclustdb.config.plates import list_wells
from molclustdb.config.substructure import SubstructureQuery
from molclustdb.config.threads import limit_threads
from molclustdb.db.queries import exports
from molclustdb.db.queries.annotations import fetch_cluster_labels, fetch_selection_labels
from molclustdb.db.queries.catalog import fetch_selection_names
from molclustdb.db.queries.exports import ExportQuery, ExportRecipe
from molclustdb.db.queries.libraries import get_library
from molclustdb.db.queries.transactions import disable_idle_timeout
from molclustdb.db.session import Session
from molclustdb.db.store import Store
from molclustdb.errors import ConflictError, NotFoundError, UsageError
from molclustdb.formats.output_files import write_atomically
from molclustdb.operations.compounds.export_writer import ExportWriter
from molclustdb.operations.output_protection import resolve_output
from molclustdb.parameter_names import format_parameter
from molclustdb.results.formatting import format_count


@dataclass(frozen=True)
class ExportResult:
    """The file that an export wrote. `compounds` is its number of records."""

    path: str
    format: str
    compounds: int
    columns: list[str]
    plates: int | None = None  # the number of plates that a plate export fills

    def __str__(self) -> str:
        plates = "" if self.plates is None else f" on {format_count(self.plates, 'plate')}"
        return f"Wrote {format_count(self.compounds, 'compound')}{plates} to {self.path}."


@dataclass(frozen=True)
class _ExportScope:
    """The compounds to export. Exactly one of `clustering`, `pick`, `library` and `split` is set."""

    clustering: str | None
    cluster: int | None
    pick: str | None
    library: str | None
    split: str | None

    def __post_init__(self) -> None:
        if sum(name is not None for name in (self.clustering, self.pick, self.library, self.split)) != 1:
            choices = ", ".join(map(format_parameter, ("clustering", "pick", "library", "split")))
            raise UsageError(f"Specify what to export with exactly one of {choices}.")
        if self.cluster is not None and self.clustering is None:
            raise UsageError(f"{format_parameter('cluster')} requires {format_parameter('clustering')}.")


def export_compounds(
    store: Store,
    out: str | Path,
    *,
    overwrite: bool = False,
    clustering: str | None = None,
    cluster: int | None = None,
    pick: str | None = None,
    library: str | None = None,
    split: str | None = None,
    substructure: str | None = None,
    smarts: str | None = None,
    plate: int | None = None,
    fingerprint: str | None = None,
    bits: int | None = None,
    as_drawn: bool | None = None,
    threads: int | None = None,
) -> ExportResult:
    """Write one `clustering` (or one `cluster` of it), `pick`, `library` or `split` to the file `out`, atomically.

    The extension of `out` determines the format: .xlsx, .parquet, or .csv, .tsv, .smi, .sdf or .fps with an optional
    .gz, .bz2, .xz or .zst. An FPS file has the fingerprint of the clustering or library, unless `fingerprint`, `bits`
    or `as_drawn` overrides it. `threads` limits the RDKit processes that compute coordinates or fingerprints.
    `substructure` or `smarts` keeps only the compounds whose parent matches it.
    `plate` is the number of wells of the plates to lay `pick` out on. An .xlsx file then also has drawings.
    An imported or read-only file is replaced only with `overwrite`.
    """
    scope = _ExportScope(clustering, cluster, pick, library, split)
    output_file = resolve_output(store, out, overwrite)
    for name, value in {"fingerprint": fingerprint, "bits": bits, "as_drawn": as_drawn}.items():
        if value is not None and output_file.format != "fps":
            raise UsageError(f"{format_parameter(name)} applies only to an .fps file. Omit it.")
    wells = None if plate is None else list_wells(plate)
    if wells and pick is None:
        raise UsageError(f"{format_parameter('plate')} requires {format_parameter('pick')}. Create a pick first.")
    if wells and output_file.format == "fps":
        raise UsageError(f"An .fps file cannot hold wells. Use another format, or omit {format_parameter('plate')}.")
    substructure_query = None
    if substructure is not None or smarts is not None:  # the imports for a filter load numpy
        from molclustdb.operations.matching.filters import check_substructure_filter

        substructure_query = check_substructure_filter(substructure, smarts)

    with write_atomically(output_file) as file:
        recipe = None
        if output_file.format == "fps":  # this may write, so it precedes the read-only snapshot
            recipe = _prepare_recipe(store, scope, fingerprint, bits, as_drawn, threads)
        with store.open_transaction(read_only=True, snapshot=True) as session, ExitStack() as exit_stack:
            query = _resolve_query(session, scope, has_single_line_records=output_file.format == "smi")
            if substructure_query:
                with limit_threads(threads):
                    query = _filter_by_substructure(store, session, query, substructure_query)
            if wells:
                query = exports.add_plate_columns(query, wells)
            if output_file.format in ("sdf", "smi"):
                _check_has_structures(session, query)
            writer = ExportWriter(session, query, output_file, exit_stack)
            if recipe is not None:
                column_names = writer.write_fps(file, recipe)
            elif output_file.format == "sdf":
                column_names = writer.write_sdf(file, threads)
            elif wells and output_file.format == "xlsx":
                column_names = writer.write_xlsx_with_drawings(file, threads)
            else:
                column_names = writer.write_table(file)
    plate_count = -(-writer.written_count // len(wells)) if wells else None
    return ExportResult(str(output_file.path), output_file.format, writer.written_count, column_names, plate_count)


def _resolve_query(session: Session, scope: _ExportScope, has_single_line_records: bool = False) -> ExportQuery:
    """Return the query for the rows of `scope`. Raise `NotFoundError` if a name or the cluster does not exist."""
    if scope.library is not None:
        return exports.build_library_query(get_library(session, scope.library).name)
    if scope.clustering is not None:
        from molclustdb.db.queries.clusterings import get_clustering

        query = exports.build_member_query(get_clustering(session, scope.clustering), scope.cluster)
        if scope.cluster is not None and not exports.count_rows(session, query):
            raise NotFoundError(
                f"{scope.clustering} has no cluster {scope.cluster}. The view molclust.clusters lists its clusters."
            )
        labels = fetch_cluster_labels(session, scope.clustering)
    else:
        kind: Literal["pick", "split"] = "split" if scope.pick is None else "pick"
        name = str(scope.split if scope.pick is None else scope.pick)
        existing_names = fetch_selection_names(session, kind)
        if name not in existing_names:
            raise NotFoundError.from_known_names(kind, name, existing_names, f"Create one with `molclustdb {kind}`.")
        query = exports.build_selection_query(kind, name)
        labels = fetch_selection_labels(session, kind, name)
    if has_single_line_records:  # other programs would read the second line of a note as a structure
        labels = {
            cluster_id: label._replace(note=label.note and " ".join(label.note.split()))
            for cluster_id, label in labels.items()
        }
    return exports.add_label_columns(query, labels)


def _filter_by_substructure(
    store: Store, session: Session, query: ExportQuery, substructure_query: SubstructureQuery
) -> ExportQuery:
    """Return `query` with only the rows that are hits of `substructure_query`."""
    from molclustdb.db.queries.substructure import read_export_keys, restrict_export_query
    from molclustdb.operations.matching.filters import filter_keys_by_substructure

    disable_idle_timeout(session)  # the search uses other connections
    libraries = [get_library(session, name) for name in exports.list_library_names(session, query)]
    keys = filter_keys_by_substructure(store, libraries, substructure_query, read_export_keys(session, query))
    return restrict_export_query(query, keys)


def _check_has_structures(session: Session, query: ExportQuery) -> None:
    """Raise `ConflictError` if a row of `query` belongs to a library that has only fingerprints."""
    fps_library_names = exports.list_fps_library_names(session)
    if not fps_library_names:  # avoids a scan of the rows
        return
    for name in exports.list_library_names(session, query):
        if name in fps_library_names:
            raise ConflictError(f"{name} came from an FPS file, so it has no structures. Export it as .fps or .csv.")


def _prepare_recipe(
    store: Store, scope: _ExportScope, kind: str | None, bits: int | None, as_drawn: bool | None, threads: int | None
) -> ExportRecipe:
    """Select the recipe for an FPS export of `scope`, and compute the fingerprints that it lacks.

    `kind`, `bits` and `as_drawn` override the fingerprint of the clustering or, without one, of the first library.
    """
    from molclustdb.operations.compounds.fingerprint_backfill import ensure_fingerprints

    with store.open_transaction(read_only=True) as session:
        query = _resolve_query(session, scope)
        library_names = exports.list_library_names(session, query) if scope.library is None else [scope.library]
        libraries = [get_library(session, name) for name in library_names]
        clustering_recipe = exports.fetch_clustering_recipe(session, scope.clustering) if scope.clustering else None
    if clustering_recipe is not None:
        preferred_recipe_id, default_fingerprint = clustering_recipe
    else:
        preferred_recipe_id = None
        default_fingerprint = libraries[0].fingerprint if libraries else Fingerprint()
    fingerprint = default_fingerprint.with_options(kind, bits, as_drawn)
    recipe_id = ensure_fingerprints(
        store, libraries, fingerprint, preferred_recipe_id=preferred_recipe_id, threads=threads
    )
    return ExportRecipe(recipe_id, fingerprint)
