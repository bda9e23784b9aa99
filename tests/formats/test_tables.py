"""Tests of reading SMILES, CSV and TSV files: layouts, values, encodings and compression."""

import bz2
import csv
import gzip
import io
import lzma
import subprocess
import sys
import tracemalloc
import zipfile
from datetime import date
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from xopen import xopen

from molclustdb.errors import InputError, UsageError
from molclustdb.formats.column_selection import ColumnRequest
from molclustdb.formats.detection import derive_library_name, open_record_source
from molclustdb.formats.streams import BLOCK_BYTES, MAX_RECORD_CHARS
from molclustdb.formats.table_reader import create_table_source
from molclustdb.formats.values import parse_cell

EXPECTED_PAIRS = [("a1", "CCO"), ("b2", "c1ccccc1")]
RACEMATE = "C[C@H](N)[C@@H](C)O |&1:1,3|"


def get_valid_pairs(records):
    """Assert that none of `records` is rejected, and return their (id, structure) tuples."""
    assert [record.rejection_reason for record in records] == [None] * len(records)
    return [(record.compound_id, record.structure) for record in records]


@pytest.mark.parametrize(
    "text",
    [
        "CCO a1\nc1ccccc1 b2",
        "  CCO\ta1 \r\n\r\nc1ccccc1   b2\r\n",
        "CCO a1\rc1ccccc1 b2\r",
        "a1 CCO\nb2 c1ccccc1\n",
        "1 CCO a1\n2 c1ccccc1 b2\n",
        "0,CCO,a1\n1,c1ccccc1,b2\n",
        "CCO a1 6.9\nc1ccccc1 b2 7.1\n",
        "CCO,6.9,a1\nc1ccccc1,7.1,b2\n",
        "CCO a1 ethyl alcohol\nc1ccccc1 b2 benzene\n",
        "SMILES Name\nCCO a1\nc1ccccc1 b2\n",
        "smiles zinc_id mw\nCCO a1 46\nc1ccccc1 b2 78\n",
        "SMILES Compound ID\nCCO a1\nc1ccccc1 b2\n",
        "#SMILES ID\nCCO a1\n# a remark\nc1ccccc1 b2\n",
        "# made by hand\n! on a Monday\nCCO a1\nc1ccccc1 b2\n",
        "# SMILES file for the screen\nCCO a1\nc1ccccc1 b2\n",
        "Hits from the March screen\n\nCCO a1\nc1ccccc1 b2\n",
        pytest.param("# licence\n" * 300 + "id,smiles\na1,CCO\nb2,c1ccccc1\n", id="long comment"),
        "Series,B\nid,smiles\na1,CCO\nb2,c1ccccc1\n",
        "My hits\nCCO a1\nc1ccccc1 b2\n",
        "Hits from the March screen\nSMILES ID\nCCO a1\nc1ccccc1 b2\n",
        "smiles; id\nCCO; a1\nc1ccccc1; b2\n",
        "id | smiles\na1 | CCO\nb2 | c1ccccc1\n",
        '"ChEMBL ID";"Name";"Smiles"\n"a1";"x; y";"CCO"\n"b2";"";"c1ccccc1"\n',
        'ID , SMILES\n"a1" , "CCO" \n"b2", "c1ccccc1"\n',
        "sep=;\nid;smiles\na1;CCO\n;\nb2;c1ccccc1\n",
        "SMILES of our hits,,\n,,\n#,Compound ID,Canonical SMILES\n1,a1,CCO\n2,b2,c1ccccc1\n",
        "id,smiles,ic50\nRESULT_TYPE,,FLOAT\na1,CCO,1\nb2,c1ccccc1,2\n",
        "id,smiles,ic50\n,,nM\na1,CCO,1\nb2,c1ccccc1,2\n",
        "id,smiles\na1,CCO\nid,smiles\nb2,c1ccccc1\n",
        '"id","smiles"\n"1","a1","CCO"\n"2","b2","c1ccccc1"\n',
        ",smiles\na1,CCO\nb2,c1ccccc1\n",
        "key,drawing\na1,CCO\nb2,c1ccccc1\n",
        "grade,well,plate_id,mol,regno\nC,B03,p1,CCO,a1\nB,C11,p2,c1ccccc1,b2\n",
        "id,parent_smiles,smiles,scaffold\na1,CC,CCO,CC\nb2,CCC,c1ccccc1,CCC\n",
        "cid,CanonicalSMILES,IsomericSMILES\na1,CC,CCO\nb2,CCC,c1ccccc1\n",
        "name,molecule_chembl_id,smiles,\nx,a1,CCO,\ny,b2,c1ccccc1,,,\n",
    ],
)
def test_layout_variants_give_the_same_records(read, text):
    assert get_valid_pairs(read(text)[1]) == EXPECTED_PAIRS


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("CCO ethyl alcohol\nCC(=O)O acetic acid\n", [("ethyl alcohol", "CCO"), ("acetic acid", "CC(=O)O")]),
        ("CCO Compound 1\nCCN Compound 2\n", [("Compound 1", "CCO"), ("Compound 2", "CCN")]),
        ("OCCO 1,2-ethanediol\nCCO ethanol\n", [("1,2-ethanediol", "OCCO"), ("ethanol", "CCO")]),
        ("acetic acid CC(=O)O\nethanol CCO\n", [("acetic acid", "CC(=O)O"), ("ethanol", "CCO")]),
        ("smiles name mw\nCCO ethyl alcohol 46\nCC x 30\n", [("ethyl alcohol", "CCO"), ("x", "CC")]),
        ("CCO ethyl alcohol 46.07\nCC ethane 30.07\n", [("ethyl alcohol", "CCO"), ("ethane", "CC")]),
        ("CAS No.,SMILES\n64-17-5,CCO\n", [("64-17-5", "CCO")]),
        ("broad_id,smiles,pubchem_cid\nBRD-1,CCO,702\n", [("BRD-1", "CCO")]),
        ("Cat,Name,SMILES\nS1,ethanol,CCO\n", [("S1", "CCO")]),
        ("DTXSID,PREFERRED_NAME,SMILES\nDTXSID9020584,Ethanol,CCO\n", [("DTXSID9020584", "CCO")]),
        ("Reactant_set_id\tLigand SMILES\tBindingDB MonomerID\n1\tCCO\t50\n", [("50", "CCO")]),
        ("cid,canonicalsmiles,isosmiles\n1,CC(N)O,C[C@H](N)O\n", [("1", "C[C@H](N)O")]),
        ("CCO 007\nCCN 7\n", [("007", "CCO"), ("7", "CCN")]),
        ("CCO 1\nCCN 2\n", [("1", "CCO"), ("2", "CCN")]),
        ("CCO\nCCN\n", [(None, "CCO"), (None, "CCN")]),
        ("C methane\nO water\n", [("methane", "C"), ("water", "O")]),
        ("CCO a\nCCN\nCCC\n", [("a", "CCO"), (None, "CCN"), (None, "CCC")]),
        ("Canonical SMILES\nCCO\nCCN\n", [(None, "CCO"), (None, "CCN")]),
        ("smiles,pIC50\nCCO,6.1\nCCN,7\n", [(None, "CCO"), (None, "CCN")]),
        ("CCO,0\nCCN,1\nCCC,1\nCCS,0\nCCF,0\n", [(None, smiles) for smiles in ("CCO", "CCN", "CCC", "CCS", "CCF")]),
        ("id,smiles\n#1,CCO\n!2,CCN\n", [("#1", "CCO"), ("!2", "CCN")]),
        ("C1CC( bad\nCCO good\n", [("bad", "C1CC("), ("good", "CCO")]),
        ("not_a_smiles x1\nCCO x2\n", [("x1", "not_a_smiles"), ("x2", "CCO")]),
        ("garbage first\nCCO ethanol\n", [("first", "garbage"), ("ethanol", "CCO")]),
        (f"{RACEMATE} the racemate\nCCO b\n", [("the racemate", RACEMATE), ("b", "CCO")]),
        (f"{RACEMATE}\tZ1\t5\n", [("Z1", RACEMATE)]),
        (f"{RACEMATE} Z1\n", [("Z1", RACEMATE)]),
        (f"smiles,id\n{RACEMATE},Z1\n", [("Z1", RACEMATE)]),
    ],
)
def test_id_and_structure_columns_are_detected(read, text, expected):
    assert get_valid_pairs(read(text)[1]) == expected


