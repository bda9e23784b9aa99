import numpy as np
import pytest
from scipy import stats

from molclustdb.algorithms.enrichment import compute_enrichment, compute_upper_tails


@pytest.mark.parametrize("seed", range(20))
def test_enrichment_equals_scipy(seed):
    generator = np.random.default_rng(seed)
    compound_count = int(generator.integers(2, 3000))
    cluster_ids = 3 * generator.zipf(1.4, compound_count).clip(max=200)
    is_active = generator.random(compound_count) < generator.beta(0.5, 0.5 + seed % 4, 601)[cluster_ids]
    enrichment = compute_enrichment(cluster_ids, is_active)

    tested = np.array([np.sum(cluster_ids == cluster_id) for cluster_id in enrichment.cluster_ids])
    actives = np.array([np.sum(is_active[cluster_ids == cluster_id]) for cluster_id in enrichment.cluster_ids])
    expected_p = stats.hypergeom.sf(actives - 1, compound_count, is_active.sum(), tested)
    assert (enrichment.tested_counts == tested).all() and (enrichment.active_counts == actives).all()
    np.testing.assert_allclose(enrichment.p_values, expected_p, rtol=1e-10, atol=1e-300)
    np.testing.assert_allclose(enrichment.q_values, stats.false_discovery_control(expected_p), rtol=1e-10, atol=1e-300)
    sort_keys = list(zip(enrichment.q_values, -enrichment.odds_ratios, strict=True))
    assert sort_keys == sorted(sort_keys)


def test_tiny_p_values_keep_their_precision():
    sizes = np.array([1, 100, 140, 5_000, 400_000, 400_000, 3_000])
    actives = np.array([1, 100, 139, 400, 4_000, 5_500, 3_000])
    expected = stats.hypergeom.sf(actives - 1, 1_000_000, 10_000, sizes)
    assert 0 < expected[2] < 1e-270 and expected[-1] == 0
    np.testing.assert_allclose(compute_upper_tails(actives, sizes, 10_000, 1_000_000), expected, rtol=1e-8)


def test_odds_ratio_adds_a_half_to_each_cell():
    enrichment = compute_enrichment(np.array([7, 7, 7, 2, 2, 2, 2]), np.array([1, 1, 1, 1, 0, 0, 0], bool))
    assert enrichment.cluster_ids.tolist() == [7, 2]
    assert enrichment.odds_ratios[0] == pytest.approx(3.5 * 3.5 / (0.5 * 1.5))
