"""Clusterers, a fingerprint transformer and a cross-validation splitter for scikit-learn.

`X` is a column of SMILES: a list, a 1-D array, a Series, or a table with one column. The clusterers and the splitter
also take fingerprints, in any form that the array functions accept, or as a sparse matrix.
"""

from collections.abc import Iterator
from typing import Any, Literal, Self

import numpy as np

try:
    from scipy.sparse import issparse
    from sklearn.base import BaseEstimator, ClusterMixin, TransformerMixin, clone
    from sklearn.model_selection import BaseCrossValidator
    from sklearn.utils import Tags, check_random_state, indexable
    from sklearn.utils.validation import check_is_fitted
except ImportError as error:
    raise ImportError("molclustdb.estimators needs scikit-learn. Run: pip install 'molclustdb[sklearn]'") from error

from molclustdb.algorithms.bits import to_fingerprint_rows
from molclustdb.algorithms.clustering.methods import Clusterer
from molclustdb.algorithms.clustering.prediction import ClusterPredictor
from molclustdb.algorithms.fingerprint_source import InMemorySource
from molclustdb.algorithms.selection.splits import assign_clusters_to_parts
from molclustdb.arrays import get_defaults_by_name, pack_fingerprints, relabel_by_size
from molclustdb.chem.smiles_arrays import compute_fingerprints, is_smiles_column
from molclustdb.config.definition import resolve_method
from molclustdb.config.fingerprints import KIND_DEFAULTS, Fingerprint
from molclustdb.config.method_options import METHOD_OPTIONS, MergeCriterion
from molclustdb.config.threads import limit_threads
from molclustdb.config.validation import check_boolean, check_choice, check_integer, check_thread_count
from molclustdb.errors import UsageError
from molclustdb.kernels.greedy import UNASSIGNED
from molclustdb.kernels.rows import Array, IntArray

__all__ = ["BitBirch", "Butina", "ClusterKFold", "FingerprintTransformer", "Leiden"]


class FingerprintTransformer(TransformerMixin, BaseEstimator):
    """Converts n SMILES to an (n, bits) uint8 matrix of zeros and ones. It learns nothing, so `fit` is optional.

    Args:
        fingerprint: The kind of fingerprint, such as "ecfp4" or "maccs".
        bits: The width of the fingerprint. Default: 2,048, or 167 for "maccs".
        as_drawn: Whether to fingerprint each structure as given instead of its standardised parent.
        on_error: "raise" to raise `InputError` for an invalid or missing SMILES, or "zero" to give it a row of zeros.
        packed: Whether to return eight bits in each column, as `compute_fingerprints` does. This suits the clusterers,
            but not other models.
        threads: The number of cores to use. Default: all.
    """

    def __init__(
        self,
        fingerprint: str = "ecfp4",
        *,
        bits: int | None = None,
        as_drawn: bool = False,
        on_error: Literal["raise", "zero"] = "raise",
        packed: bool = False,
        threads: int | None = None,
    ) -> None:
        self.fingerprint = fingerprint
        self.bits = bits
        self.as_drawn = as_drawn
        self.on_error = on_error
        self.packed = packed
        self.threads = threads

    def fit(self, X: Any, y: Any = None) -> Self:
        """Validate the parameters. `X` and `y` are ignored."""
        self._get_column_count()
        return self

    def transform(self, X: Any) -> Array:
        """Return the fingerprints of the SMILES in `X`."""
        column_count = self._get_column_count()
        packed = compute_fingerprints(
            _unwrap_smiles_table(X), self.fingerprint, self.as_drawn, self.on_error, self.threads, bits=self.bits
        )
        return packed if self.packed else np.unpackbits(packed, axis=1, count=column_count, bitorder="little")

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        """Return the names of the output columns, such as "ecfp4_0". `input_features` is ignored."""
        return np.array([f"{self.fingerprint}_{index}" for index in range(self._get_column_count())], object)

    def _get_column_count(self) -> int:
        kind = check_choice("fingerprint", self.fingerprint, tuple(KIND_DEFAULTS))
        fingerprint = Fingerprint().with_options(kind, self.bits, self.as_drawn)
        return fingerprint.byte_count if check_boolean("packed", self.packed) else fingerprint.bits

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.requires_fit = False
        tags.input_tags.string = tags.input_tags.one_d_array = True
        tags.transformer_tags.preserves_dtype = []
        return tags


