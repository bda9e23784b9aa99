"""Leiden clustering: the neighbour graph against brute force, and the guarantees of its communities."""

import csv
import gzip
from itertools import product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.sparse.csgraph import connected_components

import molclustdb
from benchmarks.quality import compute_series_recovery
from molclustdb.algorithms.clustering import communities, leiden
from molclustdb.algorithms.clustering.leiden import LeidenOptions
from molclustdb.algorithms.fingerprint_source import InMemorySource
from molclustdb.algorithms.search import index, neighbour_graph
from molclustdb.kernels.greedy import UNASSIGNED
from tests.support.fingerprint_samples import bits_to_rows, draw_fingerprints, generate_fingerprints, pack_bits
from tests.support.reference_implementations import compute_tanimoto_matrix

leiden_options = st.builds(
    LeidenOptions,
    st.sampled_from([1, 3, 12, 100]),
    st.sampled_from([0.0, 0.3, 0.5, 1.0]),
    st.sampled_from([0.0, 0.002, 0.05, 0.4]),
)
distinct_fingerprints = draw_fingerprints(st.integers(1, 70)).map(lambda bits: np.unique(bits, axis=0))


def compute_directed_weights(bits, options):
    """Return the (n, n) matrix of the cubed similarity of each row to each neighbour that it lists."""
    similarities = compute_tanimoto_matrix(bits, bits).astype(float)
    np.fill_diagonal(similarities, 0)
    ranks = np.argsort(np.argsort(-similarities, axis=1, kind="stable"), axis=1)
    return similarities**3 * (ranks < options.neighbour_count) * (similarities >= options.min_similarity)


def compute_quality(weights, labels, resolution):
    return np.triu((weights - resolution) * (labels[:, None] == labels), 1).sum()


def get_source_and_order(bits):
    return InMemorySource(bits_to_rows(bits)), np.arange(len(bits))


@settings(max_examples=40)
@given(draw_fingerprints(), leiden_options, st.sampled_from([9, 4096]), st.sampled_from([1, 3]))
def test_neighbours_equal_brute_force_for_any_block_size(bits, options, block_size, query_step):
    source, order = get_source_and_order(bits)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(neighbour_graph, "MIN_BLOCK_SIZE", block_size)
        patch.setattr(index, "QUERY_BATCH_SIZE", 300)
        ids, weights = leiden.find_weighted_neighbours(source, order[::-1].copy(), order[::query_step], options)
    actual = np.zeros((len(ids), len(bits) + 1))  # the last column takes the padding
    np.put_along_axis(actual, ids, weights, axis=1)
    np.testing.assert_allclose(actual[:, :-1], compute_directed_weights(bits[::-1], options)[::query_step], rtol=1e-6)


@settings(max_examples=60)
@given(distinct_fingerprints, leiden_options, st.booleans())
def test_communities_are_connected_and_no_move_or_merge_improves_them(bits, options, has_initial_labels):
    initial_labels = np.arange(len(bits)) % 4 - 1 if has_initial_labels else None
    labels = leiden.cluster_leiden(*get_source_and_order(bits), options, initial_labels)
    weights = compute_directed_weights(bits, options)
    weights += weights.T
    assert connected_components(weights * (labels[:, None] == labels) > 0)[0] == labels.max() + 1

    membership = np.eye(labels.max() + 2)[labels]  # the last community is empty
    pair_gains = weights - options.resolution
    np.fill_diagonal(pair_gains, 0)
    node_gains = pair_gains @ membership
    assert (node_gains.max(axis=1) <= node_gains[np.arange(len(bits)), labels] + 1e-5).all()
    assert (np.triu(membership.T @ node_gains, 1) <= 1e-5).all()


