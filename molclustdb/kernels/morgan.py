"""RDKit's Morgan fingerprint with its default invariants, on molecular graphs."""

import numpy as np

from molclustdb.kernels.compiler import inline, int64, kernel
from molclustdb.kernels.molecular_graphs import (
    BEGIN,
    BOND_TYPE,
    CHARGE,
    DEGREE,
    ELEMENT,
    END,
    HYDROGEN_COUNT,
    MAX_DEGREE,
    RING_COUNT,
    Bytes,
    Int8Array,
    Int32Array,
)
from molclustdb.kernels.rows import IntArray

MAX_RADIUS = 3
TABLE_SIZE = 1024  # a power of two, over twice MAX_RADIUS * MAX_ATOMS

# Columns of `layers`, (MAX_RADIUS + 1, MAX_ATOMS, LAYER_FIELD_COUNT) int64. An atom's environment is a set of bonds.
_INVARIANT, _LOW_BONDS, _HIGH_BONDS, _IS_UNIQUE = range(4)
LAYER_FIELD_COUNT = 4
# A row of `adjacency`, (MAX_ATOMS + 1, ADJACENCY_FIELD_COUNT) int64, has each neighbour as `bond_type << 8 | atom`,
# then their count. The last row is a sort buffer.
_NEIGHBOUR_COUNT = MAX_DEGREE
ADJACENCY_FIELD_COUNT = MAX_DEGREE + 2

_UINT32_MASK = 0xFFFFFFFF


@inline
def _combine_hash(seed: int, value: int) -> int:
    """Boost's `hash_combine` on 32 bits, which RDKit uses on every platform."""
    return (seed ^ (value + 0x9E3779B9 + (seed << 6) + (seed >> 2))) & _UINT32_MASK


@inline
def _set_bit(fingerprint: Bytes, invariant: int, bit_count: int) -> None:
    is_power_of_two = bit_count & (bit_count - 1) == 0
    bit = invariant & (bit_count - 1) if is_power_of_two else int64(np.uint32(invariant) % np.uint32(bit_count))
    fingerprint[np.uint64(bit >> 3)] |= 1 << (bit & 7)


@inline
def _hash_atom(atom: Int8Array) -> int:
    hydrogen_count = int64(atom[HYDROGEN_COUNT])
    seed = _combine_hash(int64(0), int64(atom[ELEMENT]))
    seed = _combine_hash(seed, atom[DEGREE] + hydrogen_count)
    seed = _combine_hash(seed, hydrogen_count)
    seed = _combine_hash(seed, atom[CHARGE] & _UINT32_MASK)
    seed = _combine_hash(seed, int64(0))  # the isotope's mass difference
    return _combine_hash(seed, int64(1)) if atom[RING_COUNT] else seed


@inline
def _grow_environment(atom: int, radius: int, layers: IntArray, adjacency: IntArray) -> None:
    """Write the invariant and the bond set of `atom` at `radius`, from those of the layer below."""
    inner, neighbours, sorted_pairs = layers[radius - 1], adjacency[atom], adjacency[len(adjacency) - 1]
    low_bonds, high_bonds = inner[atom, _LOW_BONDS], inner[atom, _HIGH_BONDS]
    for slot in range(neighbours[_NEIGHBOUR_COUNT]):
        neighbour = inner[neighbours[slot] & 0xFF]
        if radius > 1:
            low_bonds |= neighbour[_LOW_BONDS]
            high_bonds |= neighbour[_HIGH_BONDS]
        pair = neighbours[slot] >> 8 << 32 | neighbour[_INVARIANT]
        for earlier in range(slot):  # an insertion sort without a branch on the values
            sorted_pairs[earlier], pair = min(sorted_pairs[earlier], pair), max(sorted_pairs[earlier], pair)
        sorted_pairs[slot] = pair
    seed = _combine_hash(radius - 1, inner[atom, _INVARIANT])
    for slot in range(neighbours[_NEIGHBOUR_COUNT]):
        pair = sorted_pairs[slot]
        seed = _combine_hash(seed, _combine_hash(_combine_hash(int64(0), pair >> 32), pair & _UINT32_MASK))
    environment = layers[radius, atom]
    environment[_INVARIANT], environment[_LOW_BONDS], environment[_HIGH_BONDS] = seed, low_bonds, high_bonds


