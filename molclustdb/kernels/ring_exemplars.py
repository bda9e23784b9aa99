"""Convert a ring system's key to an exemplar, a SMILES for RDKit to perceive, and store RDKit's result in the cache.

Two normalisations map many systems to one exemplar. Atoms that cannot be aromatic become saturated carbons, and atoms
are listed in an order that rarely depends on how the system was written. The order only saves work: equal exemplars
always mean isomorphic systems.
"""

from molclustdb.kernels.compiler import inline, int64, kernel
from molclustdb.kernels.molecular_graphs import AROMATIC, CARBON, DOUBLE, SINGLE, TRIPLE, Bytes, Int8Array, Int32Array
from molclustdb.kernels.ring_systems import (
    AROMATIC_SHIFT,
    BOND_TYPE_SHIFT,
    BYTE_MASK,
    CHARGE_SHIFT,
    ELEMENT_BITS,
    ELEMENT_MASK,
    END_SHIFT,
    EXTERNAL_COUNT_SHIFT,
    FIRST_LABEL,
    MAX_SYSTEM_ATOMS,
    MAX_SYSTEM_RINGS,
    PARTNER_SHIFT,
    RING_SIZE_SHIFT,
)
from molclustdb.kernels.rows import IntArray
from molclustdb.kernels.verdict_cache import (
    ACCEPTED,
    DECLINED,
    HEADER_LENGTH,
    STATE,
    VerdictCache,
    get_result_offset,
)

# Each atom takes at most 8 bytes, a dot and two partners of 7; each bond two labels of 4.
MAX_EXEMPLAR_BYTES = 23 * MAX_SYSTEM_ATOMS + 8 * (MAX_SYSTEM_ATOMS + MAX_SYSTEM_RINGS)

# Rows of the `exemplar_scratch` matrix, (EXEMPLAR_SCRATCH_ROWS, MAX_SYSTEM_ATOMS + MAX_SYSTEM_RINGS) int64.
_ATOM_LABEL, _BOND_LABEL, _COLOUR, _NEXT_COLOUR, _ATOM_OF_RANK = range(5)
EXEMPLAR_SCRATCH_ROWS = 5

_REFINEMENT_ROUNDS = 5
_FIRST_CLOSURE_LABEL = 10  # all labels have two digits
_UNRANKED = -1
_SATURATED_CARBON = CARBON | 1 << CHARGE_SHIFT
_OPEN_BRACKET, _CLOSE_BRACKET, _OPEN_BRANCH, _CLOSE_BRANCH, _PERCENT, _DOT = b"[]()%."
_PLUS, _MINUS, _EQUALS, _HASH, _UPPER_H, _ZERO = b"+-=#H0"
_LOWER_CASE_BIT = 0x20


@inline
def _mix_bits(value: int) -> int:
    value = (value ^ value >> 31) * 0x2545F4914F6CDD1D
    return value ^ value >> 29


@inline
def _unpack_bond(label: int) -> tuple[int, int, int]:
    return label & BYTE_MASK, label >> END_SHIFT & BYTE_MASK, label >> BOND_TYPE_SHIFT


@inline
def _saturate_non_aromatic_atoms(atom_labels: IntArray, bond_labels: IntArray, scratch: IntArray) -> None:
    """Turn each atom that lies on no cycle of atoms with at most three connections into a carbon with single bonds.

    A double bond to an atom on such a cycle stays, and so does an atom that is written as aromatic.
    """
    is_candidate, counts = scratch[_COLOUR], scratch[_NEXT_COLOUR]
    for atom in range(len(atom_labels)):
        partners = atom_labels[atom] >> PARTNER_SHIFT
        counts[atom] = (atom_labels[atom] >> EXTERNAL_COUNT_SHIFT & 15) + (partners != 0) + (partners > ELEMENT_MASK)
    for index in range(len(bond_labels)):
        begin, end, _ = _unpack_bond(bond_labels[index])
        counts[begin] += 1
        counts[end] += 1
    for atom in range(len(atom_labels)):
        is_candidate[atom] = counts[atom] <= 3
    is_changed = True
    while is_changed:
        for atom in range(len(atom_labels)):
            counts[atom] = 2 * (atom_labels[atom] >> AROMATIC_SHIFT & 1)
        for index in range(len(bond_labels)):
            begin, end, _ = _unpack_bond(bond_labels[index])
            counts[begin] += is_candidate[end]
            counts[end] += is_candidate[begin]
        is_changed = False
        for atom in range(len(atom_labels)):
            if is_candidate[atom] and counts[atom] < 2:
                is_candidate[atom], is_changed = False, True
    for atom in range(len(atom_labels)):
        if not is_candidate[atom]:
            atom_labels[atom] = _SATURATED_CARBON
    for index in range(len(bond_labels)):
        begin, end, _ = _unpack_bond(bond_labels[index])
        if not is_candidate[begin] and not is_candidate[end]:
            bond_labels[index] = begin | end << END_SHIFT | SINGLE << BOND_TYPE_SHIFT


