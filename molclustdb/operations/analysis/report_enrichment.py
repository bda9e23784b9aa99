"""The first section of a report on a screen: the enriched clusters, with the core and the alerts of their actives."""

from collections import Counter
from dataclasses import dataclass
from itertools import chain, islice
from typing import Self

import numpy as np

from molclustdb.chem.process_pool import ProcessPool
from molclustdb.config.computed_properties import ALERTS
from molclustdb.db.queries.clusterings import Clustering
from molclustdb.db.queries.reports import fetch_compound_details, fetch_parent_smiles
from molclustdb.db.session import Session
from molclustdb.operations.analysis.chemotypes import ChemotypeBatch
from molclustdb.operations.analysis.report_clusters import MEMBERS_PER_CARD
from molclustdb.operations.compounds.computed_sets import COMPOUNDS_PER_BATCH, COMPUTE_PROPERTY_ROW_TASK
from molclustdb.operations.selection.screen import Screen, order_over_subclusters
from molclustdb.report.contents import ClusterEnrichment, EnrichedSeries, ListedCluster, ListedMember, ScreenSummary
from molclustdb.report.structure_grid import draw_structures

MAX_SERIES_COUNT = 100
MAX_EXAMINED_ACTIVES = 200  # per series, for its core and its alerts


@dataclass
class ScreenSection:
    """Builds `summary` in two steps, so that the slow one needs no connection."""

    screen: Screen
    summary: ScreenSummary
    clustering_id: int
    smiles_by_cluster_id: dict[int, list[str]]  # a shuffled sample of the parents of each series' actives

    @classmethod
    def from_database(
        cls, session: Session, clustering: Clustering, screen: Screen, condition: str, property_name: str | None
    ) -> Self:
        """Read the actives of the most enriched clusters of `screen`. `condition` describes an active."""
        enrichment = screen.enrichment
        series_ids = enrichment.cluster_ids[: min(enrichment.enriched_count, MAX_SERIES_COUNT)]
        actives = screen.actives[np.isin(screen.actives.cluster_ids, series_ids)]
        order = order_over_subclusters(session, actives)
        series, smiles_by_cluster_id = [], {}
        for cluster_id in series_ids.tolist():
            keys = actives.keys[order[actives.cluster_ids[order] == cluster_id]]
            details = fetch_compound_details(session, keys[:MEMBERS_PER_CARD], property_name)
            members = [ListedMember(key, *details[key]) for key in keys[:MEMBERS_PER_CARD].tolist()]
            members.sort(key=lambda member: len(member.smiles or ""))  # the smallest show the core most legibly
            series.append(EnrichedSeries(cluster_id, members))
            sample_keys = np.random.default_rng(0).permutation(keys)[:MAX_EXAMINED_ACTIVES]
            if sample := fetch_parent_smiles(session, sample_keys):
                smiles_by_cluster_id[cluster_id] = sample
        summary = ScreenSummary(
            condition=condition,
            tested_count=screen.tested_count,
            active_count=len(screen.actives),
            tested_cluster_count=len(enrichment.cluster_ids),
            enriched_cluster_count=enrichment.enriched_count,
            enriched_active_count=int(enrichment.active_counts[: enrichment.enriched_count].sum()),
            series=series,
        )
        return cls(screen, summary, clustering.clustering_id, smiles_by_cluster_id)

    def annotate_clusters(self, clusters: list[ListedCluster]) -> None:
        """Set `enrichment` on those of `clusters` that have a tested member, and `is_active` on their members."""
        enrichment = self.screen.enrichment
        arrays = enrichment.tested_counts, enrichment.active_counts, enrichment.odds_ratios, enrichment.q_values
        indices_by_id = {cluster_id: index for index, cluster_id in enumerate(enrichment.cluster_ids.tolist())}
        active_keys = set(self.screen.actives.keys.tolist())
        for cluster in clusters:
            if (index := indices_by_id.get(cluster.cluster_id)) is not None:
                cluster.enrichment = ClusterEnrichment(index + 1, *(array[index].item() for array in arrays))
            for member in cluster.members:
                member.is_active = member.key in active_keys

    def examine_actives(self, pool: ProcessPool) -> None:
        """Find the core and the alerts of each series, and draw its actives aligned on the core."""
        cores = ChemotypeBatch(self.clustering_id, {}, self.smiles_by_cluster_id, {}).compute_missing(pool)
        all_smiles = list(chain.from_iterable(self.smiles_by_cluster_id.values()))
        batches = (
            (None, all_smiles[start : start + COMPOUNDS_PER_BATCH])
            for start in range(0, len(all_smiles), COMPOUNDS_PER_BATCH)
        )
        alert_rows = chain.from_iterable(
            rows for _, (rows, _) in pool.map_batches(COMPUTE_PROPERTY_ROW_TASK, batches, ALERTS.name)
        )
        members, requests = [], []
        for series in self.summary.series:
            sample_size = len(self.smiles_by_cluster_id.get(series.cluster_id, ()))
            rows = [dict(zip(ALERTS.column_types, row, strict=False)) for row in islice(alert_rows, sample_size) if row]
            alerts = Counter(alert for row in rows for alert in set(zip(row["catalogs"], row["alerts"], strict=True)))
            series.alert_sample_size = len(rows)
            series.alert_counts = sorted(alerts.items(), key=lambda item: (-item[1], item[0]))
            series.core = cores.get(series.cluster_id)
            smarts = series.core.substructure if series.core else None
            for member in series.actives:
                if member.smiles:
                    members.append(member)
                    requests.append((member.smiles, series.actives[0].smiles, smarts))
        for member, drawing in zip(members, draw_structures(pool, requests), strict=True):
            member.drawing = drawing
