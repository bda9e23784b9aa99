"""From the output of the SMILES parser to atom types and adjacency lists, with the codes of `graph_codes`."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from molclustdb.kernels.compiler import int64, kernel
from molclustdb.kernels.graph_codes import (
    AROMATIC_FIELD,
    BOND_CODE,
    BOND_CODE_BITS,
    CHARGE_FIELD,
    CHARGE_OFFSET,
    DEGREE_FIELD,
    ELEMENT_FIELD,
    FIRST_ATOM,
    IMPLICIT_HYDROGEN_FIELD,
    MIN_RING_SIZE_FIELD,
    RING_BOND_FIELD,
    RING_COUNT_FIELD,
    SECOND_ATOM,
    TOTAL_DEGREE_FIELD,
    TOTAL_HYDROGEN_FIELD,
    VALENCE_FIELD,
)
from molclustdb.kernels.molecular_graphs import (
    BEGIN,
    BOND_TYPE,
    CHARGE,
    DEGREE,
    ELEMENT,
    END,
    HYDROGEN_COUNT,
    IS_AROMATIC,
    IS_RING_BOND,
    MIN_RING_SIZE,
    RING_COUNT,
    VALENCE,
    Int8Array,
    Int32Array,
)

Int64Array = NDArray[np.int64]
HASH_MULTIPLIER = 0x2545F4914F6CDD1D


class AdjacencyLists(NamedTuple):
    """The graphs of n molecules. A molecule without a graph has no atoms."""

    atom_starts: Int64Array  # (n + 1,)
    atom_types: NDArray[np.uint16]  # (atom_count,)
    edge_starts: NDArray[np.uint32]  # (atom_count + 1,)
    edges: NDArray[np.uint16]  # (2 * bond_count,)


@kernel
def encode_parsed_graphs(
    atoms: Int8Array,
    bonds: Int8Array,
    offsets: Int64Array,
    rows: Int64Array,
    atom_starts: Int64Array,
    bond_starts: Int64Array,
    atom_codes: Int64Array,
    coded_bonds: NDArray[np.int16],
) -> None:
    """Write the codes of the graphs `rows`, which start at `offsets` in the parser's `atoms` and `bonds`.

    `atom_starts` and `bond_starts`, (n + 1,), delimit each graph in `atom_codes` and `coded_bonds`.
    """
    for row in rows:
        offset, atom_start, bond_start = offsets[row], atom_starts[row], bond_starts[row]
        for index in range(atom_starts[row + 1] - atom_start):
            atom = atoms[offset + index]
            hydrogen_count, degree = int64(atom[HYDROGEN_COUNT]), int64(atom[DEGREE])
            atom_codes[atom_start + index] = (
                int64(atom[ELEMENT]) << ELEMENT_FIELD[0]
                | int64(atom[IS_AROMATIC]) << AROMATIC_FIELD[0]
                | (int64(atom[CHARGE]) + CHARGE_OFFSET) << CHARGE_FIELD[0]
                | hydrogen_count << IMPLICIT_HYDROGEN_FIELD[0]
                | hydrogen_count << TOTAL_HYDROGEN_FIELD[0]
                | degree << DEGREE_FIELD[0]
                | (degree + hydrogen_count) << TOTAL_DEGREE_FIELD[0]
                | int64(atom[VALENCE]) << VALENCE_FIELD[0]
                | int64(atom[RING_COUNT]) << RING_COUNT_FIELD[0]
                | int64(atom[MIN_RING_SIZE]) << MIN_RING_SIZE_FIELD[0]
            )
        for index in range(bond_starts[row + 1] - bond_start):
            bond = bonds[offset + index]
            is_ring_bond = int64(bond[IS_RING_BOND])
            coded_bonds[bond_start + index, FIRST_ATOM] = bond[BEGIN]
            coded_bonds[bond_start + index, SECOND_ATOM] = bond[END]
            coded_bonds[bond_start + index, BOND_CODE] = 2 * bond[BOND_TYPE] + is_ring_bond
            atom_codes[atom_start + bond[BEGIN]] += is_ring_bond << RING_BOND_FIELD[0]
            atom_codes[atom_start + bond[END]] += is_ring_bond << RING_BOND_FIELD[0]


@kernel
def assign_atom_types(
    atom_codes: Int64Array,
    slots: Int32Array,
    type_codes: Int64Array,
    type_frequencies: Int64Array,
    type_count: int,
    atom_types: NDArray[np.uint16],
) -> int:
    """Write the index in `type_codes` of each of `atom_codes` to `atom_types`, appending the codes that are new.

    `slots` is a hash table of these indices, with -1 for an empty slot. Its length is a power of 2 that exceeds that
    of `type_codes`. Return the new `type_count`, or -1 if `type_codes` is too short.
    """
    for index in range(len(atom_codes)):
        code = atom_codes[index]
        slot = (code * HASH_MULTIPLIER >> 40) & (len(slots) - 1)
        while slots[slot] >= 0 and type_codes[slots[slot]] != code:
            slot = (slot + 1) & (len(slots) - 1)
        if slots[slot] < 0:
            if type_count == len(type_codes):
                return -1
            slots[slot], type_codes[type_count] = type_count, code
            type_count += 1
        atom_types[index] = slots[slot]
        type_frequencies[slots[slot]] += 1
    return type_count


@kernel
def link_edges(bond_starts: Int64Array, coded_bonds: NDArray[np.int16], graphs: AdjacencyLists) -> None:
    """Fill `graphs.edges`, and `graphs.edge_starts`, which must be zeros, from the bonds of each molecule."""
    atom_starts, _, edge_starts, edges = graphs
    for row in range(len(atom_starts) - 1):
        atom_start = atom_starts[row]
        for bond in range(bond_starts[row], bond_starts[row + 1]):
            edge_starts[atom_start + coded_bonds[bond, FIRST_ATOM]] += 1
            edge_starts[atom_start + coded_bonds[bond, SECOND_ATOM]] += 1
        # Each atom's entry becomes the end of its list, and decreases to the start as the list is filled.
        edge_stop = 2 * bond_starts[row]
        for atom in range(atom_start, atom_starts[row + 1]):
            edge_stop += edge_starts[atom]
            edge_starts[atom] = edge_stop
        for bond in range(bond_starts[row], bond_starts[row + 1]):
            first, second = coded_bonds[bond, FIRST_ATOM], coded_bonds[bond, SECOND_ATOM]
            for source, target in (first, second), (second, first):
                edge_starts[atom_start + source] -= 1
                edges[edge_starts[atom_start + source]] = target << BOND_CODE_BITS | coded_bonds[bond, BOND_CODE]
    edge_starts[len(edge_starts) - 1] = len(edges)
