"""Saved searches with a worker process: from psql, during a blocked run, and with kills."""

import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from molclustdb.connection import Connection
from molclustdb.errors import DatabaseError
from molclustdb.worker.service import run_worker
from tests.support.step_control import TIMEOUT_SECONDS, pause_at_each_step
from tests.support.worker_process import BLOCKED_SESSION_COUNT_SQL, block_publishing, fetch_value, wait_until

COMPOUNDS = {"quinoline": "c1ccc2ncccc2c1", "quinaldine": "Cc1ccc2ccccc2n1", "octanol": "CCCCCCCCO"}
HITS_SQL = "SELECT string_agg(compound, ' ' ORDER BY compound) FROM molclust.search_hits WHERE search = '{}'"
# On a long chain, RDKit tries every assignment of the carbon atoms before it fails on the last atom.
SLOW_SMARTS = "C." * 12 + "[C^1]"


@pytest.fixture
def db(owner):
    connection = Connection(owner)
    connection.register(COMPOUNDS, library="stock", threads=1)
    return connection


def start_connected_worker(store, start_worker):
    process = start_worker(store)
    wait_until(store, "SELECT count(*) FROM molclust.workers", 1)
    return process


@pytest.mark.skipif(not shutil.which("psql"), reason="needs psql")
def test_analyst_searches_from_psql_even_during_a_run(db, new_role, start_worker):
    db.cluster("stock", method="butina", similarity=0.3)
    role, analyst_url = new_role()
    db.grant(role, "analyst")
    start_connected_worker(db.store, start_worker)

    def run_psql(script):
        command = ["psql", "-XqAt", "--set=ON_ERROR_STOP=1", analyst_url]
        process = subprocess.run(command, input=script, capture_output=True, text=True, timeout=TIMEOUT_SECONDS)
        return process.stdout + process.stderr

    with block_publishing(db.store):
        db.sql("SELECT molclust.register('stock', 'amine', 'CCN'), molclust.request_run('stock')")
        wait_until(db.store, BLOCKED_SESSION_COUNT_SQL, 1)
        output = run_psql(
            """CALL molclust.save_search('near', 'stock', smiles => 'CCCCCCCCCCO', min_similarity => 0.5);
               SELECT compound FROM molclust.search_hits WHERE search = 'near';
               CALL molclust.save_search('core', 'stock', substructure => 'C1=CC=C2N=CC=CC2=C1');
               SELECT DISTINCT cluster_id FROM molclust.search_hits JOIN molclust.members USING (library, compound)
               WHERE search = 'core' ORDER BY 1;"""
        )
        cluster_ids = {row["cluster_id"] for row in db.members("stock") if row["compound"] != "octanol"}
        assert output.split() == ["octanol", *map(str, sorted(cluster_ids))]
    assert "smarts" in run_psql("CALL molclust.save_search('core', 'stock', substructure => '[#7,#8]');")
    db.sql("SELECT molclust.register('stock', 'later', 'Clc1ccc2ncccc2c1')")
    wait_until(db.store, HITS_SQL.format("core"), "later quinaldine quinoline")
    assert run_psql("SELECT molclust.drop_search('near'); SELECT search FROM molclust.searches;").split() == ["core"]


def test_slow_search_delays_neither_other_work_nor_a_stop(db, start_worker):
    db.register({"chain": "C" * 60}, library="stock", threads=1)
    process = start_connected_worker(db.store, start_worker)
    with pytest.raises(DatabaseError, match=r"timeout of 0\.2 seconds"):
        db.sql("CALL molclust.save_search('slow', 'stock', smarts => %s, timeout => 0.2)", [SLOW_SMARTS])
    assert db.sql("TABLE molclust.searches") == []
    db.sql("SELECT molclust.request_search('slow', 'stock', smarts => %s)", [SLOW_SMARTS])
    wait_until(db.store, "SELECT attempts FROM molclust.search", 1)
    db.sql("CALL molclust.save_search('near', 'stock', 'CCCCCCCCO', min_similarity => 0.9)")
    db.sql("SELECT molclust.register('stock', 'later', 'OCCCCCCCC')")
    wait_until(db.store, HITS_SQL.format("near"), "later octanol")
    process.terminate()
    assert process.wait(TIMEOUT_SECONDS) == 0
    assert fetch_value(db.store, "SELECT status FROM molclust.searches WHERE search = 'slow'") == "pending"


def test_killed_worker_fails_the_call_and_the_next_worker_finishes_the_search(db, start_worker):
    process = start_connected_worker(db.store, start_worker)
    with ThreadPoolExecutor(1) as executor, db.store.open_transaction() as session:
        session.execute("LOCK molclust.search_hit IN SHARE MODE")
        call = executor.submit(db.sql, "CALL molclust.save_search('core', 'stock', smarts => 'n')")
        wait_until(db.store, BLOCKED_SESSION_COUNT_SQL, 1)
        process.kill()
        assert "worker disconnected" in str(call.exception(TIMEOUT_SECONDS))
        wait_until(db.store, BLOCKED_SESSION_COUNT_SQL, 0)
    assert db.sql("SELECT status, hits FROM molclust.searches") == [{"status": "pending", "hits": None}]
    wait_until_claims_released(db.store)
    run_worker(db.store, once=True, threads=1)
    assert fetch_value(db.store, HITS_SQL.format("core")) == "quinaldine quinoline"


def wait_until_claims_released(store):
    database_id = "(SELECT oid FROM pg_database WHERE datname = current_database())"
    wait_until(store, f"SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND database = {database_id}", 0)


def test_kill_at_any_step_leaves_the_old_hits_or_the_new_ones(db):
    db.save_search("near", "CCCCCCCCO", library="stock", top=2)
    old_hits = fetch_value(db.store, HITS_SQL.format("near"))
    db.register({"later": "OCCCCCCCC"}, library="stock", threads=1)
    observed_states = set()
    for process in pause_at_each_step(db.store, lambda store: run_worker(store, once=True, threads=1)):
        process.kill_child()
        wait_until_claims_released(db.store)
        status = fetch_value(db.store, "SELECT status FROM molclust.searches")
        observed_states.add((status, fetch_value(db.store, HITS_SQL.format("near"))))
    assert observed_states == {("outdated", old_hits), ("current", "later octanol")}
