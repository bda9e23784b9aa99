"""The levels of identity, and the skeleton hash that all matching structures must share."""

import random
from collections import defaultdict
from pathlib import Path

import numpy as np
import pytest
from rdkit import Chem, RDConfig, rdBase
from rdkit.Chem.MolStandardize import rdMolStandardize

from molclustdb.chem.fingerprints import describe_structure
from molclustdb.chem.identity import compute_identity_keys
from molclustdb.chem.kernel_fingerprints import fingerprint_with_kernel
from molclustdb.config.fingerprints import Fingerprint
from molclustdb.config.identity import IDENTITY_LEVELS
from molclustdb.errors import InputError

NCI_SMILES = [line.split()[0] for line in Path(RDConfig.RDDataDir, "NCI", "first_5K.smi").read_text().splitlines()]
BIARYL = "Cc1cccc(Cl)c1-c1c(C)cccc1Br"


def compute_hash(smiles):
    return describe_structure(smiles, "smiles", Fingerprint())[-1]


@pytest.mark.parametrize(
    ("first", "second", "expected_level"),
    [
        ("OC(=O)c1ccccc1", "C1=CC=C(C=C1)C(O)=O", "structure"),
        ("[H]OC([H])([H])C", "CCO", "structure"),
        ("[CH3:1][CH2:2]O", "CCO", "structure"),
        ("*c1ccccn1", "n1ccccc1*", "structure"),
        ("C[C@H](N)CO |&1:1|", "C[C@@H](N)CO |&1:1|", "structure"),
        ("CC(=O)O[Na]", "CC(=O)O", "parent"),
        ("C[NH3+].[Cl-]", "CN", "parent"),
        ("CS(C)=O", "C[S+](C)[O-]", "parent"),
        ("C[N@H+](CC)CCC", "CN(CC)CCC", "parent"),
        ("[Na+].[Cl-]", "[Na]Cl", "parent"),
        ("C[C@H](N)CO |&1:1|", "Cl.C[C@@H](N)CO |&2:2|", "parent"),
        ("Oc1ccccn1", "O=c1cccc[nH]1", "tautomer"),
        ("Cc1cnc[nH]1", "Cl.Cc1c[nH]cn1", "tautomer"),
        ("*c1cccc(O)n1", "*c1cccc(=O)[nH]1", "tautomer"),  # a wildcard has no InChI
        ("*/C=C/c1cc(O)ccn1", "O=c1cc[nH]c(c1)/C=C/*", "tautomer"),
        # The tautomers rank the two rings differently by CIP priority, so that one is E and the other Z.
        ("*/C=C(/c1nc(C)c[nH]1)c1nc(C)cn1C", "*/C=C(/c1[nH]c(C)cn1)c1nc(C)cn1C", "tautomer"),
        ("C[C@H](N)c1cccc(O)n1 |&1:1|", "C[C@@H](N)c1cccc(=O)[nH]1 |&1:1|", "tautomer"),
        ("CC(=O)O[Cu]OC(C)=O", "CC(=O)[O-].CC(=O)[O-].[Cu+2]", "tautomer"),  # InChI disconnects metals
        ("CC(=O)O[Hg]c1ccccc1", "CC(=O)[O-].[Hg+]c1ccccc1", "tautomer"),
        ("[H][H]", "[HH]", "tautomer"),
        ("C[C@H](N)C(=O)O", "C[C@@H](N)C(=O)[O-].[Na+]", "stereoisomer"),
        ("C[C@H](N)CO", "CC(N)CO", "stereoisomer"),
        ("C[C@H](N)CO |&1:1|", "C[C@H](N)CO", "stereoisomer"),
        ("C[C@H](N)CO |&1:1|", "C[C@H](N)CO |o1:1|", "stereoisomer"),
        ("C/C=C/c1ccccc1", "C/C=C\\c1ccccc1", "stereoisomer"),
        ("C/C=C\\c1cc(O)ccn1", "C/C=C/c1cc(=O)cc[nH]1", "stereoisomer"),
        ("C/C(CC)=N/O", "C/C(CC)=N\\O", "stereoisomer"),
        ("C1CCC=CCCC1", "C1CCC/C=C/CC1", "stereoisomer"),
        ("C[C@H]1CC[C@@H](O)CC1", "C[C@H]1CC[C@H](O)CC1", "stereoisomer"),
        ("Cl[Pt@SP1](Cl)([NH3])[NH3]", "Cl[Pt@SP2](Cl)([NH3])[NH3]", "stereoisomer"),
        (f"{BIARYL} |wU:8.9|", f"{BIARYL} |wD:8.9|", "stereoisomer"),
        ("O=C(c1ccccc1)N1CCCCC1", "O=C(c1ccccc1)N1CCCCCC1", None),
        ("CC(=O)CC", "CC(O)=CC", None),
        ("C=CCC", "CC=CC", None),
        ("[2H]C([2H])([2H])O", "CO", None),
        ("[*:1]CC(C)[*:2]", "[*:2]CC(C)[*:1]", None),
    ],
)
def test_pair_has_the_expected_level_and_one_hash(first, second, expected_level):
    for max_level in range(len(IDENTITY_LEVELS)):
        shared_keys = set(compute_identity_keys(first, max_level)) & set(compute_identity_keys(second, max_level))
        level = IDENTITY_LEVELS[min(shared_keys)[0]] if shared_keys else None
        assert level == (expected_level if expected_level in IDENTITY_LEVELS[: max_level + 1] else None)
    assert expected_level is None or compute_hash(first) == compute_hash(second)


