"""Rank, deduplicate and look up the column names of a table."""

import re
from collections.abc import Callable, Container, Sequence
from enum import IntEnum
from typing import Any, NamedTuple

from molclustdb.errors import UsageError
from molclustdb.formats.records import Notation
from molclustdb.formats.values import format_cell, unescape_text
from molclustdb.parameter_names import format_parameter

PROPERTY_PREFIX = "property:"  # an export adds it to a property that has the name of a built-in column

_STRUCTURE_WORDS = {"structure", "structures", "smi", "mol", "molecule", "molecules"}
_OTHER_NOTATION_WORDS = {"molfile", "molblock", "ctab", "inchi", "stdinchi", "standardinchi"}
_RELATED_STRUCTURE_WORDS = {
    *("scaffold", "murcko", "core", "fragment", "parent", "medoid", "centre", "center", "query", "salt"),
}
_COMPOUND_WORDS = {
    *("compound", "compounds", "cmpd", "cpd", "molecule", "mol", "ligand", "drug", "substance", "sample", "chemical"),
    *("monomer", "mcule", "molport", "nsc"),
}
# These rank below _COMPOUND_WORDS, because a public database's id is often only a cross-reference.
_DATABASE_WORDS = {"chembl", "zinc", "drugbank", "chebi", "pubchem"}
_CATALOGUE_WORDS = {"catalog", "catalogue", "cat", "reg", "registry", "registration", "corporate", "product"}
_ID_QUALIFIER_WORDS = _COMPOUND_WORDS | _DATABASE_WORDS | _CATALOGUE_WORDS
_ID_WORDS = {"id", "ids", "identifier", "idnumber", "sid", "cid", "regno", "regid", "molregno", "dtxsid", "code"}
_NUMBER_WORDS = {"no", "nr", "num", "number"}
_NAME_WORDS = {"name", "names", "title"}
_OTHER_ENTITY_WORDS = {
    *("plate", "well", "rack", "box", "assay", "target", "protein", "uniprot", "gene", "document", "doc", "activity"),
    *("cluster", "subcluster", "series", "scaffold", "class", "row", "run", "order", "project", "protocol", "parent"),
}


class StructureRank(IntEnum):
    """How strongly a column name indicates the compound's structure."""

    NONE = 0
    GENERIC = 1  # Structure, Mol, scaffold_smiles
    QUALIFIED_SMILES = 2  # canonical_smiles
    ISOMERIC_SMILES = 3
    PLAIN_SMILES = 4  # SMILES, CXSMILES
    USER_SPECIFIED = 5


class IdRank(IntEnum):
    """How strongly a column name indicates the compound's id."""

    OTHER_ENTITY = -1  # plate_id
    NONE = 0
    NAME = 1  # Name, Title, CAS
    QUALIFIED_ID = 2  # Catalog No, PUBCHEM_SID
    COMPOUND_ID = 3  # Compound ID
    PLAIN_ID = 4  # ID


class IdCandidate(NamedTuple):
    """The ids that one column gives the sampled records, with "" for a missing id."""

    ids: Sequence[str]
    has_id_name: bool


# Given candidates and the sampled structures, returns the index of the one with the ids of a library, or else 0.
KnownIdCallback = Callable[[Sequence[IdCandidate], Sequence[str], Notation], int]


class ColumnRequest(NamedTuple):
    """The caller's influence on the selection of columns. A column is a name or a 1-based number."""

    id_column: str | None = None
    smiles_column: str | None = None
    select_known_ids: KnownIdCallback | None = None
    column_offset: int = 0  # the number of empty sheet columns to the left of the table
    # Allows a table without structures. Returns those of the ids that the library has, or None if it does not exist.
    find_known_ids: Callable[[set[str]], set[str] | None] | None = None


def split_column_name(name: str) -> list[str]:
    """Split `name` into lower-case words, also inside `camelCase`, `ChEMBLID` and `compoundid`."""
    text = re.sub("(?i)chembl|pubchem|chebi|drugbank", lambda match: f" {match[0].lower()} ", name[:200])
    text = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", text).lower()
    text = re.sub(rf"\b({'|'.join(_ID_QUALIFIER_WORDS)})(id|name)\b", r"\1 \2", text)
    return re.findall("[a-z]+", text)


