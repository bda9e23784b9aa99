"""The V2000 and V3000 grammars: from the text of a molblock to its atoms and bonds as they are written.

It accepts a subset of what RDKit accepts, and declines the rest: 3D coordinates, isotopes, radicals, atom maps, labels,
queries, S-groups, wavy bonds, AND and OR stereo groups, continuation lines and irregular spacing.
"""

import numpy as np

from molclustdb.kernels.compiler import inline, int64
from molclustdb.kernels.connection_tables import (
    BEGIN,
    CHARGE,
    CROSSED,
    DECLARED_VALENCE,
    ELEMENT,
    END,
    HYDROGEN,
    MAX_TABLE_ROWS,
    NO_VALENCE,
    ORDER,
    PLAIN,
    STYLE,
    WEDGE_DOWN,
    WEDGE_UP,
    ConnectionTable,
)
from molclustdb.kernels.molecular_graphs import Bytes, Int8Array

_INVALID = -(1 << 20)  # the value of a malformed integer, which fails every range check
_MAX_INTEGER_BYTES = 4
_MAX_DECIMAL_BYTES = 20
_NEWLINE, _SPACE, _MINUS, _POINT, _ZERO, _NINE, _THREE, _UPPER_A, _UPPER_H, _UPPER_Z, _CLOSE_LIST = b"\n -.093AHZ)"

# Columns of the V2000 lines. All integer fields of the counts, atom and bond lines have three bytes.
_DIMENSION_COLUMN = 20
_CHIRAL_FLAG_COLUMN, _PROPERTY_COUNT_COLUMN, _VERSION_COLUMN = 12, 30, 33
_SYMBOL_COLUMN, _MASS_COLUMN, _CHARGE_COLUMN, _PARITY_COLUMN, _VALENCE_COLUMN = 31, 34, 36, 39, 48
_ATOM_MAP_COLUMN = 60
_RADICAL_CODE, _ZERO_VALENCE_CODE = 4, 15
# Bond styles by stereo code. Code 2 of V3000 is also a wavy single bond, which `link_bonds` declines.
_V2000_STYLES = np.array([PLAIN, WEDGE_UP, _INVALID, CROSSED, _INVALID, _INVALID, WEDGE_DOWN])
_V3000_STYLES = np.array([PLAIN, WEDGE_UP, CROSSED, WEDGE_DOWN])


def _encode_keywords(*keywords: str) -> list[Bytes]:
    return [np.frombuffer(keyword.encode(), np.uint8) for keyword in keywords]


_V2000, _V3000, _CHARGE_PREFIX, _END_LINE = _encode_keywords(" V2000", " V3000", "M  CHG", "M  END")
(_NO_ATOM_MAP,) = _encode_keywords("  0")  # RDKit takes any other spelling of 0 for a map number
_V30_PREFIX, _CHG, _CFG, _VAL = _encode_keywords("M  V30 ", "CHG=", "CFG=", "VAL=")
_COUNTS_START, _ATOMS_START, _BONDS_START, _BONDS_END, _ABSOLUTE_GROUP_START, _GROUP_END, _TABLE_END = _encode_keywords(
    "M  V30 BEGIN CTAB\nM  V30 COUNTS ",
    "M  V30 BEGIN ATOM\n",
    "M  V30 END ATOM\nM  V30 BEGIN BOND\n",
    "M  V30 END BOND\n",
    "M  V30 BEGIN COLLECTION\nM  V30 MDLV30/STEABS ATOMS=(",
    "M  V30 END COLLECTION\n",
    "M  V30 END CTAB\n",
)


@inline
def _split_at(text: Bytes, separator: int) -> tuple[Bytes, Bytes]:
    """Return the parts of `text` before and after the first `separator`. Without one, the second part is empty."""
    stop = int64(0)
    while stop < len(text) and text[stop] != separator:
        stop += 1
    return text[:stop], text[stop + 1 :]


@inline
def _split_line(text: Bytes) -> tuple[Bytes, Bytes]:
    return _split_at(text, int64(_NEWLINE))


@inline
def _split_token(text: Bytes) -> tuple[Bytes, Bytes]:
    return _split_at(text, int64(_SPACE))


@inline
def _has_prefix(text: Bytes, prefix: Bytes) -> bool:
    index = int64(0)
    while index < min(len(text), len(prefix)) and text[index] == prefix[index]:
        index += 1
    return index == len(prefix)


