"""The default BitBIRCH pipeline: its invariants, its quality on real compounds, and its limits."""

import csv
import logging
import os
import re
import subprocess
import sys
import tempfile
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from molclustdb.algorithms import fingerprint_source
from molclustdb.algorithms.bits import to_fingerprint_rows
from molclustdb.algorithms.clustering.bitbirch import pipeline, reassignment
from molclustdb.algorithms.clustering.id_matching import reuse_ids_by_overlap
from molclustdb.algorithms.clustering.methods import Clusterer
from molclustdb.algorithms.fingerprint_source import InMemorySource, SpooledSource
from molclustdb.algorithms.metrics import compute_analogue_retention, find_analogue_pairs
from molclustdb.algorithms.search.neighbours import find_nearest_targets
from molclustdb.chem.fingerprints import fingerprint_structure
from molclustdb.config.definition import ClusteringDefinition, resolve_method
from molclustdb.config.fingerprints import KIND_DEFAULTS, Fingerprint
from molclustdb.config.threads import get_thread_count, limit_threads
from molclustdb.errors import ResourceError
from molclustdb.kernels.compiler import KERNELS
from molclustdb.kernels.greedy import UNASSIGNED
from molclustdb.operations.clustering.memory_budget import MB, enforce_memory_plan, plan_memory
from tests.support import reference_implementations as reference
from tests.support.fingerprint_samples import (
    bits_to_rows,
    draw_fingerprints,
    generate_fingerprints,
    pack_bits,
    thresholds,
)
from tests.support.reference_implementations import MERGE_CRITERIA

ECFP4_DEFAULTS = KIND_DEFAULTS["ecfp4"]
RECLUSTERING_OPTIONS = [{}, {}, {"recluster": 0}, {"recluster": 2, "recluster_sigmas": 0.5}, {"break_largest": 2}]


def create_clusterer(rows_or_source, defaults=ECFP4_DEFAULTS, **options):
    """Return a clusterer for the method `options`, and its resolved threshold."""
    source = rows_or_source if isinstance(rows_or_source, SpooledSource) else InMemorySource(rows_or_source)
    clusterer = Clusterer(source, resolve_method(options, defaults)[0])
    return clusterer, clusterer.resolve_threshold(defaults)


def build_partition(rows_or_source, defaults=ECFP4_DEFAULTS, **options):
    clusterer, threshold = create_clusterer(rows_or_source, defaults, **options)
    return clusterer.build_partition(threshold)


def assert_invariants(bits, partition, similarity, refine, merge="diameter"):
    labels, centres = partition.labels, partition.centres
    assert set(labels) == set(range(len(partition.medoids)))
    assert (labels[centres] == labels).all()
    assert (centres[centres] == centres).all()
    first_duplicates = np.array(reference.canonicalise_labels(row.tobytes() for row in bits), int)
    assert (centres == centres[first_duplicates]).all()
    centre_similarities = reference.compute_tanimoto_matrix(bits, bits)[np.arange(len(bits)), centres]
    assert ((centre_similarities >= refine) | (first_duplicates == first_duplicates[centres])).all()
    for label, medoid in enumerate(partition.medoids):
        rows = np.unique(first_duplicates[labels == label])
        assert len(rows) == 1 or reference.compute_score(bits[rows], merge) >= similarity - 1e-12
        assert partition.isims[label] == pytest.approx(reference.compute_isim(bits[rows]))
        assert (partition.centroids[label] == bits_to_rows(reference.compute_centroid(bits[rows])[None])[0]).all()
        if len(rows) < 40:
            complementary_isims = {row: reference.compute_isim(bits[rows[rows != row]]) for row in rows}
            assert complementary_isims[first_duplicates[medoid]] == pytest.approx(min(complementary_isims.values()))


