"""Quality measures, against the reference implementations."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from molclustdb.algorithms.fingerprint_source import InMemorySource
from molclustdb.algorithms.metrics import compute_analogue_retention, find_analogue_pairs
from tests.support import reference_implementations as reference
from tests.support.fingerprint_samples import bits_to_rows, draw_fingerprints


@settings(max_examples=30)
@given(draw_fingerprints(st.integers(1, 600)))
def test_analogue_pairs_and_retention_match_reference(bits):
    similarities = reference.compute_tanimoto_matrix(bits, bits)
    np.fill_diagonal(similarities, 0)
    sample = np.arange(0, len(bits), 2)
    expected = [(row, analogue) for row in sample for analogue in reference.find_nearest(similarities[row], 1, 0.7)]
    pairs = find_analogue_pairs(InMemorySource(bits_to_rows(bits)), sample)
    assert list(zip(*pairs, strict=True)) == expected

    labels = np.arange(len(bits)) % 3
    is_retained = [labels[row] == labels[analogue] for row, analogue in expected]
    assert compute_analogue_retention(labels, pairs) == (np.mean(is_retained) if is_retained else None)
