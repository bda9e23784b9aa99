import json
from collections import Counter

import pytest

from molclustdb.errors import ConflictError, NotFoundError, UsageError

WRITTEN_ROW_COUNT_QUERY = "SELECT count(*) FROM molclust.member WHERE since_run = %s"


@pytest.mark.parametrize(
    "options", [{}, {"classic": True}, {"method": "butina", "attach_singletons": True}, {"merge": "tolerance-radius"}]
)
def test_update_moves_no_compound_and_writes_only_new_rows(db, nci_compounds, read_assignments, options):
    db.register(nci_compounds[:1200:2], library="lib")
    db.cluster("lib", **options)
    before = read_assignments()
    db.register([*nci_compounds[1:200:2], ("salt", nci_compounds[0][1] + ".Cl")], library="lib")
    run = db.cluster("lib")
    after = read_assignments()
    assert (run.kind, run.added, run.moved) == ("update", 101, 0)
    assert before.items() <= after.items() and after["salt"] == after[nci_compounds[0][0]]
    assert sum(after[name][0] in {cluster for cluster, _ in before.values()} for name, _ in nci_compounds[1:200:2]) > 20
    written_row_count = db.sql(WRITTEN_ROW_COUNT_QUERY, [run.run_id])[0]["count"]
    assert written_row_count == 101 or (
        "method" in options and written_row_count < 120
    )  # Butina also updates `is_false_singleton`
    db.verify("lib")


def test_update_without_changes_writes_no_run(clustered_db):
    run = clustered_db.cluster("lib")
    assert not run.changed and "up to date" in str(run) and len(clustered_db.runs("lib")) == 1


@pytest.mark.parametrize("options", [{}, {"refine": "off"}, {"method": "butina", "attach_singletons": True}])
def test_update_replaces_withdrawn_medoids_and_centres(db, nci_compounds, read_assignments, options):
    db.register(nci_compounds[:600], library="lib")
    db.cluster("lib", **options)
    before = read_assignments()
    centres = [row for row in db.members("lib") if row["cluster_id"] <= 15 and row["is_centre"]]
    db.withdraw("lib", [row["compound"] for row in centres])
    assert db.cluster("lib").removed == len(centres)
    assert {
        name: assignment for name, assignment in before.items() if assignment[0] > 15
    }.items() <= read_assignments().items()
    assert db.verify("lib").compounds == 600 - len(centres)


def test_cluster_keeps_id_when_it_absorbs_members_of_larger_cluster(db, read_assignments, tmp_path):
    """Each `member` is in the cluster of `old_centre`, but also within the threshold of `pair_centre`."""

    def format_fps_line(name, bits):
        return f"{sum(1 << bit for bit in bits).to_bytes(8, 'little').hex()}\t{name}\n"

    core = range(10)
    rows = [format_fps_line("pair_centre", [*core, *range(12, 19)]), format_fps_line("pair_member", range(3, 22))]
    rows += [format_fps_line(f"member{index}", [*core, *extra]) for index, extra in enumerate([[12], [12], [13], [14]])]
    rows += [format_fps_line(f"far{index}", [*range(index, 12), 30 + index, 40 + index]) for index in (1, 2)] + [
        format_fps_line("old_centre", range(12))
    ]
    (tmp_path / "lib.fps").write_text("#FPS1\n#num_bits=64\n#type=test\n" + "".join(rows))
    db.import_files(tmp_path / "lib.fps")
    db.cluster("lib", method="butina", similarity=0.6)
    before = read_assignments()
    assert before["old_centre"] == before["member0"] != before["pair_centre"] == before["pair_member"]
    db.withdraw("lib", ["old_centre", "far1", "far2"])
    db.cluster("lib")
    assert set(read_assignments().values()) == {before["pair_centre"]}
    db.verify("lib")


def test_changes_excluded_by_where_do_not_stay_pending(clustered_db):
    first_run = clustered_db.cluster("large", library="lib", where="heavy_atoms > 12")
    clustered_db.register([("small", "CCO")], library="lib")
    assert not clustered_db.cluster("large").changed
    assert clustered_db.status().clusterings.column("pending") == [0, 1]
    assert clustered_db.verify("large").run_id == first_run.run_id


