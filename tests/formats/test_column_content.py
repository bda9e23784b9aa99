"""Tests of which columns become structures and ids, and of the values that cells become."""

import csv
import io
import json
from pathlib import Path

import pandas as pd
import polars as pl
import pytest
import xlsxwriter
from rdkit import Chem

from molclustdb.chem.python_source import create_python_source
from molclustdb.errors import InputError
from molclustdb.formats.detection import open_record_source
from molclustdb.formats.number_formats import format_integer
from molclustdb.formats.values import parse_cell

REGRESSIONS = Path(__file__).parents[1] / "data" / "regressions"
IDS = ["AB-1", "AB-2", "AB-3"]
SMILES = ["CCOc1ccccc1", "CC(=O)Nc1ccccc1", "O=C(O)c1cccnc1"]
MOLECULES = list(map(Chem.MolFromSmiles, SMILES))
STRUCTURES = {
    "molblock": list(map(Chem.MolToMolBlock, MOLECULES)),
    "v3000": list(map(Chem.MolToV3KMolBlock, MOLECULES)),
    "crlf": [Chem.MolToMolBlock(molecule).replace("\n", "\r\n") for molecule in MOLECULES],
    "escaped": [Chem.MolToMolBlock(molecule).replace("\n", "\\n") for molecule in MOLECULES],
    "inchi": list(map(Chem.MolToInchi, MOLECULES)),
}
EXPECTED_COMPOUNDS = list(zip(IDS, STRUCTURES["inchi"], strict=True))
PARSERS = {"smiles": Chem.MolFromSmiles, "molblock": Chem.MolFromMolBlock, "inchi": Chem.MolFromInchi}
ATOM_LINES = "C 0.000 0.000 0.000\nO 1.400 0.000 0.000\nC -0.500 1.400 0.000\nH 1.700 0.900 0.000\n"


def read_regression_file(name, **options):
    with open_record_source(REGRESSIONS / name, **options) as source:
        return source, list(source.records)


def get_compounds(source, records):
    """Return the id and the InChI of each of `records`."""
    return [(record.compound_id, Chem.MolToInchi(PARSERS[source.notation](record.structure))) for record in records]


def encode_table(columns, table_format):
    rows = [list(columns), *zip(*columns.values(), strict=True)]
    if table_format == "jsonl":
        return "\n".join(json.dumps(dict(zip(columns, row, strict=True))) for row in rows[1:])
    if table_format == "json":
        return pd.DataFrame(columns).to_json(orient="records", indent=2)
    if table_format == "parquet":
        return pd.DataFrame(columns).to_parquet()
    if table_format == "xlsx":
        buffer = io.BytesIO()
        with xlsxwriter.Workbook(buffer) as workbook:
            sheet = workbook.add_worksheet()
            for row_index, row in enumerate(rows):
                sheet.write_row(row_index, 0, row)
        return buffer.getvalue()
    text = io.StringIO()
    csv.writer(text, delimiter=table_format).writerows(rows)
    return text.getvalue()


@pytest.fixture
def read_table(read):
    def read_columns(columns, table_format):
        if table_format in (pd.DataFrame, pl.DataFrame):
            source = create_python_source(table_format(columns), None, None)
            return source, list(source.records)
        return read(encode_table(columns, table_format))

    return read_columns


@pytest.mark.parametrize("table_format", [",", ";", "\t", "xlsx", "parquet", "jsonl", "json", pd.DataFrame])
@pytest.mark.parametrize("kind", STRUCTURES)
@pytest.mark.parametrize("names", [("ID", "Extra", "Drawing", "pKi"), ("Drawing", "pKi", "ID", "Salt")])
def test_molfile_and_inchi_columns_are_read(read_table, table_format, kind, names):
    cells = {"ID": IDS, "Drawing": STRUCTURES[kind], "pKi": [6.1, 6.2, 6.3], "Extra": ["Cl", "Br", "Cl"]}
    cells["Salt"] = ["Cl", "OC(=O)C(F)(F)F", "Cc1ccc(cc1)S(=O)(=O)O"]
    source, records = read_table({name: cells[name] for name in names}, table_format)
    assert get_compounds(source, records) == EXPECTED_COMPOUNDS
    assert records[0].properties["pKi"] == 6.1


@pytest.mark.parametrize("template", ["{0} {1}\n", "{0}\t{1}\n", '{1},"{0}"\n'])
def test_inchi_list_without_a_header_is_not_split_at_its_commas(read, template):
    text = "".join(map(template.format, STRUCTURES["inchi"], IDS))
    assert get_compounds(*read(text)) == EXPECTED_COMPOUNDS


@pytest.mark.parametrize(
    "name",
    ["blank_before_mend.sdf", "molblock_column.csv", "molblock_and_salt.csv", "inchi_only.csv", "lines.jsonl"],
)
def test_regression_file_gives_three_compounds(name):
    assert get_compounds(*read_regression_file(name)) == EXPECTED_COMPOUNDS


