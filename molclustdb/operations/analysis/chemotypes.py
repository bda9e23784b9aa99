"""The `chemotypes` operation: the Murcko scaffolds and the common substructure of the largest clusters."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain, islice
from typing import Self

from molclustdb.chem.process_pool import ProcessPool
from molclustdb.config.validation import check_integer, check_thread_count
from molclustdb.db.queries.chemotypes import (
    Chemotype,
    can_store_chemotypes,
    fetch_chemotypes,
    fetch_largest_cluster_sizes,
    fetch_member_samples,
    upsert_chemotypes,
)
from molclustdb.db.queries.clusterings import Clustering, get_clustering
from molclustdb.db.session import Session
from molclustdb.db.store import Store
from molclustdb.errors import InputError
from molclustdb.progress import log_note, track_progress
from molclustdb.report.contents import FEATURED_CLUSTER_COUNT
from molclustdb.results.table import Table

SUBSTRUCTURE_TASK = "molclustdb.chem.common_substructure:find_common_substructure"
SCAFFOLD_TASK = "molclustdb.chem.scaffolds:compute_scaffold_and_match"
SUBSTRUCTURE_SAMPLE_SIZE = 40
STRUCTURES_PER_TASK = 250
CLUSTERS_PER_BATCH = 200

SubstructureResult = tuple[str | None, int, bool]  # the SMARTS, its atom count, and whether the search timed out


def compute_chemotypes(
    store: Store, clustering: str, *, top: int = FEATURED_CLUSTER_COUNT, threads: int | None = None
) -> Table:
    """Count the Murcko scaffolds of all members of the `top` largest clusters, and find their common substructures.

    Singletons are skipped. The results stay in the view `chemotypes` until a cluster's members change.
    """
    top = check_integer("top", top, 1, 10**12)
    threads = check_thread_count(threads)
    rows, batches = [], []
    with store.open_transaction(read_only=True, snapshot=True) as session, ProcessPool(threads) as pool:
        stored_clustering = get_clustering(session, clustering)
        if stored_clustering.definition.fingerprint.is_imported:
            raise InputError(f"{clustering} was made from an FPS file. Import the structures to get scaffolds.")
        cluster_sizes = fetch_largest_cluster_sizes(session, stored_clustering.clustering_id, top)
        with track_progress("Finding scaffolds", len(cluster_sizes)) as advance:
            for start in range(0, len(cluster_sizes), CLUSTERS_PER_BATCH):
                sizes_by_id = dict(cluster_sizes[start : start + CLUSTERS_PER_BATCH])
                batch = ChemotypeBatch.from_database(session, stored_clustering, list(sizes_by_id))
                chemotypes = batch.compute_missing(pool)
                batches.append(batch)
                rows += [
                    (cluster_id, size, *chemotypes[cluster_id])
                    for cluster_id, size in sizes_by_id.items()
                    if cluster_id in chemotypes
                ]
                advance(len(sizes_by_id))
    if not all(batch.store_computed(store) for batch in batches):
        log_note("This connection has no write access, so the view `chemotypes` was not updated.")
    return Table(["cluster_id", "size", *Chemotype._fields], rows)


@dataclass
class ChemotypeBatch:
    """The chemotypes of a set of clusters. The dicts are keyed by cluster id.

    Reading, computing and storing are separate steps, so that the slow computation needs no connection.
    """

    clustering_id: int
    chemotypes: dict[int, Chemotype]
    pending_smiles: dict[int, list[str]]  # the shuffled members of the clusters that are still to be computed
    checksums: dict[int, int]  # of the clusters that had no usable stored chemotype

    @classmethod
    def from_database(
        cls, session: Session, clustering: Clustering, cluster_ids: Sequence[int], sample_size: int | None = None
    ) -> Self:
        """Read the stored chemotypes of `cluster_ids`, and up to `sample_size` members of each cluster without one."""
        chemotypes = fetch_chemotypes(session, clustering.name, cluster_ids, sample_size)
        missing_ids = [cluster_id for cluster_id in cluster_ids if cluster_id not in chemotypes]
        samples = fetch_member_samples(session, clustering.clustering_id, missing_ids, sample_size)
        return cls(
            clustering.clustering_id,
            chemotypes,
            pending_smiles={sample.cluster_id: sample.smiles for sample in samples if sample.smiles},
            checksums={sample.cluster_id: sample.checksum for sample in samples},
        )

    def compute_missing(self, pool: ProcessPool) -> dict[int, Chemotype]:
        """Compute the chemotypes of the pending clusters in `pool`, and return all chemotypes of the batch."""
        substructures = self._find_substructures(pool)
        requests = [
            (smiles, substructures[cluster_id][0])
            for cluster_id, sample in self.pending_smiles.items()
            for smiles in sample
        ]
        tasks = (
            (None, requests[start : start + STRUCTURES_PER_TASK])
            for start in range(0, len(requests), STRUCTURES_PER_TASK)
        )
        results = chain.from_iterable(task_results for _, (task_results, _) in pool.map_batches(SCAFFOLD_TASK, tasks))
        for cluster_id, sample in self.pending_smiles.items():
            if member_results := list(filter(None, islice(results, len(sample)))):
                self.chemotypes[cluster_id] = _build_chemotype(member_results, substructures[cluster_id])
        self.pending_smiles = {}
        return self.chemotypes

    def store_computed(self, store: Store) -> bool:
        """Store the newly computed chemotypes. Return False if there are any and the connection cannot write."""
        rows = [
            (cluster_id, self.checksums[cluster_id], self.chemotypes[cluster_id])
            for cluster_id in sorted(self.checksums.keys() & self.chemotypes.keys())
        ]
        if not rows:
            return True
        with store.open_transaction() as session:
            if not can_store_chemotypes(session):
                return False
            upsert_chemotypes(session, self.clustering_id, rows)
        return True

    def _find_substructures(self, pool: ProcessPool) -> dict[int, SubstructureResult]:
        tasks = (
            (cluster_id, [sample[:SUBSTRUCTURE_SAMPLE_SIZE]]) for cluster_id, sample in self.pending_smiles.items()
        )
        # The result is None if RDKit hung or crashed, which is reported as a timeout.
        return {
            cluster_id: result or (None, 0, True)
            for cluster_id, ((result,), _) in pool.map_batches(SUBSTRUCTURE_TASK, tasks)
        }


def _build_chemotype(member_results: Sequence[tuple[str, bool]], substructure: SubstructureResult) -> Chemotype:
    """Aggregate `member_results`, which holds each member's scaffold and whether it matches `substructure`."""
    smarts, atom_count, timed_out = substructure
    scaffold_counts = Counter(scaffold for scaffold, _ in member_results)
    top_scaffold = min(scaffold_counts, key=lambda scaffold: (-scaffold_counts[scaffold], scaffold))
    return Chemotype(
        examined=len(member_results),
        scaffolds=len(scaffold_counts),
        top_scaffold=top_scaffold or None,
        top_scaffold_members=scaffold_counts[top_scaffold],
        substructure=smarts,
        substructure_atoms=atom_count,
        substructure_members=sum(is_match for _, is_match in member_results),
        timed_out=timed_out,
    )
