"""From a connection table to a SMILES in Kekulé form, with its atoms in depth-first order and no hydrogen atoms."""

import numpy as np

from molclustdb.kernels.compiler import inline, int64
from molclustdb.kernels.connection_tables import (
    CHARGE,
    CHIRALITY,
    DEGREE,
    ELEMENT,
    FIRST_BOND,
    HYDROGEN,
    HYDROGEN_COUNT,
    NO_BOND,
    ORDER,
    STEREO_BOND,
    ConnectionTable,
    get_neighbour,
)
from molclustdb.kernels.molecular_graphs import DOUBLE, ELEMENT_COUNT, SINGLE, Bytes
from molclustdb.kernels.molfile_stereo import compute_side

MAX_ATOM_BYTES = 48  # for one atom with its parentheses, bond and ring closures
MAX_RING_LABEL = 60

# Rows of `table.scratch`. The first has atoms in depth-first order, the last is by bond, and the others are by atom.
# _UPPER_SIDE is the side of an atom's stereo bond that the marks call up. _IS_MARKED says that the atom has a mark.
_VISIT_ORDER, _PARENT, _LAST_CHILD, _NEXT_SLOT, _UPPER_SIDE, _IS_MARKED, _RING_LABEL = range(7)
_UNVISITED, _NO_ATOM = -2, -1
# The groups of an atom's neighbours, in the order in which a SMILES lists them.
_PARENT_ROLE, _HYDROGEN_ROLE, _RING_CLOSURE_ROLE, _CHILD_ROLE = range(4)

_OPEN_BRACKET, _CLOSE_BRACKET, _OPEN_BRANCH, _CLOSE_BRANCH, _PERCENT, _AT, _PLUS, _MINUS = b"[]()%@+-"
_DOT, _DOUBLE_BOND, _TRIPLE_BOND, _UP, _DOWN, _ZERO, _UPPER_H = b".=#/\\0H"
_IS_ORGANIC_SUBSET = np.isin(np.arange(ELEMENT_COUNT), (5, 6, 7, 8, 9, 15, 16, 17, 35, 53))


@inline
def _append_byte(smiles: Bytes, length: int, byte: int, is_needed: bool) -> int:
    """Return the new `length` of `smiles`, after appending `byte` if it `is_needed`."""
    smiles[length] = byte
    return length + is_needed


@inline
def _order_atoms(table: ConnectionTable, atom_count: int, bond_count: int) -> int:
    """Build a depth-first forest of the heavy atoms in `table.scratch`, and return their number."""
    atoms, scratch = table.atoms, table.scratch
    for atom in range(atom_count):
        scratch[_PARENT, atom], scratch[_LAST_CHILD, atom] = _UNVISITED, _NO_ATOM
        scratch[_NEXT_SLOT, atom], scratch[_UPPER_SIDE, atom], scratch[_IS_MARKED, atom] = 0, 1, False
    for bond in range(bond_count):
        scratch[_RING_LABEL, bond] = 0
    visit_count = int64(0)
    for root in range(atom_count):
        if scratch[_PARENT, root] != _UNVISITED or atoms[root, ELEMENT] == HYDROGEN:
            continue
        scratch[_PARENT, root], scratch[_VISIT_ORDER, visit_count] = _NO_ATOM, root
        visit_count += 1
        atom = root
        while atom != _NO_ATOM:
            if scratch[_NEXT_SLOT, atom] == atoms[atom, DEGREE]:
                atom = scratch[_PARENT, atom]
                continue
            child = get_neighbour(table, atom, scratch[_NEXT_SLOT, atom])
            scratch[_NEXT_SLOT, atom] += 1
            if scratch[_PARENT, child] == _UNVISITED and atoms[child, ELEMENT] != HYDROGEN:
                scratch[_PARENT, child], scratch[_LAST_CHILD, atom] = atom, child
                scratch[_VISIT_ORDER, visit_count] = atom = child
                visit_count += 1
    return visit_count


@inline
def _get_role(table: ConnectionTable, atom: int, slot: int) -> int:
    """Return the group of the neighbour in `slot`. The slot after the last bond is an implicit hydrogen."""
    if slot >= table.atoms[atom, DEGREE]:
        return _HYDROGEN_ROLE
    neighbour = get_neighbour(table, atom, slot)
    if table.atoms[neighbour, ELEMENT] == HYDROGEN:
        return _HYDROGEN_ROLE
    if table.scratch[_PARENT, atom] == neighbour:
        return _PARENT_ROLE
    return _CHILD_ROLE if table.scratch[_PARENT, neighbour] == atom else _RING_CLOSURE_ROLE


@inline
def _compute_written_chirality(table: ConnectionTable, atom: int) -> int:
    """Return the CHIRALITY of `atom` for its neighbours in SMILES order. Within a group, that is bond order."""
    chirality = table.atoms[atom, CHIRALITY]
    for slot in range(4 if chirality else 0):
        for earlier_slot in range(slot):
            if _get_role(table, atom, earlier_slot) > _get_role(table, atom, slot):
                chirality = -chirality
    return chirality