def compute_id_retention(old_labels, new_labels):
    """Return the fraction of rows whose cluster id is unchanged after id matching."""
    ids = np.zeros(new_labels.max() + 1, np.int64)
    reuse_ids_by_overlap(ids, old_labels + 1, new_labels)
    return np.mean(ids[new_labels] == old_labels + 1)


@cache
def load_egfr_rows(data_directory, kind, row_step=1):
    with (data_directory / "egfr.csv").open() as file:
        smiles = [row["smiles"] for row in csv.DictReader(file)][::row_step]
    fingerprint = Fingerprint().with_options(kind, as_drawn=True)
    packed = bytearray().join(fingerprint_structure(text, "smiles", fingerprint) for text in smiles)
    return to_fingerprint_rows(np.frombuffer(packed, np.uint8).reshape(len(smiles), -1))


@settings(max_examples=60)
@given(
    draw_fingerprints(), thresholds, thresholds, st.sampled_from(MERGE_CRITERIA), st.sampled_from(RECLUSTERING_OPTIONS)
)
def test_build_and_refresh_satisfy_invariants(bits, similarity, refine, merge, options):
    rows = bits_to_rows(bits)
    clusterer, threshold = create_clusterer(rows, similarity=similarity, refine=refine, merge=merge, **options)
    assert_invariants(bits, clusterer.build_partition(threshold), similarity, refine, merge)
    random_labels = np.random.default_rng(0).integers(-1, 4, len(bits))
    assert_invariants(bits, clusterer.refresh_partition(threshold, random_labels), similarity, refine, merge)


@pytest.mark.parametrize(("bit_count", "density", "similarity"), [(20, 0.35, 0.6), (167, 0.3, 0.4), (1021, 0.04, 0.3)])
def test_build_is_independent_of_row_order_threads_and_blocks(bit_count, density, similarity, monkeypatch):
    monkeypatch.setattr(pipeline, "SEED_STAGE_SIZE", 500)
    monkeypatch.setattr(reassignment, "MAX_POOL_SIZE", 30)
    bits = generate_fingerprints(1, 3000, bit_count, density)
    with limit_threads(1):
        expected = build_partition(bits_to_rows(bits), similarity=similarity)

    permutation = np.random.default_rng(0).permutation(len(bits))
    packed = pack_bits(bits[permutation])
    monkeypatch.setattr(fingerprint_source, "BLOCK_SIZE", 200)
    monkeypatch.setattr(fingerprint_source.split_into_blocks, "__defaults__", (200,))
    with tempfile.TemporaryFile(buffering=0) as file, limit_threads(3):
        file.write(packed.tobytes())
        actual = build_partition(SpooledSource(file, len(packed), packed.shape[1], 50_000), similarity=similarity)

    assert 10 < len(expected.medoids) < 2000
    assert (expected.labels[permutation] == actual.labels).all()
    assert (bits[expected.centres[permutation]] == bits[permutation][actual.centres]).all()
    assert (bits[expected.medoids] == bits[permutation][actual.medoids]).all()


@settings(max_examples=40)
@given(draw_fingerprints(), st.integers(2, 9), st.sampled_from([0.5, 0.65, 0.75]))
def test_nearest_analogue_is_found_among_rows_that_share_a_candidate(bits, centroid_count, min_similarity):
    bits = np.unique(bits, axis=0)
    indices = np.arange(len(bits))
    random_keys = np.random.default_rng(0).random((len(bits), centroid_count + 1))
    candidates = (random_keys.argsort(axis=1)[:, :2] - 1).astype(np.int32)
    is_same_candidate = candidates[:, None, :, None] == candidates[None, :, None, :]
    shares_candidate = (is_same_candidate & (candidates >= 0)[:, None, :, None]).any(axis=(2, 3))
    similarities = reference.compute_tanimoto_matrix(bits, bits)
    similarities[~shares_candidate | (similarities < min_similarity)] = 0
    similarities[indices, indices] = 0.01  # a row without an analogue is its own nearest

    source = InMemorySource(bits_to_rows(bits))
    nearest = reassignment.find_nearest_analogues(source, indices, candidates, min_similarity)
    assert nearest.tolist() == [row.argmax() for row in similarities]
    components = reassignment.label_components(nearest)
    assert (components[nearest] == components).all()
    assert len(set(components)) == np.count_nonzero((nearest[nearest] == indices) & (nearest >= indices))