@pytest.mark.parametrize(
    "line", ["C[C@H](N)O |&1:1,r Z1", "C[C@H](N)O &1:1,r| Z1", "C[C@H](N)O |&1:1,r\tZ1", '"C[C@H](N)O |&1:1,r",Z1']
)
def test_unclosed_cxsmiles_block_is_closed_with_a_note(read, line):
    source, records = read(line)
    assert get_valid_pairs(records) == [("Z1", "C[C@H](N)O |&1:1,r|")]
    assert "1 CXSMILES" in source.notes[0]


def test_malformed_row_rejects_only_its_own_record(read):
    rows = ['a,CCO,"stray', "b,CCN,fine", "c,CCC,1,2-diol", "d,,x", "e,CC O,x", f"f,{'C' * 3 * MAX_RECORD_CHARS},x"]
    _, records = read("\n".join(["id,smiles,note", *rows, 'g,CCS,"two\nlines"', 'h,CCF,"open']))
    assert [(record.number, record.compound_id) for record in records] == list(enumerate("abcdefgh", 1))
    expected_reasons = ["quote", None, "4 cells", "blank", "space", "limit", None, "quote"]
    for record, expected_reason in zip(records, expected_reasons, strict=True):
        assert expected_reason in record.rejection_reason if expected_reason else record.rejection_reason is None
    assert records[6].properties == {"note": "two\nlines"}


