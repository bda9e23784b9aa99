"""Match a core, and cut a molecule into that core and its R-groups, in the notation of RDKit's RGroupDecomposition.

That class holds a whole series in one process, and renumbers the sites for each batch. These tasks take one molecule
each, and `algorithms/rgroup_sites.py` chooses the sites for the whole series between them.
"""

import re
from collections.abc import Mapping, Sequence
from functools import lru_cache

from rdkit import Chem
from rdkit.Chem import rdDepictor

from molclustdb.algorithms.rgroup_sites import CoreMatch
from molclustdb.chem.depiction import MAX_DRAWN_ATOMS, render_molecule
from molclustdb.chem.parsing import parse_smiles
from molclustdb.chem.substructure_query import parse_user_smarts
from molclustdb.errors import InputError

MAX_MATCH_COUNT = 1_000
DRAWING_SCALE = 1.8
_ATTACHMENT_PATTERN = re.compile(r"\*|\[(?:\d*\*|#0)(?::\d+)?\]")


def describe_core(smarts: str) -> tuple[str, dict[int, int]]:
    """Return `smarts` without its attachment points, and the core atom of each numbered one, by number."""
    core, atoms_by_label = _parse_core(smarts)
    return Chem.MolToSmarts(core), atoms_by_label


def list_core_matches(smiles: str, smarts: str) -> list[CoreMatch]:
    """Return the matches of the core `smarts` that differ in their substituents. The list is empty if there is none."""
    molecule = _parse_unmapped_smiles(smiles)
    substituents_by_atoms: dict[frozenset[int], list[tuple[int, str, int]]] = {}
    matches: dict[tuple[tuple[int, str], ...], CoreMatch] = {}
    for atoms in molecule.GetSubstructMatches(_parse_core(smarts)[0], uniquify=False, maxMatches=MAX_MATCH_COUNT):
        atom_set = frozenset(atoms)
        if atom_set not in substituents_by_atoms:
            substituents_by_atoms[atom_set] = _list_substituents(molecule, atom_set)
        substituents = sorted((atoms.index(atom), text, bond) for atom, text, bond in substituents_by_atoms[atom_set])
        matches.setdefault(tuple(substituent[:2] for substituent in substituents), (atoms, tuple(substituents)))
    return [matches[key] for key in sorted(matches)]


def cut_rgroups(
    request: tuple[str, Sequence[int], Mapping[int, int]], atoms_by_label: Mapping[int, int]
) -> tuple[str, dict[int, str]]:
    """Return the labelled core, and the R-groups by label, for the `request` (SMILES, matched atoms, bond by label).

    `atoms_by_label` has the core atom of each site. A site without a bond gets a hydrogen, if its atom has one left.
    """
    smiles, atoms, bonds_by_label = request
    bonds_by_label = dict(bonds_by_label)
    molecule = _parse_unmapped_smiles(smiles)
    free_sites = {label: atoms[atom] for label, atom in atoms_by_label.items() if label not in bonds_by_label}
    if free_sites:
        first_hydrogen = molecule.GetNumAtoms()
        molecule = Chem.AddHs(molecule, onlyOnAtoms=list(set(free_sites.values())))
        for label, atom in free_sites.items():
            for bond in molecule.GetAtomWithIdx(atom).GetBonds():
                if bond.GetOtherAtomIdx(atom) >= first_hydrogen and bond.GetIdx() not in bonds_by_label.values():
                    bonds_by_label[label] = bond.GetIdx()
                    break
    return _cut_bonds(molecule, frozenset(atoms), bonds_by_label, is_labelled=True)


def draw_fragment(smiles: str) -> str:
    """Return the SVG of a core or an R-group. It may contain part of an aromatic ring, so it is not sanitised."""
    fragment = Chem.MolFromSmiles(smiles, sanitize=False)
    if fragment.GetNumAtoms() > MAX_DRAWN_ATOMS:
        raise InputError(f"too large to draw ({fragment.GetNumAtoms():,} atoms)")
    fragment.UpdatePropertyCache(strict=False)
    Chem.GetSymmSSSR(fragment)
    Chem.SetHybridization(fragment)
    Chem.AssignStereochemistry(fragment)
    for atom in fragment.GetAtoms():
        if label := atom.GetAtomMapNum():
            atom.SetProp("atomLabel", f"R{label}")
            atom.SetAtomMapNum(0)
    rdDepictor.Compute2DCoords(fragment, useRingTemplates=True)
    rdDepictor.StraightenDepiction(fragment)
    return render_molecule(fragment, None, DRAWING_SCALE)


