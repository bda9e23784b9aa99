import subprocess

from molclustdb.db.schema import roles
from molclustdb.db.store import Store
from molclustdb.operations.admin import database
from molclustdb.operations.admin.schedule import configure_schedule
from molclustdb.operations.admin.user_sql import execute_sql
from molclustdb.operations.clustering.cluster import rollback_clustering, run_clustering
from molclustdb.operations.clustering.verify import verify_clustering
from molclustdb.operations.compounds.register import register_compounds
from molclustdb.operations.compounds.withdraw import withdraw_compounds
from molclustdb.worker.service import run_worker
from tests.conftest import replace_url_parameters
from tests.support.registry import fetch_members, fetch_rows, get_run_kinds, make_analogues
from tests.support.step_control import PausedProcess


def test_dump_taken_during_run_restores_and_accepts_new_runs(own_server, home, tmp_path):
    source_store = Store(own_server.owner_url)
    target_server = Store().embedded_server
    register_compounds(source_store, make_analogues(0, 40), library="stock")
    first_run_id = run_clustering(source_store, "stock").run_id
    withdraw_compounds(source_store, "stock", "c0")
    run_clustering(source_store, "stock")
    configure_schedule(source_store, "stock", cron="@yearly")
    execute_sql(Store(own_server.url), "CREATE ROLE chemist")
    database.grant_level(source_store, "chemist", "registrar")
    register_compounds(source_store, make_analogues(40, 50), library="stock")

    bin_directory = own_server.server.find_bin_directory()
    dump_path = tmp_path / "molclust.dump"
    with PausedProcess(
        source_store.url, lambda store: run_clustering(store, "stock"), lambda step: step == "COPY molclust.member"
    ):
        execute_sql(source_store, "SELECT molclust.register('stock', 'queued', 'CCO'), molclust.request_run('stock')")
        subprocess.run(
            [bin_directory / "pg_dump", "-Fc", "--schema=molclust", "-f", dump_path, source_store.url], check=True
        )
    target_url = target_server.start()
    with Store(target_url).connect() as superuser:
        superuser.execute("CREATE ROLE owner LOGIN; CREATE ROLE chemist")
    subprocess.run([bin_directory / "pg_restore", "--single-transaction", "-d", target_url, dump_path], check=True)

    restored_store = Store(replace_url_parameters(target_url, user="owner"))
    for view in ("runs", "schedules", "requests", "backlog", "compounds", "lineage"):
        assert sorted(map(str, fetch_rows(restored_store, f"TABLE molclust.{view}"))) == sorted(
            map(str, fetch_rows(source_store, f"TABLE molclust.{view}"))
        )
    for relation in ("molclust.members", f"molclust.members_at('stock', {first_run_id})"):
        assert fetch_members(restored_store, relation) == fetch_members(source_store, relation)
    with restored_store.open_transaction() as session:
        assert roles.fetch_role_levels(session) == {"chemist": "registrar"}

    run_worker(restored_store, once=True)
    run_clustering(source_store, "stock")
    assert get_run_kinds(restored_store) == ["build", "update", "update"]
    assert fetch_members(restored_store) == fetch_members(source_store)
    assert verify_clustering(restored_store, "stock").compounds == 50
    rollback_clustering(restored_store, "stock", first_run_id)
    assert verify_clustering(restored_store, "stock").compounds == 50
