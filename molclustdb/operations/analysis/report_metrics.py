"""The metrics of a report that are computed from fingerprints. Only this part of a report needs numba."""

import numpy as np

from molclustdb.algorithms.bits import compute_pair_similarities
from molclustdb.algorithms.fingerprint_source import FingerprintSource
from molclustdb.algorithms.metrics import (
    RETENTION_SAMPLE_SIZE,
    compute_analogue_retention,
    compute_set_isim,
    find_analogue_pairs,
    sample_pair_similarities,
    sample_row_indices,
)
from molclustdb.config.threads import limit_threads
from molclustdb.db.queries.clusterings import Clustering
from molclustdb.db.queries.members import ClusterArrays, MemberArrays
from molclustdb.db.session import Session
from molclustdb.operations.clustering.fingerprint_loader import open_fingerprint_source
from molclustdb.operations.clustering.memory_budget import get_total_memory
from molclustdb.report.contents import ListedCluster, SimilarityMetrics, get_featured_clusters

# The numbers of compounds from which the violin plots take their pairs.
CLUSTER_SAMPLE_SIZE = 300
OVERALL_SAMPLE_SIZE = 5_000


def compute_similarity_metrics(
    session: Session,
    clustering: Clustering,
    clusters: ClusterArrays,
    members: MemberArrays,
    listed_clusters: list[ListedCluster],
    threads: int | None,
) -> SimilarityMetrics:
    """Compute the iSIMs and the analogue retention of `clustering`, and set the similarities in `listed_clusters`."""
    member_count = len(members)
    fingerprint = clustering.definition.fingerprint
    max_bytes = get_total_memory() // 4
    with (
        limit_threads(threads),
        open_fingerprint_source(session, clustering.recipe_id, fingerprint, members.keys, max_bytes) as source,
    ):
        _set_similarities_to_medoids(source, members, listed_clusters)
        _set_pair_similarities(source, members, get_featured_clusters(listed_clusters))
        medoid_indices = members.find_indices(clusters.medoid_keys)
        retention_sample = sample_row_indices(member_count, RETENTION_SAMPLE_SIZE)
        analogue_pairs = find_analogue_pairs(source, retention_sample)
        overall_sample = sample_row_indices(member_count, OVERALL_SAMPLE_SIZE)
        return SimilarityMetrics(
            library_isim=compute_set_isim(source, np.arange(member_count)),
            medoid_isim=compute_set_isim(source, medoid_indices),
            medoid_isim_without_singletons=compute_set_isim(source, medoid_indices[clusters.sizes > 1]),
            retention=compute_analogue_retention(members.cluster_ids, analogue_pairs),
            analogue_pair_count=len(analogue_pairs[0]),
            retention_sample_size=len(retention_sample),
            pair_similarities=sample_pair_similarities(source.read_rows(overall_sample)),
        )


def _set_similarities_to_medoids(
    source: FingerprintSource, members: MemberArrays, clusters: list[ListedCluster]
) -> None:
    """Set `similarity_to_medoid` on the listed members of `clusters`. `source` has one row per entry of `members`."""
    listed_members = [member for cluster in clusters for member in cluster.members]
    member_counts = np.array([len(cluster.members) for cluster in clusters], np.int64)
    rows = source.read_rows(members.find_indices(np.array([member.key for member in listed_members], np.int64)))
    # The medoid is the first listed member of its cluster.
    medoid_indices = np.repeat(np.cumsum(member_counts) - member_counts, member_counts)
    similarities = compute_pair_similarities(rows, np.arange(len(rows)), rows, medoid_indices)
    for member, similarity in zip(listed_members, similarities.tolist(), strict=True):
        member.similarity_to_medoid = similarity


def _set_pair_similarities(source: FingerprintSource, members: MemberArrays, clusters: list[ListedCluster]) -> None:
    """Set `pair_similarities` on each of `clusters`, from a sample of `CLUSTER_SAMPLE_SIZE` members."""
    samples = [
        np.flatnonzero(members.cluster_ids == cluster.cluster_id)[sample_row_indices(cluster.size, CLUSTER_SAMPLE_SIZE)]
        for cluster in clusters
    ]
    for cluster, rows in zip(clusters, source.read_blocks(samples), strict=True):
        cluster.pair_similarities = sample_pair_similarities(rows)
