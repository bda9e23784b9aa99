"""The commands that build clusterings, verify them and manage their runs."""

from typing import Annotated, Any

import typer
from typer import Argument, Option

from molclustdb.cli.method_options import add_method_options
from molclustdb.cli.options import (
    AsDrawnOption,
    BitsOption,
    ClusteringArgument,
    DaskOption,
    DatabaseOption,
    FingerprintOption,
    JsonOption,
    MemoryOption,
    SmartsOption,
    SubstructureOption,
    ThreadsOption,
    WhereOption,
    open_store,
)
from molclustdb.cli.output import print_result

commands = typer.Typer()

RunArgument = Annotated[int, Argument(metavar="RUN")]


@commands.command("cluster")
@add_method_options
def handle_cluster_command(
    name: Annotated[str, Argument(metavar="NAME")],
    library: Annotated[
        list[str] | None, Option(metavar="L", help="The library to cluster. May be repeated. Default: NAME.")
    ] = None,
    where: WhereOption = None,
    substructure: SubstructureOption = None,
    smarts: SmartsOption = None,
    fingerprint: FingerprintOption = None,
    bits: BitsOption = None,
    as_drawn: AsDrawnOption = None,
    refresh: Annotated[bool, Option("--refresh", help="Let all compounds move to their nearest cluster.")] = False,
    rebuild: Annotated[
        bool, Option("--rebuild", help="Cluster all compounds again. Required to change settings.")
    ] = False,
    threads: ThreadsOption = None,
    memory: MemoryOption = None,
    dask: DaskOption = None,
    target: DatabaseOption = None,
    as_json: JsonOption = False,
    **options: Any,
) -> None:
    """Build a clustering, or update it.

    Omitted options keep their stored values.
    """
    from molclustdb.operations.clustering.cluster import run_clustering

    result = run_clustering(
        open_store(target),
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
        **options,
    )
    print_result(result, as_json)


@commands.command("verify")
def handle_verify_command(
    clustering: ClusteringArgument,
    run: Annotated[int | None, Option(metavar="N", help="An earlier run. Default: the current one.")] = None,
    threads: ThreadsOption = None,
    memory: MemoryOption = None,
    target: DatabaseOption = None,
    as_json: JsonOption = False,
) -> None:
    """Check a clustering's invariants against its stored rows."""
    from molclustdb.operations.clustering.verify import verify_clustering

    result = verify_clustering(open_store(target), clustering, run=run, threads=threads, memory=memory)
    print_result(result, as_json)


@commands.command("runs")
def handle_runs_command(
    clustering: ClusteringArgument, target: DatabaseOption = None, as_json: JsonOption = False
) -> None:
    """List a clustering's runs."""
    from molclustdb.operations.clustering.history import list_runs

    print_result(list_runs(open_store(target), clustering), as_json)


@commands.command("diff")
def handle_diff_command(
    clustering: ClusteringArgument,
    from_run: RunArgument,
    to_run: RunArgument,
    target: DatabaseOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show what changed between two runs."""
    from molclustdb.operations.clustering.history import diff_runs

    print_result(diff_runs(open_store(target), clustering, from_run, to_run), as_json)


@commands.command("rollback")
def handle_rollback_command(
    clustering: ClusteringArgument,
    run: RunArgument,
    threads: ThreadsOption = None,
    memory: MemoryOption = None,
    dask: DaskOption = None,
    target: DatabaseOption = None,
    as_json: JsonOption = False,
) -> None:
    """Restore the clusters and settings of an earlier run.

    The new run is updated for the compounds that were added or withdrawn since.
    """
    from molclustdb.operations.clustering.cluster import rollback_clustering

    result = rollback_clustering(open_store(target), clustering, run, threads=threads, memory=memory, dask=dask)
    print_result(result, as_json)


@commands.command("prune")
def handle_prune_command(
    clustering: ClusteringArgument,
    keep: Annotated[int, Option(metavar="N", help="The number of latest runs to keep.")],
    target: DatabaseOption = None,
    as_json: JsonOption = False,
) -> None:
    """Delete the memberships of old runs. Their counts and lineage remain."""
    from molclustdb.operations.clustering.history import prune_runs

    print_result(prune_runs(open_store(target), clustering, keep=keep), as_json)
