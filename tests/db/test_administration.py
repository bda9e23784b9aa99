"""What a database administrator relies on: the set-up, read-only views, replication and planner statistics."""

import os
import pty
import re
from pathlib import Path

import psycopg
import pytest

import molclustdb
from molclustdb.db.store import Store
from molclustdb.errors import DatabaseError
from molclustdb.operations.admin.database import grant_level, upgrade_database

OPERATIONS_PAGE = Path(__file__).parents[2] / "docs" / "operations.md"
RELATIONS = "pg_class c WHERE relnamespace = 'molclust'::regnamespace"


def create_compounds(count):
    return {f"c{index}": f"{'C' * (index % 15 + 1)}N{'C' * (index // 15 % 15)}O" for index in range(count)}


@pytest.mark.empty_database
def test_documented_setup_works_without_a_superuser(new_role, sql):
    administrator, administrator_url = new_role()
    ((database,),) = sql("SELECT current_database()")
    sql(f"ALTER ROLE {administrator} CREATEROLE; GRANT CREATE ON DATABASE {database} TO {administrator}")
    setup = re.search(r"```sql\n(CREATE ROLE.*?)```", OPERATIONS_PAGE.read_text(), re.DOTALL)[1]
    owner = f"{administrator}_owner"
    with psycopg.connect(administrator_url) as connection:
        connection.execute(setup.replace("molclustdb", owner))
    try:
        upgrade_database(Store(administrator_url))
        assert sql(f"SELECT DISTINCT relowner::regrole::text FROM {RELATIONS}") == [(owner,)]
    finally:
        sql(f"DROP OWNED BY {owner} CASCADE; DROP ROLE {owner}")


def test_no_view_is_updatable(sql):
    views = sql(
        f"""SELECT relname, (SELECT quote_ident(attname) FROM pg_attribute WHERE attrelid = c.oid AND attnum = 1)
            FROM {RELATIONS} AND relkind = 'v'"""
    )
    assert ("links", "library") in views
    for view, column in views:
        for statement in ("INSERT INTO {} DEFAULT VALUES", "UPDATE {} SET {} = NULL", "DELETE FROM {}"):
            with pytest.raises(psycopg.Error, match=r"cannot (insert into|update|delete from) .*view"):
                sql(statement.format(f"molclust.{view}", column))


def test_every_table_has_a_replica_identity(sql):
    sql("CREATE PUBLICATION everything FOR ALL TABLES")
    tables = [name for (name,) in sql(f"SELECT relname FROM {RELATIONS} AND relkind = 'r'")]
    assert {"flow", "past_member"} <= set(tables)
    for table in tables:
        sql(f"DELETE FROM molclust.{table} WHERE false")  # PostgreSQL checks the identity even if no row matches


def test_granted_roles_update_statistics_even_for_a_small_part_of_a_table(owner, new_role, sql):
    def fetch_common_values(table, column):
        query = "SELECT most_common_vals::text::int[] FROM pg_stats WHERE tablename = %s AND attname = %s"
        return {value for (values,) in sql(query, table, column) for value in values}

    for table in ("compound", "fingerprint", "member"):
        sql(f"ALTER TABLE molclust.{table} SET (autovacuum_enabled = off)")
    role, role_url = new_role()
    with molclustdb.connect(role_url) as db:
        grant_level(owner, role, "registrar")
        db.register(create_compounds(1500), library="large")
        assert fetch_common_values("compound", "library_id") == {1}
        grant_level(owner, role, "admin")
        db.cluster("large")
        db.cluster("small", library="large", where="compound_key % 14 = 0", fingerprint="maccs")
    assert fetch_common_values("member", "clustering_id") == {1, 2}
    assert len(fetch_common_values("fingerprint", "recipe_id")) == 2


def test_registrar_cannot_drop_queued_registrations(owner, new_role, sql):
    role, role_url = new_role()
    grant_level(owner, role, "registrar")
    sql("SELECT molclust.register('new', 'a', 'CCO')")
    with molclustdb.connect(role_url) as db, pytest.raises(DatabaseError, match="permission denied"):
        db.drop("library", "new")
    assert sql("SELECT queued FROM molclust.backlog") == [(1,)]


@pytest.mark.parametrize(("answer", "options", "status"), [(b"\n", [], 1), (b"y\n", [], 0), (b"n\n", ["--yes"], 0)])
def test_drop_asks_at_a_terminal(cli, sql, answer, options, status):
    sql("SELECT molclust.register('new', 'a', 'CCO')")
    controller, terminal = pty.openpty()
    try:
        os.write(controller, answer)
        process = cli("drop", "library", "new", *options, stdin=terminal, status=status)
    finally:
        os.close(controller)
        os.close(terminal)
    assert ("Permanently delete the library 'new'?" in process.stderr) == (not options)
    assert bool(sql("TABLE molclust.backlog")) == (status == 1)
