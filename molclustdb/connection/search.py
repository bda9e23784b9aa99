"""The `Connection` methods for `operations.search`."""

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypedDict, Unpack, overload

from molclustdb.config.argument_types import check_argument_types
from molclustdb.connection.base import ConnectionBase

if TYPE_CHECKING:
    from molclustdb.operations.search.result_collector import QueryOutputSummary, QueryResults
    from molclustdb.operations.search.saved_searches import SavedSearch
    from molclustdb.results.table import Table


# The keywords that the overloads have in common. The type of the result depends only on `out`.
class _AssignOptions(TypedDict, total=False):
    file: str | Path | None
    id_column: str | None
    smiles_column: str | None
    overwrite: bool
    warm: bool
    threads: int | None


class _SearchOptions(_AssignOptions, total=False):
    compound: str | int | Iterable[str | int] | None
    similarity: float | None
    top: int | None
    clustering: str | None
    fingerprint: str | None
    bits: int | None
    as_drawn: bool | None


class _SubstructureOptions(TypedDict, total=False):
    smarts: str | None
    as_drawn: bool
    use_chirality: bool
    where: str | None
    limit: int | None
    by_cluster: bool
    clustering: str | None
    overwrite: bool
    timeout: float | None
    warm: bool
    threads: int | None


