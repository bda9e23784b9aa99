"""The `Connection` methods that find the same compounds: exact search, duplicates and library comparison."""

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypedDict, Unpack, overload

from molclustdb.config.argument_types import check_argument_types
from molclustdb.config.identity import DEFAULT_DUPLICATE_LEVEL, LOOSEST_LEVEL
from molclustdb.connection.base import ConnectionBase

if TYPE_CHECKING:
    from molclustdb.operations.search.duplicates import Duplicates
    from molclustdb.operations.search.result_collector import QueryOutputSummary, QueryResults
    from molclustdb.operations.selection.compare import Comparison


class _ExactSearchOptions(TypedDict, total=False):
    file: str | Path | None
    level: str
    clustering: str | None
    id_column: str | None
    smiles_column: str | None
    overwrite: bool
    threads: int | None


class IdentityMethods(ConnectionBase):
    """Methods that match compounds at the levels "structure", "parent", "tautomer" and "stereoisomer"."""

    @overload
    def search_exact(
        self,
        smiles: Any = None,
        *,
        library: str | Iterable[str],
        out: None = None,
        **options: Unpack[_ExactSearchOptions],
    ) -> "QueryResults": ...

    @overload
    def search_exact(
        self,
        smiles: Any = None,
        *,
        library: str | Iterable[str],
        out: str | Path,
        **options: Unpack[_ExactSearchOptions],
    ) -> "QueryOutputSummary": ...

    @check_argument_types
    def search_exact(
        self,
        smiles: Any = None,
        *,
        library: str | Iterable[str],
        file: str | Path | None = None,
        level: str = LOOSEST_LEVEL,
        clustering: str | None = None,
        id_column: str | None = None,
        smiles_column: str | None = None,
        out: str | Path | None = None,
        overwrite: bool = False,
        threads: int | None = None,
    ) -> "QueryResults | QueryOutputSummary":
        """Find the compounds that are the same as each query. The column `match` is the strictest level that holds.

        Pass either `smiles` or `file`. A query without a match has no row, and unreadable queries are listed in the
        `rejects` of the result.

        Args:
            smiles: One SMILES, or several queries in any form that `register` accepts.
            library: The name of the library to search, or several names.
            file: A file of queries, in any format that `import_files` reads.
            level: The loosest match to return: "structure", "parent", "tautomer" or "stereoisomer".
            clustering: The clustering whose cluster ids accompany the hits. Default: the one with the library's name,
                or else the library's oldest.
            id_column: The column that holds the ids of the queries. Default: detected.
            smiles_column: The column that holds the structures of the queries. Default: detected.
            out: A file to write the rows to. The result is then a summary instead of a table.
            overwrite: Whether `out` may replace an imported or read-only file.
            threads: The number of cores to use. Default: all.
        """
        from molclustdb.operations.search.exact import search_exact

        return search_exact(
            self.store,
            smiles,
            library=library,
            file=file,
            level=level,
            clustering=clustering,
            id_column=id_column,
            smiles_column=smiles_column,
            out=out,
            overwrite=overwrite,
            threads=threads,
        )

    @check_argument_types
    def find_duplicates(
        self,
        library: str | Iterable[str],
        *,
        level: str = DEFAULT_DUPLICATE_LEVEL,
        out: str | Path | None = None,
        overwrite: bool = False,
        threads: int | None = None,
    ) -> "Duplicates":
        """Return each compound that has a duplicate, with its `group_id`. The `summary` of the result has the counts.

        Args:
            library: The name of a library, or several names. A group can span libraries.
            level: The loosest match that counts: "structure", "parent", "tautomer" or "stereoisomer".
            out: A file to write the rows to as well.
            overwrite: Whether `out` may replace an imported or read-only file.
            threads: The number of cores to use. Default: all.
        """
        from molclustdb.operations.search.duplicates import find_duplicates

        return find_duplicates(self.store, library, level=level, out=out, overwrite=overwrite, threads=threads)

    @check_argument_types
    def compare_libraries(
        self,
        library: str,
        *,
        against: str | Iterable[str],
        similarity: float | None = None,
        where: str | None = None,
        fingerprint: str | None = None,
        bits: int | None = None,
        as_drawn: bool | None = None,
        out: str | Path | None = None,
        report: str | Path | None = None,
        overwrite: bool = False,
        threads: int | None = None,
    ) -> "Comparison":
        """Return each compound of a library with its `match`, its `nearest` neighbour, `similarity` and `is_novel`.

        The `summary` of the result has the counts.

        Args:
            library: The name of the library whose compounds are compared, such as a vendor's catalogue.
            against: The name of the library to compare them with, or several names.
            similarity: A compound is novel if it has no match, and no neighbour at this similarity or more.
                Default: Butina's threshold for the fingerprint.
            where: A condition that the compounds of `library` must satisfy.
            fingerprint: The kind of fingerprint, such as "ecfp4" or "maccs". Default: that of `library`.
            bits: The width of the fingerprint.
            as_drawn: Whether to fingerprint each structure as drawn, instead of its standardised parent.
            out: A file to write the rows to as well.
            report: An HTML file to write, with the counts, a histogram of the similarities and drawn examples.
            overwrite: Whether `out` and `report` may replace an imported or read-only file.
            threads: The number of cores to use. Default: all.
        """
        from molclustdb.operations.selection.compare import compare_libraries

        return compare_libraries(
            self.store,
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
