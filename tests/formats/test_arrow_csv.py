"""Escaping of Arrow columns agrees with the escaping of single cells."""

import pyarrow as pa
import pytest

from molclustdb.formats.arrow_csv import escape_text_array
from molclustdb.formats.values import create_text_escaper

CELLS = ["M001", "=1+1", "'=1", "'='", "''='", "NA", "null", "'NA", "-", "'12", "12", "−1", "\tx", "é", "#N/A"]


@pytest.mark.parametrize("escape_formulas", [False, True])
@pytest.mark.parametrize("cells", [CELLS, ["M001", "N002"]])
def test_escape_text_array_matches_escape(cells, escape_formulas):
    escaper = create_text_escaper(escape_formulas=escape_formulas, escape_literals=False)
    assert escape_text_array(pa.array(cells), escaper).to_pylist() == list(map(escaper.escape, cells))
