"""The decisions in a `RunPlan`, and the work that planning avoids."""

import subprocess
import sys

import pytest

from molclustdb.errors import ResourceError
from molclustdb.operations.clustering import run_plan


@pytest.fixture
def plans(clustered_db, monkeypatch):
    """The plans of all runs after the first build of `clustered_db`."""
    recorded_plans = []
    plan_run = run_plan.plan_run

    def plan_and_record(*arguments, **options):
        recorded_plans.append(plan_run(*arguments, **options))
        return recorded_plans[-1]

    monkeypatch.setattr(run_plan, "plan_run", plan_and_record)
    return recorded_plans


def test_update_plans_memory_for_affected_clusters_only(clustered_db, plans):
    cluster = clustered_db.clusters("lib")[0]
    clustered_db.withdraw("lib", cluster["medoid"])
    clustered_db.cluster("lib")
    (plan,) = plans
    assert (plan.kind, plan.computation) == ("update", "update")
    assert plan.affected_clusters.ids.tolist() == [cluster["cluster_id"]]
    workload = plan.memory.workload
    assert (workload.compound_count, workload.stored_member_count) == (cluster["size"] - 1, cluster["size"])


def test_rollback_is_computed_as_build_if_its_base_cannot_be_continued(clustered_db, plans):
    run_id = clustered_db.cluster("lib", method="jarvis-patrick", rebuild=True).run_id
    clustered_db.rollback("lib", run_id)
    clustered_db.register([("new", "CCCCO")], library="lib")
    assert clustered_db.rollback("lib", run_id).kind == "rollback"
    _, unchanged_plan, changed_plan = plans
    assert (unchanged_plan.computation, unchanged_plan.memory) == ("update", None)
    assert (changed_plan.computation, changed_plan.memory.workload.compound_count) == ("build", 601)
    clustered_db.verify("lib")


def test_build_over_memory_limit_fails_before_computing_fingerprints(clustered_db):
    with pytest.raises(ResourceError, match="too small"):
        clustered_db.cluster("lib", fingerprint="maccs", memory="10MB", rebuild=True)
    assert clustered_db.sql("SELECT kind FROM molclust.recipe").column("kind") == ["ecfp4"]


def test_run_without_changes_loads_neither_numba_nor_rdkit(clustered_db, url):
    command = [sys.executable, "-X", "importtime", "-m", "molclustdb", "cluster", "lib", "--db", url]
    process = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "up to date" in process.stdout
    assert "psycopg" in process.stderr and "numba" not in process.stderr and "rdkit" not in process.stderr
