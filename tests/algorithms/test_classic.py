"""iSIM, centroids, medoids and the classic BitBIRCH tree, against the reference implementations."""

from itertools import combinations

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from molclustdb.algorithms.cluster_sums import ClusterSums
from molclustdb.algorithms.clustering.bitbirch.criteria import MergeCriterion, ReclusteringOptions
from molclustdb.algorithms.clustering.bitbirch.pipeline import cluster_classic
from molclustdb.algorithms.fingerprint_source import InMemorySource
from tests.support import reference_implementations as reference
from tests.support.fingerprint_samples import bits_to_rows, draw_fingerprints, generate_fingerprints, thresholds
from tests.support.reference_implementations import MERGE_CRITERIA

CRITERION_CASES = [
    *((name, False) for name in MERGE_CRITERIA),
    ("tolerance-diameter", True),
    ("tolerance-radius", True),
]
NO_RECLUSTERING = ReclusteringOptions(round_count=0)


def test_reference_isim_equals_total_intersection_over_total_union():
    bits = generate_fingerprints(0, 30, 167, 0.3)
    pairs = list(combinations(bits, 2))
    assert reference.compute_isim(bits) == sum((a & b).sum() for a, b in pairs) / sum((a | b).sum() for a, b in pairs)


@settings(max_examples=60)
@given(draw_fingerprints(st.integers(1, 70) | st.sampled_from([127, 128, 256, 257])), st.sampled_from([1, 4, 30]))
def test_scores_centroids_and_medoids_match_reference(bits, cluster_count):
    labels = np.sort(np.random.default_rng(0).integers(cluster_count, size=len(bits)))
    labels = np.unique(labels, return_inverse=True)[1]
    members = [np.flatnonzero(labels == label) for label in range(labels.max() + 1)]
    clusters = ClusterSums.from_labels(bits_to_rows(bits), labels)
    assert clusters.compute_scores().tolist() == [reference.compute_isim(bits[rows]) for rows in members]
    expected_scores = [reference.compute_score(bits[rows], "radius") for rows in members]
    assert clusters.compute_scores(use_radius=True).tolist() == expected_scores
    expected_centroids = np.array([reference.compute_centroid(bits[rows]) for rows in members])
    assert np.array_equal(clusters.centroids, bits_to_rows(expected_centroids))
    expected_medoids = [rows[reference.find_medoid(bits[rows])] for rows in members]
    assert clusters.find_medoids(bits_to_rows(bits), labels).tolist() == expected_medoids


def assert_matches_reference_tree(bits, branching_factor, criterion, options=NO_RECLUSTERING):
    """Compare `cluster_classic` with the reference implementation, and return the final reference tree."""

    def build_tree(name, threshold, groups):
        tree = reference.BitBirchTree(
            bits, branching_factor, name, threshold, criterion.tolerance, criterion.fixed_tolerance
        )
        return tree.insert_groups(groups)

    tree = build_tree(criterion.name, criterion.threshold, ([row] for row in range(len(bits))))
    recluster_name = options.criterion_name or criterion.name
    if options.break_count:
        clusters = tree.get_clusters()
        singletons = [[row] for rows in clusters[: options.break_count] for row in sorted(rows)]
        tree = build_tree(recluster_name, criterion.threshold, clusters[options.break_count :] + singletons)
    for round_number in range(1, options.round_count + 1):
        threshold = min(1, criterion.threshold + options.threshold_step * round_number)
        tree = build_tree(recluster_name, threshold, tree.get_clusters())
    source = InMemorySource(bits_to_rows(bits))
    labels = cluster_classic(source, np.arange(len(bits)), criterion, options, branching_factor)
    assert reference.canonicalise_labels(labels) == tree.get_labels()
    return tree


@pytest.mark.parametrize(("name", "fixed_tolerance"), CRITERION_CASES)
@settings(max_examples=30)
@given(
    draw_fingerprints(st.integers(0, 70)), st.sampled_from([2, 3, 7, 1024]), thresholds, st.sampled_from([0.05, 0, 0.3])
)
def test_merge_criterion_matches_reference(name, fixed_tolerance, bits, branching_factor, threshold, tolerance):
    assert_matches_reference_tree(bits, branching_factor, MergeCriterion(threshold, name, tolerance, fixed_tolerance))


@settings(max_examples=60)
@given(
    draw_fingerprints(st.integers(0, 70)),
    st.sampled_from([2, 5, 1024]),
    thresholds,
    st.builds(
        ReclusteringOptions,
        round_count=st.integers(0, 2),
        threshold_step=st.sampled_from([0, 0.05]),
        criterion_name=st.sampled_from(MERGE_CRITERIA),
        break_count=st.integers(0, 2),
    ),
)
def test_breaking_and_reclustering_match_reference(bits, branching_factor, threshold, options):
    assert_matches_reference_tree(bits, branching_factor, MergeCriterion(threshold), options)


@pytest.mark.parametrize(
    ("row_count", "bit_count", "density", "branching_factor"),
    [(700, 1021, 0.3, 128), (1500, 167, 0.2, 512), (1500, 167, 0.2, 513)],
)
def test_tiled_nodes_match_reference(row_count, bit_count, density, branching_factor):
    bits = generate_fingerprints(3, row_count, bit_count, density)
    tree = assert_matches_reference_tree(bits, branching_factor, MergeCriterion(0.85), ReclusteringOptions(1))
    assert len(tree.leaves) > 1
