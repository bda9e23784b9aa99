"""Quality checks of a clustering. Each yields a `Finding`, and a warning suggests a command to try."""

from collections.abc import Iterator
from dataclasses import dataclass
from operator import attrgetter

from molclustdb.report.canvas import format_percent
from molclustdb.report.commands import format_cluster_command
from molclustdb.report.contents import (
    MIN_CORE_ATOM_COUNT,
    MIN_CORE_CLUSTER_SIZE,
    CoreCoverage,
    ReportContents,
    get_featured_clusters,
)
from molclustdb.results.formatting import format_count

MIN_COMPOUND_COUNT = 20  # smaller clusterings are not assessed
MAX_SINGLETON_FRACTION = 0.2  # of the compounds
MAX_CLUSTER_FRACTION = 0.25
MAX_OUTLIER_CLUSTER_FRACTION = 0.1  # for a cluster that is at least three times the size of the second largest
MIN_RETENTION = 0.6
MIN_ANALOGUE_PAIR_COUNT = 30
MIN_CORE_COVERAGE = 0.75
MIN_COVERAGE_CLUSTER_COUNT = 5
COVERAGE_STEP_COUNT = 2  # coverage rises slowly with the threshold
MEDOID_ISIM_TOLERANCE = 0.15  # relative to the iSIM of all compounds
MIN_WARNING_CLUSTER_SIZE = 10
MIN_THRESHOLD_STEP = 0.05
RESOLUTION_STEP_FACTOR = 4
TIGHTER, LOOSER = 1, -1


@dataclass(frozen=True)
class Finding:
    """The result of one check. `topic` identifies the check, and `command` is a shell command that may help."""

    topic: str
    is_warning: bool
    headline: str
    detail: str
    command: str | None = None

    def __str__(self) -> str:
        return f"{self.headline} {self.detail}" + (f"\nTry: {self.command}" if self.command else "")


def has_many_singletons(singleton_count: int, compound_count: int) -> bool:
    return singleton_count > MAX_SINGLETON_FRACTION * compound_count


def is_dominant(largest_size: int, second_largest_size: int, compound_count: int) -> bool:
    """Return whether the largest cluster holds too large a fraction of `compound_count`."""
    max_fraction = MAX_OUTLIER_CLUSTER_FRACTION if largest_size >= 3 * second_largest_size else MAX_CLUSTER_FRACTION
    return largest_size >= MIN_WARNING_CLUSTER_SIZE and largest_size > max_fraction * compound_count


def has_low_core_coverage(coverage: CoreCoverage | None) -> bool:
    if coverage is None or coverage.cluster_count < MIN_COVERAGE_CLUSTER_COUNT:
        return False
    return coverage.fraction < MIN_CORE_COVERAGE


def assess_clustering(contents: ReportContents) -> list[Finding]:
    """Run all checks on `contents`, and return their findings with the warnings first."""
    compound_count = contents.run.compounds
    findings = [*_check_compound_classes(contents), *_check_pending_changes(contents)]
    if compound_count < MIN_COMPOUND_COUNT:
        detail = f"With only {format_count(compound_count, 'compound')}, inspect the structures instead of the metrics."
        return [*findings, Finding("size", False, "Too few compounds to judge.", detail)]
    for check in _check_singletons, _check_largest_cluster, _check_retention, _check_core_coverage, _check_medoids:
        findings += check(contents)
    return sorted(findings, key=lambda finding: not finding.is_warning)


def _format_rebuild_command(contents: ReportContents, **options: object) -> str:
    return format_cluster_command(contents.run.clustering, options | {"rebuild": True})


def _suggest_threshold_change(contents: ReportContents, direction: int, step_count: int = 1) -> str | None:
    """Return a command that rebuilds with `TIGHTER` or `LOOSER` clusters, or None if the threshold is at its limit."""
    settings = contents.run.settings
    if settings["method"] == "jarvis-patrick":
        shared_count = settings["shared"] + 2 * direction
        if 0 <= shared_count < settings["neighbours"]:
            return _format_rebuild_command(contents, shared=shared_count)
        neighbour_count = max(2, round(settings["neighbours"] / 2**direction))
        return _format_rebuild_command(contents, neighbours=neighbour_count, shared=1)
    if settings["method"] == "leiden" and direction == TIGHTER and 0 < settings["resolution"] < 1:
        return _format_rebuild_command(contents, resolution=min(1, RESOLUTION_STEP_FACTOR * settings["resolution"]))
    current_similarity = contents.run.similarity or 0.0
    step_size = max(MIN_THRESHOLD_STEP, current_similarity / 6)
    similarity = round(current_similarity + direction * step_count * step_size, 2)
    if not 0 < similarity <= 1:
        return None
    if "distance" in settings:
        return _format_rebuild_command(contents, distance=round(1 - similarity, 2))
    return _format_rebuild_command(contents, similarity=similarity)


def _check_singletons(contents: ReportContents) -> Iterator[Finding]:
    run = contents.run
    subject = f"{run.singletons:,} of the compounds ({format_percent(run.singletons / run.compounds)})"
    if has_many_singletons(run.singletons, run.compounds):
        detail = f"{subject} are singletons. Either the set is very diverse, or the threshold is too strict."
        yield Finding("singletons", True, "Too many singletons.", detail, _suggest_threshold_change(contents, LOOSER))
        return
    if run.singletons == 0:
        detail = "No compound is a singleton."
    elif run.singletons == 1:
        detail = f"Only {subject} is a singleton."
    else:
        detail = f"Only {subject} are singletons."
    yield Finding("singletons", False, "Few singletons.", detail)


