"""Measure bblean through its documented interface."""

import resource
import sys
from pathlib import Path

import numpy as np
from bblean import BitBirch

from programs.timing import WARM_UP_ROW_COUNT, measure_median_seconds


def measure_fit_and_recluster(
    fingerprint_path: str, output_path: str, threshold: float, branching_factor: int, round_count: int
) -> dict[str, float]:
    """Time the fit and `round_count` reclustering rounds, but not the extraction of labels.

    Saves the labels after the fit and after reclustering to `output_path`, as (2, row_count) int64.
    """

    def fit_tree(rows: np.ndarray) -> BitBirch:
        return BitBirch(threshold=threshold, branching_factor=branching_factor, merge_criterion="diameter").fit(rows)

    fingerprints = np.load(fingerprint_path)
    fit_tree(fingerprints[:WARM_UP_ROW_COUNT])
    fit_seconds, tree = measure_median_seconds(lambda: fit_tree(fingerprints))
    fit_peak_bytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    fit_labels = tree.get_assignments()
    recluster_seconds = 0.0
    if round_count:
        recluster_seconds = measure_median_seconds(lambda: tree.recluster_inplace(iterations=round_count), 1)[0]
    np.save(output_path, np.array([fit_labels, tree.get_assignments()], np.int64))
    return {"fit_seconds": fit_seconds, "fit_peak_bytes": fit_peak_bytes, "seconds": fit_seconds + recluster_seconds}


def measure_multiround(
    fingerprint_paths: list[str], output_directory: str, threshold: float, process_count: int
) -> dict[str, float]:
    from bblean.multiround import run_multiround_bitbirch

    def run_multiround() -> None:
        paths = list(map(Path, fingerprint_paths))
        run_multiround_bitbirch(paths, Path(output_directory), threshold=threshold, num_initial_processes=process_count)

    return {"seconds": measure_median_seconds(run_multiround, max_runs=1)[0]}
