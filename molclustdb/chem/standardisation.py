"""Find the parent of a structure by removing salts, solvents and charges, and classify it."""

import re
from enum import IntEnum
from functools import cache, lru_cache
from typing import NamedTuple

from rdkit import Chem
from rdkit.Chem import rdMolDescriptors, rdMolHash

from molclustdb.chem import salts
from molclustdb.chem.neutralisation import neutralise_fragment
from molclustdb.chem.parsing import write_smiles

# Atomic numbers.
_NITROGEN = 7
NON_METALS = (0, 1, 2, 5, 6, 7, 8, 9, 10, 14, 15, 16, 17, 18, 32, 33, 34, 35, 36, 52, 53, 54, 85, 86)
_ANION_ELEMENTS = frozenset({7, 8, 9, 16, 17, 35, 53})

_METAL = Chem.MolFromSmarts("[" + ";".join(f"!#{number}" for number in NON_METALS) + "]")
_ORGANIC_CARBON = Chem.MolFromSmarts("[#6;!$([CX2](#N)[!#6]);!$([CH]#N);!H0,$(*~[#6,#15,F,Cl,Br,I]),$(*(~[#7])~[#7])]")
_TRIPEPTIDE = Chem.MolFromSmarts("N[CX4]C(=O)N[CX4]C(=O)N[CX4]C=O")
_AMINE = Chem.MolFromSmarts("[$([NX3;!$(N[C,S]=[O,S])]),$([#7+;!$(*~[O-])]),nX2]")
_SULFONIC_ACID = Chem.MolFromSmarts("S(=O)(=O)[OH]")

_NITRO_SMILES = re.compile(r"\[N\+\]\(=O\)\[O-\]|\[N\+\]\(\[O-\]\)=O|O=\[N\+\]\(\[O-\]\)|\[O-\]\[N\+\]\(=O\)")
# Matches a fragment separator, a wildcard, a dative or query bond, a CXSMILES block, or a bracket atom that is charged,
# an unlabelled hydrogen or an uncommon element.
_find_non_plain_token = re.compile(r"[.*~<>|]|\[(?!nH\]|\d+H\]|\d*(?:[BCNOFPSIcn]|Cl|Br|Si|Se|se)@{0,2}H?\d?\])").search


class _FragmentRank(IntEnum):
    """The parent is chosen among the fragments of the highest rank."""

    INORGANIC = 0
    SOLVENT = 1
    ACID = 2
    BASE = 3
    ACTIVE_ACID = 4
    UNLISTED = 5


class Parent(NamedTuple):
    molecule: Chem.Mol
    smiles: str | None  # None if the structure is its own parent
    is_mixture: bool  # whether several different fragments have the highest rank


def is_plain_smiles(smiles: str) -> bool:
    """Return True if the text shows a single fragment, with no metal and no charge outside nitro groups."""
    return not _find_non_plain_token(smiles) or not _find_non_plain_token(_NITRO_SMILES.sub("", smiles))


def find_parent(original: Chem.Mol, smiles: str | None = None) -> Parent:
    """Return the neutralised largest fragment of the highest rank.

    A metal complex is returned unchanged. A wholly inorganic salt keeps all its fragments, with its metals ionised.
    If `original` was parsed from `smiles`, a parent that is an unchanged fragment of it keeps its text.
    """
    molecule = original
    if original.HasSubstructMatch(_METAL):
        ionised = _ionise_metals(original)
        if ionised is None:
            return Parent(original, None, False)
        molecule = ionised
    atom_indices = Chem.GetMolFrags(molecule)
    if len(atom_indices) == 1:
        neutral = neutralise_fragment(molecule)
        return Parent(neutral, None if neutral is original else write_smiles(neutral), False)

    drawn_fragments = Chem.GetMolFrags(molecule, asMols=True)
    fragments = [neutralise_fragment(fragment) for fragment in drawn_fragments]
    ranks = [_rank_fragment(fragment) for fragment in fragments]
    max_rank = max(ranks)
    if max_rank == _FragmentRank.INORGANIC:
        return Parent(molecule, None if molecule is original else write_smiles(molecule), False)
    index, is_mixture = _choose_fragment({i: fragments[i] for i, rank in enumerate(ranks) if rank == max_rank})
    parent = fragments[index]
    is_unchanged = parent is drawn_fragments[index]
    parent_smiles = _find_fragment_text(original, smiles, atom_indices[index]) if smiles and is_unchanged else None
    return Parent(parent, parent_smiles or write_smiles(parent), is_mixture)


def is_inorganic(molecule: Chem.Mol, smiles: str) -> bool:
    """Return whether `molecule` has no carbon except as carbonate, cyanide, carbonyl or similar.

    `smiles` is its SMILES, which often makes the substructure search unnecessary.
    """
    return not ("cc" in smiles or "CC" in smiles or molecule.HasSubstructMatch(_ORGANIC_CARBON))


def is_peptide(molecule: Chem.Mol, smiles: str) -> bool:
    """Return whether `molecule` has three consecutive alpha-amino acid residues. Its `smiles` is a prefilter."""
    passes_prefilter = smiles.count("=") >= 3 and smiles.count("N") >= 3 and smiles.count("O") >= 3
    return passes_prefilter and molecule.HasSubstructMatch(_TRIPEPTIDE)


