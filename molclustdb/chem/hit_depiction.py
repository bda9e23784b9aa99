"""Depictions of the hits of a substructure search, with the match highlighted."""

from rdkit import Chem

from molclustdb.chem.depiction import draw_structure
from molclustdb.chem.parsing import parse_smiles
from molclustdb.chem.scaffolds import parse_smarts
from molclustdb.chem.substructure_query import get_target_smiles, parse_query
from molclustdb.config.substructure import SubstructureQuery


def draw_hit(request: tuple[str, str | None, str | None], query: SubstructureQuery) -> str:
    """Return `draw_structure` of the `request`, with `query` in place of its SMARTS."""
    smiles, reference_smiles, _ = request
    smarts = query.text if query.kind == "smarts" else Chem.MolToSmarts(parse_query(query))
    reference_smiles = _choose_drawn_form(reference_smiles, smarts, query.as_drawn) if reference_smiles else None
    return draw_structure((_choose_drawn_form(smiles, smarts, query.as_drawn), reference_smiles, smarts))


def _choose_drawn_form(smiles: str, smarts: str, as_drawn: bool) -> str:
    """Return the SMILES of the parent if the search matched that, so that a counter-ion is never highlighted."""
    target_smiles = get_target_smiles(smiles, as_drawn)
    return target_smiles if parse_smiles(target_smiles).HasSubstructMatch(parse_smarts(smarts)) else smiles
