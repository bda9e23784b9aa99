"""Compare the molfile kernel with RDKit, and check when a job uses it."""

import random
import subprocess
import sys
import threading
from pathlib import Path

import pytest
from rdkit import Chem, RDConfig

from molclustdb.chem import batch_fingerprints, molblock_converter
from molclustdb.chem.batch_fingerprints import BatchFingerprinter, retry_without_kernel
from molclustdb.chem.molblock_converter import convert_molblocks, create_probe_molblocks
from molclustdb.chem.parsing import canonicalise_smiles
from molclustdb.config.fingerprints import Fingerprint
from molclustdb.formats.molblocks import MOLBLOCK_END
from tests.support.molblock_variants import (
    add_random_stereo,
    distort_drawing,
    draw_molblock,
    find_conversion_differences,
    generate_damaged_molblocks,
)

CONVERTED_SMILES = [
    "c1ccccc1[N+](=O)[O-]",
    "C[NH2+]CCc1ccccc1.[Cl-]",
    "[O-]C(=O)CCc1ccccc1Br.[Cl-].[Ca+2]",
    "C12C3C4C1C5C2C3C45",
    "C[Si](C)(C)[SeH]",
    "C[C@H](N)C(=O)O",
    "CC[C@@]1(C)CC[C@H](O)C1",
    "C/C=C/C=C\\C(C)=C(C)C",
    "C/N=c1/sccn1C",
    "CC=CC",
    "CN=C=S",
]
DECLINED_SMILES = [
    *("[13CH3]O", "[CH2]O", "[2H]O", "CO[Na]", "*C", "[CH3:1]O", "C" * 300, "C[S@](=O)CC", "[H]/N=C(/C)N"),
    *("C1CCC/C=C/CC1", "C[C@H]1CC[C@@H](O)CC1", "C/C=C/CC=CC", "C[C@H](N)O |&1:1|"),
]


def create_molblock(smiles):
    return Chem.MolToMolBlock(Chem.MolFromSmiles(smiles))


@pytest.fixture(scope="module")
def stereo_molblocks():
    """Drawings of real compounds with random configurations."""
    generator = random.Random(1)
    lines = Path(RDConfig.RDDataDir, "NCI", "first_5K.smi").read_text().splitlines()
    molecules = [
        add_random_stereo(molecule, generator) for molecule in filter(None, map(Chem.MolFromSmiles, lines[::6]))
    ]
    molecules = [molecule for molecule in molecules if set(Chem.MolToSmiles(molecule)) & set("@/\\")]
    return [draw_molblock(molecule, generator, index % 4 == 0) for index, molecule in enumerate(molecules)]


@pytest.fixture
def small_thresholds(monkeypatch):
    monkeypatch.setattr(batch_fingerprints, "MIN_ROWS_IF_LOADED", 10)
    monkeypatch.setattr(batch_fingerprints, "MIN_ROWS_TO_COMPILE", 10)
    monkeypatch.setattr(batch_fingerprints, "INITIAL_SAMPLE_ROWS", 2)
    monkeypatch.setattr(batch_fingerprints, "kernel_disabled", threading.Event())


@pytest.mark.parametrize("write_molblock", [Chem.MolToMolBlock, Chem.MolToV3KMolBlock])
def test_common_structures_are_converted(write_molblock):
    smiles_by_row = convert_molblocks([write_molblock(Chem.MolFromSmiles(smiles)) for smiles in CONVERTED_SMILES])
    assert list(map(canonicalise_smiles, smiles_by_row.values())) == list(map(canonicalise_smiles, CONVERTED_SMILES))


def test_unusual_structures_are_declined():
    assert convert_molblocks([*map(create_molblock, DECLINED_SMILES), "", None]) == {}


def test_all_probes_are_converted():
    probes = create_probe_molblocks()
    assert len(convert_molblocks(probes)) == len(probes)


def test_real_compounds_match_rdkit(stereo_molblocks):
    differences, converted_smiles = find_conversion_differences(stereo_molblocks)
    assert differences == []
    assert len(converted_smiles) > 0.7 * len(stereo_molblocks) > 150


