"""Predicting the cluster and the subcluster of a query, by the rules of `incremental`.

Queries are evaluated independently of each other, and no cluster is modified.
"""

import numpy as np

from molclustdb.algorithms.bits import Cutoff, argsort_stable
from molclustdb.algorithms.cluster_sums import ClusterSums
from molclustdb.algorithms.clustering.bitbirch.criteria import MergeCriterion
from molclustdb.algorithms.clustering.bitbirch.insertion import check_merges
from molclustdb.algorithms.clustering.spheres import assign_missing_centres
from molclustdb.algorithms.deduplication import find_distinct_fingerprints
from molclustdb.algorithms.fingerprint_source import InMemorySource
from molclustdb.kernels.greedy import UNASSIGNED
from molclustdb.kernels.rows import BoolArray, FingerprintRows, IntArray


def select_representative_rows(rows: FingerprintRows, should_deduplicate: bool) -> IntArray:
    """Return the 1-D indices of the `rows` that clustering uses, like `Clusterer.representative_rows`."""
    if should_deduplicate:
        return find_distinct_fingerprints(InMemorySource(rows)).row_indices
    return np.arange(len(rows))


def check_cluster_acceptance(
    member_rows: FingerprintRows,
    member_labels: IntArray,
    query_rows: FingerprintRows,
    query_labels: IntArray,
    criterion: MergeCriterion,
) -> BoolArray:
    """Return whether `criterion` accepts each of `query_rows` into its candidate cluster, as (query_count,).

    `member_labels`, (member_count,), numbers the clusters consecutively from 0. `query_labels` is (query_count,).
    """
    order = argsort_stable(member_labels)
    clusters = ClusterSums.from_labels(member_rows[order], member_labels[order])
    return check_merges(clusters, query_rows, query_labels, criterion)


def find_nearest_centres(
    centre_rows: FingerprintRows,
    centre_labels: IntArray,
    query_rows: FingerprintRows,
    query_labels: IntArray,
    cutoff: Cutoff,
) -> IntArray:
    """Return the nearest of `centre_rows` within `cutoff` that has each query's label, as (query_count,).

    `centre_labels` is (centre_count,) and `query_labels` is (query_count,). Without such a centre it is `UNASSIGNED`.
    """
    centre_count = len(centre_rows)
    labels = np.concatenate([centre_labels, query_labels])
    order = argsort_stable(labels)
    sorted_rows = np.concatenate([centre_rows, query_rows])[order]
    initial_centres = np.where(order < centre_count, np.arange(len(order)), UNASSIGNED)
    centres = np.empty(len(order), np.int64)
    centres[order] = order[assign_missing_centres(sorted_rows, labels[order], initial_centres, cutoff)]
    return np.where(centres < centre_count, centres, UNASSIGNED)[centre_count:]