@inline
def _write_atom(table: ConnectionTable, atom: int, element_symbols: Bytes, smiles: Bytes, length: int) -> int:
    element, charge = table.atoms[atom, ELEMENT], table.atoms[atom, CHARGE]
    hydrogen_count, chirality = table.atoms[atom, HYDROGEN_COUNT], _compute_written_chirality(table, atom)
    has_brackets = charge != 0 or chirality != 0 or not _IS_ORGANIC_SUBSET[element]
    length = _append_byte(smiles, length, int64(_OPEN_BRACKET), has_brackets)
    for index in range(2):
        letter = int64(element_symbols[element, index])
        length = _append_byte(smiles, length, letter, letter > 0)
    if has_brackets:
        for byte, is_needed in (
            (int64(_AT), chirality != 0),
            (int64(_AT), chirality < 0),
            (int64(_UPPER_H), hydrogen_count > 0),
            (_ZERO + hydrogen_count, hydrogen_count > 1),
            (int64(_PLUS if charge > 0 else _MINUS), charge != 0),
            (_ZERO + abs(charge), abs(charge) > 1),
            (int64(_CLOSE_BRACKET), has_brackets),
        ):
            length = _append_byte(smiles, length, byte, is_needed)
    return length


@inline
def _write_bond_order(order: int, smiles: Bytes, length: int) -> int:
    return _append_byte(smiles, length, int64(_DOUBLE_BOND if order == DOUBLE else _TRIPLE_BOND), order != SINGLE)


@inline
def _write_parent_bond(table: ConnectionTable, parent: int, atom: int, smiles: Bytes, length: int) -> int:
    """Write the bond from `parent` to `atom`, with a mark if either has a stereo bond and no mark yet.

    A stereo bond is in no ring, so both its ends have a bond of the forest to mark, and marks cannot conflict.
    """
    atoms, scratch = table.atoms, table.scratch
    slot = int64(0)
    while get_neighbour(table, atom, slot) != parent:
        slot += 1
    bond = atoms[atom, FIRST_BOND + slot]
    parent_stereo_bond, stereo_bond = atoms[parent, STEREO_BOND], atoms[atom, STEREO_BOND]
    if bond == stereo_bond:
        scratch[_UPPER_SIDE, atom] = scratch[_UPPER_SIDE, parent]
    elif stereo_bond != NO_BOND or (parent_stereo_bond != NO_BOND and not scratch[_IS_MARKED, parent]):
        direction = int64(1)  # of `atom` from `parent`
        if parent_stereo_bond != NO_BOND:
            direction = scratch[_UPPER_SIDE, parent] * compute_side(table, parent_stereo_bond, parent, atom)
        if stereo_bond != NO_BOND:
            scratch[_UPPER_SIDE, atom] = -direction * compute_side(table, stereo_bond, atom, parent)
        scratch[_IS_MARKED, parent] = scratch[_IS_MARKED, atom] = True
        smiles[length] = _UP if direction > 0 else _DOWN
        return length + 1
    return _write_bond_order(table.bonds[bond, ORDER], smiles, length)


@inline
def write_smiles_text(
    table: ConnectionTable, atom_count: int, bond_count: int, element_symbols: Bytes, smiles: Bytes
) -> int:
    """Write the SMILES of `table` to the start of `smiles`. Return its length, or 0 if it may not fit.

    `element_symbols` is (ELEMENT_COUNT, 2) uint8, padded with zeros.
    """
    scratch = table.scratch
    length = open_labels = int64(0)
    for index in range(_order_atoms(table, atom_count, bond_count)):
        if length + MAX_ATOM_BYTES > len(smiles):
            return 0
        atom = scratch[_VISIT_ORDER, index]
        parent = scratch[_PARENT, atom]
        if parent == _NO_ATOM:
            length = _append_byte(smiles, length, int64(_DOT), index > 0)
        else:
            length = _append_byte(smiles, length, int64(_CLOSE_BRANCH), scratch[_VISIT_ORDER, index - 1] != parent)
            length = _append_byte(smiles, length, int64(_OPEN_BRANCH), scratch[_LAST_CHILD, parent] != atom)
            length = _write_parent_bond(table, parent, atom, smiles, length)
        length = _write_atom(table, atom, element_symbols, smiles, length)
        closed_labels = int64(0)  # not reused at this atom
        for slot in range(table.atoms[atom, DEGREE]):
            if _get_role(table, atom, slot) != _RING_CLOSURE_ROLE:
                continue
            bond = table.atoms[atom, FIRST_BOND + slot]
            label = scratch[_RING_LABEL, bond]
            if label:
                closed_labels |= 1 << label
                length = _write_bond_order(table.bonds[bond, ORDER], smiles, length)
            else:
                label = int64(1)
                while open_labels >> label & 1:
                    label += 1
                if label > MAX_RING_LABEL:
                    return 0
                scratch[_RING_LABEL, bond] = label
                open_labels |= 1 << label
            length = _append_byte(smiles, length, int64(_PERCENT), label > 9)
            length = _append_byte(smiles, length, _ZERO + label // 10, label > 9)
            smiles[length] = _ZERO + label % 10
            length += 1
        open_labels ^= closed_labels
    return length
