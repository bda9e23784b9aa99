"""Assigning whole clusters to the parts of a data set split. Importing this module does not import numba."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

EXCLUDED = -1  # the part index of a compound that a strict split leaves out


def assign_clusters_to_parts(sizes: NDArray[np.int64], fractions: Sequence[float], seed: int) -> NDArray[np.int64]:
    """Return an index into `fractions` for each cluster, as (cluster_count,) int64.

    Clusters are processed by descending `sizes`, (cluster_count,), perturbed according to `seed`. Each goes to the part
    with the lowest `(part_size + cluster_size / 2) / fraction`, as in the Sainte-Laguë method, so every part gets a
    proportional number of large clusters and of singletons. No part is left empty, so there must be at least as many
    clusters as parts.
    """
    jitter = np.random.Generator(np.random.PCG64(seed)).uniform(0.5, 1, len(sizes))
    order = np.argsort(-sizes * jitter, kind="stable")
    part_sizes = [0] * len(fractions)
    all_parts = range(len(fractions))
    empty_parts = set(all_parts)
    assignments = []
    for remaining_count, size in zip(range(len(sizes), 0, -1), sizes[order].tolist(), strict=True):
        eligible_parts = all_parts if remaining_count > len(empty_parts) else empty_parts
        _, part = min([((part_sizes[part] + size / 2) / fractions[part], part) for part in eligible_parts])
        part_sizes[part] += size
        empty_parts.discard(part)
        assignments.append(part)
    parts = np.empty(len(sizes), np.int64)
    parts[order] = assignments
    return parts