def test_pick_excludes_compounds_withdrawn_in_sql(clustered_db):
    medoid = clustered_db.clusters("lib")[0]["medoid"]
    clustered_db.sql("SELECT molclust.withdraw('lib', %s)", [medoid])
    assert medoid not in clustered_db.pick("plate", clustering="lib", count=5).column("compound")


def test_search_ignores_clustering_that_no_longer_uses_the_library(clustered_db, nci_compounds):
    clustered_db.register(nci_compounds[600:610], library="other")
    clustered_db.cluster("second", library="lib")
    clustered_db.cluster("lib", library="other", rebuild=True)
    (hit,) = clustered_db.search(nci_compounds[0][1], library="lib", top=1)
    assert hit["clustering"] == "second" and hit["cluster_id"]


def test_dropped_clustering_is_not_recreated_without_create(clustered_db):
    clustered_db.drop("clustering", "lib")
    with pytest.raises(NotFoundError):
        clustered_db.cluster("lib", create=False)
    assert not clustered_db.status().clusterings


def test_run_applies_queued_sql_registrations(clustered_db, read_assignments):
    clustered_db.sql("SELECT molclust.register('lib', 'good', 'CCCCO'), molclust.register('lib', 'bad', 'C(')")
    assert clustered_db.status().clusterings[0]["pending"] == 2
    assert clustered_db.cluster("lib").added == 1
    assert "good" in read_assignments() and clustered_db.rejects("lib").column("compound") == ["bad"]
    assert [clustered_db.status().clusterings[0][column] for column in ("pending", "drift")] == [0, 1]


def test_automatic_threshold_is_remeasured_after_tenfold_growth(db, nci_compounds):
    db.register(nci_compounds[:50], library="lib")
    db.cluster("lib")
    db.register(nci_compounds[50:600], library="lib")
    assert db.cluster("lib").kind == "build"


def test_rebuild_without_changes_keeps_every_id(clustered_db, read_assignments):
    before = read_assignments()
    run = clustered_db.cluster("lib", rebuild=True)
    assert read_assignments() == before and clustered_db.sql(WRITTEN_ROW_COUNT_QUERY, [run.run_id])[0]["count"] == 0


@pytest.mark.parametrize("options", [{"refresh": True}, {"rebuild": True}, {"rebuild": True, "similarity": 0.5}])
def test_lineage_and_diff_match_membership_changes(clustered_db, nci_compounds, read_assignments, options):
    before = {name: assignment[0] for name, assignment in read_assignments().items()}
    first_run_id = clustered_db.runs("lib")[0]["run_id"]
    clustered_db.register(nci_compounds[600:700], library="lib")
    clustered_db.withdraw("lib", [name for name, _ in nci_compounds[:600:10]])
    run = clustered_db.cluster("lib", **options)
    clustered_db.verify("lib")
    after = {name: assignment[0] for name, assignment in read_assignments().items()}
    flows = Counter((before[name], after[name]) for name in before.keys() & after.keys())
    lineage = clustered_db.lineage("lib", run.run_id)
    assert {(row["old_cluster_id"], row["new_cluster_id"]): row["shared"] for row in lineage if row["shared"]} == flows
    old_ids, new_ids = set(before.values()), set(after.values())
    assert {row["old_cluster_id"] for row in lineage if row["event"] == "retired"} == old_ids - new_ids
    assert {row["new_cluster_id"] for row in lineage if row["event"] == "new"} == new_ids - old_ids
    assert set(lineage.column("old_cluster_id")) == {*old_ids, None} and min(new_ids - old_ids) > max(old_ids)

    diff = clustered_db.diff("lib", first_run_id, run.run_id)
    assert (diff.added, diff.removed) == (run.added, run.removed) == (100, 60)
    assert diff.moved == run.moved == sum(count for (old_id, new_id), count in flows.items() if old_id != new_id)
    assert (diff.new_clusters, diff.retired_clusters) == (len(new_ids - old_ids), len(old_ids - new_ids))
    assert ("similarity" in diff.settings) == ("similarity" in options)