@pytest.mark.parametrize(
    ("cell", "value"),
    [
        *[("12", 12), (" -3.50 ", -3.5), ("−2", -2), ("1e5", 1e5), ("1E-05", 1e-5), ("2.7e+000", 2.7), (".5", 0.5)],
        *[("0", 0), ("0.0", 0.0), ("TRUE", True), ("1 250,75", 1250.75), ("'=1+1", "=1+1"), ("'12", "12")],
        *[(text, text) for text in ("007", "1E5", ">10000", "50-00-0", "1_000", "inf", "1e999", "1e-999", "٣", "²")],
        *[(text, text) for text in ("1" * 19, "'tis", "-", "none", "'='", "1,234")],
        *[
            (missing, None)
            for missing in ("", " ", "NaN", "None", "null", "n/a", "#DIV/0!", float("nan"), pd.NA, pd.NaT, None)
        ],
        *[(np.int64(3), 3), (np.float64(0.5), 0.5), (np.True_, True), (Decimal("1.5"), 1.5)],
        (date(2024, 1, 2), "2024-01-02"),
    ],
)
def test_parse_cell_returns_typed_value(cell, value):
    assert (parse_cell(cell), type(parse_cell(cell))) == (value, type(value))


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (("6,9", "1,234", "1.250,5"), [6.9, 1.234, 1250.5]),
        (("6.9", "1,234", "1,250.5"), [6.9, 1234, 1250.5]),
        (("7", "1,234", "2,500"), [7, "1,234", "2,500"]),
    ],
)
def test_decimal_mark_detection_adds_a_note(read, cells, values):
    source, records = read("smiles;x\n" + "".join(f"CCO;{cell}\n" for cell in cells))
    assert [record.properties["x"] for record in records] == values
    assert "omma" in source.notes[0]


@pytest.mark.parametrize(
    ("cells", "values"),
    [(("257.330", "43.5"), [257.33, 43.5]), (("1.250", "950"), [1250, 950]), (("257.330", "1.250"), None)],
)
def test_decimal_comma_in_one_column_does_not_scale_another(read, cells, values):
    source, records = read("smiles;purity;x\n" + "".join(f"CCO;98,7;{cell}\n" for cell in cells))
    assert [record.properties for record in records] == [{"purity": 98.7, "x": value} for value in values or cells]
    assert any("kept as text" in note and "'x'" in note for note in source.notes) == (values is None)


