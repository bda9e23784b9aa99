"""The `report` operation: read a clustering from one snapshot, and write it as a self-contained HTML file."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

from molclustdb.chem.process_pool import ProcessPool
from molclustdb.config.validation import check_integer, check_sql_condition, check_thread_count
from molclustdb.db.queries.annotations import fetch_annotations, fetch_cluster_labels
from molclustdb.db.queries.clusterings import Clustering, count_pending_changes, get_clustering
from molclustdb.db.queries.exports import fetch_recipe_software
from molclustdb.db.queries.members import read_clusters, read_members
from molclustdb.db.queries.reports import (
    count_peptides_and_inorganics,
    fetch_run,
)
from molclustdb.db.queries.transactions import disable_idle_timeout
from molclustdb.db.session import Session
from molclustdb.db.store import Store
from molclustdb.errors import UsageError
from molclustdb.formats.output_files import write_atomically
from molclustdb.operations.analysis.chemotypes import ChemotypeBatch
from molclustdb.operations.analysis.core_coverage import CoverageSample
from molclustdb.operations.analysis.report_clusters import (
    MAX_LISTED_MEMBERS,
    draw_members,
    list_clusters,
    order_by_size,
)
from molclustdb.operations.analysis.report_enrichment import ScreenSection
from molclustdb.operations.analysis.report_history import summarise_changes, summarise_picks
from molclustdb.operations.analysis.report_properties import rank_binary_property, summarise_property
from molclustdb.operations.clustering.run_summary import get_current_run_summary
from molclustdb.operations.compounds.property_names import resolve_member_property_name
from molclustdb.operations.output_protection import resolve_output
from molclustdb.operations.search.identity import get_updated_libraries
from molclustdb.operations.selection.screen import Outcomes, analyse_screen, read_outcomes
from molclustdb.parameter_names import format_parameter
from molclustdb.progress import track_progress
from molclustdb.report.contents import FEATURED_CLUSTER_COUNT, ListedCluster, ReportContents, get_featured_clusters
from molclustdb.report.figure import Figure
from molclustdb.report.findings import Finding, assess_clustering
from molclustdb.report.page import render_report_page
from molclustdb.report.plots import plot_report_figures
from molclustdb.results.formatting import format_count
from molclustdb.results.table import Result

DEFAULT_STRUCTURE_COUNT = 2_000
MAX_EXAMINED_MEMBERS = 1_000  # per cluster, for its scaffold counts


@dataclass(frozen=True)
class Report(Result):
    """The result of `report`. `bytes` is the size of the file, and `figures` holds the page's plots by name."""

    path: Path
    clustering: str
    run_id: int
    compounds: int
    clusters: int
    singletons: int
    largest: int
    library_isim: float | None
    medoid_isim: float | None
    medoid_isim_without_singletons: float | None
    retention: float | None
    findings: list[Finding]
    bytes: int
    figures: dict[str, Figure] = field(repr=False)
    enriched_clusters: int | None = None  # None unless the report is on a screen
    core_coverage: float | None = None

    def __str__(self) -> str:
        counts = f"{format_count(self.compounds, 'compound')} in {format_count(self.clusters, 'cluster')}"
        if self.enriched_clusters is not None:
            counts += f", {self.enriched_clusters:,} of them enriched"
        megabytes = max(0.1, self.bytes / 1e6)
        warnings = [str(finding) for finding in self.findings if finding.is_warning]
        return "\n".join([f"Wrote {self.path} ({megabytes:.1f} MB): {counts}. Open it in a browser.", *warnings])


def write_report(
    store: Store,
    clustering: str,
    *,
    out: str | Path,
    overwrite: bool = False,
    active: str | None = None,
    property: str | None = None,
    best: str | None = None,
    structures: int = DEFAULT_STRUCTURE_COUNT,
    threads: int | None = None,
) -> Report:
    """Write the metrics, plots, structures and cluster table of `clustering` to the offline HTML page `out`.

    With the condition `active`, the page leads with the clusters that are enriched in the compounds that meet it. A
    0/1 or true/false `property` has the same effect.

    Any other `property` ranks the clusters by its median. `best` is "high" or "low"; the default is "low" for names
    such as IC50 and Ki. For a property without numbers, `best` is the value whose fraction ranks the clusters, such as
    "Active".

    `property` may also be a computed column. About `structures` compounds are drawn, and the others
    are listed as SMILES.
    """
    output_file = resolve_output(store, out, overwrite, ("html", "htm"))
    structures = check_integer("structures", structures, 0, MAX_LISTED_MEMBERS)
    threads = check_thread_count(threads)
    if best is not None and property is None:
        raise UsageError(
            f"{format_parameter('best')} has no effect without {format_parameter('property')}. Pass both, or neither."
        )
    stored_name = None if property is None else resolve_member_property_name(store, clustering, property, threads)
    outcomes = None
    if active := check_sql_condition(active, "active"):
        with store.open_transaction(read_only=True) as session:
            library_names = get_clustering(session, clustering).definition.libraries
        outcomes = read_outcomes(store, get_updated_libraries(store, library_names, sync_links=False), active)
    with store.open_transaction(read_only=True, snapshot=True) as session:
        disable_idle_timeout(session)
        stored_clustering = get_clustering(session, clustering)
        contents, chemotype_batch = _collect_contents(
            session, stored_clustering, active, outcomes, stored_name, best, structures, threads
        )
    if contents.property and property:
        contents.property.name = property
    findings = assess_clustering(contents)
    figures = plot_report_figures(contents)
    page = render_report_page(contents, findings, figures).encode()
    with write_atomically(output_file) as stream:
        stream.write(page)
    chemotype_batch.store_computed(store)
    return Report(
        path=output_file.path,
        clustering=clustering,
        run_id=contents.run.run_id,
        compounds=contents.run.compounds,
        clusters=contents.run.clusters,
        singletons=contents.run.singletons,
        largest=int(contents.cluster_sizes.max(initial=0)),
        library_isim=contents.metrics.library_isim,
        medoid_isim=contents.metrics.medoid_isim,
        medoid_isim_without_singletons=contents.metrics.medoid_isim_without_singletons,
        retention=contents.metrics.retention,
        findings=findings,
        bytes=len(page),
        figures=figures,
        enriched_clusters=contents.screen.enriched_cluster_count if contents.screen else None,
        core_coverage=contents.core_coverage.fraction if contents.core_coverage else None,
    )


