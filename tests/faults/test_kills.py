"""SIGKILL at every step of an operation. The database is read while the process is paused, and after it is killed."""

import pytest

from molclustdb.operations.admin.drop import drop_object
from molclustdb.operations.admin.user_sql import execute_sql
from molclustdb.operations.clustering.cluster import rollback_clustering, run_clustering
from molclustdb.operations.clustering.history import prune_runs
from molclustdb.operations.clustering.verify import verify_clustering
from molclustdb.operations.compounds.import_files import import_files
from molclustdb.operations.compounds.register import register_compounds
from molclustdb.operations.compounds.withdraw import withdraw_compounds
from tests.support.registry import (
    ANALOGUES,
    fetch_members,
    fetch_rows,
    get_consistent_run_id,
    get_run_kinds,
    make_analogues,
)
from tests.support.step_control import pause_at_each_step

PUBLISH_STEPS = {"Writing clusters", "Writing members", "COPY molclust.member", "INSERT INTO molclust.run"}


def kill_at_each_step(store, operation, read_state):
    """Kill `operation` at each step. Return the step names, and the distinct results of `read_state` in order."""
    steps = set()
    states = [read_state()]
    for process in pause_at_each_step(store, operation):
        steps.add(process.step)
        state_before_kill = read_state()
        process.kill_child()
        assert read_state() == state_before_kill, process.step
        if state_before_kill != states[-1]:
            assert process.step.startswith("COMMIT")
            states.append(state_before_kill)
    assert read_state() == states[-1]
    return steps, states


def read_published_state(store):
    tables = "molclust.clusters", "molclust.lineage", "molclust.past_member", "molclust.past_cluster"
    return (
        get_consistent_run_id(store),
        get_run_kinds(store),
        fetch_members(store),
        [sorted(map(str, fetch_rows(store, f"TABLE {table}"))) for table in tables],
    )


def test_import_is_atomic(stock_store, tmp_path, monkeypatch):
    monkeypatch.setattr("molclustdb.formats.record_batches.MAX_CHUNK_RECORDS", 10)
    lines = [f"{smiles} {name} 1.5" for name, smiles in make_analogues(30, 60).items()]
    (tmp_path / "more.smi").write_text("\n".join([*lines, "C( broken 2.5", "CCO c0 3.5", f"{ANALOGUES[59]} c59 4.5"]))

    def read_state():
        tables = "compounds", "records", "rejects", "fingerprint"
        return [
            fetch_rows(stock_store, f"SELECT count(*) AS row_count FROM molclust.{table}")[0].row_count
            for table in tables
        ]

    steps, states = kill_at_each_step(
        stock_store,
        lambda store: import_files(store, tmp_path / "more.smi", library="stock", replace=True, threads=1),
        read_state,
    )
    assert {"Importing more.smi", "COPY molclust.compound", "COPY molclust.fingerprint"} <= steps
    assert states == [[40, 40, 0, 40], [60, 72, 1, 61]]
    run = run_clustering(stock_store, "stock")
    assert (run.added, run.removed, verify_clustering(stock_store, "stock").compounds) == (21, 1, 60)


def test_first_build_is_atomic(owner):
    register_compounds(owner, make_analogues(0, 60), library="stock")
    run_clustering(owner, "uninterrupted", library="stock")
    expected_members = fetch_members(owner)
    drop_object(owner, "clustering", "uninterrupted")

    steps, states = kill_at_each_step(
        owner, lambda store: run_clustering(store, "stock"), lambda: read_published_state(owner)
    )
    assert PUBLISH_STEPS | {"Reading fingerprints", "Assigning compounds", "Finding subclusters and medoids"} <= steps
    assert [state[1:3] for state in states] == [([], []), (["build"], expected_members)]
    verify_clustering(owner, "stock")


def test_update_applies_each_queued_change_exactly_once(stock_store):
    for name, smiles in make_analogues(40, 60).items():
        execute_sql(stock_store, "SELECT molclust.register('stock', %s, %s)", [name, smiles])
    execute_sql(
        stock_store,
        "SELECT molclust.withdraw('stock', compound) FROM molclust.compounds WHERE compound IN ('c1', 'c2')",
    )

    def read_state():
        (counts,) = fetch_rows(
            stock_store,
            """SELECT (SELECT sum(queued) FROM molclust.backlog) AS queued,
                      (SELECT count(*) FROM molclust.records) AS stored,
                      (SELECT count(*) FROM molclust.members) AS clustered""",
        )
        return tuple(counts), read_published_state(stock_store)

    steps, states = kill_at_each_step(stock_store, lambda store: run_clustering(store, "stock", threads=1), read_state)
    assert PUBLISH_STEPS | {"DELETE FROM molclust.queued", "COPY molclust.compound", "Assigning compounds"} <= steps
    assert [counts for counts, _ in states] == [(22, 40, 40), (None, 58, 40), (None, 58, 58)]
    assert states[0][1] == states[1][1]
    assert get_run_kinds(stock_store) == ["build", "update"]
    verify_clustering(stock_store, "stock")


@pytest.mark.parametrize("kind", ["build", "refresh", "rollback"])
def test_later_run_replaces_current_run_atomically(stock_store, kind):
    first_run_id = get_consistent_run_id(stock_store)
    register_compounds(stock_store, make_analogues(40, 72), library="stock")
    withdraw_compounds(stock_store, "stock", ["c0", "c7"])

    def run_once(store):
        if get_consistent_run_id(store) == first_run_id:
            if kind == "rollback":
                rollback_clustering(store, "stock", first_run_id)
            else:
                run_clustering(store, "stock", rebuild=kind == "build", refresh=kind == "refresh")

    steps, (before, after) = kill_at_each_step(stock_store, run_once, lambda: read_published_state(stock_store))
    assert steps >= PUBLISH_STEPS
    assert after[1] == ["build", kind]
    assert fetch_members(stock_store, f"molclust.members_at('stock', {first_run_id})") == before[2]
    assert verify_clustering(stock_store, "stock").compounds == 70


def test_prune_is_atomic(stock_store):
    withdraw_compounds(stock_store, "stock", ["c0", "c7"])
    run_clustering(stock_store, "stock")
    _, (before, after) = kill_at_each_step(
        stock_store, lambda store: prune_runs(store, "stock", keep=1), lambda: read_published_state(stock_store)
    )
    assert (after[1], after[2], after[3][2:]) == (["update"], before[2], [[], []])
