"""The `Connection` methods that work on one cluster."""

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from molclustdb.config.argument_types import check_argument_types
from molclustdb.connection.base import ConnectionBase

if TYPE_CHECKING:
    from molclustdb.operations.analysis.annotations import AnnotationResult
    from molclustdb.report.rgroup_table import RGroupTable


class SeriesMethods(ConnectionBase):
    """Methods that tabulate or annotate one cluster."""

    @check_argument_types
    def decompose_cluster(
        self,
        clustering: str,
        cluster_id: int,
        *,
        core: str | None = None,
        property: str | Iterable[str] | None = None,
        out: str | Path | None = None,
        overwrite: bool = False,
        threads: int | None = None,
    ) -> "RGroupTable":
        """Return the R-groups of a cluster's members on their common core. A notebook draws the table.

        Args:
            clustering: The name of the clustering.
            cluster_id: The id of the cluster.
            core: A SMARTS, in which `[*:1]` marks R1. Default: the cluster's common substructure.
            property: One or more properties or computed columns to show. The first orders the rows. Default: all
                properties, in the column `properties`.
            out: An HTML file to draw the table in, or a file in an export format.
            overwrite: Whether `out` may replace an imported or read-only file.
            threads: The number of cores to use. Default: all.
        """
        from molclustdb.operations.analysis.rgroups import decompose_cluster

        return decompose_cluster(
            self.store,
            clustering,
            cluster_id,
            core=core,
            property=property,
            out=out,
            overwrite=overwrite,
            threads=threads,
        )

    @check_argument_types
    def annotate_cluster(
        self, clustering: str, cluster_id: int, *, name: str | None = None, note: str | None = None
    ) -> "AnnotationResult":
        """Give a cluster a name or a note, which follows it through later runs.

        Args:
            clustering: The name of the clustering.
            cluster_id: The id of the cluster.
            name: One line of up to 200 characters. None leaves the name unchanged, and empty text clears it.
            note: Up to 10,000 characters. None leaves the note unchanged, and empty text clears it.
        """
        from molclustdb.operations.analysis.annotations import annotate_cluster

        return annotate_cluster(self.store, clustering, cluster_id, name=name, note=note)
