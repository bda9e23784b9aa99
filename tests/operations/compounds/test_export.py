"""Tests of the export operation, including round trips through import."""

import csv
import json
import resource
import zipfile

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from psycopg import sql
from psycopg.types.json import Jsonb
from rdkit import Chem, DataStructs
from rdkit.Chem import rdFingerprintGenerator

from molclustdb.chem.parsing import canonicalise_smiles
from molclustdb.db.queries.properties import SAMPLE_ROWS, find_properties
from molclustdb.errors import ConflictError, InputError, NotFoundError, UsageError
from molclustdb.operations.compounds.export import export_compounds
from molclustdb.operations.compounds.import_files import import_files

COMPOUNDS = [
    ("=1+1", "CCO", {"pIC50": 11.522878745280336, "n": 3, "ok": True, "note": "=cmd|' /c calc'!A0", "mixed": ">10000"}),
    ("007", "C[C@H](N)C(=O)O", {"pIC50": -2.5, "ok": False, "note": 'a "b", c;\td', "mixed": 12, "well": "1E5"}),
    ("7", "C[C@H](N)[C@@H](C)O |&1:1,3|", {"n": 2**55 + 1, "note": "12", "huge": 1e300, "tiny": 1e-12}),
    ("O'Brien; --", "[Na+].[O-]c1ccccc1", {"smiles": "CC", "Compound": "x", "ID": "y1", "property:z": 1, "%s": 2}),
    ("<b>", "F/C=C/F", {"note": "one\n\n$$$$\n> <x>\nM  END\n two", "=name": "-", "µM (>1)": "β"}),
    ("'=x", "CC(C)N=C(N)/N=C(\\N)Nc1ccc(Cl)cc1", {"note": "NaN", "mixed": "'12", "cluster_id": "mine"}),
    ("#1 two words", "[13CH3]N", {"note": "<r>x&y</r>", "mixed": "1,5", "ok": "true"}),
    ("$$$$", "c1ccccc1", {}),
    ("NA", "CCN", {"note": "$$$$"}),
]
ROUND_TRIP_EXTENSIONS = ["csv", "tsv", "smi", "sdf", "xlsx", "parquet", "csv.gz", "tsv.xz", "smi.bz2", "sdf.zst"]


@pytest.fixture
def populated_store(store, tmp_path):
    """Return `store` with `COMPOUNDS` in the library "odd"."""
    path = tmp_path / "odd.parquet"
    pq.write_table(
        pa.table(
            {
                "id": [name for name, _, _ in COMPOUNDS],
                "smiles": [row[1] for row in COMPOUNDS],
            }
        ),
        path,
    )
    import_files(store, path)
    with store.open_transaction() as session:
        for name, _, properties in COMPOUNDS:
            statement = "UPDATE molclust.compound SET properties = %(properties)s WHERE name = %(name)s"
            assert session.execute(statement, properties=Jsonb(properties), name=name) == 1
    return store


def fetch_compounds(store, library):
    """Map each compound id of `library` to its canonical SMILES and its properties."""
    with store.open_transaction(read_only=True) as session:
        rows = session.fetch_all(
            "SELECT compound, smiles, properties FROM molclust.compounds WHERE library = %(name)s", name=library
        )
    return {name: (smiles and canonicalise_smiles(smiles), properties) for name, smiles, properties in rows}


def test_every_format_round_trips(populated_store, tmp_path):
    expected = fetch_compounds(populated_store, "odd")
    assert set(expected) == {name for name, _, _ in COMPOUNDS}
    for extension in ROUND_TRIP_EXTENSIONS:
        output_path = tmp_path / f"out.{extension}"
        assert export_compounds(populated_store, output_path, library="odd").compounds == len(COMPOUNDS)
        import_files(populated_store, output_path, library=extension, strict=True)
        assert fetch_compounds(populated_store, extension) == expected, extension


def test_server_and_python_csv_writers_agree(populated_store, tmp_path, monkeypatch, read):
    export_compounds(populated_store, tmp_path / "server.csv", library="odd")
    monkeypatch.setattr("molclustdb.operations.compounds.export_writer.MAX_SQL_PROPERTIES", 0)
    export_compounds(populated_store, tmp_path / "python.csv", library="odd")
    server_records, python_records = (read((tmp_path / name).read_bytes())[1] for name in ("server.csv", "python.csv"))
    assert server_records == python_records


