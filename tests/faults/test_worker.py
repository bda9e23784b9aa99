"""The worker as a separate process, with signals and server crashes."""

import pytest

from molclustdb.db.store import Store
from molclustdb.operations.admin.schedule import configure_schedule
from molclustdb.operations.admin.user_sql import execute_sql
from molclustdb.operations.clustering.cluster import run_clustering
from molclustdb.operations.compounds.link import link_library
from molclustdb.operations.compounds.register import register_compounds
from tests.support.step_control import TIMEOUT_SECONDS
from tests.support.worker_process import BLOCKED_SESSION_COUNT_SQL, block_publishing, fetch_value, wait_until

NO_REQUESTS_SQL = "SELECT NOT EXISTS (TABLE molclust.requests)"


def create_stock_clustering(store):
    register_compounds(store, {"a": "CCCCCCO", "b": "CCCCCCCO", "c": "c1ccc2ccccc2c1"}, library="stock")
    run_clustering(store, "stock")
    return store


def queue_compound_and_run(store, compound, kind="update"):
    query = "SELECT molclust.register('stock', %s, 'CCCCN'), molclust.request_run('stock', %s)"
    execute_sql(store, query, [compound, kind])


def fetch_run_kinds(store):
    return fetch_value(store, "SELECT string_agg(kind, ' ' ORDER BY run_id) FROM molclust.runs WHERE status = 'done'")


@pytest.fixture
def store(owner):
    return owner


def test_worker_processes_queues_links_and_cron_until_sigterm(store, url, start_worker, cli):
    superuser_store = Store(url)
    create_stock_clustering(store)
    execute_sql(
        superuser_store,
        "CREATE TABLE public.source_table AS SELECT 'x' AS id, 'CCO' AS smiles; GRANT SELECT ON source_table TO PUBLIC",
    )
    link_library(store, "linked", query="TABLE public.source_table")
    cli("worker", "--check", status=1)
    process = start_worker(store, "--poll=1")
    wait_until(store, "SELECT count(*) FROM molclust.workers", 1)
    cli("worker", "--check")

    execute_sql(store, "SELECT molclust.register('new', 'bad', 'C('), molclust.register('stock', 'd', 'CCN')")
    execute_sql(superuser_store, "INSERT INTO public.source_table VALUES ('y', 'CCC')")
    wait_until(store, "SELECT count(*) FROM molclust.compounds WHERE compound IN ('d', 'y')", 2)
    wait_until(store, "SELECT compound FROM molclust.rejects", "bad")
    assert fetch_run_kinds(store) == "build"
    configure_schedule(store, "stock", cron="* * * * * *")
    wait_until(store, "SELECT count(*) FROM molclust.members", 4)

    process.terminate()
    assert process.wait(TIMEOUT_SECONDS) == 0
    assert process.log_path.read_text().endswith("INFO stopped\n")


def test_two_workers_execute_each_request_once_including_those_made_during_a_run(store, start_worker):
    create_stock_clustering(store)
    start_worker(store), start_worker(store)
    wait_until(store, "SELECT count(*) FROM molclust.workers", 2)
    with block_publishing(store):
        queue_compound_and_run(store, "d", "rebuild")
        wait_until(store, BLOCKED_SESSION_COUNT_SQL, 1)
        queue_compound_and_run(store, "e")
    wait_until(store, NO_REQUESTS_SQL)
    assert fetch_run_kinds(store) == "build build update"
    assert fetch_value(store, "SELECT count(*) FROM molclust.members") == 5


@pytest.mark.parametrize(("stop_method", "status"), [("terminate", 0), ("kill", -9)])
def test_request_survives_the_exit_of_its_worker(store, start_worker, cli, stop_method, status):
    queue_compound_and_run(create_stock_clustering(store), "d")
    with block_publishing(store):
        process = start_worker(store)
        wait_until(store, BLOCKED_SESSION_COUNT_SQL, 1)
        getattr(process, stop_method)()
        assert process.wait(TIMEOUT_SECONDS) == status
        wait_until(store, BLOCKED_SESSION_COUNT_SQL, 0)
    assert fetch_run_kinds(store) == "build"
    assert cli("worker", "--once").stdout == "Published 1 run.\n"
    assert fetch_run_kinds(store) == "build update"


def test_worker_survives_a_server_crash_during_a_run(own_server, start_worker):
    store = create_stock_clustering(Store(own_server.owner_url))
    queue_compound_and_run(store, "d")
    blocker = store.connect()
    blocker.execute("BEGIN; LOCK molclust.member IN SHARE MODE")
    process = start_worker(store)
    wait_until(store, BLOCKED_SESSION_COUNT_SQL, 1)
    own_server.restart("immediate")
    blocker.close()
    wait_until(store, NO_REQUESTS_SQL)
    assert fetch_run_kinds(store) == "build update"
    assert "Reconnecting" in process.log_path.read_text()


def test_worker_exits_if_the_schema_belongs_to_another_release(store, start_worker):
    execute_sql(store, "SELECT 1")
    process = start_worker(store)
    wait_until(store, "SELECT count(*) FROM molclust.workers", 1)
    newer_version = "'9999'::text revision, ''::text digest, '9'::text release"
    execute_sql(store, f"CREATE OR REPLACE VIEW molclust.schema_version AS SELECT {newer_version}; NOTIFY molclust")
    assert process.wait(TIMEOUT_SECONDS) == 1
    assert "newer molclust schema" in process.log_path.read_text()
