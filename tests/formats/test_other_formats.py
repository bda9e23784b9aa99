"""Tests of reading SDF, fingerprint, workbook and Parquet files, and corrupt files of every format."""

import gzip
import io
import json
import random
import re
from contextlib import suppress
from datetime import date

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xlsxwriter
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from rdkit import Chem

from molclustdb.config.fingerprints import Fingerprint
from molclustdb.errors import InputError, UsageError
from molclustdb.formats.smiles_grammar import is_smiles
from molclustdb.formats.streams import MAX_RECORD_CHARS
from molclustdb.formats.values import create_text_escaper, parse_cell, unescape_text

SMILES = ["CCO", "C[C@H](N)C(=O)O", "[Na+].[O-]c1ccccc1"]
FPS_TEXT = "#FPS1\n#num_bits=12\n#type=Some/1  x=2\n#software=Kit/3\nff0f\t007\n0100\ttwo words\t5\n"


def build_sdf(titles=("", "", ""), is_v3000=False, **fields):
    return "".join(
        title
        + Chem.MolToMolBlock(Chem.MolFromSmiles(smiles), forceV3000=is_v3000)
        + "".join(f">  <{name}>  ({index})\n{values[index]}\n\n" for name, values in fields.items())
        + "$$$$\n"
        for index, (title, smiles) in enumerate(zip(titles, SMILES, strict=True))
    )


def build_xlsx(**sheets):
    buffer = io.BytesIO()
    with xlsxwriter.Workbook(buffer, {"default_date_format": "d/m/yy"}) as workbook:
        for name, rows in sheets.items():
            sheet = workbook.add_worksheet(name)
            for row_index, row in enumerate(rows):
                sheet.write_row(row_index + 2, 1, row)
    return buffer.getvalue()


def build_parquet(**columns):
    buffer = io.BytesIO()
    pq.write_table(pa.table(columns), buffer, row_group_size=2)
    return buffer.getvalue()


@pytest.mark.parametrize("is_v3000", [False, True])
@pytest.mark.parametrize(
    "transform",
    [
        str,
        str.strip,
        lambda text: text.replace("\n", "\r\n").encode("utf-16"),
        lambda text: text.removesuffix("$$$$\n"),
        lambda text: text.replace("$$$$\n", "$$$$  \n\n"),
        lambda text: text.replace("$$$$\n\n", "$$$$\n"),
        lambda text: text.replace("\n\n>", "\n>"),
    ],
)
def test_sdf_variants_give_the_same_records(read, transform, is_v3000):
    source, records = read(
        transform(build_sdf(is_v3000=is_v3000, Code=["01", "02", "03"], IC50=[">10000", "2.5", "one\ntwo"]))
    )
    assert (source.notation, source.id_column) == ("molblock", "Code")
    assert [Chem.MolToSmiles(Chem.MolFromMolBlock(record.structure)) for record in records] == SMILES
    assert [record.compound_id for record in records] == ["01", "02", "03"]
    assert [record.properties for record in records] == [{"IC50": ">10000"}, {"IC50": 2.5}, {"IC50": "one\ntwo"}]


@pytest.mark.parametrize(
    ("titles", "fields", "options", "expected_ids"),
    [
        ("abc", {"Name": "xyz"}, {}, "abc"),
        ("abc", {"ID": "xyz"}, {}, "xyz"),
        ("abc", {"ID": "xyz"}, {"id_column": "title"}, "abc"),
        ("abc", {"Plate ID": "xyz"}, {}, "abc"),
        (["Compound 1", "Compound 2", "Compound 3"], {"Name": "xyz"}, {}, "xyz"),
        (["Untitled"] * 3, {"MW": "123"}, {}, [None] * 3),
    ],
)
def test_sdf_id_field_is_detected(read, titles, fields, options, expected_ids):
    assert [record.compound_id for record in read(build_sdf(titles, **fields), **options)[1]] == list(expected_ids)


def test_malformed_sdf_records_are_rejected_individually(read):
    first, second, third, _ = build_sdf("abc", note=["", "x" * MAX_RECORD_CHARS, ""]).split("$$$$\n")
    _, records = read("$$$$\n".join([first, second, first + third, third, third[:120]]))
    assert [record.compound_id for record in records] == list("abacc")
    for record, expected_reason in zip(records, [None, "limit", "between", None, "cut short"], strict=True):
        assert expected_reason in record.rejection_reason if expected_reason else record.rejection_reason is None


def test_table_with_a_molblock_cell_is_not_detected_as_sdf(read):
    block = Chem.MolToMolBlock(Chem.MolFromSmiles("CCO"))
    assert [record[1:3] for record in read(f'id,smiles,molfile\na,CCO,"{block}"\n')[1]] == [("a", "CCO")]


def test_fps_header_and_records_are_parsed(read):
    source, records = read(FPS_TEXT + "0" * 2 * MAX_RECORD_CHARS)
    assert (source.fingerprint, source.software) == (Fingerprint("fps:Some/1 x=2", 12), "Kit/3")
    assert records[:2] == [(1, "007", "ff0f", {}, None), (2, "two words", "0100", {"column_3": 5}, None)]
    assert "limit" in records[2].rejection_reason
    with pytest.raises(InputError, match="different types"):
        read(FPS_TEXT + FPS_TEXT.replace("Some", "Other"))


def test_untyped_fps_files_are_identified_by_content(read):
    text = "#FPS1\n" + "".join(f"ff0f\tid{index}\n" for index in range(30_000))
    source, records = read(text, name="a.fps")
    assert records[-1][:3] == (30_000, "id29999", "ff0f")
    assert read(gzip.compress(text.replace("\n", "\r\n").encode()), name="b")[0].fingerprint == source.fingerprint
    assert read(text + "0000\tlast\n", name="a.fps")[0].fingerprint != source.fingerprint


