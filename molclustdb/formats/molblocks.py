"""Recognise molblocks, and repair the irregularities in their layout that RDKit does not accept."""

import re
from typing import Any

MOLBLOCK_END = "\nM  END"
COUNTS_LINE = re.compile(r"^[ 0-9]{2}[0-9][ 0-9]{2}[0-9][ 0-9]*V[23]000[ \t]*$", re.MULTILINE)
NO_END_LINE_REASON = "the structure has no 'M  END' line; is the file cut short?"

_BLANK_LINE = re.compile(r"\n[ \t]*+\n")
_TWO_LINE_PROPERTY_PREFIXES = ("A  ", "G  ")  # the next line is their text, which may be blank


class ConvertedMolblock(str):
    """A valid SMILES that stands in for its molblock, which RDKit would take longer to parse."""


def is_molblock(cell: Any) -> bool:
    """Return whether the table cell `cell` contains a molblock."""
    return isinstance(cell, str) and "M  END" in cell and MOLBLOCK_END in normalise_line_ends(cell)


def normalise_line_ends(cell: str) -> str:
    """Return the molblock `cell` with line feeds. Database exports also write a line end as a backslash and `n`."""
    return re.sub(r"\r\n?" if "\n" in cell or "\r" in cell else r"(?:\\r)?\\n", "\n", cell)


def repair_molblock(text: str) -> str:
    """Return `text`, a molblock without its `M  END` line, with three header lines and no blank line after them."""
    lines = text.split("\n", 3)
    has_three_header_lines = len(lines) == 4 and lines[3].partition("\n")[0].rstrip().endswith("000")
    # Editors strip a blank title, and concatenation adds blank lines.
    if not has_three_header_lines and (counts_line := COUNTS_LINE.search(text, 0, 2000)):
        header_lines = text[: counts_line.start()].split("\n")[:-1]
        lines = [*["", "", "", *header_lines][-3:], text[counts_line.start() :]]
    if len(lines) == 4 and _BLANK_LINE.search(lines[3] + "\n"):
        table_lines = lines.pop().split("\n")
        lines += [
            line
            for previous_line, line in zip(["", *table_lines], table_lines, strict=False)
            if line.strip() or previous_line.startswith(_TWO_LINE_PROPERTY_PREFIXES)
        ]
    return "\n".join(lines)
