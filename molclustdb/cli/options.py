"""The options and arguments that several commands share."""

import os
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Context, Option

from molclustdb.config.threads import limit_threads

if TYPE_CHECKING:
    from molclustdb.db.store import Store

# pyarrow and the BLAS libraries size their thread pools from these when they are imported.
THREAD_POOL_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS")


def _apply_thread_limit(context: Context, threads: int | None) -> int | None:
    """Limit every step of the command to `threads`, including those that do not take that argument."""
    if threads is not None:
        context.with_resource(limit_threads(threads))
        os.environ.update(dict.fromkeys(THREAD_POOL_VARIABLES, str(threads)))
    return threads


ClusteringArgument = Annotated[str, Argument(metavar="CLUSTERING")]
DatabaseOption = Annotated[
    str | None,
    Option("--db", metavar="URL", help="The database. Default: MOLCLUSTDB_URL, else the embedded server."),
]
JsonOption = Annotated[bool, Option("--json", help="Print the result as JSON.")]
OverwriteOption = Annotated[bool, Option("--overwrite", help="Let the output replace an imported or read-only file.")]
FingerprintOption = Annotated[
    str | None,
    Option(
        "--fingerprint",
        metavar="KIND",
        help="ecfp4, ecfp6, fcfp4, rdkit, rdkit5, atompair, torsion or maccs. Default: the library's.",
    ),
]
BitsOption = Annotated[int | None, Option("--bits", help="The width of the fingerprint.")]
AsDrawnOption = Annotated[
    bool | None, Option("--as-drawn/--parent", help="Fingerprint the structure as drawn, or its standardised parent.")
]
ThreadsOption = Annotated[
    int | None,
    Option("--threads", min=1, callback=_apply_thread_limit, help="The number of cores to use. Default: all."),
]
MemoryOption = Annotated[
    str | None, Option("--memory", metavar="SIZE", help="The memory limit, such as 4GB. Default: 3/4 of the machine's.")
]
DaskOption = Annotated[str | None, Option("--dask", metavar="ADDRESS", help="A Dask scheduler to share the work with.")]
WhereOption = Annotated[
    str | None, Option("--where", metavar="SQL", help="A condition on compounds, such as 'mw < 450 AND pIC50 > 7'.")
]
SubstructureOption = Annotated[
    str | None, Option("--substructure", metavar="SMILES", help="Only the compounds that contain this molecule.")
]
SmartsOption = Annotated[
    str | None, Option("--smarts", metavar="SMARTS", help="Only the compounds that match this SMARTS.")
]


def open_store(target: str | None, create: bool = False) -> "Store":
    """Return the store for the URL `target`. `create` allows any operation to create the embedded database."""
    from molclustdb.db.store import Store

    return Store(target, create)
