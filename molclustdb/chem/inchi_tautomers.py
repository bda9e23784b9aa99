"""Choose the usual tautomer of a molecule from a standard InChI, which does not locate its mobile hydrogen atoms."""

from functools import cache

from rdkit import Chem
from rdkit.Chem.MolStandardize import rdMolStandardize

MAX_TAUTOMER_COUNT = 200

_NON_AROMATIC_IMIDIC_ACID = Chem.MolFromSmarts("[O,S;H1;+0]-C=[NX2;+0]")
_IMIDIC_ACID = Chem.MolFromSmarts("[O,S;H1;+0]-[#6]=,:[#7X2;+0]")
# The groups whose tautomer is still open once the amides are restored: amidines and nitrogen heterocycles.
_MOBILE_GROUP = Chem.MolFromSmarts("[$([#7X2]=,:[#6]~[#7]),$([nX2]:*:*:c[O,S,N;!H0]),$([nX2]:c[O,S;H1])]")


def choose_inchi_tautomer(molecule: Chem.Mol, inchi: str) -> Chem.Mol:
    """Return the tautomer of `molecule` that a chemist would draw, among those whose standard InChI is `inchi`.

    The InChI library returns amides as imidic acids, whose fingerprints differ from those of the usual drawing.
    """
    if "(H" not in inchi:
        return molecule
    amide_form = _restore_amides(molecule)
    if Chem.MolToInchi(amide_form) == inchi:
        molecule = amide_form
    if not molecule.HasSubstructMatch(_MOBILE_GROUP):
        return molecule
    tautomers = sorted([molecule, *_get_enumerator().Enumerate(molecule)], key=_rank_tautomer)
    return next(tautomer for tautomer in tautomers if tautomer is molecule or Chem.MolToInchi(tautomer) == inchi)


def _restore_amides(molecule: Chem.Mol) -> Chem.Mol:
    """Return a copy of `molecule` with each HO-C=N as O=C-NH. A peptide has too many of them to enumerate."""
    restored = Chem.Mol(molecule)
    while match := restored.GetSubstructMatch(_NON_AROMATIC_IMIDIC_ACID):
        donor_index, carbon_index, nitrogen_index = match
        for index, hydrogen_delta, bond_type in (
            (donor_index, -1, Chem.BondType.DOUBLE),
            (nitrogen_index, 1, Chem.BondType.SINGLE),
        ):
            atom = restored.GetAtomWithIdx(index)
            atom.SetNumExplicitHs(atom.GetTotalNumHs() + hydrogen_delta)
            atom.SetNoImplicit(True)
            bond = restored.GetBondBetweenAtoms(index, carbon_index)
            bond.SetBondType(bond_type)
            bond.SetStereo(Chem.BondStereo.STEREONONE)
        restored.UpdatePropertyCache(strict=False)
    return molecule if Chem.SanitizeMol(restored, catchErrors=True) else restored


def _rank_tautomer(tautomer: Chem.Mol) -> tuple[int, int]:
    # RDKit's score alone prefers the imidic acid of a hydroxamic acid, because it contains an oxime.
    return len(tautomer.GetSubstructMatches(_IMIDIC_ACID)), -rdMolStandardize.TautomerEnumerator.ScoreTautomer(tautomer)


@cache
def _get_enumerator() -> rdMolStandardize.TautomerEnumerator:
    enumerator = rdMolStandardize.TautomerEnumerator()
    enumerator.SetMaxTautomers(MAX_TAUTOMER_COUNT)
    enumerator.SetRemoveSp3Stereo(False)
    enumerator.SetRemoveBondStereo(False)
    return enumerator
