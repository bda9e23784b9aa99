"""Select the id column of a table from its column names, a sample of its cells and the ids that a library has."""

import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from molclustdb.formats.column_selection import (
    ColumnRequest,
    IdCandidate,
    IdRank,
    has_registry_word,
    rank_id_name,
    split_column_name,
)
from molclustdb.formats.records import Notation
from molclustdb.formats.values import format_cell, format_id, format_literal_id, is_missing_marker, parse_cell

MAX_ID_CANDIDATES = 30

# With one of these words in its name, a column of small integers counts rows, in whatever order they now are.
_COUNTER_WORDS = {"entry", "index", "idx", "line", "record", "serial", "pose", "conf", "conformer", "rank"}


class IdColumn(NamedTuple):
    """The index of the id column, or None if there is none, and the function that converts its cells to ids."""

    column_index: int | None
    format_cell: Callable[[Any], str] = format_id  # returns "" for a missing id


def compute_id_quality(cells: Sequence[Any], structures: Sequence[Any]) -> float:
    """Score `cells` as ids of `structures`, from 0 to 1.

    The score is the lower of two ratios: cells with an id to all cells, and distinct ids to distinct
    (id, structure) pairs.
    """
    texts = [format_id(cell) for cell in cells]
    pairs = {(text, str(structure)) for text, structure in zip(texts, structures, strict=True) if text}
    if not pairs:
        return 0
    non_empty_texts = [text for text in texts if text]
    return min(len(non_empty_texts) / len(texts), len(set(non_empty_texts)) / len(pairs))


def _has_measurements(cells: Sequence[Any]) -> bool:
    """Return whether any of `cells` is a boolean or a non-integer number."""
    values = [parse_cell(cell, "," if "," in str(cell) else "") for cell in cells]
    return any(isinstance(value, bool) or (isinstance(value, float) and not value.is_integer()) for value in values)


def _all_match(pattern: str, cells: Sequence[Any]) -> bool:
    return all(re.fullmatch(pattern, format_cell(cell)[:200]) for cell in cells)


def _are_alphanumeric_codes(cells: Sequence[Any]) -> bool:
    """Return whether all `cells` start with a letter and contain a digit, as `CHEMBL25` does."""
    return _all_match(r"[A-Za-z][\w.:-]*[0-9]\w*", cells)


def _are_small_integers(cells: Sequence[Any]) -> bool:
    return _all_match("0|[1-9][0-9]{0,5}", cells)


def are_row_numbers(cells: Sequence[Any]) -> bool:
    """Return whether `cells` count rows from 0 or 1, in any order and with at most half of the numbers absent."""
    return bool(cells) and _are_small_integers(cells) and max(int(format_cell(cell)) for cell in cells) < 2 * len(cells)


def select_id_column(
    names: Sequence[str],
    columns: Sequence[Sequence[Any]],
    structures: Sequence[Any],
    structure_index: int | None = None,
) -> int | None:
    """Return the index of the id column of a table with a header, or None if it has none.

    The rank of the name decides, unless the sampled cells in `columns` count rows or fail to identify `structures`.
    The column at `structure_index` is excluded.
    """
    if set(names[:2]) == {"compound", "smiles"} and structure_index == names.index("smiles"):  # an exported file
        return names.index("compound")
    # A score is (is reliable, rank of the name, is not row numbers). Of equal scores, the leftmost column wins.
    scores: dict[int, tuple[bool, IdRank, bool]] = {}
    for index, (name, cells) in enumerate(zip(names, columns, strict=True)):
        rank = rank_id_name(name)
        if index == structure_index or rank == IdRank.OTHER_ENTITY:
            continue
        if _COUNTER_WORDS.intersection(split_column_name(name)) and _are_small_integers(cells):
            continue
        quality = compute_id_quality(cells, structures)
        is_counter = len(cells) > 1 and are_row_numbers(cells) and not has_registry_word(name)
        if rank >= IdRank.COMPOUND_ID and (quality > 0 or not cells):
            if is_counter:
                rank = IdRank.COMPOUND_ID
            scores[index] = (True, rank if quality >= 0.5 or rank == IdRank.PLAIN_ID else IdRank.NONE, not is_counter)
        elif rank > IdRank.NONE and quality >= 0.5:
            min_reliable_quality = 0.7 if rank == IdRank.QUALIFIED_ID else 0.9
            scores[index] = (False, IdRank.NONE, False) if is_counter else (quality >= min_reliable_quality, rank, True)
        elif quality >= 0.95 and _are_alphanumeric_codes(cells):
            scores[index] = (False, IdRank.NONE, True)
    return max(scores, key=scores.__getitem__, default=None)


