"""The choice of the recommended step of a sweep."""

import pytest

from molclustdb.report.sweep import Sweep, SweepStep

# For each similarity: the singleton count and the largest cluster size, of 1,000 compounds.
STEP_COUNTS = {0.2: (5, 600), 0.3: (20, 80), 0.4: (90, 50), 0.5: (300, 30)}


def make_sweep(default_similarity, similarities):
    steps = [
        SweepStep({}, similarity, 400, *STEP_COUNTS[similarity], 30, medoid_isim=0.1, retention=0.9, seconds=0)
        for similarity in similarities
    ]
    return Sweep(["lib"], "", 1000, 0.1, 0.05, default_similarity, 100, pair_similarities=None, steps=steps)


@pytest.mark.parametrize(
    ("default_similarity", "expected_similarity", "expected_text"),
    [(0.4, 0.4, "the default threshold"), (0.5, 0.4, "leaves 30% of"), (0.2, 0.3, "puts 60% of")],
)
def test_recommendation_avoids_warnings(default_similarity, expected_similarity, expected_text):
    step, reason = make_sweep(default_similarity, STEP_COUNTS).recommend_step()
    assert step.similarity == expected_similarity
    assert expected_text in reason
    assert "No step is free" in make_sweep(default_similarity, [0.2]).recommend_step().reason
