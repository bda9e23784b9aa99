"""The common cases of neutralisation, as `chem.standardisation` defines it. Any other charge pattern is unknown."""

from molclustdb.kernels.compiler import inline, int64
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
    IS_AROMATIC,
    IS_RING_BOND,
    NITROGEN,
    OXYGEN,
    SULFUR,
    VALENCE,
    Int8Array,
    Int32Array,
)

# What standardisation does to a fragment.
CHARGES_UNCHANGED, CHARGES_NEUTRALISED, CHARGES_UNKNOWN = range(3)

# What it does to an atom. A dipole is a nitro group, an N-oxide or an azide; a sulfoxide is drawn as [S+][O-].
_NEUTRAL, _ANION, _AMMONIUM, _IMINIUM, _DIPOLE, _SULFOXIDE, _PERMANENT_CATION, _UNKNOWN = range(8)
_PROTON_TRANSFERS = 1 << _ANION | 1 << _AMMONIUM | 1 << _IMINIUM


@inline
def _may_have_donor(atoms: Int8Array, bonds: Int8Array) -> bool:
    """Test for an atom to which standardisation might move the charge of an aromatic nitrogen.

    That is a tertiary nitrogen, or a chalcogen in a ring that is not aromatic, beside an unsaturated atom.
    """
    for bond in range(len(bonds)):
        begin, end = bonds[bond, BEGIN], bonds[bond, END]
        for atom, neighbour in (atoms[begin], atoms[end]), (atoms[end], atoms[begin]):
            if atom[CHARGE] or atom[ELEMENT] == CARBON or atom[VALENCE] != atom[DEGREE]:
                continue
            is_donor = atom[ELEMENT] == NITROGEN or (bonds[bond, IS_RING_BOND] and not atom[IS_AROMATIC])
            if is_donor and neighbour[VALENCE] > neighbour[DEGREE] + neighbour[HYDROGEN_COUNT]:
                return True
    return False


@inline
def _classify_atom(atoms: Int8Array, bonds: Int8Array, index: int) -> int:
    """Return the class of a charged atom. An anion beside a cation counts as _DIPOLE, and the cation decides."""
    atom = atoms[index]
    carbon_count = charged_count = double_nitrogen_count = partner = int64(0)
    for bond in range(len(bonds)):
        begin, end = int64(bonds[bond, BEGIN]), int64(bonds[bond, END])
        if (begin == index) | (end == index):
            neighbour = begin + end - index
            carbon_count += atoms[neighbour, ELEMENT] == CARBON
            double_nitrogen_count += (atoms[neighbour, ELEMENT] == NITROGEN) & (bonds[bond, BOND_TYPE] == DOUBLE)
            if atoms[neighbour, CHARGE]:
                charged_count, partner = charged_count + 1, neighbour
    element, degree, hydrogen_count = atom[ELEMENT], atom[DEGREE], atom[HYDROGEN_COUNT]
    if charged_count == 0:
        if atom[CHARGE] < 0:
            is_acidic = (element == NITROGEN) | (element == OXYGEN) | (element == SULFUR)
            return _ANION if is_acidic and atom[VALENCE] == degree <= 2 else _UNKNOWN
        if element != NITROGEN or (hydrogen_count and carbon_count != degree):
            return _UNKNOWN
        if hydrogen_count:
            return _AMMONIUM if degree + hydrogen_count == 4 else _IMINIUM
        is_localised = degree == 4 or (atom[IS_AROMATIC] and not _may_have_donor(atoms, bonds))
        return _PERMANENT_CATION if is_localised else _UNKNOWN
    if charged_count > 1 or hydrogen_count or atoms[partner, CHARGE] == atom[CHARGE]:
        return _UNKNOWN
    if atom[CHARGE] < 0:
        return _DIPOLE if degree == 1 else _UNKNOWN
    if atoms[partner, ELEMENT] != OXYGEN:
        return _DIPOLE if element == NITROGEN and double_nitrogen_count == 2 else _UNKNOWN
    if element == NITROGEN:
        return _DIPOLE if degree > 2 else _UNKNOWN
    is_sulfoxide = element == SULFUR and not atom[IS_AROMATIC] and carbon_count == 2 and atom[VALENCE] == degree == 3
    return _SULFOXIDE if is_sulfoxide else _UNKNOWN


@inline
def _may_have_acid(atoms: Int8Array, bonds: Int8Array) -> bool:
    """Test for an OH on anything but a saturated or aromatic carbon, or an NH beside a heteroatom."""
    for bond in range(len(bonds)):
        begin, end = bonds[bond, BEGIN], bonds[bond, END]
        for atom, neighbour in (atoms[begin], atoms[end]), (atoms[end], atoms[begin]):
            if atom[HYDROGEN_COUNT] == 1 and atom[ELEMENT] == OXYGEN:
                is_saturated = neighbour[DEGREE] + neighbour[HYDROGEN_COUNT] == 4
                if neighbour[ELEMENT] != CARBON or not (is_saturated or neighbour[IS_AROMATIC]):
                    return True
            elif atom[HYDROGEN_COUNT] == 1 and atom[ELEMENT] == NITROGEN and neighbour[ELEMENT] != CARBON:
                return True
    return False


@inline
def classify_charges(atoms: Int8Array, bonds: Int8Array, classes: Int32Array) -> int:
    """Return CHARGES_UNCHANGED, CHARGES_NEUTRALISED or CHARGES_UNKNOWN, and write each atom's class to `classes`."""
    present_classes = int64(0)
    for index in range(len(atoms)):
        classes[index] = _classify_atom(atoms, bonds, index) if atoms[index, CHARGE] else _NEUTRAL
        present_classes |= 1 << classes[index]
    is_neutralised = present_classes & (_PROTON_TRANSFERS | 1 << _SULFOXIDE)
    if present_classes >> _UNKNOWN:
        return CHARGES_UNKNOWN
    if present_classes >> _PERMANENT_CATION and (is_neutralised or _may_have_acid(atoms, bonds)):
        return CHARGES_UNKNOWN  # possibly a betaine
    if present_classes >> _IMINIUM & 1 and present_classes >> _ANION & 1:
        return CHARGES_UNKNOWN  # the charges may cancel by resonance
    return CHARGES_NEUTRALISED if is_neutralised else CHARGES_UNCHANGED


@inline
def neutralise_charges(atoms: Int8Array, bonds: Int8Array, classes: Int32Array) -> None:
    """Neutralise a fragment for which `classify_charges` returned CHARGES_NEUTRALISED and wrote `classes`."""
    for index in range(len(atoms)):
        if _PROTON_TRANSFERS >> classes[index] & 1:
            atoms[index, HYDROGEN_COUNT] -= atoms[index, CHARGE]
            atoms[index, VALENCE] -= atoms[index, CHARGE]
            atoms[index, CHARGE] = 0
    for index in range(len(bonds)):
        begin, end = bonds[index, BEGIN], bonds[index, END]
        if ((classes[begin] == _SULFOXIDE) | (classes[end] == _SULFOXIDE)) and atoms[begin, CHARGE] * atoms[
            end, CHARGE
        ]:
            bonds[index, BOND_TYPE] = DOUBLE
            for atom in begin, end:
                atoms[atom, VALENCE] += 1
                atoms[atom, CHARGE] = 0
