"""The `Connection` methods for `operations.compounds`."""

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from molclustdb.config.argument_types import check_argument_types
from molclustdb.connection.base import ConnectionBase
from molclustdb.results.table import Table

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

    from molclustdb.operations.compounds.computed_properties import ComputeResult
    from molclustdb.operations.compounds.export import ExportResult
    from molclustdb.operations.compounds.import_summary import ImportSummary


class CompoundMethods(ConnectionBase):
    """Methods that add, withdraw and export compounds."""

    @check_argument_types
    def import_files(
        self,
        paths: str | Path | Iterable[str | Path],
        *,
        library: str | None = None,
        id_column: str | None = None,
        smiles_column: str | None = None,
        replace: bool = False,
        strict: bool = False,
        fingerprint: str | None = None,
        bits: int | None = None,
        as_drawn: bool | None = None,
        threads: int | None = None,
    ) -> "ImportSummary":
        """Import files into a library in one transaction, and return the count of each outcome.

        Args:
            paths: One or more SMILES, CSV, SDF, xlsx, Parquet or FPS files. "-" reads standard input.
            library: The name of the library. Default: the file name without its extensions.
            id_column: The column or SDF field that holds the ids. Default: detected.
            smiles_column: The column or SDF field that holds the structures. Default: detected.
            replace: Whether a known id may get another structure. Otherwise such a record is rejected.
            strict: Whether to store nothing if any record is rejected.
            fingerprint: The default kind of fingerprint of a new library. Default: "ecfp4".
            bits: The width of the fingerprint.
            as_drawn: Whether to fingerprint each structure as drawn, instead of its standardised parent.
            threads: The number of cores to use. Default: all.
        """
        from molclustdb.operations.compounds.import_files import import_files

        return import_files(
            self.store,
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

    import_ = import_files

    @check_argument_types
    def register(
        self,
        compounds: Any,
        *,
        library: str,
        id_column: str | None = None,
        smiles_column: str | None = None,
        replace: bool = False,
        strict: bool = False,
        fingerprint: str | None = None,
        bits: int | None = None,
        as_drawn: bool | None = None,
        threads: int | None = None,
    ) -> "ImportSummary":
        """Add compounds from Python objects to a library, and return the count of each outcome.

        The other columns of a table, and the properties of a molecule, become properties.

        Args:
            compounds: A pandas or polars DataFrame, a `Table`, (id, SMILES) pairs, a dict from id to SMILES, SMILES
                strings or RDKit molecules.
            library: The name of the library, which is created if it does not exist.
            id_column: The column or molecule property that holds the ids. Default: detected, or the molecule's name.
            smiles_column: The column that holds the structures. Default: detected.
            replace: Whether a known id may get another structure. Otherwise such a record is rejected.
            strict: Whether to store nothing if any record is rejected.
            fingerprint: The default kind of fingerprint of a new library. Default: "ecfp4".
            bits: The width of the fingerprint.
            as_drawn: Whether to fingerprint each structure as drawn, instead of its standardised parent.
            threads: The number of cores to use. Default: all.
        """
        from molclustdb.operations.compounds.register import register_compounds

        return register_compounds(
            self.store,
            compounds,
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

    @check_argument_types
    def withdraw(self, library: str, ids: str | int | Iterable[str | int]) -> "ImportSummary":
        """Exclude compounds from later runs. Earlier runs and picks keep them.

        Args:
            library: The name of the library.
            ids: One or more compound ids. If any is unknown, none is withdrawn.
        """
        from molclustdb.operations.compounds.withdraw import withdraw_compounds

        return withdraw_compounds(self.store, library, ids)

    @check_argument_types
    def link(
        self,
        library: str,
        *,
        query: str | None = None,
        accept_shrink: bool = False,
        off: bool = False,
        threads: int | None = None,
    ) -> "ImportSummary":
        """Link a library to a SQL query, and synchronise it with the rows of that query.

        Args:
            library: The name of the library.
            query: A SELECT that returns id, smiles and any property columns. It runs read-only. Default: the stored
                query.
            accept_shrink: Whether this synchronisation may withdraw most of the library.
            off: Whether to remove the link. The compounds remain.
            threads: The number of cores to use. Default: all.
        """
        from molclustdb.operations.compounds.link import link_library

        return link_library(self.store, library, query=query, accept_shrink=accept_shrink, off=off, threads=threads)

    @check_argument_types
    def get_fingerprints(
        self,
        library: str,
        *,
        fingerprint: str | None = None,
        bits: int | None = None,
        as_drawn: bool | None = None,
        threads: int | None = None,
    ) -> "tuple[Table, NDArray[np.uint8]]":
        """Return the table of `compounds(library)`, and a (row_count, byte_count) array with a fingerprint per row.

        The bytes are in RDKit's order, which the array functions such as `molclustdb.bitbirch` accept.

        Args:
            library: The name of the library.
            fingerprint: The kind of fingerprint. Default: that of the library. Any other is computed once and stored.
            bits: The width of the fingerprint.
            as_drawn: Whether to fingerprint each structure as drawn, instead of its standardised parent.
            threads: The number of cores to use. Default: all.
        """
        from molclustdb.operations.compounds.read_fingerprints import get_fingerprints

        return get_fingerprints(
            self.store, library, fingerprint=fingerprint, bits=bits, as_drawn=as_drawn, threads=threads
        )

    @check_argument_types
    def export(
        self,
        out: str | Path,
        *,
        overwrite: bool = False,
        clustering: str | None = None,
        cluster: int | None = None,
        pick: str | None = None,
        library: str | None = None,
        split: str | None = None,
        substructure: str | None = None,
        smarts: str | None = None,
        plate: int | None = None,
        fingerprint: str | None = None,
        bits: int | None = None,
        as_drawn: bool | None = None,
        threads: int | None = None,
    ) -> "ExportResult":
        """Write one clustering, pick, library or split to a file. A failed export leaves no partial file.

        Args:
            out: The output file. Its extension selects the format: .csv, .tsv, .smi, .sdf or .fps, each optionally
                followed by .gz, .bz2, .xz or .zst; or .xlsx or .parquet.
            overwrite: Whether `out` may replace an imported or read-only file.
            clustering: The clustering whose members to export.
            cluster: The id of the only cluster of `clustering` to export.
            pick: The pick to export, in rank order.
            library: The library to export.
            split: The split to export, with the part of each compound.
            substructure: Use only the compounds whose parent contains this SMILES.
            smarts: Use only the compounds whose parent matches this SMARTS.
            plate: 96, 384 or 1536, to lay `pick` out on such plates in the columns `plate` and `well`. An .xlsx file
                then also has a drawing of each compound.
            fingerprint: The kind of fingerprint in an FPS file. Default: that of the clustering or library.
            bits: The width of the fingerprint.
            as_drawn: Whether to fingerprint each structure as drawn, instead of its standardised parent.
            threads: The number of cores to use. Default: all.
        """
        from molclustdb.operations.compounds.export import export_compounds

        return export_compounds(
            self.store,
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

    @check_argument_types
    def compute_properties(
        self, library: str, properties: str | Iterable[str], *, off: bool = False, threads: int | None = None
    ) -> "ComputeResult":
        """Compute sets of properties from a library's structures, and keep them current from now on.

        The values are in the views of the same names, and a `where` condition can name their columns.

        Args:
            library: The name of the library.
            properties: One or more of "identifiers", "descriptors" and "alerts".
            off: Whether to delete these sets, and to stop computing them.
            threads: The number of cores to use. Default: all.
        """
        from molclustdb.operations.compounds.computed_properties import compute_properties

        return compute_properties(self.store, library, properties, off=off, threads=threads)
