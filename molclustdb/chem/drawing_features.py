"""Interpret the features of a drawing that RDKit reads but omits from a SMILES: labels, brackets and queries."""

import re
from functools import cache

from rdkit import Chem
from rdkit.Chem import rdqueries

from molclustdb.chem.abbreviations import find_abbreviation, normalise_label
from molclustdb.errors import InputError

ALIAS_PROPERTY = "molFileAlias"
_LABEL_PROPERTIES = (ALIAS_PROPERTY, "atomLabel", "dummyLabel")
_ATTACHMENT_PROPERTY = "molAttchpt"
# Superatoms and multiple groups list all their atoms. The other types here only annotate a structure.
_COMPLETE_GROUP_TYPES = ("SUP", "MUL", "DAT", "COM", "MIX", "FOR")
_TETRAHEDRAL_TAGS = (Chem.ChiralType.CHI_TETRAHEDRAL_CW, Chem.ChiralType.CHI_TETRAHEDRAL_CCW)

_is_wildcard_label = re.compile(r"\*|R|star_e|_AP\d+").fullmatch
_is_r_group_label = re.compile(r"_?R[\d#']*").fullmatch
_match_element_label = re.compile(r"(?:H(\d?)(?=[A-Z]))?([A-Z][a-z]?)(?:H(\d?))?([+-]?)").fullmatch


@cache
def get_atomic_numbers() -> dict[str, int]:
    """Return the atomic number of each element symbol."""
    table = Chem.GetPeriodicTable()
    return {table.GetElementSymbol(number): number for number in range(1, 119)}


@cache
def _get_feature_query() -> Chem.QueryAtom:
    query = rdqueries.AtomNumEqualsQueryAtom(0)
    for name in (*_LABEL_PROPERTIES, _ATTACHMENT_PROPERTY):
        query.ExpandQuery(rdqueries.HasPropQueryAtom(name), Chem.CompositeQueryType.COMPOSITE_OR)
    return query


def has_drawing_features(molecule: Chem.Mol) -> bool:
    """Return whether `expand_labels` or `check_definite_structure` may have an effect on `molecule`."""
    return bool(
        molecule.HasQuery()
        or len(molecule.GetAtomsMatchingQuery(_get_feature_query()))
        or len(Chem.GetMolSubstanceGroups(molecule))
        or molecule.HasProp("_molLinkNodes")
    )


def expand_labels(molecule: Chem.Mol) -> Chem.Mol:
    """Return an unsanitised copy of `molecule` with each known label replaced by its atoms. Other labels remain."""
    expanded = Chem.RWMol(molecule)
    _copy_superatom_labels(expanded)
    labels = {atom.GetIdx(): normalise_label(label) for atom in expanded.GetAtoms() if (label := _get_label(atom))}
    # "N3" is an azide, unless the labels number the atoms.
    atom_names = {index for index, label in labels.items() if _is_atom_name(expanded.GetAtomWithIdx(index), label)}
    if all(labels[index] == "N3" and expanded.GetAtomWithIdx(index).GetDegree() == 1 for index in atom_names):
        atom_names = set()
    for index, label in labels.items():
        if index in atom_names:
            _clear_labels(expanded.GetAtomWithIdx(index))
        else:
            _expand_label(expanded, index, label)
    expanded.UpdatePropertyCache(strict=False)
    return expanded.GetMol()


def check_definite_structure(molecule: Chem.Mol) -> None:
    """Raise `InputError` if `molecule`, a result of `expand_labels`, does not describe exactly one structure."""
    for group in Chem.GetMolSubstanceGroups(molecule):
        group_type = group.GetProp("TYPE")
        # Generic brackets around whole fragments only carry a charge or a stoichiometry.
        encloses_fragments = group_type == "GEN" and not len(group.GetBonds())
        if group_type not in _COMPLETE_GROUP_TYPES and not encloses_fragments:
            raise InputError(f"the structure has polymer brackets (an S-group of type {group_type})")
    if molecule.HasProp("_molLinkNodes"):
        raise InputError("the structure has a link node, which repeats an atom a variable number of times")
    for bond in molecule.GetBonds():
        atom_numbers = f"{bond.GetBeginAtomIdx() + 1} and {bond.GetEndAtomIdx() + 1}"
        # A dative bond with several endpoints is a haptic bond, which a SMILES cannot express either.
        if bond.HasProp("_MolFileBondEndPts"):
            raise InputError(f"the structure has a variable attachment or multicentre bond at atoms {atom_numbers}")
        if bond.HasQuery():
            raise InputError(f"the structure has a query bond between atoms {atom_numbers}")
    for atom in molecule.GetAtoms():
        if feature := _describe_indefinite_atom(atom):
            raise InputError(f"the structure has {feature} at atom {atom.GetIdx() + 1}")


def group_stereocentres(molecule: Chem.Mol, group_type: Chem.StereoGroupType) -> Chem.Mol:
    """Return `molecule` with the stereocentres that are in no stereo group in one new group of `group_type`."""
    grouped = Chem.RWMol(molecule)
    groups = list(grouped.GetStereoGroups())
    grouped_indices = {atom.GetIdx() for group in groups for atom in group.GetAtoms()}
    centre_indices = {atom.GetIdx() for atom in grouped.GetAtoms() if atom.GetChiralTag() in _TETRAHEDRAL_TAGS}
    if centre_indices <= grouped_indices:
        return molecule
    new_group = Chem.CreateStereoGroup(group_type, grouped, sorted(centre_indices - grouped_indices))
    grouped.SetStereoGroups([*groups, new_group])
    return grouped.GetMol()