def rank_structure_name(name: str) -> StructureRank:
    """Rank the column name `name` as the name of the structure column."""
    if name.startswith(PROPERTY_PREFIX):
        return StructureRank.NONE
    words = split_column_name(name)
    letters = "".join(words)
    if letters in ("smiles", "smile", "cxsmiles"):
        return StructureRank.PLAIN_SMILES
    if "smile" in letters and _RELATED_STRUCTURE_WORDS.isdisjoint(words):
        is_isomeric = "isomeric" in letters or letters == "isosmiles"
        return StructureRank.ISOMERIC_SMILES if is_isomeric else StructureRank.QUALIFIED_SMILES
    is_generic = letters in _STRUCTURE_WORDS or letters in _OTHER_NOTATION_WORDS or "smile" in letters
    return StructureRank.GENERIC if is_generic else StructureRank.NONE


def rank_id_name(name: str) -> IdRank:
    """Rank the column name `name` as the name of the id column."""
    words = split_column_name(name)
    word_set = set(words)
    if word_set & _OTHER_ENTITY_WORDS or name.startswith(PROPERTY_PREFIX):
        return IdRank.OTHER_ENTITY
    if not words:
        return IdRank.NONE
    if words in (["id"], ["identifier"], ["idnumber"]):
        return IdRank.PLAIN_ID
    if words[-1] in _ID_WORDS or words[0] == "id" or (word_set & _ID_QUALIFIER_WORDS and words[-1] in _NUMBER_WORDS):
        return IdRank.COMPOUND_ID if word_set & _COMPOUND_WORDS else IdRank.QUALIFIED_ID
    if words in (["cat"], ["catalog"], ["catalogue"]):
        return IdRank.QUALIFIED_ID
    if words[-1] in _NAME_WORDS or words[0] in ("cas", "casrn") or word_set <= _COMPOUND_WORDS | _DATABASE_WORDS:
        return IdRank.NAME
    return IdRank.NONE


def has_registry_word(name: str) -> bool:
    """Return whether the column name `name` says that its ids are those of compounds, a catalogue or a database."""
    return not (_ID_QUALIFIER_WORDS | _ID_WORDS - {"id", "ids", "code"}).isdisjoint(split_column_name(name))


def make_unique_column_names(header: Sequence[Any], min_column_count: int = 0) -> list[str]:
    """Return a unique name for each cell of `header`, padded to `min_column_count` names.

    A blank name becomes `column_N`, and a duplicate gets a suffix, as in `name_2`.
    """
    last_suffixes: dict[str, int] = {}
    for index in range(max(min_column_count, len(header))):
        header_name = unescape_text(format_cell(header[index])) if index < len(header) else ""
        name = stem = header_name or f"column_{index + 1}"
        while name in last_suffixes:
            last_suffixes[stem] += 1
            name = f"{stem}_{last_suffixes[stem]}"
        last_suffixes[name] = 1
    return list(last_suffixes)


def add_property_prefixes(keys: Sequence[str], reserved_names: Sequence[str]) -> list[str]:
    """Return a column name for each of the property `keys` that differs from `reserved_names` in any letter case."""
    reserved = {name.casefold() for name in reserved_names}
    return [
        PROPERTY_PREFIX + key if key.casefold() in reserved or key.startswith(PROPERTY_PREFIX) else key for key in keys
    ]


def remove_property_prefix(column_name: str, property_names: Container[str]) -> str:
    """Remove `PROPERTY_PREFIX` from `column_name`, unless the result is empty or is among `property_names`."""
    key = column_name.removeprefix(PROPERTY_PREFIX)
    return column_name if key in property_names or not key else key


def format_column_names(names: Sequence[str]) -> str:
    """List the first 20 `names` for an error message."""
    return ", ".join(repr(name[:60]) for name in names[:20]) + (", ..." if len(names) > 20 else "")


def find_column_index(
    source_name: str, names: Sequence[str], requested_column: str, parameter_name: str, column_offset: int = 0
) -> int:
    """Return the index in `names` of `requested_column`, which is a name in any letter case or a 1-based number.

    Numbers start `column_offset` columns before `names`. If there is no such column, raise a `UsageError` that names
    `source_name` and `parameter_name`.
    """
    if requested_column in names:
        return names.index(requested_column)
    matches = [index for index, name in enumerate(names) if name.casefold() == requested_column.strip().casefold()]
    if len(matches) == 1:
        return matches[0]
    if re.fullmatch("[0-9]{1,9}", requested_column) and 1 <= int(requested_column) - column_offset <= len(names):
        return int(requested_column) - column_offset - 1
    raise UsageError(
        f"{source_name} has no column {requested_column!r}. "
        f"Set {format_parameter(parameter_name)} to one of: {format_column_names(names)}."
    )
