"""Measures of a fingerprint set and of clustering quality: iSIM, pair similarities and analogue retention."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from molclustdb.algorithms.bits import compute_pair_similarities
from molclustdb.algorithms.cluster_sums import ClusterSums
from molclustdb.algorithms.fingerprint_source import FingerprintSource, split_into_blocks
from molclustdb.algorithms.search.index import SimilarityIndex
from molclustdb.kernels.rows import FingerprintRows, FloatArray, IntArray
from molclustdb.kernels.search import NO_MATCH

RETENTION_SAMPLE_SIZE = 5_000
PAIR_SAMPLE_SIZE = 262_144
MIN_ANALOGUE_SIMILARITY = 0.7
ANALOGUE_BLOCK_SIZE = 1 << 17


@dataclass(frozen=True)
class SimilarityStatistics:
    """The iSIM of a fingerprint set, and the standard deviation of its pair similarities."""

    isim: float
    sigma: float


def sample_row_indices(row_count: int, max_sample_size: int) -> IntArray:
    """Return up to `max_sample_size` distinct indices below `row_count`, 1-D and shuffled with a fixed seed."""
    return np.random.default_rng(0).choice(row_count, min(row_count, max_sample_size), replace=False)


def sample_pair_similarities(rows: FingerprintRows) -> FloatArray:
    """Return the similarities of at most `PAIR_SAMPLE_SIZE` pairs, 1-D.

    Each row is paired with the rows that follow it cyclically, so `rows` must be shuffled.
    """
    if len(rows) < 2:
        return np.zeros(0)
    pairs_per_row = min(len(rows) - 1, PAIR_SAMPLE_SIZE // len(rows))
    left = np.arange(len(rows))[:, None]
    right = (left + np.arange(1, 1 + pairs_per_row)) % len(rows)
    return compute_pair_similarities(rows, np.broadcast_to(left, right.shape).ravel(), rows, right.ravel())


def compute_similarity_statistics(rows: FingerprintRows) -> SimilarityStatistics:
    """Return the statistics of `rows`, which must be shuffled."""
    if len(rows) < 2:
        return SimilarityStatistics(isim=1.0, sigma=0.0)
    isim = float(ClusterSums.from_single_cluster(rows).compute_scores()[0])
    return SimilarityStatistics(isim, float(sample_pair_similarities(rows).std()))


def compute_set_isim(source: FingerprintSource, row_indices: IntArray) -> float | None:
    """Return the iSIM of the rows of `source` at the 1-D `row_indices`, or `None` for fewer than two rows."""
    if len(row_indices) < 2:
        return None
    block_sums = ClusterSums.create_empty(source.word_count)
    for sums in source.map_blocks(ClusterSums.from_single_cluster, split_into_blocks(row_indices)):
        block_sums.append_clusters(sums, np.zeros(1, np.int64), np.zeros(1, np.int64))
    total_sums = ClusterSums.create_empty(source.word_count)
    total_sums.append_clusters(block_sums, np.arange(len(block_sums)), np.zeros(len(block_sums), np.int64))
    return float(total_sums.compute_scores()[0])


def _find_two_nearest(queries: FingerprintRows, targets: FingerprintRows) -> tuple[FloatArray, IntArray]:
    """Return (query_count, 2) similarities and target indices. One of the two may be the query itself."""
    return SimilarityIndex(targets).find_nearest(queries, 2, MIN_ANALOGUE_SIMILARITY)


def find_analogue_pairs(source: FingerprintSource, sample: IntArray) -> tuple[IntArray, IntArray]:
    """Pair each row in the 1-D `sample` with its nearest other row in `source`, if within `MIN_ANALOGUE_SIMILARITY`.

    Returns the row indices of the sampled rows that have such an analogue and of the analogues, both (pair_count,).
    """
    max_similarities = np.zeros(len(sample))
    analogues = np.full(len(sample), -1)
    blocks = split_into_blocks(np.arange(source.row_count), ANALOGUE_BLOCK_SIZE)
    results = source.map_blocks(partial(_find_two_nearest, source.read_rows(sample)), blocks)
    for block, (block_similarities, local_ids) in zip(blocks, results, strict=True):
        block_neighbours = np.where(local_ids == NO_MATCH, -1, local_ids + block[0])
        for similarities, neighbours in zip(block_similarities.T, block_neighbours.T, strict=True):
            is_nearer = (neighbours >= 0) & (neighbours != sample) & (similarities > max_similarities)
            max_similarities[is_nearer] = similarities[is_nearer]
            analogues[is_nearer] = neighbours[is_nearer]
    has_analogue = analogues >= 0
    return sample[has_analogue], analogues[has_analogue]


def compute_analogue_retention(labels: IntArray, pairs: tuple[IntArray, IntArray]) -> float | None:
    """Return the fraction of `pairs` whose two rows have equal `labels`, (row_count,), or `None` without pairs."""
    left, right = pairs
    return float(np.mean(labels[left] == labels[right])) if len(left) else None
