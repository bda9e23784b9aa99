"""The skeleton hash: 32 bits that are equal for any two parents that match at some level of identity.

It covers the elements and connectivity of the heavy atoms, and the total number of hydrogens. It omits bond orders,
charges, isotopes, stereochemistry and the positions of hydrogens, and also the bonds to metals, which InChI removes.
`kernels/skeleton_hash.py` computes the same values. After any change, increment `SKELETON_HASH_VERSION` in
`config/identity.py`.
"""

import numpy as np
from numpy.typing import NDArray
from rdkit import Chem

from molclustdb.chem.standardisation import NON_METALS

ROUND_COUNT = 3  # an atom's label depends on the atoms within this many bonds
MULTIPLIER = 0x2545F4914F6CDD1D

_HYDROGEN = 1
_COVALENT_HEAVY_ELEMENTS = frozenset(NON_METALS) - {_HYDROGEN}


def compute_skeleton_hash(parent: Chem.Mol) -> int:
    """Return the hash of the sanitised molecule `parent`, from 1 to 2**32 - 1."""
    elements = list(map(Chem.Atom.GetAtomicNum, map(parent.GetAtomWithIdx, range(parent.GetNumAtoms()))))
    hydrogen_count = parent.GetNumAtoms(onlyExplicit=False) - len(elements) + elements.count(_HYDROGEN)
    # RDKit caches the matrix in the molecule, so `force` is needed for a copy whose bonds were edited.
    weights = Chem.GetAdjacencyMatrix(parent, force=True).astype(np.int64)
    labels = _mix_bits(np.array(elements, np.int64) + 1)
    if not _COVALENT_HEAVY_ELEMENTS.issuperset(elements):
        is_disconnected = [element not in _COVALENT_HEAVY_ELEMENTS for element in elements]
        weights[is_disconnected] = weights[:, is_disconnected] = 0
        labels[np.equal(elements, _HYDROGEN)] = 0  # a label of 0 without neighbours stays 0
    weights.flat[:: len(elements) + 1] = MULTIPLIER
    for _ in range(ROUND_COUNT):
        labels = _mix_bits(weights.dot(labels))
    return max(((sum(labels.tolist()) + hydrogen_count) * MULTIPLIER >> 32) & 0xFFFFFFFF, 1)


def _mix_bits(values: NDArray[np.int64]) -> NDArray[np.int64]:
    """Hash `values` in place, with arithmetic modulo 2**64."""
    values *= MULTIPLIER
    values ^= values >> 32
    return values