class SearchMethods(ConnectionBase):
    """Methods that compare query structures with stored compounds."""

    @overload
    def search(
        self, smiles: Any = None, *, library: str | Iterable[str], out: None = None, **options: Unpack[_SearchOptions]
    ) -> "QueryResults": ...

    @overload
    def search(
        self, smiles: Any = None, *, library: str | Iterable[str], out: str | Path, **options: Unpack[_SearchOptions]
    ) -> "QueryOutputSummary": ...

    @check_argument_types
    def search(
        self,
        smiles: Any = None,
        *,
        library: str | Iterable[str],
        file: str | Path | None = None,
        compound: str | int | Iterable[str | int] | None = None,
        similarity: float | None = None,
        top: int | None = None,
        clustering: str | None = None,
        fingerprint: str | None = None,
        bits: int | None = None,
        as_drawn: bool | None = None,
        id_column: str | None = None,
        smiles_column: str | None = None,
        out: str | Path | None = None,
        overwrite: bool = False,
        warm: bool = True,
        threads: int | None = None,
    ) -> "QueryResults | QueryOutputSummary":
        """Find the compounds of one or more libraries that are most similar to each query.

        Pass exactly one of `smiles`, `file` and `compound`. Unreadable queries are listed in the `rejects` of the
        result; if no query is readable, `InputError` is raised.

        Args:
            smiles: One SMILES, or several queries in any form that `register` accepts.
            library: The name of the library to search, or several names. Their hits are ranked together.
            file: A file of queries, in any format that `import_files` reads.
            compound: One or more ids of the libraries' compounds, to use as queries.
            similarity: The minimum Tanimoto similarity of a hit, inclusive.
            top: The maximum number of hits for each query. Default: 10, or no limit if `similarity` is set.
            clustering: The clustering whose cluster ids accompany the hits. Default: the one with the library's name,
                or else the library's oldest.
            fingerprint: The kind of fingerprint, such as "ecfp4" or "maccs". Default: that of the first library.
            bits: The width of the fingerprint.
            as_drawn: Whether to fingerprint each structure as drawn, instead of its standardised parent.
            id_column: The column that holds the ids of the queries. Default: detected.
            smiles_column: The column that holds the structures of the queries. Default: detected.
            out: A CSV or TSV file to write the rows to. The result is then a summary instead of a table.
            overwrite: Whether `out` may replace an imported or read-only file.
            warm: Whether to cache the library's index in memory for later searches.
            threads: The number of cores to use. Default: all.
        """
        from molclustdb.operations.search.similarity import search_by_similarity

        return search_by_similarity(
            self.store,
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
            warm=warm,
            threads=threads,
        )

    @overload
    def search_substructure(
        self,
        substructure: str | None = None,
        *,
        library: str | Iterable[str],
        count: Literal[False] = False,
        out: None = None,
        **options: Unpack[_SubstructureOptions],
    ) -> "Table": ...

    @overload
    def search_substructure(
        self,
        substructure: str | None = None,
        *,
        library: str | Iterable[str],
        count: Literal[True],
        out: None = None,
        **options: Unpack[_SubstructureOptions],
    ) -> int: ...

    @overload
    def search_substructure(
        self,
        substructure: str | None = None,
        *,
        library: str | Iterable[str],
        count: Literal[False] = False,
        out: str | Path,
        **options: Unpack[_SubstructureOptions],
    ) -> "QueryOutputSummary": ...

    @check_argument_types
    def search_substructure(
        self,
        substructure: str | None = None,
        *,
        library: str | Iterable[str],
        smarts: str | None = None,
        as_drawn: bool = False,
        use_chirality: bool = False,
        where: str | None = None,
        limit: int | None = None,
        count: bool = False,
        by_cluster: bool = False,
        clustering: str | None = None,
        out: str | Path | None = None,
        overwrite: bool = False,
        timeout: float | None = None,
        warm: bool = True,
        threads: int | None = None,
    ) -> "Table | int | QueryOutputSummary":
        """Find the compounds of one or more libraries that contain a substructure, exactly as RDKit would.

        Pass either `substructure` or `smarts`. The hits are in order of registration, and a notebook highlights the
        match in each.

        Args:
            substructure: The SMILES of a molecule. Its charges are neutralised as a parent's are, an atom `[H]` blocks
                substitution, and `*` is any atom.
            library: The name of the library to search, or several names.
            smarts: A SMARTS, which is taken literally.
            as_drawn: Whether to match each structure as drawn, instead of its standardised parent.
            use_chirality: Whether the stereochemistry of the query must match.
            where: A SQL condition on `molclust.compounds` that hits must also satisfy.
            limit: The maximum number of hits. Default: no limit.
            count: Whether to return only the number of hits.
            by_cluster: Whether to return the number of hits in each cluster, instead of the hits.
            clustering: The clustering whose cluster ids accompany the hits. Default: the one with the library's name,
                or else the library's oldest.
            out: A file to write the rows to, in any export format but FPS. The result is then a summary.
            overwrite: Whether `out` may replace an imported or read-only file.
            timeout: The seconds after which the search raises `SearchTimeoutError`. Default:
                MOLCLUSTDB_SEARCH_TIMEOUT, or else 60 for each million compounds.
            warm: Whether to cache the library's structures in memory for later searches.
            threads: The number of cores to use. Default: all.
        """
        from molclustdb.operations.search.substructure import search_by_substructure

        return search_by_substructure(
            self.store,
            substructure,
            library=library,
            smarts=smarts,
            as_drawn=as_drawn,
            use_chirality=use_chirality,
            where=where,
            limit=limit,
            count=count,
            by_cluster=by_cluster,
            clustering=clustering,
            out=out,
            overwrite=overwrite,
            timeout=timeout,
            warm=warm,
            threads=threads,
        )

    @check_argument_types
    def save_search(
        self,
        name: str,
        smiles: str | None = None,
        *,
        library: str | Iterable[str],
        compound: str | int | None = None,
        substructure: str | None = None,
        smarts: str | None = None,
        similarity: float | None = None,
        top: int | None = None,
        fingerprint: str | None = None,
        bits: int | None = None,
        exact: bool = False,
        level: str | None = None,
        as_drawn: bool | None = None,
        use_chirality: bool = False,
        timeout: float | None = None,
        threads: int | None = None,
    ) -> "SavedSearch":
        """Run a search, and store it with its hits in the view `search_hits`. The worker then keeps them current.

        Pass exactly one of `smiles`, `compound`, `substructure` and `smarts`.

        Args:
            name: The name of the search. It replaces any search of that name.
            smiles: The query of a similarity search, or with `exact` of an exact search.
            library: The name of the library to search, or several names.
            compound: The id of a compound, whose present structure is used as `smiles`.
            substructure: The SMILES of a molecule that hits must contain.
            smarts: A SMARTS that hits must match.
            similarity: The minimum Tanimoto similarity of a hit, inclusive.
            top: The maximum number of hits of a similarity search. Default: 10, or no limit if `similarity` is set.
            fingerprint: The kind of fingerprint. Default: that of the first library.
            bits: The width of the fingerprint.
            exact: Whether to find the same compound as the query, instead of similar ones.
            level: The loosest match of an exact search. Default: "stereoisomer".
            as_drawn: Whether to use each structure as drawn, instead of its standardised parent.
            use_chirality: Whether the stereochemistry of `substructure` or `smarts` must match.
            timeout: The seconds after which each evaluation of `substructure` or `smarts` fails.
            threads: The number of cores to use. Default: all.
        """
        from molclustdb.operations.search.saved_searches import save_search

        return save_search(
            self.store,
            name,
            smiles,
            library=library,
            compound=compound,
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

    @overload
    def assign(
        self, clustering: str, smiles: Any = None, *, out: None = None, **options: Unpack[_AssignOptions]
    ) -> "QueryResults": ...

    @overload
    def assign(
        self, clustering: str, smiles: Any = None, *, out: str | Path, **options: Unpack[_AssignOptions]
    ) -> "QueryOutputSummary": ...

    @check_argument_types
    def assign(
        self,
        clustering: str,
        smiles: Any = None,
        *,
        file: str | Path | None = None,
        id_column: str | None = None,
        smiles_column: str | None = None,
        out: str | Path | None = None,
        overwrite: bool = False,
        warm: bool = True,
        threads: int | None = None,
    ) -> "QueryResults | QueryOutputSummary":
        """Find the cluster and subcluster that each molecule would join if it alone were added. Nothing is stored.

        Pass either `smiles` or `file`. Each molecule gets one row, with its nearest member and an `outcome` of "joins",
        "none" or "unreadable".

        Args:
            clustering: The name of the clustering.
            smiles: One SMILES, or several queries in any form that `register` accepts.
            file: A file of queries, in any format that `import_files` reads.
            id_column: The column that holds the ids of the queries. Default: detected.
            smiles_column: The column that holds the structures of the queries. Default: detected.
            out: A CSV or TSV file to write the rows to. The result is then a summary instead of a table.
            overwrite: Whether `out` may replace an imported or read-only file.
            warm: Whether to cache the clustering in memory for later calls.
            threads: The number of cores to use. Default: all.
        """
        from molclustdb.operations.search.assign import assign_to_clusters

        return assign_to_clusters(
            self.store,
            clustering,
            smiles,
            file=file,
            id_column=id_column,
            smiles_column=smiles_column,
            out=out,
            overwrite=overwrite,
            warm=warm,
            threads=threads,
        )