@pytest.mark.parametrize(
    ("name", "options", "expected_ids"),
    [
        ("maestro_a.sdf", {}, ["Z1001", "Z1002"]),
        ("row_number_first.smi", {}, ["48211907", "730015522", "19002481"]),
        ("table_at_b2.xlsx", {"id_column": "2"}, ["R1", "R2"]),
        ("formatted_ids.xlsx", {}, ["000123", "000045"]),
        ("uppercase_no_header.fps", {}, ["58-08-2", "15687-27-1"]),
        ("mol_folder", {}, ["AB-1", "AB-2"]),
    ],
)
def test_regression_file_gives_its_ids(name, options, expected_ids):
    assert [record.compound_id for record in read_regression_file(name, **options)[1]] == expected_ids


@pytest.mark.parametrize(
    ("name", "key", "expected_values"),
    [
        ("quoted_relation.csv", "Standard Relation", ["'='", "'>'"]),
        ("none_cell.csv", "AlogP", [2.1, None, 3.4]),
        ("thousands_space.csv", "IC50", [12.5, 3400, 1250.75]),
    ],
)
def test_regression_file_gives_its_values(name, key, expected_values):
    assert [record.properties.get(key) for record in read_regression_file(name)[1]] == expected_values


def test_agreeing_smiles_and_cxsmiles_columns_are_not_ambiguous(read):
    assert read_regression_file("smiles_and_cxsmiles.csv")[0].structure_column == "CXSMILES"
    assert read("id,SMILES,CXSMILES\na,C[C@H](N)O,N[C@@H](C)O |&1:1|\n")[0].structure_column == "CXSMILES"
    with pytest.raises(InputError, match="several columns"):
        read("id,SMILES,CXSMILES\na,CCO,CCN\n")


def test_unnamed_sd_fields_are_separate_properties(read):
    record = read_regression_file("unnamed_data_field.sdf")[1][0]
    assert (record.compound_id, record.properties) == ("A-0", {"DT12": 100.5, "pIC50": 7, "DT13": "foo"})
    _, (record,) = read(STRUCTURES["molblock"][0] + ">  25\nx\n\n> <IC50>\n> 100\n\n>\ny\n\n$$$$\n")
    assert record.properties == {"unnamed_field": "x", "IC50": "> 100", "unnamed_field_2": "y"}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ((REGRESSIONS / "ligand.pdb").read_text(), "a PDB file"),
        ((REGRESSIONS / "ligand.xyz").read_text(), "an XYZ file"),
        ((REGRESSIONS / "ethanol.mol2").read_text(), "a mol2 file"),
        ("ATOM      1  C   UNL     1      -3.790   0.097  -0.368  0.00  0.00    +0.123 C \n", "a PDBQT file"),
        ("data_1ABC\n#\nloop_\n_atom_site.id\nHETATM 1 C C1 LIG 0.0 0.0 0.0\n", "mmCIF"),
        (
            "ligand\n    2\n    1LIG      C    1   0.126   1.624   1.679\n    1LIG      O    2   0.1   1.6   1.6\n",
            "GRO",
        ),
        (f"#p B3LYP/6-31G* opt\n\nligand\n\n0 1\n{ATOM_LINES}", "Gaussian"),
        (f"! B3LYP def2-SVP\n* xyz 0 1\n{ATOM_LINES}*\n", "ORCA"),
        (ATOM_LINES, "atoms and their coordinates"),
        (ATOM_LINES.replace(" ", ","), "atoms and their coordinates"),
        ("C\nO 1 1.4\nC 1 1.5 2 109.5\n", "atoms and their coordinates"),
        ("PM7\nligand\n\n" + ATOM_LINES.replace("0 ", "0 1 "), "atoms and their coordinates"),
        ("atom x y z\n" + ATOM_LINES, "no SMILES"),
        (
            "".join(f"ATOM {index} {line} 0.1 1.7\n" for index, line in enumerate(ATOM_LINES.splitlines())),
            "PDB|no SMILES",
        ),
        ("2\n\nC 1e-3 0 0\nO 1.2 0 0\n", "an XYZ file"),
        (">peptide\nCCNSPF\n", "FASTA"),
    ],
    ids=lambda value: value if len(value) < 30 else "",
)
def test_coordinate_file_is_refused(read, content, message):
    with pytest.raises(InputError, match=message):
        read(content)


