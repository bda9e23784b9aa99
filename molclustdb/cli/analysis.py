"""The commands that describe a clustering or help to choose its threshold."""

import re
from typing import Annotated

import typer
from typer import Argument, Option

from molclustdb.cli.options import (
    AsDrawnOption,
    BitsOption,
    ClusteringArgument,
    DatabaseOption,
    FingerprintOption,
    JsonOption,
    OverwriteOption,
    ThreadsOption,
    WhereOption,
    open_store,
)
from molclustdb.cli.output import print_result

commands = typer.Typer()


@commands.command("report")
def handle_report_command(
    clustering: ClusteringArgument,
    out: Annotated[
        str | None, Option(metavar="FILE.html", help="The HTML file to write. Default: CLUSTERING_report.html.")
    ] = None,
    overwrite: OverwriteOption = False,
    active: Annotated[
        str | None, Option(metavar="CONDITION", help="Lead with the series that are enriched in such compounds.")
    ] = None,
    property: Annotated[str | None, Option(metavar="P", help="Show this property by cluster.")] = None,
    best: Annotated[
        str | None,
        Option(
            metavar="high|low|VALUE", help="Which values rank a cluster first. Default: low for names such as IC50."
        ),
    ] = None,
    structures: Annotated[int, Option(metavar="N", help="The number of compounds to draw.")] = 2000,
    threads: ThreadsOption = None,
    target: DatabaseOption = None,
    as_json: JsonOption = False,
) -> None:
    """Write an HTML report on a clustering."""
    from molclustdb.operations.analysis.report import write_report

    if out is None:
        out = re.sub(r"[^\w-]", "_", clustering) + "_report.html"
    result = write_report(
        open_store(target),
        clustering,
        out=out,
        overwrite=overwrite,
        active=active,
        property=property,
        best=best,
        structures=structures,
        threads=threads,
    )
    print_result(result, as_json)


@commands.command("triage")
def handle_triage_command(
    clustering: ClusteringArgument,
    active: Annotated[
        str, Option(metavar="CONDITION", help="What makes a compound active, such as 'inhibition > 50'.")
    ],
    where: WhereOption = None,
    name: Annotated[
        str | None, Option("--name", metavar="NAME", help="The name in molclust.enrichment. Default: default.")
    ] = None,
    out: Annotated[
        str | None, Option(metavar="FILE", help="Also write the rows to a file, such as .csv, .xlsx or .sdf.")
    ] = None,
    overwrite: OverwriteOption = False,
    target: DatabaseOption = None,
    as_json: JsonOption = False,
) -> None:
    """Rank the clusters by their enrichment in active compounds."""
    from molclustdb.operations.analysis.triage import triage_clusters

    result = triage_clusters(
        open_store(target), clustering, active=active, where=where, name=name, out=out, overwrite=overwrite
    )
    print_result(result, as_json)


@commands.command("tune")
def handle_tune_command(
    library: Annotated[list[str], Argument(metavar="LIBRARY...")],
    out: Annotated[str | None, Option(metavar="FILE.html", help="Write the plots to this page.")] = None,
    overwrite: OverwriteOption = False,
    where: WhereOption = None,
    fingerprint: FingerprintOption = None,
    bits: BitsOption = None,
    as_drawn: AsDrawnOption = None,
    method: Annotated[str, Option(metavar="M", help="bitbirch, butina or leiden.")] = "bitbirch",
    sigmas: Annotated[
        str | None, Option(metavar="X,X", help="The thresholds, in σ above iSIM. Default: 2 to 5.")
    ] = None,
    similarity: Annotated[str | None, Option(metavar="S,S", help="The thresholds, as similarities.")] = None,
    distance: Annotated[str | None, Option(metavar="D,D", help="The Butina thresholds, as distances.")] = None,
    branching_factor: Annotated[
        str | None, Option(metavar="N,N", help="The branching factors of the classic tree to try.")
    ] = None,
    recluster: Annotated[str | None, Option(metavar="N,N", help="The numbers of reclustering rounds to try.")] = None,
    neighbours: Annotated[str | None, Option(metavar="K,K", help="The numbers of Leiden neighbours to try.")] = None,
    resolution: Annotated[str | None, Option(metavar="R,R", help="The Leiden resolutions to try.")] = None,
    sample: Annotated[
        str | None,
        Option(metavar="N|all", help="The maximum sample size. Default: 250000, or 50000 for Butina and Leiden."),
    ] = None,
    threads: ThreadsOption = None,
    target: DatabaseOption = None,
    as_json: JsonOption = False,
) -> None:
    """Try several thresholds and recommend one. No clustering is stored."""
    from molclustdb.operations.analysis.tune import tune_threshold

    result = tune_threshold(
        open_store(target),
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
    print_result(result, as_json)


@commands.command("chemotypes")
def handle_chemotypes_command(
    clustering: ClusteringArgument,
    top: Annotated[int, Option(metavar="N", help="The number of largest clusters to examine.")] = 20,
    threads: ThreadsOption = None,
    target: DatabaseOption = None,
    as_json: JsonOption = False,
) -> None:
    """Find the scaffolds and common substructures of the largest clusters."""
    from molclustdb.operations.analysis.chemotypes import compute_chemotypes

    print_result(compute_chemotypes(open_store(target), clustering, top=top, threads=threads), as_json)