def test_distorted_drawings_match_rdkit(stereo_molblocks):
    generator = random.Random(2)
    molblocks = [distort_drawing(molblock, generator) for molblock in stereo_molblocks * 4 if "V2000" in molblock]
    differences, converted_smiles = find_conversion_differences(molblocks)
    assert differences == []
    assert sum("@" in smiles for smiles in converted_smiles) > 100


@pytest.mark.parametrize("file_name", ["enamine_v3000.sdf", "isis_blank_titles.sdf"])
def test_vendor_files_are_converted(shared, file_name):
    records = (shared / "wild" / file_name).read_text().split("$$$$")[:-1]
    records[1:] = [record.partition("\n")[2] for record in records[1:]]
    differences, converted_smiles = find_conversion_differences(
        ["".join(record.partition(MOLBLOCK_END)[:2]) for record in records]
    )
    assert differences == []
    assert len(converted_smiles) > 0.95 * len(records)


def test_mutated_text_matches_rdkit():
    differences, converted_smiles = find_conversion_differences(generate_damaged_molblocks(4000))
    assert differences == []
    assert len(converted_smiles) > 400


def test_no_access_is_out_of_bounds():
    command = [sys.executable, "-m", "tests.fuzz_molblocks", "30000"]
    result = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


def describe_molblocks(molblocks, fingerprint):
    """Return the stored SMILES of `molblocks`, and their other results with canonical SMILES."""
    with BatchFingerprinter(fingerprint, 1) as fingerprinter:
        ((_, batch),) = fingerprinter.map_batches([(None, molblocks)], True, "molblock")
    structures = [
        {row: canonicalise_smiles(smiles) for row, smiles in smiles_by_row.items()}
        for smiles_by_row in (batch.converted_smiles, batch.distinct_parents)
    ]
    columns = batch.packed, batch.heavy_atom_counts, batch.is_peptide, batch.is_inorganic, batch.is_mixture
    return batch.converted_smiles, (structures, batch.rejection_reasons, [column.tolist() for column in columns])


@pytest.mark.parametrize("kind", ["ecfp4", "atompair"])
def test_molblock_descriptions_match_rdkit(small_thresholds, monkeypatch, kind):
    molblocks = [*map(create_molblock, [*CONVERTED_SMILES, "NCC(=O)NCC(=O)NCC(=O)O", "[13CH3]O"]), None]
    molblocks.append(create_molblock("CC(C)(C)C").replace(" C ", " O "))
    kernel_smiles, kernel_results = describe_molblocks(molblocks, Fingerprint(kind))
    monkeypatch.setenv("MOLCLUSTDB_SMILES_KERNEL", "off")
    rdkit_smiles, rdkit_results = describe_molblocks(molblocks, Fingerprint(kind))
    assert kernel_results == rdkit_results
    assert list(kernel_results[1]) == [len(molblocks) - 1]
    assert "c" in rdkit_smiles[0] and "c" not in kernel_smiles[0]  # only RDKit writes aromatic atoms


def test_small_input_does_not_wait_for_compilation(monkeypatch):
    monkeypatch.setattr(molblock_converter, "is_converter_compiled", lambda: False)
    smiles_by_row, _ = describe_molblocks([create_molblock("c1ccccc1")] * 300, Fingerprint())
    assert set(smiles_by_row.values()) == {"c1ccccc1"}


@pytest.mark.parametrize("correct_text", ["[C@H](N)", "[C@H](F)"], ids=["probes", "sample"])
def test_stereo_mismatch_reruns_the_job_with_rdkit(small_thresholds, monkeypatch, caplog, correct_text):
    def invert_centres(molblocks):
        wrong_text = correct_text.replace("@", "@@")
        return {row: smiles.replace(correct_text, wrong_text) for row, smiles in convert_molblocks(molblocks).items()}

    monkeypatch.setattr(molblock_converter, "convert_molblocks", invert_centres)
    molblocks = [create_molblock("CCO")] * 10 + [create_molblock("C[C@H](F)O")]
    smiles_by_row, _ = retry_without_kernel(lambda: describe_molblocks(molblocks, Fingerprint()))
    assert smiles_by_row[10] == "C[C@H](F)O"
    assert "molfile kernel differs from the installed RDKit" in caplog.text
