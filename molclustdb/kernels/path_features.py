"""The features of the substructure screen: hashed paths and rings of labelled atoms and bonds, and atom types."""

import numpy as np
from numpy.typing import NDArray

from molclustdb.kernels.compiler import inline, int64, kernel
from molclustdb.kernels.graph_adjacency import HASH_MULTIPLIER, AdjacencyLists, Int64Array
from molclustdb.kernels.graph_codes import BOND_CODE_BITS, BOND_CODE_COUNT

PATH_PLANE_COUNT = 1024
TYPE_PLANE_COUNT = 256  # these follow the path planes; an atom type sets the plane of its index modulo this count
PLANE_COUNT = PATH_PLANE_COUNT + TYPE_PLANE_COUNT
MAX_PATH_BONDS = 5
MAX_PATH_STEPS = 1 << 20  # for one molecule
NO_LABEL = -1

# Rows of the scratch matrix, whose columns are the positions in a path.
_ATOM, _CURSOR, _FORWARD_HASH, _REVERSE_HASH, _POWER = range(5)
PATH_SCRATCH_SHAPE = (5, MAX_PATH_BONDS + 1)
_BASE = 0x100000001B3


@inline
def _get_plane(feature: int) -> int:
    return ((feature ^ (feature >> 29)) * HASH_MULTIPLIER >> 40) & (PATH_PLANE_COUNT - 1)


@inline
def _hash_molecule_paths(
    graphs: AdjacencyLists,
    row: int,
    atom_labels: Int64Array,
    bond_labels: Int64Array,
    max_bonds: int,
    scratch: Int64Array,
    words: Int64Array,
) -> bool:
    """Set bit `row % 64` of `words[plane]` for each path of the molecule `row`. Return False if it has too many."""
    atom_starts, atom_types, edge_starts, edges = graphs
    atom_start, bit, step_count = atom_starts[row], int64(1) << (row & 63), int64(0)
    for root in range(atom_starts[row + 1] - atom_start):
        label = atom_labels[atom_types[atom_start + root]]
        depth = int64(-1 if label == NO_LABEL else 0)
        scratch[_ATOM, 0], scratch[_CURSOR, 0] = root, edge_starts[atom_start + root]
        scratch[_FORWARD_HASH, 0], scratch[_REVERSE_HASH, 0], scratch[_POWER, 0] = label, label, _BASE
        while depth >= 0:
            cursor = scratch[_CURSOR, depth]
            if cursor == edge_starts[atom_start + scratch[_ATOM, depth] + 1]:
                depth -= 1
                continue
            scratch[_CURSOR, depth] = cursor + 1
            step_count += 1
            if step_count > MAX_PATH_STEPS:
                return False
            target = int64(edges[cursor]) >> BOND_CODE_BITS
            bond_label = bond_labels[edges[cursor] & (BOND_CODE_COUNT - 1)]
            label = atom_labels[atom_types[atom_start + target]]
            is_excluded = (label == NO_LABEL) | (bond_label == NO_LABEL) | ((target == root) & (depth < 2))
            for position in range(1, depth):
                is_excluded |= scratch[_ATOM, position] == target
            if is_excluded:
                continue
            power = scratch[_POWER, depth]
            forward_hash = (scratch[_FORWARD_HASH, depth] * _BASE + bond_label) * _BASE + label
            reverse_hash = scratch[_REVERSE_HASH, depth] + (bond_label + label * _BASE) * power
            feature = min(forward_hash, reverse_hash)  # the same from both ends
            if target == root:
                words[_get_plane(~feature)] |= bit
            elif depth < max_bonds:
                words[_get_plane(feature)] |= bit
                depth += 1
                scratch[_ATOM, depth], scratch[_CURSOR, depth] = target, edge_starts[atom_start + target]
                scratch[_FORWARD_HASH, depth], scratch[_REVERSE_HASH, depth] = forward_hash, reverse_hash
                scratch[_POWER, depth] = power * _BASE * _BASE
    return True


@kernel
def hash_features(
    graphs: AdjacencyLists,
    atom_labels: Int64Array,
    bond_labels: Int64Array,
    max_bonds: int,
    scratch: Int64Array,
    words: NDArray[np.int64],
    is_incomplete: NDArray[np.bool_],
) -> None:
    """Add the features of n molecules to `words`, (ceil(n / 64), PLANE_COUNT) int64, which has a bit for each.

    `atom_labels` is indexed by atom type and `bond_labels` by bond code. Paths avoid NO_LABEL and have up to
    `max_bonds` bonds, and rings one more. `is_incomplete`, (n,), is set for a molecule that exceeds MAX_PATH_STEPS.
    """
    for row in range(len(is_incomplete)):
        row_words = words[row >> 6]
        for atom in range(graphs.atom_starts[row], graphs.atom_starts[row + 1]):
            row_words[PATH_PLANE_COUNT + graphs.atom_types[atom] % TYPE_PLANE_COUNT] |= int64(1) << (row & 63)
        if not _hash_molecule_paths(graphs, row, atom_labels, bond_labels, max_bonds, scratch, row_words):
            is_incomplete[row] = True
