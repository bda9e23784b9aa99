"""Aromaticity and ring membership, by looking up RDKit's verdict on each ring system.

A ring system is a connected set of ring bonds. Its key holds all that RDKit's perception depends on:
`[atom_count, *atom_labels, *bond_labels]`. A substituent on a single bond counts as a hydrogen, so all substitution
patterns share a key. The result has the same layout, with the ring count and smallest ring size of each atom and the
type of each bond.
"""

from molclustdb.kernels.compiler import inline, int64
from molclustdb.kernels.molecular_graphs import (
    AROMATIC,
    BEGIN,
    BOND_TYPE,
    CHARGE,
    DEGREE,
    DOUBLE,
    ELEMENT,
    END,
    HYDROGEN_COUNT,
    IS_AROMATIC,
    IS_RING_BOND,
    MAX_ATOMS,
    MAX_BONDS,
    MIN_RING_SIZE,
    RING_COUNT,
    SINGLE,
    Int8Array,
    Int32Array,
)
from molclustdb.kernels.verdict_cache import (
    ACCEPTED,
    DECLINED,
    STATE,
    VerdictCache,
    find_or_add_entry,
    get_result_offset,
)

# These bound RDKit's time for one ring system, and the ring-closure labels of its exemplar.
MAX_SYSTEM_ATOMS = 40
MAX_SYSTEM_RINGS = 8

MAX_SYSTEM_COUNT = MAX_ATOMS // 3
KEY_CAPACITY = 1 + MAX_ATOMS + MAX_BONDS
FIRST_LABEL = 1

# Bit offsets in an atom label, above the element. The partners are the elements across exocyclic double bonds.
AROMATIC_SHIFT, CHARGE_SHIFT, EXTERNAL_COUNT_SHIFT, PARTNER_SHIFT = 7, 8, 10, 14
ELEMENT_BITS = 7
ELEMENT_MASK = (1 << ELEMENT_BITS) - 1
# Bit offsets in a bond label, above its first atom, and in an atom's result, above its ring count.
END_SHIFT, BOND_TYPE_SHIFT = 8, 16
RING_SIZE_SHIFT = 8
BYTE_MASK = 0xFF

# Rows of the `ring_scratch` matrix, (RING_SCRATCH_ROWS, MAX_ATOMS) int32: four by atom, then two by ring system.
_SYSTEM, _LOCAL_INDEX, _RING_DEGREE, _PARTNERS, _CURSOR, _RESULT_OFFSET = range(6)
RING_SCRATCH_ROWS = 6


@inline
def _write_keys(
    atoms: Int8Array, bonds: Int8Array, parent_bonds: Int32Array, keys: Int32Array, ring_scratch: Int32Array
) -> int:
    """Write the key of each ring system to a row of `keys`, with its length in _CURSOR. Return their count, or -1."""
    systems, local_indices = ring_scratch[_SYSTEM], ring_scratch[_LOCAL_INDEX]
    ring_degrees, partners, cursors = ring_scratch[_RING_DEGREE], ring_scratch[_PARTNERS], ring_scratch[_CURSOR]
    for index in range(len(atoms)):
        ring_degrees[index] = partners[index] = 0
    for index in range(len(bonds)):
        begin, end = bonds[index, BEGIN], bonds[index, END]
        ring_degrees[begin] += bonds[index, IS_RING_BOND]
        ring_degrees[end] += bonds[index, IS_RING_BOND]
    for index in range(len(bonds)):
        if bonds[index, BOND_TYPE] != SINGLE and not bonds[index, IS_RING_BOND]:
            begin, end = bonds[index, BEGIN], bonds[index, END]
            for atom, partner in (begin, end), (end, begin):
                if ring_degrees[atom]:
                    if bonds[index, BOND_TYPE] != DOUBLE:
                        return -1
                    partners[atom] = partners[atom] << ELEMENT_BITS | atoms[partner, ELEMENT]
    system_count = int64(0)
    for index in range(len(atoms)):
        if not ring_degrees[index]:
            continue
        if index and bonds[parent_bonds[index], IS_RING_BOND]:
            system = int64(systems[bonds[parent_bonds[index], BEGIN]])
        else:
            system = system_count
            system_count += 1
            cursors[system] = FIRST_LABEL
        atom = atoms[index]
        partner_count = (partners[index] != 0) + (partners[index] > ELEMENT_MASK)
        external_count = atom[DEGREE] + atom[HYDROGEN_COUNT] - ring_degrees[index] - partner_count
        keys[system, cursors[system]] = (
            atom[ELEMENT]
            | atom[IS_AROMATIC] << AROMATIC_SHIFT
            | (atom[CHARGE] + 1) << CHARGE_SHIFT
            | external_count << EXTERNAL_COUNT_SHIFT
            | partners[index] << PARTNER_SHIFT
        )
        systems[index], local_indices[index] = system, cursors[system] - FIRST_LABEL
        cursors[system] += 1
    for system in range(system_count):
        keys[system, 0] = cursors[system] - FIRST_LABEL
    for index in range(len(bonds)):
        if bonds[index, IS_RING_BOND]:
            begin, end = bonds[index, BEGIN], bonds[index, END]
            system = int64(systems[begin])
            keys[system, cursors[system]] = (
                local_indices[begin] | local_indices[end] << END_SHIFT | bonds[index, BOND_TYPE] << BOND_TYPE_SHIFT
            )
            cursors[system] += 1
    return system_count