def test_workbook_sheets_with_matching_columns_are_read(read):
    header = ["ID", "Smile", "Made", "MW"]
    source, records = read(
        build_xlsx(
            cover=[["Read me"]],
            empty=[],
            one=[["Plate map"], [], header, [12, "CCO", date(2024, 1, 2), "46.070"], [], ["007", "CCN"]],
            two=[header, ["x", "CCC", None, 44]],
            other=[["Name", "Structure"], ["y", "CCS"]],
        )
    )
    assert [record[:4] for record in records] == [
        (1, "12", "CCO", {"Made": "2024-01-02", "MW": 46.07}),
        (2, "007", "CCN", {}),
        (3, "x", "CCC", {"MW": 44}),
    ]
    assert all(repr(sheet) in " ".join(source.notes) for sheet in ("cover", "one", "two", "other"))


@pytest.mark.parametrize("compress", [bytes, gzip.compress])
def test_parquet_scalar_columns_are_read(read, compress):
    values = pa.array([6.9, None, float("nan")], pa.float32())
    source, records = read(compress(build_parquet(id=[1, 2, 3], smiles=SMILES, x=values, bits=[[1], [2], []])))
    assert [record[1:4] for record in records] == [
        ("1", SMILES[0], {"x": 6.9}),
        ("2", SMILES[1], {}),
        ("3", SMILES[2], {}),
    ]
    assert "bits" in source.notes[0]


def test_smiles_grammar_agrees_with_rdkit(shared):
    with gzip.open(shared / "diverse200k.smi.gz", "rt") as lines:
        texts = [next(lines).split()[0] for _ in range(300)]
    texts += [line.split()[0] for line in (shared / "wild" / "chembl_drugs.smi").read_text().splitlines()]
    for text in [*texts, "B03", "C11", "CS0012", "no", "C1CC", "CC(C", "12", "CHEMBL25", "C6H6", "[1]"]:
        assert is_smiles(text) == (Chem.MolFromSmiles(text) is not None), text


@settings(derandomize=True, max_examples=1000, deadline=None)
@given(st.text("'=+-−@019.,eE aN/A", min_size=1, max_size=7).map(str.strip).filter(bool), st.booleans())
def test_escaped_text_round_trips(text, escape_formulas):
    assume(not re.fullmatch("[-=+/]{1,3}'", text))  # escaped, it is an operator in quotes, as ChEMBL writes one
    label = create_text_escaper(escape_formulas=escape_formulas, escape_literals=False).escape(text)
    value = create_text_escaper(escape_formulas=escape_formulas, escape_literals=True).escape(text)
    assert unescape_text(label) == text
    assert [parse_cell(value, decimal_mark) for decimal_mark in ("", ".", ",")] == [text] * 3
    assert not escape_formulas or label[0] not in "=+-@"


SAMPLE_FILES = {
    "smi": b"# hits\nSMILES Name MW\nCCO ethyl alcohol 46\nC[C@H](N)O |&1:1| b 61\n",
    "headless": b"1 CCO a1\n2 CCN b2\n3 C[C@H](N)O |&1:1,r| c3\n",
    "csv": 'Title,,\nid,smiles,µM\nRESULT_TYPE,,x\n"a,1",CCO,"1,5"\nb,"CCN",\n'.encode(),
    "utf16": "id\tsmiles\na\tCCO\n".encode("utf-16"),
    "gz": gzip.compress(b"CCO a\n" * 20, mtime=0),
    "sdf": build_sdf("abc", ID="xyz").encode(),
    "fps": FPS_TEXT.encode(),
    "xlsx": build_xlsx(one=[["id", "smiles"], [1, "CCO"]]),
    "jsonl": b'{"id": "a", "smiles": "CCO", "x": {"y": [1]}}\n{"id": "b", "smiles": "CCN", "z": NaN}\n',
    "molfiles": f'id,molfile\na,"{build_sdf().partition("$$$$")[0]}"\n'.encode(),
    "inchi": b'id,inchi\na,"InChI=1S/C2H6O/c1-2-3/h3H,2H2,1H3"\n',
    "parquet": build_parquet(id=[1, 2, 3], smiles=SMILES),
}
MUTATION_FRAGMENTS = [
    *(bytes([byte]) for byte in b'\n\r\t ,;|"#!\0\xff\xb5'),
    b"$$$$\n",
    b"\nM  END\n",
    b"> <>",
    b"CC",
    b"smiles",
]


@pytest.mark.parametrize("sample_name", SAMPLE_FILES)
def test_corrupt_file_raises_only_input_or_usage_errors(read, sample_name):
    rng = random.Random(sample_name)
    for _ in range(300):
        content = SAMPLE_FILES[sample_name]
        for _ in range(rng.choice([1, 1, 2, 8])):
            start = rng.randrange(len(content) + 1)
            fragment = rng.choice([b"", rng.randbytes(1), *MUTATION_FRAGMENTS])
            content = content[:start] + fragment + content[start + rng.choice([0, len(fragment), 7, 10**6]) :]
        options = rng.choice([{}, {}, {"id_column": "id"}, {"smiles_column": "2"}])
        with suppress(InputError, UsageError):
            _, records = read(content, **options)
            assert [record.number for record in records] == list(range(1, len(records) + 1))
            json.dumps(records, allow_nan=False)


def test_workbook_with_ambiguous_structure_columns_is_not_skipped(read):
    content = build_xlsx(one=[["id", "a_smiles", "b_smiles"], [1, "CC", "CCC"]], two=[["id", "smiles"], [2, "CCO"]])
    with pytest.raises(InputError, match="several columns of structures"):
        read(content)
