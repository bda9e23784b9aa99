"""Classic BitBIRCH against bblean, its authors' implementation. bblean is GPL, so it is an optional test oracle."""

import numpy as np
import pytest
from rdkit import Chem, RDConfig
from rdkit.Chem import rdFingerprintGenerator

from molclustdb import arrays
from tests.support.reference_implementations import MERGE_CRITERIA, canonicalise_labels

bblean = pytest.importorskip("bblean", reason="needs the oracle: pip install --no-deps bblean==0.14.0")
merges = pytest.importorskip("bblean.merges")

GENERATORS_AND_THRESHOLDS = {
    "ecfp4": (rdFingerprintGenerator.GetMorganGenerator(radius=2), 0.3),
    "rdkit5": (rdFingerprintGenerator.GetRDKitFPGenerator(maxPath=5), 0.55),
}
BRANCHING_FACTOR = 12
TOLERANCE_MERGE_CLASSES = {
    "tolerance-diameter": merges.ToleranceDiameterMerge,
    "tolerance-radius": merges.ToleranceRadiusMerge,
}


@pytest.fixture(scope="module", params=GENERATORS_AND_THRESHOLDS)
def nci(request):
    """Packed fingerprints of 500 NCI compounds, and a typical threshold for their kind."""
    generator, threshold = GENERATORS_AND_THRESHOLDS[request.param]
    supplier = Chem.SmilesMolSupplier(f"{RDConfig.RDDataDir}/NCI/first_5K.smi", delimiter="\t", titleLine=False)
    molecules = filter(None, (supplier[row] for row in range(500)))
    return np.packbits([generator.GetFingerprintAsNumPy(molecule) for molecule in molecules], axis=1), threshold


def fit_bblean(nci, merge="diameter", **options):
    packed, threshold = nci
    tree = bblean.BitBirch(threshold=threshold, branching_factor=BRANCHING_FACTOR, merge_criterion=merge, **options)
    return tree.fit(packed)


def assert_same_partition(nci, tree, **options):
    labels = arrays.bitbirch(*nci, classic=True, branching_factor=BRANCHING_FACTOR, **options)
    assert 1 < labels.max() < len(labels) - 50
    assert canonicalise_labels(labels) == canonicalise_labels(tree.get_assignments())


@pytest.mark.parametrize("merge", MERGE_CRITERIA)
def test_merge_criterion_matches_bblean(nci, merge):
    options = {"tolerance": 0.08} if "tolerance" in merge else {}
    assert_same_partition(nci, fit_bblean(nci, merge, **options), merge=merge, **options)


@pytest.mark.parametrize("merge", TOLERANCE_MERGE_CLASSES)
def test_fixed_tolerance_matches_bblean(nci, merge):
    tree = fit_bblean(nci, TOLERANCE_MERGE_CLASSES[merge](0.08, adaptive=False))
    assert_same_partition(nci, tree, merge=merge, tolerance=0.08, fixed_tolerance=True)


@pytest.mark.parametrize("merge", MERGE_CRITERIA)
@pytest.mark.parametrize(("break_count", "round_count"), [(0, 2), (3, 0), (1, 1)])
def test_breaking_and_reclustering_match_bblean(nci, merge, break_count, round_count):
    tree = fit_bblean(nci)
    options = {"tolerance": 0.05} if "tolerance" in merge else {}
    tree.set_merge(merge, **options)
    if break_count:
        tree.refine_inplace(nci[0], n_largest=break_count)
    if round_count:
        tree.recluster_inplace(round_count)
    assert_same_partition(nci, tree, recluster=round_count, recluster_merge=merge, break_largest=break_count)