@inline
def _deduplicate_environment(atom: int, radius: int, stamp: int, layers: IntArray, table: IntArray) -> None:
    """Of the environments with one bond set, keep that of the lowest radius, then invariant, then atom index.

    A slot of `table` holds `stamp << 16 | radius << 8 | atom`, and is empty if it has another stamp.
    """
    environment = layers[radius, atom]
    low_bonds, high_bonds = environment[_LOW_BONDS], environment[_HIGH_BONDS]
    slot = ((low_bonds + 31 * high_bonds) * 0x2545F4914F6CDD1D >> 54) & (TABLE_SIZE - 1)
    while table[slot] >> 16 == stamp:
        other_radius = table[slot] >> 8 & 0xFF
        other = layers[other_radius, table[slot] & 0xFF]
        if other[_LOW_BONDS] == low_bonds and other[_HIGH_BONDS] == high_bonds:
            if other_radius < radius or other[_INVARIANT] <= environment[_INVARIANT]:
                environment[_IS_UNIQUE] = False
                return
            other[_IS_UNIQUE] = False
            break
        slot = (slot + 1) & (TABLE_SIZE - 1)
    table[slot] = stamp << 16 | radius << 8 | atom
    environment[_IS_UNIQUE] = True


@kernel
def hash_morgan_environments(
    atoms: Int8Array,
    bonds: Int8Array,
    graph_offsets: IntArray,
    atom_counts: Int32Array,
    bond_counts: Int32Array,
    max_radius: int,
    bit_count: int,
    layers: IntArray,
    adjacency: IntArray,
    table: IntArray,
    fingerprints: Bytes,
) -> None:
    """Set the bits of each of n graphs in its row of `fingerprints`, (n, bytes) uint8, in RDKit's byte order.

    Graph i starts at row `graph_offsets[i]` of `atoms` and `bonds`. `atom_counts` and `bond_counts` are (n,) int32.
    `layers` and `adjacency` are scratch arrays, and so is `table`, (TABLE_SIZE,) int64, which must start as zeros.
    """
    for row in range(len(fingerprints)):
        start, atom_count, fingerprint = graph_offsets[row], int64(atom_counts[row]), fingerprints[row]
        for index in range(atom_count):
            environment = layers[0, index]
            environment[_INVARIANT] = _hash_atom(atoms[start + index])
            environment[_LOW_BONDS] = environment[_HIGH_BONDS] = adjacency[index, _NEIGHBOUR_COUNT] = 0
            environment[_IS_UNIQUE] = atoms[start + index, DEGREE] > 0
            _set_bit(fingerprint, environment[_INVARIANT], bit_count)
        for index in range(bond_counts[row]):
            bond = bonds[start + index]
            for atom, neighbour in (bond[BEGIN], bond[END]), (bond[END], bond[BEGIN]):
                adjacency[atom, adjacency[atom, _NEIGHBOUR_COUNT]] = bond[BOND_TYPE] << 8 | neighbour
                adjacency[atom, _NEIGHBOUR_COUNT] += 1
                layers[0, atom, _LOW_BONDS + (index >> 6)] |= 1 << (index & 63)  # the bond set of radius 1
        for radius in range(1, max_radius + 1):
            for index in range(atom_count):
                if layers[radius - 1, index, _IS_UNIQUE]:
                    _grow_environment(index, radius, layers, adjacency)
                    _deduplicate_environment(index, radius, row + 1, layers, table)
                else:  # RDKit stops growing an atom whose environment was a duplicate
                    layers[radius, index, _INVARIANT] = layers[radius, index, _IS_UNIQUE] = 0
                    layers[radius, index, _LOW_BONDS] = layers[radius - 1, index, _LOW_BONDS]
                    layers[radius, index, _HIGH_BONDS] = layers[radius - 1, index, _HIGH_BONDS]
            for index in range(atom_count):
                if layers[radius, index, _IS_UNIQUE]:
                    _set_bit(fingerprint, layers[radius, index, _INVARIANT], bit_count)