@inline
def _is_keyword(text: Bytes, keyword: Bytes) -> bool:
    return len(text) == len(keyword) and _has_prefix(text, keyword)


@inline
def _parse_integer(field: Bytes) -> int:
    """Return the right-aligned integer in `field`, 0 if it is blank, or _INVALID."""
    start = value = int64(0)
    while start < len(field) and field[start] == _SPACE:
        start += 1
    is_negative = start + 1 < len(field) and field[start] == _MINUS
    for index in range(start + is_negative, len(field)):
        if not _ZERO <= field[index] <= _NINE or index >= _MAX_INTEGER_BYTES:
            return _INVALID
        value = 10 * value + (int64(field[index]) - _ZERO)
    if is_negative:
        return -value if value else _INVALID
    return value


@inline
def _parse_field(line: Bytes, column: int) -> int:
    """Return the integer in the three bytes from `column`. A field that the line end truncates must be 0."""
    field = line[column : column + 3]
    value = _parse_integer(field)
    return value if len(field) == 3 or value == 0 else _INVALID


@inline
def _parse_token(text: Bytes) -> tuple[int, Bytes]:
    """Return the integer at the start of `text`, or _INVALID, and the text after the next space."""
    token, remainder = _split_token(text)
    return (_parse_integer(token) if len(token) else int64(_INVALID)), remainder


@inline
def _parse_decimal(field: Bytes) -> float:
    """Return the right-aligned decimal number in `field`, or NaN."""
    start = int64(0)
    while start < len(field) and field[start] == _SPACE:
        start += 1
    is_negative = start < len(field) and field[start] == _MINUS
    start += is_negative
    if start == len(field) or len(field) > _MAX_DECIMAL_BYTES:
        return np.nan
    value, divisor, has_point = 0.0, 1.0, False
    for index in range(start, len(field)):
        if _ZERO <= field[index] <= _NINE:
            value = 10 * value + (int64(field[index]) - _ZERO)
            divisor *= 10 if has_point else 1
        elif field[index] == _POINT and not has_point and start < index < len(field) - 1:
            has_point = True
        else:
            return np.nan
    return (-value if is_negative else value) / divisor


@inline
def _store_atom(
    table: ConnectionTable, atom: int, symbol: Bytes, fields: tuple[Bytes, Bytes, Bytes], elements_by_symbol: Int8Array
) -> bool:
    """Store the element `symbol` and the coordinates `fields` of `atom`. Return False to decline."""
    if not (1 <= len(symbol) <= 2 and _UPPER_A <= symbol[0] <= _UPPER_Z and symbol[-1] >= _UPPER_A):
        return False
    first, second = int64(symbol[0]), int64(symbol[1]) if len(symbol) == 2 else int64(0)
    element = int64(HYDROGEN) if first == _UPPER_H and not second else int64(elements_by_symbol[first, second])
    x, y = _parse_decimal(fields[0]), _parse_decimal(fields[1])
    table.atoms[atom, ELEMENT], table.atoms[atom, CHARGE], table.atoms[atom, DECLARED_VALENCE] = element, 0, NO_VALENCE
    table.coordinates[atom, 0], table.coordinates[atom, 1] = x, y
    return element != 0 and not np.isnan(x + y) and _parse_decimal(fields[2]) == 0


@inline
def _store_bond(table: ConnectionTable, bond: int, begin_number: int, end_number: int, order: int, style: int) -> None:
    bonds = table.bonds
    bonds[bond, BEGIN], bonds[bond, END] = begin_number - 1, end_number - 1
    bonds[bond, ORDER], bonds[bond, STYLE] = order, style


@inline
def _parse_v2000_atom(line: Bytes, elements_by_symbol: Int8Array, table: ConnectionTable, atom: int) -> bool:
    if len(line) < _MASS_COLUMN or line[_SYMBOL_COLUMN - 1] != _SPACE or line[_MASS_COLUMN - 1] != _SPACE:
        return False
    symbol = line[_SYMBOL_COLUMN : _SYMBOL_COLUMN + (1 if line[_SYMBOL_COLUMN + 1] == _SPACE else 2)]
    if not _store_atom(table, atom, symbol, (line[:10], line[10:20], line[20:30]), elements_by_symbol):
        return False
    for column in range(_CHARGE_COLUMN, len(line), 3):
        code = _parse_field(line, column)
        if code == 0:
            continue
        if column == _CHARGE_COLUMN and 0 < code < 8 and code != _RADICAL_CODE:
            table.atoms[atom, CHARGE] = 4 - code
        elif column == _VALENCE_COLUMN and code > 0:
            table.atoms[atom, DECLARED_VALENCE] = 0 if code == _ZERO_VALENCE_CODE else code
        elif not (column == _PARITY_COLUMN and 0 < code <= 3):  # coordinates supersede a parity
            return False
    has_atom_map = len(line) >= _ATOM_MAP_COLUMN + 3 and not _has_prefix(line[_ATOM_MAP_COLUMN:], _NO_ATOM_MAP)
    return not has_atom_map and _parse_integer(line[_MASS_COLUMN:_CHARGE_COLUMN]) == 0