def _ionise_metals(molecule: Chem.Mol) -> Chem.Mol | None:
    """Return the salt `molecule` with its metals as free ions, or None if it is a complex."""
    metals = [molecule.GetAtomWithIdx(index) for (index,) in molecule.GetSubstructMatches(_METAL, maxMatches=1 << 20)]
    if not all(map(_is_counter_ion, metals)):
        return None
    bonds = [(metal.GetIdx(), neighbour.GetIdx()) for metal in metals for neighbour in metal.GetNeighbors()]
    if not bonds:
        return molecule
    ionised = Chem.RWMol(molecule)
    for metal_index, anion_index in bonds:
        ionised.RemoveBond(metal_index, anion_index)
        for index, charge_delta in (metal_index, 1), (anion_index, -1):
            atom = ionised.GetAtomWithIdx(index)
            atom.SetFormalCharge(atom.GetFormalCharge() + charge_delta)
    return None if Chem.SanitizeMol(ionised, catchErrors=True) else ionised.GetMol()


def _is_counter_ion(metal: Chem.Atom) -> bool:
    neighbour_elements = {neighbour.GetAtomicNum() for neighbour in metal.GetNeighbors()}
    return (
        metal.GetAtomicNum() in salts.SALT_METALS
        and neighbour_elements <= _ANION_ELEMENTS
        and all(bond.GetBondType() == Chem.BondType.SINGLE for bond in metal.GetBonds())
        and not (metal.IsInRing() and _NITROGEN in neighbour_elements)  # a chelate, such as chlorophyll
    )


def _choose_fragment(candidates: dict[int, Chem.Mol]) -> tuple[int, bool]:
    """Return the key of the parent among `candidates`, which have one rank, and whether any two of them differ."""
    if len(candidates) == 1:
        return next(iter(candidates)), False
    smiles = {index: write_smiles(fragment) for index, fragment in candidates.items()}
    amine_indices = {index for index, fragment in candidates.items() if fragment.HasSubstructMatch(_AMINE)}

    def get_priority(index: int) -> tuple[bool, int, str]:
        # Beside an amine, a sulfonic acid that is no amine itself is the counter-ion, whatever its size.
        fragment = candidates[index]
        is_counter_ion = amine_indices and index not in amine_indices and fragment.HasSubstructMatch(_SULFONIC_ACID)
        return not is_counter_ion, fragment.GetNumHeavyAtoms(), smiles[index]

    return max(candidates, key=get_priority), len(set(smiles.values())) > 1


def _find_fragment_text(molecule: Chem.Mol, smiles: str, atom_indices: tuple[int, ...]) -> str | None:
    """Return the dot-separated part of `smiles`, the source of `molecule`, that has exactly `atom_indices`."""
    texts = smiles.strip().split(".")
    fragments = Chem.GetMolFrags(molecule)
    # A ring closure across a dot joins two parts, and a dot within a branch splits one.
    if "|" in smiles or len(texts) != len(fragments) or any(text.count("(") != text.count(")") for text in texts):
        return None
    return dict(zip(fragments, texts, strict=True)).get(atom_indices)


def _rank_fragment(fragment: Chem.Mol) -> _FragmentRank:
    if not fragment.HasSubstructMatch(_ORGANIC_CARBON):
        return _FragmentRank.INORGANIC
    formula = rdMolDescriptors.CalcMolFormula(fragment)
    if formula not in _index_listed_fragments():
        return _FragmentRank.UNLISTED
    return _rank_isomer(formula, Chem.MolToSmiles(fragment, isomericSmiles=False))


@lru_cache(1 << 10)
def _rank_isomer(formula: str, smiles: str) -> _FragmentRank:
    """Return the rank of the listed fragment with `formula` that is a tautomer of `smiles`, or UNLISTED."""
    tautomer_hash = _hash_tautomer(smiles)
    matches = (rank for listed, rank in _index_listed_fragments()[formula] if _hash_tautomer(listed) == tautomer_hash)
    return next(matches, _FragmentRank.UNLISTED)


def _hash_tautomer(smiles: str) -> str | None:
    molecule = Chem.MolFromSmiles(smiles)
    return None if molecule is None else rdMolHash.MolHash(molecule, rdMolHash.HashFunction.HetAtomTautomer)


@cache
def _index_listed_fragments() -> dict[str, list[tuple[str, _FragmentRank]]]:
    """Return the SMILES and the rank of each fragment in `salts`, by molecular formula."""
    groups = {
        _FragmentRank.SOLVENT: salts.SOLVENTS,
        _FragmentRank.ACID: salts.ACIDS,
        _FragmentRank.BASE: salts.BASES,
        _FragmentRank.ACTIVE_ACID: salts.ACTIVE_ACIDS,
    }
    index: dict[str, list[tuple[str, _FragmentRank]]] = {}
    for rank, smiles_by_name in groups.items():
        for smiles in smiles_by_name.values():
            index.setdefault(rdMolDescriptors.CalcMolFormula(Chem.MolFromSmiles(smiles)), []).append((smiles, rank))
    return index
