"""Tests that an import keeps to the ids that its library already has, and of imports of the regression files."""

from pathlib import Path

import pandas as pd
import pytest

from molclustdb.operations.compounds.import_files import import_files
from molclustdb.operations.compounds.register import register_compounds

REGRESSIONS = Path(__file__).parents[2] / "data" / "regressions"


def test_regression_files_are_imported_whole(store, monkeypatch):
    monkeypatch.setenv("HOME", str(REGRESSIONS))
    expected_counts = {
        "maestro_a.sdf maestro_b.sdf": 4,
        "na_in_id.csv": 20,
        "two_sdfs.zip": 2,
        "inchi_only.csv": 3,
        "molblock_and_salt.csv": 3,
        "uppercase_no_header.fps": 2,
    }
    for index, (names, expected_count) in enumerate(expected_counts.items()):
        summary = import_files(store, [f"~/{name}" for name in names.split()], library=f"set{index}")
        assert (summary.added, summary.rejected) == (expected_count, 0), names


@pytest.mark.parametrize(
    ("name", "id_column"), [("maestro_a.sdf", "s_m_entry_id"), ("row_number_first.smi", "1"), ("na_in_id.csv", "name")]
)
def test_repeated_import_uses_the_column_of_the_first(store, name, id_column):
    first_summary = import_files(store, REGRESSIONS / name, library="own", id_column=id_column)
    summary = import_files(store, REGRESSIONS / name, library="own")
    assert (summary.added, summary.unchanged) == (0, first_summary.added)


def test_row_numbers_of_other_structures_are_not_taken_for_known_ids(store):
    import_files(store, REGRESSIONS / "maestro_a.sdf", library="own", id_column="s_m_entry_id")
    assert import_files(store, REGRESSIONS / "maestro_b.sdf", library="own").added == 2


def test_library_with_a_marker_or_an_unformatted_number_as_id_gets_no_duplicates(store):
    frame = pd.read_csv(REGRESSIONS / "na_in_id.csv", dtype=str, keep_default_na=False)
    register_compounds(store, zip(frame["pubchem_cid"], frame["smiles"], strict=True), library="markers")
    assert import_files(store, REGRESSIONS / "na_in_id.csv", library="markers").added == 0
    frame = pd.read_excel(REGRESSIONS / "formatted_ids.xlsx")
    register_compounds(store, frame, library="numbers")
    assert import_files(store, REGRESSIONS / "formatted_ids.xlsx", library="numbers").added == 0


def test_corrected_structures_are_matched_by_their_codes(store):
    register_compounds(store, {"Z1": "CCO", "Z2": "CCN"}, library="own")
    frame = pd.DataFrame({"ID": ["x", "y"], "Catalog No": ["Z1", "Z2"], "smiles": ["CCCO", "CCCN"]})
    assert register_compounds(store, frame, library="own", replace=True).replaced == 2