def test_large_homogeneous_cluster_does_not_absorb_an_outlier():
    series = (np.arange(2048) < 40) | (np.random.default_rng(0).random((2000, 2048)) < 0.002)
    outlier = (np.arange(2048) >= 35) & (np.arange(2048) < 80)
    bits = np.vstack([series, outlier])
    assert reference.compute_isim(bits) > 0.8, "the merge criterion alone would accept the outlier"
    clusterer, threshold = create_clusterer(bits_to_rows(bits), similarity=0.3)
    single_cluster_labels = np.zeros(len(bits), np.int64)
    for partition in (
        clusterer.build_partition(threshold),
        clusterer.refresh_partition(threshold, single_cluster_labels),
    ):
        assert reference.canonicalise_labels(partition.labels) == [0] * 2000 + [2000]


def test_row_follows_its_analogues_only_to_a_centroid_within_the_threshold():
    def create_window_rows(*starts):
        """Return one row per start, with 40 consecutive bits set from that index."""
        return bits_to_rows(np.array([(np.arange(200) >= start) & (np.arange(200) < start + 40) for start in starts]))

    # A chain of analogues from the first centroid towards the second. An offset of up to 17 bits is within 0.4.
    chain = InMemorySource(create_window_rows(0, 1, 3, 6, 10, 15, 21))
    centroids = create_window_rows(0, 28)
    assert find_nearest_targets(chain, np.arange(7), centroids)[1].tolist() == [0, 0, 0, 0, 0, 1, 1]
    assert reassignment.reassign_rows(chain, np.arange(7), centroids, 0.4).tolist() == [0, 0, 0, 0, 0, 0, 1]


def test_analogue_retention_exceeds_nearest_centroid_assignment(shared):
    rows = load_egfr_rows(shared, "ecfp4")
    partition = build_partition(rows)
    pairs = find_analogue_pairs(InMemorySource(rows), np.arange(len(rows)))
    nearest_centroids = find_nearest_targets(InMemorySource(rows), np.arange(len(rows)), partition.centroids)[1]
    retention = compute_analogue_retention(partition.labels, pairs)
    assert retention > 0.96 > compute_analogue_retention(nearest_centroids, pairs)


def test_cluster_ids_are_retained_by_refresh_and_rebuild(shared):
    rows = load_egfr_rows(shared, "ecfp4")
    clusterer, threshold = create_clusterer(rows, similarity=0.47)
    built_labels = clusterer.build_partition(threshold).labels
    assert compute_id_retention(built_labels, clusterer.refresh_partition(threshold, built_labels).labels) > 0.98

    is_old = np.arange(len(rows)) % 21 > 0
    old_labels = np.full(len(rows), UNASSIGNED)
    old_labels[is_old] = build_partition(rows[is_old], similarity=0.47).labels
    refreshed_labels = clusterer.refresh_partition(threshold, old_labels).labels
    assert compute_id_retention(old_labels[is_old], refreshed_labels[is_old]) > 0.95
    assert compute_id_retention(old_labels[is_old], built_labels[is_old]) > 0.75


@pytest.mark.parametrize("kind", KIND_DEFAULTS)
def test_default_threshold_avoids_dominant_cluster_and_excess_singletons(shared, kind):
    rows = load_egfr_rows(shared, kind, row_step=4)
    sizes = np.bincount(build_partition(rows, KIND_DEFAULTS[kind]).labels)
    assert sizes.max() < 0.15 * len(rows)
    assert np.count_nonzero(sizes == 1) < len(rows) / 3


