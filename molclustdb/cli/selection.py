"""The commands that create picks and splits."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from molclustdb.cli.options import (
    AsDrawnOption,
    BitsOption,
    DatabaseOption,
    FingerprintOption,
    JsonOption,
    OverwriteOption,
    SmartsOption,
    SubstructureOption,
    ThreadsOption,
    WhereOption,
    open_store,
)
from molclustdb.cli.output import print_result
from molclustdb.progress import log_note

commands = typer.Typer()

ReplaceOption = Annotated[bool, Option("--replace", help="Overwrite an existing one with this name.")]
ExportOption = Annotated[
    Path | None, Option("--out", metavar="FILE", help="Also write the compounds to a file, in any export format.")
]


@commands.command("pick")
def handle_pick_command(
    name: Annotated[str, Argument(metavar="NAME")],
    count: Annotated[int, Option(metavar="N", help="The number of compounds.")],
    clustering: Annotated[str | None, Option(metavar="C", help="Pick from this clustering's members.")] = None,
    library: Annotated[
        list[str] | None, Option(metavar="L", help="Pick from this library instead. May be repeated.")
    ] = None,
    where: WhereOption = None,
    substructure: SubstructureOption = None,
    smarts: SmartsOption = None,
    method: Annotated[
        str | None,
        Option(metavar="M", help="clusters (default), medoids, maxmin (default for a library), sphere or enriched."),
    ] = None,
    similarity: Annotated[float | None, Option(metavar="S", help="sphere: no two picks are this similar.")] = None,
    avoid: Annotated[
        list[str] | None,
        Option(metavar="LIBRARY", help="Never pick a match of its compounds. May be repeated."),
    ] = None,
    rank_by: Annotated[
        str | None, Option(metavar="PROPERTY", help="sphere, enriched: take the highest values first.")
    ] = None,
    ascending: Annotated[bool, Option("--ascending", help="Take the lowest first, as for an IC50.")] = False,
    active: Annotated[
        str | None, Option(metavar="CONDITION", help="enriched: what makes a compound active, such as 'pIC50 > 7'.")
    ] = None,
    per_cluster: Annotated[
        int | None, Option(metavar="K", help="enriched: the maximum picks from one cluster. Default: 5.")
    ] = None,
    fingerprint: FingerprintOption = None,
    bits: BitsOption = None,
    as_drawn: AsDrawnOption = None,
    replace: ReplaceOption = False,
    out: ExportOption = None,
    overwrite: OverwriteOption = False,
    threads: ThreadsOption = None,
    target: DatabaseOption = None,
    as_json: JsonOption = False,
) -> None:
    """Select a ranked set of compounds, and store it under a name."""
    from molclustdb.operations.selection.pick import pick_compounds

    _check_output(target, out, overwrite)
    result = pick_compounds(
        open_store(target),
        name,
        count=count,
        clustering=clustering,
        library=library,
        where=where,
        substructure=substructure,
        smarts=smarts,
        method=method,
        similarity=similarity,
        avoid=avoid,
        rank_by=rank_by,
        ascending=ascending,
        active=active,
        per_cluster=per_cluster,
        fingerprint=fingerprint,
        bits=bits,
        as_drawn=as_drawn,
        replace=replace,
        threads=threads,
    )
    _export_selection(target, out, overwrite, threads, pick=name)
    print_result(result, as_json)


@commands.command("split")
def handle_split_command(
    name: Annotated[str, Argument(metavar="NAME")],
    clustering: Annotated[str, Option(metavar="C", help="The clustering whose clusters are kept whole.")],
    fractions: Annotated[
        str | None, Option(metavar="A,B,C", help="The fractions for train, validation and test. Default: 0.8,0.1,0.1.")
    ] = None,
    folds: Annotated[int | None, Option(metavar="K", help="Make K equal folds instead.")] = None,
    max_similarity: Annotated[
        float | None, Option(metavar="S", help="Guarantee that no two compounds in different parts are at S or more.")
    ] = None,
    where: WhereOption = None,
    seed: Annotated[int, Option(metavar="N", help="The random seed.")] = 0,
    leakage: Annotated[bool, Option(help="Compute the highest similarities to the training part.")] = True,
    replace: ReplaceOption = False,
    out: ExportOption = None,
    overwrite: OverwriteOption = False,
    threads: ThreadsOption = None,
    target: DatabaseOption = None,
    as_json: JsonOption = False,
) -> None:
    """Assign whole clusters to training and test parts, or to folds."""
    from molclustdb.operations.selection.split import split_clustering

    _check_output(target, out, overwrite)
    result = split_clustering(
        open_store(target),
        name,
        clustering=clustering,
        fractions=fractions,
        folds=folds,
        max_similarity=max_similarity,
        where=where,
        seed=seed,
        leakage=leakage,
        replace=replace,
        threads=threads,
    )
    _export_selection(target, out, overwrite, threads, split=name)
    print_result(result, as_json)


def _check_output(target: str | None, out: Path | None, overwrite: bool) -> None:
    """Refuse an unusable `out` before the selection is computed and stored."""
    if out is not None:
        from molclustdb.formats.output_files import check_output_directory
        from molclustdb.operations.output_protection import resolve_output

        check_output_directory(resolve_output(open_store(target), out, overwrite).path)


def _export_selection(
    target: str | None,
    out: Path | None,
    overwrite: bool,
    threads: int | None,
    pick: str | None = None,
    split: str | None = None,
) -> None:
    if out is not None:
        from molclustdb.operations.compounds.export import export_compounds

        store = open_store(target)
        log_note(str(export_compounds(store, out, overwrite=overwrite, pick=pick, split=split, threads=threads)))