def test_property_type_reflects_values_after_the_sample(store):
    sampled_values = {"count": 1, "ratio": 0.5, "flag": True, "word": "a", "void": None, "big": 1, "stays": 2}
    late_values = {"count": 1.5, "ratio": ">10", "flag": 2, "word": 1e20, "void": False, "big": 10**19, "new": 1}
    for key, value in late_values.items():
        source = sql.SQL(
            "SELECT CASE WHEN n <= {} THEN {} ELSE {} END AS properties FROM generate_series(1, {}) n"
        ).format(SAMPLE_ROWS, Jsonb(sampled_values), Jsonb({**sampled_values, key: value}), SAMPLE_ROWS + 1)
        two_row_source = sql.SQL("SELECT {} AS properties UNION ALL SELECT {}").format(
            Jsonb(sampled_values), Jsonb({key: value})
        )
        with store.open_transaction(read_only=True) as session:
            profiles = find_properties(session, source)
            assert profiles == find_properties(session, two_row_source)
        expected_types = {"count": "float", "void": "boolean", "big": "float", "new": "integer"}
        assert {profile.key: profile.column_type for profile in profiles}[key] == expected_types.get(key, "text")


def test_property_count_may_exceed_the_postgresql_column_limit(store, tmp_path):
    header = ",".join(f"d{index}" for index in range(2000))
    (tmp_path / "wide.csv").write_text(f"id,smiles,{header}\na,CCO,{header.replace('d', '')}\n")
    import_files(store, tmp_path / "wide.csv")
    export_compounds(store, tmp_path / "again.parquet", library="wide")
    import_files(store, tmp_path / "again.parquet")
    assert fetch_compounds(store, "again") == {"a": ("CCO", {f"d{index}": index for index in range(2000)})}


def test_formulas_are_exported_as_text(populated_store, tmp_path):
    export_compounds(populated_store, tmp_path / "out.csv", library="odd")
    with (tmp_path / "out.csv").open(newline="", encoding="utf-8") as file:
        cells = [cell for row in csv.reader(file) for cell in row]
    assert [cell for cell in cells if cell.startswith(tuple("=+-@"))] == ["-2.5"]
    assert {"'=1+1", "007", "O'Brien; --"} <= set(cells)
    export_compounds(populated_store, tmp_path / "out.xlsx", library="odd")
    with zipfile.ZipFile(tmp_path / "out.xlsx") as workbook:
        sheet = workbook.read("xl/worksheets/sheet1.xml").decode()
    assert "<f>" not in sheet
    assert all(f"<is><t>{text}</t></is>" in sheet for text in ("=1+1", "007", "7", "&lt;b&gt;"))


def test_rdkit_reads_exported_sdf(populated_store, tmp_path):
    export_compounds(populated_store, tmp_path / "out.sdf", library="odd")
    molecules = list(Chem.SDMolSupplier(str(tmp_path / "out.sdf")))
    assert [Chem.MolToInchi(molecule) for molecule in molecules] == [
        Chem.MolToInchi(Chem.MolFromSmiles(smiles)) for _, smiles, _ in COMPOUNDS
    ]
    assert (molecules[0].GetProp("_Name"), molecules[0].GetDoubleProp("pIC50")) == ("=1+1", 11.522878745280336)
    assert len(molecules[2].GetStereoGroups()) == 1


def test_parquet_columns_have_types(populated_store, tmp_path):
    export_compounds(populated_store, tmp_path / "out.parquet", library="odd")
    schema = pq.read_schema(tmp_path / "out.parquet")
    assert [str(schema.field(name).type) for name in ("compound", "pIC50", "n", "mixed")] == [
        *("string", "double", "int64", "string")
    ]


def test_parquet_text_has_no_added_apostrophes(populated_store, tmp_path):
    export_compounds(populated_store, tmp_path / "out.parquet", library="odd")
    columns = pq.read_table(tmp_path / "out.parquet").to_pydict()
    assert columns["compound"] == [name for name, _, _ in COMPOUNDS]
    assert columns["note"] == [properties.get("note") for _, _, properties in COMPOUNDS]
    assert [cell for cell in columns["mixed"] if cell] == [">10000", "12", "'12", "1,5"]


