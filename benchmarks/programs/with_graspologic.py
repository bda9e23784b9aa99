"""Measure the Leiden algorithm of graspologic-native, under the constant Potts model."""

import graspologic_native
import numpy as np
from scipy.sparse import coo_array, triu

from programs.timing import measure_median_seconds


def measure_leiden(graph_path: str, resolution: float) -> dict[str, float]:
    """Time the communities of the neighbour lists in `graph_path`, but not their conversion to a list of edges."""
    with np.load(graph_path) as graph:
        neighbour_ids, weights = graph["neighbour_ids"], graph["weights"]
    is_listed = neighbour_ids >= 0
    ends = np.nonzero(is_listed)[0], neighbour_ids[is_listed]
    directed = coo_array((weights[is_listed], ends), shape=(len(weights), len(weights)))
    links = triu(directed + directed.T)
    edges = list(zip(map(str, links.row.tolist()), map(str, links.col.tolist()), links.data.tolist(), strict=True))
    seconds, (quality, _) = measure_median_seconds(
        lambda: graspologic_native.leiden(edges, resolution=resolution, use_modularity=False, iterations=2, seed=1)
    )
    return {"seconds": seconds, "quality": quality}
