"""From SMILES to the molecular graph that RDKit would give, of the parent or of the structure as drawn.

The parser has no chemistry of its own beyond the common atom types. It looks up RDKit's cached result for each
distinct ring system and each distinct counter-ion, and declines any SMILES that it cannot reproduce exactly.
"""

from typing import NamedTuple

from molclustdb.kernels.atom_typing import type_atoms
from molclustdb.kernels.charges import (
    CHARGES_NEUTRALISED,
    CHARGES_UNCHANGED,
    CHARGES_UNKNOWN,
    classify_charges,
    neutralise_charges,
)
from molclustdb.kernels.compiler import inline, int64, kernel
from molclustdb.kernels.molecular_graphs import (
    BEGIN,
    BOND_TYPE,
    CARBON,
    CHARGE,
    DEGREE,
    DOUBLE,
    ELEMENT,
    END,
    HYDROGEN_COUNT,
    MAX_ATOMS,
    MAX_BONDS,
    NITROGEN,
    OXYGEN,
    VALENCE,
    Bytes,
    Int8Array,
    Int32Array,
)
from molclustdb.kernels.ring_systems import apply_ring_systems, find_ring_systems
from molclustdb.kernels.rows import IntArray
from molclustdb.kernels.smiles_syntax import PARENT_BOND, parse_fragment
from molclustdb.kernels.verdict_cache import ACCEPTED, DECLINED, PENDING, STATE, VerdictCache, find_or_add_entry

MAX_TEXT_BYTES = 1024
MAX_COUNTER_ION_BYTES = 80
MIN_SALT_PARENT_ATOMS = 8

# Columns of `summaries`. PARENT_START and PARENT_STOP delimit the parent fragment within the SMILES. IS_DESCRIBED means
# that this text is the parent's SMILES, and that the parent is organic, no peptide and no mixture.
ROW_STATE, ATOM_COUNT, BOND_COUNT, IS_DESCRIBED, HEAVY_ATOM_COUNT, PARENT_START, PARENT_STOP = range(7)
SUMMARY_FIELD_COUNT = 7

_DOT = ord(".")
_NEXT_TO_NITROGEN, _CARBONYL, _NEXT_TO_CARBONYL = 1, 2, 4


class ChemistryTables(NamedTuple):
    """What RDKit and the salt lists say about single atoms and fragments."""

    elements_by_symbol: Int8Array  # see `parse_fragment`
    implicit_hydrogens: Int8Array  # see `type_atoms`
    skeleton_weights: IntArray  # (ELEMENT_COUNT, MAX_DEGREE + 1); their sum over a fragment is its signature
    listed_signatures: IntArray  # those of the listed counter-ions and solvents


class ParserState(NamedTuple):
    """The caches and scratch matrices of one thread."""

    ring_cache: VerdictCache
    counter_ion_cache: VerdictCache
    syntax_scratch: Int32Array
    ring_scratch: Int32Array
    keys: Int32Array
    atom_marks: Int32Array


@inline
def _find_fragment_stop(text: Bytes, start: int) -> int:
    stop = start
    while stop < len(text) and text[stop] != _DOT:
        stop += 1
    return stop


@inline
def _find_longest_fragment(text: Bytes) -> tuple[int, int]:
    longest_start = longest_stop = start = int64(0)
    while start < len(text):
        stop = _find_fragment_stop(text, start)
        if stop - start > longest_stop - longest_start:
            longest_start, longest_stop = start, stop
        start = stop + 1
    return longest_start, longest_stop


@inline
def _check_counter_ions(text: Bytes, parent_start: int, state: ParserState) -> int:
    """Return ACCEPTED if standardisation removes each fragment but the parent, else PENDING or DECLINED."""
    result, start = int64(ACCEPTED), int64(0)
    while start <= len(text):
        stop = _find_fragment_stop(text, start)
        if start != parent_start:
            if not 0 < stop - start <= MAX_COUNTER_ION_BYTES:
                return DECLINED
            key = state.keys[0, : stop - start]
            for index in range(len(key)):
                key[index] = text[start + index]
            entry = find_or_add_entry(state.counter_ion_cache, key)
            result = max(result, int64(state.counter_ion_cache.entries[entry + STATE]))
        start = stop + 1
    return result


