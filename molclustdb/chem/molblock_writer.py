"""Convert SMILES to molblocks with 2D coordinates. These functions run in the RDKit child processes."""

from rdkit import Chem
from rdkit.Chem import rdDepictor

from molclustdb.chem.drawing_features import group_stereocentres
from molclustdb.chem.parsing import canonicalise_smiles, parse_smiles, write_smiles


def generate_molblock(smiles: str) -> tuple[str, bool]:
    """Return a 2D molblock of `smiles` with a blank title, and whether it parses back to the same structure.

    A molblock encodes stereochemistry in its coordinates, which a layout of a crowded or cyclic molecule can get
    wrong. So each layout algorithm is tried in turn, and the first layout is returned if none is exact.
    """
    molecule = parse_smiles(smiles)
    expected_smiles = write_smiles(molecule)
    if "/" in expected_smiles or "\\" in expected_smiles:
        _mark_unspecified_double_bonds(molecule)
    if "@" in expected_smiles or "|" in expected_smiles:
        molecule = _mark_absolute_stereochemistry(molecule)
    molblocks = []
    for compute_coordinates in (rdDepictor.Compute2DCoords, _compute_template_layout, _compute_coordgen_layout):
        compute_coordinates(molecule)
        molblock = Chem.MolToMolBlock(molecule)
        if _matches_smiles(molblock, expected_smiles):
            return molblock, True
        molblocks.append(molblock)
    return molblocks[0], False


def _mark_absolute_stereochemistry(molecule: Chem.Mol) -> Chem.Mol:
    """Return `molecule` with its absolute centres marked, because other programs read unmarked ones as racemic.

    The chiral flag marks the whole molecule. Beside AND or OR groups, the absolute centres get a group instead.
    """
    absolute = Chem.StereoGroupType.STEREO_ABSOLUTE
    marked = Chem.RWMol(molecule)
    marked.SetStereoGroups([group for group in marked.GetStereoGroups() if group.GetGroupType() != absolute])
    if len(marked.GetStereoGroups()):
        return group_stereocentres(marked, absolute)
    marked.SetIntProp("_MolFileChiralFlag", 1)
    return marked


def _mark_unspecified_double_bonds(molecule: Chem.Mol) -> None:
    """Mark each stereogenic double bond of `molecule` that has no configuration as "either".

    RDKit omits this mark on a bond that is conjugated with a specified one, which then parses back as E or Z.
    """
    for stereo in Chem.FindPotentialStereo(molecule):
        if stereo.type == Chem.StereoType.Bond_Double and stereo.specified != Chem.StereoSpecified.Specified:
            molecule.GetBondWithIdx(stereo.centeredOn).SetStereo(Chem.BondStereo.STEREOANY)


def _compute_template_layout(molecule: Chem.Mol) -> None:
    rdDepictor.Compute2DCoords(molecule, useRingTemplates=True)


def _compute_coordgen_layout(molecule: Chem.Mol) -> None:
    from rdkit.Chem import rdCoordGen

    rdCoordGen.AddCoords(molecule)


def _matches_smiles(molblock: str, expected_smiles: str) -> bool:
    """Return whether `molblock` parses to the structure whose canonical SMILES is `expected_smiles`."""
    molecule = Chem.MolFromMolBlock(molblock)
    if molecule is None:
        return False
    actual_smiles = write_smiles(molecule)
    return actual_smiles == expected_smiles or canonicalise_smiles(actual_smiles) == expected_smiles
