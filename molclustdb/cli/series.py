"""The commands that work on one cluster."""

from typing import Annotated

import typer
from typer import Argument, Option

from molclustdb.cli.options import (
    ClusteringArgument,
    DatabaseOption,
    JsonOption,
    OverwriteOption,
    ThreadsOption,
    open_store,
)
from molclustdb.cli.output import print_result

commands = typer.Typer()

ClusterIdArgument = Annotated[int, Argument(metavar="CLUSTER_ID")]


@commands.command("decompose")
def handle_decompose_command(
    clustering: ClusteringArgument,
    cluster_id: ClusterIdArgument,
    core: Annotated[
        str | None, Option(metavar="SMARTS", help="The core. Default: the cluster's common substructure.")
    ] = None,
    property: Annotated[
        list[str] | None, Option(metavar="P", help="A property or computed column to show and sort by. Repeatable.")
    ] = None,
    out: Annotated[
        str | None, Option(metavar="FILE", help="Draw the table in an .html file, or write it in an export format.")
    ] = None,
    overwrite: OverwriteOption = False,
    threads: ThreadsOption = None,
    target: DatabaseOption = None,
    as_json: JsonOption = False,
) -> None:
    """List the R-groups of a cluster's members on their common core."""
    from molclustdb.operations.analysis.rgroups import decompose_cluster

    table = decompose_cluster(
        open_store(target),
        clustering,
        cluster_id,
        core=core,
        property=property,
        out=out,
        overwrite=overwrite,
        threads=threads,
    )
    print_result(table if as_json or out is None else f"{table.summary} Wrote {out}.", as_json)


@commands.command("annotate")
def handle_annotate_command(
    clustering: ClusteringArgument,
    cluster_id: ClusterIdArgument,
    name: Annotated[str | None, Option(metavar="TEXT", help="The cluster's name. Empty text clears it.")] = None,
    note: Annotated[str | None, Option(metavar="TEXT", help="A note on the cluster. Empty text clears it.")] = None,
    target: DatabaseOption = None,
    as_json: JsonOption = False,
) -> None:
    """Give a cluster a name or a note, which follows it through later runs."""
    from molclustdb.operations.analysis.annotations import annotate_cluster

    print_result(annotate_cluster(open_store(target), clustering, cluster_id, name=name, note=note), as_json)
