"""Access levels and privileges."""

import pytest

from molclustdb.connection import Connection
from molclustdb.db.store import Store
from molclustdb.errors import DatabaseError, NotFoundError, UsageError
from molclustdb.operations.admin import database
from molclustdb.operations.admin.schedule import configure_schedule
from molclustdb.operations.admin.user_sql import execute_sql
from molclustdb.operations.clustering.cluster import run_clustering
from molclustdb.operations.compounds.link import link_library
from molclustdb.operations.compounds.register import register_compounds
from molclustdb.operations.compounds.withdraw import withdraw_compounds
from molclustdb.worker.service import run_worker

COMPOUNDS = {"a": "CCCCCCO", "b": "CCCCCCCO", "c": "c1ccc2ccccc2c1", "d": "c1ccncc1", "f": "NS(=O)(=O)c1ccsc1"}
ALLOWED_ACTIONS_BY_LEVEL = {
    None: [],
    "reader": ["reader"],
    "analyst": ["reader", "analyst"],
    "registrar": ["reader", "registrar"],
    "admin": ["reader", "analyst", "registrar", "admin"],
    "owner": ["reader", "analyst", "registrar", "admin", "owner"],
}
ACTIONS_BY_LEVEL = {
    "reader": [
        lambda store: execute_sql(store, "TABLE molclust.members; TABLE molclust.runs; TABLE molclust.workers"),
        lambda store: execute_sql(store, "SELECT * FROM molclust.cluster_mates('stock', 'a')"),
        lambda store: execute_sql(store, "SELECT * FROM molclust.similar_to('stock', 'a', 0.1, 5)"),
        lambda store: configure_schedule(store, "stock"),
        lambda store: Connection(store).status(),
        lambda store: Connection(store).verify("stock"),
        lambda store: Connection(store).diff("stock", 1, 1),
        lambda store: Connection(store).search("CCO", library="stock"),
        lambda store: Connection(store).assign("stock", "CCO"),
        lambda store: Connection(store).tune("stock"),
        lambda store: Connection(store).export("members.fps", clustering="stock"),
        lambda store: Connection(store).report("stock", out="report.html", structures=0),
    ],
    "analyst": [
        lambda store: Connection(store).save_search("near", "CCO", library="stock"),
        lambda store: execute_sql(store, "SELECT molclust.request_search('same', 'stock', 'CCO', exact => true)"),
        lambda store: execute_sql(store, "SELECT molclust.drop_search('same')"),
        lambda store: Connection(store).pick("few", clustering="stock", count=2),
        lambda store: Connection(store).split("halves", clustering="stock", folds=2),
        lambda store: Connection(store).triage_clusters("stock", active="heavy_atoms > 7", name="large"),
        lambda store: Connection(store).annotate_cluster("stock", 1, name="Largest"),
    ],
    "registrar": [
        lambda store: execute_sql(store, "SELECT molclust.register('stock', 'e', 'CCN')"),
        lambda store: execute_sql(store, "SELECT molclust.withdraw('stock', 'b')"),
        lambda store: register_compounds(
            store, {"a": "CCCCCCN", "bad": "C(", "c": COMPOUNDS["c"]}, library="stock", replace=True
        ),
        lambda store: register_compounds(store, COMPOUNDS, library="another", fingerprint="maccs"),
        lambda store: withdraw_compounds(store, "stock", "d"),
    ],
    "admin": [
        lambda store: link_library(store, "linked", query="SELECT 'x' AS id, 'CCO' AS smiles"),
        lambda store: execute_sql(store, "UPDATE molclust.library SET link_query = link_query"),
        lambda store: execute_sql(store, "UPDATE molclust.run SET settings = settings"),
        lambda store: run_clustering(store, "second", library="stock", where="heavy_atoms > 0"),
        lambda store: Connection(store).rollback("stock", 1),
        lambda store: Connection(store).prune("stock", keep=1),
        lambda store: Connection(store).drop("library", "spare"),
        lambda store: configure_schedule(store, "stock", cron="@daily"),
        lambda store: execute_sql(store, "SELECT molclust.request_run('stock', 'rebuild')"),
        lambda store: run_worker(store, once=True),
    ],
    "owner": [database.upgrade_database, lambda store: execute_sql(store, "CREATE TABLE molclust.extra ()")],
}