class _FingerprintClusterer(ClusterMixin, BaseEstimator):
    """The base class of the clusterers. Each parameter that is named like a method option is passed to the method."""

    _method_name: str
    fingerprint: str
    threads: int | None

    def fit(self, X: Any, y: Any = None) -> Self:
        """Cluster the SMILES or fingerprints in `X`. `y` is ignored."""
        options = {name: value for name, value in self.get_params().items() if name in METHOD_OPTIONS}
        options["method"] = self._method_name
        if self._method_name != "butina":
            options["refine"] = "off"
        defaults = get_defaults_by_name(self.fingerprint)
        method, _ = resolve_method(options, defaults)
        packed = self._pack_input(X)
        if not len(packed):
            raise UsageError("X is empty. Pass at least one compound.")
        rows = to_fingerprint_rows(packed)
        with limit_threads(check_thread_count(self.threads)):
            clusterer = Clusterer(InMemorySource(rows), method)
            threshold = clusterer.resolve_threshold(defaults)
            partition = clusterer.build_partition(threshold)
        self.labels_ = relabel_by_size(partition.labels)
        self.n_clusters_ = len(partition.medoids)
        self.similarity_ = threshold.similarity
        # A Butina cluster is represented by its centre. Without subclusters, any other cluster's centre is its medoid.
        self.representative_indices_ = np.empty(self.n_clusters_, np.int64)
        self.representative_indices_[self.labels_] = partition.centres
        self._byte_count = packed.shape[1]
        self._predictor = ClusterPredictor.from_partition(clusterer, threshold, partition, self.labels_)
        return self

    def predict(self, X: Any) -> IntArray:
        """Return the label of the cluster that each compound of `X` would join by itself, or else -1."""
        check_is_fitted(self)
        packed = self._pack_input(X)
        if not len(packed):
            return np.full(0, UNASSIGNED)
        if packed.shape[1] != self._byte_count:
            raise UsageError(
                f"X has fingerprints of {packed.shape[1]} bytes, but {type(self).__name__} was fitted on "
                f"{self._byte_count}. Use one fingerprint for both."
            )
        with limit_threads(check_thread_count(self.threads)):
            return self._predictor.predict_labels(to_fingerprint_rows(packed))

    def _pack_input(self, X: Any) -> Array:
        values = (X != 0).toarray() if issparse(X) else _unwrap_smiles_table(X)
        return pack_fingerprints(values, self.fingerprint, self.threads)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.string = tags.input_tags.one_d_array = tags.input_tags.sparse = True
        return tags


class BitBirch(_FingerprintClusterer):
    """BitBIRCH clustering. The parameters are those of `molclustdb.bitbirch`, and None selects the default.

    Attributes:
        labels_: (n,) int64 labels that count from 0, the largest cluster first.
        n_clusters_: The number of clusters.
        representative_indices_: (n_clusters_,) int64. The row of each cluster's medoid.
        similarity_: The threshold that was used.
    """

    _method_name = "bitbirch"

    def __init__(
        self,
        similarity: float | Literal["auto"] | None = None,
        *,
        sigmas: float | None = None,
        merge: MergeCriterion | None = None,
        tolerance: float | None = None,
        fixed_tolerance: bool = False,
        classic: bool = False,
        branching_factor: int | None = None,
        recluster: int | None = None,
        recluster_sigmas: float | None = None,
        recluster_merge: MergeCriterion | None = None,
        break_largest: int | None = None,
        fingerprint: str = "ecfp4",
        threads: int | None = None,
    ) -> None:
        self.similarity = similarity
        self.sigmas = sigmas
        self.merge = merge
        self.tolerance = tolerance
        self.fixed_tolerance = fixed_tolerance
        self.classic = classic
        self.branching_factor = branching_factor
        self.recluster = recluster
        self.recluster_sigmas = recluster_sigmas
        self.recluster_merge = recluster_merge
        self.break_largest = break_largest
        self.fingerprint = fingerprint
        self.threads = threads


