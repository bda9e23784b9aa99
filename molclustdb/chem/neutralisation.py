"""Give the drawings and protonation states of one connected fragment a single form with as few charges as possible."""

from rdkit import Chem
from rdkit.Chem.MolStandardize import rdMolStandardize

from molclustdb.chem.resonance import cancel_conjugated_charges, choose_resonance_form

_CHARGED_ATOM = Chem.AtomFromSmarts("[!+0]")
# Oxygen comes first, so that the anion of a sulfinamide keeps its charge on nitrogen.
_YLIDES = [Chem.MolFromSmarts(f"[S,P,Se,As,Te;+,+2]-[{anion}]") for anion in ("O-;X1", "S,Se,N,C;-")]
_NITRONATE = Chem.MolFromSmarts("[C,N;+0]=[N+]([O-])[O-]")
_NITRO_ANION = Chem.MolFromSmarts("[C,N;-;$(*[N+](=O)[O-])]")
# Acidic atoms, from the strongest acid to the weakest.
_ACIDS = [
    Chem.MolFromSmarts(smarts)
    for smarts in ("[OH;$(OS=O)]", "[OH;$(OP=O)]", "[OH;$(OC=O)]", "[$([nH]1nnnc1),$([nH]1nncn1),$([NH](C=O)S(=O)=O)]")
]
# `force` protonates every anion, so that `_deprotonate_acids` chooses the site and not the drawing.
_UNCHARGER = rdMolStandardize.Uncharger(canonicalOrder=False, force=True, protonationOnly=True)
_REMOVE_STEREO_HYDROGENS = Chem.RemoveHsParameters()
_REMOVE_STEREO_HYDROGENS.removeDefiningBondStereo = True
_REMOVE_STEREO_HYDROGENS.showWarnings = False


def neutralise_fragment(fragment: Chem.Mol) -> Chem.Mol:
    """Return a neutralised copy of `fragment`, or the same object if it is already in its standard form."""
    fragment = _remove_imine_hydrogens(fragment)
    if not len(fragment.GetAtomsMatchingQuery(_CHARGED_ATOM)):
        return fragment
    rewritten = cancel_conjugated_charges(_rewrite_separated_charges(fragment))
    neutral = _transfer_protons(rewritten)
    charges, remaining_charges = _get_charges(rewritten), _get_charges(neutral)
    anion_indices = [index for index, charge in charges.items() if charge < remaining_charges.get(index, 0)]
    is_deprotonated = _deprotonate_acids(neutral, anion_indices)
    if remaining_charges == charges and not is_deprotonated:
        neutral = rewritten
    elif Chem.SanitizeMol(neutral, catchErrors=True):
        return fragment
    if remaining_charges:
        neutral = choose_resonance_form(neutral)
    return fragment if _get_charges(neutral) == _get_charges(fragment) else neutral


def _get_charges(molecule: Chem.Mol) -> dict[int, int]:
    """Return the charge of each charged atom by its index."""
    atoms = molecule.GetAtomsMatchingQuery(_CHARGED_ATOM)
    # Indexing is several times faster than RDKit's iterator.
    return {atom.GetIdx(): atom.GetFormalCharge() for atom in map(atoms.__getitem__, range(len(atoms)))}


def _remove_imine_hydrogens(fragment: Chem.Mol) -> Chem.Mol:
    """Remove the hydrogen atoms that RDKit keeps because they define the geometry of a double bond."""
    if fragment.GetNumAtoms() == fragment.GetNumHeavyAtoms():
        return fragment
    stripped = Chem.RemoveHs(fragment, _REMOVE_STEREO_HYDROGENS)
    if stripped.GetNumAtoms() == fragment.GetNumAtoms():
        return fragment
    Chem.AssignStereochemistry(stripped, cleanIt=True, force=True)
    return stripped


def _rewrite_separated_charges(fragment: Chem.Mol) -> Chem.Mol:
    """Return `fragment` with ylides such as [S+][O-] as double bonds, and nitronates as anions of nitro compounds."""
    if not any(map(fragment.HasSubstructMatch, (*_YLIDES, _NITRONATE))):
        return fragment
    rewritten = Chem.Mol(fragment)
    for pattern in _YLIDES:
        while match := rewritten.GetSubstructMatch(pattern):
            _donate_electron_pair(rewritten, match[1], match[0])
    while match := rewritten.GetSubstructMatch(_NITRONATE):
        _donate_electron_pair(rewritten, match[2], match[1])
        bond = rewritten.GetBondBetweenAtoms(match[0], match[1])
        bond.SetBondType(Chem.BondType.SINGLE)
        bond.SetStereo(Chem.BondStereo.STEREONONE)
        rewritten.GetAtomWithIdx(match[0]).SetFormalCharge(-1)
        rewritten.GetAtomWithIdx(match[1]).SetFormalCharge(1)
    return fragment if Chem.SanitizeMol(rewritten, catchErrors=True) else rewritten


def _donate_electron_pair(molecule: Chem.Mol, donor_index: int, acceptor_index: int) -> None:
    """Turn the single bond between two atoms into a double bond, using a lone pair of atom `donor_index`."""
    molecule.GetBondBetweenAtoms(donor_index, acceptor_index).SetBondType(Chem.BondType.DOUBLE)
    for index, charge_delta in (donor_index, 1), (acceptor_index, -1):
        atom = molecule.GetAtomWithIdx(index)
        atom.SetFormalCharge(atom.GetFormalCharge() + charge_delta)


def _transfer_protons(fragment: Chem.Mol) -> Chem.Mol:
    """Return a copy of `fragment` without the charges that adding or removing a proton eliminates."""
    neutral = _UNCHARGER.uncharge(fragment)
    for (index,) in neutral.GetSubstructMatches(_NITRO_ANION):  # RDKit skips an anion beside a cation
        _add_protons(neutral.GetAtomWithIdx(index), 1)
    return neutral


def _add_protons(atom: Chem.Atom, count: int) -> None:
    atom.SetNumExplicitHs(atom.GetTotalNumHs() + count)
    atom.SetNoImplicit(True)
    atom.SetFormalCharge(atom.GetFormalCharge() + count)


def _deprotonate_acids(molecule: Chem.Mol, anion_indices: list[int]) -> bool:
    """Balance the permanent cations of `molecule` with its strongest acids, then with the atoms `anion_indices`.

    A betaine thus equals its hydrochloride. Return whether any proton was removed.
    """
    net_charge = Chem.GetFormalCharge(molecule)
    if net_charge <= 0:
        return False
    molecule.UpdatePropertyCache(strict=False)
    canonical_ranks = list(Chem.CanonicalRankAtoms(molecule))
    site_groups = [*([index for (index,) in molecule.GetSubstructMatches(acid)] for acid in _ACIDS), anion_indices]
    sites = dict.fromkeys(index for group in site_groups for index in sorted(group, key=canonical_ranks.__getitem__))
    for index in list(sites)[:net_charge]:
        _add_protons(molecule.GetAtomWithIdx(index), -1)
    return bool(sites)
