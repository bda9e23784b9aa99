"""The `Connection` methods for `operations.analysis`."""

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from molclustdb.config.argument_types import check_argument_types
from molclustdb.connection.base import ConnectionBase
from molclustdb.results.table import Table

if TYPE_CHECKING:
    from molclustdb.operations.analysis.report import Report
    from molclustdb.operations.analysis.triage import TriageResult
    from molclustdb.operations.analysis.tune import Tuning

# One number, several numbers, or numbers separated by commas.
SweepValues = str | float | Iterable[float] | None


class AnalysisMethods(ConnectionBase):
    """Methods that describe a clustering or help to choose its threshold."""

    @check_argument_types
    def report(
        self,
        clustering: str,
        *,
        out: str | Path,
        overwrite: bool = False,
        active: str | None = None,
        property: str | None = None,
        best: str | None = None,
        structures: int = 2_000,
        threads: int | None = None,
    ) -> "Report":
        """Write a self-contained HTML report with the statistics, plots and structures of a clustering.

        Args:
            clustering: The name of the clustering.
            out: The HTML file to write.
            overwrite: Whether `out` may replace an imported or read-only file.
            active: A condition such as "pIC50 > 7". The report leads with the series that are enriched in the
                compounds that meet it.
            property: A property to summarise, and to rank the clusters by. A 0/1 or true/false property is ranked by
                enrichment.
            best: For a numeric property, "high" or "low"; the default is "low" for names such as IC50 and Ki. For any
                other, the value whose frequency ranks the clusters, such as "Active".
            structures: The approximate number of compounds to draw. The others are listed as SMILES.
            threads: The number of cores to use. Default: all.
        """
        from molclustdb.operations.analysis.report import write_report

        return write_report(
            self.store,
            clustering,
            out=out,
            overwrite=overwrite,
            active=active,
            property=property,
            best=best,
            structures=structures,
            threads=threads,
        )

    @check_argument_types
    def triage_clusters(
        self,
        clustering: str,
        *,
        active: str,
        where: str | None = None,
        name: str | None = None,
        out: str | Path | None = None,
        overwrite: bool = False,
    ) -> "TriageResult":
        """Rank the clusters by their enrichment in active compounds, and store the rows in `molclust.enrichment`.

        Args:
            clustering: The name of the clustering.
            active: The condition that makes a compound active, such as "pIC50 > 7". It is null for an untested one.
            where: A SQL condition on `molclust.compounds` that limits the compounds that count.
            name: The name to store the rows under, replacing earlier rows of that name. Default: "default".
            out: A .csv, .tsv, .xlsx or .parquet file to write the rows to.
            overwrite: Whether `out` may replace an imported or read-only file.
        """
        from molclustdb.operations.analysis.triage import triage_clusters

        return triage_clusters(
            self.store, clustering, active=active, where=where, name=name, out=out, overwrite=overwrite
        )

    @check_argument_types
    def chemotypes(self, clustering: str, *, top: int = 20, threads: int | None = None) -> Table:
        """Count the Murcko scaffolds of the largest clusters, and find their common substructures.

        The rows remain in `molclust.chemotypes` until the members of a cluster change. Singletons are skipped.

        Args:
            clustering: The name of the clustering.
            top: The number of largest clusters to examine.
            threads: The number of cores to use. Default: all.
        """
        from molclustdb.operations.analysis.chemotypes import compute_chemotypes

        return compute_chemotypes(self.store, clustering, top=top, threads=threads)

    @check_argument_types
    def tune(
        self,
        library: str | Iterable[str],
        *,
        out: str | Path | None = None,
        overwrite: bool = False,
        where: str | None = None,
        fingerprint: str | None = None,
        bits: int | None = None,
        as_drawn: bool | None = None,
        method: str = "bitbirch",
        sigmas: SweepValues = None,
        similarity: SweepValues = None,
        distance: SweepValues = None,
        branching_factor: SweepValues = None,
        recluster: SweepValues = None,
        neighbours: SweepValues = None,
        resolution: SweepValues = None,
        sample: int | str | None = None,
        threads: int | None = None,
    ) -> "Tuning":
        """Cluster a library at several thresholds, and recommend one. No clustering is stored.

        By default seven thresholds around the automatic one are tried. At most one of `sigmas`, `similarity` and
        `distance` lists others.

        Args:
            library: One or more libraries to cluster together.
            out: An HTML file to write the plots to.
            overwrite: Whether `out` may replace an imported or read-only file.
            where: A SQL condition on `molclust.compounds` that selects the compounds.
            fingerprint: The kind of fingerprint, such as "ecfp4" or "maccs". Default: that of the library.
            bits: The width of the fingerprint.
            as_drawn: Whether to fingerprint each structure as drawn, instead of its standardised parent.
            method: "bitbirch", "butina" or "leiden".
            sigmas: The thresholds to try, in standard deviations above iSIM.
            similarity: The thresholds to try, as similarities.
            distance: The Butina thresholds to try, as distances.
            branching_factor: The branching factors of the classic tree to try at each threshold.
            recluster: The numbers of reclustering rounds to try at each threshold.
            neighbours: The lengths of Leiden's neighbour lists to try at each threshold.
            resolution: The Leiden resolutions to try at each threshold.
            sample: The maximum number of compounds to cluster, or "all". Default: 250,000, or 50,000 for Butina
                and Leiden.
            threads: The number of cores to use. Default: all.
        """
        from molclustdb.operations.analysis.tune import tune_threshold

        return tune_threshold(
            self.store,
            library,
            out=out,
            overwrite=overwrite,
            where=where,
            fingerprint=fingerprint,
            bits=bits,
            as_drawn=as_drawn,
            method=method,
            sigmas=sigmas,
            similarity=similarity,
            distance=distance,
            branching_factor=branching_factor,
            recluster=recluster,
            neighbours=neighbours,
            resolution=resolution,
            sample=sample,
            threads=threads,
        )
