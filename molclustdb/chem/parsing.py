"""Convert between text and RDKit molecules, enforcing size limits.

The messages of the `InputError`s are lower-case clauses, because they are stored as reject reasons.
"""

import re

from rdkit import Chem, rdBase

from molclustdb.chem.drawing_features import (
    check_definite_structure,
    expand_labels,
    group_stereocentres,
    has_drawing_features,
)
from molclustdb.chem.inchi_tautomers import choose_inchi_tautomer
from molclustdb.chem.molblock_repair import may_be_misread, read_unsanitised_molblock
from molclustdb.errors import InputError

MAX_ATOMS = 2_000
MAX_SMILES_CHARS = 50_000

_PARSER_PARAMS = Chem.SmilesParserParams()
_PARSER_PARAMS.parseName = False  # otherwise `CC O` is ethane with the name "O"
_UNSANITISED_PARAMS = Chem.SmilesParserParams()
_UNSANITISED_PARAMS.parseName = _UNSANITISED_PARAMS.sanitize = _UNSANITISED_PARAMS.removeHs = False
_CANONICAL_ORDER = Chem.SmilesWriteParams()
_INPUT_ORDER = Chem.SmilesWriteParams()
_INPUT_ORDER.canonical = False
_CXSMILES_STEREO_FIELDS = Chem.CXSmilesFields.CX_ENHANCEDSTEREO | Chem.CXSmilesFields.CX_BOND_ATROPISOMER
# Matches a molblock with a wedge bond, which may mark an atropisomer, or with a V3000 stereo group.
_may_need_cxsmiles = re.compile(r"\n(?:.{6}  [14]  [16]|M  V30 (?:MDLV30/STE|.* CFG=))").search
_is_inchi = re.compile("InChI=1S?/[!-~]+").fullmatch
# Matches coordinates, labels, or a field with its comma-separated numbers.
_find_cxsmiles_fields = re.compile(r"\([^)]*\)|\$[^$]*\$|[^,]+(?:,(?![A-Za-z&^@($])[^,]*)*").findall
# Matches the flag for relative stereochemistry, which may list the fragments of a reaction.
_is_relative_flag = re.compile(r"r(?::[\d,]+)?").fullmatch
# Matches the drawing hints that RDKit cannot parse: bridge positions, lone pairs, and wavy bonds given by atom only.
_is_drawing_hint = re.compile(r"(?:THB|TLB|TEB|LP|lp):[\d:.,]*|w:[\d,]+").fullmatch

# Matches a SMILES without hydrogen atoms, chirality, metals or a CXSMILES block.
# For these, the steps of RDKit's parser that are omitted below do not affect any fingerprint.
_is_simple_smiles = re.compile(
    r"(?:[-=#()0-9%/\\.BCNOFPSIbcnopslr]++|\[(?:nH|[NOSn]H?[23]?[+-]|Cl-|Br-)\])++"
).fullmatch
_SANITISE_WITH_HYBRIDISATION = (
    Chem.SANITIZE_ALL
    ^ Chem.SANITIZE_CLEANUP_ORGANOMETALLICS
    ^ Chem.SANITIZE_CLEANUPATROPISOMERS
    ^ Chem.SANITIZE_CLEANUPCHIRALITY
)
_SANITISE_TOPOLOGY_ONLY = _SANITISE_WITH_HYBRIDISATION ^ Chem.SANITIZE_SETCONJUGATION ^ Chem.SANITIZE_SETHYBRIDIZATION


def parse_smiles(text: str, *, must_be_definite: bool = False) -> Chem.Mol:
    """Parse a SMILES or CXSMILES that has no name after it, or raise an `InputError` that gives the cause.

    `must_be_definite` also rejects queries, polymers and unknown labels. A stored structure may have them.
    """
    text = text.strip()
    if len(text) > MAX_SMILES_CHARS:
        raise InputError(f"the SMILES has {len(text):,} characters, and the limit is {MAX_SMILES_CHARS:,}")
    if not text:
        raise InputError("the structure is empty")
    smiles, *extension = text.split(maxsplit=1)
    # RDKit stops parsing at certain non-ASCII and control characters, and returns the molecule up to there.
    if not (smiles.isascii() and smiles.isprintable()):
        invalid_character = next(character for character in smiles if not " " < character <= "~")
        raise InputError(f"the SMILES contains the character {invalid_character!a}")
    if extension and not (extension[0].startswith("|") and extension[0].isprintable()):
        raise InputError("the SMILES is followed by a space and other text")
    if len(smiles) > MAX_ATOMS:
        _check_atom_count(Chem.MolFromSmiles(smiles, sanitize=False))
    if extension:
        molecule = _parse_cxsmiles(smiles, extension[0], must_be_definite)
    else:
        molecule = Chem.MolFromSmiles(smiles, _PARSER_PARAMS)
    if molecule is not None:
        if must_be_definite and "~" in smiles:
            check_definite_structure(expand_labels(molecule))
        return molecule
    if extension and Chem.MolFromSmiles(smiles) is not None:
        raise InputError("the CXSMILES block after the SMILES is malformed")
    unsanitised = Chem.MolFromSmiles(smiles, sanitize=False)
    raise InputError(_describe_syntax_error(smiles) if unsanitised is None else _describe_sanitise_error(unsanitised))


