"""2D depictions by RDKit, as SVG that is compact enough to embed thousands in one page."""

import html
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cache, lru_cache

from rdkit import Chem
from rdkit.Chem import rdDepictor
from rdkit.Chem.Draw import rdMolDraw2D

from molclustdb.chem.parsing import parse_smiles
from molclustdb.chem.scaffolds import compute_scaffold, parse_smarts
from molclustdb.errors import InputError

MAX_DRAWN_ATOMS = 250
WIDTH, HEIGHT = 660, 480  # three times the displayed size, so that integer coordinates are precise enough
HIGHLIGHT_COLOUR = "#ffe1a1"
DEFAULT_ATOM_COLOUR = (0.11, 0.13, 0.17)
# RGB by atomic number. RDKit uses the entry -1 for all other elements.
ATOM_COLOURS = {
    -1: DEFAULT_ATOM_COLOUR,
    0: DEFAULT_ATOM_COLOUR,
    1: DEFAULT_ATOM_COLOUR,
    6: DEFAULT_ATOM_COLOUR,
    7: (0.1, 0.3, 0.8),
    8: (0.8, 0.12, 0.12),
    9: (0.05, 0.5, 0.25),
    15: (0.8, 0.4, 0.0),
    16: (0.62, 0.5, 0.0),
    17: (0.05, 0.5, 0.25),
    35: (0.55, 0.27, 0.07),
    53: (0.5, 0.15, 0.6),
}

_PATH_PATTERN = re.compile(r"<path [^>]*?d='([^']*)' style='([^']*)'")
_TEXT_PATTERN = re.compile(r"<text x='(-?\d+)[^']*' y='(-?\d+)[^>]*?font-size:(\d+)px[^>]*?fill:(#\w+)' >([^<]*)<")
_DECIMALS_PATTERN = re.compile(r"\.\d+")


def draw_structure(request: tuple[str, str | None, str | None]) -> str:
    """Return the SVG for the `request` (SMILES, reference SMILES, SMARTS).

    The molecule is aligned with the reference on the SMARTS, which is highlighted. If it does not match the SMARTS, it
    is aligned on the reference's scaffold or a part of that, and nothing is highlighted.
    """
    smiles, reference_smiles, smarts = request
    if reference_smiles is None or reference_smiles == smiles:
        molecule = _depict_unaligned(smiles)
    else:
        molecule = _depict_aligned(smiles, reference_smiles, smarts)
    return render_molecule(molecule, smarts)


def render_molecule(molecule: Chem.Mol, smarts: str | None, scale: float = 1) -> str:
    """Return the SVG of `molecule`, which has 2D coordinates, with its first match of `smarts` highlighted.

    `scale` enlarges the bonds and labels of a molecule that does not fill the drawing.
    """
    drawer = rdMolDraw2D.MolDraw2DSVG(WIDTH, HEIGHT, -1, -1, True)  # True: atom labels as text, not as outlines
    drawer.SetDrawOptions(_get_draw_options(scale))
    drawer.DrawMolecule(molecule)
    drawer.FinishDrawing()
    match = molecule.GetSubstructMatch(parse_smarts(smarts)) if smarts else ()
    highlight = _render_highlight(drawer, parse_smarts(smarts), match) if match else ""
    body = highlight + _minify_svg(drawer.GetDrawingText())
    return f'<svg viewBox="0 0 {WIDTH} {HEIGHT}" fill="none" stroke-linecap="round">{body}</svg>'


def _parse_drawable_smiles(smiles: str) -> Chem.Mol:
    molecule = parse_smiles(smiles)
    if molecule.GetNumAtoms() > MAX_DRAWN_ATOMS:
        raise InputError(f"too large to draw ({molecule.GetNumAtoms():,} atoms)")
    return molecule


def _compute_coordinates(molecule: Chem.Mol) -> Chem.Mol:
    """Add a 2D conformer to `molecule`, and return it."""
    rdDepictor.Compute2DCoords(molecule, useRingTemplates=True)
    rdDepictor.StraightenDepiction(molecule)
    return molecule


@lru_cache(maxsize=8)
def _depict_unaligned(smiles: str) -> Chem.Mol:
    return _compute_coordinates(_parse_drawable_smiles(smiles))


def _depict_aligned(smiles: str, reference_smiles: str, smarts: str | None) -> Chem.Mol:
    """Return the molecule with 2D coordinates that follow the first alignment template that it matches."""
    molecule = _parse_drawable_smiles(smiles)
    for template, core in _list_alignment_templates(reference_smiles, smarts):
        if molecule.HasSubstructMatch(core):
            rdDepictor.GenerateDepictionMatching2DStructure(molecule, template, refPatt=core)
            return molecule
    return _compute_coordinates(molecule)