@pytest.mark.parametrize(
    "text",
    [
        (REGRESSIONS / "no_structures.csv").read_text(),
        "Plate map,,\n\nID,Well,Drug\n1,A2,Molecule 1\n2,A3,Molecule 2\n",
        "ID;Well;Drug;Salt\n1;A2;x;Cl\n2;A3;y;OC(=O)C(F)(F)F\n3;A4;z;CS(=O)(=O)O\n",
        "ID,Well,Drug,Solvent SMILES\n1,A2,x,CS(C)=O\n2,A3,y,CCO\n",
        "ID,Well,Drug,Stock\n1,A2,x,CS(C)=O\n2,A3,y,CS(C)=O\n3,A4,z,CS(C)=O\n",
        "ID,Well,Drug,Extra\n1,A2,x,FC(F)(F)C([O-])=O\n2,A3,y,Cl\n3,A4,z,CS(=O)(=O)O\n",
        "ID,Well,Drug,Flag\n1,A2,x,Y\n2,A3,y,\n3,A4,z,N\n4,A5,w,NO\n",
        "ID,Well,Drug,Molecule\n1,A2,x,aspirin\n2,A3,y,caffeine\n3,A4,z,NO\n",
    ],
)
def test_table_without_structures_is_refused_with_its_header(read, text):
    with pytest.raises(InputError, match=r"no SMILES.*'ID', 'Well', 'Drug'"):
        read(text)


def test_additive_column_is_read_only_on_request(read):
    text = "id,SMILES,salt_smiles,scaffold\na,,Cl,c1ccccc1\nb,,Br,c1ccncc1\n"
    assert read(text)[0].structure_column == "SMILES"
    assert [record.structure for record in read(text, smiles_column="salt_smiles")[1]] == ["Cl", "Br"]
    assert read("id,SMILES (no salt)\na,CCO\n")[0].structure_column == "SMILES (no salt)"


@pytest.mark.parametrize(
    ("text", "expected_ids"),
    [
        *[(f"id,smiles\na,CCO\n{marker},CCN\n", ["a", None]) for marker in ("NA", "n/a", "-", "None", "#N/A", "NULL")],
        ("CCO a\nCCN NA\n[Na] Na\n", ["a", None, "Na"]),
        ("id,smiles\na,CCO\n'NA,CCN\n", ["a", "NA"]),
        ("Entry ID,Title,smiles\n57,a,CCO\n12,b,CCN\n", ["a", "b"]),
        ("Entry ID,smiles\n1,CCO\n2,CCN\n", [None, None]),
        ("id,compound_id,smiles\n1,a,CCO\n2,b,CCN\n", ["a", "b"]),
        ("id,name,smiles\n1,a,CCO\n2,b,CCN\n", ["1", "2"]),
        ("a1 CCO\na2 CCO\n", ["a1", "a2"]),
        ("201 CCO Z12\n202 CCN Z7\n", ["Z12", "Z7"]),
        ("CCO 1 Z12\nCCN 2 Z7\n", ["Z12", "Z7"]),
        ("702 CCO ethanol\n6341 CCN ethylamine\n", ["702", "6341"]),
        (f"{'AB12' * 8}\tCCO\n", ["AB12" * 8]),
        (f"{'C' * 32}\twax\n", ["wax"]),
    ],
)
def test_markers_and_row_numbers_are_not_ids(read, text, expected_ids):
    source, records = read(text)
    assert (source.notation, [record.compound_id for record in records]) == ("smiles", expected_ids)


@pytest.mark.parametrize("table_format", ["parquet", "jsonl", pd.DataFrame, pl.DataFrame])
def test_typed_strings_stay_text(read_table, table_format):
    texts = ["1.10", "NA", "'12"]
    _, records = read_table({"id": texts, "smiles": SMILES, "batch": texts}, table_format)
    assert [(record.compound_id, record.properties["batch"]) for record in records] == [(text, text) for text in texts]


@pytest.mark.parametrize("separator", " \u00a0\u2009\u202f'")
def test_thousands_separators_are_removed(separator):
    texts = ["3_400", "-1_250_000", "1_250.5", "12_34"]
    expected_values = [3400, -1_250_000, 1250.5, f"12{separator}34"]
    assert [parse_cell(text.replace("_", separator)) for text in texts] == expected_values


@pytest.mark.parametrize(
    ("format_code", "expected"),
    [("00", "123"), ('"CPD-"0000', "CPD-0123"), ("00\\-000", "00-123"), ("0", None), ("0.00", None), ('0" nM"', None)],
)
def test_number_format_of_an_id_is_applied(format_code, expected):
    assert format_integer(123, format_code) == expected


def test_json_lines_keep_late_and_nested_keys(read):
    lines = [json.dumps({"id": index, "structures": {"canonical_smiles": "CCO"}}) for index in range(300)]
    lines[-2:] = ['{"id": 298, "struct', lines[-1].replace("{", '{"late": 1.5, "tags": [1], "x": NaN, ', 1)]
    source, records = read("\n".join(lines))
    assert records[-2].rejection_reason == "the line is not valid JSON"
    assert records[-1] == (300, "299", "CCO", {"late": 1.5}, None)
    assert "'tags'" in source.notes[0]
