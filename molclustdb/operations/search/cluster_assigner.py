"""Assigning query fingerprints to the clusters of one published run, by the rules of an incremental update."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from molclustdb.algorithms.bits import Cutoff, mark_run_starts, to_fingerprint_rows
from molclustdb.algorithms.clustering.assignment import (
    check_cluster_acceptance,
    find_nearest_centres,
    select_representative_rows,
)
from molclustdb.algorithms.clustering.jarvis_patrick import find_jarvis_patrick_links
from molclustdb.algorithms.clustering.leiden import LeidenOptions, choose_clusters
from molclustdb.algorithms.clustering.methods import build_merge_criterion, get_centre_cutoff
from molclustdb.algorithms.search.hits import SearchHits
from molclustdb.algorithms.search.index import SimilarityIndex
from molclustdb.db.queries.clusterings import Clustering
from molclustdb.db.queries.fingerprints import read_fingerprints
from molclustdb.db.queries.members import ClusterArrays, MemberArrays, find_sorted_indices, read_clusters, read_members
from molclustdb.db.session import Session
from molclustdb.db.store import Store
from molclustdb.kernels.greedy import UNASSIGNED
from molclustdb.kernels.rows import Array, FingerprintRows, FloatArray, IntArray
from molclustdb.kernels.search import NO_MATCH
from molclustdb.operations.clustering.fingerprint_loader import load_fingerprint_rows
from molclustdb.operations.search.fingerprint_index import FingerprintIndex, StreamedFingerprintIndex

MEMBER_BLOCK_BYTES = 1 << 25
LEIDEN_HIT_COUNT_FACTOR = 4


class ClusterAssignments(NamedTuple):
    """Arrays of shape (query_count,). A missing id or key is `UNASSIGNED`."""

    cluster_ids: IntArray
    subcluster_ids: IntArray
    nearest_keys: IntArray
    nearest_cluster_ids: IntArray
    similarities: FloatArray  # to the nearest member, or 0


@dataclass(frozen=True)
class ClusterAssigner:
    """Holds the memberships of one run, so that a run published concurrently does not affect the results.

    In all methods, `query_rows` holds every query of the batch, and `query_indices` selects some of them.
    """

    clustering: Clustering
    members: MemberArrays
    clusters: ClusterArrays
    member_index: FingerprintIndex
    centroid_index: SimilarityIndex

    @classmethod
    def from_database(cls, session: Session, clustering: Clustering) -> "ClusterAssigner":
        """Read the members and clusters of `clustering` in `session`'s snapshot. Fingerprints will be streamed."""
        members = read_members(session, clustering)
        clusters = read_clusters(session, clustering)
        if clustering.definition.method.method == "butina":  # ties go to the centre with the lower key
            clusters = clusters[np.argsort(members.centre_keys[members.find_indices(clusters.medoid_keys)])]
        member_index = StreamedFingerprintIndex(clustering.recipe_id, clustering.definition.fingerprint, members.keys)
        centroid_index = SimilarityIndex(to_fingerprint_rows(clusters.centroids))
        return cls(clustering, members, clusters, member_index, centroid_index)

    @property
    def byte_count(self) -> int:
        """The memory that the assigner holds between calls."""
        arrays = [*vars(self.members).values(), *vars(self.clusters).values(), *self.centroid_index.tiles]
        return self.member_index.byte_count + sum(array.nbytes for array in arrays)

    def assign_queries(self, store: Store, queries: Array) -> ClusterAssignments:
        """Assign each of `queries`, uint8 of shape (query_count, byte_count), independently of the others."""
        method = self.clustering.definition.method
        query_rows = to_fingerprint_rows(queries)
        assignments = ClusterAssignments._make([*np.full((4, len(queries)), UNASSIGNED), np.zeros(len(queries))])
        hit_count = (method.neighbours or 1) * (LEIDEN_HIT_COUNT_FACTOR if method.method == "leiden" else 1)
        neighbours = self.member_index.find_hits(store, queries, 0.0, hit_count)

        # A query that shares no bit with any member, such as an empty one, has no hit and stays unassigned.
        is_nearest_hit = mark_run_starts(neighbours.query_indices)
        query_indices = neighbours.query_indices[is_nearest_hit]
        nearest_members = self.members[self.members.find_indices(neighbours.target_keys[is_nearest_hit])]
        assignments.nearest_keys[query_indices] = nearest_members.keys
        assignments.nearest_cluster_ids[query_indices] = nearest_members.cluster_ids
        assignments.similarities[query_indices] = neighbours.similarities[is_nearest_hit]
        if not len(query_indices):
            return assignments
        if method.method == "butina":
            self._assign_butina_clusters(query_rows, query_indices, assignments)
            return assignments

        if method.method == "jarvis-patrick":
            self._assign_jarvis_patrick_clusters(store, neighbours, assignments)
        elif method.method == "leiden":
            assignments.cluster_ids[:] = self._find_leiden_clusters(store, queries, neighbours, hit_count)
        else:
            threshold = self.clustering.similarity or 0.0
            _, cluster_ids = self._find_nearest_clusters(self.centroid_index, query_rows[query_indices], threshold)
            assignments.cluster_ids[query_indices] = cluster_ids

        # A duplicate of a member's fingerprint bypasses the merge criterion, and takes that member's ids.
        is_duplicate = (assignments.similarities[query_indices] == 1) & method.deduplicates_fingerprints
        duplicate_indices = query_indices[is_duplicate]
        assignments.cluster_ids[duplicate_indices] = UNASSIGNED
        self._refine_assignments(store, query_rows, assignments)
        assignments.cluster_ids[duplicate_indices] = nearest_members.cluster_ids[is_duplicate]
        assignments.subcluster_ids[duplicate_indices] = nearest_members.subcluster_ids[is_duplicate]
        return assignments

    def _find_nearest_clusters(
        self, centroid_index: SimilarityIndex, rows: FingerprintRows, min_similarity: float
    ) -> tuple[FloatArray, IntArray]:
        """Return each row's similarity to its nearest centroid, and that cluster's id or `UNASSIGNED`."""
        similarities, cluster_indices = centroid_index.find_nearest(rows, min_similarity=min_similarity)
        cluster_ids = self.clusters.ids.take(cluster_indices, mode="clip")
        return similarities.ravel(), np.where(cluster_indices == NO_MATCH, UNASSIGNED, cluster_ids).ravel()

    def _assign_butina_clusters(
        self, query_rows: FingerprintRows, query_indices: IntArray, assignments: ClusterAssignments
    ) -> None:
        """Assign queries to the nearest centre within the cutoff, and attach false singletons if that is enabled."""
        method = self.clustering.definition.method
        cutoff = get_centre_cutoff(method)
        assert cutoff
        rows = query_rows[query_indices]
        centre_similarities, cluster_ids = self._find_nearest_clusters(self.centroid_index, rows, cutoff.lower_bound)
        cluster_ids[~cutoff.is_satisfied_by(centre_similarities)] = UNASSIGNED
        has_neighbour = cutoff.is_satisfied_by(assignments.similarities[query_indices])
        is_false_singleton = (cluster_ids == UNASSIGNED) & has_neighbour
        if method.attach_singletons and is_false_singleton.any():
            non_singleton_indices = np.flatnonzero(self.clusters.sizes > 1)
            if len(non_singleton_indices):
                centre_index = SimilarityIndex(to_fingerprint_rows(self.clusters.centroids), non_singleton_indices)
                _, attached_ids = self._find_nearest_clusters(centre_index, rows[is_false_singleton], 0.0)
                cluster_ids[is_false_singleton] = attached_ids
        assignments.cluster_ids[query_indices] = cluster_ids
        self._assign_only_subcluster(query_indices[cluster_ids != UNASSIGNED], assignments)

    def _assign_jarvis_patrick_clusters(
        self, store: Store, query_neighbours: SearchHits, assignments: ClusterAssignments
    ) -> None:
        """Assign each query to the cluster of the nearest member that it would link to."""
        definition = self.clustering.definition
        method = definition.method
        assert method.neighbours is not None and method.shared is not None
        neighbour_keys = np.unique(query_neighbours.target_keys)
        with store.open_autocommit_session() as session:
            neighbour_fingerprints = read_fingerprints(
                session, self.clustering.recipe_id, definition.fingerprint.byte_count, neighbour_keys
            )
        # One more neighbour is requested, because each member finds itself.
        member_neighbours = self.member_index.find_hits(store, neighbour_fingerprints, 0.0, method.neighbours + 1)
        query_count = len(assignments.cluster_ids)
        linked_keys = find_jarvis_patrick_links(
            query_neighbours, member_neighbours, neighbour_keys, query_count, method.neighbours, method.shared
        )
        is_linked = linked_keys != UNASSIGNED
        assignments.cluster_ids[is_linked] = self.members.cluster_ids[self.members.find_indices(linked_keys[is_linked])]

    def _find_leiden_clusters(self, store: Store, queries: Array, hits: SearchHits, hit_count: int) -> IntArray:
        """Return the id of the cluster that each of `queries` would join, or `UNASSIGNED`.

        `hits` has the `hit_count` nearest members of each query. Duplicates and ties can make that too few to contain
        its nearest distinct fingerprints, and such a query is searched again.
        """
        definition = self.clustering.definition
        options = LeidenOptions.from_method(definition.method)
        keys = np.unique(hits.target_keys[hits.similarities >= options.min_similarity])
        if not len(keys):
            return np.full(len(queries), UNASSIGNED)
        with store.open_autocommit_session() as session:
            rows = load_fingerprint_rows(session, self.clustering.recipe_id, definition.fingerprint, keys)
        distinct_indices = select_representative_rows(rows, should_deduplicate=True)
        labels = self.clusters.find_indices(self.members.cluster_ids[self.members.find_indices(keys[distinct_indices])])
        labels, min_linked_similarities = choose_clusters(
            rows[distinct_indices], labels, self.clusters.sizes, to_fingerprint_rows(queries), options
        )
        cluster_ids = np.where(labels == UNASSIGNED, UNASSIGNED, self.clusters.ids[labels])

        hit_counts = np.bincount(hits.query_indices, minlength=len(queries))
        last_similarities = hits.similarities[np.cumsum(hit_counts) - 1]
        is_incomplete = (hit_counts == hit_count) & (last_similarities >= min_linked_similarities)
        if is_incomplete.any():
            queries, hit_count = queries[is_incomplete], hit_count * LEIDEN_HIT_COUNT_FACTOR
            hits = self.member_index.find_hits(store, queries, options.min_similarity, hit_count)
            cluster_ids[is_incomplete] = self._find_leiden_clusters(store, queries, hits, hit_count)
        return cluster_ids

    def _refine_assignments(self, store: Store, query_rows: FingerprintRows, assignments: ClusterAssignments) -> None:
        """Unassign the queries that fail BitBIRCH's merge criterion, and assign the others to subclusters.

        The members of the candidate clusters are read in blocks of about `MEMBER_BLOCK_BYTES`.
        """
        definition = self.clustering.definition
        method = definition.method
        refine_cutoff = get_centre_cutoff(method)
        candidate_ids = np.unique(assignments.cluster_ids[assignments.cluster_ids != UNASSIGNED])
        rows_per_block = MEMBER_BLOCK_BYTES // (query_rows.itemsize * query_rows.shape[1])
        block_numbers = np.cumsum(self.clusters.sizes[self.clusters.find_indices(candidate_ids)]) // rows_per_block
        for block_ids in np.split(candidate_ids, np.flatnonzero(mark_run_starts(block_numbers)))[1:]:
            members = self.members[np.flatnonzero(_is_in_sorted(self.members.cluster_ids, block_ids))]
            with store.open_autocommit_session() as session:
                member_rows = load_fingerprint_rows(
                    session, self.clustering.recipe_id, definition.fingerprint, members.keys
                )
            query_indices = np.flatnonzero(_is_in_sorted(assignments.cluster_ids, block_ids))
            if method.method == "bitbirch":
                representative_indices = select_representative_rows(member_rows, method.deduplicates_fingerprints)
                is_accepted = check_cluster_acceptance(
                    member_rows[representative_indices],
                    find_sorted_indices(block_ids, members.cluster_ids[representative_indices]),
                    query_rows[query_indices],
                    find_sorted_indices(block_ids, assignments.cluster_ids[query_indices]),
                    build_merge_criterion(method, self.clustering.similarity),
                )
                assignments.cluster_ids[query_indices[~is_accepted]] = UNASSIGNED
                query_indices = query_indices[is_accepted]
            if refine_cutoff is None:
                self._assign_only_subcluster(query_indices, assignments)
            elif len(query_indices):
                assignments.subcluster_ids[query_indices] = self._find_subclusters(
                    members,
                    member_rows,
                    query_rows[query_indices],
                    assignments.cluster_ids[query_indices],
                    refine_cutoff,
                )

    def _assign_only_subcluster(self, query_indices: IntArray, assignments: ClusterAssignments) -> None:
        """Assign queries to the single subcluster of their unrefined cluster, which is that of its medoid."""
        id_order = np.argsort(self.clusters.ids, kind="stable")
        sorted_indices = find_sorted_indices(self.clusters.ids[id_order], assignments.cluster_ids[query_indices])
        medoid_keys = self.clusters.medoid_keys[id_order[sorted_indices]]
        assignments.subcluster_ids[query_indices] = self.members.subcluster_ids[self.members.find_indices(medoid_keys)]

    def _find_subclusters(
        self,
        members: MemberArrays,
        member_rows: FingerprintRows,
        rows: FingerprintRows,
        cluster_ids: IntArray,
        refine_cutoff: Cutoff,
    ) -> IntArray:
        """Return the subcluster id of each of `rows` in its cluster, or `UNASSIGNED` if no centre is within the cutoff.

        `members` and `member_rows` hold all members of the clusters in `cluster_ids`, which has one entry per row.
        """
        should_deduplicate = self.clustering.definition.method.deduplicates_fingerprints
        centre_indices = np.flatnonzero(members.keys == members.centre_keys)
        centre_indices = centre_indices[select_representative_rows(member_rows[centre_indices], should_deduplicate)]
        distinct_ids, centre_labels = np.unique(members.cluster_ids[centre_indices], return_inverse=True)
        row_labels = find_sorted_indices(distinct_ids, cluster_ids)
        nearest_centres = find_nearest_centres(
            member_rows[centre_indices], centre_labels, rows, row_labels, refine_cutoff
        )
        subcluster_ids = members.subcluster_ids[centre_indices[nearest_centres]]
        return np.where(nearest_centres == UNASSIGNED, UNASSIGNED, subcluster_ids)


def _is_in_sorted(values: IntArray, sorted_values: IntArray) -> Array:
    """Return `np.isin(values, sorted_values)`. This is faster when `sorted_values` span a narrow range."""
    mask = (values >= sorted_values[0]) & (values <= sorted_values[-1])
    mask[mask] = find_sorted_indices(sorted_values, values[mask]) >= 0
    return mask