@inline
def _rank_atoms(atom_labels: IntArray, bond_labels: IntArray, ranks: Int8Array, scratch: IntArray) -> None:
    """Refine a colour for each atom from its neighbours', then rank depth first, from the lowest colour."""
    colours, next_colours = scratch[_COLOUR], scratch[_NEXT_COLOUR]
    for atom in range(len(atom_labels)):
        colours[atom], ranks[atom] = _mix_bits(atom_labels[atom]), _UNRANKED
    for _ in range(_REFINEMENT_ROUNDS):
        for atom in range(len(atom_labels)):
            next_colours[atom] = colours[atom]
        for index in range(len(bond_labels)):
            begin, end, bond_type = _unpack_bond(bond_labels[index])
            next_colours[begin] += _mix_bits(colours[end] + bond_type)
            next_colours[end] += _mix_bits(colours[begin] + bond_type)
        for atom in range(len(atom_labels)):
            colours[atom] = _mix_bits(next_colours[atom])
    last_neighbour_ranks = next_colours
    for atom in range(len(atom_labels)):
        last_neighbour_ranks[atom] = _UNRANKED
    for rank in range(len(atom_labels)):
        best = int64(-1)
        for atom in range(len(atom_labels)):
            if ranks[atom] == _UNRANKED and (
                best < 0
                or last_neighbour_ranks[atom] > last_neighbour_ranks[best]
                or (last_neighbour_ranks[atom] == last_neighbour_ranks[best] and colours[atom] < colours[best])
            ):
                best = atom
        ranks[best], scratch[_ATOM_OF_RANK, rank] = rank, best
        for index in range(len(bond_labels)):
            begin, end, _ = _unpack_bond(bond_labels[index])
            if (begin == best) | (end == best):
                last_neighbour_ranks[begin + end - best] = rank


@inline
def _append_byte(text: Bytes, length: int, value: int) -> int:
    """Append `value` unless it is 0, and return the new length."""
    text[length] = value
    return length + (value != 0)


@inline
def _append_atom(text: Bytes, length: int, label: int, symbols: Bytes) -> int:
    element, is_aromatic = label & ELEMENT_MASK, label >> AROMATIC_SHIFT & 1
    charge, hydrogen_count = (label >> CHARGE_SHIFT & 3) - 1, label >> EXTERNAL_COUNT_SHIFT & 15
    if element == CARBON and not charge:
        return _append_byte(text, length, symbols[element, 0] | is_aromatic * _LOWER_CASE_BIT)
    # In brackets, RDKit would accept an aromatic nitrogen that has no double bond to take as a radical.
    has_brackets = not is_aromatic or charge or hydrogen_count or symbols[element, 1]
    if has_brackets:
        length = _append_byte(text, length, int64(_OPEN_BRACKET))
    length = _append_byte(text, length, symbols[element, 0] | is_aromatic * _LOWER_CASE_BIT)
    length = _append_byte(text, length, int64(symbols[element, 1]))
    if hydrogen_count:
        length = _append_byte(text, length, int64(_UPPER_H))
        length = _append_byte(text, length, _ZERO + hydrogen_count)
    if charge:
        length = _append_byte(text, length, int64(_PLUS if charge > 0 else _MINUS))
    return _append_byte(text, length, int64(_CLOSE_BRACKET if has_brackets else 0))


@inline
def _append_partners(text: Bytes, length: int, partners: int, symbols: Bytes) -> int:
    """Append a branch such as `(=[O])` for each exocyclic double bond. Only the partner's element matters."""
    while partners:
        element = partners & ELEMENT_MASK
        for value in _OPEN_BRANCH, _EQUALS, _OPEN_BRACKET:
            length = _append_byte(text, length, int64(value))
        length = _append_byte(text, length, int64(symbols[element, 0]))
        length = _append_byte(text, length, int64(symbols[element, 1]))
        for value in _CLOSE_BRACKET, _CLOSE_BRANCH:
            length = _append_byte(text, length, int64(value))
        partners >>= ELEMENT_BITS
    return length


@inline
def _append_bond(text: Bytes, length: int, bond_type: int) -> int:
    symbol = (bond_type == SINGLE) * _MINUS + (bond_type == DOUBLE) * _EQUALS + (bond_type == TRIPLE) * _HASH
    return _append_byte(text, length, symbol)


