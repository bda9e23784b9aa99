"""2D depictions by RDKit as PNG images, for workbooks."""

from rdkit.Chem.Draw import rdMolDraw2D

from molclustdb.chem.depiction import ATOM_COLOURS, MAX_DRAWN_ATOMS
from molclustdb.chem.parsing import parse_smiles
from molclustdb.errors import InputError

WIDTH, HEIGHT = 440, 320  # twice the displayed size


def draw_png(smiles: str | None) -> bytes | None:
    """Return a PNG image of `smiles`, or None for a compound that has no structure."""
    if not smiles:
        return None
    molecule = parse_smiles(smiles)
    if molecule.GetNumAtoms() > MAX_DRAWN_ATOMS:
        raise InputError(f"too large to draw ({molecule.GetNumAtoms():,} atoms)")
    drawer = rdMolDraw2D.MolDraw2DCairo(WIDTH, HEIGHT)
    options = drawer.drawOptions()
    options.includeMetadata = False
    options.setAtomPalette(ATOM_COLOURS)
    drawer.DrawMolecule(molecule)
    drawer.FinishDrawing()
    return drawer.GetDrawingText()
