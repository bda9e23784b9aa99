"""The SMILES kernel against the RDKit path: graphs, bits, parents and flags."""

import csv
import gzip
import random
import subprocess
import sys
from itertools import islice
from pathlib import Path

import pytest
from rdkit import RDConfig

from molclustdb.chem import graph_parser, salts
from molclustdb.chem.fingerprints import PROBE_SMILES
from molclustdb.config.fingerprints import Fingerprint
from tests.support.smiles_variants import find_kernel_differences, mutate_smiles, parse_texts, respell_smiles

FINGERPRINTS = [Fingerprint(), Fingerprint("ecfp6", 1021, as_drawn=True), Fingerprint("ecfp6", 4096)]

SUPPORTED_SMILES = [
    "C",
    "C=O",
    "CC(=O)Oc1ccccc1C(=O)O",
    "CN1C=NC2=C1C(=O)N(C)C(=O)N2C",
    "c1ccc2cccc-2cc1",
    "C12C3C4C1C5C2C3C45",
    "C%10CC%10/C=C\\[C@@H](F)[Si](C)(C)C",
    "[O-][N+](=O)c1cc[n+]([O-])cc1CN=[N+]=[N-]",
    "c1ccccc1C[N+](C)(C)C",
    "[NH3+]CC(=O)[O-]",
    "c1cc[nH+]cc1C[NH2+]C",
    "[NH3+]Cc1nnn[n-]1",
    "C[S+]([O-])c1ccccc1",
    "Cl.NCCc1ccccc1Br",
    "[Na+].[O-]C(=O)CCc1ccccc1Br.O",
    "CN(C)CCCc1ccccc1Br.OC(=O)/C=C\\C(=O)O",
]
DECLINED_SMILES = [
    *("", ".", "C.", "C..C", "C()", "C((C))", "C(C", "C)", "C1CC", "C11", "C1C1", "C12CC12", "C=", "C==C", "C=1CC#1"),
    *("C%", "C%1", "[", "[C", "[C]", "[CH5]", "[Na]", "[13C]", "[CH3:1]C", "[H]C", "*C", "C C", "C\0", "Cé", "C:C"),
    *("cc", "c1cccc1", "c1ccc1", "c1cc[n]c1", "OCCN1CcN(C)CC1", "C(C)(C)(C)(C)C", "CN(=O)=O", "OCl(=O)=O", "C1.C1"),
    *("NCCc1ccccc1Br.[Fe+2]", "NCCc1ccccc1Br.NCCc1ccccc1", "Cl.Cc1ccc(cc1)S(=O)(=O)O"),
    *("C" * 128, "C" + "(C" * 200 + ")" * 200, "(" * 100_000, "C" + "(C)" * 120, "C" + "." * 900),
]


@pytest.fixture(scope="module")
def nci_smiles():
    lines = Path(RDConfig.RDDataDir, "NCI", "first_5K.smi").read_text().splitlines()
    return [line.split()[0] for line in lines[::6]]


@pytest.mark.parametrize("fingerprint", FINGERPRINTS, ids=str)
def test_supported_smiles_equal_rdkit(fingerprint):
    assert find_kernel_differences(SUPPORTED_SMILES, fingerprint, compare_graphs=True) == ([], len(SUPPORTED_SMILES))


def test_invalid_and_unsupported_smiles_are_declined():
    is_parsed = parse_texts(DECLINED_SMILES).is_parsed
    assert [smiles for smiles, parsed in zip(DECLINED_SMILES, is_parsed, strict=True) if parsed] == []


def test_probes_and_pairs_of_listed_fragments_equal_rdkit():
    generator, listed = random.Random(0), salts.get_listed_smiles()
    pairs = [f"{fragment}.{generator.choice(listed)}" for fragment in listed]
    drug_salts = [f"{fragment}.CN(C)CCCN1c2ccccc2CCc2ccc(Cl)cc21" for fragment in listed]
    differences, parsed_count = find_kernel_differences([*PROBE_SMILES, *listed, *pairs, *drug_salts])
    assert differences == []
    assert parsed_count > 1.5 * len(listed)


@pytest.mark.parametrize("fingerprint", FINGERPRINTS, ids=str)
def test_respelt_and_mutated_smiles_equal_rdkit(nci_smiles, fingerprint):
    generator = random.Random(fingerprint.bits)
    respelt = [respell_smiles(smiles, generator) for smiles in nci_smiles]
    differences, parsed_count = find_kernel_differences(respelt, fingerprint, compare_graphs=True)
    assert differences == []
    assert parsed_count > 0.9 * len(respelt)
    mutated = [mutate_smiles(generator.choice(respelt + SUPPORTED_SMILES), generator) for _ in range(5000)]
    differences, parsed_count = find_kernel_differences(mutated, fingerprint)
    assert differences == []
    assert parsed_count > 400


def test_shared_sets_equal_rdkit(shared):
    with gzip.open(shared / "diverse200k.smi.gz", "rt") as lines:
        smiles = [line.split()[0] for line in islice(lines, 2000)]
    with gzip.open(shared / "hiv.csv.gz", "rt") as lines:
        smiles += [row["smiles"] for row in islice(csv.DictReader(lines), 0, None, 20)]
    differences, parsed_count = find_kernel_differences(smiles)
    assert differences == []
    assert parsed_count > 0.95 * len(smiles)


def test_full_cache_declines_and_is_replaced(nci_smiles, monkeypatch):
    monkeypatch.setattr(graph_parser, "CACHE_SLOT_COUNT", 16)
    monkeypatch.setattr(graph_parser, "_thread_local", type(graph_parser._thread_local)())
    differences, parsed_count = find_kernel_differences(nci_smiles)
    assert differences == []
    assert 0 < parsed_count < 0.8 * len(nci_smiles)
    assert parse_texts(["c1ccc2cccc-2cc1"]).is_parsed.all()


def test_no_access_is_out_of_bounds():
    command = [sys.executable, "-m", "tests.fuzz_smiles", "--seeded", "5000"]
    result = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
