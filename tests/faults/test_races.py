"""Concurrent operations and server restarts during a run."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from molclustdb.db.store import Store
from molclustdb.errors import ConflictError, DatabaseError
from molclustdb.operations.admin.drop import drop_object
from molclustdb.operations.admin.user_sql import execute_sql
from molclustdb.operations.clustering.cluster import rollback_clustering, run_clustering
from molclustdb.operations.clustering.history import prune_runs
from molclustdb.operations.clustering.verify import verify_clustering
from molclustdb.operations.compounds.register import register_compounds
from molclustdb.operations.compounds.withdraw import withdraw_compounds
from tests.support.registry import (
    ANALOGUES,
    fetch_members,
    fetch_rows,
    get_consistent_run_id,
    get_run_kinds,
    make_analogues,
)
from tests.support.step_control import PausedProcess, pause_at_each_step


def run_update(store):
    run_clustering(store, "stock")


def fetch_member_names(store):
    return {member.compound for member in fetch_members(store)}


def test_registration_that_commits_late_is_clustered_by_next_run(stock_store):
    with stock_store.open_transaction() as slow_session:
        slow_session.execute("SELECT molclust.register('stock', 'slow', %(smiles)s)", smiles=ANALOGUES[50])
        execute_sql(stock_store, "SELECT molclust.register('stock', 'quick', %s)", [ANALOGUES[51]])
        run_update(stock_store)
        assert fetch_member_names(stock_store) == {*make_analogues(0, 40), "quick"}
    assert run_clustering(stock_store, "stock").added == 1
    assert fetch_member_names(stock_store) == {*make_analogues(0, 40), "quick", "slow"}
    verify_clustering(stock_store, "stock")


def test_uncommitted_import_does_not_block_run_and_is_clustered_later(stock_store):
    def register_more_compounds(store):
        register_compounds(store, make_analogues(40, 50), library="stock")

    with PausedProcess(
        stock_store.url, register_more_compounds, lambda step: step == "UPDATE molclust.library"
    ) as process:
        assert run_clustering(stock_store, "stock", refresh=True).compounds == 40
        assert process.resume_operation() is None
    assert run_clustering(stock_store, "stock").added == 10
    verify_clustering(stock_store, "stock")


@pytest.mark.parametrize("where", [None, "heavy_atoms > 0"])
def test_changes_during_any_step_are_applied_by_next_run(owner, where):
    register_compounds(owner, make_analogues(0, 40), library="stock")
    run_clustering(owner, "stock", where=where)
    for step_index, process in enumerate(
        pause_at_each_step(owner, lambda store: run_clustering(store, "stock", refresh=True))
    ):
        register_compounds(owner, make_analogues(40 + step_index, 41 + step_index), library="stock")
        withdraw_compounds(owner, "stock", f"c{step_index}")
        assert process.resume_operation() is None
        verify_clustering(owner, "stock")
        run_update(owner)
        assert fetch_member_names(owner) == set(make_analogues(step_index + 1, 41 + step_index)), process.step
    assert step_index > 5


def test_second_run_is_rejected_until_first_loses_connection(stock_store):
    register_compounds(stock_store, make_analogues(40, 50), library="stock")
    with PausedProcess(stock_store.url, run_update, lambda step: step == "Writing members") as process:
        with pytest.raises(ConflictError, match="in progress"):
            run_clustering(stock_store, "stock", wait=False)
        terminate_query = """SELECT pg_terminate_backend(pid) AS terminated
                             FROM pg_locks JOIN pg_database d ON d.oid = database
                             WHERE locktype = 'advisory' AND datname = current_database() GROUP BY pid"""
        assert execute_sql(stock_store, terminate_query) == [{"terminated": True}]
        run_update(stock_store)
        assert isinstance(process.resume_operation(), DatabaseError)
    assert get_run_kinds(stock_store) == ["build", "update"]
    assert verify_clustering(stock_store, "stock").compounds == 50


def test_library_cannot_be_dropped_during_first_build(owner):
    register_compounds(owner, make_analogues(0, 40), library="stock")
    lock_wait_query = "SELECT FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'"
    with (
        PausedProcess(owner.url, run_update, lambda step: step == "Assigning compounds") as process,
        ThreadPoolExecutor() as pool,
    ):
        drop_future = pool.submit(drop_object, owner, "library", "stock")
        while not (drop_future.done() or fetch_rows(owner, lock_wait_query)):
            pass
        assert process.resume_operation() is None
        with pytest.raises(ConflictError, match="used by the clustering stock"):
            drop_future.result()
    verify_clustering(owner, "stock")


@pytest.mark.parametrize(("mode", "step"), [("fast", "Assigning compounds"), ("immediate", "COPY molclust.member")])
def test_server_restart_fails_run_and_keeps_previous_run(own_server, mode, step):
    store = Store(own_server.owner_url)
    register_compounds(store, make_analogues(0, 40), library="stock")
    run_update(store)
    before = fetch_members(store)
    register_compounds(store, make_analogues(40, 50), library="stock")
    execute_sql(store, "SELECT molclust.register('stock', 'queued', 'CCO')")
    with PausedProcess(store.url, run_update, lambda current_step: current_step == step) as process:
        own_server.restart(mode)
        error = process.resume_operation()
    assert isinstance(error, DatabaseError)
    assert str(error).endswith("then try again.")
    assert (fetch_members(store), get_run_kinds(store)) == (before, ["build"])
    assert fetch_rows(store, "SELECT kind, error FROM molclust.runs WHERE status = 'failed'") == [
        ("update", str(error))
    ]
    assert run_clustering(store, "stock").added == 11
    verify_clustering(store, "stock")


def test_polling_reader_sees_each_run_complete_and_in_order(stock_store):
    observed_run_ids = []
    run_observed = threading.Semaphore(0)
    stop_event = threading.Event()

    def poll_current_run():
        while not stop_event.is_set():
            if (run_id := get_consistent_run_id(stock_store)) not in observed_run_ids[-1:]:
                observed_run_ids.append(run_id)
                run_observed.release()

    def wait_until_observed(run_id):
        assert run_observed.acquire(timeout=60), poll_future.exception(0)
        published_run_ids.append(run_id)

    published_run_ids = []
    with ThreadPoolExecutor() as pool:
        poll_future = pool.submit(poll_current_run)
        try:
            wait_until_observed(get_consistent_run_id(stock_store))
            for start in (40, 50, 60):
                register_compounds(stock_store, make_analogues(start, start + 10), library="stock")
                withdraw_compounds(stock_store, "stock", make_analogues(start - 40, start - 35))
                for options in ({}, {"refresh": True}, {"rebuild": True, "similarity": start / 100}):
                    wait_until_observed(run_clustering(stock_store, "stock", **options).run_id)
                wait_until_observed(rollback_clustering(stock_store, "stock", published_run_ids[-4]).run_id)
                prune_runs(stock_store, "stock", keep=1)
        finally:
            stop_event.set()
        poll_future.result()
    assert observed_run_ids == published_run_ids
