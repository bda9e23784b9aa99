"""Tetrahedral centres and cis/trans double bonds from the 2D coordinates of a connection table.

It declines a drawing that is near the limit of any rule of RDKit, and any centre or bond that the constitution alone
does not make stereogenic.
"""

import math

from molclustdb.kernels.compiler import inline, int64
from molclustdb.kernels.connection_tables import (
    BEGIN,
    CHARGE,
    CHIRALITY,
    CROSSED,
    DEGREE,
    ELEMENT,
    END,
    FIRST_BOND,
    HYDROGEN,
    HYDROGEN_ATOM_COUNT,
    HYDROGEN_COUNT,
    NO_BOND,
    ORDER,
    PLAIN,
    STEREO_BOND,
    STYLE,
    VALENCE,
    ConnectionTable,
    get_bond_vector,
    get_neighbour,
)
from molclustdb.kernels.molecular_graphs import CARBON, DOUBLE, NITROGEN, SINGLE

MIN_TRANS_RING_SIZE = 8
MIN_BOND_ANGLE = math.radians(15)  # between two bonds of a centre
MIN_SINE = math.sin(math.radians(8))  # of the angle between two bonds that must not be collinear
MAX_REFINEMENT_ROUNDS = 24

_HASH_MULTIPLIER = 0x2545F4914F6CDD1D
_FULL_TURN = 2 * math.pi


@inline
def _compute_angle(table: ConnectionTable, atom: int, from_slot: int, to_slot: int) -> float:
    """Return the anticlockwise angle between two bonds of `atom`, from 0 to a full turn."""
    from_x, from_y = get_bond_vector(table, atom, get_neighbour(table, atom, from_slot))
    to_x, to_y = get_bond_vector(table, atom, get_neighbour(table, atom, to_slot))
    angle = math.atan2(from_x * to_y - from_y * to_x, from_x * to_x + from_y * to_y)
    return angle + _FULL_TURN if angle < 0 else angle


@inline
def _compute_wedge_chirality(table: ConnectionTable, atom: int, wedge_slot: int) -> int:
    """Return the CHIRALITY of `atom` if only the bond in `wedge_slot` points up, or 0 if that is ambiguous."""
    first = _compute_angle(table, atom, wedge_slot, int64(wedge_slot <= 0))
    second = _compute_angle(table, atom, wedge_slot, 1 + int64(wedge_slot <= 1))
    orientation = math.sin(second - first)
    if table.atoms[atom, DEGREE] == 4:
        third = _compute_angle(table, atom, wedge_slot, 2 + int64(wedge_slot <= 2))
        lowest, highest = min(first, second, third), max(first, second, third)
        middle = first + second + third - lowest - highest
        if min(math.sin(middle - lowest), math.sin(highest - middle)) < MIN_SINE:
            return 0
        orientation += math.sin(third - second) + math.sin(first - third)
    elif abs(orientation) < MIN_SINE:
        return 0
    return 1 if (orientation > 0) == (wedge_slot % 2 == 0) else -1


@inline
def _perceive_centre(table: ConnectionTable, atom: int) -> int:
    """Return the CHIRALITY of `atom`, at which one or more wedges begin, or 0 to decline."""
    atoms, bonds = table.atoms, table.bonds
    degree = atoms[atom, DEGREE]
    is_saturated_carbon = atoms[atom, ELEMENT] == CARBON and atoms[atom, VALENCE] == degree and not atoms[atom, CHARGE]
    if not (is_saturated_carbon and 3 <= degree <= 4 and atoms[atom, HYDROGEN_COUNT] <= 1):
        return 0
    chirality = previous_style = previous_slot = int64(0)
    for slot in range(degree):
        for other_slot in range(slot):
            if not MIN_BOND_ANGLE < _compute_angle(table, atom, slot, other_slot) < _FULL_TURN - MIN_BOND_ANGLE:
                return 0
        bond = atoms[atom, FIRST_BOND + slot]
        style = bonds[bond, STYLE]
        if style == PLAIN or bonds[bond, BEGIN] != atom:
            continue
        wedge_chirality = style * _compute_wedge_chirality(table, atom, slot)
        if not wedge_chirality:
            return 0
        # Two wedges must be one up and one down, on adjacent bonds of four.
        if chirality and (
            degree == 3
            or style == previous_style
            or wedge_chirality != chirality
            or abs(math.sin(_compute_angle(table, atom, slot, previous_slot))) < MIN_SINE
        ):
            return 0
        chirality, previous_style, previous_slot = wedge_chirality, style, slot
    return chirality


