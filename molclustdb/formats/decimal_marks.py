"""Detect whether each column of a file writes its numbers with a decimal point or a decimal comma."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

from molclustdb.formats.values import (
    AMBIGUOUS_DECIMAL_MARK,
    has_comma_thousands,
    has_decimal_comma,
    has_point_thousands,
    has_space_thousands,
    is_number,
)

_NOTES_BY_MARK = {
    ",": "Numbers were read with a decimal comma",
    ".": "Commas were read as thousands separators",
    "": "Numbers with a comma were kept as text, because it may be a decimal mark or a thousands separator",
    AMBIGUOUS_DECIMAL_MARK: "Numbers with a point were kept as text, because other columns have a decimal comma",
}


def detect_decimal_marks(columns: Iterable[tuple[str, Sequence[Any]]], notes: list[str]) -> defaultdict[str, str]:
    """Map the name of each of `columns`, which are (name, sampled cells) pairs, to its decimal mark.

    A column whose own cells do not determine the mark gets the one on which the other columns agree, or else "".
    Each decision that affects how numbers are read is appended to `notes`.
    """
    texts_by_column = {name: [cell.strip() for cell in cells if isinstance(cell, str)] for name, cells in columns}
    evidence_by_column = {name: _find_unambiguous_marks(texts) for name, texts in texts_by_column.items()}
    default_mark = _get_unique_mark(set().union(*evidence_by_column.values()))
    marks: defaultdict[str, str] = defaultdict(lambda: default_mark)
    noted_columns_by_mark = defaultdict(list)
    for name, texts in texts_by_column.items():
        if evidence_by_column[name]:
            marks[name] = _get_unique_mark(evidence_by_column[name])
        elif default_mark == "," and _all_numbers_have_one_point(texts):
            marks[name] = AMBIGUOUS_DECIMAL_MARK
        if marks[name] == AMBIGUOUS_DECIMAL_MARK or _find_marks_consistent_with_commas(texts):
            noted_columns_by_mark[marks[name]].append(repr(name))
    notes += [f"{_NOTES_BY_MARK[mark]}: see {', '.join(names)}." for mark, names in noted_columns_by_mark.items()]
    return marks


def _get_unique_mark(marks: set[str]) -> str:
    """Return the only element of `marks`, or "" if there is not exactly one."""
    return next(iter(marks)) if len(marks) == 1 else ""


def _all_numbers_have_one_point(texts: list[str]) -> bool:
    numbers = [text for text in texts if is_number(text) or has_point_thousands(text)]
    return bool(numbers) and all(number.count(".") == 1 for number in numbers)


def _find_marks_consistent_with_commas(texts: list[str]) -> set[str]:
    """Return the decimal marks with which all `texts` that contain a comma are numbers. `1,234` allows both."""
    comma_texts = [text for text in texts if "," in text and not has_space_thousands(text)]
    marks = set()
    if comma_texts and all(has_decimal_comma(text) or has_point_thousands(text) for text in comma_texts):
        marks.add(",")
    if comma_texts and all(map(has_comma_thousands, comma_texts)):
        marks.add(".")
    return marks


def _find_unambiguous_marks(texts: list[str]) -> set[str]:
    """Return the decimal marks for which `texts` contain unambiguous evidence."""
    marks = _find_marks_consistent_with_commas(texts)
    if len(marks) > 1:
        marks.clear()
    if any("." in text and is_number(text) and not has_point_thousands(text) for text in texts):
        marks.add(".")
    return marks