def _parse_cxsmiles(smiles: str, block: str, must_be_definite: bool) -> Chem.Mol | None:
    """Return the molecule of `smiles` with its CXSMILES `block`, or None if either is invalid."""
    if not block[1:].endswith("|"):
        return None
    fields = _find_cxsmiles_fields(block[1:-1])
    if any(field.startswith("RG:") for field in fields):
        raise InputError("the structure has an R group")
    rdkit_fields = ",".join(field for field in fields if not (_is_drawing_hint(field) or _is_relative_flag(field)))
    text = f"{smiles} |{rdkit_fields}|" if rdkit_fields else smiles
    molecule = Chem.MolFromSmiles(text, _PARSER_PARAMS)
    if molecule is not None and has_drawing_features(molecule):
        # Sanitisation removes a stereocentre whose neighbours differ only in their labels, so parse again.
        molecule = _resolve_drawing(Chem.MolFromSmiles(text, _UNSANITISED_PARAMS), must_be_definite)
    return None if molecule is None else _apply_relative_flag(molecule, fields)


def _apply_relative_flag(molecule: Chem.Mol, cxsmiles_fields: list[str]) -> Chem.Mol:
    """Return `molecule` as a racemate if `cxsmiles_fields` has the flag `r`, which RDKit ignores."""
    if any(map(_is_relative_flag, cxsmiles_fields)):
        return group_stereocentres(molecule, Chem.StereoGroupType.STEREO_AND)
    return molecule


def _resolve_drawing(drawing: Chem.Mol, must_be_definite: bool = True) -> Chem.Mol:
    """Return a sanitised copy of `drawing` with its labels expanded and its stereochemistry perceived."""
    molecule = expand_labels(drawing)
    if must_be_definite:
        check_definite_structure(molecule)
    _check_atom_count(molecule)
    if Chem.SanitizeMol(Chem.Mol(molecule), catchErrors=True):
        raise InputError(_describe_sanitise_error(molecule))
    Chem.SanitizeMol(molecule)
    molecule = Chem.RemoveHs(molecule)
    molecule.RemoveAllConformers()  # the added atoms have no coordinates
    Chem.AssignStereochemistry(molecule, cleanIt=True, force=True)
    return molecule


def parse_smiles_without_stereo(text: str, needs_hybridisation: bool, must_be_definite: bool = False) -> Chem.Mol:
    """Parse like `parse_smiles`, but faster, for fingerprints: stereochemistry may not be perceived.

    Conjugation and hybridisation are only guaranteed to be set with `needs_hybridisation`.
    """
    if len(text) <= MAX_ATOMS and _is_simple_smiles(text):
        # Arguments are positional on this hot path: `sanitize=False`, then `catchErrors=True`.
        molecule = Chem.MolFromSmiles(text, False)
        operations = _SANITISE_WITH_HYBRIDISATION if needs_hybridisation else _SANITISE_TOPOLOGY_ONLY
        if molecule is not None and not Chem.SanitizeMol(molecule, operations, True):
            return molecule
    return parse_smiles(text, must_be_definite=must_be_definite)


def parse_molblock(text: str) -> tuple[Chem.Mol, str]:
    """Return the molecule of a molblock, and a SMILES whose atoms are in approximately the input order."""
    if len(text) > 10 * MAX_ATOMS:
        _check_atom_count(Chem.MolFromMolBlock(text, sanitize=False))
    # `removeHs` sanitises a second time, even if there are no hydrogen atoms.
    may_have_hydrogens = " H " in text
    molecule = Chem.MolFromMolBlock(text, True, may_have_hydrogens)
    if molecule is None or has_drawing_features(molecule) or may_be_misread(text):
        drawing = read_unsanitised_molblock(text) if molecule is None or molecule.GetNumAtoms() else molecule
        if drawing is None:
            raise InputError("the molfile is malformed")
        molecule = _resolve_drawing(drawing)
    if _may_need_cxsmiles(text):
        smiles = write_smiles(molecule, _INPUT_ORDER)
    else:
        smiles = Chem.MolToSmiles(molecule, _INPUT_ORDER)
    if not smiles:
        raise InputError("the structure is empty")
    return molecule, smiles


