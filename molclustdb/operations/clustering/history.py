"""The `runs`, `diff` and `prune` operations, which list, compare and delete the history of a clustering."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from molclustdb.config.validation import check_integer
from molclustdb.db.queries.clusterings import get_clustering, lock_clustering
from molclustdb.db.queries.runs import (
    delete_past_rows,
    delete_unused_library_references,
    fetch_completed_run_ids,
    fetch_run_table,
    mark_runs_pruned,
)
from molclustdb.db.store import Store
from molclustdb.results.formatting import format_count
from molclustdb.results.table import Result, Table

if TYPE_CHECKING:
    from molclustdb.db.queries.members import MemberArrays

MAX_CLUSTERS_SHOWN = 20


@dataclass(frozen=True)
class RunDiff(Result):
    """The difference between two runs. `added`, `removed`, `moved` and `stayed` count compounds.

    `settings` maps each changed setting to its old and new value. `clusters` has one row for each cluster whose members
    differ, in descending order of the number of changes.
    """

    clustering: str
    from_run: int
    to_run: int
    added: int
    removed: int
    moved: int
    stayed: int
    new_clusters: int
    retired_clusters: int
    settings: dict[str, list[object]]
    clusters: Table

    def __str__(self) -> str:
        changed_count = len(self.clusters) - self.new_clusters - self.retired_clusters
        lines = [
            f"{self.clustering}, from run {self.from_run} to run {self.to_run}:",
            *(f"{name} changed from {old} to {new}." for name, (old, new) in self.settings.items()),
            f"Compounds: {self.added:,} added, {self.removed:,} removed, {self.moved:,} moved, {self.stayed:,} stayed.",
            f"Clusters: {self.new_clusters:,} new, {self.retired_clusters:,} retired, {changed_count:,} changed.",
        ]
        if self.clusters:
            lines.append(str(self.clusters.head(MAX_CLUSTERS_SHOWN)))
        if len(self.clusters) > MAX_CLUSTERS_SHOWN:
            lines.append(
                f"These are the {MAX_CLUSTERS_SHOWN} most changed of {len(self.clusters):,}. "
                "The `clusters` field of the result, in JSON or Python, lists all."
            )
        return "\n".join(lines)


@dataclass(frozen=True)
class PruneResult(Result):
    """`pruned` is the number of pruned runs, and `oldest_kept` is the id of the oldest run that is still readable."""

    clustering: str
    pruned: int
    oldest_kept: int
    rows_deleted: int

    def __str__(self) -> str:
        return (
            f"Pruned {format_count(self.pruned, 'run')} of {self.clustering} "
            f"({format_count(self.rows_deleted, 'row')}). "
            f"The oldest run that can be read or rolled back to is {self.oldest_kept}."
        )


def list_runs(store: Store, clustering: str) -> Table:
    """Return one row for each run of `clustering`, oldest first. The view `molclust.runs` also has their settings."""
    with store.open_transaction(read_only=True) as session:
        get_clustering(session, clustering)  # raises if it does not exist
        return fetch_run_table(session, clustering)


def diff_runs(store: Store, clustering: str, from_run: int, to_run: int) -> RunDiff:
    """Compare the runs `from_run` and `to_run` of `clustering`. A replaced structure counts as removed and added."""
    from molclustdb.db.queries.members import read_members  # loads numpy

    from_run = check_integer("from_run", from_run, 0)
    to_run = check_integer("to_run", to_run, 0)
    with store.open_transaction(read_only=True, snapshot=True) as session:
        old_run = get_clustering(session, clustering, from_run)
        new_run = get_clustering(session, clustering, to_run)
        old_members = read_members(session, old_run)
        new_members = read_members(session, new_run)
    changed_clusters = _tabulate_changed_clusters(old_members, new_members)
    added_count = sum(changed_clusters.column("added"))
    moved_count = sum(changed_clusters.column("moved_in"))
    change_types = changed_clusters.column("change")
    old_settings = old_run.definition.to_settings()
    new_settings = new_run.definition.to_settings()
    changed_settings = old_run.definition.list_changed_settings(new_run.definition)
    return RunDiff(
        clustering=clustering,
        from_run=from_run,
        to_run=to_run,
        added=added_count,
        removed=sum(changed_clusters.column("removed")),
        moved=moved_count,
        stayed=len(new_members) - added_count - moved_count,
        new_clusters=change_types.count("new"),
        retired_clusters=change_types.count("retired"),
        settings={name: [old_settings.get(name), new_settings.get(name)] for name in changed_settings},
        clusters=changed_clusters,
    )


def prune_runs(store: Store, clustering: str, *, keep: int) -> PruneResult:
    """Delete the members and clusters of all but the latest `keep` runs. Run counts, lineage and picks remain."""
    keep = check_integer("keep", keep, 1)
    with store.open_transaction() as session:
        lock_clustering(session, clustering)
        clustering_id = get_clustering(session, clustering).clustering_id
        oldest_retained_run_id = min(fetch_completed_run_ids(session, clustering_id)[:keep])
        pruned_run_count = mark_runs_pruned(session, clustering_id, oldest_retained_run_id)
        deleted_row_count = delete_past_rows(session, clustering_id, oldest_retained_run_id)
        delete_unused_library_references(session, clustering_id)
    return PruneResult(clustering, pruned_run_count, oldest_retained_run_id, deleted_row_count)


def _tabulate_changed_clusters(old_members: "MemberArrays", new_members: "MemberArrays") -> Table:
    """Return the sizes and change counts of each cluster whose members differ, in descending order of changes."""
    import numpy as np

    cluster_ids = np.union1d(old_members.cluster_ids, new_members.cluster_ids)
    old_labels = np.searchsorted(cluster_ids, old_members.cluster_ids)
    new_labels = np.searchsorted(cluster_ids, new_members.cluster_ids)
    new_indices = new_members.find_indices(old_members.keys)
    is_retained = new_indices >= 0
    source_labels = old_labels[is_retained]
    target_labels = new_labels[new_indices[is_retained]]
    has_moved = source_labels != target_labels
    labels_by_column = {
        "size_before": old_labels,
        "size_after": new_labels,
        "added": new_labels[old_members.find_indices(new_members.keys) < 0],
        "removed": old_labels[~is_retained],
        "moved_in": target_labels[has_moved],
        "moved_out": source_labels[has_moved],
    }
    counts = {name: np.bincount(labels, minlength=len(cluster_ids)) for name, labels in labels_by_column.items()}
    change_counts = counts["added"] + counts["removed"] + counts["moved_in"] + counts["moved_out"]
    changed_indices = np.argsort(-change_counts, kind="stable")[: np.count_nonzero(change_counts)]
    change_types = np.select([counts["size_before"] == 0, counts["size_after"] == 0], ["new", "retired"], "changed")
    columns = (column[changed_indices].tolist() for column in (cluster_ids, change_types, *counts.values()))
    return Table(["cluster_id", "change", *counts], zip(*columns, strict=True))
