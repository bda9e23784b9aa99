"""Jarvis-Patrick clustering, against the reference implementation."""

from hypothesis import given, settings
from hypothesis import strategies as st

from molclustdb.algorithms.clustering.jarvis_patrick import cluster_jarvis_patrick
from tests.support import reference_implementations as reference
from tests.support.fingerprint_samples import bits_to_rows, draw_fingerprints


@settings(max_examples=40)
@given(draw_fingerprints(), st.sampled_from([(1, 0), (2, 1), (5, 2), (14, 6), (14, 13), (80, 10)]))
def test_jarvis_patrick_matches_reference(bits, neighbour_and_shared_counts):
    labels = cluster_jarvis_patrick(bits_to_rows(bits), *neighbour_and_shared_counts)
    assert labels.tolist() == reference.cluster_jarvis_patrick(bits, *neighbour_and_shared_counts)
