"""The definition of identity: the keys that two structures share if they match at a level."""

import re

from rdkit import Chem
from rdkit.Chem import rdinchi, rdMolHash

from molclustdb.chem.parsing import parse_smiles, write_smiles
from molclustdb.chem.standardisation import find_parent, is_plain_smiles

# The number of a wildcard is kept, because it distinguishes attachment points.
_ATOM_MAP_NUMBER = re.compile(r"(?<!\*):\d+\]")
# Stereo groups, atropisomers and non-tetrahedral centres, none of which a standard InChI records.
_has_extended_stereo = re.compile(r"\||@(?:SP|TB|OH)").search
_CIS_LABELS = (Chem.BondStereo.STEREOZ, Chem.BondStereo.STEREOCIS)
_TRANS_LABELS = (Chem.BondStereo.STEREOE, Chem.BondStereo.STEREOTRANS)
_CARBON = 6


def compute_identity_keys(smiles: str, max_level: int) -> list[tuple[int, str]]:
    """Return the `(level, text)` keys of `smiles` up to `max_level`, which is an index into `IDENTITY_LEVELS`.

    Two structures match at a level if they share one of its keys. The keys are in ascending order of level.
    """
    molecule = parse_smiles(_ATOM_MAP_NUMBER.sub("]", smiles))
    canonical_smiles = write_smiles(molecule)
    parent_smiles = None if is_plain_smiles(smiles) else find_parent(molecule).smiles
    parent = molecule
    if parent_smiles:
        # Parse again, because neutralisation can remove a stereocentre, such as a protonated amine.
        parent = parse_smiles(parent_smiles)
        parent_smiles = write_smiles(parent)
    keys = [(0, canonical_smiles), (1, parent_smiles or canonical_smiles)]
    if max_level <= 1:
        return keys[: max_level + 1]
    parent_smiles = parent_smiles or canonical_smiles
    texts = _compute_tautomer_texts(parent, parent_smiles)
    keys += [(2, text) for text in texts]
    if max_level == 2:
        return keys
    if any(character in parent_smiles for character in "@/\\|"):
        parent = _remove_stereochemistry(parent)
        texts = _compute_tautomer_texts(parent, write_smiles(parent))
    return keys + [(3, text) for text in texts]


def _compute_tautomer_texts(parent: Chem.Mol, smiles: str) -> list[str]:
    """Return the heteroatom tautomer hash of `parent`, whose SMILES is `smiles`, and its standard InChI if usable."""
    has_extended_stereo = bool(_has_extended_stereo(smiles))
    labelled = _label_double_bonds(parent) if "/" in smiles or "\\" in smiles else parent
    skipped_fields = Chem.CXSmilesFields.CX_ALL ^ (
        Chem.CXSmilesFields.CX_ENHANCEDSTEREO | Chem.CXSmilesFields.CX_BOND_ATROPISOMER
    )
    texts = [rdMolHash.MolHash(labelled, rdMolHash.HashFunction.HetAtomTautomer, has_extended_stereo, skipped_fields)]
    if not has_extended_stereo:
        texts.append(rdinchi.MolToInchi(parent, "")[0])  # empty for a wildcard, or for over 1,023 atoms
    return list(filter(None, texts))


def _remove_stereochemistry(molecule: Chem.Mol) -> Chem.Mol:
    flattened = Chem.Mol(molecule)
    Chem.RemoveStereochemistry(flattened)
    for bond in flattened.GetBonds():  # RDKit leaves atropisomers
        bond.SetStereo(Chem.BondStereo.STEREONONE)
        bond.SetBondDir(Chem.BondDir.NONE)
    return Chem.RemoveHs(flattened)


def _label_double_bonds(molecule: Chem.Mol) -> Chem.Mol:
    """Return a copy whose atom map numbers record the geometry of its double bonds, which the tautomer hash drops.

    E and Z would not do, because moving a hydrogen can change the CIP priorities. The geometry refers instead to the
    neighbours that rank highest in a graph that all tautomers share.
    """
    ranks = _rank_atoms_without_bond_orders(molecule)
    labelled = Chem.Mol(molecule)
    for bond in labelled.GetBonds():
        if bond.GetStereo() not in (*_CIS_LABELS, *_TRANS_LABELS):
            continue
        is_cis = bond.GetStereo() in _CIS_LABELS
        end_atoms = bond.GetBeginAtom(), bond.GetEndAtom()
        for atom, reference_index in zip(end_atoms, bond.GetStereoAtoms(), strict=True):
            substituents = {neighbour.GetIdx() for neighbour in atom.GetNeighbors()}
            substituents.remove(bond.GetOtherAtomIdx(atom.GetIdx()))
            is_cis ^= any(ranks[index] > ranks[reference_index] for index in substituents)
        for atom in end_atoms:
            atom.SetAtomMapNum(1 if is_cis else 2)
    return labelled


def _rank_atoms_without_bond_orders(molecule: Chem.Mol) -> list[int]:
    """Return canonical ranks that ignore bond orders, charges and the hydrogens of heteroatoms. Ties are kept."""
    graph = Chem.Mol(molecule)
    for atom in graph.GetAtoms():
        atom.SetNumExplicitHs(atom.GetTotalNumHs() if atom.GetAtomicNum() == _CARBON else 0)
        atom.SetNoImplicit(True)
        atom.SetFormalCharge(0)
        atom.SetIsAromatic(False)
    for bond in graph.GetBonds():
        bond.SetBondType(Chem.BondType.SINGLE)
        bond.SetIsAromatic(False)
        bond.SetStereo(Chem.BondStereo.STEREONONE)
    graph.UpdatePropertyCache(strict=False)
    return list(Chem.CanonicalRankAtoms(graph, breakTies=False, includeChirality=False))
