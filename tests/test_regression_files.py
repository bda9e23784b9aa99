"""Take each row of `data/regressions/expected.tsv` through an import, with the public Python API only."""

import csv
from pathlib import Path

import pytest
from rdkit import Chem

import molclustdb
from molclustdb.errors import InputError
from tests.conftest import create_temporary_database

REGRESSIONS = Path(__file__).parent / "data" / "regressions"
with (REGRESSIONS / "expected.tsv").open(encoding="utf-8") as expected_file:
    FILE_CELLS = [row["file"] for row in csv.DictReader(expected_file, delimiter="\t", quoting=csv.QUOTE_NONE)]

STRUCTURES = {"AB-1": "CCOc1ccccc1", "AB-2": "CC(=O)Nc1ccccc1", "AB-3": "OC(=O)c1cccnc1"}
IMPORT_OPTIONS = {"table_at_b2.xlsx": {"id_column": "2"}, "empty_fp.smi": {"fingerprint": "rdkit"}}
EXPECTED_ERRORS = {
    "ligand.pdb": "is a PDB file",
    "ligand.xyz": "is an XYZ file",
    "ethanol.mol2": "(?i)is a mol2 file",
    "no_structures.csv": "'ID', 'Well', 'Drug'.* there is no library 'no_structures'",
}
EXPECTED_STRUCTURES = {
    "alias.sdf": {"AB-1": "FC(F)(F)c1ccccc1O", "AB-2": "COc1ccccc1N"},
    "blank_before_mend.sdf": STRUCTURES,
    "molblock_column.csv": STRUCTURES,
    "molblock_and_salt.csv": STRUCTURES,
    "inchi_only.csv": STRUCTURES,
    "smiles_and_cxsmiles.csv": dict(zip(["Z101", "Z102", "Z103"], STRUCTURES.values(), strict=True)),
    "lines.jsonl": STRUCTURES,
    "two_sdfs.zip": {compound: STRUCTURES[compound] for compound in ("AB-1", "AB-2")},
    "mol_folder": {"AB-1": "CCO", "AB-2": "CCN"},
}
EXPECTED_IDS = {
    "maestro_a.sdf maestro_b.sdf": ["Z1001", "Z1002", "Z2001", "Z2002"],
    "row_number_first.smi": ["48211907", "730015522", "19002481"],
    "table_at_b2.xlsx": ["R1", "R2"],
    "formatted_ids.xlsx": ["000123", "000045"],
    "uppercase_no_header.fps": ["58-08-2", "15687-27-1"],
    "cx_bridge.tsv": ["AB-1", "AB-2", "AB-3"],
}
EXPECTED_PROPERTIES = {
    "unnamed_data_field.sdf": ("pIC50", {"A-0": 7.0, "A-1": 7.1, "A-2": 7.2}),
    "quoted_relation.csv": ("Standard Relation", {"CHEMBL901": "'='", "CHEMBL902": "'>'"}),
    "none_cell.csv": ("AlogP", {"AB-1": 2.1, "AB-2": None, "AB-3": 3.4}),
    "thousands_space.csv": ("IC50", {"AB-1": 12.5, "AB-2": 3400, "AB-3": 1250.75}),
}


@pytest.fixture(scope="module")
def db(server_url, template_database):
    with create_temporary_database(server_url, template_database) as url, molclustdb.connect(url) as connection:
        yield connection


def import_library(db, file_cell):
    """Import the files of `file_cell` into a library of their own, and return its name."""
    library = file_cell.split(".")[0]
    for name in file_cell.split():
        db.import_files(REGRESSIONS / name, library=library, threads=1, **IMPORT_OPTIONS.get(name, {}))
    return library


def get_structures(db, library, column="smiles"):
    rows = db.sql(f"SELECT compound, {column} FROM molclust.compounds WHERE library = '{library}'")
    return canonicalise_values({row["compound"]: row[column] for row in rows})


def canonicalise_values(structures):
    return {compound: Chem.CanonSmiles(smiles) for compound, smiles in structures.items()}


def get_picked_ids(db, name):
    return [row["compound"] for row in db.picks(name)]


def test_each_row_has_a_test():
    individual_cells = ["molfile_features.sdf", "relative_stereo.smi", "stereo_export.smi", "drawings.tsv"]
    individual_cells += ["na_in_id.csv", "salts.tsv", "empty_fp.smi", "replicates.csv"]
    tested_cells = [*EXPECTED_ERRORS, *EXPECTED_STRUCTURES, *EXPECTED_IDS, *EXPECTED_PROPERTIES, *individual_cells]
    assert sorted(tested_cells) == sorted(FILE_CELLS)


