"""Minimal RDKit loops that compute the same values as `molclustdb compute`, and discard them."""

from functools import cache
from multiprocessing import Pool
from pathlib import Path
from typing import Any

from rdkit import Chem, RDLogger
from rdkit.Chem import QED, Descriptors, FilterCatalog
from rdkit.Chem.Scaffolds.MurckoScaffold import MurckoScaffoldSmiles

CHUNK_SIZE = 200
DESCRIPTOR_FUNCTIONS = (
    *(Descriptors.MolWt, Descriptors.MolLogP, Descriptors.TPSA, Descriptors.NumHDonors, Descriptors.NumHAcceptors),
    *(Descriptors.NumRotatableBonds, Descriptors.RingCount, Descriptors.NumAromaticRings, Descriptors.FractionCSP3),
    QED.qed,
)


def run_property_loop(input_path: str, set_name: str, core_count: int) -> int:
    """Compute the set `set_name` for each SMILES in `input_path`, and return the number of results."""
    RDLogger.DisableLog("rdApp.*")
    function = {"identifiers": _compute_identifiers, "descriptors": _compute_descriptors, "alerts": _find_alerts}[
        set_name
    ]
    with Path(input_path).open() as lines, Pool(core_count) as pool:
        return sum(1 for _ in pool.imap(function, (line.split()[0] for line in lines), CHUNK_SIZE))


def _compute_identifiers(smiles: str) -> tuple[str, str]:
    molecule = Chem.MolFromSmiles(smiles)
    return Chem.MolToSmiles(molecule), Chem.MolToInchiKey(molecule)


def _compute_descriptors(smiles: str) -> list[Any]:
    molecule = Chem.MolFromSmiles(smiles)
    return [*(function(molecule) for function in DESCRIPTOR_FUNCTIONS), MurckoScaffoldSmiles(mol=molecule)]


def _find_alerts(smiles: str) -> list[str]:
    return [entry.GetDescription() for entry in _load_catalog().GetMatches(Chem.MolFromSmiles(smiles))]


@cache
def _load_catalog() -> Any:
    parameters = FilterCatalog.FilterCatalogParams()
    for name in ("PAINS", "BRENK", "NIH"):
        parameters.AddCatalog(getattr(parameters.FilterCatalogs, name))
    return FilterCatalog.FilterCatalog(parameters)