def test_quality_is_near_the_exhaustive_optimum():
    partitions = np.array(list(product(*map(range, range(1, 8)))))
    is_together = np.triu(partitions[:, :, None] == partitions[:, None, :], 1)
    rng = np.random.default_rng(0)
    ratios = []
    for _ in range(30):
        ids = ((np.arange(7)[:, None] + rng.integers(1, 7, (7, 2))) % 7).astype(np.int32)
        edge_weights = rng.uniform(0.1, 1, ids.shape).astype(np.float32)
        weights = np.zeros((7, 7))
        np.add.at(weights, (np.arange(7)[:, None], ids), edge_weights)
        weights += weights.T
        labels = communities.find_communities(communities.build_graph(ids, edge_weights), 0.3)
        ratios.append(compute_quality(weights, labels, 0.3) / (is_together * (weights - 0.3)).sum(axis=(1, 2)).max())
    assert np.median(ratios) == pytest.approx(1) and np.mean(ratios) > 0.98


@settings(max_examples=40)
@given(distinct_fingerprints, leiden_options)
def test_extension_moves_no_member_and_agrees_with_prediction(bits, options):
    source, order = get_source_and_order(bits)
    is_new = order % 3 == 2
    labels = np.full(len(bits), UNASSIGNED)
    labels[~is_new] = leiden.cluster_leiden(source, order[~is_new], options)
    sizes = np.bincount(labels[~is_new])
    assert (leiden.extend_clusters(source, order, options, labels, sizes)[~is_new] == labels[~is_new]).all()

    predicted = leiden.choose_clusters(source.rows[~is_new], labels[~is_new], sizes, source.rows[is_new], options)[0]
    for node, predicted_label in zip(order[is_new][:5], predicted, strict=False):
        nodes = np.append(order[~is_new], node)
        label = leiden.extend_clusters(source, nodes, options, labels[nodes], sizes)[-1]
        assert predicted_label == (label if label < len(sizes) else UNASSIGNED)


def test_new_series_with_one_link_to_a_cluster_forms_its_own():
    def make_series(start, first_unique_bit):
        return [[start <= bit < start + 20 or bit == first_unique_bit + k for bit in range(128)] for k in range(30)]

    bridge = [5 <= bit < 30 for bit in range(128)]
    bits = np.array([*make_series(0, 40), *make_series(12, 80), bridge])
    labels = np.repeat([0, UNASSIGNED], [30, 31])
    extended = leiden.extend_clusters(
        *get_source_and_order(bits), LeidenOptions(40, 0.45, 0.01), labels, np.array([30])
    )
    assert extended[:60].tolist() == [0] * 30 + [1] * 30


def test_clusters_do_not_depend_on_row_order_duplicates_or_threads():
    packed = pack_bits(generate_fingerprints(3, 3000, 167, 0.3))
    labels = molclustdb.leiden(packed, threads=1)
    assert 20 < labels.max() < 2000
    rows = np.random.default_rng(0).permutation(np.concatenate([np.arange(3000), np.arange(500)]))
    pairs = set(zip(labels[rows], molclustdb.leiden(packed[rows], threads=2), strict=True))
    assert len(pairs) == len({label for _, label in pairs}) == labels.max() + 1


def test_series_recovery_is_the_b_cubed_f_score():
    precision, recall = (2 / 3 + 2 / 3 + 1 / 3 + 1) / 4, (1 + 1 + 1 / 2 + 1 / 2) / 4
    recovery = compute_series_recovery(np.array([5, 5, 5, 9]), np.array(["a", "a", "b", "b"]))
    assert recovery == pytest.approx(2 * precision * recall / (precision + recall))


@pytest.mark.parametrize(("name", "min_recovery"), [("patent_families", 0.85), ("leadopt_papers", 0.91)])
def test_defaults_recover_chemical_series(shared, name, min_recovery):
    with gzip.open(shared / "series" / f"{name}.csv.gz", "rt") as file:
        smiles, series = zip(*((row["smiles"], row["label"]) for row in csv.DictReader(file)), strict=True)
    assert compute_series_recovery(molclustdb.leiden(smiles), np.array(series)) >= min_recovery
