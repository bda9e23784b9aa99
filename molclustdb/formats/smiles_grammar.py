"""Recognise SMILES by syntax alone, without RDKit, so that no molecule can crash or hang the reading process."""

import re
from typing import Any

_BRACKET_ATOM = (
    r"\[[0-9]*(?:[A-Z][a-z]?|[bcnops*]|se|as|te|si|#[0-9]+)(?:@[@A-Z0-9]*)?(?:H[0-9]*)?[-+0-9]*(?::[0-9]+)?\]"
)
_ATOM = rf"{_BRACKET_ATOM}|Br|Cl|[BCNOPSFIbcnops*]"
_RING_CLOSURE = r"%[0-9]{2}|%\([0-9]+\)|[0-9]"
_ATOM_OR_RING_CLOSURE = re.compile(f"({_ATOM})|({_RING_CLOSURE})")
_TOKEN_SEQUENCE = re.compile(rf"(?=[\[A-Za-z*])(?:{_ATOM}|{_RING_CLOSURE}|->|<-|[-=#$:/\\.()~])++")


def has_only_smiles_tokens(text: str) -> bool:
    """Return whether `text` consists of SMILES tokens. This includes malformed SMILES such as `C1CC(`."""
    return _TOKEN_SEQUENCE.fullmatch(text) is not None


def is_smiles(cell: Any) -> bool:
    """Return whether `cell` is a well-formed SMILES, with or without a CXSMILES block. `B03` and `no` are not."""
    if not isinstance(cell, str):
        return False
    smiles, *suffix = cell.split(None, 1) or [""]
    if suffix and not suffix[0].startswith("|"):
        return False
    if not has_only_smiles_tokens(smiles) or smiles.count("(") != smiles.count(")"):
        return False
    open_rings: dict[str, int] = {}  # ring-closure label -> number of the atom that opened it
    atom_count = 0
    has_aromatic_atom = has_ring = False
    for atom, ring_label in _ATOM_OR_RING_CLOSURE.findall(smiles):
        if atom:
            atom_count += 1
            has_aromatic_atom |= atom[0].islower()
        elif ring_label not in open_rings:
            open_rings[ring_label] = atom_count
            has_ring = True
        elif open_rings.pop(ring_label) == atom_count:  # an atom cannot bond to itself
            return False
    return not open_rings and (has_ring or not has_aromatic_atom)


def list_elements(smiles: str) -> list[str]:
    """Return the element symbol, in upper case, of each atom that is written in `smiles`."""
    atoms = [atom for atom, _ in _ATOM_OR_RING_CLOSURE.findall(smiles.strip().partition(" ")[0]) if atom]
    return [re.sub(r"^\[[0-9]*([A-Za-z*#][a-z]?).*", r"\1", atom).upper() for atom in atoms]


def has_unclosed_block(cell: str) -> bool:
    """Return whether `cell` has a CXSMILES block without its closing `|`."""
    return " |" in cell and cell.count("|") == 1
