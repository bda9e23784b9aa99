"""The choice between the SMILES kernel and RDKit, and the public functions that take SMILES."""

import threading
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from rdkit import Chem, DataStructs, RDConfig
from rdkit.Chem import rdFingerprintGenerator

import molclustdb
from molclustdb.chem import batch_fingerprints, kernel_fingerprints
from molclustdb.chem.batch_fingerprints import BatchFingerprinter
from molclustdb.config.fingerprints import Fingerprint
from molclustdb.errors import InputError, UsageError

ODD_SMILES = ["C1CC", "", "Cé", "[13CH4]", "Cl.NCCc1ccccc1Br", "CC(=O)[O-].[Na+]", "NCC(=O)NCC(=O)NCC(=O)O", " CCO "]


@pytest.fixture(scope="module")
def nci_smiles():
    lines = Path(RDConfig.RDDataDir, "NCI", "first_5K.smi").read_text().splitlines()
    return [line.split()[0] for line in lines[:400]]


@pytest.fixture
def kernel_calls(monkeypatch):
    """Make small inputs use the kernel, and list the row count of each of its calls."""
    calls, fingerprint_with_kernel = [], kernel_fingerprints.fingerprint_with_kernel

    def count_rows(smiles, *arguments):
        calls.append(len(smiles))
        return fingerprint_with_kernel(smiles, *arguments)

    monkeypatch.setattr(kernel_fingerprints, "fingerprint_with_kernel", count_rows)
    monkeypatch.setattr(batch_fingerprints, "MIN_ROWS_TO_COMPILE", 200)
    monkeypatch.setattr(batch_fingerprints, "BATCH_ROWS", 100)
    monkeypatch.setattr(batch_fingerprints, "kernel_disabled", threading.Event())
    return calls


def describe_batches(batches, fingerprint):
    with BatchFingerprinter(fingerprint, 2) as fingerprinter:
        return [
            (
                *(tag, batch.packed.tobytes(), batch.rejection_reasons),
                *(batch.converted_smiles, batch.distinct_parents, batch.heavy_atom_counts.tolist()),
                *(batch.is_peptide.tolist(), batch.is_inorganic.tolist(), batch.is_mixture.tolist()),
            )
            for tag, batch in fingerprinter.map_batches(enumerate(batches), describe=True)
        ]


@pytest.mark.parametrize("fingerprint", [Fingerprint(), Fingerprint("ecfp6", 999, as_drawn=True)], ids=str)
def test_batch_descriptions_match_rdkit(nci_smiles, kernel_calls, monkeypatch, fingerprint):
    batches = [pa.array(nci_smiles)[7:300], [], pa.array([None, *ODD_SMILES]), [*ODD_SMILES, None]]
    with_kernel = describe_batches(batches, fingerprint)
    assert 293 in kernel_calls
    kernel_calls.clear()
    monkeypatch.setenv("MOLCLUSTDB_SMILES_KERNEL", "off")
    assert describe_batches(batches, fingerprint) == with_kernel
    assert kernel_calls == []
    assert set(with_kernel[2][2]) == {1, 2, 3}


def test_small_input_does_not_use_the_kernel(nci_smiles, kernel_calls):
    assert molclustdb.compute_fingerprints(nci_smiles[:50]).any(axis=1).all()
    assert kernel_calls == []


@pytest.mark.parametrize("first_wrong_call", [0, 4], ids=["probes", "later batch"])
def test_kernel_mismatch_reruns_the_job_with_rdkit(nci_smiles, kernel_calls, monkeypatch, caplog, first_wrong_call):
    expected = molclustdb.compute_fingerprints(nci_smiles)
    kernel_calls.clear()
    compute_morgan_fingerprints = kernel_fingerprints.compute_morgan_fingerprints

    def corrupt_bits(*arguments):
        return compute_morgan_fingerprints(*arguments) ^ np.uint8(len(kernel_calls) > first_wrong_call)

    monkeypatch.setattr(kernel_fingerprints, "compute_morgan_fingerprints", corrupt_bits)
    assert np.array_equal(molclustdb.compute_fingerprints(nci_smiles), expected)
    assert "differs from the installed RDKit" in caplog.text


@pytest.mark.parametrize("container", [list, tuple, iter, np.array, pd.Series, pl.Series, pa.array])
def test_compute_fingerprints_equals_rdkit(nci_smiles, kernel_calls, container):
    generator = rdFingerprintGenerator.GetMorganGenerator(radius=2)
    vectors = [generator.GetFingerprint(Chem.MolFromSmiles(smiles)) for smiles in nci_smiles]
    packed = molclustdb.compute_fingerprints(container(nci_smiles), as_drawn=True)
    assert (packed.shape, packed.dtype) == ((400, 256), np.uint8)
    assert packed.tobytes() == b"".join(map(DataStructs.BitVectToBinaryText, vectors))
    assert kernel_calls


def test_compute_fingerprints_takes_other_kinds_and_no_rows():
    assert molclustdb.compute_fingerprints(["CCO"], "maccs").shape == (1, 21)
    assert molclustdb.compute_fingerprints([], bits=512).shape == (0, 64)


def test_invalid_smiles_raises_or_gives_zeros():
    smiles = ["CCO", "C1CC", None, float("nan")]
    with pytest.raises(InputError, match=r"3 of 4.*row 1.*C1CC.*unclosed ring.*on_error='zero'"):
        molclustdb.compute_fingerprints(smiles)
    assert molclustdb.compute_fingerprints(smiles, on_error="zero").any(axis=1).tolist() == [True, False, False, False]


@pytest.mark.parametrize("arguments", [{"smiles": "CCO"}, {"smiles": 7}, {"smiles": [7]}, {"on_error": "skip"}])
def test_wrong_argument_raises_usage_error(arguments):
    with pytest.raises(UsageError, match=next(iter(arguments))):
        molclustdb.compute_fingerprints(**{"smiles": ["CCO"], **arguments})


def test_array_functions_take_smiles(nci_smiles):
    smiles = nci_smiles[:60]
    packed = molclustdb.compute_fingerprints(smiles, "maccs")
    for function in molclustdb.bitbirch, molclustdb.butina, molclustdb.jarvis_patrick, molclustdb.sphere_exclusion:
        assert np.array_equal(function(pd.Series(smiles), fingerprint="maccs"), function(packed, fingerprint="maccs"))
    picks = molclustdb.maxmin(smiles[:50], 5, avoid=smiles[50:], fingerprint="maccs")
    assert np.array_equal(picks, molclustdb.maxmin(packed[:50], 5, avoid=packed[50:]))
