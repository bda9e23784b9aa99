"""Installation and upgrade of the schema."""

from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest
from sqlalchemy import create_engine

from molclustdb.db.schema import upgrade
from molclustdb.db.tables import metadata
from molclustdb.errors import DatabaseError
from molclustdb.operations.admin import database
from molclustdb.operations.admin.user_sql import execute_sql

# The full definition of each table. Alembic's comparison omits check constraints and index conditions.
CATALOGUE_SQL = """
    WITH private_table AS (SELECT oid, relname FROM pg_class
                  WHERE relnamespace = 'molclust'::regnamespace AND relkind = 'r' AND relname <> 'alembic_version')
    SELECT concat_ws(' ', relname, attnum, attname, format_type(atttypid, atttypmod), attnotnull, attidentity,
                     attcollation::regcollation, attstorage, pg_get_expr(adbin, adrelid))
    FROM private_table JOIN pg_attribute ON attrelid = private_table.oid AND attnum > 0 AND NOT attisdropped
    LEFT JOIN pg_attrdef ON (adrelid, adnum) = (attrelid, attnum)
    UNION ALL SELECT concat_ws(' ', relname, conname, pg_get_constraintdef(c.oid))
    FROM private_table JOIN pg_constraint c ON conrelid = private_table.oid
    UNION ALL SELECT pg_get_indexdef(indexrelid) FROM private_table JOIN pg_index ON indrelid = private_table.oid
"""


def set_schema_version(store, revision="0001", digest="other", release="0.0.1"):
    values = f"'{revision}'::text revision, '{digest}'::text digest, '{release}'::text release"
    execute_sql(store, f"CREATE OR REPLACE VIEW molclust.schema_version AS SELECT {values}")
    store.close()


def test_migrations_create_exactly_the_declared_tables(store, url):
    migrated = execute_sql(store, CATALOGUE_SQL).column("concat_ws")
    engine = create_engine("postgresql+psycopg://", creator=lambda: psycopg.connect(url))
    with engine.begin() as connection:
        connection.exec_driver_sql("DROP SCHEMA molclust CASCADE; CREATE SCHEMA molclust")
        metadata.create_all(connection)
        declared = connection.exec_driver_sql(CATALOGUE_SQL).scalars().all()
    engine.dispose()
    assert len(declared) > len(metadata.tables)
    assert set(migrated) == set(declared)


def test_no_object_is_created_outside_the_schema(store):
    query = "SELECT DISTINCT relnamespace::regnamespace::text AS name FROM pg_class"
    assert set(execute_sql(store, query).column("name")) == {"molclust", "pg_catalog", "pg_toast", "information_schema"}


def test_every_view_and_function_has_a_comment(store):
    query = """
        SELECT relname FROM pg_class WHERE relnamespace = 'molclust'::regnamespace AND relkind = 'v'
            AND obj_description(oid, 'pg_class') IS NULL
        UNION ALL SELECT proname FROM pg_proc WHERE pronamespace = 'molclust'::regnamespace
            AND obj_description(oid, 'pg_proc') IS NULL"""
    assert execute_sql(store, query) == []


@pytest.mark.empty_database
def test_concurrent_first_connections_install_the_schema_once(cli):
    with ThreadPoolExecutor(3) as pool:
        results = pool.map(lambda _: cli("sql", "SELECT count(*) FROM molclust.compounds", "--csv"), range(3))
    assert [result.stdout for result in results] == ["count\n0\n"] * 3


def test_changed_scripts_require_an_upgrade_that_keeps_user_views(store, cli):
    execute_sql(store, "CREATE VIEW public.user_view AS SELECT compound, cluster_id FROM molclust.members")
    execute_sql(store, "DROP VIEW molclust.backlog")
    set_schema_version(store)
    assert "older molclust schema" in cli("sql", "SELECT 1", status=1).stderr
    assert "is now current" in cli("db", "upgrade").stdout
    assert execute_sql(store, "TABLE public.user_view").columns == ["compound", "cluster_id"]
    assert execute_sql(store, "TABLE molclust.backlog") == []
    assert not database.upgrade_database(store).changed


@pytest.mark.parametrize("newer_version", [{"revision": "9999"}, {"release": "999.0"}])
def test_newer_schema_is_neither_used_nor_downgraded(store, newer_version):
    set_schema_version(
        store, **{"revision": execute_sql(store, "TABLE molclust.schema_version")[0]["revision"], **newer_version}
    )
    for operation in (database.upgrade_database, lambda store: execute_sql(store, "SELECT 1")):
        with pytest.raises(DatabaseError, match="newer molclust schema"):
            operation(store)


@pytest.mark.empty_database
def test_foreign_schema_of_the_same_name_is_not_modified(store, url):
    with psycopg.connect(url) as connection:
        connection.execute("CREATE SCHEMA molclust CREATE TABLE foreign_table ()")
    with pytest.raises(DatabaseError, match="not empty"):
        execute_sql(store, "SELECT 1")


def test_upgrade_times_out_behind_a_long_reader(store, monkeypatch):
    monkeypatch.setattr(upgrade, "MAX_ATTEMPTS", 1)
    with store.open_transaction() as reader:
        reader.execute("TABLE molclust.rejects")
        with pytest.raises(DatabaseError, match="nothing was upgraded"):
            database.upgrade_database(store)
