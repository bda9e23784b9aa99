"""Recognise files of atom coordinates, whose element symbols and atom names would otherwise be read as SMILES."""

import re

from molclustdb.formats.delimited import is_in_quoted_cell

_SEARCHED_CHARS = 20_000
_COORDINATES = r"(?:[ \t]*+-?[0-9]++\.[0-9]+){3}"
_FREE_NUMBERS = r"(?:[ \t]++[-+]?[.0-9][-+.0-9eEdD]*+){3}"
_PDB_ATOM = rf"^(?:ATOM |HETATM) *[0-9]+ .{{5,24}}?{_COORDINATES}"
# The first match names the format. `structure_column` refuses the lists of atoms that none of these matches.
_SIGNATURES = {
    "a mol2 file": r"^@<TRIPOS>",
    "a CIF or mmCIF file": r"^data_\S*+[ \t]*+\n(?:[ \t]*+(?:#.*+)?\n)*+[ \t]*+(?:loop_|_\w)",
    "a PDBQT file": rf"^(?:ROOT\n|TORSDOF +[0-9])|{_PDB_ATOM}.{{12}} +[-+]?[0-9]\.[0-9]{{3}} [A-Z]",
    "a PDB file": rf"{_PDB_ATOM}|\AHEADER {{4}}.*+\n(?:TITLE |COMPND|REMARK|OBSLTE|SPLIT |CAVEAT)",
    "an XYZ file": rf"\A\s*+[0-9]++[ \t]*+\n.*+\n[ \t]*+(?:[A-Za-z]{{1,2}}[0-9]*|[0-9]{{1,3}}){_FREE_NUMBERS}",
    "a GRO file": rf"\A.*+\n *+[0-9]++ *+\n[ 0-9]{{4}}[0-9].{{10}}[ 0-9]{{4}}[0-9]{_COORDINATES}",
    "a Gaussian input file": r"(?i:^%(?:chk|mem|nproc\w*)=)|^#.*+\n(?:.*+\n){2,8} *-?[0-9][ ,]+[1-9] *\n *[A-Z]",
    "a Gaussian output file": r"^ Entering Gaussian System",
    "an ORCA input file": r"(?i:^\* *(?:xyz|int|gzmt) +-?[0-9]+ +[0-9])",
    "a Turbomole or Q-Chem file": r"^\$(?:coord|molecule)\b",
    "a Maestro file": r"^\s?\s?s_m_m2io_version",
}


def detect_coordinate_format(first_block: str) -> str | None:
    """Return a description such as "a PDB file" if the text `first_block` starts a coordinate file, else None."""
    text = first_block[:_SEARCHED_CHARS]
    for description, signature in _SIGNATURES.items():
        match = re.search(signature, text, re.MULTILINE)
        if match and not is_in_quoted_cell(text, match.start()):
            return description
    return None
