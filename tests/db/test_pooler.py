"""Connecting through a real PgBouncer."""

import os
import shutil
import socket
import subprocess
import time
from contextlib import ExitStack

import psycopg
import pytest
from psycopg.conninfo import conninfo_to_dict

import molclustdb
from molclustdb.errors import DatabaseError

PGBOUNCER = shutil.which("pgbouncer") or shutil.which("pgbouncer", path="/usr/sbin")


@pytest.fixture
def start_pgbouncer(url, home):
    """A function that starts PgBouncer on loopback with `settings`, and returns its URL of the test's database."""
    if PGBOUNCER is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs pgbouncer")
    with psycopg.connect(url) as connection:
        server = {"host": connection.info.host, "port": connection.info.port, "user": connection.info.user}
    server |= {name: value for name, value in conninfo_to_dict(url).items() if name in ("dbname", "password")}

    def start_process(**settings):
        with socket.create_server(("127.0.0.1", 0)) as unused_socket:
            port = unused_socket.getsockname()[1]
        settings |= {"listen_addr": "127.0.0.1", "listen_port": port, "unix_socket_dir": "", "auth_type": "any"}
        if os.getuid() == 0:  # PgBouncer refuses to run as root
            settings["user"] = "postgres"
        path = home.parent / "pgbouncer.ini"
        path.write_text(
            f"[databases]\npooled = {' '.join(f'{name}={value}' for name, value in server.items())}\n[pgbouncer]\n"
            + "".join(f"{name} = {value}\n" for name, value in settings.items())
        )
        process = exit_stack.enter_context(subprocess.Popen([PGBOUNCER, "--quiet", path]))
        exit_stack.callback(process.kill)
        for _ in range(200):
            with socket.socket() as client:
                if client.connect_ex(("127.0.0.1", port)) == 0:
                    return f"postgresql://client@127.0.0.1:{port}/pooled"
            time.sleep(0.05)
        pytest.fail("PgBouncer did not start")

    with ExitStack() as exit_stack:
        yield start_process


@pytest.mark.parametrize(("server_count", "round_robin"), [(1, 0), (3, 0), (2, 1), (3, 1)])
def test_transaction_mode_is_refused_before_any_setting_leaks(start_pgbouncer, server_count, round_robin):
    pooled_url = start_pgbouncer(pool_mode="transaction", server_round_robin=round_robin)
    with ExitStack() as exit_stack:
        for _ in range(server_count):  # each open transaction makes PgBouncer open a server connection
            exit_stack.enter_context(psycopg.connect(pooled_url)).execute("SELECT")
    with pytest.raises(DatabaseError, match="pool_mode = session"), molclustdb.connect(pooled_url) as db:
        db.worker(once=True)
    with psycopg.connect(pooled_url) as connection:
        assert connection.execute("SHOW client_connection_check_interval").fetchall() == [("0",)]


def test_session_mode_runs_the_worker(start_pgbouncer):
    with molclustdb.connect(start_pgbouncer(pool_mode="session")) as db:
        db.link("stock", query="VALUES ('a', 'CCCCCCO'), ('b', 'c1ccncc1')")
        db.cluster("stock", where="heavy_atoms > 0")
        db.sql("SELECT molclust.request_run('stock', 'rebuild')")
        assert len(db.worker(once=True).runs) == 1


def test_session_mode_with_a_full_pool_is_accepted(start_pgbouncer, monkeypatch):
    monkeypatch.setattr("molclustdb.db.pooler.PROBE_TIMEOUT_SECONDS", 0.1)
    with molclustdb.connect(start_pgbouncer(pool_mode="session", default_pool_size=1)) as db:
        assert db.sql("SELECT 1 AS a") == [{"a": 1}]