def test_structures_that_share_any_key_share_the_hash():
    """The variants are respellings, tautomers and InChI round trips, which disconnect the metals."""
    enumerator = rdMolStandardize.TautomerEnumerator()
    enumerator.SetMaxTautomers(3)
    with rdBase.BlockLogs():
        molecules = list(filter(None, map(Chem.MolFromSmiles, random.Random(0).sample(NCI_SMILES, 120))))
        molecules += list(filter(None, (Chem.MolFromSmiles(text) for text in NCI_SMILES if "[Cu" in text)))[:20]
        hashes_by_key, variants_by_key = defaultdict(set), defaultdict(set)
        for molecule in molecules:
            variants = [molecule, *enumerator.Enumerate(molecule), Chem.MolFromInchi(Chem.MolToInchi(molecule))]
            for variant in filter(None, variants):
                (smiles,) = Chem.MolToRandomSmilesVect(variant, 1, randomSeed=1)
                try:
                    skeleton_hash = compute_hash(smiles)
                except InputError:
                    continue
                for key in compute_identity_keys(smiles, 3):
                    hashes_by_key[key].add(skeleton_hash)
                    variants_by_key[key].add(Chem.MolToSmiles(variant))
    assert sum(len(variants) > 1 for variants in variants_by_key.values()) > 50
    assert {key for key, hashes in hashes_by_key.items() if len(hashes) > 1} == set()
    assert len(set.union(*hashes_by_key.values())) >= 0.95 * len(molecules)


@pytest.mark.parametrize("as_drawn", [False, True])
def test_kernel_hash_equals_rdkit_hash(as_drawn):
    smiles = [*NCI_SMILES[:150], *(f"Cl.{text}.OC(=O)C(F)(F)F" for text in NCI_SMILES[150:250])]
    batch, is_complete = fingerprint_with_kernel(smiles, Fingerprint(as_drawn=as_drawn), describe=True)
    rows = np.flatnonzero(is_complete)
    assert (rows >= 150).sum() > 50
    assert batch.skeleton_hashes[rows].tolist() == [compute_hash(smiles[row]) for row in rows]


def test_hash_is_stable_because_it_is_stored():
    assert compute_hash("CC(=O)Oc1ccccc1C(=O)O") == 2726620593