@pytest.mark.parametrize("file_cell", EXPECTED_ERRORS)
def test_file_is_refused(db, file_cell):
    with pytest.raises(InputError, match=EXPECTED_ERRORS[file_cell]):
        import_library(db, file_cell)


@pytest.mark.parametrize("file_cell", EXPECTED_STRUCTURES)
def test_structures(db, file_cell):
    assert get_structures(db, import_library(db, file_cell)) == canonicalise_values(EXPECTED_STRUCTURES[file_cell])


@pytest.mark.parametrize("file_cell", EXPECTED_IDS)
def test_ids(db, file_cell):
    rows = db.compounds(import_library(db, file_cell))
    assert sorted(row["compound"] for row in rows) == sorted(EXPECTED_IDS[file_cell])


@pytest.mark.parametrize("file_cell", EXPECTED_PROPERTIES)
def test_properties(db, file_cell):
    name, expected_values = EXPECTED_PROPERTIES[file_cell]
    rows = db.compounds(import_library(db, file_cell))
    assert {row["compound"]: row["properties"].get(name) for row in rows} == expected_values


def test_molfile_features(db):
    library = import_library(db, "molfile_features.sdf")
    expected_structures = {
        "alias-OMe": "COc1ccccc1C(=O)O",
        "alias-CF3": "OC(=O)c1ccccc1C(F)(F)F",
        "alias-NHBoc": "CC(C)(C)OC(=O)Nc1ccccc1C(=O)O",
        "pseudo-OMe": "COc1ccccc1",
        "radical": "CC1(C)CCCC(C)(C)N1[O]",
        "doublet4": "[CH2]c1ccccc1",
    }
    assert get_structures(db, library).items() >= canonicalise_values(expected_structures).items()
    rejects = db.sql(f"SELECT compound, reason FROM molclust.rejects WHERE library = '{library}'")
    reasons = {row["compound"]: row["reason"] for row in rejects}
    for compound, cause in ("mPEG-SRU", "polymer brackets"), ("querybond", "query bond"), ("atomlist", "atom list"):
        assert cause in reasons[compound]


def test_missing_value_marker_is_not_an_id(db):
    compound_ids = [row["compound"] for row in db.compounds(import_library(db, "na_in_id.csv"))]
    assert len(compound_ids) == 20 and "NA" not in compound_ids


def test_relative_flag_means_racemate(db):
    stored_smiles = [row["smiles"] for row in db.compounds(import_library(db, "relative_stereo.smi"))]
    assert sorted(stored_smiles) == ["C[C@@H]1CCCC[C@H]1N", "C[C@@H]1CCCC[C@H]1N |r|"]


def test_sdf_export_sets_chiral_flag(db, tmp_path):
    db.export(library=import_library(db, "stereo_export.smi"), out=tmp_path / "out.sdf")
    molecules = Chem.SDMolSupplier(str(tmp_path / "out.sdf"))
    flags = {molecule.GetProp("_Name"): molecule.GetIntProp("_MolFileChiralFlag") for molecule in molecules}
    assert flags == {"pure": 1, "rel": 0, "rac": 0, "mixed": 0}


def test_drawings_of_one_compound_have_similarity_one(db):
    library = import_library(db, "drawings.tsv")
    hits = db.search(file=REGRESSIONS / "drawings_queries.smi", library=library, top=1, threads=1)
    expected_hits = [(name, name, 1) for name in ("azide", "diazo", "pyridone", "sydnone", "amidine")]
    assert [(hit["query"], hit["compound"], hit["similarity"]) for hit in hits] == expected_hits


def test_parents_of_salts(db):
    library = import_library(db, "salts.tsv")
    expected_parents = {
        "choline salicylate": "OC(=O)c1ccccc1O",
        "teoclate": "CN(C)CCc1ccccc1",
        "docusate": "CN(C)CCc1ccccc1",
        "ditoluoyltartrate": "CC(N)Cc1ccccc1",
        "phosphonoformate Na": "OC(=O)P(=O)(O)O",
    }
    assert get_structures(db, library, "parent_smiles") == canonicalise_values(expected_parents)
    assert not any(row["is_inorganic"] for row in db.compounds(library))


def test_picks_skip_empty_fingerprints(db):
    library = import_library(db, "empty_fp.smi")
    for method in "maxmin", "sphere":
        db.pick(method, library=library, count=4, method=method, threads=1)
        assert sorted(get_picked_ids(db, method)) == ["A1", "A2", "A3", "A4"]


def test_rank_by_uses_median_and_bound(db):
    library = import_library(db, "replicates.csv")
    db.pick("potent", library=library, count=2, method="sphere", rank_by="IC50", ascending=True, threads=1)
    assert get_picked_ids(db, "potent") == ["B", "A"]
