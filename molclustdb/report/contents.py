"""The data that a report displays. The analysis operations fill it in, and the plots and templates read it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

    from molclustdb.db.queries.annotations import Annotation, ClusterLabel
    from molclustdb.db.queries.chemotypes import Chemotype
    from molclustdb.db.queries.reports import ClusterMove, RunRow, SizeChange
    from molclustdb.report.structure_grid import Drawing

# The largest clusters are "featured": each gets a card with structures, a violin plot and a chemotype.
FEATURED_CLUSTER_COUNT = 20
MIN_CORE_CLUSTER_SIZE = 5
MIN_CORE_ATOM_COUNT = 9  # a smaller common substructure is usually a substituent, such as tolyl


class CoreCoverage(NamedTuple):
    """The `fraction` of compounds whose cluster has a core, among those in `cluster_count` large clusters."""

    fraction: float
    examined_count: int  # the number of clusters that were searched for a core
    cluster_count: int


class PropertyStatistics(NamedTuple):
    """The distribution of one property over a set of compounds. Booleans count as text."""

    number_count: int
    text_count: int
    quantiles: Sequence[float] | None  # the minimum, the three quartiles and the maximum of the numbers
    text_frequencies: Sequence[tuple[str, int]] = ()  # the most frequent texts with their counts, in descending order

    @property
    def median(self) -> float | None:
        return self.quantiles[2] if self.quantiles else None

    def get_frequency(self, text: str | None) -> int:
        """Return the count of `text`, or 0 if it is not in `text_frequencies`."""
        return next((count for candidate, count in self.text_frequencies if candidate == text), 0)


@dataclass(slots=True)
class ListedMember:
    """A compound that the page lists."""

    key: int
    library: str
    compound: str
    smiles: str | None
    property_value: Any
    subcluster_id: int = 0
    represented_count: int = 0  # the size of its subcluster if it is the centre, otherwise 0
    similarity_to_medoid: float = 1.0
    drawing: Drawing | None = None
    is_active: bool = False


class ClusterEnrichment(NamedTuple):
    """The result of a screen for one cluster that has a tested member."""

    rank: int
    tested_count: int
    active_count: int
    odds_ratio: float
    q_value: float


@dataclass(slots=True)
class ListedCluster:
    """A cluster that has a row in the page's table."""

    cluster_id: int
    size: int
    isim: float
    subcluster_count: int
    members: list[ListedMember]  # the medoid, then subcluster centres alternating with other members
    picked_count: int = 0
    property_statistics: PropertyStatistics | None = None
    enrichment: ClusterEnrichment | None = None
    label: ClusterLabel | None = None
    # The remaining fields are set only for featured clusters.
    chemotype: Chemotype | None = None
    peptide_count: int = 0
    inorganic_count: int = 0
    pair_similarities: NDArray[np.float64] | None = None


@dataclass
class PropertySummary:
    """One property over the whole clustering and by cluster, with the ranking of the clusters."""

    name: str
    overall: PropertyStatistics
    by_cluster_id: Mapping[int, PropertyStatistics]
    is_lowest_first: bool
    target_value: str | None  # for a property without numbers, the text whose fraction ranks the clusters
    min_value_count: int  # a cluster with fewer values is not ranked
    ranked_cluster_ids: list[int]  # best first
    is_ranked_by_enrichment: bool = False  # if so, 0 and 1 count as texts


@dataclass
class EnrichedSeries:
    """The actives of an enriched cluster, whose counts are in the `ListedCluster` with the same id."""

    cluster_id: int
    actives: list[ListedMember]  # those to draw, spread over the subclusters
    core: Chemotype | None = None  # of a sample of the actives
    alert_sample_size: int = 0
    alert_counts: Sequence[tuple[tuple[str, str], int]] = ()  # ((catalog, alert), actives), most frequent first


@dataclass
class ScreenSummary:
    """The overall counts of a screen, and its most enriched clusters."""

    condition: str
    tested_count: int
    active_count: int
    tested_cluster_count: int
    enriched_cluster_count: int
    enriched_active_count: int
    series: list[EnrichedSeries]  # most enriched first


class PickedMember(NamedTuple):
    member: ListedMember
    cluster_id: int | None  # None if the compound is not in the clustering
    reason: str


@dataclass
class PickSummary:
    """A stored pick, and how much of the clustering it covers."""

    name: str
    run_id: int | None
    method: str | None
    compound_count: int
    member_count: int  # picked compounds that are currently in the clustering
    covered_cluster_count: int
    covered_compound_count: int  # the total size of the covered clusters
    preview: list[PickedMember]  # the first compounds by rank


@dataclass
class RunChanges:
    """The differences between the current run and the previous one."""

    previous_run: RunRow
    cluster_counts_by_event: Mapping[str, int]  # the events are those of the view `lineage`
    size_changes: Sequence[SizeChange]
    moves: Sequence[ClusterMove]


class SimilarityMetrics(NamedTuple):
    """The metrics that are computed from fingerprints. An iSIM over fewer than two compounds is None."""

    library_isim: float | None
    medoid_isim: float | None
    medoid_isim_without_singletons: float | None
    retention: float | None
    analogue_pair_count: int
    retention_sample_size: int  # the number of compounds whose nearest neighbour was searched for
    pair_similarities: NDArray[np.float64]


@dataclass
class ReportContents:
    """Everything on a report page. Each field is also a variable of the template report.html."""

    run: RunRow
    method_description: str
    fingerprint: str
    software: str
    pending_change_count: int
    cluster_sizes: NDArray[np.int64]  # of all clusters, in descending order
    clusters: list[ListedCluster]  # largest first
    metrics: SimilarityMetrics
    core_coverage: CoreCoverage | None
    property: PropertySummary | None
    screen: ScreenSummary | None
    picks: list[PickSummary]
    omitted_pick_count: int
    pick_names_by_key: Mapping[int, list[str]]
    changes: RunChanges | None
    annotations: list[Annotation]
    created_at: datetime = field(default_factory=lambda: datetime.now().astimezone())


def get_featured_clusters(clusters: Sequence[ListedCluster]) -> list[ListedCluster]:
    """Return the first `FEATURED_CLUSTER_COUNT` of `clusters`, which are sorted by size, without singletons."""
    return [cluster for cluster in clusters[:FEATURED_CLUSTER_COUNT] if cluster.size > 1]