@lru_cache(maxsize=8)
def _list_alignment_templates(reference_smiles: str, smarts: str | None) -> list[tuple[Chem.Mol, Chem.Mol]]:
    """Return (molecule with coordinates, core to align on) pairs in order of preference.

    The cores are `smarts`, the reference's scaffold, the scaffold of the SMARTS match, and the largest ring system.
    """
    try:
        reference = _depict_unaligned(reference_smiles)
    except InputError:
        return []
    cores = [compute_scaffold(reference)]
    if smarts:
        pattern = parse_smarts(smarts)
        match = reference.GetSubstructMatch(pattern)
        if not match:
            pattern_template = _compute_coordinates(Chem.Mol(pattern))
            # The pattern's ring queries are also matched against this template, which needs ring information for that.
            Chem.GetSymmSSSR(pattern_template)
            return [(pattern_template, pattern), *_list_alignment_templates(reference_smiles, None)]
        matched_fragment = _extract_fragment(reference, lambda bond: _is_bond_within(bond, match))
        cores = [pattern, *cores, compute_scaffold(matched_fragment)]
    ring_systems = Chem.GetMolFrags(_extract_fragment(reference, Chem.Bond.IsInRing), asMols=True, sanitizeFrags=False)
    cores += sorted(ring_systems, key=Chem.Mol.GetNumAtoms)[-1:]
    return [(reference, core) for core in cores if core.GetNumAtoms() and reference.HasSubstructMatch(core)]


def _is_bond_within(bond: Chem.Bond, atom_indices: Sequence[int]) -> bool:
    return bond.GetBeginAtomIdx() in atom_indices and bond.GetEndAtomIdx() in atom_indices


def _extract_fragment(molecule: Chem.Mol, predicate: Callable[[Chem.Bond], bool]) -> Chem.Mol:
    """Return the submolecule made of the bonds of `molecule` that satisfy `predicate`."""
    bonds = map(molecule.GetBondWithIdx, range(molecule.GetNumBonds()))
    fragment = Chem.PathToSubmol(molecule, [bond.GetIdx() for bond in bonds if predicate(bond)])
    fragment.UpdatePropertyCache(strict=False)
    Chem.GetSymmSSSR(fragment)
    return fragment


@cache
def _get_draw_options(scale: float) -> rdMolDraw2D.MolDrawOptions:
    options = rdMolDraw2D.MolDrawOptions()
    options.clearBackground = False
    options.padding = 0.04
    options.bondLineWidth = 3.4 * scale
    options.fixedBondLength = 44 * scale
    options.baseFontSize = 0.85
    options.minFontSize = 14
    options.maxFontSize = round(38 * scale)
    options.setAtomPalette(ATOM_COLOURS)
    return options


def _render_highlight(drawer: rdMolDraw2D.MolDraw2DSVG, pattern: Chem.Mol, match: Sequence[int]) -> str:
    """Return one wide SVG path along the bonds of `pattern`. `match` has the molecule's atom index for each atom."""
    points = [f"{point.x:.0f},{point.y:.0f}" for point in map(drawer.GetDrawCoords, match)]
    bonds = map(pattern.GetBondWithIdx, range(pattern.GetNumBonds()))
    path = "".join(f"M{points[bond.GetBeginAtomIdx()]}L{points[bond.GetEndAtomIdx()]}" for bond in bonds)
    # A line of length zero marks an atom that has no bond in the pattern.
    path += "".join(
        f"M{point}h0" for index, point in enumerate(points) if not pattern.GetAtomWithIdx(index).GetDegree()
    )
    return f'<path d="{path}" stroke="{HIGHLIGHT_COLOUR}" stroke-width="26"/>'


def _minify_svg(svg: str) -> str:
    """Reduce RDKit's `svg` to one path per style and one text group per size and colour, with integer coordinates."""
    outlines_by_style = defaultdict(list)
    for outline, style in _PATH_PATTERN.findall(svg):
        # RDKit smooths each bond joint with a two-segment path, which round line caps make redundant.
        is_bond_joint = "fill:none" in style and outline.count("L") == 2
        if not is_bond_joint:
            outlines_by_style[style].append(outline)
    path_data: defaultdict[str, str] = defaultdict(str)
    for style, outlines in outlines_by_style.items():
        path_data[_convert_style_to_attributes(style)] += _DECIMALS_PATTERN.sub("", "".join(outlines)).replace(" ", "")
    text_groups = defaultdict(list)
    for x, y, size, colour, text in _TEXT_PATTERN.findall(svg):
        text_groups[size, colour].append(f'<text x="{x}" y="{y}">{html.escape(html.unescape(text))}</text>')
    elements = [f'<path d="{outline}"{attributes}/>' for attributes, outline in path_data.items()]
    for (size, colour), texts in text_groups.items():
        elements.append(f'<g font-size="{size}" fill="{colour}">{"".join(texts)}</g>')
    return "".join(elements)


@lru_cache(maxsize=256)
def _convert_style_to_attributes(style: str) -> str:
    """Convert the CSS `style` to presentation attributes, because the pages forbid inline styles."""
    declarations = dict(declaration.split(":") for declaration in style.split(";") if declaration)
    return "".join(
        f' {name}="{declarations[name].removesuffix("px")}"'
        for name in ("fill", "stroke", "stroke-width", "stroke-dasharray")
        if declarations.get(name, "none") != "none"
    )