@inline
def _has_carbon_carbon_bond(atoms: Int8Array, bonds: Int8Array) -> bool:
    for index in range(len(bonds)):
        if atoms[bonds[index, BEGIN], ELEMENT] == atoms[bonds[index, END], ELEMENT] == CARBON:
            return True
    return False


@inline
def _outranks_counter_ions(atoms: Int8Array, bonds: Int8Array, tables: ChemistryTables) -> bool:
    """Test whether a fragment is organic, not small, and certainly not a listed counter-ion or solvent itself."""
    signature = int64(0)
    for index in range(len(atoms)):
        signature += tables.skeleton_weights[atoms[index, ELEMENT], atoms[index, DEGREE]]
    for index in range(len(tables.listed_signatures)):
        if tables.listed_signatures[index] == signature:
            return False
    return len(atoms) >= MIN_SALT_PARENT_ATOMS and _has_carbon_carbon_bond(atoms, bonds)


@inline
def _count_alpha_carbons(atoms: Int8Array, bonds: Int8Array, marks: Int32Array) -> int:
    """Count the saturated carbons between a nitrogen and a carbonyl group. A peptide has at least three."""
    for index in range(len(atoms)):
        marks[index] = 0
    for index in range(len(bonds)):
        begin, end = bonds[index, BEGIN], bonds[index, END]
        for atom, neighbour in (begin, end), (end, begin):
            marks[atom] |= (atoms[neighbour, ELEMENT] == NITROGEN) * _NEXT_TO_NITROGEN
            marks[atom] |= ((atoms[neighbour, ELEMENT] == OXYGEN) & (bonds[index, BOND_TYPE] == DOUBLE)) * _CARBONYL
    for index in range(len(bonds)):
        begin, end = bonds[index, BEGIN], bonds[index, END]
        for atom, neighbour in (begin, end), (end, begin):
            marks[atom] |= ((marks[neighbour] & _CARBONYL) != 0) * _NEXT_TO_CARBONYL
    count = int64(0)
    for index in range(len(atoms)):
        is_saturated = (atoms[index, ELEMENT] == CARBON) & (atoms[index, DEGREE] + atoms[index, HYDROGEN_COUNT] == 4)
        count += is_saturated & (marks[index] == _NEXT_TO_NITROGEN | _NEXT_TO_CARBONYL)
    return count


@inline
def _parse_sanitised_fragment(
    text: Bytes, neutralise: bool, tables: ChemistryTables, state: ParserState, atoms: Int8Array, bonds: Int8Array
) -> tuple[int, int, int, int]:
    """Return (state, atom_count, bond_count, what standardisation does to the charges) for one fragment."""
    atom_count, bond_count = parse_fragment(text, tables.elements_by_symbol, atoms, bonds, state.syntax_scratch)
    declined = int64(DECLINED), atom_count, bond_count, int64(CHARGES_UNKNOWN)
    if not atom_count:
        return declined
    atoms, bonds = atoms[:atom_count], bonds[:bond_count]
    if not type_atoms(atoms, bonds, tables.implicit_hydrogens):
        return declined
    charges = int64(classify_charges(atoms, bonds, state.atom_marks))
    if neutralise and charges == CHARGES_UNKNOWN:
        return declined
    parent_bonds = state.syntax_scratch[PARENT_BOND]
    result = int64(ACCEPTED)
    # The ring systems must be valid as drawn, also where the neutral ones are used.
    for is_second_form in range(2 if neutralise and charges == CHARGES_NEUTRALISED else 1):
        if is_second_form:
            neutralise_charges(atoms, bonds, state.atom_marks)
        result = max(
            result, find_ring_systems(atoms, bonds, parent_bonds, state.ring_cache, state.keys, state.ring_scratch)
        )
    if result == ACCEPTED:
        apply_ring_systems(atoms, bonds, state.ring_cache, state.ring_scratch)
    return result, atom_count, bond_count, charges