def _check_largest_cluster(contents: ReportContents) -> Iterator[Finding]:
    largest = contents.clusters[0]
    compound_count = contents.run.compounds
    second_largest_size = int(contents.cluster_sizes[1:].max(initial=0))
    detail = f"The largest has {largest.size:,} members, {format_percent(largest.size / compound_count)} of the total"
    if is_dominant(largest.size, second_largest_size, compound_count):
        detail += f", and an iSIM of {largest.isim:.2f}. Unless it is one chemical series, the threshold is too loose."
        yield Finding("dominant", True, "One cluster dominates.", detail, _suggest_threshold_change(contents, TIGHTER))
    elif largest.size > 1:
        yield Finding("dominant", False, "No cluster dominates.", detail + ".")


def _check_compound_classes(contents: ReportContents) -> Iterator[Finding]:
    """Warn about featured clusters that consist mostly of peptides or of inorganics."""
    for class_name, column, get_count in (
        ("peptides", "is_peptide", attrgetter("peptide_count")),
        ("inorganics", "is_inorganic", attrgetter("inorganic_count")),
    ):
        clusters = [
            cluster
            for cluster in get_featured_clusters(contents.clusters)
            if cluster.size >= MIN_WARNING_CLUSTER_SIZE and 2 * get_count(cluster) > cluster.size
        ]
        if not clusters:
            continue
        largest, *others = clusters
        headline = f"Cluster {largest.cluster_id} is mostly {class_name}"
        if others:
            headline += f" (as {'is' if len(others) == 1 else 'are'} {len(others)} more)"
        detail = (
            f"They are {get_count(largest):,} of its {largest.size:,} members. "
            f"Fingerprints distinguish {class_name} poorly, so the cluster may not be a chemical series."
        )
        condition = f"NOT {column}"
        if where := contents.run.settings["where"]:
            line_break = "\n" if "--" in where else ""  # the stored condition may end in a SQL comment
            condition = f"({where}{line_break}) AND {condition}"
        yield Finding(class_name, True, headline + ".", detail, _format_rebuild_command(contents, where=condition))


def _check_retention(contents: ReportContents) -> Iterator[Finding]:
    metrics = contents.metrics
    if metrics.retention is None or metrics.analogue_pair_count < MIN_ANALOGUE_PAIR_COUNT:
        return
    detail = (
        "Of the compounds whose nearest neighbour has a similarity of 0.7 or more, "
        f"{format_percent(metrics.retention)} are in the same cluster as that neighbour."
    )
    if metrics.retention >= MIN_RETENTION:
        yield Finding("retention", False, "Close analogues stay together.", detail)
        return
    command: str | None
    if contents.run.settings.get("classic"):
        command = _format_rebuild_command(contents, classic=False)
    elif resolution := contents.run.settings.get("resolution"):
        command = _format_rebuild_command(contents, resolution=resolution / RESOLUTION_STEP_FACTOR)
    else:
        command = _suggest_threshold_change(contents, LOOSER)
    yield Finding("retention", True, "Close analogues are often apart.", detail, command)


def _check_core_coverage(contents: ReportContents) -> Iterator[Finding]:
    coverage = contents.core_coverage
    if coverage is None or coverage.cluster_count < MIN_COVERAGE_CLUSTER_COUNT:
        return
    estimate = "about " if coverage.examined_count < coverage.cluster_count else ""
    detail = (
        f"Of the compounds in clusters of {MIN_CORE_CLUSTER_SIZE} or more, {estimate}"
        f"{format_percent(coverage.fraction)} are in one with a common core of at least {MIN_CORE_ATOM_COUNT} atoms."
    )
    if not has_low_core_coverage(coverage):
        yield Finding("cores", False, "Most clusters share a core.", detail)
        return
    detail += (
        " The other clusters are not chemical series, unless the compounds are fragments. "
        "`molclustdb tune` shows what a stricter threshold gains, and what it costs in singletons."
    )
    command = _suggest_threshold_change(contents, TIGHTER, COVERAGE_STEP_COUNT)
    yield Finding("cores", True, "Many clusters share only a substituent.", detail, command)


def _check_medoids(contents: ReportContents) -> Iterator[Finding]:
    library_isim, medoid_isim = contents.metrics.library_isim, contents.metrics.medoid_isim
    if library_isim is None or medoid_isim is None or contents.run.singletons == contents.run.compounds:
        return
    comparison = f"Their iSIM is {medoid_isim:.3f}, against {library_isim:.3f} for all compounds"
    if abs(medoid_isim - library_isim) <= MEDOID_ISIM_TOLERANCE * library_isim:
        yield Finding("medoids", False, "The medoids represent the set.", comparison + ".")
    elif medoid_isim < library_isim:
        detail = f"{comparison}. Picking them favours rare chemotypes over large series."
        yield Finding("medoids", False, "Medoids are more diverse than the set.", detail)
    else:
        detail = f"{comparison}, so they miss some of the set's diversity."
        command = _suggest_threshold_change(contents, TIGHTER)
        yield Finding("medoids", True, "Medoids are more alike than the set.", detail, command)


def _check_pending_changes(contents: ReportContents) -> Iterator[Finding]:
    if change_count := contents.pending_change_count:
        verb = "was" if change_count == 1 else "were"
        detail = f"Since this run, {format_count(change_count, 'compound')} {verb} registered or withdrawn."
        command = format_cluster_command(contents.run.clustering, {})
        yield Finding("pending", True, "The library has changed.", detail, command)
