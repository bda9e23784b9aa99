"""Hydrogen counts and valences of a parsed fragment, for the common atom types. All others are declined."""

from molclustdb.kernels.compiler import inline
from molclustdb.kernels.molecular_graphs import (
    AROMATIC,
    BEGIN,
    BOND_TYPE,
    CARBON,
    CHARGE,
    DEGREE,
    ELEMENT,
    END,
    HYDROGEN_COUNT,
    IS_AROMATIC,
    IS_RING_BOND,
    MAX_DEGREE,
    MIN_RING_SIZE,
    NITROGEN,
    OXYGEN,
    PHOSPHORUS,
    RING_COUNT,
    SELENIUM,
    SINGLE,
    SULFUR,
    VALENCE,
    Int8Array,
)
from molclustdb.kernels.smiles_syntax import IMPLICIT_HYDROGENS

MAX_VALENCE = 6


@inline
def _type_aromatic_atom(atom: Int8Array) -> bool:
    """Set the hydrogens and valence of an atom written in lower case. VALENCE holds its bonds, aromatic ones as 1."""
    element, charge, degree = atom[ELEMENT], atom[CHARGE], atom[DEGREE]
    double_bond_count = atom[VALENCE] - degree
    if atom[HYDROGEN_COUNT] == IMPLICIT_HYDROGENS:
        atom[HYDROGEN_COUNT] = element == CARBON and degree == 2
    connection_count = degree + atom[HYDROGEN_COUNT]
    if element == CARBON:
        atom[VALENCE] = 4
        return charge == 0 and connection_count == 3 and double_bond_count <= 1
    if element == NITROGEN:
        atom[VALENCE] = 3 + charge
        return double_bond_count == 0 and 2 + (charge > 0) <= connection_count <= 3 - (charge < 0)
    atom[VALENCE] = 2 + charge
    is_chalcogen = (element == OXYGEN) | (element == SULFUR) | (element == SELENIUM)
    return is_chalcogen and double_bond_count == 0 and connection_count == 2 and charge >= 0


@inline
def type_atoms(atoms: Int8Array, bonds: Int8Array, implicit_hydrogens: Int8Array) -> bool:
    """Set DEGREE, HYDROGEN_COUNT and VALENCE of each atom, and clear its ring fields. Return False to decline.

    `implicit_hydrogens` is (ELEMENT_COUNT, 3, MAX_VALENCE + 1) int8: RDKit's count by element, charge + 1 and explicit
    valence, or -1 where RDKit rejects or rewrites the atom.
    """
    for index in range(len(atoms)):
        atoms[index, DEGREE] = atoms[index, VALENCE] = atoms[index, RING_COUNT] = atoms[index, MIN_RING_SIZE] = 0
    for index in range(len(bonds)):
        is_aromatic = bonds[index, BOND_TYPE] == AROMATIC
        order = SINGLE if is_aromatic else bonds[index, BOND_TYPE]
        if not bonds[index, IS_RING_BOND]:
            bonds[index, BOND_TYPE], is_aromatic = order, False
        for atom_index in bonds[index, BEGIN], bonds[index, END]:
            if atoms[atom_index, DEGREE] == MAX_DEGREE:
                return False
            atoms[atom_index, DEGREE] += 1
            atoms[atom_index, VALENCE] += order
            atoms[atom_index, RING_COUNT] += is_aromatic  # counts aromatic bonds until the next loop
    for index in range(len(atoms)):
        atom = atoms[index]
        aromatic_bond_count, atom[RING_COUNT] = atom[RING_COUNT], 0
        if not -1 <= atom[CHARGE] <= 1:
            return False
        if atom[IS_AROMATIC]:
            if aromatic_bond_count < 2 or not _type_aromatic_atom(atom):
                return False
            continue
        valence = atom[VALENCE] + max(atom[HYDROGEN_COUNT], 0)
        # RDKit separates the charges of a phosphorus with two double bonds.
        if valence > MAX_VALENCE or (atom[ELEMENT] == PHOSPHORUS and atom[VALENCE] > atom[DEGREE] + 1):
            return False
        missing_count = implicit_hydrogens[atom[ELEMENT], atom[CHARGE] + 1, valence]
        if missing_count < 0 or (missing_count and atom[HYDROGEN_COUNT] != IMPLICIT_HYDROGENS):
            return False  # a valence error, or a radical
        atom[HYDROGEN_COUNT], atom[VALENCE] = max(atom[HYDROGEN_COUNT], missing_count), valence + missing_count
    return True
