"""MaxMin picking, against the reference implementation."""

from unittest.mock import patch

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from molclustdb.algorithms.selection import maxmin
from tests.support import reference_implementations as reference
from tests.support.fingerprint_samples import bits_to_rows, draw_fingerprints


@settings(max_examples=40)
@given(
    draw_fingerprints(), st.sampled_from([3, 40, 600]), st.integers(0, 3), st.sampled_from([3, 50, 8192]), st.booleans()
)
def test_maxmin_matches_reference(bits, pick_count, initial_count, pool_size, has_avoided_rows):
    initial_picks = np.random.default_rng(0).permutation(len(bits))[:initial_count]
    avoided_bits = bits[1::9] if has_avoided_rows else bits[:0]
    with patch.object(maxmin, "POOL_SIZE", max(pool_size, len(bits) // 8)):
        picks, similarities = maxmin.pick_maxmin(
            bits_to_rows(bits), pick_count, initial_picks, bits_to_rows(avoided_bits)
        )
    avoided_similarities = reference.compute_tanimoto_matrix(bits, avoided_bits).max(axis=1, initial=0)
    expected = reference.pick_maxmin(bits, pick_count, initial_picks, avoided_similarities)
    assert (picks.tolist(), similarities[len(initial_picks) :].tolist()) == expected
