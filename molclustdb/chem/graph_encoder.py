"""Compute the codes of `kernels.graph_codes` with RDKit, for structures that the SMILES kernel declines."""

from rdkit import Chem

from molclustdb.chem.parsing import parse_smiles
from molclustdb.chem.substructure_query import get_target_smiles
from molclustdb.kernels import graph_codes as codes

# The atom codes, and the (first atom, second atom, bond code) of each bond.
CodedGraph = tuple[list[int], list[tuple[int, int, int]]]


def encode_structure(smiles: str, as_drawn: bool) -> CodedGraph | None:
    """Return the graph that a query is matched against, or None if the codes cannot represent it."""
    molecule = parse_smiles(get_target_smiles(smiles, as_drawn))
    if molecule.GetNumAtoms() > codes.MAX_GRAPH_ATOMS:
        return None
    rings = molecule.GetRingInfo()
    ring_bond_counts = [0] * molecule.GetNumAtoms()
    bonds = []
    for index in range(molecule.GetNumBonds()):
        bond = molecule.GetBondWithIdx(index)
        if bond.GetBondType() == Chem.BondType.UNSPECIFIED:  # it matches every bond of a molecule query
            return None
        first, second, is_ring_bond = bond.GetBeginAtomIdx(), bond.GetEndAtomIdx(), rings.NumBondRings(index) > 0
        ring_bond_counts[first] += is_ring_bond
        ring_bond_counts[second] += is_ring_bond
        bonds.append((first, second, 2 * min(int(bond.GetBondType()), codes.OTHER_BOND_TYPE) + is_ring_bond))
    atom_codes = []
    for index, ring_bond_count in enumerate(ring_bond_counts):
        atom = molecule.GetAtomWithIdx(index)
        code = 0
        for (shift, width), value in (
            (codes.ELEMENT_FIELD, atom.GetAtomicNum()),
            (codes.AROMATIC_FIELD, atom.GetIsAromatic()),
            (codes.CHARGE_FIELD, atom.GetFormalCharge() + codes.CHARGE_OFFSET),
            (codes.IMPLICIT_HYDROGEN_FIELD, atom.GetTotalNumHs()),
            (codes.TOTAL_HYDROGEN_FIELD, atom.GetTotalNumHs(True)),
            (codes.DEGREE_FIELD, atom.GetDegree()),
            (codes.TOTAL_DEGREE_FIELD, atom.GetTotalDegree()),
            (codes.VALENCE_FIELD, atom.GetTotalValence()),
            (codes.RING_COUNT_FIELD, rings.NumAtomRings(index)),
            (codes.MIN_RING_SIZE_FIELD, rings.MinAtomRingSize(index)),
            (codes.RING_BOND_FIELD, ring_bond_count),
            (codes.ISOTOPE_FIELD, atom.GetIsotope()),
            (codes.RADICAL_FIELD, atom.GetNumRadicalElectrons()),
        ):
            if value >> width:
                return None
            code |= value << shift
        atom_codes.append(code)
    return atom_codes, bonds
