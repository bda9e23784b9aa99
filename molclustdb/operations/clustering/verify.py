"""The `verify` operation, which checks the invariants of a run against its stored rows and fingerprints."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from molclustdb.algorithms.clustering.methods import Clusterer
from molclustdb.algorithms.clustering.verification import StoredPartition, find_separated_duplicates, find_violations
from molclustdb.config.threads import limit_threads
from molclustdb.config.validation import check_integer, check_thread_count
from molclustdb.db.queries.clusterings import Clustering, get_clustering
from molclustdb.db.queries.compound_keys import compute_key_checksum, fetch_compound_labels, read_key_changes_between
from molclustdb.db.queries.fingerprint_failures import fetch_members_repaired_since
from molclustdb.db.queries.members import Int64Array, find_sorted_indices
from molclustdb.db.queries.publishing import ClusteringState, read_clustering_state
from molclustdb.db.session import Session
from molclustdb.db.store import Store
from molclustdb.errors import VerificationError
from molclustdb.operations.clustering.fingerprint_loader import open_fingerprint_source
from molclustdb.operations.clustering.memory_budget import get_fingerprint_budget, parse_memory_size
from molclustdb.results.formatting import format_count
from molclustdb.results.table import Result

MAX_EXAMPLE_COUNT = 3


@dataclass(frozen=True)
class VerificationResult(Result):
    """The counts of a run that passed all checks. `ok` is always true, because a failed check raises an error."""

    clustering: str
    run_id: int
    compounds: int
    clusters: int
    subclusters: int
    ok: bool = True

    def __str__(self) -> str:
        return (
            f"{self.clustering}, run {self.run_id}: all checks pass for {format_count(self.compounds, 'compound')} in "
            f"{format_count(self.clusters, 'cluster')} and {format_count(self.subclusters, 'subcluster')}."
        )


def verify_clustering(
    store: Store,
    clustering: str,
    *,
    run: int | None = None,
    threads: int | None = None,
    memory: str | int | None = None,
) -> VerificationResult:
    """Check `run` (default: the current run) of `clustering`, using at most `threads` and `memory`.

    Raise `VerificationError`, which lists the violated invariants with example compounds or clusters.
    """
    memory_limit = parse_memory_size(memory)
    thread_count = check_thread_count(threads)
    run_id = None if run is None else check_integer("run", run, 0)
    with store.open_transaction(read_only=True, snapshot=True) as session, limit_threads(thread_count):
        stored_run = get_clustering(session, clustering, run_id)
        fingerprint_budget = get_fingerprint_budget(
            memory_limit, stored_run.definition, stored_run.compounds, stored_member_count=stored_run.compounds
        )
        state = read_clustering_state(session, stored_run)
        if violations := _RunVerifier(session, stored_run, state, fingerprint_budget).run_checks():
            raise VerificationError(
                f"Run {stored_run.run_id} of {clustering} fails verification: {'; '.join(violations)}. "
                f"Restore a backup, or repair it with `molclustdb cluster {shlex.quote(clustering)} --rebuild`."
            )
    subcluster_count = int(state.clusters.subcluster_counts.sum())
    return VerificationResult(
        clustering, stored_run.run_id, stored_run.compounds, stored_run.clusters, subcluster_count
    )


@dataclass
class _RunVerifier:
    """The checks of `state`, which holds all rows of `run`. Each appends messages to `violations`."""

    session: Session
    run: Clustering
    state: ClusteringState
    fingerprint_budget: int
    violations: list[str] = field(default_factory=list)

    def run_checks(self) -> list[str]:
        """Return the violations of the first check that fails. Each check assumes that the earlier ones passed."""
        for check in (self._check_selection, self._check_references, self._check_counts, self._check_fingerprints):
            check()
            if self.violations:
                break
        return self.violations

    def _check_selection(self) -> None:
        """Check that the members are exactly the compounds that the run selected."""
        member_keys = self.state.members.keys
        library_keys, _ = read_key_changes_between(self.session, {}, self.run.marks)
        unselected_keys = member_keys[find_sorted_indices(library_keys, member_keys) < 0]
        self._report_compounds("that the run did not select", unselected_keys)
        self._report_compounds("in two clusters", member_keys[1:][member_keys[1:] == member_keys[:-1]])
        if self.run.definition.where is None and self.run.definition.substructure_query is None:
            missing_keys = library_keys[find_sorted_indices(member_keys, library_keys) < 0]
            self._report_compounds("missing from the members", missing_keys)
        elif len(member_keys) != self.run.compounds or compute_key_checksum(member_keys) != self.run.checksum:
            # Properties may have changed since the run, so evaluating `where` again could select other compounds.
            self.violations.append(
                f"its {len(member_keys):,} members are not the {self.run.compounds:,} that it selected"
            )

    def _check_references(self) -> None:
        """Check that cluster ids, centre keys and medoid keys refer to consistent rows."""
        members, clusters = self.state
        has_no_cluster = clusters.find_indices(members.cluster_ids) < 0
        self._report_compounds("in a cluster that does not exist", members.keys[has_no_cluster])

        centre_indices = members.find_indices(members.centre_keys)
        has_valid_centre = (centre_indices >= 0) & (members.centre_keys[centre_indices] == members.centre_keys)
        self._report_compounds("whose centre is not a centre", members.keys[~has_valid_centre])
        for noun, ids in (("cluster", members.cluster_ids), ("subcluster", members.subcluster_ids)):
            differs_from_centre = has_valid_centre & (ids[centre_indices] != ids)
            self._report_compounds(f"not in the {noun} of their centre", members.keys[differs_from_centre])

        medoid_indices = members.find_indices(clusters.medoid_keys)
        has_valid_medoid = medoid_indices >= 0
        medoid_cluster_ids = members.cluster_ids[medoid_indices[has_valid_medoid]]
        has_valid_medoid[has_valid_medoid] = medoid_cluster_ids == clusters.ids[has_valid_medoid]
        self._report_clusters("whose medoid is not a member", ~has_valid_medoid)

    def _check_counts(self) -> None:
        """Check the stored sizes, subcluster counts and run totals against the rows."""
        members, clusters = self.state
        labels = clusters.find_indices(members.cluster_ids)
        self._report_clusters("with a wrong size", np.bincount(labels, minlength=len(clusters)) != clusters.sizes)

        is_centre = members.keys == members.centre_keys
        subcluster_counts = np.bincount(labels[is_centre], minlength=len(clusters))
        self._report_clusters("with a wrong number of subclusters", subcluster_counts != clusters.subcluster_counts)
        subcluster_ids, centre_counts = np.unique(members.subcluster_ids[is_centre], return_counts=True)
        self._report_ids("subcluster", "with several centres", subcluster_ids[centre_counts > 1])

        totals = len(members), len(clusters), np.count_nonzero(clusters.sizes == 1)
        if totals != (self.run.compounds, self.run.clusters, self.run.singletons):
            self.violations.append("its counts in molclust.runs are not those of its rows")

    def _check_fingerprints(self) -> None:
        """Recompute the similarities, medoids, iSIM values and centroids, and check them against the rows."""
        members, clusters = self.state
        definition = self.run.definition
        centre_indices = members.find_indices(members.centre_keys)
        partition = StoredPartition(
            clusters.find_indices(members.cluster_ids),
            centre_indices,
            members.find_indices(clusters.medoid_keys),
            clusters.isims,
            clusters.centroids,
            self.run.similarity,
        )
        empty_keys = fetch_members_repaired_since(self.session, self.run)
        with open_fingerprint_source(
            self.session, self.run.recipe_id, definition.fingerprint, members.keys, self.fingerprint_budget, empty_keys
        ) as source:
            clusterer = Clusterer(source, definition.method)
            separated_rows = find_separated_duplicates(clusterer, centre_indices)
            if len(separated_rows):
                self._report_compounds("separated from an identical fingerprint", members.keys[separated_rows])
                return
            violations = find_violations(clusterer, partition)
        distant_rows = violations.rows_outside_cutoff
        if definition.method.attach_singletons:  # an attached singleton may be outside the cutoff
            distant_rows = distant_rows[~members.is_false_singleton[distant_rows]]
        self._report_compounds("too far from their centre", members.keys[distant_rows])
        self._report_clusters(f"below the threshold of {self.run.similarity}", violations.clusters_below_threshold)
        self._report_clusters("whose medoid is not the most typical member", violations.wrong_medoids)
        self._report_clusters("with a wrong iSIM", violations.wrong_isims)
        self._report_clusters("with a wrong centroid", violations.wrong_centroids)

    def _report_clusters(self, description: str, selector: NDArray[np.bool_] | Int64Array) -> None:
        """Report the clusters that `selector`, a mask or indices into `state.clusters`, selects."""
        self._report_ids("cluster", description, self.state.clusters.ids[selector])

    def _report_ids(self, noun: str, description: str, ids: Int64Array) -> None:
        if len(ids):
            self._add_violation(noun, description, len(ids), ids[:MAX_EXAMPLE_COUNT].tolist())

    def _report_compounds(self, description: str, keys: Int64Array) -> None:
        if len(keys):
            examples = fetch_compound_labels(self.session, keys[:MAX_EXAMPLE_COUNT])
            self._add_violation("compound", description, len(keys), examples)

    def _add_violation(self, noun: str, description: str, violation_count: int, examples: Sequence[object]) -> None:
        if violation_count > MAX_EXAMPLE_COUNT:
            examples = [*examples, "..."]
        self.violations.append(f"{format_count(violation_count, noun)} {description} ({', '.join(map(str, examples))})")