def test_oversized_cluster_is_refined_in_parts(monkeypatch, caplog):
    monkeypatch.setattr("molclustdb.algorithms.clustering.partition.MAX_EXACT_CLUSTER_SIZE", 200)
    monkeypatch.setattr("molclustdb.algorithms.clustering.partition.MEAN_PART_SIZE", 150)
    monkeypatch.setattr(fingerprint_source, "BLOCK_SIZE", 100)
    bits = np.unique(generate_fingerprints(3, 1200, 167, 0.3), axis=0)
    clusterer, _ = create_clusterer(bits_to_rows(bits), similarity=0.0, refine=0.6)
    labels = np.minimum(np.arange(len(bits)) // 10, 3)
    with caplog.at_level(logging.INFO, "molclustdb"):
        partition = clusterer.describe_clusters(labels)
    assert "found in parts" in caplog.text
    assert_invariants(bits, partition, 0.0, 0.6)
    assert len(set(partition.centres)) < len(bits) * 0.7

    # As in an update, new rows have no centre, and the other rows must keep theirs.
    is_new = (np.arange(len(bits)) % 5 == 0) & (partition.centres != np.arange(len(bits)))
    updated = clusterer.describe_clusters(labels, np.where(is_new, UNASSIGNED, partition.centres))
    assert_invariants(bits, updated, 0.0, 0.6)
    assert (updated.centres == partition.centres)[~is_new].all()


def test_memory_error_suggests_a_sufficient_limit():
    rows = bits_to_rows(np.random.default_rng(0).integers(64, size=(60_000, 512), dtype=np.uint8) < 3)
    definition = ClusteringDefinition(("lib",), None, Fingerprint(bits=512), resolve_method({}, ECFP4_DEFAULTS)[0], {})

    def cluster_with_limit(memory_limit):
        with limit_threads(8), enforce_memory_plan(plan_memory(memory_limit, definition, len(rows))):
            clusterer, threshold = create_clusterer(rows, similarity=0.9)
            return get_thread_count(), len(set(clusterer.compute_labels(threshold)))

    def parse_suggested_limit(error):
        return int(re.search(r"needs (?:up to )?(\d+)MB", str(error.value))[1]) * MB

    with pytest.raises(ResourceError) as planning_error:
        plan_memory(MB, definition, len(rows))
    with pytest.raises(ResourceError, match="clusters or more") as clustering_error:
        cluster_with_limit(parse_suggested_limit(planning_error))
    thread_count, cluster_count = cluster_with_limit(parse_suggested_limit(clustering_error))
    assert thread_count < 8
    assert cluster_count == len(rows)


def test_each_kernel_compiles_for_one_signature():
    rows = bits_to_rows(generate_fingerprints(1, 1100, 167, 0.3))
    for options in ({"classic": True, "recluster": 1}, {"method": "butina"}, {"similarity": 1}, {"merge": "radius"}):
        for row_count in (1, len(rows)):
            build_partition(rows[:row_count], **options)
    assert [kernel.__name__ for kernel in KERNELS if len(kernel.signatures) > 1] == []


def compute_sample_results():
    """Return the labels, centres and medoids of three fixed fingerprint sets."""
    results = []
    for bit_count, density, similarity in (167, 0.3, 0.4), (2048, 0.02, 0.3), (1021, 0.6, 0.6):
        rows = bits_to_rows(generate_fingerprints(1, 1100, bit_count, density))
        partition = build_partition(rows, similarity=similarity)
        results.append((partition.labels.tolist(), partition.centres.tolist(), partition.medoids.tolist()))
    return results


def test_cpu_without_vector_extensions_gives_the_same_clusters():
    function_name = compute_sample_results.__name__
    program = f"from tests.algorithms.test_pipeline import {function_name}; print({function_name}())"
    environment = os.environ | {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": ""}
    output = subprocess.check_output([sys.executable, "-c", program], env=environment, cwd=Path(__file__).parents[2])
    assert output.decode().strip() == str(compute_sample_results())
