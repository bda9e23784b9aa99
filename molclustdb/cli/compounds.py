"""The commands that add, withdraw and export compounds."""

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
    open_store,
)
from molclustdb.cli.output import print_result

commands = typer.Typer()


@commands.command("import")
def handle_import_command(
    paths: Annotated[
        list[str], Argument(metavar="FILE...", help="SMILES, CSV, SDF, xlsx, Parquet or FPS; - is stdin.")
    ],
    library: Annotated[str | None, Option(metavar="NAME", help="Default: the file's name.")] = None,
    id_column: Annotated[str | None, Option(metavar="C", help="The column or SDF field with the ids.")] = None,
    smiles_column: Annotated[str | None, Option(metavar="C", help="The column with the structures.")] = None,
    replace: Annotated[bool, Option("--replace", help="Allow a known id to get another structure.")] = False,
    strict: Annotated[bool, Option("--strict", help="Import nothing if any record is rejected.")] = False,
    fingerprint: FingerprintOption = None,
    bits: BitsOption = None,
    as_drawn: AsDrawnOption = None,
    threads: ThreadsOption = None,
    target: DatabaseOption = None,
    as_json: JsonOption = False,
) -> None:
    """Import files of compounds into a library."""
    from molclustdb.chem.process_pool import start_spare_process

    start_spare_process("molclustdb.chem.fingerprints")  # it takes about as long as the next line
    from molclustdb.operations.compounds.import_files import import_files

    result = import_files(
        open_store(target),
        paths,
        library=library,
        id_column=id_column,
        smiles_column=smiles_column,
        replace=replace,
        strict=strict,
        fingerprint=fingerprint,
        bits=bits,
        as_drawn=as_drawn,
        threads=threads,
    )
    print_result(result, as_json)


@commands.command("link")
def handle_link_command(
    library: Annotated[str, Argument(metavar="LIBRARY")],
    query: Annotated[
        str | None, Option(metavar="SQL", help="Returns id, smiles and any properties. Default: the stored query.")
    ] = None,
    accept_shrink: Annotated[bool, Option("--accept-shrink", help="Allow most compounds to be withdrawn.")] = False,
    off: Annotated[bool, Option("--off", help="Remove the link, and keep the compounds.")] = False,
    threads: ThreadsOption = None,
    target: DatabaseOption = None,
    as_json: JsonOption = False,
) -> None:
    """Synchronise a library with a table or view in this database."""
    from molclustdb.operations.compounds.link import link_library

    result = link_library(
        open_store(target), library, query=query, accept_shrink=accept_shrink, off=off, threads=threads
    )
    print_result(result, as_json)


@commands.command("withdraw")
def handle_withdraw_command(
    library: Annotated[str, Argument(metavar="LIBRARY")],
    ids: Annotated[list[str], Argument(metavar="ID...")],
    target: DatabaseOption = None,
    as_json: JsonOption = False,
) -> None:
    """Exclude compounds from later runs."""
    from molclustdb.operations.compounds.withdraw import withdraw_compounds

    print_result(withdraw_compounds(open_store(target), library, ids), as_json)


@commands.command("export")
def handle_export_command(
    out: Annotated[
        Path,
        Option(
            "--out",
            metavar="FILE",
            help="Ends in .csv, .tsv, .smi, .sdf or .fps (each also .gz, .bz2, .xz or .zst), .xlsx or .parquet.",
        ),
    ],
    clustering: Annotated[str | None, Option(metavar="NAME", help="Export the members of this clustering.")] = None,
    cluster: Annotated[int | None, Option(metavar="ID", help="Only this cluster of the clustering.")] = None,
    pick: Annotated[str | None, Option(metavar="NAME", help="Export this pick, in rank order.")] = None,
    library: Annotated[str | None, Option(metavar="NAME", help="Export this library.")] = None,
    split: Annotated[str | None, Option(metavar="NAME", help="Export this split, with each compound's part.")] = None,
    substructure: SubstructureOption = None,
    smarts: SmartsOption = None,
    plate: Annotated[
        int | None, Option(metavar="96|384|1536", help="Lay the pick out on such plates. An .xlsx file gets drawings.")
    ] = None,
    overwrite: OverwriteOption = False,
    fingerprint: FingerprintOption = None,
    bits: BitsOption = None,
    as_drawn: AsDrawnOption = None,
    threads: ThreadsOption = None,
    target: DatabaseOption = None,
    as_json: JsonOption = False,
) -> None:
    """Write compounds to a file, with their clusters and properties."""
    from molclustdb.operations.compounds.export import export_compounds

    result = export_compounds(
        open_store(target),
        out,
        overwrite=overwrite,
        clustering=clustering,
        cluster=cluster,
        pick=pick,
        library=library,
        split=split,
        substructure=substructure,
        smarts=smarts,
        plate=plate,
        fingerprint=fingerprint,
        bits=bits,
        as_drawn=as_drawn,
        threads=threads,
    )
    print_result(result, as_json)


@commands.command("compute")
def handle_compute_command(
    library: Annotated[str, Argument(metavar="LIBRARY")],
    properties: Annotated[list[str], Argument(metavar="SET...", help="identifiers, descriptors or alerts.")],
    off: Annotated[bool, Option("--off", help="Delete these sets, and stop computing them.")] = False,
    threads: ThreadsOption = None,
    target: DatabaseOption = None,
    as_json: JsonOption = False,
) -> None:
    """Compute properties from a library's structures, and keep them current."""
    from molclustdb.operations.compounds.computed_properties import compute_properties

    print_result(compute_properties(open_store(target), library, properties, off=off, threads=threads), as_json)
