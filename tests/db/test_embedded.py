"""The embedded server: creation, start, stop and recovery."""

import json
import os
import shutil
import signal
import socket
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psycopg
import pytest

from molclustdb.config.environment import is_root
from molclustdb.db.embedded.postmaster import Postmaster
from molclustdb.db.embedded.server import EmbeddedServer
from molclustdb.db.store import Store
from molclustdb.errors import DatabaseError

requires_root = pytest.mark.skipif(not is_root(), reason="only root runs the server under another account")


def fetch_value(url, query):
    with psycopg.connect(url) as connection:
        return connection.execute(query).fetchone()[0]


def test_read_commands_do_not_create_a_database(home, embedded_cli):
    for command in (["sql", "SELECT 1"], ["db", "url"], ["db", "stop"], ["db", "upgrade"], ["worker", "--once"]):
        assert "There is no database" in embedded_cli(*command, status=1).stderr
    store = Store(create=True)
    assert not home.exists()
    with store.open_transaction() as session:
        assert session.fetch_value("SELECT count(*) FROM molclust.compounds") == 0


def test_stopped_server_restarts_on_demand_with_its_data(home, embedded_cli):
    process = embedded_cli("db", "start")
    assert "stays up until `molclustdb db stop`" in process.stderr
    url = process.stdout.strip()
    assert fetch_value(url, "SHOW listen_addresses") == ""
    assert [fetch_value(url, f"SHOW {name}") for name in ("fsync", "full_page_writes", "synchronous_commit")] == [
        "on"
    ] * 3
    embedded_cli("sql", "CREATE TABLE stored AS SELECT 'é' AS letter")
    assert json.loads(embedded_cli("db", "stop", "--json").stdout) == {"was_running": True}
    assert "not running" in embedded_cli("db", "stop").stdout
    assert embedded_cli("sql", "TABLE stored", "--csv").stdout == "letter\né\n"


@pytest.mark.parametrize("name", ["with a space", "long" * 30, "it's, $odd é"])
def test_any_home_path_gets_a_private_socket(home, name, own_server, monkeypatch):
    monkeypatch.setenv("MOLCLUSTDB_POSTGRES", str(own_server.server.find_bin_directory()))
    server = EmbeddedServer(home / name)
    socket_directory = Path(fetch_value(server.start(), "SHOW unix_socket_directories").strip('"'))
    assert socket_directory.stat().st_mode & 0o777 == 0o700
    assert socket_directory.stat().st_uid == server.data_directory.stat().st_uid != 0
    server.stop()
    assert socket_directory.parent == server.home or not socket_directory.exists()


def test_concurrent_starts_share_one_server(home, embedded_cli):
    with ThreadPoolExecutor(3) as pool:
        results = list(pool.map(lambda _: embedded_cli("db", "start"), range(3)))
    assert len({result.stdout for result in results}) == 1
    assert sum("Started PostgreSQL" in result.stderr for result in results) == 1


def test_tcp_port_requires_the_generated_password(home):
    server = EmbeddedServer(home)
    server.start()
    with socket.create_server(("127.0.0.1", 0)) as occupied_socket:
        port = occupied_socket.getsockname()[1]
        with pytest.raises(DatabaseError, match="could not bind"):
            server.start(port)
    assert fetch_value(server.get_socket_url(start=False), "SHOW listen_addresses") == ""

    server.start(port)
    password = (home / "password").read_text()
    assert (home / "password").stat().st_mode & 0o777 == 0o600
    assert password not in (server.data_directory / "server.log").read_text()
    server.stop()
    assert fetch_value(server.get_public_url(), "SELECT inet_server_port()") == port
    with pytest.raises(psycopg.OperationalError, match="password"):
        fetch_value(server.get_public_url().replace(password, "wrong"), "SELECT 1")
    assert fetch_value(server.start(0), "SHOW listen_addresses") == ""


def test_killed_server_recovers(home):
    store = Store(create=True)
    with store.open_transaction() as session:
        session.execute("CREATE TABLE stored AS SELECT 7 AS number")
    store.close()
    postmaster = Postmaster.read_pid_file(home / "data")
    os.kill(postmaster.pid, signal.SIGKILL)
    while postmaster.is_running_in(home / "data"):
        pass
    with store.open_transaction() as session:
        assert session.fetch_value("TABLE stored") == 7


def test_copied_pid_file_does_not_identify_the_original_server(home):
    original, copy = EmbeddedServer(home / "original"), EmbeddedServer(home / "copy")
    url = original.start()
    copy.data_directory.mkdir(parents=True)
    for name in ("PG_VERSION", "postmaster.pid"):
        shutil.copy(original.data_directory / name, copy.data_directory)
    with pytest.raises(DatabaseError, match="is stopped"):
        copy.get_socket_url(start=False)
    assert not copy.stop()
    assert fetch_value(url, "SELECT 1") == 1


def test_data_directory_keeps_its_major_version(home, monkeypatch):
    server = EmbeddedServer(home)
    monkeypatch.setenv("MOLCLUSTDB_POSTGRES", "packaged")
    server.start()
    server.stop()
    monkeypatch.delenv("MOLCLUSTDB_POSTGRES")
    assert fetch_value(server.get_socket_url(), "SHOW server_version").startswith("18.")
    server.stop()
    (server.data_directory / "PG_VERSION").write_text("99\n")
    with pytest.raises(DatabaseError, match="needs PostgreSQL 99"):
        server.get_socket_url()


def test_bin_directory_with_shell_characters_is_rejected(home, own_server, monkeypatch):
    bin_directory = home.parent / "$odd"
    bin_directory.mkdir()
    for name in ("postgres", "initdb", "pg_ctl"):
        (bin_directory / name).symlink_to(own_server.server.find_bin_directory() / name)
    monkeypatch.setenv("MOLCLUSTDB_POSTGRES", str(bin_directory))
    with pytest.raises(DatabaseError, match=r"because of the \$"):
        EmbeddedServer(home).start()


def test_home_that_is_a_file_is_rejected(home):
    home.write_text("user data")
    with pytest.raises(DatabaseError, match="MOLCLUSTDB_HOME"):
        EmbeddedServer(home).start()
    assert home.read_text() == "user data"


@requires_root
def test_root_does_not_change_permissions_above_home(home):
    home.mkdir(mode=0o700)
    with pytest.raises(DatabaseError, match="other accounts cannot enter"):
        EmbeddedServer(home / "inner").start()
    assert home.stat().st_mode & 0o777 == 0o700
    assert not any(home.iterdir())