def parse_inchi(text: str) -> tuple[Chem.Mol, str]:
    """Return the molecule of an InChI in its usual tautomer, and its canonical SMILES."""
    text = text.strip()
    if not text:
        raise InputError("the structure is empty")
    if len(text) > MAX_SMILES_CHARS:
        raise InputError(f"the InChI has {len(text):,} characters, and the limit is {MAX_SMILES_CHARS:,}")
    # The library stops parsing at a space, and returns the molecule up to there.
    molecule = Chem.MolFromInchi(text, sanitize=False, removeHs=False) if _is_inchi(text) else None
    if molecule is None or not molecule.GetNumAtoms():
        raise InputError("the text is not a valid InChI")
    _check_atom_count(molecule)
    sanitised = Chem.MolFromInchi(text)
    if sanitised is None:
        raise InputError(_describe_sanitise_error(molecule))
    # The library also accepts an InChI that ends at one of its commas, as in an unquoted CSV cell.
    regenerated = Chem.MolToInchi(sanitised)
    if regenerated.split("/")[1:2] != text.split("/")[1:2] or regenerated.startswith(f"{text},"):
        raise InputError("the InChI is incomplete or inconsistent")
    if "/f" not in text:  # a fixed-hydrogen layer specifies the tautomer
        sanitised = choose_inchi_tautomer(sanitised, regenerated)
    # Layer /s2 means relative stereochemistry and /s3 a racemate, which RDKit reads as absolute.
    if stereo_layer := re.search("/s([23])", text):
        group_type = Chem.StereoGroupType.STEREO_OR if stereo_layer[1] == "2" else Chem.StereoGroupType.STEREO_AND
        sanitised = group_stereocentres(sanitised, group_type)
    smiles = write_smiles(sanitised)
    return parse_smiles(smiles), smiles


def write_smiles(molecule: Chem.Mol, write_params: Chem.SmilesWriteParams = _CANONICAL_ORDER) -> str:
    """Return the SMILES of `molecule`, with a CXSMILES block only for stereochemistry that SMILES cannot express."""
    if len(molecule.GetStereoGroups()):
        # A stereocentre outside all groups is absolute too, so absolute groups are redundant.
        molecule = Chem.RWMol(molecule)
        absolute = Chem.StereoGroupType.STEREO_ABSOLUTE
        molecule.SetStereoGroups([group for group in molecule.GetStereoGroups() if group.GetGroupType() != absolute])
    return Chem.MolToCXSmiles(molecule, write_params, _CXSMILES_STEREO_FIELDS)


def convert_molecule_to_smiles(molecule: Chem.Mol) -> str:
    """Return the canonical SMILES of a user's `molecule`, which may be unsanitised or have explicit hydrogens."""
    _check_atom_count(molecule)
    with rdBase.BlockLogs():
        if molecule.HasProp("_CXSMILES_Data"):
            molecule = _apply_relative_flag(molecule, _find_cxsmiles_fields(molecule.GetProp("_CXSMILES_Data")[1:-1]))
        if has_drawing_features(molecule):
            molecule = _resolve_drawing(molecule)
        return write_smiles(Chem.RemoveHs(molecule, sanitize=False))


def canonicalise_smiles(text: str) -> str:
    """Return the canonical form of the SMILES `text`, which is equal for all SMILES of one structure."""
    return write_smiles(parse_smiles(text))


def _check_atom_count(molecule: Chem.Mol | None) -> None:
    if molecule is not None and (atom_count := molecule.GetNumHeavyAtoms()) > MAX_ATOMS:
        raise InputError(f"the structure has {atom_count:,} heavy atoms, and the limit is {MAX_ATOMS:,}")


def _describe_syntax_error(smiles: str) -> str:
    """Return the most specific reason why RDKit cannot parse `smiles`."""
    if smiles.startswith("InChI="):
        return "this is an InChI, not a SMILES"
    for opening, closing, name in ("(", ")", "parentheses"), ("[", "]", "brackets"):
        if smiles.count(opening) != smiles.count(closing):
            return f"the SMILES has unbalanced {name}"
    without_bracket_atoms = re.sub(r"\[[^]]*]", "", smiles)
    ring_labels = re.findall(r"%\(\d+\)|%\d\d|\d", without_bracket_atoms)
    has_unpaired_label = any(ring_labels.count(label) % 2 for label in set(ring_labels))
    # Replace bracket atoms by wildcards and remove ring labels, to test whether the rest is valid.
    acyclic_smiles = re.sub(r"\[[^]]*]|%\(\d+\)|[%\d]", lambda match: "*" if match[0].startswith("[") else "", smiles)
    if has_unpaired_label and Chem.MolFromSmiles(acyclic_smiles, sanitize=False) is not None:
        return "the SMILES has an unclosed ring"
    return "the text is not valid SMILES"


def _describe_sanitise_error(unsanitised: Chem.Mol) -> str:
    """Return RDKit's reason for rejecting the molecule `unsanitised`."""
    try:
        Chem.SanitizeMol(unsanitised)
    except (ValueError, RuntimeError) as error:
        return "RDKit refuses the structure: " + " ".join(str(error).split())[:200]
    return "RDKit refuses the structure"
