"""The timing procedure, which is the same for molclustdb and its peers."""

import statistics
import time
from collections.abc import Callable
from typing import Any

import numpy as np

WARM_UP_ROW_COUNT = 2000


def measure_median_seconds(
    function: Callable[[], Any], max_runs: int = 3, budget_seconds: float = 5.0
) -> tuple[float, Any]:
    """Call `function` up to `max_runs` times, and return the median time and the last result.

    No call starts after the earlier ones have taken `budget_seconds` in total.
    """
    durations: list[float] = []
    while len(durations) < max_runs and sum(durations) < budget_seconds:
        result = None  # frees the previous result, so that it does not add to the peak memory
        start_time = time.perf_counter()
        result = function()
        durations.append(time.perf_counter() - start_time)
    return statistics.median(durations), result


def measure_on_fingerprints(fingerprints: Any, output_path: str, function: Callable[[Any], Any]) -> dict[str, float]:
    """Time `function(fingerprints)` after one small warm-up call, and save its result to `output_path` as int64."""
    function(fingerprints[:WARM_UP_ROW_COUNT])
    seconds, result = measure_median_seconds(lambda: function(fingerprints))
    np.save(output_path, np.asarray(result, np.int64))
    return {"seconds": seconds}


def measure_queries(search: Callable[[str], Any], queries: list[str]) -> tuple[float, int]:
    """Return the mean seconds of `search` for one of `queries`, after one warm-up call, and the total hit count."""
    search(queries[0])
    seconds, hit_count = measure_median_seconds(
        lambda: sum(len(search(query)) for query in queries), budget_seconds=2.0
    )
    return seconds / len(queries), hit_count