@inline
def _parse_v2000_bond(line: Bytes, table: ConnectionTable, bond: int) -> bool:
    begin, end = _parse_field(line, int64(0)), _parse_field(line, int64(3))
    order, code = _parse_field(line, int64(6)), _parse_field(line, int64(9))
    if not 0 <= code < len(_V2000_STYLES) or _V2000_STYLES[code] == _INVALID:
        return False
    _store_bond(table, bond, begin, end, order, _V2000_STYLES[code])
    column = int64(12)
    while column < len(line) and _parse_field(line, column) == 0:
        column += 3
    return column >= len(line)


@inline
def _parse_charge_line(line: Bytes, table: ConnectionTable, atom_count: int) -> bool:
    entry_count = _parse_field(line, int64(len(_CHARGE_PREFIX)))
    if not (_has_prefix(line, _CHARGE_PREFIX) and entry_count > 0 and len(line) == 9 + 8 * entry_count):
        return False
    for column in range(9, len(line), 8):
        number, charge = _parse_integer(line[column : column + 4]), _parse_integer(line[column + 4 : column + 8])
        if not 0 < number <= atom_count or charge == _INVALID or charge == 0:
            return False
        table.atoms[number - 1, CHARGE] = charge
    return True


@inline
def _parse_v2000(
    text: Bytes, elements_by_symbol: Int8Array, table: ConnectionTable, atom_count: int, bond_count: int
) -> bool:
    """Parse the `text` after the counts line. Return False to decline."""
    for atom in range(atom_count):
        line, text = _split_line(text)
        if not _parse_v2000_atom(line, elements_by_symbol, table, atom):
            return False
    for bond in range(bond_count):
        line, text = _split_line(text)
        if not _parse_v2000_bond(line, table, bond):
            return False
    line, text = _split_line(text)
    if _has_prefix(line, _CHARGE_PREFIX):  # it supersedes all the charges of the atom block
        for atom in range(atom_count):
            table.atoms[atom, CHARGE] = 0
    while _parse_charge_line(line, table, atom_count):
        line, text = _split_line(text)
    return _is_keyword(line, _END_LINE) and not len(text)


@inline
def _measure_prefix(text: Bytes, prefix: Bytes) -> int:
    """Return the length of `prefix` if `text` starts with it, and else that of `text`, which leaves nothing."""
    return len(prefix) if _has_prefix(text, prefix) else len(text)


@inline
def _split_v3000_line(text: Bytes, prefix: Bytes) -> tuple[Bytes, Bytes]:
    """Return the rest of the line after `prefix` and the remaining text. Both are empty if `prefix` is missing."""
    return _split_line(text[_measure_prefix(text, prefix) :])


@inline
def _parse_v3000_atom(line: Bytes, elements_by_symbol: Int8Array, table: ConnectionTable, atom: int) -> bool:
    number, line = _parse_token(line)
    symbol, line = _split_token(line)
    x, line = _split_token(line)
    y, line = _split_token(line)
    z, line = _split_token(line)
    map_number, line = _parse_token(line)
    if number != atom + 1 or map_number or not _store_atom(table, atom, symbol, (x, y, z), elements_by_symbol):
        return False
    while len(line):
        value, remainder = _parse_token(line[len(_CHG) :])
        if _has_prefix(line, _CHG) and value != _INVALID:
            table.atoms[atom, CHARGE] = value
        elif _has_prefix(line, _VAL) and (value > 0 or value == -1):
            table.atoms[atom, DECLARED_VALENCE] = max(value, 0)
        elif not (_has_prefix(line, _CFG) and 0 <= value <= 3):
            return False
        line = remainder
    return True


