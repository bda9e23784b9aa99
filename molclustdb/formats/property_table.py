"""Recognise a table that has ids of a library's compounds and no structures, such as assay results."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from molclustdb.errors import InputError, UsageError
from molclustdb.formats.column_selection import (
    ColumnRequest,
    IdRank,
    find_column_index,
    format_column_names,
    rank_id_name,
    rank_structure_name,
    split_column_name,
)
from molclustdb.formats.id_column import MAX_ID_CANDIDATES, create_typed_id_formatter
from molclustdb.formats.records import RecordSource
from molclustdb.formats.smiles_grammar import has_only_smiles_tokens
from molclustdb.formats.structure_column import INCHI_PREFIX, NoStructureColumnError
from molclustdb.formats.values import format_cell, format_id, format_literal_id, is_missing_marker
from molclustdb.parameter_names import format_parameter

_STRUCTURE_WORDS = {"structure", "smi", "idcode", "molfile", "molblock", "ctab"}
# A branch or a bracket atom after an atom, a ring closure between atoms, or a part of an InChI or a molfile.
_STRUCTURE_FRAGMENT = re.compile(rf"[CcNnOS][0-9]?[(\[][=@CcNnOSF]|c[0-9]c|C[0-9]=?CC|{INCHI_PREFIX}|V[23]000|M +END")


@dataclass
class PropertySource(RecordSource):
    """Records that add properties to known compounds. Their `structure` has no meaning."""

    column_names: list[str] = field(default_factory=list)
    has_known_ids: bool = True  # whether the library has any of the sampled ids


class BrokenStructureColumnError(NoStructureColumnError):
    """A column of the table seems to be meant for structures, but has none that can be read."""


class MatchedIdColumn(NamedTuple):
    """A column, the function that converts its cells to ids, and the number of those that the library has."""

    column_index: int
    format_cell: Callable[[Any], str]
    known_count: int


def select_matching_id_column(
    source_name: str, names: Sequence[str], columns: Sequence[Sequence[Any]], request: ColumnRequest, is_typed: bool
) -> MatchedIdColumn | None:
    """Return the id column of a table without structures, or None unless it is meant for an existing library.

    `columns` has the sampled cells for each of `names`. Raise `InputError` if a column looks like damaged structures.
    """
    if request.find_known_ids is None or len(names) < 2:
        return None
    if request.id_column is None:
        indices = sorted(range(len(names)), key=lambda index: -rank_id_name(names[index]))[:MAX_ID_CANDIDATES]
    else:
        indices = [find_column_index(source_name, names, request.id_column, "id_column", request.column_offset)]
    # Each column is also tried literally, as in `prefer_known_ids`.
    ids_by_option = {
        (index, formatter): set(map(formatter, columns[index]))
        for index in indices
        for formatter in (create_typed_id_formatter(columns[index]) if is_typed else format_id, format_literal_id)
    }
    known_ids = request.find_known_ids(set(names).union(*ids_by_option.values()))
    if known_ids is None:
        return None
    matches: dict[int, MatchedIdColumn] = {}
    for (index, formatter), ids in ids_by_option.items():
        matched_ids = ids & known_ids
        # Measurements and row numbers can equal numeric ids by chance.
        if rank_id_name(names[index]) <= IdRank.NONE and index != indices[0]:
            matched_ids = {text for text in matched_ids if not text.isdigit()}
        if index not in matches or len(matched_ids) > matches[index].known_count:
            matches[index] = MatchedIdColumn(index, formatter, len(matched_ids))
    max_count = max(match.known_count for match in matches.values())
    best, *others = (match for match in matches.values() if 2 * match.known_count >= max_count)
    best_name = names[best.column_index]
    other_names = [
        names[other.column_index]
        for other in others
        if rank_id_name(names[other.column_index]) == rank_id_name(best_name)
        and list(columns[other.column_index]) != list(columns[best.column_index])
    ]
    if max_count and other_names:
        raise UsageError(
            f"Several columns of {source_name} have ids of the library: "
            f"{format_column_names([best_name, *other_names])}. Choose one with {format_parameter('id_column')}."
        )
    for index, (name, cells) in enumerate(zip(names, columns, strict=True)):
        if not (index in matches and matches[index].known_count) and _resembles_structures(name, cells):
            raise BrokenStructureColumnError(
                f"Found no SMILES, molfiles or InChIs of compounds in {source_name}, although {name[:60]!r} seems to "
                f"be meant for them. Its columns are {format_column_names(names)}. Correct that column, or remove it "
                "to add the other columns to known compounds by id."
            )
    if best_name in known_ids and rank_id_name(best_name) <= IdRank.NONE:
        raise InputError(f"{source_name} starts with the compound {best_name!r}. Add a header that names its columns.")
    return best


def _resembles_structures(name: str, cells: Sequence[Any]) -> bool:
    """Return whether the `name` of a column, or most of its sampled `cells`, suggest structures."""
    if rank_structure_name(name) or _STRUCTURE_WORDS.intersection(split_column_name(name)):
        return True
    texts = [text[:1000] for text in map(format_cell, cells) if text and not is_missing_marker(text)]
    similar_count = sum(
        bool(_STRUCTURE_FRAGMENT.search(text)) or (text.upper().count("C") > 3 and has_only_smiles_tokens(text))
        for text in texts
    )
    return 2 * similar_count > len(texts)