def select_id_column_without_header(columns: Sequence[Sequence[Any]], structure_index: int) -> int | None:
    """Return the index of the first of `columns` that identifies the structures, or None if there is none.

    Row numbers have the lowest priority if they precede `structure_index`, or if another column has codes.
    """
    qualities = {}
    for index, cells in enumerate(columns):
        if index == structure_index:
            continue
        quality = compute_id_quality(cells, columns[structure_index])
        # In a SMILES file the id follows the SMILES, even if some lines repeat an id or have none.
        is_conventional_id = (
            structure_index == 0 and index == 1 and any(isinstance(parse_cell(cell), str) for cell in cells)
        )
        if quality >= (0.1 if is_conventional_id else 0.5) and not _has_measurements(cells):
            qualities[index] = quality
    has_code_column = any(
        _are_alphanumeric_codes(columns[index]) or _all_match("[0-9]{7,}", columns[index]) for index in qualities
    )

    def get_priority(index: int) -> tuple[bool, bool]:
        cells = columns[index]
        if index < structure_index:
            is_counter = _are_small_integers(cells) if has_code_column else are_row_numbers(cells)
        else:
            is_counter = has_code_column and len(cells) > 1 and are_row_numbers(cells)
        return not is_counter, qualities[index] >= 0.5

    return max(qualities, key=get_priority, default=None)


def create_typed_id_formatter(cells: Sequence[Any]) -> Callable[[Any], str]:
    """Return the id formatter for a typed column with the sampled `cells`.

    Such a column has nulls for missing ids, so text such as `NA` is an id unless `cells` repeat it.
    """
    markers = [text for text in map(format_cell, cells) if is_missing_marker(text)]
    if len(set(markers)) == len(markers):
        return format_cell
    return lambda cell: "" if is_missing_marker(text := format_cell(cell)) else text


def prefer_known_ids(
    default: IdColumn,
    names: Sequence[str],
    columns: Sequence[Sequence[Any]],
    structures: Sequence[str],
    notation: Notation,
    request: ColumnRequest,
    notes: list[str],
) -> IdColumn:
    """Return the one of `columns` that has ids of the target library, or else `default`. Add a note if they differ.

    Each column is also tried literally, because a library may have the id `NA`, or `123` for a cell shown as `000123`.
    """
    if request.select_known_ids is None or not structures:
        return default
    indices = [] if default.column_index is None else [default.column_index]
    if request.id_column is None:
        for index in sorted(range(len(names)), key=lambda index: -rank_id_name(names[index])):
            if len(indices) == MAX_ID_CANDIDATES:
                break
            if index not in indices and compute_id_quality(columns[index], structures) >= 0.5:
                indices.append(index)
    options_by_ids = {("",) * len(structures): default} if default.column_index is None else {}
    for index in indices:
        for formatter in (default.format_cell, format_literal_id):
            options_by_ids.setdefault(tuple(map(formatter, columns[index])), IdColumn(index, formatter))
    if len(options_by_ids) < 2:
        return default
    candidates = [
        IdCandidate(ids, option.column_index is not None and rank_id_name(names[option.column_index]) > IdRank.NONE)
        for ids, option in options_by_ids.items()
    ]
    selected = list(options_by_ids.values())[request.select_known_ids(candidates, structures, notation)]
    if selected.column_index is not None and selected.column_index != default.column_index:
        notes.append(f"Took the ids from {names[selected.column_index]!r}, because the library already has them.")
    return selected