@inline
def _parse_v3000_bond(line: Bytes, table: ConnectionTable, bond: int) -> bool:
    number, line = _parse_token(line)
    order, line = _parse_token(line)
    begin, line = _parse_token(line)
    end, line = _parse_token(line)
    code = int64(0)
    if _has_prefix(line, _CFG):
        code, line = _parse_token(line[len(_CFG) :])
    if number != bond + 1 or len(line) or not 0 <= code < len(_V3000_STYLES):
        return False
    _store_bond(table, bond, begin, end, order, _V3000_STYLES[code])
    return True


@inline
def _is_atom_list(line: Bytes, atom_count: int) -> bool:
    """Test whether `line` has a count, that many ascending atom numbers, and a closing parenthesis."""
    if not len(line) or line[-1] != _CLOSE_LIST:
        return False
    entry_count, line = _parse_token(line[:-1])
    previous_number = int64(0)
    for _ in range(entry_count):
        number, line = _parse_token(line)
        if not previous_number < number <= atom_count:
            return False
        previous_number = number
    return entry_count > 0 and not len(line)


@inline
def _parse_v3000(text: Bytes, elements_by_symbol: Int8Array, table: ConnectionTable) -> tuple[int, int]:
    """Parse the `text` after the counts line, with the result of `parse_connection_table`."""
    declined = int64(0), int64(0)
    line, text = _split_v3000_line(text, _COUNTS_START)
    atom_count, line = _parse_token(line)
    bond_count, line = _parse_token(line)
    for max_value in 0, 0, 1:  # the counts of S-groups and 3D constraints, and the chiral flag
        value, line = _parse_token(line)
        if not 0 <= value <= max_value:
            return declined
    if len(line) or not _are_counts_in_range(atom_count, bond_count):
        return declined
    text = text[_measure_prefix(text, _ATOMS_START) :]
    for atom in range(atom_count):
        line, text = _split_v3000_line(text, _V30_PREFIX)
        if not _parse_v3000_atom(line, elements_by_symbol, table, atom):
            return declined
    text = text[_measure_prefix(text, _BONDS_START) :]
    for bond in range(bond_count):
        line, text = _split_v3000_line(text, _V30_PREFIX)
        if not _parse_v3000_bond(line, table, bond):
            return declined
    text = text[_measure_prefix(text, _BONDS_END) :]
    line, remainder = _split_v3000_line(text, _ABSOLUTE_GROUP_START)
    if _is_atom_list(line, atom_count):  # a centre outside all groups is absolute too
        text = remainder[_measure_prefix(remainder, _GROUP_END) :]
    line, text = _split_v3000_line(text, _TABLE_END)
    return (atom_count, bond_count) if _is_keyword(line, _END_LINE) and not len(text) else declined


@inline
def _are_counts_in_range(atom_count: int, bond_count: int) -> bool:
    return 0 < atom_count <= MAX_TABLE_ROWS and 0 < bond_count <= MAX_TABLE_ROWS


@inline
def parse_connection_table(text: Bytes, elements_by_symbol: Int8Array, table: ConnectionTable) -> tuple[int, int]:
    """Parse the molblock `text` into `table`. Return (atom_count, bond_count), with an `atom_count` of 0 to decline.

    It writes the coordinates, ELEMENT, CHARGE, DECLARED_VALENCE and all bond fields, which `link_bonds` must validate.
    `elements_by_symbol` is as in `parse_fragment`.
    """
    declined = int64(0), int64(0)
    _, text = _split_line(text)
    program_line, text = _split_line(text)
    _, text = _split_line(text)
    line, text = _split_line(text)
    if len(program_line) > _DIMENSION_COLUMN and program_line[_DIMENSION_COLUMN] == _THREE:
        return declined
    for column in range(6, _PROPERTY_COUNT_COLUMN, 3):
        if not 0 <= _parse_field(line, column) <= (column == _CHIRAL_FLAG_COLUMN):
            return declined
    atom_count, bond_count = _parse_field(line, int64(0)), _parse_field(line, int64(3))
    if _is_keyword(line[_VERSION_COLUMN:], _V3000) and atom_count == bond_count == 0:
        return _parse_v3000(text, elements_by_symbol, table)
    if not (_is_keyword(line[_VERSION_COLUMN:], _V2000) and _are_counts_in_range(atom_count, bond_count)):
        return declined
    is_parsed = _parse_v2000(text, elements_by_symbol, table, atom_count, bond_count)
    return (atom_count, bond_count) if is_parsed else declined
