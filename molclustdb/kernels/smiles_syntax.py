"""The SMILES grammar: from the text of one fragment to its atoms and bonds as they are written.

It accepts a subset of what RDKit accepts, and declines the rest: isotopes, atom maps, hydrogen atoms, wildcards,
dative and explicit aromatic bonds, and extended chirality. Stereo marks are read and ignored.
"""

import numpy as np

from molclustdb.kernels.compiler import inline, int64
from molclustdb.kernels.molecular_graphs import (
    AROMATIC,
    BEGIN,
    BOND_TYPE,
    CHARGE,
    DOUBLE,
    ELEMENT,
    END,
    HYDROGEN_COUNT,
    IS_AROMATIC,
    IS_RING_BOND,
    MAX_ATOMS,
    MAX_BONDS,
    SINGLE,
    TRIPLE,
    Bytes,
    Int8Array,
    Int32Array,
)

IMPLICIT_HYDROGENS = -1  # the HYDROGEN_COUNT of an atom without brackets
MAX_RING_LABEL = 62  # the open labels are the bits of one signed word

# Rows of the `syntax_scratch` matrix, (SYNTAX_SCRATCH_ROWS, MAX_BONDS) int32. PARENT_BOND stays valid after a parse.
PARENT_BOND, _BRANCH_STACK, _LABEL_ATOM, _LABEL_BOND_TYPE = range(4)
SYNTAX_SCRATCH_ROWS = 4

_UNSPECIFIED, _DIRECTIONAL = 0, -1  # bond types that depend on the two atoms
_OPEN_BRACKET, _CLOSE_BRACKET, _OPEN_BRANCH, _CLOSE_BRANCH, _PERCENT, _AT, _PLUS, _MINUS = b"[]()%@+-"
_ZERO, _NINE, _LOWER_A, _LOWER_Z, _LOWER_L, _LOWER_N, _LOWER_R, _UPPER_B, _UPPER_C, _UPPER_H = b"09azlnrBCH"


def _build_lookup_table(values: dict[str, int]) -> Int8Array:
    table = np.zeros(256, np.int8)
    table[[ord(character) for character in values]] = list(values.values())
    return table


_ORGANIC_ELEMENTS = _build_lookup_table(
    {"B": 5, "C": 6, "N": 7, "O": 8, "F": 9, "P": 15, "S": 16, "I": 53, "c": 6, "n": 7, "o": 8, "s": 16}
)
_CHLORINE, _BROMINE = 17, 35
_BOND_TYPES = _build_lookup_table({"-": SINGLE, "=": DOUBLE, "#": TRIPLE, "/": _DIRECTIONAL, "\\": _DIRECTIONAL})


@inline
def _peek_byte(text: Bytes, position: int) -> int:
    """Return `text[position]`, or 0 past the end."""
    return int64(text[position]) if position < len(text) else int64(0)


@inline
def _parse_bracket_atom(text: Bytes, position: int, elements_by_symbol: Int8Array, atom: Int8Array) -> int:
    """Fill `atom` from the text after a `[`. Return the position after the `]`, or -1 to decline."""
    first, second = _peek_byte(text, position), _peek_byte(text, position + 1)
    if not _LOWER_A <= second <= _LOWER_Z:
        second = int64(0)
    element = elements_by_symbol[first, second]
    position += 2 if second else 1
    for _ in range(2):
        position += _peek_byte(text, position) == _AT
    hydrogen_count = charge = int64(0)
    if _peek_byte(text, position) == _UPPER_H:
        hydrogen_count, position = int64(1), position + 1
        if _ZERO + 2 <= _peek_byte(text, position) <= _ZERO + 4:
            hydrogen_count, position = _peek_byte(text, position) - _ZERO, position + 1
    sign = _peek_byte(text, position)
    if (sign == _PLUS) | (sign == _MINUS):
        charge, position = int64(1), position + 1
        if _ZERO + 2 <= _peek_byte(text, position) <= _ZERO + 3:
            charge, position = _peek_byte(text, position) - _ZERO, position + 1
        if sign == _MINUS:
            charge = -charge
    is_radical_candidate = first == _LOWER_N and hydrogen_count == 0 and charge == 0  # RDKit reads `[n]` unlike `n`
    if element == 0 or is_radical_candidate or _peek_byte(text, position) != _CLOSE_BRACKET:
        return -1
    atom[ELEMENT], atom[IS_AROMATIC] = element, first >= _LOWER_A
    atom[CHARGE], atom[HYDROGEN_COUNT] = charge, hydrogen_count
    return position + 1


@inline
def _write_bond(atoms: Int8Array, bond: Int8Array, begin: int, end: int, bond_type: int) -> None:
    if bond_type <= _UNSPECIFIED:
        bond_type = AROMATIC if atoms[begin, IS_AROMATIC] and atoms[end, IS_AROMATIC] else SINGLE
    bond[BEGIN], bond[END], bond[BOND_TYPE], bond[IS_RING_BOND] = begin, end, bond_type, False


