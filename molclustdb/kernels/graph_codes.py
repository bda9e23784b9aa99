"""The integer codes of atoms and bonds in the graphs that a substructure search reads. This module loads no numba.

An atom code packs every value that a query atom can test into one int64. A bond code is twice RDKit's `BondType`, plus
1 for a ring bond. An edge is one direction of a bond: the index of its target atom, followed by the bond code.
"""

# The (shift, width) in bits of each field of an atom code. CHARGE_FIELD holds the charge plus CHARGE_OFFSET.
ELEMENT_FIELD = (0, 7)
AROMATIC_FIELD = (7, 1)
CHARGE_FIELD = (8, 4)
IMPLICIT_HYDROGEN_FIELD = (12, 3)
TOTAL_HYDROGEN_FIELD = (15, 4)  # also counts neighbours that are hydrogen atoms
DEGREE_FIELD = (19, 4)
TOTAL_DEGREE_FIELD = (23, 5)  # the degree plus the implicit hydrogens
VALENCE_FIELD = (28, 4)
RING_COUNT_FIELD = (32, 6)
MIN_RING_SIZE_FIELD = (38, 8)
RING_BOND_FIELD = (46, 4)
ISOTOPE_FIELD = (50, 9)
RADICAL_FIELD = (59, 3)
CHARGE_OFFSET = 7

BOND_CODE_BITS = 5
BOND_CODE_COUNT = 1 << BOND_CODE_BITS
OTHER_BOND_TYPE = 15  # stands for every `BondType` from this value up, such as dative bonds
MAX_GRAPH_ATOMS = 1 << (16 - BOND_CODE_BITS)
MAX_ATOM_TYPES = 1 << 16

# Columns of a bond matrix, (bond_count, 3) int16. The atom indices are relative to the molecule.
FIRST_ATOM, SECOND_ATOM, BOND_CODE = range(3)
