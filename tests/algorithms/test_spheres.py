"""Butina, sphere exclusion and subclusters, against the reference implementations and RDKit."""

import csv
from contextlib import contextmanager
from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from rdkit import Chem, DataStructs
from rdkit.Chem import rdFingerprintGenerator
from rdkit.ML.Cluster import Butina

from molclustdb.algorithms.bits import Cutoff
from molclustdb.algorithms.clustering import butina, spheres
from molclustdb.algorithms.fingerprint_source import InMemorySource, concatenate_blocks
from molclustdb.kernels.greedy import UNASSIGNED
from tests.support import reference_implementations as reference
from tests.support.fingerprint_samples import bits_to_rows, cutoffs, draw_fingerprints


@contextmanager
def use_small_blocks(bits, block_count):
    """Reduce the block and batch sizes, so that `bits` spans about `block_count` blocks."""
    size = max(2, -(-len(bits) // block_count))
    with (
        patch.multiple(butina, INITIAL_BLOCK_SIZE=size // 2, MAX_BLOCK_BYTES=size * 8 * bits_to_rows(bits).shape[1]),
        patch.multiple(spheres, INITIAL_BATCH_SIZE=1 + size // 8, TARGET_PAIRS_PER_BATCH=20 * size),
    ):
        yield


def generate_groups(row_count, group_count):
    return np.sort(np.random.default_rng(1).integers(group_count, size=row_count))


@pytest.mark.parametrize("reorder", [False, True])
@settings(max_examples=40)
@given(draw_fingerprints(), cutoffs, st.sampled_from([1, 2, 5]), st.sampled_from([1, 1, 2]))
def test_butina_matches_reference(reorder, bits, cutoff, block_count, row_step):
    row_indices = np.arange(0, len(bits), row_step)
    with use_small_blocks(bits, block_count):
        centres, counts = butina.cluster_butina(InMemorySource(bits_to_rows(bits)), row_indices, cutoff, reorder)
    assert counts.tolist() == reference.compute_neighbour_mask(bits[row_indices], cutoff).sum(axis=1).tolist()
    assert centres.tolist() == row_indices[reference.cluster_butina(bits[row_indices], cutoff, reorder)].tolist()


@pytest.mark.parametrize("reorder", [False, True])
def test_butina_searches_identical_rows_once(reorder):
    generator = np.random.default_rng(0)
    distinct_bits = np.vstack([generator.random((12, 16)) < 0.4, np.zeros(16, bool)])
    bits = distinct_bits[np.minimum(generator.geometric(0.2, 600) - 1, 12)]
    cutoff = Cutoff(0.35)
    prepare_queries = butina.SimilarityIndex._prepare_queries
    with patch.object(butina.SimilarityIndex, "_prepare_queries", autospec=True, side_effect=prepare_queries) as spy:
        centres, counts = butina.cluster_butina(InMemorySource(bits_to_rows(bits)), np.arange(600), cutoff, reorder)
    assert sum(len(call.args[2]) for call in spy.call_args_list) < len(bits) / 3
    assert counts.tolist() == reference.compute_neighbour_mask(bits, cutoff).sum(axis=1).tolist()
    assert centres.tolist() == list(reference.cluster_butina(bits, cutoff, reorder))


@settings(max_examples=40)
@given(draw_fingerprints(), cutoffs, st.sampled_from([1, 2, 5]))
def test_sphere_exclusion_matches_reference(bits, cutoff, block_count):
    source = InMemorySource(bits_to_rows(bits))
    order = np.random.default_rng(0).permutation(len(bits))
    centres = np.arange(len(bits))
    with use_small_blocks(bits, block_count):
        picks = concatenate_blocks(butina.generate_sphere_centres(source, order, cutoff, centres))
    assert picks.tolist() == reference.pick_by_sphere_exclusion(bits, cutoff, order)
    is_in_sphere = reference.compute_cutoff_mask(bits, bits[picks], cutoff) | (np.arange(len(bits))[:, None] == picks)
    assert centres.tolist() == [picks[row.argmax()] for row in is_in_sphere]


@settings(max_examples=40)
@given(draw_fingerprints(), cutoffs, st.sampled_from([1, 3, 20]))
def test_subclusters_equal_butina_within_each_group(bits, cutoff, group_count):
    groups = generate_groups(len(bits), group_count)
    centres = spheres.assign_missing_centres(bits_to_rows(bits), groups, np.full(len(bits), UNASSIGNED), cutoff)
    for group in range(group_count):
        members = np.flatnonzero(groups == group)
        assert centres[members].tolist() == members[reference.cluster_butina(bits[members], cutoff)].tolist()


@settings(max_examples=50)
@given(draw_fingerprints(), cutoffs, st.sampled_from([1, 3, 20]))
def test_new_rows_join_the_nearest_centre_or_form_new_spheres(bits, cutoff, group_count):
    groups = generate_groups(len(bits), group_count)
    is_new = np.arange(len(bits)) % 3 == 0
    similarities = reference.compute_tanimoto_matrix(bits, bits)
    is_within_cutoff = reference.compute_cutoff_mask(bits, bits, cutoff)
    old_centres, expected = np.full((2, len(bits)), UNASSIGNED)
    for group in range(group_count):
        old_rows = np.flatnonzero((groups == group) & ~is_new)
        old_centres[old_rows] = expected[old_rows] = old_rows[reference.cluster_butina(bits[old_rows], cutoff)]
        for row in np.flatnonzero((groups == group) & is_new):
            candidates = [centre for centre in np.unique(old_centres[old_rows]) if is_within_cutoff[row, centre]]
            expected[row] = max(candidates, key=similarities[row].__getitem__, default=UNASSIGNED)
        remaining = np.flatnonzero((groups == group) & (expected == UNASSIGNED))
        expected[remaining] = remaining[reference.cluster_butina(bits[remaining], cutoff)]
    assert spheres.assign_missing_centres(bits_to_rows(bits), groups, old_centres, cutoff).tolist() == expected.tolist()


@pytest.fixture(scope="module")
def egfr(shared):
    """The ChEMBL ids, the fingerprint bits, and the distance matrix that RDKit computes."""
    with (shared / "egfr.csv").open() as file:
        records = list(csv.DictReader(file))
    generator = rdFingerprintGenerator.GetRDKitFPGenerator(maxPath=5)
    vectors = generator.GetFingerprints([Chem.MolFromSmiles(record["smiles"]) for record in records], numThreads=0)
    packed = np.array([np.frombuffer(DataStructs.BitVectToBinaryText(vector), np.uint8) for vector in vectors])
    distances = np.zeros((len(vectors), len(vectors)))
    for row, vector in enumerate(vectors):
        distances[row, :row] = 1 - np.array(DataStructs.BulkTanimotoSimilarity(vector, vectors[:row]))
    bits = np.unpackbits(packed, axis=1, bitorder="little")
    return [record["molecule_chembl_id"] for record in records], bits, distances + distances.T


@pytest.mark.parametrize(
    ("cutoff", "reorder", "expected_counts", "expected_largest"),
    [
        (Cutoff(0.2, is_distance=True), False, [1128, 592, 185, 25, 2], (145, "CHEMBL3671499")),
        (Cutoff(0.2, is_distance=True), True, [1118, 595, 189, 25, 2], (145, "CHEMBL3671499")),
        (Cutoff(0.3, is_distance=True), False, [727, 339, 164, 30, 4], (282, "CHEMBL31965")),
        (Cutoff(0.3, is_distance=True), True, [702, 334, 163, 33, 4], (282, "CHEMBL31965")),
        (Cutoff(0.7), False, [725, 337, 168, 29, 4], None),
    ],
)
def test_butina_matches_rdkit_on_egfr(egfr, cutoff, reorder, expected_counts, expected_largest):
    ids, bits, distances = egfr
    centres = butina.cluster_butina(InMemorySource(bits_to_rows(bits)), np.arange(len(bits)), cutoff, reorder)[0]
    sizes = np.bincount(centres)
    counts = [(sizes > 0).sum(), (sizes == 1).sum(), *((sizes > size).sum() for size in (5, 25, 100))]
    assert counts == expected_counts
    assert expected_largest in (None, (sizes.max(), ids[sizes.argmax()]))
    distance = cutoff.value if cutoff.is_distance else 1 - cutoff.value
    clusters = Butina.ClusterData(distances, len(bits), distance, isDistData=True, reordering=reorder)
    assert {member: cluster[0] for cluster in clusters for member in cluster} == dict(enumerate(centres.tolist()))
