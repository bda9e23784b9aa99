"""The `Connection` methods for `operations.clustering`."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Unpack

from molclustdb.config.argument_types import check_argument_types
from molclustdb.config.method_options import MethodOptions, document_method_options
from molclustdb.connection.base import ConnectionBase
from molclustdb.results.table import Table

if TYPE_CHECKING:
    from molclustdb.operations.clustering.history import PruneResult, RunDiff
    from molclustdb.operations.clustering.run_summary import RunSummary
    from molclustdb.operations.clustering.verify import VerificationResult


class ClusteringMethods(ConnectionBase):
    """Methods that build clusterings, verify them and manage their runs."""

    @document_method_options
    @check_argument_types
    def cluster(
        self,
        name: str,
        *,
        library: str | Iterable[str] | None = None,
        where: str | None = None,
        substructure: str | None = None,
        smarts: str | None = None,
        fingerprint: str | None = None,
        bits: int | None = None,
        as_drawn: bool | None = None,
        refresh: bool = False,
        rebuild: bool = False,
        threads: int | None = None,
        memory: str | int | None = None,
        dask: str | None = None,
        wait: bool = True,
        create: bool = True,
        **options: Unpack[MethodOptions],
    ) -> "RunSummary":
        """Build a clustering or, if it exists, add its new compounds and remove the withdrawn ones.

        An omitted setting keeps its stored value, and changing one requires `rebuild=True`.

        Args:
            name: The name of the clustering.
            library: One or more libraries to cluster together. Default: the library called `name`.
            where: A SQL condition on `molclust.compounds` that selects the compounds. "" clears the stored one.
            substructure: Use only the compounds whose parent contains this SMILES. "" clears the stored query.
            smarts: Use only the compounds whose parent matches this SMARTS.
            fingerprint: The kind of fingerprint, such as "ecfp4" or "maccs". Default: that of the library.
            bits: The width of the fingerprint.
            as_drawn: Whether to fingerprint each structure as drawn, instead of its standardised parent.
            refresh: Whether all compounds may move to their nearest cluster.
            rebuild: Whether to cluster all compounds again from the start.
            threads: The number of cores to use. Default: all.
            memory: The memory limit, in bytes or as text such as "4GB". Default: 3/4 of the machine's memory.
            dask: The address of a Dask scheduler that shares the work.
            wait: Whether to wait for another run of this clustering to finish. Otherwise that is an error.
            create: Whether to create the clustering if it does not exist. Otherwise that is an error.
        """
        from molclustdb.operations.clustering.cluster import run_clustering

        return run_clustering(
            self.store,
            name,
            library=library,
            where=where,
            substructure=substructure,
            smarts=smarts,
            fingerprint=fingerprint,
            bits=bits,
            as_drawn=as_drawn,
            refresh=refresh,
            rebuild=rebuild,
            threads=threads,
            memory=memory,
            dask=dask,
            wait=wait,
            create=create,
            **options,
        )

    @check_argument_types
    def rollback(
        self,
        clustering: str,
        run: int,
        *,
        threads: int | None = None,
        memory: str | int | None = None,
        dask: str | None = None,
    ) -> "RunSummary":
        """Publish the clusters and settings of an earlier run as a new run, updated for the current compounds.

        Args:
            clustering: The name of the clustering.
            run: The id of the run to restore.
            threads: The number of cores to use. Default: all.
            memory: The memory limit, in bytes or as text such as "4GB". Default: 3/4 of the machine's memory.
            dask: The address of a Dask scheduler that shares the work.
        """
        from molclustdb.operations.clustering.cluster import rollback_clustering

        return rollback_clustering(self.store, clustering, run, threads=threads, memory=memory, dask=dask)

    @check_argument_types
    def verify(
        self, clustering: str, *, run: int | None = None, threads: int | None = None, memory: str | int | None = None
    ) -> "VerificationResult":
        """Check the invariants of a run against its stored rows, and raise `VerificationError` if one is violated.

        Args:
            clustering: The name of the clustering.
            run: The id of the run to check. Default: the current run.
            threads: The number of cores to use. Default: all.
            memory: The memory limit, in bytes or as text such as "4GB". Default: 3/4 of the machine's memory.
        """
        from molclustdb.operations.clustering.verify import verify_clustering

        return verify_clustering(self.store, clustering, run=run, threads=threads, memory=memory)

    @check_argument_types
    def runs(self, clustering: str) -> Table:
        """Return the runs of a clustering, oldest first. The view `molclust.runs` also has their settings.

        Args:
            clustering: The name of the clustering.
        """
        from molclustdb.operations.clustering.history import list_runs

        return list_runs(self.store, clustering)

    @check_argument_types
    def diff(self, clustering: str, from_run: int, to_run: int) -> "RunDiff":
        """Compare the compounds and clusters of two runs. A replaced structure counts as removed and added.

        Args:
            clustering: The name of the clustering.
            from_run: The id of the run to compare from.
            to_run: The id of the run to compare to.
        """
        from molclustdb.operations.clustering.history import diff_runs

        return diff_runs(self.store, clustering, from_run, to_run)

    @check_argument_types
    def prune(self, clustering: str, *, keep: int) -> "PruneResult":
        """Delete the memberships of old runs. Their counts and lineage remain, as do picks and splits.

        Args:
            clustering: The name of the clustering.
            keep: The number of most recent published runs to keep.
        """
        from molclustdb.operations.clustering.history import prune_runs

        return prune_runs(self.store, clustering, keep=keep)