def test_fps_export_matches_rdkit_and_round_trips(populated_store, tmp_path):
    export_compounds(
        populated_store, tmp_path / "out.fps", library="odd", fingerprint="ecfp6", bits=1021, as_drawn=True
    )
    lines = (tmp_path / "out.fps").read_text().splitlines()
    generator = rdFingerprintGenerator.GetMorganGenerator(radius=3, fpSize=1021)
    assert lines[:2] == ["#FPS1", "#num_bits=1021"]
    assert lines[4:] == [
        f"{DataStructs.BitVectToFPSText(generator.GetFingerprint(Chem.MolFromSmiles(smiles)))}\t{name}"
        for name, smiles, _ in COMPOUNDS
    ]
    import_files(populated_store, tmp_path / "out.fps", strict=True)
    export_compounds(populated_store, tmp_path / "again.fps", library="out")
    assert (tmp_path / "again.fps").read_text().splitlines() == lines
    assert export_compounds(populated_store, tmp_path / "ids.csv", library="out").compounds == len(COMPOUNDS)
    with pytest.raises(ConflictError, match="no structures"):
        export_compounds(populated_store, tmp_path / "none.sdf", library="out")


def test_clusterings_picks_and_splits_are_exported(populated_store, cli, tmp_path):
    cli("cluster", "odd")
    with populated_store.open_transaction(read_only=True) as session:
        members = {row.compound: row.cluster_id for row in session.fetch_all("SELECT * FROM molclust.members")}
    for extension in ("csv", "smi", "sdf", "xlsx", "parquet"):
        export_compounds(populated_store, tmp_path / f"members.{extension}", clustering="odd")
        import_files(populated_store, tmp_path / f"members.{extension}", library=extension, strict=True)
        reimported = fetch_compounds(populated_store, extension)
        assert {name: properties["cluster_id"] for name, (_, properties) in reimported.items()} == members
        assert reimported["'=x"][1]["property:cluster_id"] == "mine"

    process = cli("export", "--clustering", "odd", "--cluster", members["007"], "--out", tmp_path / "one.fps", "--json")
    assert json.loads(process.stdout)["compounds"] == list(members.values()).count(members["007"])
    with pytest.raises(NotFoundError, match="no cluster 999"):
        export_compounds(populated_store, tmp_path / "one.csv", clustering="odd", cluster=999)

    cli("pick", "few", "--count", 3, "--clustering", "odd")
    cli("split", "folds", "--clustering", "odd", "--folds", 2)
    export_compounds(populated_store, tmp_path / "pick.parquet", pick="few")
    pick_frame = pd.read_parquet(tmp_path / "pick.parquet")
    assert pick_frame["rank"].tolist() == [1, 2, 3]
    export_compounds(populated_store, tmp_path / "split.parquet", split="folds")
    parts = pd.read_parquet(tmp_path / "split.parquet")["part"]
    assert (len(parts), parts.nunique()) == (len(COMPOUNDS), 2)


def test_failed_export_leaves_the_output_directory_unchanged(populated_store, cli, tmp_path):
    with populated_store.open_transaction() as session:
        session.execute("UPDATE molclust.compound SET properties = jsonb_build_object('x', repeat('x', 900000))")
    output_directory = tmp_path / "out"
    output_directory.mkdir()
    for name in ("old.csv", "old.xlsx"):
        (output_directory / name).write_text("old")
    with pytest.raises(InputError, match="32,767"):
        export_compounds(populated_store, output_directory / "old.xlsx", library="odd")

    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (500_000, 500_000))

    for name in ("old.csv", "new.sdf", "absent/new.csv"):
        process = cli(
            "export", "--library", "odd", "--out", output_directory / name, status=1, preexec_fn=limit_file_size
        )
        assert "Cannot write" in process.stderr
    assert {path.name: path.read_text() for path in output_directory.iterdir()} == {"old.csv": "old", "old.xlsx": "old"}


def test_invalid_arguments_raise_and_write_nothing(populated_store, tmp_path):
    for name, options, expected_error in [
        ("a.csv", {}, UsageError),
        ("a.csv", {"library": "odd", "pick": "p"}, UsageError),
        ("a.csv", {"library": "odd", "cluster": 1}, UsageError),
        ("a.csv", {"library": "odd", "bits": 512}, UsageError),
        ("a.doc", {"library": "odd"}, UsageError),
        ("a.xlsx.gz", {"library": "odd"}, UsageError),
        *[("a.csv", {kind: "absent"}, NotFoundError) for kind in ("library", "clustering", "pick", "split")],
    ]:
        with pytest.raises(expected_error):
            export_compounds(populated_store, tmp_path / name, **options)
        assert not (tmp_path / name).exists()
