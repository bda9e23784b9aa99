"""The columnar readers give the same records as the row-wise readers."""

import csv
import datetime
import json
import random
from contextlib import closing, contextmanager
from decimal import Decimal
from functools import partial

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from rdkit import Chem

from molclustdb.chem import python_source
from molclustdb.formats import columnar_table, fps, parquet, record_batches, row_readers, sdf, streams
from molclustdb.formats.column_selection import ColumnRequest
from molclustdb.formats.detection import open_record_sources
from molclustdb.formats.storable_values import encode_properties

ROW_COUNT = 700
SMILES = ["CCOc1ccccc1C(N)=O", "Cc1ccncc1NC", "C[C@H](N)C(=O)OCCCC", "C/C=C\\CCCC(=O)[O-].[Na+]", "c1ccccc1CCC#N"]
IRREGULAR_STRUCTURES = ["", " CCO ", "CC O", "smiles", "#CC", "C\0", "Cé", "C[C@H](F)Cl |&1:1|", "CC |&1:1,3|", "CC |r"]
IRREGULAR_CELLS = [
    *("", " ", "0", "-0", "-0.0", "007", "+5", "−5", "1.50", "2.", ".5", "1e5", "1E5", "1e-05", "1e999", "1e-999"),
    *("0.1000000000000000055511", "123456789012345678", "1234567890123456789", "-123456789012345678", "1.250", "6,9"),
    *(
        "1,250.5",
        "3 400",
        "2024-01-31",
        "1-",
        "1/2",
        "1234567890123456789.5",
        "<5",
        "<NA>",
        "NA",
        "nan",
        "None",
        "TRUE",
        "false",
        "#N/A",
        "ND",
        "-",
        "'12",
    ),
    *(
        "'='",
        "=1+1",
        " padded ",
        "a b",
        "é",
        "\u00a0x",
        "\ufeffx",
        "a\\b",
        "a\0b",
        "a\x7f",
        "#12",
        "!x",
        "a|b",
        "x:null",
    ),
]
QUOTED_CELLS = ['"a,b;c"', '"a ""b"""', '""', '"5"', '"two\nlines"', '"unclosed', 'a"b', ' "x"', '"x" ']
IRREGULAR_LINES = ["", " ", "# comment", ",,,,", "\t", "CCO", "a,b,c,d,e,f,g", "CCO a b c d e f"]
MOLBLOCK = Chem.MolToMolBlock(Chem.MolFromSmiles("CO"))
IRREGULAR_SDF_LINES = [
    *("", " ", "\t", "text", " >x", " M  END", "M  END", "M  END ", "$$$$", "$$$$ ", "$$$$x", ">", "> 10", "> DT7"),
    *("> <value>", "> <>", "> <_Name>", "> <property:new>", "> <'12>", "> <a>b> (1)", "> (1) <new>", "> <a\0>"),
]


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    monkeypatch.setattr(record_batches, "MAX_CHUNK_RECORDS", 7)
    monkeypatch.setattr(record_batches, "MIN_VALUES_FOR_COLUMNAR_READER", 0)
    monkeypatch.setattr(row_readers, "BLOCK_LINES", 10)
    monkeypatch.setattr(columnar_table, "_MAX_CATEGORY_COUNT", 3)
    monkeypatch.setattr(parquet, "BATCH_ROWS", 150)
    monkeypatch.setattr(python_source, "_BATCH_ROWS", 150)


@contextmanager
def open_file(path, smiles_column=None, id_column=None):
    with closing(open_record_sources(path, ColumnRequest(id_column, smiles_column))) as sources:
        yield next(sources)


def parse_properties_json(properties_json):
    """Return the sorted members of a JSON object, as jsonb ignores their order. Numbers keep their text."""
    return json.loads(
        properties_json,
        object_pairs_hook=sorted,
        parse_int=lambda text: (text,),
        parse_float=lambda text: (text,),
    )


def compare_readers(open_source):
    """Assert that batches and records agree, and return the number of records that were read as Arrow columns."""
    with open_source() as source:
        expected = [
            (number, compound_id, structure, parse_properties_json(encode_properties(properties)), reason)
            for number, compound_id, structure, properties, reason in source.records
        ]
        expected_notes = source.notes
    actual = []
    columnar_count = 0
    with open_source() as source:
        for batch in record_batches.read_record_batches(source):
            batch_properties = map(parse_properties_json, batch.properties.to_bytes())
            records = zip(record_batches.extract_records(batch, range(len(batch))), batch_properties, strict=True)
            actual += [(*record[:3], properties, record.rejection_reason) for record, properties in records]
            if not isinstance(batch.structures, list):
                batch.structures.validate(full=True)
                assert batch.structures.null_count == len(batch.rejects)
                columnar_count += len(batch)
        assert source.notes == expected_notes
    assert actual == expected
    return columnar_count


