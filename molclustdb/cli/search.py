"""The commands that compare query structures with stored compounds."""

from pathlib import Path
from typing import Annotated, Any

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
from molclustdb.config.identity import LOOSEST_LEVEL
from molclustdb.errors import UsageError
from molclustdb.parameter_names import format_parameter
from molclustdb.progress import log_note

commands = typer.Typer()

SmilesArgument = Annotated[str | None, Argument(metavar="[SMILES]")]
QueryFileOption = Annotated[
    Path | None, Option("--file", metavar="F", help="A file of queries in any import format, or - for stdin.")
]
IdColumnOption = Annotated[str | None, Option("--id-column", metavar="C", help="The file's column of ids.")]
SmilesColumnOption = Annotated[
    str | None, Option("--smiles-column", metavar="C", help="The file's column of structures.")
]
OutputOption = Annotated[
    Path | None, Option("--out", metavar="FILE", help="Write the rows to a file, such as hits.csv.")
]


@commands.command("search")
def handle_search_command(
    library: Annotated[list[str], Option(metavar="L", help="A library to search. May be repeated.")],
    smiles: SmilesArgument = None,
    file: QueryFileOption = None,
    compound: Annotated[
        list[str] | None, Option("--id", metavar="ID", help="A stored compound as the query. May be repeated.")
    ] = None,
    exact: Annotated[
        bool, Option("--exact", help="Find the same compound, its salts, tautomers and stereoisomers.")
    ] = False,
    level: Annotated[
        str | None, Option("--level", metavar="LEVEL", help="Exact: the loosest match. Default: stereoisomer.")
    ] = None,
    substructure: Annotated[
        str | None, Option(metavar="SMILES", help="Find the compounds that contain this molecule.")
    ] = None,
    smarts: Annotated[
        str | None, Option("--smarts", metavar="SMARTS", help="Find the compounds that match this SMARTS.")
    ] = None,
    use_chirality: Annotated[
        bool, Option("--use-chirality", help="Substructure: the stereochemistry of the query must match.")
    ] = False,
    where: WhereOption = None,
    limit: Annotated[int | None, Option(metavar="N", help="Substructure: only the first N hits.")] = None,
    count: Annotated[bool, Option("--count", help="Substructure: only the number of hits.")] = False,
    by_cluster: Annotated[bool, Option("--by-cluster", help="Substructure: the number of hits by cluster.")] = False,
    timeout: Annotated[
        float | None,
        Option(metavar="SECONDS", help="Substructure: fail after this time. Default: 60 for each million compounds."),
    ] = None,
    similarity: Annotated[float | None, Option(metavar="S", help="The minimum similarity of a hit.")] = None,
    top: Annotated[
        int | None, Option(metavar="K", help="The maximum hits for each query. Default without --similarity: 10.")
    ] = None,
    clustering: Annotated[
        str | None, Option(metavar="C", help="The clustering whose ids to show with the hits.")
    ] = None,
    fingerprint: FingerprintOption = None,
    bits: BitsOption = None,
    as_drawn: AsDrawnOption = None,
    id_column: IdColumnOption = None,
    smiles_column: SmilesColumnOption = None,
    save: Annotated[
        str | None, Option(metavar="NAME", help="Store the search, so that the worker keeps its hits current.")
    ] = None,
    out: OutputOption = None,
    overwrite: OverwriteOption = False,
    threads: ThreadsOption = None,
    target: DatabaseOption = None,
    as_json: JsonOption = False,
) -> None:
    """Find compounds by similarity, identity or substructure."""
    if save is not None:
        _reject_options("cannot be saved. Save a search for one query.", file=file)
        _reject_options("cannot be saved. Omit it, and filter molclust.search_hits in SQL.", where=where)
        if compound and len(compound) > 1:
            raise UsageError(f"A saved search has one query. Pass {format_parameter('compound')} once.")
        from molclustdb.operations.search.saved_searches import check_search_savable

        check_search_savable(open_store(target), save)  # before the search runs, and writes `out`

    def save_and_print(result: object) -> None:
        if save is not None:
            from molclustdb.operations.search.saved_searches import save_search

            saved_search = save_search(
                open_store(target),
                save,
                smiles,
                library=library,
                compound=compound[0] if compound else None,
                substructure=substructure,
                smarts=smarts,
                similarity=similarity,
                top=top,
                fingerprint=fingerprint,
                bits=bits,
                exact=exact,
                level=level,
                as_drawn=as_drawn,
                use_chirality=use_chirality,
                timeout=timeout,
                threads=threads,
            )
            log_note(str(saved_search))
        print_result(result, as_json)

    substructure_options: dict[str, Any] = {
        "use_chirality": use_chirality,
        "where": where,
        "limit": limit,
        "count": count,
        "by_cluster": by_cluster,
        "timeout": timeout,
    }
    if substructure is not None or smarts is not None:
        _reject_options(
            "does not apply to a substructure search. Omit it.",
            smiles=smiles,
            file=file,
            compound=compound,
            exact=exact,
            level=level,
            similarity=similarity,
            top=top,
            fingerprint=fingerprint,
            bits=bits,
            id_column=id_column,
            smiles_column=smiles_column,
        )
        from molclustdb.operations.search.substructure import search_by_substructure

        hits = search_by_substructure(
            open_store(target),
            substructure,
            library=library,
            smarts=smarts,
            as_drawn=bool(as_drawn),
            clustering=clustering,
            out=out,
            overwrite=overwrite,
            warm=False,
            threads=threads,
            **substructure_options,
        )
        save_and_print({"count": hits} if count and as_json else hits)
        return
    query_flags = f"{format_parameter('substructure')} or {format_parameter('smarts')}"
    _reject_options(f"applies only to a search with {query_flags}.", **substructure_options)
    if exact:
        _reject_options(
            "does not apply to an exact search. Omit it.",
            compound=compound,
            similarity=similarity,
            top=top,
            fingerprint=fingerprint,
            bits=bits,
        )
        if as_drawn is not None:
            raise UsageError(f"An exact search compares both forms. Restrict it with {format_parameter('level')}.")
        from molclustdb.operations.search.exact import search_exact

        matches = search_exact(
            open_store(target),
            smiles,
            library=library,
            file=file,
            level=LOOSEST_LEVEL if level is None else level,
            clustering=clustering,
            id_column=id_column,
            smiles_column=smiles_column,
            out=out,
            overwrite=overwrite,
            threads=threads,
        )
        save_and_print(matches)
        return
    _reject_options(f"applies only to a search with {format_parameter('exact', True)}.", level=level)

    from molclustdb.operations.search.similarity import search_by_similarity

    result = search_by_similarity(
        open_store(target),
        smiles,
        library=library,
        file=file,
        compound=compound,
        similarity=similarity,
        top=top,
        clustering=clustering,
        fingerprint=fingerprint,
        bits=bits,
        as_drawn=as_drawn,
        id_column=id_column,
        smiles_column=smiles_column,
        out=out,
        overwrite=overwrite,
        threads=threads,
        warm=False,
    )
    save_and_print(result)


def _reject_options(reason: str, /, **options: object) -> None:
    """Raise a `UsageError` with `reason` for the first of `options` that was given."""
    for name, value in options.items():
        if value is not None and value is not False:
            raise UsageError(f"{format_parameter(name)} {reason}")


@commands.command("assign")
def handle_assign_command(
    clustering: ClusteringArgument,
    smiles: SmilesArgument = None,
    file: QueryFileOption = None,
    id_column: IdColumnOption = None,
    smiles_column: SmilesColumnOption = None,
    out: OutputOption = None,
    overwrite: OverwriteOption = False,
    threads: ThreadsOption = None,
    target: DatabaseOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show which clusters new molecules would join. Nothing is stored."""
    from molclustdb.operations.search.assign import assign_to_clusters

    result = assign_to_clusters(
        open_store(target),
        clustering,
        smiles,
        file=file,
        id_column=id_column,
        smiles_column=smiles_column,
        out=out,
        overwrite=overwrite,
        threads=threads,
        warm=False,
    )
    print_result(result, as_json)
