"""Neither a user's SQL nor a user's engine can change how later operations run."""

from contextlib import nullcontext

import psycopg
import pytest
from psycopg.conninfo import conninfo_to_dict
from psycopg.rows import dict_row
from psycopg.types.json import set_json_loads
from psycopg.types.string import TextLoader
from sqlalchemy import create_engine, event

import molclustdb
from molclustdb.db.queries.libraries import get_library
from molclustdb.db.store import Store
from molclustdb.errors import InputError
from molclustdb.operations.admin.user_sql import execute_sql
from molclustdb.operations.compounds.conditions import read_matching_keys
from molclustdb.operations.compounds.link import link_library
from molclustdb.operations.compounds.register import register_compounds

COUNT_ADVISORY_LOCKS = """SELECT count(*) FROM pg_locks JOIN pg_database d ON d.oid = database
                          WHERE locktype = 'advisory' AND datname = current_database()"""


def evaluate_in_where(store, condition):
    register_compounds(store, {"a": "CCO"}, library="stock")
    with store.open_transaction(read_only=True) as session:
        library = get_library(session, "stock")
    read_matching_keys(store, [library], condition)


def evaluate_in_link(store, condition):
    link_library(store, "linked", query=f"SELECT 'a' AS id, 'CCO' AS smiles WHERE {condition}")


def evaluate_in_sql(store, condition):
    execute_sql(store, f"SELECT {condition}")


def create_test_engine(url, connect_args=None, **options):
    return create_engine("postgresql+psycopg://", connect_args=conninfo_to_dict(url) | (connect_args or {}), **options)


@pytest.mark.parametrize("evaluate", [evaluate_in_where, evaluate_in_link, evaluate_in_sql])
def test_session_state_ends_with_the_user_sql(store, sql, evaluate):
    condition = (
        "pg_try_advisory_lock(7) AND set_config('statement_timeout', '1h', false) <> '' "
        "AND set_config('default_transaction_isolation', 'serializable', false) <> ''"
    )
    for suffix in ("", " AND 1 / (random() * 0)::int = 1"):
        with pytest.raises(molclustdb.MolclustError, match="division by zero") if suffix else nullcontext():
            evaluate(store, condition + suffix)
        assert sql(COUNT_ADVISORY_LOCKS) == [(0,)]
        with store.open_transaction() as session:
            names = "statement_timeout", "transaction_isolation", "jit"
            assert [session.fetch_value(f"SHOW {name}") for name in names] == ["0", "read committed", "off"]


def test_sql_leaves_no_role_or_temporary_table(store, owner_credentials):
    execute_sql(store, "CREATE TEMPORARY TABLE leftover AS SELECT 1")
    execute_sql(store, "SELECT set_config('role', %s, false)", [owner_credentials.user])
    query = "SELECT to_regclass('leftover') AS leftover, current_user = session_user AS is_same_role"
    assert execute_sql(store, query) == [{"leftover": None, "is_same_role": True}]


@pytest.mark.parametrize("evaluate", [evaluate_in_where, evaluate_in_link])
def test_user_sql_cannot_leave_read_only_mode(store, sql, evaluate):
    sql("CREATE SEQUENCE counter")
    for call in [
        "set_config('transaction_read_only', NULL, true)",
        "pg_catalog.SET_CONFIG ('Transaction_Read_Only', NULL, true)",
        "set_config('transaction_' || 'read_only', NULL, true)",
        r"""U&"set\005fconfig"('transaction_read_only', NULL, true)""",
        "query_to_xml('SELECT set' || '_config(''transaction_read_only'', NULL, true)', true, true, '')",
    ]:
        with pytest.raises(InputError, match=r"read.only"):
            evaluate(store, f"CASE WHEN {call} IS NOT NULL THEN setval('counter', 50) > 0 END")
    assert sql("SELECT last_value FROM counter") == [(1,)]


@pytest.mark.parametrize("evaluate", [evaluate_in_where, evaluate_in_link])
def test_function_that_leaves_read_only_mode_is_rolled_back(store, sql, evaluate):
    sql(
        """CREATE TABLE audit (); CREATE FUNCTION write_audit() RETURNS boolean LANGUAGE plpgsql AS $$ BEGIN
               PERFORM set_config('transaction_read_only', NULL, true); INSERT INTO audit DEFAULT VALUES; RETURN true;
           END $$"""
    )
    with pytest.raises(InputError, match="transaction_read_only"):
        evaluate(store, "write_audit()")
    assert sql("SELECT count(*) FROM audit") == [(0,)]


@pytest.mark.parametrize("isolation_level", ["REPEATABLE READ", "SERIALIZABLE", "AUTOCOMMIT"])
def test_engine_isolation_level_is_not_used(url, isolation_level):
    store = Store(create_test_engine(url, isolation_level=isolation_level))
    with store.open_transaction() as session:
        assert session.fetch_value("SHOW transaction_isolation") == "read committed"
    store.close()


@pytest.mark.parametrize("cursor_factory", [psycopg.ClientCursor, psycopg.RawCursor])
def test_engine_keeps_its_server_settings_but_not_its_driver_settings(url, cursor_factory):
    engine = create_test_engine(url)

    @event.listens_for(engine, "connect")
    def configure_connection(connection, _):
        connection.execute("SET work_mem = '7MB'", prepare=True)
        connection.commit()
        connection.cursor_factory = cursor_factory
        connection.row_factory = dict_row
        connection.prepare_threshold = 0
        connection.read_only = True
        connection.adapters.register_loader("int8", TextLoader)
        set_json_loads(bytes.decode, connection)

    with molclustdb.connect(engine) as db:
        db.register({"a": "CCCCCCO", "b": "c1ccncc1"}, library="stock")
        assert db.search("CCCCCCO", library="stock")[0]["compound"] == "a"
        for _ in range(2):
            assert db.sql("SELECT current_setting('work_mem') a, '[1]'::jsonb b") == [{"a": "7MB", "b": [1]}]