@inline
def _is_bare_ion(atoms: Int8Array, atom_count: int) -> bool:
    return atom_count == 1 and atoms[0, CHARGE] != 0 and atoms[0, HYDROGEN_COUNT] == 0


@inline
def _parse_row(
    text: Bytes,
    as_drawn: bool,
    tables: ChemistryTables,
    state: ParserState,
    atoms: Int8Array,
    bonds: Int8Array,
    summary: Int32Array,
) -> int:
    """Parse the parent fragment and, with `as_drawn`, append the others. Return ACCEPTED, PENDING or DECLINED."""
    if not 0 < len(text) <= MAX_TEXT_BYTES:
        return DECLINED
    parent_start, parent_stop = _find_longest_fragment(text)
    is_salt = parent_stop - parent_start < len(text)
    result = _check_counter_ions(text, parent_start, state) if is_salt else int64(ACCEPTED)
    atom_total = bond_total = next_start = int64(0)
    start, stop = parent_start, parent_stop
    while result != DECLINED:
        new_atoms, new_bonds = atoms[atom_total:], bonds[bond_total:]
        fragment_state, atom_count, bond_count, charges = _parse_sanitised_fragment(
            text[start:stop], not as_drawn, tables, state, new_atoms, new_bonds
        )
        if start != parent_start and _is_bare_ion(new_atoms, atom_count):
            fragment_state, new_atoms[0, VALENCE] = int64(ACCEPTED), 0  # RDKit has accepted it as a counter-ion
        result = max(result, fragment_state)
        if result == DECLINED or atom_total + atom_count > MAX_ATOMS or bond_total + bond_count > MAX_BONDS:
            return DECLINED
        new_atoms, new_bonds = new_atoms[:atom_count], new_bonds[:bond_count]
        if start == parent_start:
            if is_salt and not _outranks_counter_ions(new_atoms, new_bonds, tables):
                return DECLINED
            summary[HEAVY_ATOM_COUNT], summary[PARENT_START], summary[PARENT_STOP] = atom_count, start, stop
            summary[IS_DESCRIBED] = (
                charges == CHARGES_UNCHANGED
                and _has_carbon_carbon_bond(new_atoms, new_bonds)
                and _count_alpha_carbons(new_atoms, new_bonds, state.atom_marks) < 3
            )
        else:
            for index in range(bond_count):
                new_bonds[index, BEGIN] += atom_total
                new_bonds[index, END] += atom_total
        atom_total += atom_count
        bond_total += bond_count
        if next_start == parent_start:
            next_start = parent_stop + 1
        if not as_drawn or next_start >= len(text):
            break
        start, stop = next_start, _find_fragment_stop(text, next_start)
        next_start = stop + 1
    summary[ATOM_COUNT], summary[BOND_COUNT] = atom_total, bond_total
    return result


@kernel
def parse_smiles_rows(
    text: Bytes,
    offsets: IntArray,
    as_drawn: bool,
    tables: ChemistryTables,
    state: ParserState,
    graph_offsets: IntArray,
    atoms: Int8Array,
    bonds: Int8Array,
    summaries: Int32Array,
) -> None:
    """Parse each of n SMILES whose ROW_STATE in `summaries`, (n, SUMMARY_FIELD_COUNT) int32, is PENDING.

    SMILES i is `text[offsets[i] : offsets[i + 1]]`; `offsets` is (n + 1,) int64. Its graph is written to `atoms` and
    `bonds` from row `graph_offsets[i]`, and must have as many rows as the SMILES has bytes, up to MAX_TEXT_BYTES.
    A SMILES stays PENDING while a cache entry that it needs is.
    """
    for row in range(len(summaries)):
        if summaries[row, ROW_STATE] == PENDING:
            start, stop = graph_offsets[row], graph_offsets[row + 1]
            smiles = text[offsets[row] : offsets[row + 1]]
            summaries[row, ROW_STATE] = _parse_row(
                smiles, as_drawn, tables, state, atoms[start:stop], bonds[start:stop], summaries[row]
            )