@lru_cache(maxsize=8)
def _parse_core(smarts: str) -> tuple[Chem.Mol, dict[int, int]]:
    """Return the query without its terminal `*` atoms, which may stand for hydrogen, and its atoms by label."""
    core = Chem.RWMol(Chem.MergeQueryHs(parse_user_smarts(smarts)))
    attachments = [
        atom for atom in core.GetAtoms() if atom.GetDegree() == 1 and _ATTACHMENT_PATTERN.fullmatch(atom.GetSmarts())
    ]
    removed_indices = [atom.GetIdx() for atom in attachments]
    kept_indices = [index for index in range(core.GetNumAtoms()) if index not in removed_indices]
    atoms_by_label = {}
    for atom in attachments:
        neighbour_index = atom.GetNeighbors()[0].GetIdx()
        if neighbour_index in removed_indices:
            raise InputError("it has two attachment points with no atom between them")
        if label := atom.GetAtomMapNum():
            if label in atoms_by_label:
                raise InputError(f"it has the attachment point [*:{label}] twice")
            atoms_by_label[label] = kept_indices.index(neighbour_index)
    for index in reversed(removed_indices):
        core.RemoveAtom(index)
    return core.GetMol(), atoms_by_label


def _parse_unmapped_smiles(smiles: str) -> Chem.Mol:
    molecule = parse_smiles(smiles)
    if ":" in smiles:  # atom map numbers would be read as labels
        for atom in molecule.GetAtoms():
            atom.SetAtomMapNum(0)
    return molecule


def _list_substituents(molecule: Chem.Mol, core_atoms: frozenset[int]) -> list[tuple[int, str, int]]:
    """Return (atom index, unlabelled SMILES, bond index) for each bond that leaves `core_atoms`."""
    exits = [
        (atom, bond.GetIdx())
        for atom in core_atoms
        for bond in molecule.GetAtomWithIdx(atom).GetBonds()
        if bond.GetOtherAtomIdx(atom) not in core_atoms
    ]
    bonds_by_label = {label: bond for label, (_, bond) in enumerate(exits, 1)}
    _, rgroups = _cut_bonds(molecule, core_atoms, bonds_by_label, is_labelled=False)
    return [(atom, rgroups[label], bond) for label, (atom, bond) in enumerate(exits, 1)]


def _cut_bonds(
    molecule: Chem.Mol, core_atoms: frozenset[int], bonds_by_label: Mapping[int, int], is_labelled: bool
) -> tuple[str, dict[int, str]]:
    """Return the SMILES of the core, with any components that are not attached to it, and of each label's fragment."""
    atom_count = molecule.GetNumAtoms()
    labels = list(bonds_by_label)
    if labels:
        isotopes = [(index, index) for index in range(len(labels))]
        molecule = Chem.FragmentOnBonds(molecule, list(bonds_by_label.values()), dummyLabels=isotopes)
    labels_by_dummy = {}
    for index in range(atom_count, molecule.GetNumAtoms()):
        dummy = molecule.GetAtomWithIdx(index)
        labels_by_dummy[index] = labels[dummy.GetIsotope()]
        dummy.SetIsotope(0)
        dummy.SetAtomMapNum(labels_by_dummy[index] if is_labelled else 0)
    core_components, rgroups = [], {}
    atom_lists: list[tuple[int, ...]] = []
    fragments = Chem.GetMolFrags(molecule, asMols=True, sanitizeFrags=False, fragsMolAtomMapping=atom_lists)
    for fragment, atoms in zip(fragments, atom_lists, strict=True):
        fragment_labels = [labels_by_dummy[atom] for atom in atoms if atom >= atom_count]
        if fragment_labels and core_atoms.isdisjoint(atoms):
            rgroups.update(dict.fromkeys(fragment_labels, Chem.MolToSmiles(fragment)))
        elif is_labelled:
            core_components.append(Chem.MolToSmiles(Chem.RemoveHs(fragment, sanitize=False)))
    return ".".join(core_components), rgroups
