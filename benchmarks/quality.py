"""Quality metrics of cluster labels, computed in the same way for molclustdb and its peers."""

from functools import cache
from pathlib import Path

import numpy as np

from molclustdb.algorithms.bits import to_fingerprint_rows
from molclustdb.algorithms.fingerprint_source import InMemorySource
from molclustdb.algorithms.metrics import compute_analogue_retention, find_analogue_pairs

RETENTION_SAMPLE_SIZE = 15_000


def is_same_partition(labels: np.ndarray, other_labels: np.ndarray) -> bool:
    """Return whether two 1-D label arrays group the rows identically, whatever their label values."""
    return np.array_equal(_relabel_by_first_row(labels), _relabel_by_first_row(other_labels))


def count_clusters_and_singletons(labels: np.ndarray) -> tuple[int, int]:
    sizes = np.unique(labels, return_counts=True)[1]
    return len(sizes), int((sizes == 1).sum())


def compute_retention(labels: np.ndarray, fingerprint_path: Path) -> float:
    """Return the analogue retention of the first `RETENTION_SAMPLE_SIZE` rows of the .npy file `fingerprint_path`.

    Among the rows whose nearest neighbour in the whole file has a similarity of at least 0.7, that is the fraction
    with the same label as that neighbour.
    """
    row_count, pairs = _load_analogue_pairs(fingerprint_path)
    if row_count != len(labels):
        raise ValueError(f"There are {len(labels):,} labels for the {row_count:,} rows of {fingerprint_path.name}.")
    return compute_analogue_retention(labels, pairs) or 0.0


def compute_series_recovery(labels: np.ndarray, series: np.ndarray) -> float:
    """Return the B-cubed F score of the cluster `labels` against the known `series`. Both are 1-D, of any dtype.

    A compound's precision is the fraction of its cluster that is in its series, and its recall is the fraction of its
    series that is in its cluster. The score is the harmonic mean of the mean precision and the mean recall.
    """
    labels, series = _relabel_by_first_row(labels), _relabel_by_first_row(series)
    pairs = _relabel_by_first_row(labels * len(series) + series)
    shared_counts = np.bincount(pairs)[pairs]
    precision, recall = (np.mean(shared_counts / np.bincount(groups)[groups]) for groups in (labels, series))
    return float(2 * precision * recall / (precision + recall))


def _relabel_by_first_row(labels: np.ndarray) -> np.ndarray:
    _, first_indices, inverse = np.unique(labels, return_index=True, return_inverse=True)
    return first_indices[inverse]


@cache
def _load_analogue_pairs(fingerprint_path: Path) -> tuple[int, tuple[np.ndarray, np.ndarray]]:
    source = InMemorySource(to_fingerprint_rows(np.asarray(np.load(fingerprint_path, mmap_mode="c"))))
    return source.row_count, find_analogue_pairs(source, np.arange(min(RETENTION_SAMPLE_SIZE, source.row_count)))
