"""Connecting, transactions, and the `sql` command."""

import json
import socket
import subprocess
import sys
import traceback

import psycopg
import pytest
from psycopg.conninfo import conninfo_to_dict
from sqlalchemy import URL, create_engine

from molclustdb.db.connection_setup import remove_password, to_libpq_url
from molclustdb.db.store import Store
from molclustdb.errors import DatabaseError, UsageError
from molclustdb.operations.admin.user_sql import execute_sql


@pytest.mark.parametrize("scheme", ["postgres", "postgresql", "postgresql+psycopg2"])
def test_every_url_scheme_connects(url, scheme):
    assert execute_sql(Store(url.replace("postgresql", scheme, 1)), "SHOW jit") == [{"jit": "off"}]


def test_engine_supplies_its_arguments_and_keeps_its_own_settings(url):
    engine = create_engine("postgresql+psycopg://", connect_args={**conninfo_to_dict(url), "options": "-c jit=on"})
    store = Store(engine)
    assert execute_sql(store, "SELECT current_database() AS name") == [{"name": conninfo_to_dict(url)["dbname"]}]
    store.close()
    with engine.connect() as connection:
        assert connection.exec_driver_sql("SHOW jit").scalar() == "on"
    engine.dispose()


def test_engine_url_keeps_special_characters():
    parts = {"username": "me@corp", "password": "a b+c/@?", "database": "chem", "query": {"host": "/my dir+1"}}
    parsed = conninfo_to_dict(to_libpq_url(create_engine(URL.create("postgresql+psycopg", **parts))))
    assert parsed == {"user": "me@corp", "password": "a b+c/@?", "dbname": "chem", "host": "/my dir+1"}


@pytest.mark.parametrize(
    "invalid_url",
    [
        "",
        "chem.db",
        "mysql://me:s3cret@db/chem",
        "postgresql://me:p@s3cret@db/chem",
        "postgresql://me:12/s3cret@db/chem",
        "postgresql://me:s3cret%zz@db/chem",
        "postgresql://me:s3cret",
        "postgresql://me:s3cret@db/chem?nonsense=1",
    ],
)
def test_invalid_url_is_rejected_without_quoting_it(invalid_url):
    with pytest.raises(UsageError) as error_info:
        Store(invalid_url)
    assert "s3cret" not in "".join(traceback.format_exception(error_info.value))


def test_connection_error_is_one_line_without_the_password(cli):
    with socket.socket() as unused_socket:
        unused_socket.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unused_socket.getsockname()[1]}"
        message = cli("sql", "SELECT 1", url=f"postgresql://me:s3cret@{address}/chem", status=1).stderr
    assert message.count("\n") == 1
    assert f"postgresql://me@{address}/chem: Connection refused" in message
    assert remove_password("postgresql://db/chem?password=s3cret&port=1") == "postgresql://db/chem?port=1"


def test_database_that_is_not_utf8_is_rejected(url):
    name = conninfo_to_dict(url)["dbname"]
    with psycopg.connect(url, autocommit=True) as superuser:
        superuser.execute(f"CREATE DATABASE {name}_l ENCODING 'LATIN1' LOCALE 'C' TEMPLATE template0")
        try:
            with pytest.raises(DatabaseError, match="encoded as LATIN1"):
                execute_sql(Store(url.replace(name, f"{name}_l")), "SELECT 1")
        finally:
            superuser.execute(f"DROP DATABASE {name}_l WITH (FORCE)")


def test_store_survives_a_server_restart(own_server):
    store = Store(own_server.url)
    execute_sql(store, "CREATE TABLE stored AS SELECT 1 AS number")
    for mode in ("fast", "immediate"):
        assert execute_sql(store, "TABLE stored") == [{"number": 1}]
        own_server.restart(mode)
    with pytest.raises(DatabaseError, match="server is up"), store.open_transaction() as session:
        session.execute("DELETE FROM stored")
        own_server.restart()
    assert execute_sql(store, "TABLE stored") == [{"number": 1}]


def test_read_only_snapshot_sees_one_state_and_cannot_write(store):
    execute_sql(store, "CREATE TABLE counter AS SELECT 1 AS number")
    with (
        pytest.raises(DatabaseError, match="read-only"),
        store.open_transaction(read_only=True, snapshot=True) as session,
    ):
        assert session.fetch_value("TABLE counter") == 1
        execute_sql(store, "UPDATE counter SET number = 2")
        assert session.fetch_value("TABLE counter") == 1
        session.execute("DELETE FROM counter")


def test_failed_block_releases_its_advisory_locks(store, url):
    with pytest.raises(KeyError), store.open_autocommit_session() as session:
        session.execute("SELECT pg_advisory_lock(1)")
        raise KeyError
    assert execute_sql(Store(url), "SELECT pg_try_advisory_lock(1) AS is_free") == [{"is_free": True}]


def test_small_query_imports_no_heavy_module(store, url):
    execute_sql(store, "SELECT 1")
    program = (
        "import sys; from molclustdb.db.store import Store;"
        "from molclustdb.operations.admin.user_sql import execute_sql;"
        "execute_sql(Store(sys.argv[1]), 'SELECT 1'); print(*sys.modules)"
    )
    module_names = subprocess.check_output([sys.executable, "-c", program, url], text=True)
    monitored_modules = {"psycopg", "psycopg_pool", "sqlalchemy", "alembic", "jinja2", "numpy"}
    assert monitored_modules & set(module_names.split()) == {"psycopg"}


def test_sql_returns_every_column_and_keeps_parameters_as_text(store):
    assert execute_sql(store, "SELECT 1 a, 2 a, 3 a_2, 5 % 3 b") == [{"a": 1, "a_3": 2, "a_2": 3, "b": 2}]
    assert execute_sql(store, "SELECT %(text)s AS text", {"text": "'; --"}) == [{"text": "'; --"}]
    assert execute_sql(store, "BEGIN; SELECT 1 AS a; COMMIT") == [{"a": 1}]


def test_sql_leaves_no_partial_changes_or_session_state(store):
    with pytest.raises(DatabaseError, match="division by zero"):
        execute_sql(store, "CREATE TABLE partial (); SELECT 1 / 0")
    with pytest.raises(UsageError, match="COMMIT"):
        execute_sql(store, "BEGIN; CREATE TABLE partial ()")
    execute_sql(store, "SET jit = on")
    assert execute_sql(store, "SELECT to_regclass('partial') a, current_setting('jit') b") == [{"a": None, "b": "off"}]


def test_sql_prints_csv_as_stored_and_json_as_values(cli):
    query = """SELECT '007' a, '=1,"x"' b, NULL c, 1.10 d, '{"k": 1}'::jsonb e"""
    assert cli("sql", query, "--csv").stdout == 'a,b,c,d,e\n007,"=1,""x""",,1.10,"{""k"": 1}"\n'
    printed = json.loads(cli("sql", query, "--json").stdout)
    assert printed == [{"a": "007", "b": '=1,"x"', "c": None, "d": 1.1, "e": {"k": 1}}]


def test_output_is_utf8_in_any_locale(cli, monkeypatch):
    for name, value in {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}.items():
        monkeypatch.setenv(name, value)
    assert cli("sql", "SELECT chr(946) AS id", "--csv", encoding="utf-8").stdout == "id\nβ\n"
