"""Bulk reads through Arrow give the same tables and files as row-by-row reads of the views."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
from rdkit import Chem, DataStructs
from rdkit.Chem import rdFingerprintGenerator

import molclustdb
from molclustdb.db import arrow_reader
from molclustdb.db.queries import compound_columns, large_results
from molclustdb.errors import MolclustError, NotFoundError, PermissionDeniedError
from molclustdb.operations.compounds import member_reader
from molclustdb.results.storage import ArrowStorage, RowStorage
from tests.conftest import create_temporary_database
from tests.support.registry import ANALOGUES

CLUSTERING = "all 100%s"
LIBRARY = "=own, 5% 'new'"
ID_PREFIXES = ["c", "=cmd", 'a"b', "x,y", "é", "''=", "-", "\\N"]
NOTES = ["plain", "=1+1", 'say "hi",\nthen\tstop', "'12", "ÿ", None]


def make_rows(start, stop):
    return [
        {
            "id": f"{ID_PREFIXES[index % len(ID_PREFIXES)]}{index}",
            "smiles": ANALOGUES[index % 60],
            "note": NOTES[index % len(NOTES)],
            "potency": ">10000" if index == 7 else index / 8,
            "count": index,
            "is_active": index % 3 == 0,
        }
        for index in range(start, stop)
    ]


@pytest.fixture(scope="module")
def database(server_url, template_database):
    """Two libraries with duplicates and withdrawals, two runs of one clustering, a pick and a split."""
    with create_temporary_database(server_url, template_database) as url, molclustdb.connect(url) as db:
        db.register(pd.DataFrame(make_rows(0, 50)), library=LIBRARY)
        db.register(pd.DataFrame(make_rows(50, 65)), library="vendor")
        db.cluster(CLUSTERING, library=[LIBRARY, "vendor"])
        db.withdraw(LIBRARY, db.compounds(LIBRARY)["compound"][:12])
        db.register(pd.DataFrame(make_rows(65, 80)), library="vendor")
        db.cluster(CLUSTERING)
        db.pick("diverse", clustering=CLUSTERING, method="maxmin", count=10)
        db.split("parts", clustering=CLUSTERING)
        db.withdraw(LIBRARY, "c24")
        yield url, db


@pytest.fixture
def db(database):
    return database[1]


@pytest.fixture
def enable_bulk_reads(monkeypatch):
    """A function after whose call every read is a bulk read, in several groups and batches."""

    def set_limits():
        monkeypatch.setattr(large_results, "MIN_BULK_ROWS", 1)
        for module in (arrow_reader, compound_columns, member_reader):
            monkeypatch.setattr(module, "BATCH_ROWS", 4)
        monkeypatch.setattr(member_reader, "CHUNK_BYTES", 1500)
        monkeypatch.setattr(member_reader, "GROUP_BYTES", 8000)

    return set_limits


READERS = {
    "compounds": lambda db: db.compounds(LIBRARY),
    "clusters": lambda db: db.clusters(CLUSTERING),
    "members": lambda db: db.members(CLUSTERING),
    "one_cluster": lambda db: db.members(CLUSTERING, 2),
    "earlier_run": lambda db: db.members(CLUSTERING, run=1),
    "one_earlier_cluster": lambda db: db.members(CLUSTERING, 2, run=1),
    "pick": lambda db: db.picks("diverse"),
    "split": lambda db: db.splits("parts"),
}


@pytest.mark.parametrize("name", READERS)
def test_bulk_table_equals_row_table(db, enable_bulk_reads, name):
    if name == "clusters":  # a column of nulls alone has no type in a table of rows
        first_cluster = READERS[name](db)[0]
        db.annotate_cluster(first_cluster["clustering"], first_cluster["cluster_id"], name="Amino acids")
    expected = READERS[name](db)
    enable_bulk_reads()
    actual = READERS[name](db)
    assert isinstance(expected._storage, RowStorage) and isinstance(actual._storage, ArrowStorage)
    assert len(expected) > 1
    assert actual.columns == expected.columns
    assert list(actual) == list(expected)
    assert actual.to_arrow().equals(expected.to_arrow())
    pd.testing.assert_frame_equal(actual.to_pandas(), expected.to_pandas())


@pytest.mark.parametrize("cluster", [None, 2])
@pytest.mark.parametrize("extension", ["csv", "tsv", "smi", "parquet"])
def test_bulk_export_equals_export_of_the_view(db, enable_bulk_reads, monkeypatch, tmp_path, extension, cluster):
    expected = db.export(tmp_path / f"expected.{extension}", clustering=CLUSTERING, cluster=cluster)
    enable_bulk_reads()
    monkeypatch.delattr("molclustdb.db.queries.exports.stream_csv_blocks")
    actual = db.export(tmp_path / f"actual.{extension}", clustering=CLUSTERING, cluster=cluster)
    assert (actual.compounds, actual.columns) == (expected.compounds, expected.columns)
    if extension == "parquet":
        assert pq.read_table(actual.path).equals(pq.read_table(expected.path))
    else:
        assert (tmp_path / f"actual.{extension}").read_bytes() == (tmp_path / f"expected.{extension}").read_bytes()


def test_unknown_cluster_of_a_large_clustering_is_reported(db, enable_bulk_reads):
    enable_bulk_reads()
    with pytest.raises(NotFoundError, match="has no cluster 999"):
        db.members(CLUSTERING, 999)


def test_small_reads_import_neither_numba_nor_pyarrow(database, tmp_path):
    program = f"""if True:
        import sys, molclustdb
        db = molclustdb.connect({database[0]!r})
        db.members({CLUSTERING!r}), db.clusters({CLUSTERING!r}), db.compounds("vendor"), db.splits("parts")
        db.export({str(tmp_path / "members.csv")!r}, clustering={CLUSTERING!r})
        print(*sys.modules)"""
    modules = subprocess.run([sys.executable, "-c", program], check=True, capture_output=True, text=True).stdout.split()
    assert "molclustdb.db.queries.large_results" in modules
    assert not {"numba", "pyarrow"}.intersection(modules)


def test_reader_role_reads_one_snapshot_during_a_run(url, new_role, enable_bulk_reads, monkeypatch):
    role_name, reader_url = new_role()
    with molclustdb.connect(url) as db, molclustdb.connect(reader_url) as reader:
        db.register(pd.DataFrame(make_rows(0, 50)), library="own")
        db.cluster("own")
        db.grant(role_name, "reader")
        expected = db.members("own")
        enable_bulk_reads()
        assert reader.get_fingerprints("own")[0] == db.compounds("own")
        with pytest.raises(PermissionDeniedError):
            reader.get_fingerprints("own", bits=512)
        read_numeric_columns = member_reader._read_numeric_columns

        def publish_run_then_read(*arguments):
            monkeypatch.setattr(member_reader, "_read_numeric_columns", read_numeric_columns)
            db.withdraw("own", db.compounds("own")["compound"][:25])
            db.cluster("own", rebuild=True)
            return read_numeric_columns(*arguments)

        monkeypatch.setattr(member_reader, "_read_numeric_columns", publish_run_then_read)
        assert reader.members("own") == expected
        assert len(reader.members("own")) == 25


@pytest.mark.parametrize("bits", [None, 1000])
def test_get_fingerprints_matches_rdkit(db, bits):
    compounds, packed = db.get_fingerprints(LIBRARY, bits=bits)
    generator = rdFingerprintGenerator.GetMorganGenerator(radius=2, fpSize=bits or 2048)
    expected = [generator.GetFingerprint(Chem.MolFromSmiles(smiles)) for smiles in compounds["parent_smiles"]]
    assert compounds == db.compounds(LIBRARY)
    assert packed.dtype == np.uint8
    assert [row.tobytes() for row in packed] == list(map(DataStructs.BitVectToBinaryText, expected))


def test_members_at_is_inlined_and_omits_unread_joins(db):
    query = f"EXPLAIN SELECT cluster_id FROM molclust.members_at('{CLUSTERING}', 1) WHERE compound = 'c8'"
    plan = "\n".join(db.sql(query)["QUERY PLAN"])
    assert "past_member" in plan
    assert "Function Scan on members_at" not in plan and "fingerprint" not in plan


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("'other', 1", "no clustering named 'other'"),
        ("NULL, 1", "no clustering named NULL"),
        (f"'{CLUSTERING}', 99, 1", "Run 99 .* does not exist"),
        (f"'{CLUSTERING}', (SELECT 99)", "Run 99 .* does not exist"),
        (f"'{CLUSTERING}', NULL", "does not exist"),
    ],
)
def test_members_at_checks_its_arguments_even_if_no_row_matches(db, arguments, message):
    with pytest.raises(MolclustError, match=message):
        db.sql(f"SELECT compound FROM molclust.members_at({arguments}) WHERE compound = 'unknown'")
