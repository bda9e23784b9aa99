"""Fingerprint sets that exercise edge cases: ties, pairs exactly at the threshold, duplicates and empty rows."""

import numpy as np
from hypothesis import strategies as st

from molclustdb.algorithms.bits import Cutoff, to_fingerprint_rows

# Pairs of bit count and density. Few bits give ties and round fractions; many set bits overflow the counting registers.
SHAPES = [(6, 0.5), (20, 0.35), (167, 0.3), (512, 0.02), (1021, 0.04), (1021, 0.6), (2048, 0.02), (2048, 0.95)]
SMALL_ROW_COUNTS = st.integers(0, 70)
TILE_BOUNDARY_ROW_COUNTS = st.sampled_from([511, 512, 513, 1100])
DEFAULT_ROW_COUNTS = SMALL_ROW_COUNTS | SMALL_ROW_COUNTS | SMALL_ROW_COUNTS | TILE_BOUNDARY_ROW_COUNTS

thresholds = st.sampled_from([0.5, 0.7, 0.3, 0.2, 1 / 3, 0.6, 0.75, 0.9, 0.01, 0.0, 1.0])
cutoffs = st.builds(Cutoff, thresholds, st.booleans())


def generate_fingerprints(seed, row_count, bit_count, density):
    """Return a (row_count, bit_count) bool matrix whose rows are mutated copies of a few parent rows."""
    rng = np.random.default_rng(seed)
    shape = row_count, bit_count
    parents = rng.random((1 + row_count // rng.integers(3, 30), bit_count)) < density * rng.uniform(0.6, 1.05)
    is_mutated = rng.random(shape) < rng.choice([0, 0.05, 0.15, 0.3, 0.6], (row_count, 1))
    bits = np.where(is_mutated, rng.random(shape) < density, parents[rng.integers(len(parents), size=row_count)])
    bits[rng.random(row_count) < rng.choice([0, 0.05, 0.3], p=[0.45, 0.45, 0.1])] = False
    return bits


@st.composite
def draw_fingerprints(draw, row_counts=DEFAULT_ROW_COUNTS):
    """Draw a result of `generate_fingerprints`, with a row count from the strategy `row_counts`."""
    return generate_fingerprints(draw(st.integers(0, 2**32)), draw(row_counts), *draw(st.sampled_from(SHAPES)))


def pack_bits(bits):
    """Convert a (row_count, bit_count) bool matrix to (row_count, byte_count) uint8."""
    return np.packbits(bits, axis=1, bitorder="little")


def bits_to_rows(bits):
    """Convert a (row_count, bit_count) bool matrix to (row_count, word_count) uint64."""
    return to_fingerprint_rows(pack_bits(bits))