@pytest.mark.parametrize("name", ["舱娇挂公" * 3, "Привет", "µ", "αβ", "ベンゼン"])
def test_valid_utf8_is_decoded_as_utf8(read, name):
    rows = "CHEMBL35820\t0.006\tnM\tCCOc1cc2ncnc(Nc3cccc(Br)c3)c2cc1OCC\t11.221848749616356\tTrue\n" * 20
    _, records = read(f"id\tIC50\tunits\tsmiles\tpIC50\tro5\n{name}\t1\tnM\tCCO\t9\tTrue\n{rows}")
    assert records[0].compound_id == name


def test_duplicate_and_blank_column_names_are_made_unique(read):
    _, (record,) = read("id,smiles,x,x,,x_2\na,CCO,1,2,3,4\n")
    assert record.properties == {"x": 1, "x_2": 2, "column_5": 3, "x_2_2": 4}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"])
@pytest.mark.parametrize("ascii_row_count", [0, BLOCK_BYTES // 6])
def test_supported_encodings_are_detected(read, encoding, ascii_row_count):
    source, records = read(("id,smiles\n" + "a,CCO\n" * ascii_row_count + "café ± 5 µM,CCN\n").encode(encoding))
    assert (len(records), records[-1].compound_id) == (ascii_row_count + 1, "café ± 5 µM")
    assert any("Windows-1252" in note for note in source.notes) == (encoding == "cp1252")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252"])
@pytest.mark.parametrize("name", ["µ", "°C", "Müller", "a–b"])
@pytest.mark.parametrize("line_end", ["", "\n"])
def test_encoding_of_a_single_line_is_detected(read, encoding, name, line_end):
    assert get_valid_pairs(read(f"CCO {name}{line_end}".encode(encoding))[1]) == [(name, "CCO")]


def test_mixed_encodings_raise_input_error(read):
    with pytest.raises(InputError, match="mixes encodings"):
        read(("CCO µ\n" + "CCO a\n" * (BLOCK_BYTES // 4)).encode() + "CCN µ\n".encode("cp1252"))


def test_nul_character_does_not_make_a_small_file_binary(read):
    assert [record.compound_id for record in read("CCO a\0b\nCCN µ\n")[1]] == ["a\0b", "µ"]


@pytest.mark.parametrize("offset", range(4))
def test_multibyte_character_across_a_block_boundary_is_decoded(read, offset):
    name = "x" * (BLOCK_BYTES - 15 - offset) + "β-中文é"
    assert get_valid_pairs(read(f"id,smiles\n{name},CCO\n")[1]) == [(name, "CCO")]


def compress_zip(data, names=("a.csv", "__MACOSX/._a.csv")):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name in names:
            archive.writestr(name, data)
    return buffer.getvalue()


def compress_zstd(data):
    buffer = io.BytesIO()
    with xopen(buffer, "wb", format="zst", threads=0) as file:
        file.write(data)
    return buffer.getvalue()


@pytest.mark.parametrize("compress", [gzip.compress, bz2.compress, lzma.compress, compress_zstd, compress_zip])
def test_compressed_file_is_read_unless_truncated(read, compress):
    compressed = compress("".join(f"CCO id{index}\n" for index in range(30_000)).encode())
    assert len(read(compressed)[1]) == 30_000
    for length in (len(compressed) // 2, len(compressed) - 3):
        with pytest.raises(InputError, match="truncated"):
            read(compressed[:length])


def test_file_extension_is_ignored(read):
    assert get_valid_pairs(read("CCO a1\nc1ccccc1 b2\n", name="unpacked.sdf.gz")[1]) == EXPECTED_PAIRS


@pytest.mark.parametrize("compress", [bytes, gzip.compress, compress_zip])
def test_stdin_is_read_without_importing_unneeded_packages(compress):
    program = (
        "import sys; from molclustdb.formats.detection import open_record_source\n"
        "with open_record_source('-') as source: print([record.compound_id for record in source.records])\n"
        "assert not {'rdkit', 'pyarrow', 'python_calamine', 'xlsxwriter'} & set(sys.modules)"
    )
    process = subprocess.run(
        [sys.executable, "-c", program], input=compress(b"CCO a\nCC b\n"), capture_output=True, check=True
    )
    assert process.stdout.strip() == b"['a', 'b']"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "empty"),
        (b"id,smiles\n", "no records"),
        (b"ID,PO,Smile\n", "no records"),
        (b"%PDF-1.7\n", "PDF"),
        (b"<!DOCTYPE html>", "web page"),
        (bytes(range(256)) * 20, "not text|binary"),
        (b"<datawarrior-fileinfo>\nStructure [idcode]\tID\ngFp@DiTt@@@\t1\n", "idcodes"),
        (b"Dear colleague,\nI hope this finds you well.\nThe compounds will follow.\n", "no SMILES"),
        (b"id,a_smiles,b_smiles\n1,CC,CCC\n", "'a_smiles', 'b_smiles'.*`smiles_column`"),
        (compress_zip(b"%PDF", ["a.pdf", "b.pdf"]), "no file of compounds"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_unsupported_content_raises_input_error(read, content, message):
    with pytest.raises(InputError, match=message):
        read(content)


def test_missing_file_or_empty_directory_raises_input_error(tmp_path):
    for path, message in ((tmp_path, "no files"), (tmp_path / "absent.csv", "Cannot read")):
        with pytest.raises(InputError, match=message), open_record_source(path):
            pass


def test_columns_can_be_specified_by_name_or_number(read):
    text = "Title\nid,Left,Right,batch\n1,CC,CCC,x\n"
    assert get_valid_pairs(read(text, smiles_column="right", id_column="4")[1]) == [("x", "CCC")]
    with pytest.raises(UsageError, match="'id', 'Left', 'Right', 'batch'"):
        read(text, smiles_column="middle")


def test_every_row_is_a_record_with_an_explicit_header():
    rows = [(12.0, "CCO", np.float64(1.5)), (float("nan"), None, None), ("#x", "oops", 2)]
    records = list(create_table_source("frame", ["ID", "SMILES", 0], rows, ColumnRequest()).records)
    assert [record[:4] for record in records] == [
        (1, "12", "CCO", {"0": 1.5}),
        (2, None, "", {}),
        (3, "#x", "oops", {"0": 2}),
    ]


def test_memory_is_bounded_for_a_very_long_line(tmp_path):
    path = tmp_path / "long.smi.gz"
    with gzip.open(path, "wb", 1) as file:
        file.writelines([b"CCO a\n", *[b"C" * 1_000_000] * 60, b" b\nCCN c\n"])
    tracemalloc.start()
    with open_record_source(path) as source:
        actual = [(record.compound_id, bool(record.rejection_reason)) for record in source.records]
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert actual == [("a", False), ("b", True), ("c", False)]
    assert peak_bytes < 20_000_000


@pytest.mark.parametrize(
    ("path", "name"),
    [("a/egfr.csv", "egfr"), ("set.v1.2.SDF.GZ", "set.v1.2"), ("x.zip", "x"), ("x.2024", "x.2024"), ("-", "stdin")],
)
def test_library_name_omits_extensions(path, name):
    assert derive_library_name(path) == name


def test_real_world_files_match_their_manifest(shared):
    with (shared / "wild" / "manifest.tsv").open() as manifest:
        entries = list(csv.DictReader(manifest, delimiter="\t"))
    assert len(entries) == 16
    for entry in entries:
        smiles_column = entry["structure_column"] if "three_smiles" in entry["file"] else None
        with open_record_source(shared / "wild" / entry["file"], smiles_column=smiles_column) as source:
            records = list(source.records)
        columns = [(name or "").removeprefix("column_") for name in (source.structure_column, source.id_column)]
        assert columns == [entry["structure_column"], entry["id_column"]]
        assert len(get_valid_pairs(records)) == int(entry["records"])
        assert len({record.compound_id for record in records} - {None}) == int(entry["distinct_ids"] or 0)
