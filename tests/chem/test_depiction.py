"""Common substructures, compared with RDKit's FindMCS, and the alignment and content of drawings."""

import math
import random
from xml.etree import ElementTree

import numpy as np
import pytest
from rdkit import Chem
from rdkit.Chem import rdFMCS

from molclustdb.chem import depiction
from molclustdb.chem.common_substructure import find_common_substructure

GEFITINIB = "COc1cc2ncnc(Nc3ccc(F)c(Cl)c3)c2cc1OCCCN1CCOCC1"
ERLOTINIB = "COCCOc1cc2ncnc(Nc3cccc(C#C)c3)c2cc1OCCOC"
CORES = ["c1cc({})ccc1{}", "c1cc({})cnc1{}", "c1ccc2c(c1{})cccc2{}", "C1CC({})CCN1{}", "C({})C{}"]
SUBSTITUENTS = ["C", "CCO", "OC", "C(=O)NC", "C(=O)Nc3ccccc3", "Cc3ccccc3", "CC3CC3", "Cl", "NC(C)=O", "CC(C)C"]


def compute_rdkit_mcs_size(sample):
    """Return the atom count of the MCS of the SMILES in `sample`, or 0 if it is below 3."""
    options = rdFMCS.MCSParameters()
    options.Threshold, options.MaximizeBonds = 0.75, False
    options.BondTyper = rdFMCS.BondCompare.CompareOrderExact
    for comparison in options.AtomCompareParameters, options.BondCompareParameters:
        comparison.RingMatchesRingOnly = comparison.CompleteRingsOnly = True
    atom_count = rdFMCS.FindMCS(list(map(Chem.MolFromSmiles, sample)), options).numAtoms
    return atom_count if atom_count >= 3 else 0


@pytest.mark.parametrize("seed", range(60))
def test_substructure_is_common_and_at_least_as_large_as_rdkit_mcs(seed):
    rng = random.Random(seed)
    cores = rng.sample(CORES, 2)
    substituents = rng.sample(SUBSTITUENTS, 3)
    sample = [
        rng.choice(cores[:1] * 2 + cores).format(*rng.choices(substituents, k=2)) for _ in range(rng.randint(2, 9))
    ]
    smarts, atom_count, timed_out = find_common_substructure(sample)
    assert not timed_out
    assert atom_count >= compute_rdkit_mcs_size(sample)  # with a threshold, FindMCS can miss the maximum
    if atom_count:
        pattern = Chem.MolFromSmarts(smarts)
        assert pattern.GetNumAtoms() == atom_count and len(Chem.GetMolFrags(pattern)) == 1
        match_count = sum(Chem.MolFromSmiles(smiles).HasSubstructMatch(pattern) for smiles in sample)
        assert match_count >= math.ceil(0.75 * len(sample))


def test_bond_between_rings_does_not_match_ring_bond():
    biphenyl, fluorene = "c1ccccc1-c1ccccc1", "c1ccc2c(c1)Cc1ccccc1-2"
    assert find_common_substructure([biphenyl, fluorene])[1] == compute_rdkit_mcs_size([biphenyl, fluorene]) == 6
    assert not Chem.MolFromSmiles(fluorene).HasSubstructMatch(
        Chem.MolFromSmarts(find_common_substructure([biphenyl])[0])
    )


def test_step_limit_sets_timed_out():
    assert find_common_substructure([GEFITINIB, ERLOTINIB])[1:] == (22, False)
    smarts, atom_count, timed_out = find_common_substructure([GEFITINIB, ERLOTINIB], max_step_count=12)
    assert timed_out and 0 < atom_count < 22
    assert Chem.MolFromSmiles(GEFITINIB).HasSubstructMatch(Chem.MolFromSmarts(smarts))


@pytest.mark.parametrize("smarts", ["c1ccccc1Nc1ncnc2ccccc12", "Clc1ccccc1Nc1ncnc2ccccc12", None])
def test_analogues_are_aligned_on_their_core(smarts):
    core = Chem.MolFromSmarts("c1ncnc2ccccc12")
    core_positions = [
        molecule.GetConformer().GetPositions()[list(molecule.GetSubstructMatch(core))]
        for molecule in (
            depiction._depict_unaligned(GEFITINIB),
            depiction._depict_aligned(ERLOTINIB, GEFITINIB, smarts),
        )
    ]
    assert np.allclose(*(positions - positions.mean(axis=0) for positions in core_positions), atol=0.1)


def test_drawing_keeps_atom_labels_and_highlights_only_matches():
    svg = depiction.draw_structure((GEFITINIB, GEFITINIB, "Clc"))
    assert sorted("".join(ElementTree.fromstring(svg).itertext())) == sorted("OOONNNNHFCl")
    assert depiction.HIGHLIGHT_COLOUR in svg
    assert depiction.HIGHLIGHT_COLOUR not in depiction.draw_structure((ERLOTINIB, GEFITINIB, "Clc"))


def test_molecule_is_aligned_on_a_core_that_its_reference_lacks():
    smarts, _, _ = find_common_substructure(["Cc1ccc2ccccc2c1S(=O)(=O)O", "Nc1ccc2ccccc2c1S(=O)(=O)O"])
    assert depiction.HIGHLIGHT_COLOUR in depiction.draw_structure(("Oc1ccc2ccccc2c1S(=O)(=O)O", GEFITINIB, smarts))
