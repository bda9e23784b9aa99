"""Measure Chalcedon's Butina. It takes unpacked bits, and the time to unpack them is excluded."""

import numpy as np
from chalcedon import butina_cluster

from programs.timing import measure_on_fingerprints


def measure_butina(fingerprint_path: str, output_path: str, distance: float) -> dict[str, float]:
    bits = np.unpackbits(np.load(fingerprint_path), axis=1, bitorder="little")
    return measure_on_fingerprints(bits, output_path, lambda rows: butina_cluster(rows, cutoff=distance))
