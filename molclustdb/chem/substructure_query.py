"""Read substructure queries, and match them with RDKit, which defines the hits. This module loads no numba."""

from functools import lru_cache

from rdkit import Chem, rdBase
from rdkit.Chem import rdqueries

from molclustdb.chem.neutralisation import neutralise_fragment
from molclustdb.chem.parsing import MAX_ATOMS, parse_smiles
from molclustdb.chem.standardisation import find_parent, is_plain_smiles
from molclustdb.config.substructure import SubstructureQuery
from molclustdb.errors import InputError
from molclustdb.parameter_names import format_parameter

MAX_QUERY_CHARS = 10_000
MAX_RECURSIONS = 200
MAX_QUOTED_CHARS = 200
MAX_RECURSIVE_MATCHES = 1 << 24  # at RDKit's default of 1,000, a large molecule can lose a match

_HYDROGEN_COUNT_PROPERTY = "drawn_hydrogen_count"
_KEEP_HYDROGENS = Chem.SmilesParserParams()
_KEEP_HYDROGENS.removeHs = False
_REMOVE_STEREO_HYDROGENS = Chem.RemoveHsParameters()
_REMOVE_STEREO_HYDROGENS.removeDefiningBondStereo = _REMOVE_STEREO_HYDROGENS.removeDummyNeighbors = True


@lru_cache(64)
def parse_query(query: SubstructureQuery) -> Chem.Mol:
    """Return the query molecule, which callers must not modify, or raise an `InputError` that names the query."""
    with rdBase.BlockLogs():
        try:
            if len(query.text) > MAX_QUERY_CHARS:
                raise InputError(f"it has {len(query.text):,} characters, and the limit is {MAX_QUERY_CHARS:,}")
            return (
                parse_user_smarts(query.text) if query.kind == "smarts" else _parse_molecule(query.text, query.as_drawn)
            )
        except InputError as error:
            advice = "Correct the query."
            if query.kind == "substructure" and is_valid_smarts(query.text):
                advice = f"It is a valid SMARTS, so pass it as {format_parameter('smarts')}."
            raise InputError(f"Cannot read {describe_query(query)}: {error}. {advice}") from None


def describe_query(query: SubstructureQuery) -> str:
    """Return the parameter and the text of `query`, for a message."""
    text = query.text if len(query.text) <= MAX_QUOTED_CHARS else query.text[:MAX_QUOTED_CHARS] + "..."
    return f"{format_parameter(query.kind)} {text!r}"


def list_query_notes(query: SubstructureQuery) -> list[str]:
    """Return the reasons why the valid `query` probably has fewer hits than its author expects."""
    notes = []
    if query.kind == "substructure":
        if "[" in query.text and any(atom.GetNumRadicalElectrons() for atom in parse_query(query).GetAtoms()):
            notes.append(
                f"As a molecule, {query.text!r} has a radical, which matches only radicals. "
                f"For bracket atoms with open valences, use {format_parameter('smarts')}."
            )
        if "." in query.text and not query.as_drawn:
            notes.append(f"All components of {query.text!r} must be in the parent, which has no counter-ions.")
    return notes


def get_target_smiles(smiles: str, as_drawn: bool) -> str:
    """Return the SMILES of the molecule that a query is matched against, for a compound stored as `smiles`."""
    return smiles if as_drawn or is_plain_smiles(smiles) else find_parent(parse_smiles(smiles)).smiles or smiles


def match_structure(smiles: str, query: SubstructureQuery) -> bool | None:
    """Return whether the compound stored as `smiles` is a hit of `query`, or None if RDKit cannot read it."""
    try:
        target = parse_smiles(get_target_smiles(smiles, query.as_drawn))
    except InputError:
        return None
    parameters = Chem.SubstructMatchParameters()
    parameters.useChirality = query.use_chirality
    parameters.maxRecursiveMatches = MAX_RECURSIVE_MATCHES
    return target.HasSubstructMatch(parse_query(query), parameters)


def is_valid_smarts(text: str) -> bool:
    """Return whether a search would accept `text` as its SMARTS."""
    try:
        with rdBase.BlockLogs():
            return 0 < len(text.strip()) <= MAX_QUERY_CHARS and parse_user_smarts(text.strip()) is not None
    except InputError:
        return False


def parse_user_smarts(text: str) -> Chem.Mol:
    """Return the query of the non-blank SMARTS `text`, or raise an `InputError` that gives only the cause."""
    # RDKit stops at a space or at a character outside ASCII, and returns the query up to there.
    if invalid_character := next((character for character in text if not " " <= character <= "~"), None):
        raise InputError(f"the SMARTS contains the character {invalid_character!a}")
    _, *extension = text.split(maxsplit=1)
    if extension and not (extension[0].startswith("|") and extension[0].endswith("|")):
        raise InputError("the SMARTS is followed by a space and other text")
    if (recursion_count := text.count("$(")) > MAX_RECURSIONS:
        raise InputError(f"the SMARTS has {recursion_count:,} recursions, and the limit is {MAX_RECURSIONS}")
    molecule = Chem.MolFromSmarts(text)
    if molecule is None or not molecule.GetNumAtoms():
        raise InputError("RDKit does not accept it as SMARTS")
    if molecule.GetNumAtoms() > MAX_ATOMS:
        raise InputError(f"the SMARTS has {molecule.GetNumAtoms():,} atoms, and the limit is {MAX_ATOMS:,}")
    return molecule


def _parse_molecule(text: str, as_drawn: bool) -> Chem.Mol:
    """Return the SMILES `text` as a query: neutral unless `as_drawn`, with `*` as any atom and `[H]` as a condition."""
    molecule = parse_smiles(text)
    has_hydrogen_atoms = "[H]" in text
    if has_hydrogen_atoms:
        molecule = Chem.MolFromSmiles(text, _KEEP_HYDROGENS) or molecule
        for atom in molecule.GetAtoms():
            hydrogen_count = sum(other.GetAtomicNum() == 1 and not other.GetIsotope() for other in atom.GetNeighbors())
            atom.SetIntProp(_HYDROGEN_COUNT_PROPERTY, hydrogen_count)
        molecule = Chem.RemoveHs(molecule, _REMOVE_STEREO_HYDROGENS)
    if not as_drawn and not is_plain_smiles(text):
        molecule, *other_fragments = map(neutralise_fragment, Chem.GetMolFrags(molecule, asMols=True))
        for fragment in other_fragments:
            molecule = Chem.CombineMols(molecule, fragment)
    if not (has_hydrogen_atoms or "*" in text):
        return molecule
    molecule = Chem.RWMol(molecule)
    for index in range(molecule.GetNumAtoms()):
        atom = molecule.GetAtomWithIdx(index)
        # Neutralisation may have removed some of the hydrogens that were drawn.
        hydrogen_count = (
            min(atom.GetIntProp(_HYDROGEN_COUNT_PROPERTY), atom.GetTotalNumHs()) if has_hydrogen_atoms else 0
        )
        if not atom.GetAtomicNum():
            molecule.ReplaceAtom(index, Chem.AtomFromSmarts("*"))
        elif hydrogen_count:
            query_atom = rdqueries.ReplaceAtomWithQueryAtom(molecule, atom)
            for count in range(hydrogen_count):
                query_atom.ExpandQuery(Chem.AtomFromSmarts(f"[!H{count}]"))
    return molecule.GetMol()
