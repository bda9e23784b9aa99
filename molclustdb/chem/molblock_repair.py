"""Read the molblocks that RDKit refuses or misreads: abbreviations as atom symbols, old radicals, 0D parities."""

import re

from rdkit import Chem

from molclustdb.chem.drawing_features import ALIAS_PROPERTY, get_atomic_numbers

# RDKit reads these labels as the elements Cn, No, Nh, Ho and Hs.
_MISREAD_LABELS = ("CN", "NO", "NH", "HO", "HS")
# With one bond to a non-metal these are acetyl, propyl and tosyl.
_AMBIGUOUS_SYMBOLS = ("Ac", "Pr", "Ts")
_AMBIGUOUS_SYMBOL_NEIGHBOURS = ("C", "N", "O", "S")
_ORIGIN = "    0.0000    0.0000    0.0000 "
_SYMBOL_COLUMN = 31
_CHARGE_COLUMNS = slice(36, 39)
_RADICAL_CHARGE_CODE = "  4"

_find_misread_symbol = re.compile(f" (?:{'|'.join(_MISREAD_LABELS + _AMBIGUOUS_SYMBOLS)}) ").search
_find_radical_code = re.compile(rf"\.\d{{4}} [A-Z].{{4}}{_RADICAL_CHARGE_CODE}").search
_is_rdkit_symbol = re.compile(r"[*DTL]|[AQXM]H?|R[\d#]*|\"?(?:\[|NOT).*").fullmatch
_match_v3000_atom = re.compile(r'(M  V30 +\d+ +)("[^"]*"|\S+)(.*)').fullmatch


def may_be_misread(molblock: str) -> bool:
    """Return whether `read_unsanitised_molblock` may find a structure other than the one that RDKit reads."""
    return bool(_find_misread_symbol(molblock) or _find_radical_code(molblock) or molblock.count(_ORIGIN) > 1)


def read_unsanitised_molblock(molblock: str) -> Chem.Mol | None:
    """Return the molecule of `molblock`, or None. An atom whose symbol is not an element has it as its alias."""
    lines = molblock.replace("\r\n", "\n").split("\n")
    try:
        labels = _repair_v3000(lines) if "V3000" in lines[3] else _repair_v2000(lines)
    except (ValueError, IndexError):
        return None
    molecule = Chem.MolFromMolBlock("\n".join(lines), sanitize=False, removeHs=False)
    if molecule is None:
        return None
    for atom in molecule.GetAtoms():
        label = labels.get(atom.GetIdx()) or (atom.GetSymbol() if _is_ambiguous_abbreviation(atom) else None)
        if label and not atom.HasProp(ALIAS_PROPERTY):
            atom.SetProp(ALIAS_PROPERTY, label)
    if molblock.count(_ORIGIN) == molecule.GetNumAtoms():
        # Without coordinates, the parities are the only record of the stereocentres.
        molecule.UpdatePropertyCache(strict=False)
        Chem.AssignAtomChiralTagsFromMolParity(molecule)
    return molecule


def _is_label(symbol: str) -> bool:
    is_element = symbol.capitalize() in get_atomic_numbers() and symbol not in _MISREAD_LABELS
    return not (is_element or _is_rdkit_symbol(symbol))


def _is_ambiguous_abbreviation(atom: Chem.Atom) -> bool:
    return (
        atom.GetSymbol() in _AMBIGUOUS_SYMBOLS
        and atom.GetDegree() == 1
        and not atom.GetFormalCharge()
        and atom.GetNeighbors()[0].GetSymbol() in _AMBIGUOUS_SYMBOL_NEIGHBOURS
    )


def _repair_v2000(lines: list[str]) -> dict[int, str]:
    """Rewrite `lines` for RDKit, and return the labels that were replaced by wildcards, by atom index."""
    atom_count, bond_count = int(lines[3][:3]), int(lines[3][3:6])
    labels = {}
    radical_lines = []
    for index, line in enumerate(lines[4 : 4 + atom_count]):
        symbol = line[_SYMBOL_COLUMN:].split()[0]
        if _is_label(symbol):
            labels[index] = symbol
            lines[4 + index] = line[:_SYMBOL_COLUMN] + "R   0  0"
        elif line[_CHARGE_COLUMNS] == _RADICAL_CHARGE_CODE:
            radical_lines.append(f"M  RAD  1{index + 1:4}   2")
    start = 4 + atom_count + bond_count
    # The line after an `A` or `G` line is its text, which may be blank.
    pairs = zip(lines[start - 1 :], lines[start:], strict=False)
    properties = [line for previous, line in pairs if line.strip() or previous.startswith(("A  ", "G  "))]
    # Either property supersedes all the charge codes of the atom block.
    if radical_lines and not any(line.startswith(("M  CHG", "M  RAD")) for line in properties):
        codes = (line[_CHARGE_COLUMNS].strip() for line in lines[4 : 4 + atom_count])
        charges = {number: 4 - int(code) for number, code in enumerate(codes, 1) if code not in ("", "0", "4")}
        properties[:0] = [*radical_lines, *(f"M  CHG  1{number:4}{charge:4}" for number, charge in charges.items())]
    lines[start:] = [*properties, ""]
    return labels


def _repair_v3000(lines: list[str]) -> dict[int, str]:
    """Rewrite `lines` for RDKit, and return the labels that were replaced by wildcards, by atom index."""
    body = "\n".join(filter(None, map(str.rstrip, lines[4:]))).replace("-\nM  V30 ", "")
    lines[4:] = [*body.split("\n"), ""]
    start, end = lines.index("M  V30 BEGIN ATOM") + 1, lines.index("M  V30 END ATOM")
    labels = {}
    for index, line in enumerate(lines[start:end]):
        if (match := _match_v3000_atom(line)) and _is_label(match[2]):
            labels[index] = match[2].strip('"')
            lines[start + index] = f"{match[1]}R{match[3]}"
    return labels