def create_lines(rng, separator, create_cells):
    """Return lines that are regular for the sample, and after it have irregular cells at random."""
    lines = []
    for index in range(ROW_COUNT):
        cells = create_cells(index)
        if index > streams.MAX_SAMPLE_ITEMS and rng.random() < (0.05 if separator == " " or len(cells) == 1 else 0.6):
            column = rng.randrange(len(cells))
            choices = IRREGULAR_STRUCTURES if cells[column] in SMILES else IRREGULAR_CELLS
            cells[column] = rng.choice(QUOTED_CELLS if rng.random() < 0.04 else choices)
        lines.append(separator.join(cells))
        if index > streams.MAX_SAMPLE_ITEMS and rng.random() < 0.01:
            lines.append(rng.choice([*IRREGULAR_LINES, separator * 4]))
    return lines


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("separator", [",", ";", "\t", " "])
def test_text_tables(tmp_path, monkeypatch, separator, seed):
    monkeypatch.setattr(streams, "BLOCK_BYTES", 400)
    rng = random.Random(seed)
    column_order = [[0, 1, 2, 3, 4], [1, 0, 2, 3, 4], [0, 1], [0]][seed % 4]

    def create_cells(index):
        value = f"{rng.uniform(-9, 9):.{rng.randrange(1, 18)}f}".replace(".", "," if separator == ";" else ".")
        cells = [rng.choice(SMILES), f"ID-{index}", value, str(rng.randrange(-99, 99)), rng.choice(["Abl", "EGFR"])]
        return [cells[column] for column in column_order]

    header = separator.join(["smiles", "id", "value", "count", "target"][column] for column in column_order)
    lines = create_lines(rng, separator, create_cells)
    if seed < 4:
        lines = [header, *lines[:500], header, *lines[500:]]
    path = tmp_path / "table.txt"
    path.write_bytes(rng.choice(["\n", "\r\n"]).join(["\ufeff" + lines[0], *lines[1:]]).encode())
    smiles_column = None if seed < 4 else f"column_{column_order.index(0) + 1}"
    assert compare_readers(partial(open_file, path, smiles_column)) > 20


@pytest.mark.parametrize("seed", range(4))
def test_fps(tmp_path, monkeypatch, seed):
    monkeypatch.setattr(fps, "BLOCK_BYTES", 400)
    monkeypatch.setattr(streams, "BLOCK_BYTES", 400)
    rng = random.Random(seed)
    lines = create_lines(rng, "\t", lambda index: [rng.randbytes(4).hex(), f"ID-{index}", "1.5"][: 2 + seed % 2])
    path = tmp_path / "set.fps"
    path.write_text("\n".join(["\ufeff#FPS1", "#num_bits=32", *["#type=A/1"] * (seed < 2), *lines]), "utf-8")
    assert compare_readers(partial(open_file, path)) > 100


def create_arrow_table(id_type):
    rng = random.Random(0)

    def sample_values(*values):
        return rng.choices([*values, None], k=ROW_COUNT)

    floats = sample_values(6.9, 1e-7, 1e21, 1e16, -0.0, 5.0, 1 / 3, float("nan"), float("inf"))
    ids = pa.array([None if index % 90 == 89 else index for index in range(ROW_COUNT)]).cast(id_type)
    return pa.table(
        {
            "id": ids,
            "smiles": SMILES * 50 + sample_values(*SMILES * 4, *IRREGULAR_STRUCTURES)[250:],
            "float64": floats,
            "float32": pa.array(floats, pa.float32()),
            "int64": sample_values(0, -3, 10**18 - 1, 10**18, -(10**18)),
            "int8": pa.array(sample_values(1, -1), pa.int8()),
            "flag": sample_values(True, False),
            "text": pa.array(sample_values(*IRREGULAR_CELLS, *QUOTED_CELLS), pa.large_string()),
            "category": pa.array(sample_values("a", "1.10", "é")).dictionary_encode(),
            "date": sample_values(datetime.date(2024, 1, 31)),
            "time": sample_values(datetime.datetime(2024, 1, 31, 12)),
            "decimal": sample_values(Decimal("1.10")),
            "bytes": sample_values(b"text", b"\xff"),
            "empty": sample_values(),
        }
    )


