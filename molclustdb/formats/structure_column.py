"""Select the structure column of a table, and its notation, from the column names and a sample of the cells."""

import re
from collections import Counter
from collections.abc import Sequence
from enum import IntEnum
from typing import Any

from molclustdb.errors import InputError
from molclustdb.formats.column_selection import (
    StructureRank,
    format_column_names,
    rank_structure_name,
    split_column_name,
)
from molclustdb.formats.molblocks import is_molblock
from molclustdb.formats.records import Notation
from molclustdb.formats.smiles_grammar import has_only_smiles_tokens, is_smiles, list_elements
from molclustdb.formats.values import format_cell, is_missing_marker
from molclustdb.parameter_names import format_parameter

INCHI_PREFIX = "InChI="
MAX_TRIVIAL_ATOM_COUNT = 2  # Cl, CO, and flags such as N and B
MAX_ADDITIVE_ATOM_COUNT = 13  # citrate

# A column with one of these words describes what accompanies the compound, unless it is as in "SMILES without salt".
_ADDITIVE_WORDS = {
    *("salt", "salts", "saltdata", "solvent", "solvents", "cosolvent", "solvate", "counterion", "counterions"),
    *("counter", "additive", "buffer", "vehicle", "element", "symbol", "formula", "sequence"),
}
_WHOLE_STRUCTURE_WORDS = {"no", "free", "stripped", "strip", "removed", "without", "wo", "with", "incl", "including"}
_SUBSTRUCTURE_WORDS = {"scaffold", "murcko", "core", "framework", "substituent", "r", "rgroup", "warhead", "linker"}
# The heavy atoms of common counter-ions and solvents, which are the same in every spelling and charge state.
_ADDITIVE_COMPOSITIONS = {
    " ".join(sorted(list_elements(smiles)))
    for smiles in [
        *("OC(=O)C(F)(F)F", "CS(=O)(=O)O", "OS(=O)(=O)C(F)(F)F", "Cc1ccc(cc1)S(=O)(=O)O", "OS(=O)(=O)O", "OP(=O)(O)O"),
        *("OC=O", "OC(=O)C(=O)O", "OC(=O)C=CC(=O)O", "OC(=O)C(O)C(O)C(=O)O", "OC(=O)CC(O)(CC(=O)O)C(=O)O"),
        *("CS(C)=O", "ClCCl", "ClC(Cl)Cl"),
    ]
}
_ATOM_NAME = re.compile(r"[A-Z][A-Za-z]?[0-9]*")
_DECIMAL_NUMBER = re.compile(r"[0-9]\.[0-9]")


class NoStructureColumnError(InputError):
    """No column of the table contains structures."""


class AmbiguousStructureColumnError(InputError):
    """Several columns contain different structures, and their names rank equally."""


class _Evidence(IntEnum):
    """The reason to take a column for the structures, from the weakest to the strongest."""

    SUBSTRUCTURES = 1
    NAME_ONLY = 2
    INCHIS = 3
    UNNAMED_SMILES = 4
    MOLBLOCKS = 5
    NAMED_SMILES = 6


def detect_notation(cell: Any) -> Notation | None:
    """Return the notation of the structure in `cell`, or None if it has none."""
    if not isinstance(cell, str):
        return None
    if is_smiles(cell):
        return "smiles"
    if cell.lstrip().startswith(INCHI_PREFIX) and len(cell.split()) == 1:
        return "inchi"
    return "molblock" if is_molblock(cell) else None


def is_structure(cell: Any) -> bool:
    """Return whether `cell` is a SMILES, an InChI or a molblock."""
    return detect_notation(cell) is not None


def detect_column_notation(cells: Sequence[Any]) -> Notation:
    """Return the most frequent notation of `cells`, or "smiles" if they have no structure."""
    counts = Counter(notation for cell in cells if (notation := detect_notation(cell)))
    return max(counts, key=counts.__getitem__, default="smiles")


def are_trivial_molecules(smiles_cells: Sequence[str]) -> bool:
    """Return whether `smiles_cells` are mostly salts, solvents and flags, or repeat a few small molecules."""
    atom_counts = [len(list_elements(cell)) for cell in smiles_cells]
    trivial_count = sum(
        count <= MAX_TRIVIAL_ATOM_COUNT
        or (count <= MAX_ADDITIVE_ATOM_COUNT and _get_composition(cell) in _ADDITIVE_COMPOSITIONS)
        for cell, count in zip(smiles_cells, atom_counts, strict=True)
    )
    if 2 * trivial_count > len(atom_counts):
        return True
    distinct_count = len(set(smiles_cells))
    return (
        2 * distinct_count < len(smiles_cells) and distinct_count <= 10 and max(atom_counts) <= MAX_ADDITIVE_ATOM_COUNT
    )


