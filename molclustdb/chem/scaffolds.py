"""Murcko scaffolds and SMARTS matching."""

from functools import lru_cache

from rdkit import Chem

from molclustdb.chem.parsing import parse_smiles_without_stereo


@lru_cache(maxsize=8)
def parse_smarts(smarts: str) -> Chem.Mol:
    """Return the query molecule for `smarts`. It is cached, so callers must not modify it."""
    return Chem.MolFromSmarts(smarts)


def compute_scaffold(molecule: Chem.Mol) -> Chem.Mol:
    """Return the Murcko scaffold of `molecule`, prepared for substructure matching."""
    scaffold = Chem.MurckoDecompose(molecule)
    scaffold.UpdatePropertyCache(strict=False)
    Chem.FastFindRings(scaffold)
    return scaffold


def compute_scaffold_and_match(request: tuple[str, str | None]) -> tuple[str, bool]:
    """Return the scaffold SMILES of the `request` (SMILES, SMARTS), and whether the molecule matches the SMARTS.

    The scaffold has no stereochemistry, and is empty for an acyclic molecule.
    """
    smiles, smarts = request
    molecule = parse_smiles_without_stereo(smiles, needs_hybridisation=False)
    is_match = bool(smarts) and molecule.HasSubstructMatch(parse_smarts(smarts))
    return Chem.MolToSmiles(compute_scaffold(molecule), isomericSmiles=False), is_match