@pytest.mark.parametrize("id_type", [pa.string(), pa.int64(), pa.float64()], ids=str)
def test_parquet(tmp_path, id_type):
    pq.write_table(create_arrow_table(id_type), tmp_path / "set.parquet", row_group_size=333)
    assert compare_readers(partial(open_file, tmp_path / "set.parquet")) > 400


def convert_to_object_frame(table):
    frame = table.to_pandas().astype(object)
    frame["smiles"] = [Chem.MolFromSmiles(smiles) for smiles in SMILES] * (ROW_COUNT // len(SMILES))
    frame["mixed"] = [np.float32(1.5), "a", 3, pd.NA, True] * (ROW_COUNT // 5)
    frame["surrogates"] = pd.Series(["\ud800"] * ROW_COUNT, dtype=object)
    return frame


@pytest.mark.parametrize(
    "convert",
    [
        lambda table: pa.concat_tables([table[:333], table[333:]]),
        lambda table: table.to_batches()[0],
        pa.Table.to_pandas,
        lambda table: table.to_pandas().convert_dtypes(),
        lambda table: table.to_pandas(types_mapper=pd.ArrowDtype),
        convert_to_object_frame,
        pl.DataFrame,
    ],
)
def test_dataframes(convert):
    frame = convert(create_arrow_table(pa.string()))

    @contextmanager
    def open_frame():
        yield python_source.create_python_source(frame, None, None)

    assert compare_readers(open_frame) > 400


def test_real_world_files(shared, monkeypatch):
    monkeypatch.setattr(streams, "MAX_SAMPLE_ITEMS", 20)
    columnar_count = 0
    with (shared / "wild" / "manifest.tsv").open() as manifest:
        for row in csv.DictReader(manifest, delimiter="\t"):
            column = row["structure_column"] if "three_smiles" in row["file"] else None
            columnar_count += compare_readers(partial(open_file, shared / "wild" / row["file"], column))
    assert columnar_count > 100


def create_sdf_record(rng, index, is_irregular):
    """Return a record with some of four fields. An irregular one has an edit that may need the row-wise reader."""
    fields = {"ID": f"ID-{index}", "value": f"{rng.uniform(-9, 9):.3f}", "note": ">10", "é": "two\nlines"}
    title = f"ID-{index}"
    if index > streams.MAX_SAMPLE_ITEMS:
        fields[rng.choice(list(fields))] = rng.choice(IRREGULAR_CELLS)
        fields = dict(rng.sample(list(fields.items()), rng.randrange(5)))
        title = rng.choice([title, title, rng.choice(IRREGULAR_CELLS)])
    header_format = rng.choice([">  <{}>", f"> <{{}}>  ({index}) ", f"> {index} < {{}} >"])
    field_text = "".join(f"{header_format.format(name)}\n{value}\n\n" for name, value in fields.items())
    lines = f"{title}{MOLBLOCK}{field_text}".splitlines()
    if is_irregular:
        start = rng.randrange(len(lines) + 1)
        lines[start : start + rng.randrange(2)] = rng.choices(IRREGULAR_SDF_LINES, k=rng.randrange(3))
    return "".join(f"{line}\n" for line in [*lines, "$$$$"])


@pytest.mark.parametrize(("id_column", "seed"), [("ID", 0), ("ID", 1), ("title", 2), ("title", 3)])
def test_sdf(tmp_path, monkeypatch, id_column, seed):
    monkeypatch.setattr(sdf, "BATCH_RECORDS", 4)
    monkeypatch.setattr(streams, "BLOCK_BYTES", 4000)
    rng = random.Random(seed)
    path = tmp_path / "set.sdf"
    records = (create_sdf_record(rng, index, index > 200 and rng.random() < 0.25) for index in range(ROW_COUNT))
    path.write_text("".join(records).removesuffix("$$$$\n" * (seed % 2)), "utf-8-sig")
    row_wise_texts = []
    parse_entry = sdf._parse_entry
    monkeypatch.setattr(sdf, "_parse_entry", lambda text: row_wise_texts.append(text) or parse_entry(text))
    compare_readers(partial(open_file, path, id_column=id_column))
    assert 2 * ROW_COUNT - len(row_wise_texts) > 150  # the file was read twice
