"""The skeleton hash that `chem/skeleton_hash.py` defines, on molecular graphs. The two must give equal values."""

import numpy as np
from numpy.typing import NDArray

from molclustdb.kernels.compiler import inline, int64, kernel
from molclustdb.kernels.molecular_graphs import BEGIN, ELEMENT, END, HYDROGEN_COUNT, Int8Array, Int32Array
from molclustdb.kernels.rows import IntArray


@inline
def _mix_bits(value: int, multiplier: int) -> int:
    product = value * multiplier
    return product ^ (product >> 32)


@kernel
def hash_skeletons(
    atoms: Int8Array,
    bonds: Int8Array,
    offsets: IntArray,
    atom_counts: Int32Array,
    bond_counts: Int32Array,
    round_count: int,
    multiplier: int,
    labels: IntArray,
    hashes: NDArray[np.uint32],
) -> None:
    """Write into `hashes`, (n,) uint32, the hash of the fragment that has the first `atom_counts` atoms of each graph.

    `labels` is (2, MAX_ATOMS) int64 scratch space. The parser accepts no metal and no hydrogen atom in a parent.
    """
    for row in range(len(hashes)):
        start, atom_count = offsets[row], int64(atom_counts[row])
        total = int64(0)
        for atom in range(atom_count):
            labels[0, atom] = _mix_bits(int64(atoms[start + atom, ELEMENT]) + 1, multiplier)
            total += atoms[start + atom, HYDROGEN_COUNT]
        for _ in range(round_count):
            for atom in range(atom_count):
                labels[1, atom] = labels[0, atom] * multiplier
            for bond in range(start, start + bond_counts[row]):
                begin, end = bonds[bond, BEGIN], bonds[bond, END]
                if begin < atom_count:
                    labels[1, begin] += labels[0, end]
                    labels[1, end] += labels[0, begin]
            for atom in range(atom_count):
                labels[0, atom] = _mix_bits(labels[1, atom], multiplier)
        for atom in range(atom_count):
            total += labels[0, atom]
        hashes[row] = max(((total * multiplier) >> 32) & 0xFFFFFFFF, 1)