def test_rollback_restores_clusters_and_settings(clustered_db, nci_compounds, read_assignments):
    before = read_assignments()
    first_run = clustered_db.runs("lib")[0]
    clustered_db.cluster("lib", method="butina", rebuild=True)
    max_cluster_id = max(cluster for cluster, _ in read_assignments().values())
    clustered_db.register([("odd", "F[Te](F)(F)(F)(F)F")], library="lib")
    run = clustered_db.rollback("lib", first_run["run_id"])
    assert (run.kind, run.settings["method"], run.similarity) == ("rollback", "bitbirch", first_run["similarity"])
    assert before.items() <= read_assignments().items() and read_assignments()["odd"][0] == max_cluster_id + 1
    clustered_db.verify("lib")


def test_prune_deletes_only_the_oldest_runs(clustered_db, nci_compounds, read_assignments):
    assignments_by_run = [read_assignments()]
    for step in range(3):
        clustered_db.withdraw("lib", [name for name, _ in nci_compounds[step:600:20]])
        clustered_db.cluster("lib", refresh=True)
        assignments_by_run.append(read_assignments())
    run_ids = clustered_db.runs("lib").column("run_id")
    assert [read_assignments(run=run) for run in run_ids] == assignments_by_run
    pruned = clustered_db.prune("lib", keep=2)
    assert pruned.pruned == 2 and pruned.rows_deleted > 60
    assert [read_assignments(run=run) for run in run_ids[2:]] == assignments_by_run[2:] and clustered_db.lineage(
        "lib", run_ids[1]
    )
    clustered_db.verify("lib", run=run_ids[2])
    with pytest.raises(NotFoundError, match="was pruned"):
        clustered_db.rollback("lib", run_ids[0])
    with pytest.raises(NotFoundError, match="does not exist"):
        clustered_db.lineage("lib", run_ids[-1] + 1)
    with pytest.raises(UsageError):
        clustered_db.prune("lib", keep=0)


def test_ids_of_dropped_clustering_are_not_reused(clustered_db):
    used_ids = clustered_db.clusters("lib").column("cluster_id")
    clustered_db.drop("clustering", "lib")
    clustered_db.cluster("lib", similarity=0.5)
    assert min(clustered_db.clusters("lib").column("cluster_id")) > max(used_ids)
    clustered_db.verify("lib")


def test_drop_deletes_all_rows_and_rejects_library_in_use(clustered_db):
    clustered_db.cluster("lib", similarity=0.5, rebuild=True)
    clustered_db.pick("plate", clustering="lib", count=5)
    with pytest.raises(ConflictError, match="the clustering lib, the pick plate"):
        clustered_db.drop("library", "lib")
    clustered_db.drop("clustering", "lib")
    assert len(clustered_db.picks("plate")) == 5
    clustered_db.drop("pick", "plate")
    clustered_db.drop("library", "lib")
    tables = clustered_db.sql("SELECT tablename FROM pg_tables WHERE schemaname = 'molclust'").column("tablename")
    non_empty_tables = {table for table in tables if clustered_db.sql(f"SELECT FROM molclust.{table} LIMIT 1")}
    assert non_empty_tables == {"alembic_version", "recipe", "dropped_clustering"}
    with pytest.raises(NotFoundError):
        clustered_db.drop("split", "plate")


def test_history_commands(clustered_db, nci_compounds, cli):
    clustered_db.register(nci_compounds[600:650], library="lib")
    clustered_db.cluster("lib")
    first_run_id, second_run_id = (run["run_id"] for run in json.loads(cli("runs", "lib", "--json").stdout))
    assert "50 added, 0 removed, 0 moved" in cli("diff", "lib", first_run_id, second_run_id).stdout
    assert "rollback" in cli("rollback", "lib", first_run_id).stdout
    assert "Pruned 2 runs" in cli("prune", "lib", "--keep", 1).stdout
    assert json.loads(cli("status", "--json").stdout)["libraries"][0]["compounds"] == 650
    assert "Dropped" in cli("drop", "clustering", "lib").stdout
