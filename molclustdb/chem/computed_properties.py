"""Compute the sets of `config.computed_properties` for one structure."""

import hashlib
import math
from collections.abc import Callable
from functools import cache
from typing import Any

from rdkit import Chem, rdBase
from rdkit.Chem import QED, Descriptors, FilterCatalog, rdinchi, rdMolDescriptors

from molclustdb.chem.fingerprints import PROBE_SMILES
from molclustdb.chem.parsing import parse_smiles, write_smiles
from molclustdb.chem.scaffolds import compute_scaffold
from molclustdb.chem.standardisation import find_parent, is_plain_smiles
from molclustdb.config.computed_properties import PROPERTY_SETS

MAX_REASON_CHARS = 200
CATALOG_NAMES = ("PAINS", "Brenk", "NIH")


class _Row:
    """The `values` of one compound by column name, and the `errors` of the columns that have none."""

    def __init__(self) -> None:
        self.values: dict[str, Any] = {}
        self.errors: list[str] = []

    def compute_column(self, column: str, function: Callable[[Chem.Mol], Any], molecule: Chem.Mol) -> None:
        """Store `function(molecule)` in `column`. If that fails, record the reason and leave the column null."""
        try:
            value = function(molecule)
            if isinstance(value, float) and not math.isfinite(value):
                raise ValueError(f"the result is {value}")
            self.values[column] = value
        except (ArithmeticError, RuntimeError, ValueError) as error:
            self.errors.append(f"{column}: {' '.join(str(error).split())[:MAX_REASON_CHARS]}")


def compute_property_row(smiles: str, set_name: str) -> tuple[Any, ...]:
    """Return the columns of the set `set_name` for `smiles`, followed by the reason for any nulls, or None."""
    molecule = parse_smiles(smiles)
    parent_smiles = None if is_plain_smiles(smiles) else find_parent(molecule, smiles).smiles
    row = _Row()
    _FUNCTIONS_BY_SET[set_name](row, molecule, parse_smiles(parent_smiles) if parent_smiles else molecule)
    return *map(row.values.get, PROPERTY_SETS[set_name].column_types), "; ".join(row.errors) or None


def compute_set_digest(set_name: str) -> tuple[str, str]:
    """Return RDKit's name and version, and a digest that changes with the definition of the set `set_name`."""
    parts: list[Any] = list(PROPERTY_SETS[set_name].column_types)
    for smiles in PROBE_SMILES:
        # Rounding hides the differences between platforms.
        row = compute_property_row(smiles, set_name)
        parts += [f"{value:.6g}" if isinstance(value, float) else value for value in row]
        parts.append(find_parent(parse_smiles(smiles), smiles).smiles)
    if set_name == "alerts":
        for catalog in map(_load_catalog, CATALOG_NAMES):
            parts += [catalog.GetEntry(index).GetDescription() for index in range(catalog.GetNumEntries())]
    elif set_name == "descriptors":
        parts += [getattr(rdMolDescriptors, f"_Calc{name}_version") for name in _VERSIONED_DESCRIPTORS]
    return f"RDKit/{rdBase.rdkitVersion}", hashlib.sha256(repr(parts).encode()).hexdigest()[:32]


def _compute_identifiers(row: _Row, molecule: Chem.Mol, parent: Chem.Mol) -> None:
    for column, parent_column, function in (
        ("canonical_smiles", "canonical_parent_smiles", write_smiles),
        ("inchikey", "parent_inchikey", _compute_inchikey),
    ):
        row.compute_column(column, function, molecule)
        if parent is molecule:
            row.values[parent_column] = row.values.get(column)
        else:
            row.compute_column(parent_column, function, parent)


def _compute_inchikey(molecule: Chem.Mol) -> str:
    inchi, _, message, _, _ = rdinchi.MolToInchi(molecule, "")
    if not inchi:
        raise ValueError(message or "the structure has no standard InChI")
    return rdinchi.InchiToInchiKey(inchi)


_FUNCTIONS_BY_DESCRIPTOR: dict[str, Callable[[Chem.Mol], Any]] = {
    "mw": Descriptors.MolWt,
    "logp": lambda molecule: rdMolDescriptors.CalcCrippenDescriptors(molecule)[0],
    "tpsa": rdMolDescriptors.CalcTPSA,
    "hbd": rdMolDescriptors.CalcNumHBD,
    "hba": rdMolDescriptors.CalcNumHBA,
    "rotatable_bonds": rdMolDescriptors.CalcNumRotatableBonds,
    "rings": rdMolDescriptors.CalcNumRings,
    "aromatic_rings": rdMolDescriptors.CalcNumAromaticRings,
    "fraction_csp3": rdMolDescriptors.CalcFractionCSP3,
    "qed": QED.qed,
    "scaffold": lambda molecule: Chem.MolToSmiles(compute_scaffold(molecule), isomericSmiles=False),
}
# RDKit increments the version of a descriptor when it changes the definition.
_VERSIONED_DESCRIPTORS = ("CrippenDescriptors", "TPSA", "NumHBD", "NumHBA", "NumRotatableBonds", "NumAromaticRings")


def _compute_descriptors(row: _Row, molecule: Chem.Mol, parent: Chem.Mol) -> None:
    for column, function in _FUNCTIONS_BY_DESCRIPTOR.items():
        row.compute_column(column, function, parent)


def _compute_alerts(row: _Row, molecule: Chem.Mol, parent: Chem.Mol) -> None:
    matches = [
        (name, entry.GetDescription()) for name in CATALOG_NAMES for entry in _load_catalog(name).GetMatches(parent)
    ]
    catalogs = [name for name, _ in matches]
    row.values.update(
        has_alert=bool(matches), is_pains="PAINS" in catalogs, catalogs=catalogs, alerts=[alert for _, alert in matches]
    )


@cache
def _load_catalog(name: str) -> Any:
    return FilterCatalog.FilterCatalog(getattr(FilterCatalog.FilterCatalogParams.FilterCatalogs, name.upper()))


_FUNCTIONS_BY_SET = {
    "identifiers": _compute_identifiers,
    "descriptors": _compute_descriptors,
    "alerts": _compute_alerts,
}
