"""The array layout of molecular graphs, which the SMILES parser writes and the Morgan hash reads.

A graph is a slice of an `atoms` matrix, (atom_count, ATOM_FIELD_COUNT) int8, and a slice of a `bonds` matrix,
(bond_count, BOND_FIELD_COUNT) int8. Atoms are in SMILES order, and hydrogens are implicit. Each value is the one that
RDKit gives after sanitisation.
"""

import numpy as np
from numpy.typing import NDArray

Bytes = NDArray[np.uint8]
Int8Array = NDArray[np.int8]
Int32Array = NDArray[np.int32]

MAX_ATOMS = 127
MAX_BONDS = 128  # a Morgan environment is a set of bonds in two 64-bit words
MAX_DEGREE = 6

# Columns of `atoms`. DEGREE counts neighbours without hydrogens, and VALENCE is the total valence with them.
# RING_COUNT and MIN_RING_SIZE refer to RDKit's symmetrised smallest set of smallest rings, and are 0 in a chain.
ELEMENT, CHARGE, HYDROGEN_COUNT, DEGREE, VALENCE, IS_AROMATIC, RING_COUNT, MIN_RING_SIZE = range(8)
ATOM_FIELD_COUNT = 8

# Columns of `bonds`. BEGIN and END are atom indices within the graph.
BEGIN, END, BOND_TYPE, IS_RING_BOND = range(4)
BOND_FIELD_COUNT = 4

# Values of RDKit's `BondType`.
SINGLE, DOUBLE, TRIPLE, AROMATIC = 1, 2, 3, 12

CARBON, NITROGEN, OXYGEN, PHOSPHORUS, SULFUR, SELENIUM = 6, 7, 8, 15, 16, 34
ELEMENT_COUNT = 128
