"""The `Connection` methods for `operations.selection`."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

from molclustdb.config.argument_types import check_argument_types
from molclustdb.connection.base import ConnectionBase
from molclustdb.results.table import Table

if TYPE_CHECKING:
    from molclustdb.operations.selection.pick import PickResult
    from molclustdb.operations.selection.split import SplitResult


class SelectionMethods(ConnectionBase):
    """Methods that create and read picks and splits."""

    @check_argument_types
    def pick(
        self,
        name: str,
        *,
        count: int,
        clustering: str | None = None,
        library: str | Iterable[str] | None = None,
        where: str | None = None,
        substructure: str | None = None,
        smarts: str | None = None,
        method: str | None = None,
        similarity: float | None = None,
        avoid: str | Iterable[str] | None = None,
        rank_by: str | None = None,
        ascending: bool = False,
        active: str | None = None,
        per_cluster: int | None = None,
        fingerprint: str | None = None,
        bits: int | None = None,
        as_drawn: bool | None = None,
        replace: bool = False,
        threads: int | None = None,
    ) -> "PickResult":
        """Select a ranked set of compounds from a clustering or from libraries, and store it.

        Args:
            name: The name to store the pick under.
            count: The number of compounds to select.
            clustering: The clustering whose members are the candidates.
            library: One or more libraries whose compounds are the candidates, instead of `clustering`.
            where: A SQL condition on `molclust.compounds` that limits the candidates.
            substructure: Use only the compounds whose parent contains this SMILES.
            smarts: Use only the compounds whose parent matches this SMARTS.
            method: "clusters" (the default for a clustering), "medoids", "maxmin" (the default for a library),
                "sphere" or "enriched".
            similarity: For "sphere", the similarity to a pick at which a candidate is excluded. Default: the Butina
                threshold of the fingerprint.
            avoid: One or more libraries. A compound that matches one of theirs at any level of identity is never
                picked. For "maxmin" and "sphere", their compounds also count as already picked.
            rank_by: For "sphere" and "enriched", the property that orders the candidates, highest first.
            ascending: Whether to take the lowest values of `rank_by` first.
            active: For "enriched", the condition that makes a compound active, such as "pIC50 > 7".
            per_cluster: For "enriched", the maximum number of picks from one cluster. Default: 5.
            fingerprint: For "maxmin" and "sphere", the kind of fingerprint. Default: that of the clustering or library.
            bits: The width of the fingerprint.
            as_drawn: Whether to fingerprint each structure as drawn, instead of its standardised parent.
            replace: Whether to overwrite an existing pick called `name`.
            threads: The number of cores to use. Default: all.
        """
        from molclustdb.operations.selection.pick import pick_compounds

        return pick_compounds(
            self.store,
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

    @check_argument_types
    def picks(self, name: str) -> Table:
        """Return the compounds of a stored pick, in rank order.

        Args:
            name: The name of the pick.
        """
        from molclustdb.operations.selection.pick import get_pick

        return get_pick(self.store, name)

    @check_argument_types
    def split(
        self,
        name: str,
        *,
        clustering: str,
        fractions: str | Iterable[float] | None = None,
        folds: int | None = None,
        max_similarity: float | None = None,
        where: str | None = None,
        seed: int = 0,
        leakage: bool = True,
        replace: bool = False,
        threads: int | None = None,
    ) -> "SplitResult":
        """Assign whole clusters to training, validation and test parts, or to folds, and store the split.

        Args:
            name: The name to store the split under.
            clustering: The name of the clustering.
            fractions: The fractions for training, validation and test, or two for training and test. Default: 0.8, 0.1,
                0.1.
            folds: The number of equal folds, instead of `fractions`.
            max_similarity: Guarantees that no two compounds in different parts have this similarity or more. Any
                compounds that have to be left out are in the part "excluded".
            where: A SQL condition on `molclust.compounds` that limits the compounds.
            seed: The random seed. The same seed gives the same split of the same run.
            leakage: Whether to compute each held-out compound's highest similarity to the training part, which for a
                fold is all other folds.
            replace: Whether to overwrite an existing split called `name`.
            threads: The number of cores to use. Default: all.
        """
        from molclustdb.operations.selection.split import split_clustering

        return split_clustering(
            self.store,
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

    @check_argument_types
    def splits(self, name: str) -> Table:
        """Return each compound of a stored split, with its part and its highest similarity to the training part.

        Args:
            name: The name of the split.
        """
        from molclustdb.operations.selection.split import get_split

        return get_split(self.store, name)