def select_structure_column(
    source_name: str, names: Sequence[str], columns: Sequence[Sequence[Any]], has_header: bool
) -> int:
    """Return the index of the structure column. `columns` has the sampled cells for each of `names`.

    Raise `NoStructureColumnError` if there is none, and `AmbiguousStructureColumnError` if the best ones disagree.
    """
    if not has_header and _is_atom_list(columns):
        raise InputError(f"{source_name} lists atoms and their coordinates, not compounds. Convert it to SDF.")
    scores = {}
    for index, (name, cells) in enumerate(zip(names, columns, strict=True)):
        name = name if has_header else ""
        is_conventional = not has_header and index == 0  # the first column of a SMILES file
        if evidence := _find_evidence(name, cells, is_conventional):
            rank = rank_structure_name(name)
            scores[index] = (evidence, rank, rank > StructureRank.NONE or len(set(map(str, cells))) > 1)
    if not scores:
        column_listing = f" Its columns are {format_column_names(names)}." if has_header else ""
        raise NoStructureColumnError(
            f"Found no SMILES, molfiles or InChIs of compounds in {source_name}.{column_listing} Save it with a "
            f"SMILES column or as SDF, or name the column with {format_parameter('smiles_column')}."
        )
    best_score = max(scores.values())
    best_indices = [index for index, score in scores.items() if score == best_score]
    if len(best_indices) == 1 or (best_indices[0] == 0 and not has_header):
        return best_indices[0]
    cxsmiles_indices = [index for index in best_indices if "cx" in names[index].lower()]
    # An exporter may order the atoms of its SMILES and its CXSMILES differently.
    normalise = _get_composition if len(cxsmiles_indices) == 1 else format_cell
    if len({tuple(map(normalise, columns[index])) for index in best_indices}) == 1:
        return (cxsmiles_indices or best_indices)[0]
    choices = format_column_names([names[index] for index in best_indices])
    raise AmbiguousStructureColumnError(
        f"{source_name} has several columns of structures: {choices}. "
        f"Choose one with {format_parameter('smiles_column')}."
    )


def _find_evidence(name: str, cells: Sequence[Any], is_conventional: bool) -> _Evidence | None:
    """Return the evidence that the column `name`, with the sampled `cells`, has the structures of the compounds."""
    words = set(split_column_name(name))
    if words & _ADDITIVE_WORDS and not words & _WHOLE_STRUCTURE_WORDS:
        return None
    rank = rank_structure_name(name)
    has_smiles_name = rank >= StructureRank.QUALIFIED_SMILES
    notation = detect_column_notation(cells)
    structures = [cell.strip() for cell in cells if detect_notation(cell) == notation]
    if not structures:
        return _Evidence.NAME_ONLY if has_smiles_name else None
    texts = [text for text in map(format_cell, cells) if text and not is_missing_marker(text)]
    # A malformed SMILES counts only where SMILES are expected, because well names such as B03 look like one.
    is_expected = is_conventional or rank > StructureRank.NONE
    plausible_count = sum(is_structure(text) or (is_expected and has_only_smiles_tokens(text)) for text in texts)
    if 2 * plausible_count < len(texts) and not has_smiles_name:
        return None
    if notation == "smiles" and not is_expected and are_trivial_molecules(structures):
        return None
    if words & _SUBSTRUCTURE_WORDS:
        return _Evidence.SUBSTRUCTURES
    if notation != "smiles":
        return _Evidence.MOLBLOCKS if notation == "molblock" else _Evidence.INCHIS
    return _Evidence.NAMED_SMILES if rank > StructureRank.NONE else _Evidence.UNNAMED_SMILES


def _is_atom_list(columns: Sequence[Sequence[Any]]) -> bool:
    """Return whether most rows of `columns` are an atom name such as `C` or `H12`, and then decimal numbers."""
    rows = [[format_cell(cell) for cell in row[:8]] for row in zip(*columns, strict=True)]
    atom_row_count = sum(
        bool(_ATOM_NAME.fullmatch(row[0]) and _DECIMAL_NUMBER.search(" ".join(row[1:])))
        and not any(len(cell) > MAX_TRIVIAL_ATOM_COUNT and is_structure(cell) for cell in row)
        for row in rows
    )
    return atom_row_count > 1 and 2 * atom_row_count >= len(rows)


def _get_composition(cell: Any) -> str:
    """Return the sorted heavy atoms of the SMILES `cell`."""
    return " ".join(sorted(element for element in list_elements(format_cell(cell)) if element != "H"))
