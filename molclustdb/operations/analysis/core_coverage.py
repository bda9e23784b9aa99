"""Core coverage: the share of compounds, among those in clusters of five or more, whose cluster has a common core."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from molclustdb.chem.process_pool import ProcessPool
from molclustdb.db.queries.members import Int64Array
from molclustdb.db.queries.reports import fetch_parent_smiles
from molclustdb.db.session import Session
from molclustdb.report.contents import MIN_CORE_ATOM_COUNT, MIN_CORE_CLUSTER_SIZE, CoreCoverage

HAS_CORE_TASK = "molclustdb.chem.common_substructure:has_common_substructure"
CLUSTER_SAMPLE_SIZE = 100
MEMBER_SAMPLE_SIZE = 12
CLUSTERS_PER_TASK = 5


@dataclass(frozen=True)
class CoverageSample:
    """The parent SMILES of some members of some clusters, and the `weights` of those clusters in the estimate."""

    structures: list[list[str]]
    weights: Int64Array
    cluster_count: int  # the number of clusters that were sampled from

    @classmethod
    def from_database(cls, session: Session, keys: Int64Array, labels: Int64Array, isims: NDArray[np.float64]) -> Self:
        """Sample the clustering in which each of `keys` has one of `labels`, which are indices into `isims`.

        Clusters are drawn in proportion to their size, at even intervals along their order by iSIM. That order predicts
        a core, so the estimate is more precise than that of a random sample.
        """
        sizes = np.bincount(labels, minlength=len(isims))
        clusters = np.flatnonzero(sizes >= MIN_CORE_CLUSTER_SIZE)
        sampled_clusters, weights = clusters, sizes[clusters]
        if len(clusters) > CLUSTER_SAMPLE_SIZE:
            clusters = clusters[np.argsort(isims[clusters], kind="stable")]
            stops = np.cumsum(sizes[clusters])
            positions = (np.arange(CLUSTER_SAMPLE_SIZE) + 0.5) * stops[-1] / CLUSTER_SAMPLE_SIZE
            sampled_clusters, weights = np.unique(clusters[stops.searchsorted(positions)], return_counts=True)
        indices = np.random.default_rng(0).permutation(np.flatnonzero(np.isin(labels, sampled_clusters)))
        indices = indices[np.argsort(labels[indices], kind="stable")]
        structures = [
            fetch_parent_smiles(session, keys[indices[start : start + min(MEMBER_SAMPLE_SIZE, sizes[cluster])]])
            for cluster, start in zip(sampled_clusters, labels[indices].searchsorted(sampled_clusters), strict=True)
        ]
        return cls(structures, weights, len(clusters))

    def measure_coverage(self, pool: ProcessPool) -> CoreCoverage | None:
        """Return the coverage, or None if no cluster is large enough or the compounds have no structures."""
        if not any(self.structures):
            return None
        starts = range(0, len(self.structures), CLUSTERS_PER_TASK)
        tasks = ((None, self.structures[start : start + CLUSTERS_PER_TASK]) for start in starts)
        batches = pool.map_batches(HAS_CORE_TASK, tasks, MIN_CORE_ATOM_COUNT)
        has_core = [bool(result) for _, (results, _) in batches for result in results]
        return CoreCoverage(float(np.average(has_core, weights=self.weights)), len(has_core), self.cluster_count)