@inline
def _close_ring(bonds: Int8Array, closure: int, parent_bonds: Int32Array) -> bool:
    """Mark the bond `closure` and the tree path between its atoms as ring bonds. Return False for a repeated bond."""
    first, second = int64(bonds[closure, BEGIN]), int64(bonds[closure, END])
    if first == second:
        return False
    for index in range(closure):
        begin, end = bonds[index, BEGIN], bonds[index, END]
        if ((begin == first) & (end == second)) | ((begin == second) & (end == first)):
            return False
    bonds[closure, IS_RING_BOND] = True
    while first != second:  # a parent precedes its child, so this ends at their common ancestor
        if first < second:
            first, second = second, first
        bonds[parent_bonds[first], IS_RING_BOND] = True
        first = int64(bonds[parent_bonds[first], BEGIN])
    return True


@inline
def parse_fragment(
    text: Bytes, elements_by_symbol: Int8Array, atoms: Int8Array, bonds: Int8Array, syntax_scratch: Int32Array
) -> tuple[int, int]:
    """Parse a SMILES without dots. Return (atom_count, bond_count), with an `atom_count` of 0 to decline.

    `atoms` and `bonds` need a row for each byte of `text`. All bond fields are written, and of each atom ELEMENT,
    IS_AROMATIC, CHARGE and HYDROGEN_COUNT. `elements_by_symbol` is (256, 256) int8: the atomic number for the two
    bytes of a symbol in brackets, the second of which is 0 for one letter.
    """
    declined = int64(0), int64(0)
    position = atom_count = bond_count = depth = open_labels = int64(0)
    bond_type, current_atom = int64(_UNSPECIFIED), int64(-1)
    follows_atom = is_branch_empty = False
    while position < len(text):
        character = int64(text[position])
        position += 1
        element = int64(_ORGANIC_ELEMENTS[character])
        if element or character == _OPEN_BRACKET:
            if atom_count == MAX_ATOMS or bond_count == MAX_BONDS:
                return declined
            atom = atoms[atom_count]
            if element:
                if character == _UPPER_C and _peek_byte(text, position) == _LOWER_L:
                    element, position = int64(_CHLORINE), position + 1
                elif character == _UPPER_B and _peek_byte(text, position) == _LOWER_R:
                    element, position = int64(_BROMINE), position + 1
                atom[ELEMENT], atom[IS_AROMATIC] = element, character >= _LOWER_A
                atom[CHARGE], atom[HYDROGEN_COUNT] = 0, IMPLICIT_HYDROGENS
            else:
                position = _parse_bracket_atom(text, position, elements_by_symbol, atom)
                if position < 0:
                    return declined
            if current_atom >= 0:
                _write_bond(atoms, bonds[bond_count], current_atom, atom_count, bond_type)
                syntax_scratch[PARENT_BOND, atom_count] = bond_count
                bond_count += 1
            current_atom, bond_type = atom_count, int64(_UNSPECIFIED)
            atom_count += 1
            follows_atom, is_branch_empty = True, False
        elif current_atom < 0:
            return declined
        elif _ZERO <= character <= _NINE or character == _PERCENT:
            label = character - _ZERO
            if character == _PERCENT:
                tens, units = _peek_byte(text, position) - _ZERO, _peek_byte(text, position + 1) - _ZERO
                if not (1 <= tens <= 9 and 0 <= units <= 9):
                    return declined
                label, position = 10 * tens + units, position + 2
            if not follows_atom or label > MAX_RING_LABEL:
                return declined
            open_labels ^= 1 << label
            if open_labels >> label & 1:
                syntax_scratch[_LABEL_ATOM, label], syntax_scratch[_LABEL_BOND_TYPE, label] = current_atom, bond_type
            else:
                opening_type = int64(syntax_scratch[_LABEL_BOND_TYPE, label])
                if bond_count == MAX_BONDS or (bond_type and opening_type and bond_type != opening_type):
                    return declined
                opening_atom = int64(syntax_scratch[_LABEL_ATOM, label])
                _write_bond(atoms, bonds[bond_count], opening_atom, current_atom, bond_type or opening_type)
                if not _close_ring(bonds, bond_count, syntax_scratch[PARENT_BOND]):
                    return declined
                bond_count += 1
            bond_type = int64(_UNSPECIFIED)
        elif bond_type != _UNSPECIFIED:
            return declined
        elif _BOND_TYPES[character]:
            bond_type = int64(_BOND_TYPES[character])
        elif character == _OPEN_BRANCH and not is_branch_empty and depth < MAX_ATOMS:
            syntax_scratch[_BRANCH_STACK, depth] = current_atom
            depth += 1
            follows_atom, is_branch_empty = False, True
        elif character == _CLOSE_BRANCH and not is_branch_empty and depth > 0:
            depth -= 1
            current_atom = int64(syntax_scratch[_BRANCH_STACK, depth])
            follows_atom = False
        else:
            return declined
    if depth or open_labels or bond_type != _UNSPECIFIED:
        return declined
    return atom_count, bond_count