@inline
def _write_exemplar(
    atom_labels: IntArray, bond_labels: IntArray, symbols: Bytes, text: Bytes, positions: Int8Array, scratch: IntArray
) -> int:
    """Write the atoms in order of rank, and replace the ranks in `positions` by their indices. Return the length.

    A bond between consecutive ranks is written in the chain, and any other as a ring closure.
    """
    for index in range(len(bond_labels)):  # an insertion sort, by the ranks of the two atoms
        begin, end, bond_type = _unpack_bond(bond_labels[index])
        lower, upper = int64(min(positions[begin], positions[end])), int64(max(positions[begin], positions[end]))
        label = lower | upper << END_SHIFT | bond_type << BOND_TYPE_SHIFT
        for earlier in range(index):
            bond_labels[earlier], label = min(bond_labels[earlier], label), max(bond_labels[earlier], label)
        bond_labels[index] = label
    length = position = int64(0)
    for rank in range(len(atom_labels)):
        atom = scratch[_ATOM_OF_RANK, rank]
        length = _append_atom(text, length, atom_labels[atom], symbols)
        next_bond_type = int64(0)
        for index in range(len(bond_labels)):
            lower, upper, bond_type = _unpack_bond(bond_labels[index])
            if upper == lower + 1:
                next_bond_type += (lower == rank) * bond_type
            elif (lower == rank) | (upper == rank):
                label = _FIRST_CLOSURE_LABEL + index
                length = _append_bond(text, length, bond_type)
                for value in int64(_PERCENT), _ZERO + label // 10, _ZERO + label % 10:
                    length = _append_byte(text, length, value)
        partners = atom_labels[atom] >> PARTNER_SHIFT
        length = _append_partners(text, length, partners, symbols)
        length = _append_bond(text, length, next_bond_type)
        length = _append_byte(text, length, int64(_DOT if not next_bond_type and rank + 1 < len(atom_labels) else 0))
        positions[atom] = position
        position += 1 + (partners != 0) + (partners > ELEMENT_MASK)
    return length


@kernel
def write_exemplars(
    cache: VerdictCache,
    entries: Int32Array,
    symbols: Bytes,
    text: Bytes,
    text_offsets: IntArray,
    atom_positions: Int8Array,
    exemplar_scratch: IntArray,
) -> None:
    """Write the exemplar of the ring system at each of the n `entries`.

    `symbols` is (ELEMENT_COUNT, 2) uint8: each element's symbol, padded with 0. The outputs are `text`,
    (n * MAX_EXEMPLAR_BYTES,) uint8; `text_offsets`, (n + 1,) int64; and `atom_positions`, (n, MAX_SYSTEM_ATOMS) int8,
    the index in the exemplar of each atom of the key.
    """
    text_offsets[0] = 0
    for index in range(len(entries)):
        entry = int64(entries[index])
        key = cache.entries[entry + HEADER_LENGTH : get_result_offset(cache.entries, entry)]
        atom_labels = exemplar_scratch[_ATOM_LABEL, : key[0]]
        bond_labels = exemplar_scratch[_BOND_LABEL, : len(key) - FIRST_LABEL - key[0]]
        for atom in range(len(atom_labels)):
            atom_labels[atom] = key[FIRST_LABEL + atom]
        for bond in range(len(bond_labels)):
            bond_labels[bond] = key[FIRST_LABEL + len(atom_labels) + bond]
        positions, output = atom_positions[index], text[text_offsets[index] :]
        _saturate_non_aromatic_atoms(atom_labels, bond_labels, exemplar_scratch)
        _rank_atoms(atom_labels, bond_labels, positions, exemplar_scratch)
        length = _write_exemplar(atom_labels, bond_labels, symbols, output, positions, exemplar_scratch)
        text_offsets[index + 1] = text_offsets[index] + length


@kernel
def store_ring_verdicts(
    cache: VerdictCache, entries: Int32Array, atom_positions: Int8Array, verdicts: Bytes, verdict_offsets: IntArray
) -> None:
    """Resolve the n `entries` from RDKit's verdicts on their exemplars.

    Verdict i is `verdicts[verdict_offsets[i] : verdict_offsets[i + 1]]`, and is empty to decline. For an exemplar of m
    atoms it holds m, m ring counts, m smallest ring sizes, and an (m, m) matrix that marks the aromatic bonds.
    """
    for index in range(len(entries)):
        entry = int64(entries[index])
        verdict, positions = verdicts[verdict_offsets[index] : verdict_offsets[index + 1]], atom_positions[index]
        cache.entries[entry + STATE] = ACCEPTED if len(verdict) else DECLINED
        if not len(verdict):
            continue
        result_offset = get_result_offset(cache.entries, entry)
        key, result = cache.entries[entry + HEADER_LENGTH : result_offset], cache.entries[result_offset:]
        size = int64(verdict[0])
        for atom in range(key[0]):
            ring_count, ring_size = verdict[1 + positions[atom]], verdict[1 + size + positions[atom]]
            result[FIRST_LABEL + atom] = int64(ring_count) | int64(ring_size) << RING_SIZE_SHIFT
        for field in range(FIRST_LABEL + key[0], len(key)):
            begin, end, written_type = _unpack_bond(int64(key[field]))
            is_aromatic = verdict[1 + (2 + positions[begin]) * size + positions[end]]
            result[field] = AROMATIC if is_aromatic else written_type
            if written_type == AROMATIC and not is_aromatic:
                # RDKit then keeps one Kekulé form, and which one depends on the order of the atoms.
                cache.entries[entry + STATE] = DECLINED