class Butina(_FingerprintClusterer):
    """Exact Butina clustering. The parameters are those of `molclustdb.butina`, and None selects the default.

    The attributes are those of `BitBirch`, but `representative_indices_` holds the row of each cluster's centre.
    """

    _method_name = "butina"

    def __init__(
        self,
        similarity: float | None = None,
        *,
        distance: float | None = None,
        reorder: bool = False,
        attach_singletons: bool = False,
        fingerprint: str = "ecfp4",
        threads: int | None = None,
    ) -> None:
        self.similarity = similarity
        self.distance = distance
        self.reorder = reorder
        self.attach_singletons = attach_singletons
        self.fingerprint = fingerprint
        self.threads = threads


class Leiden(_FingerprintClusterer):
    """Leiden clustering. The parameters are those of `molclustdb.leiden`, and None selects the default.

    The attributes are those of `BitBirch`.
    """

    _method_name = "leiden"

    def __init__(
        self,
        similarity: float | None = None,
        *,
        neighbours: int | None = None,
        resolution: float | None = None,
        fingerprint: str = "ecfp4",
        threads: int | None = None,
    ) -> None:
        self.similarity = similarity
        self.neighbours = neighbours
        self.resolution = resolution
        self.fingerprint = fingerprint
        self.threads = threads


class ClusterKFold(BaseCrossValidator):
    """K-fold cross-validation that keeps each cluster in one fold, with folds of about equal size.

    Args:
        n_splits: The number of folds, at least 2.
        clusterer: An estimator with `fit_predict`, of which a clone clusters `X`. Default: `Leiden()`. Each row with a
            negative label, which marks noise in scikit-learn, counts as a cluster of its own.
        random_state: The seed that decides which clusters share a fold, a `RandomState`, or None for a random one.
    """

    def __init__(self, n_splits: int = 5, *, clusterer: Any = None, random_state: Any = 0) -> None:
        self.n_splits = check_integer("n_splits", n_splits, 2)
        self.clusterer = clusterer
        self.random_state = random_state

    def get_n_splits(self, X: Any = None, y: Any = None, groups: Any = None) -> int:
        """Return the number of folds. The arguments are ignored."""
        return self.n_splits

    def split(self, X: Any, y: Any = None, groups: Any = None) -> Iterator[tuple[IntArray, IntArray]]:
        """Yield the row indices of the training set and the test set of each fold. `y` is ignored.

        If `groups`, (n,), is given, it holds the cluster of each row, and `X` is not clustered.
        """
        X, y, groups = indexable(X, y, groups)
        if groups is None:
            labels = np.asarray(clone(Leiden() if self.clusterer is None else self.clusterer).fit_predict(X))
            groups = np.where(labels < 0, -1 - np.arange(len(labels)), labels)
        _, labels, sizes = np.unique(groups, return_inverse=True, return_counts=True)
        if len(sizes) < self.n_splits:
            raise UsageError(
                f"n_splits={self.n_splits} needs at least as many clusters, got {len(sizes)}. "
                "Lower n_splits, or pass a clusterer that forms smaller clusters."
            )
        seed = check_random_state(self.random_state).randint(2**31)
        folds = assign_clusters_to_parts(sizes, [1 / self.n_splits] * self.n_splits, seed)[labels]
        for fold in range(self.n_splits):
            yield np.flatnonzero(folds != fold), np.flatnonzero(folds == fold)


def _unwrap_smiles_table(X: Any) -> Any:
    """Return the column of `X` if it is a table with one column of SMILES, as `ColumnTransformer` passes. Else `X`."""
    is_nested_list = isinstance(X, list) and bool(X) and isinstance(X[0], list) and len(X[0]) == 1
    if is_nested_list or getattr(X, "shape", ())[1:] == (1,):
        column = np.asarray(X, object)[:, 0]
        return column if is_smiles_column(column) else X
    return X
