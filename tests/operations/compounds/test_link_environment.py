"""A sync gives the same result whatever the other transactions, the role and the session settings are."""

import csv
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import psycopg
import pytest

import molclustdb
from molclustdb.db import store as store_module
from molclustdb.db.store import Store
from molclustdb.errors import InputError, MolclustError
from molclustdb.operations.clustering.cluster import run_clustering
from molclustdb.operations.compounds.link import link_library
from molclustdb.worker.service import run_worker

ROWS = "VALUES ('b', 'CCN'), ('c', 'CCC')"
SELECT_WAITING_LOCKS = "SELECT pid FROM pg_locks WHERE NOT granted AND relation = 'stock'::regclass"
SELECT_IDS = "SELECT compound FROM molclust.compounds ORDER BY 1"
SELECT_PROPERTIES = "SELECT properties FROM molclust.compounds ORDER BY compound"


@pytest.fixture
def stock(sql):
    sql(
        f"""CREATE TABLE stock (id, smiles) AS {ROWS}; GRANT SELECT ON stock TO PUBLIC;
            CREATE FUNCTION read_stock() RETURNS TABLE (id text, smiles text) LANGUAGE plpgsql STABLE
            AS 'BEGIN RETURN QUERY TABLE stock; END'"""
    )


@pytest.mark.parametrize("relation", ["stock", "read_stock()"])
@pytest.mark.parametrize(
    "reload",
    [
        f"TRUNCATE stock; INSERT INTO stock {ROWS}",
        "ALTER TABLE stock ALTER smiles TYPE text USING smiles || ''",
        f"CREATE TABLE new (id, smiles) AS {ROWS}; ALTER TABLE stock RENAME TO old; ALTER TABLE new RENAME TO stock",
    ],
    ids=["truncate", "rewrite", "swap"],
)
def test_sync_that_overlaps_a_reload_withdraws_nothing(store, url, sql, stock, reload, relation):
    link_library(store, "x", query=f"SELECT 'a' AS id, 'CCO' AS smiles UNION ALL SELECT * FROM {relation}")
    with ThreadPoolExecutor(1) as executor, psycopg.connect(url) as loader:
        loader.execute(reload)
        sync = executor.submit(link_library, store, "x")
        while not (sync.done() or sql(SELECT_WAITING_LOCKS)):
            time.sleep(0.01)
    assert sync.result().withdrawn == 0
    assert sql(SELECT_IDS) == [("a",), ("b",), ("c",)]


def test_row_level_security_is_an_error_and_a_view_avoids_it(owner, sql, stock):
    link_library(owner, "x", query="TABLE stock")
    run_clustering(owner, "x")
    sql("ALTER TABLE stock ENABLE ROW LEVEL SECURITY; CREATE POLICY only_b ON stock USING (id = 'b')")
    with pytest.raises(InputError, match=r"row-level security.*BYPASSRLS"):
        link_library(owner, "x")
    assert sql(SELECT_IDS) == [("b",), ("c",)]
    sql("CREATE VIEW all_stock AS TABLE stock; GRANT SELECT ON all_stock TO PUBLIC")
    assert link_library(owner, "x", query="TABLE all_stock").unchanged == 2
    with pytest.raises(InputError, match="row-level security"):
        run_clustering(owner, "filtered", library="x", where="compound IN (SELECT id FROM stock)")


def test_locked_table_fails_its_link_and_the_worker_continues(store, url, sql, stock, monkeypatch):
    link_library(store, "a", query="TABLE stock")
    monkeypatch.setattr(store_module, "STORED_SQL_SETTINGS", store_module.STORED_SQL_SETTINGS.replace("5s", "50ms"))
    sql("SELECT molclust.register('z', 'queued', 'CCO')")
    with psycopg.connect(url) as blocker:
        blocker.execute("LOCK stock")
        with pytest.raises(MolclustError, match="library a"):
            run_worker(store, once=True)
    assert "locked a table" in sql("SELECT error FROM molclust.links")[0][0]
    assert sql(SELECT_IDS) == [("b",), ("c",), ("queued",)]


def test_session_settings_do_not_change_properties(store, url, sql, row_versions, monkeypatch):
    query = """SELECT 'a' AS id, 'CCO' AS smiles, timestamptz '2024-01-01 23:30Z' AS made, interval '26 hours' AS age,
                      timestamptz '2024-01-01 23:30Z'::date AS day, 'ab'::bytea AS code, 0.1::float8 + 0.2 AS mass,
                      daterange('2024-01-02', '2024-03-04') AS period, 2.5::money AS price"""
    link_library(store, "x", query=query)
    initial_row_versions = row_versions()
    settings = "TimeZone=Asia/Tokyo IntervalStyle=iso_8601 bytea_output=escape extra_float_digits=-3 DateStyle=German"
    monkeypatch.setenv("PGOPTIONS", " ".join(f"-c {setting}" for setting in settings.split()))
    with closing(Store(url)) as other_store:
        link_library(other_store, "x")
    assert row_versions() == initial_row_versions
    assert sql(SELECT_PROPERTIES)[0][0].items() >= {"made": "2024-01-01T23:30:00+00:00", "price": 2.5}.items()


def test_nan_is_a_missing_value(store, sql):
    query = "SELECT 'a' AS id, 'CCO' AS smiles, 'NaN'::real AS a, 'NaN'::float8 AS b, 'NaN'::numeric AS c, 0.0 AS d"
    link_library(store, "x", query=query)
    sql("SELECT molclust.register('y', 'b', 'CCO', jsonb_build_object('a', 'NaN'::float8, 'd', 0))")
    run_worker(store, once=True)
    assert sql(SELECT_PROPERTIES) == [({"d": 0},), ({"d": 0},)]


@pytest.mark.parametrize("number", ["1e400", "-1e400", "1e-400", "Infinity"])
def test_number_beyond_a_float_breaks_neither_exports_nor_the_queue(url, sql, tmp_path, number):
    sql("CREATE TABLE assay (id, smiles, value) AS VALUES ('a', 'CCO', 1.5), ('b', 'CCN', 2)")
    with molclustdb.connect(url) as db:
        db.link("x", query="TABLE assay")
        sql(f"UPDATE assay SET value = '{number}' WHERE id = 'a'; INSERT INTO assay VALUES ('c', 'CCC', '{number}')")
        assert db.link("x").rejected == 0
        for suffix in ("csv", "sdf", "parquet", "xlsx"):
            db.export(tmp_path / f"x.{suffix}", library="x")
        with (tmp_path / "x.csv").open(encoding="utf-8-sig") as file:
            exported_text = next(csv.DictReader(file))["value"]
        assert sql("SELECT %s::numeric = %s::numeric", exported_text.lstrip("'"), number) == [(True,)]
        db.link("x", off=True)
        sql("SELECT molclust.register('x', 'a', 'CCO', '{\"batch\": 2}')")
        db.worker(once=True)
    assert sql(SELECT_PROPERTIES)[0][0]["batch"] == 2