@inline
def compute_side(table: ConnectionTable, double_bond: int, atom: int, neighbour: int) -> int:
    """Return 1 or -1 for the side of `double_bond` on which `neighbour` of its `atom` lies, or 0 if it is collinear."""
    axis_x, axis_y = get_bond_vector(table, table.bonds[double_bond, BEGIN], table.bonds[double_bond, END])
    x, y = get_bond_vector(table, atom, neighbour)
    sine = (axis_x * y - axis_y * x) / math.sqrt((axis_x * axis_x + axis_y * axis_y) * (x * x + y * y))
    return int64(sine > MIN_SINE) - int64(sine < -MIN_SINE)


@inline
def _compute_ring_size(table: ConnectionTable, atom_count: int, bond: int) -> int:
    """Return the size of the smallest ring that has `bond`, or 0."""
    path_lengths, queue = table.scratch[0], table.scratch[1]
    for atom in range(atom_count):
        path_lengths[atom] = 0
    queue[0], target = table.bonds[bond, BEGIN], table.bonds[bond, END]
    path_lengths[queue[0]] = 1
    head, tail = int64(0), int64(1)
    while head < tail and not path_lengths[target]:
        atom = queue[head]
        head += 1
        for slot in range(table.atoms[atom, DEGREE]):
            neighbour = get_neighbour(table, atom, slot)
            if not path_lengths[neighbour] and table.atoms[atom, FIRST_BOND + slot] != bond:
                path_lengths[neighbour], queue[tail] = path_lengths[atom] + 1, neighbour
                tail += 1
    return path_lengths[target]


@inline
def _count_heavy_neighbours(table: ConnectionTable, atom: int) -> int:
    return table.atoms[atom, DEGREE] - table.atoms[atom, HYDROGEN_ATOM_COUNT]


@inline
def _is_symmetric_end(table: ConnectionTable, atom: int, double_bond: int) -> bool:
    """Test whether `atom` has a second double bond and no other bond, or two equal terminal atoms as substituents."""
    atoms = table.atoms
    if atoms[atom, DEGREE] != 3:
        return atoms[atom, DEGREE] == 2 and atoms[atom, VALENCE] == 4 and not atoms[atom, HYDROGEN_COUNT]
    first = get_neighbour(table, atom, int64(atoms[atom, FIRST_BOND] == double_bond))
    second = get_neighbour(table, atom, 2 - int64(atoms[atom, FIRST_BOND + 2] == double_bond))
    return (
        _count_heavy_neighbours(table, first) == _count_heavy_neighbours(table, second) == 1
        and atoms[first, ELEMENT] == atoms[second, ELEMENT]
        and atoms[first, CHARGE] == atoms[second, CHARGE]
        and atoms[first, HYDROGEN_COUNT] == atoms[second, HYDROGEN_COUNT]
    )


@inline
def _is_unambiguous_end(table: ConnectionTable, atom: int, double_bond: int) -> bool:
    """Test whether `atom` is a trigonal carbon or nitrogen with at most one substituent on each side of the bond."""
    atoms = table.atoms
    element, degree = atoms[atom, ELEMENT], atoms[atom, DEGREE]
    is_common_type = element == NITROGEN or (element == CARBON and not atoms[atom, CHARGE])
    if not is_common_type or degree > 3 or atoms[atom, VALENCE] != degree + 1:
        return False
    previous_side = int64(0)
    for slot in range(degree):
        if atoms[atom, FIRST_BOND + slot] != double_bond:
            side = compute_side(table, double_bond, atom, get_neighbour(table, atom, slot))
            if side == 0 or side == previous_side:
                return False
            previous_side = side
    return True


