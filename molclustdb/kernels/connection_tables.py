"""The array layout of a molfile's connection table, in which hydrogens may be atoms and bonds are not aromatic."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from molclustdb.kernels.compiler import inline
from molclustdb.kernels.molecular_graphs import DOUBLE, MAX_DEGREE, SINGLE, TRIPLE
from molclustdb.kernels.rows import IntArray

MAX_TABLE_ROWS = 255
MIN_BOND_LENGTH = 0.1  # RDKit has special cases for shorter bonds
HYDROGEN = 1

# Columns of `atoms`. DEGREE and VALENCE include the bonds to hydrogen atoms, but not implicit hydrogens.
# HYDROGEN_COUNT includes both kinds. DECLARED_VALENCE is the file's valence field, or NO_VALENCE.
ELEMENT, CHARGE, DECLARED_VALENCE, DEGREE, VALENCE, HYDROGEN_ATOM_COUNT, HYDROGEN_COUNT = range(7)
# CHIRALITY is 1 for `@`, -1 for `@@` and else 0, for the neighbours in bond order and an implicit hydrogen last.
# STEREO_BOND is the index of the atom's cis or trans double bond, or NO_BOND.
CHIRALITY, STEREO_BOND = 7, 8
FIRST_BOND = 9  # the first of DEGREE bond indices
ATOM_FIELD_COUNT = FIRST_BOND + MAX_DEGREE
NO_VALENCE = NO_BOND = -1

# Columns of `bonds`. STYLE is one of the four values below. A wedge has its narrow end at BEGIN.
BEGIN, END, ORDER, STYLE = range(4)
BOND_FIELD_COUNT = 4
PLAIN, WEDGE_UP, WEDGE_DOWN, CROSSED = 0, 1, -1, 2

SCRATCH_ROWS = 7


class ConnectionTable(NamedTuple):
    """The arrays for one molblock at a time."""

    atoms: IntArray  # (MAX_TABLE_ROWS, ATOM_FIELD_COUNT)
    bonds: IntArray  # (MAX_TABLE_ROWS, BOND_FIELD_COUNT)
    coordinates: NDArray[np.float64]  # (MAX_TABLE_ROWS, 2)
    scratch: IntArray  # (SCRATCH_ROWS, MAX_TABLE_ROWS); no value outlives the step that writes it


def create_connection_table() -> ConnectionTable:
    return ConnectionTable(
        np.zeros((MAX_TABLE_ROWS, ATOM_FIELD_COUNT), np.int64),
        np.zeros((MAX_TABLE_ROWS, BOND_FIELD_COUNT), np.int64),
        np.zeros((MAX_TABLE_ROWS, 2)),
        np.zeros((SCRATCH_ROWS, MAX_TABLE_ROWS), np.int64),
    )


@inline
def get_neighbour(table: ConnectionTable, atom: int, slot: int) -> int:
    """Return the other atom of the bond in column FIRST_BOND + `slot` of `atom`."""
    bond = table.atoms[atom, FIRST_BOND + slot]
    return table.bonds[bond, BEGIN] + table.bonds[bond, END] - atom


@inline
def get_bond_vector(table: ConnectionTable, begin: int, end: int) -> tuple[float, float]:
    coordinates = table.coordinates
    return coordinates[end, 0] - coordinates[begin, 0], coordinates[end, 1] - coordinates[begin, 1]


@inline
def link_bonds(table: ConnectionTable, atom_count: int, bond_count: int) -> bool:
    """Fill DEGREE, VALENCE, HYDROGEN_ATOM_COUNT and the bond indices of each atom. Return False to decline."""
    atoms, bonds = table.atoms, table.bonds
    for atom in range(atom_count):
        atoms[atom, DEGREE] = atoms[atom, VALENCE] = atoms[atom, HYDROGEN_ATOM_COUNT] = 0
    for bond in range(bond_count):
        begin, end, order, style = bonds[bond, BEGIN], bonds[bond, END], bonds[bond, ORDER], bonds[bond, STYLE]
        if not (0 <= begin < atom_count and 0 <= end < atom_count and SINGLE <= order <= TRIPLE):
            return False
        if style != PLAIN and order != (DOUBLE if style == CROSSED else SINGLE):
            return False
        x, y = get_bond_vector(table, begin, end)
        if x * x + y * y < MIN_BOND_LENGTH**2:
            return False
        for slot in range(atoms[begin, DEGREE]):
            if get_neighbour(table, begin, slot) == end:
                return False
        for atom, neighbour in (begin, end), (end, begin):
            if atoms[atom, DEGREE] == MAX_DEGREE:
                return False
            atoms[atom, FIRST_BOND + atoms[atom, DEGREE]] = bond
            atoms[atom, DEGREE] += 1
            atoms[atom, VALENCE] += order
            atoms[atom, HYDROGEN_ATOM_COUNT] += atoms[neighbour, ELEMENT] == HYDROGEN
    return True