@inline
def find_ring_systems(
    atoms: Int8Array,
    bonds: Int8Array,
    parent_bonds: Int32Array,
    cache: VerdictCache,
    keys: Int32Array,
    ring_scratch: Int32Array,
) -> int:
    """Look up each ring system of one fragment. Return ACCEPTED, PENDING or DECLINED.

    `keys` is a (MAX_SYSTEM_COUNT, KEY_CAPACITY) int32 scratch matrix. The entries stay in `ring_scratch`.
    """
    system_count = _write_keys(atoms, bonds, parent_bonds, keys, ring_scratch)
    if system_count < 0:
        return DECLINED
    state = int64(ACCEPTED)
    for system in range(system_count):
        key = keys[system, : ring_scratch[_CURSOR, system]]
        atom_count = key[0]
        bond_count = len(key) - FIRST_LABEL - atom_count
        if atom_count > MAX_SYSTEM_ATOMS or bond_count - atom_count >= MAX_SYSTEM_RINGS:
            return DECLINED
        entry = find_or_add_entry(cache, key)
        state = max(state, int64(cache.entries[entry + STATE]))
        ring_scratch[_RESULT_OFFSET, system] = get_result_offset(cache.entries, entry)
        ring_scratch[_CURSOR, system] = FIRST_LABEL + atom_count
    return state


@inline
def apply_ring_systems(atoms: Int8Array, bonds: Int8Array, cache: VerdictCache, ring_scratch: Int32Array) -> None:
    """Write RDKit's ring fields and bond types into a fragment for which `find_ring_systems` returned ACCEPTED."""
    systems, cursors, result_offsets = ring_scratch[_SYSTEM], ring_scratch[_CURSOR], ring_scratch[_RESULT_OFFSET]
    for index in range(len(atoms)):
        if ring_scratch[_RING_DEGREE, index]:
            rings = cache.entries[result_offsets[systems[index]] + FIRST_LABEL + ring_scratch[_LOCAL_INDEX, index]]
            atoms[index, RING_COUNT], atoms[index, MIN_RING_SIZE] = rings & BYTE_MASK, rings >> RING_SIZE_SHIFT
    for index in range(len(bonds)):
        if bonds[index, IS_RING_BOND]:
            begin, end = bonds[index, BEGIN], bonds[index, END]
            system = systems[begin]
            bond_type = cache.entries[result_offsets[system] + cursors[system]]
            cursors[system] += 1
            bonds[index, BOND_TYPE] = bond_type
            atoms[begin, IS_AROMATIC] |= bond_type == AROMATIC
            atoms[end, IS_AROMATIC] |= bond_type == AROMATIC