@pytest.mark.parametrize("level", ALLOWED_ACTIONS_BY_LEVEL)
def test_each_level_allows_only_its_own_actions(owner, new_role, level, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    register_compounds(owner, COMPOUNDS, library="spare")
    register_compounds(owner, COMPOUNDS, library="stock")
    run_clustering(owner, "stock")
    name, url = new_role()
    if level in ("reader", "analyst", "registrar", "admin"):
        # Grant admin first, to check that a lower level replaces it.
        database.grant_level(owner, name, "admin")
        assert database.grant_level(owner, name, level) == [{"role": name, "level": level}]
    database.upgrade_database(owner)
    store = owner if level == "owner" else Store(url)
    for required_level, actions in ACTIONS_BY_LEVEL.items():
        for action in actions:
            if required_level in ALLOWED_ACTIONS_BY_LEVEL[level]:
                action(store)
            else:
                with pytest.raises(DatabaseError, match=r"denied|Only the owner|level admin"):
                    action(store)


def test_analyst_replaces_and_drops_results_despite_changes_that_it_cannot_apply(owner, new_role):
    register_compounds(owner, COMPOUNDS, library="stock")
    run_clustering(owner, "stock")
    execute_sql(owner, "CREATE TABLE molclust.offers AS SELECT 'x' AS id, 'CCO' AS smiles")
    link_library(owner, "linked", query="TABLE molclust.offers")
    execute_sql(owner, "SELECT molclust.register('stock', 'queued', 'CCN')")
    name, url = new_role()
    database.grant_level(owner, name, "analyst")
    execute_sql(owner, f"REVOKE SELECT ON molclust.offers FROM {name}")
    with Connection(Store(url)) as analyst:
        for _ in range(2):
            analyst.pick("few", library="stock", count=2, avoid=["linked"], replace=True)
            analyst.split("halves", clustering="stock", folds=2, replace=True)
            analyst.triage_clusters("stock", active="heavy_atoms > 7", name="large")
            analyst.save_search("near", "CCO", library="stock")
        for kind, object_name in {"pick": "few", "split": "halves", "triage": "stock/large", "search": "near"}.items():
            analyst.drop(kind, object_name)
        writable_tables = analyst.sql(
            """SELECT relname FROM pg_class WHERE relnamespace = 'molclust'::regnamespace AND relkind IN ('r', 'v')
               AND (has_any_column_privilege(oid, 'INSERT, UPDATE') OR has_table_privilege(oid, 'DELETE, TRUNCATE'))"""
        )
    expected = {"search", "search_hit", "selection", "selected", "triage", "triage_cluster"}
    assert set(writable_tables["relname"]) == expected


def test_grants_extend_to_new_objects_and_can_be_revoked(owner, new_role):
    name, url = new_role()
    database.grant_level(owner, name, "reader")
    execute_sql(owner, "DROP VIEW molclust.backlog")
    database.upgrade_database(owner)
    assert execute_sql(Store(url), "TABLE molclust.backlog") == []
    with pytest.raises(DatabaseError, match="Only the owner"):
        database.grant_level(Store(url), name, "admin")
    assert database.revoke_level(owner, name) == []
    with pytest.raises(DatabaseError, match="permission denied"):
        execute_sql(Store(url), "SELECT 1")


@pytest.mark.empty_database
def test_superuser_installs_on_behalf_of_the_owner(owner, store):
    owners_query = (
        "SELECT DISTINCT proowner::regrole::text AS name FROM pg_proc WHERE pronamespace = 'molclust'::regnamespace"
    )
    assert execute_sql(store, owners_query) == execute_sql(owner, "SELECT current_user AS name")


@pytest.mark.empty_database
def test_public_has_no_privileges_and_functions_fix_their_search_path(store):
    with store.connect() as connection:
        connection.execute("ALTER DEFAULT PRIVILEGES GRANT ALL ON TABLES TO PUBLIC")
    public_objects_query = """
        SELECT relname FROM pg_class WHERE relnamespace = 'molclust'::regnamespace AND relkind IN ('r', 'v')
            AND has_table_privilege('public', oid, 'SELECT, INSERT, UPDATE, DELETE')
        UNION ALL SELECT proname FROM pg_proc WHERE pronamespace = 'molclust'::regnamespace
            AND has_function_privilege('public', oid, 'EXECUTE')
        UNION ALL SELECT 'schema' WHERE has_schema_privilege('public', 'molclust', 'USAGE, CREATE')"""
    assert execute_sql(store, public_objects_query) == []
    # A SQL-standard body resolves its names at creation, so it needs no search_path. A procedure that commits cannot
    # set one, and runs with its caller's privileges.
    unpinned_functions_query = """
        SELECT proname FROM pg_proc WHERE pronamespace = 'molclust'::regnamespace AND prosqlbody IS NULL
            AND coalesce(proconfig::text, '') NOT LIKE '%search_path=%' AND (prosecdef OR prokind <> 'p')"""
    assert execute_sql(store, unpinned_functions_query) == []


def test_grant_requires_an_existing_role_and_level(store, new_role):
    for role in ("public", "x; DROP SCHEMA molclust"):
        with pytest.raises(NotFoundError, match="no role named"):
            database.grant_level(store, role, "reader")
    with pytest.raises(UsageError, match="Choose from"):
        database.grant_level(store, new_role()[0], "writer")


@pytest.mark.empty_database
def test_error_names_the_statement_if_the_role_cannot_create_the_schema(new_role):
    name, url = new_role()
    with pytest.raises(DatabaseError, match=f'CREATE SCHEMA molclust AUTHORIZATION "{name}"'):
        execute_sql(Store(url), "SELECT 1")
