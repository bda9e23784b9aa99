"""The commands that find the same compounds within and between libraries."""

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
    ThreadsOption,
    WhereOption,
    open_store,
)
from molclustdb.cli.output import print_result
from molclustdb.config.identity import DEFAULT_DUPLICATE_LEVEL

commands = typer.Typer()

TableOutputOption = Annotated[
    Path | None, Option("--out", metavar="FILE", help="Write the rows to a file, such as .csv, .xlsx or .sdf.")
]


@commands.command("duplicates")
def handle_duplicates_command(
    library: Annotated[list[str], Option(metavar="L", help="A library to examine. May be repeated.")],
    level: Annotated[
        str, Option("--level", metavar="LEVEL", help="The loosest match: structure, parent, tautomer or stereoisomer.")
    ] = DEFAULT_DUPLICATE_LEVEL,
    out: TableOutputOption = None,
    overwrite: OverwriteOption = False,
    threads: ThreadsOption = None,
    target: DatabaseOption = None,
    as_json: JsonOption = False,
) -> None:
    """List the groups of compounds that are the same."""
    from molclustdb.operations.search.duplicates import find_duplicates

    result = find_duplicates(
        open_store(target), library=library, level=level, out=out, overwrite=overwrite, threads=threads
    )
    print_result(result if out is None else result.summary, as_json)


@commands.command("compare")
def handle_compare_command(
    library: Annotated[str, Argument(metavar="LIBRARY")],
    against: Annotated[list[str], Option(metavar="L", help="A library to compare with. May be repeated.")],
    similarity: Annotated[
        float | None, Option(metavar="S", help="A novel compound has no neighbour this similar. Default: Butina's.")
    ] = None,
    where: WhereOption = None,
    fingerprint: FingerprintOption = None,
    bits: BitsOption = None,
    as_drawn: AsDrawnOption = None,
    out: TableOutputOption = None,
    report: Annotated[Path | None, Option(metavar="FILE.html", help="Write a page with counts and examples.")] = None,
    overwrite: OverwriteOption = False,
    threads: ThreadsOption = None,
    target: DatabaseOption = None,
    as_json: JsonOption = False,
) -> None:
    """Give each compound its match and its nearest neighbour in other libraries."""
    from molclustdb.operations.selection.compare import compare_libraries

    result = compare_libraries(
        open_store(target),
        library,
        against=against,
        similarity=similarity,
        where=where,
        fingerprint=fingerprint,
        bits=bits,
        as_drawn=as_drawn,
        out=out,
        report=report,
        overwrite=overwrite,
        threads=threads,
    )
    print_result(result if out is None else result.summary, as_json)