def _collect_contents(
    session: Session,
    clustering: Clustering,
    active: str | None,
    outcomes: Outcomes | None,
    property_name: str | None,
    best: str | None,
    structure_count: int,
    threads: int | None,
) -> tuple[ReportContents, ChemotypeBatch]:
    """Read and compute all data of the page. The caller stores the returned batch once the snapshot has ended."""
    property_summary = None if property_name is None else summarise_property(session, clustering, property_name, best)
    members = read_members(session, clustering)
    screen = None if outcomes is None else analyse_screen(members, outcomes)
    if property_summary and (ranking := rank_binary_property(session, clustering, members, property_summary, best)):
        property_summary, property_screen = ranking
        screen = screen or property_screen
        active = active or f"{property_name} = {property_summary.target_value}"
    section = screen and ScreenSection.from_database(session, clustering, screen, str(active), property_name)
    series_ids = [series.cluster_id for series in section.summary.series] if section else []
    ranked_ids = property_summary.ranked_cluster_ids if property_summary else []
    labels = fetch_cluster_labels(session, clustering.name)
    clusters = read_clusters(session, clustering)
    size_order = order_by_size(clusters)
    largest = clusters[size_order[:FEATURED_CLUSTER_COUNT]]
    featured_ids = largest.ids[largest.sizes > 1].tolist()
    chemotype_batch = ChemotypeBatch.from_database(session, clustering, featured_ids, MAX_EXAMINED_MEMBERS)

    # RDKit runs in child processes while this thread reads the database and compares fingerprints.
    with ThreadPoolExecutor(1) as executor, ProcessPool(threads) as pool:
        chemotypes_future = executor.submit(chemotype_batch.compute_missing, pool)
        listed_clusters = list_clusters(session, clusters, members, [*ranked_ids, *series_ids, *labels], property_name)
        for cluster in listed_clusters:
            cluster.label = labels.get(cluster.cluster_id)
        coverage_sample = CoverageSample.from_database(
            session, members.keys, clusters.find_indices(members.cluster_ids), clusters.isims
        )
        coverage_future = executor.submit(coverage_sample.measure_coverage, pool)
        picks = summarise_picks(session, clustering, clusters, members, listed_clusters, property_name)

        def draw_aligned_members() -> None:
            chemotypes = chemotypes_future.result()
            for cluster in listed_clusters:
                cluster.chemotype = chemotypes.get(cluster.cluster_id)
            card_ids = ranked_ids + series_ids[:FEATURED_CLUSTER_COUNT]
            draw_members(pool, listed_clusters, card_ids, picks.summaries, structure_count)
            if section:
                section.annotate_clusters(listed_clusters)
                section.examine_actives(pool)

        drawing_future = executor.submit(draw_aligned_members)
        # Imported here, so that numba loads while the child processes are already working.
        from molclustdb.operations.analysis.report_metrics import compute_similarity_metrics

        metrics = compute_similarity_metrics(session, clustering, clusters, members, listed_clusters, threads)
        _set_compound_class_counts(session, clustering, get_featured_clusters(listed_clusters))
        with track_progress("Drawing structures"):
            drawing_future.result()
    if property_summary:
        for cluster in listed_clusters:
            cluster.property_statistics = property_summary.by_cluster_id.get(cluster.cluster_id)
    contents = ReportContents(
        run=fetch_run(session, clustering.run_id),
        method_description=get_current_run_summary(
            session, clustering.name, changed=False, seconds=0
        ).describe_method(),
        fingerprint=str(clustering.definition.fingerprint),
        software=fetch_recipe_software(session, clustering.recipe_id),
        pending_change_count=count_pending_changes(session, clustering.clustering_id),
        cluster_sizes=clusters.sizes[size_order],
        clusters=listed_clusters,
        metrics=metrics,
        core_coverage=coverage_future.result(),
        property=property_summary,
        screen=section.summary if section else None,
        picks=picks.summaries,
        omitted_pick_count=picks.omitted_count,
        pick_names_by_key=picks.names_by_key,
        changes=summarise_changes(session, clustering),
        annotations=fetch_annotations(session, clustering.name),
    )
    return contents, chemotype_batch


def _set_compound_class_counts(session: Session, clustering: Clustering, clusters: list[ListedCluster]) -> None:
    """Set `peptide_count` and `inorganic_count` on each of `clusters`."""
    cluster_ids = [cluster.cluster_id for cluster in clusters]
    counts = count_peptides_and_inorganics(session, clustering.clustering_id, cluster_ids)
    for cluster in clusters:
        cluster.peptide_count, cluster.inorganic_count = counts[cluster.cluster_id]