@inline
def _perceive_double_bonds(table: ConnectionTable, atom_count: int, bond_count: int) -> bool:
    """Set STEREO_BOND at both ends of each double bond that is drawn as cis or trans. Return False to decline."""
    atoms, bonds = table.atoms, table.bonds
    has_crossed_bond = has_stereo_bond = False
    for bond in range(bond_count):
        if bonds[bond, ORDER] != DOUBLE:
            continue
        ends = bonds[bond, BEGIN], bonds[bond, END]
        is_stereo = True
        for atom in ends:
            if _count_heavy_neighbours(table, atom) == 1:
                if atoms[atom, HYDROGEN_ATOM_COUNT] == atoms[atom, HYDROGEN_COUNT] == 1:
                    return False  # RDKit keeps the hydrogen atom of an imine
                is_stereo = False
            elif _is_symmetric_end(table, atom, bond):
                is_stereo = False
        has_crossed_bond |= bonds[bond, STYLE] == CROSSED
        if not is_stereo or bonds[bond, STYLE] == CROSSED:
            continue
        ring_size = _compute_ring_size(table, atom_count, bond)
        if 0 < ring_size < MIN_TRANS_RING_SIZE:
            continue
        for atom in ends:
            if ring_size or not _is_unambiguous_end(table, atom, bond):
                return False
            atoms[atom, STEREO_BOND] = bond
        has_stereo_bond = True
    # In a SMILES, the marks of its neighbours can give a crossed bond a configuration.
    return not (has_crossed_bond and has_stereo_bond)


@inline
def _has_equal_substituents(table: ConnectionTable, atom_count: int) -> bool:
    """Test whether a stereocentre or an end of a stereo bond has two substituents with one hash in scratch row 0."""
    atoms, hashes = table.atoms, table.scratch[0]
    for atom in range(atom_count):
        stereo_bond = atoms[atom, STEREO_BOND]
        if not atoms[atom, CHIRALITY] and stereo_bond == NO_BOND:
            continue
        for slot in range(atoms[atom, DEGREE]):
            for other_slot in range(slot):
                if (
                    hashes[get_neighbour(table, atom, slot)] == hashes[get_neighbour(table, atom, other_slot)]
                    and atoms[atom, FIRST_BOND + slot] != stereo_bond
                    and atoms[atom, FIRST_BOND + other_slot] != stereo_bond
                ):
                    return True
    return False


@inline
def _are_all_stereogenic(table: ConnectionTable, atom_count: int) -> bool:
    """Refine a hash of each atom until it distinguishes all substituents that must differ.

    Bond orders are left out, because they depend on the Kekulé form.
    """
    atoms, hashes, mixed_hashes = table.atoms, table.scratch[0], table.scratch[1]
    for atom in range(atom_count):
        hashes[atom] = atoms[atom, ELEMENT] << 8 | atoms[atom, HYDROGEN_COUNT]
    for _ in range(MAX_REFINEMENT_ROUNDS):
        if not _has_equal_substituents(table, atom_count):
            return True
        for atom in range(atom_count):
            product = hashes[atom] * _HASH_MULTIPLIER
            mixed_hashes[atom] = product ^ (product >> 29)
        for atom in range(atom_count):
            hashes[atom] = mixed_hashes[atom] * _HASH_MULTIPLIER
            for slot in range(atoms[atom, DEGREE]):
                neighbour = get_neighbour(table, atom, slot)
                hashes[atom] += mixed_hashes[neighbour] * (atoms[neighbour, ELEMENT] != HYDROGEN)
    return False


@inline
def perceive_stereo(table: ConnectionTable, atom_count: int, bond_count: int) -> bool:
    """Set CHIRALITY and STEREO_BOND of each atom, whose HYDROGEN_COUNT must be set. Return False to decline."""
    atoms, bonds = table.atoms, table.bonds
    for atom in range(atom_count):
        atoms[atom, CHIRALITY], atoms[atom, STEREO_BOND] = 0, NO_BOND
    for bond in range(bond_count):
        if bonds[bond, STYLE] != PLAIN and bonds[bond, ORDER] == SINGLE:
            centre = bonds[bond, BEGIN]
            atoms[centre, CHIRALITY] = _perceive_centre(table, centre)
            if not atoms[centre, CHIRALITY]:
                return False
    return _perceive_double_bonds(table, atom_count, bond_count) and _are_all_stereogenic(table, atom_count)