def _get_label(atom: Chem.Atom) -> str:
    # A real atom can keep the `dummyLabel` of the wildcard that it replaced.
    names = _LABEL_PROPERTIES[:-1] if atom.GetAtomicNum() else _LABEL_PROPERTIES
    labels = (atom.GetProp(name).strip() for name in names if atom.HasProp(name))
    label = next(filter(None, labels), "")
    is_bare_wildcard = not label and not atom.GetAtomicNum() and atom.HasQuery() and atom.GetSmarts() == "*"
    return "*" if is_bare_wildcard else label.removesuffix("_p")  # CXSMILES marks a pseudoatom with "_p"


def _clear_labels(atom: Chem.Atom) -> None:
    for name in _LABEL_PROPERTIES:
        atom.ClearProp(name)


def _is_atom_name(atom: Chem.Atom, label: str) -> bool:
    """Return whether `label` only numbers `atom`, as "7" and "C12" do."""
    return bool(atom.GetAtomicNum() and re.fullmatch(rf"(?:{atom.GetSymbol()})?\d+[a-z']?", label))


def _copy_superatom_labels(molecule: Chem.RWMol) -> None:
    """Label the atom of each superatom that consists of a placeholder and not of its atoms."""
    for group in Chem.GetMolSubstanceGroups(molecule):
        if group.GetProp("TYPE") == "SUP" and len(group.GetAtoms()) == 1 and group.HasProp("LABEL"):
            atom = molecule.GetAtomWithIdx(group.GetAtoms()[0])
            label = group.GetProp("LABEL")
            if not atom.GetAtomicNum() or find_abbreviation(normalise_label(label), atom.GetDegree()):
                atom.SetProp(ALIAS_PROPERTY, label)


def _expand_label(molecule: Chem.RWMol, index: int, label: str) -> None:
    """Replace atom `index` of `molecule` by the atoms that `label` names, if it is known and fits the atom's bonds."""
    atom = molecule.GetAtomWithIdx(index)
    valence = int(sum(bond.GetBondTypeAsDouble() for bond in atom.GetBonds()))
    if _is_wildcard_label(label) and not atom.GetAtomicNum():
        wildcard = Chem.Atom(0)  # without the query that RDKit adds for some formats
        wildcard.SetIsotope(atom.GetIsotope())
        wildcard.SetAtomMapNum(atom.GetAtomMapNum())
        wildcard.SetFormalCharge(atom.GetFormalCharge())
        molecule.ReplaceAtom(index, wildcard)
    elif smiles := find_abbreviation(label, valence):
        group = Chem.MolFromSmiles(smiles, sanitize=False)
        first_atom, *other_atoms = group.GetAtoms()
        if atom.GetFormalCharge() in (0, first_atom.GetFormalCharge()):
            molecule.ReplaceAtom(index, first_atom)  # its bonds keep their order, and its neighbours their chirality
            indices = [index, *map(molecule.AddAtom, other_atoms)]
            for bond in group.GetBonds():
                molecule.AddBond(indices[bond.GetBeginAtomIdx()], indices[bond.GetEndAtomIdx()], bond.GetBondType())
    elif element := _parse_element_label(label, valence):
        if element.GetAtomicNum() == atom.GetAtomicNum() and element.GetFormalCharge() in (0, atom.GetFormalCharge()):
            _clear_labels(atom)
        else:
            element.SetChiralTag(atom.GetChiralTag())
            element.SetIsAromatic(atom.GetIsAromatic())
            molecule.ReplaceAtom(index, element)


def _parse_element_label(label: str, valence: int) -> Chem.Atom | None:
    """Return the atom of a label such as "Cl", "NH2", "HO" or "Na+" that has bonds of total order `valence`."""
    match = _match_element_label(label)
    if not match or match[2] not in get_atomic_numbers():
        return None
    atom = Chem.Atom(match[2])
    # With a bond, "Ar", "Y" and "W" are generic groups and not elements.
    if valence and max(Chem.GetPeriodicTable().GetValenceList(match[2])) <= 0:
        return None
    atom.SetFormalCharge({"+": 1, "-": -1, "": 0}[match[4]])
    atom.SetNumExplicitHs(sum(int(count or 1) for count in (match[1], match[3]) if count is not None))
    return atom


def _describe_indefinite_atom(atom: Chem.Atom) -> str | None:
    label = _get_label(atom)
    if _is_r_group_label(label) or atom.HasProp("_MolFileRLabel"):
        return "an R group"
    if atom.HasQuery() and (smarts := atom.GetSmarts()) != "*":
        return f"{'an atom list' if ',' in smarts else 'a query atom'} ({smarts[:40]})"
    if label:
        return f"the unknown alias {label[:40]!r}"
    return "an attachment point" if atom.HasProp(_ATTACHMENT_PROPERTY) else None
