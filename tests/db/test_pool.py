"""The connection pool, through `Store`."""

import gc
import multiprocessing
import socket
import subprocess
import sys
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from molclustdb.db.pool import MAX_IDLE_CONNECTIONS
from molclustdb.db.store import Store
from molclustdb.errors import DatabaseError
from molclustdb.operations.admin.user_sql import execute_sql


@pytest.fixture(autouse=True)
def assert_no_pool_warnings(caplog):
    """Any warning of psycopg_pool would be printed in a user's program."""
    yield
    assert [record.getMessage() for record in caplog.get_records("call") if record.name == "psycopg.pool"] == []


def get_backend_pid(store):
    with store.open_autocommit_session() as session:
        return session.fetch_value("SELECT pg_backend_pid()")


def open_nested_transactions(store, count):
    """Open `count` transactions at once, end them, and return their connections."""
    with ExitStack() as stack:
        return [stack.enter_context(store.open_transaction()).connection for _ in range(count)]


def test_connection_is_reused_without_a_round_trip(store, sql):
    backend_pid = get_backend_pid(store)
    activity_query = "SELECT query, state_change FROM pg_stat_activity WHERE pid = %s"
    activity = sql(activity_query, backend_pid)
    with store.open_autocommit_session() as session:
        assert session.connection.info.backend_pid == backend_pid
    assert sql(activity_query, backend_pid) == activity


def test_nested_transactions_get_separate_connections_and_few_stay_open(store):
    connections = open_nested_transactions(store, 12)
    assert len(set(connections)) == 12
    assert sum(not connection.closed for connection in connections) == MAX_IDLE_CONNECTIONS


def test_threads_never_share_a_connection(store):
    thread_count = 16
    barrier = threading.Barrier(thread_count, timeout=60)

    def get_concurrent_backend_pid(_):
        for _ in range(20):
            get_backend_pid(store)
        with store.open_transaction() as session:
            barrier.wait()
            return session.connection.info.backend_pid

    with ThreadPoolExecutor(thread_count) as executor:
        assert len(set(executor.map(get_concurrent_backend_pid, range(thread_count)))) == thread_count


def test_terminated_connections_are_replaced(store, sql):
    connections = open_nested_transactions(store, MAX_IDLE_CONNECTIONS)
    backend_pids = [connection.info.backend_pid for connection in connections]
    for backend_pid in backend_pids:
        assert sql("SELECT pg_terminate_backend(%s, 60000)", backend_pid) == [(True,)]
    assert get_backend_pid(store) not in backend_pids


def test_connection_closed_by_an_operation_is_not_reused(store):
    with store.open_transaction() as session:
        outer_backend_pid = session.connection.info.backend_pid
        inner_backend_pid = get_backend_pid(store)
        execute_sql(store, "SET jit = on")
        assert get_backend_pid(store) != inner_backend_pid
    execute_sql(store, "SET jit = on")
    assert get_backend_pid(store) != outer_backend_pid


def test_unreachable_server_raises_its_cause_on_every_attempt():
    with socket.socket() as unused_socket:
        unused_socket.bind(("127.0.0.1", 0))
        store = Store(f"postgresql://127.0.0.1:{unused_socket.getsockname()[1]}/chem")
        for _ in range(2):
            with pytest.raises(DatabaseError, match="Connection refused"):
                get_backend_pid(store)


def test_forked_child_neither_uses_nor_closes_the_parent_connections(store):
    def get_backend_pids():
        return {connection.info.backend_pid for connection in open_nested_transactions(store, 3)}

    parent_backend_pids = get_backend_pids()

    def use_and_close_store():
        assert get_backend_pids().isdisjoint(parent_backend_pids)
        store.close()

    child = multiprocessing.get_context("fork").Process(target=use_and_close_store, daemon=True)
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        child.start()
    child.join(60)
    assert child.exitcode == 0
    assert get_backend_pids() == parent_backend_pids


def test_close_lets_a_transaction_finish_and_keeps_the_store_usable(store):
    with store.open_transaction() as outer_session, store.open_transaction() as inner_session:
        store.close()
        outer_session.execute("CREATE TABLE first_table AS SELECT 1")
        inner_session.execute("CREATE TABLE second_table AS SELECT 2")
    assert outer_session.connection.closed and inner_session.connection.closed
    assert len(execute_sql(store, "TABLE first_table UNION TABLE second_table")) == 2


def test_unreferenced_store_closes_its_connections_and_threads(url):
    threads_before = set(threading.enumerate())
    connections = open_nested_transactions(Store(url), 2)
    gc.collect()
    assert all(connection.closed for connection in connections)
    assert set(threading.enumerate()) <= threads_before


def test_program_that_never_closes_its_store_exits_without_warnings(url):
    # psycopg_pool logs a warning whenever joining one of its threads times out.
    program = (
        "import sys; from molclustdb.db.store import Store; store = Store(sys.argv[1])\n"
        "with store.open_transaction(), store.open_transaction(): pass"
    )
    process = subprocess.run([sys.executable, "-W", "error", "-c", program, url], capture_output=True, text=True)
    assert (process.returncode, process.stderr) == (0, "")
