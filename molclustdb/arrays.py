"""Clustering and picking of fingerprints in memory, with no database. The results equal those of the database.

Fingerprints are an (n, bytes) uint8 array, as `numpy.packbits(bits, axis=1, bitorder="little")` returns. An (n, bits)
matrix of booleans or of zeros and ones, and a list of RDKit bit vectors, are packed first. SMILES are fingerprinted as
`compute_fingerprints` does by default.
"""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal, Unpack

import numpy as np

from molclustdb.algorithms.bits import Cutoff, argsort_descending, to_fingerprint_rows
from molclustdb.algorithms.clustering.methods import Clusterer
from molclustdb.algorithms.fingerprint_source import InMemorySource
from molclustdb.algorithms.selection.maxmin import pick_maxmin
from molclustdb.algorithms.selection.picks import pick_by_sphere_exclusion
from molclustdb.chem.smiles_arrays import compute_fingerprints, is_smiles_column
from molclustdb.config.argument_types import UNCHECKED, check_argument_types
from molclustdb.config.definition import resolve_method
from molclustdb.config.fingerprints import KIND_DEFAULTS, MACCS_BITS, MAX_BITS, KindDefaults
from molclustdb.config.method_options import BitBirchOptions, ButinaOptions, document_method_options
from molclustdb.config.threads import limit_threads
from molclustdb.config.validation import check_choice, check_integer, check_number, check_thread_count
from molclustdb.errors import InputError, UsageError
from molclustdb.kernels.rows import Array, FingerprintRows, IntArray
from molclustdb.parameter_names import format_parameter

Fingerprints = Annotated[Array | Sequence[Any], UNCHECKED]
RowIndices = Annotated[Array | Sequence[int], UNCHECKED]

# A uint8 matrix of zeros and ones is taken as unpacked from this width on: MACCS keys without their unused first bit.
MIN_UNPACKED_WIDTH = MACCS_BITS - 1
BINARY_CHECK_ROW_COUNT = 1024


@document_method_options
@check_argument_types
def bitbirch(
    packed: Fingerprints,
    similarity: float | Literal["auto"] | None = None,
    *,
    fingerprint: str = "ecfp4",
    threads: int | None = None,
    **options: Unpack[BitBirchOptions],
) -> IntArray:
    """Cluster with BitBIRCH, and return (n,) int64 labels that count from 0, the largest cluster first.

    Args:
        packed: An (n, bytes) uint8 array, an (n, bits) boolean matrix, or a list of RDKit bit vectors or SMILES.
        similarity: The threshold, from 0 to 1. Default: "auto".
        fingerprint: The kind of the fingerprints. It selects the defaults, and is computed for SMILES.
        threads: The number of cores to use. Default: all.
    """
    labels = _compute_labels(packed, fingerprint, threads, {"similarity": similarity, **options})
    return relabel_by_size(labels)


@document_method_options
@check_argument_types
def butina(
    packed: Fingerprints,
    similarity: float | None = None,
    *,
    centres: bool = False,
    fingerprint: str = "ecfp4",
    threads: int | None = None,
    **options: Unpack[ButinaOptions],
) -> IntArray:
    """Cluster with exact Butina, and return (n,) int64 labels that count from 0, the largest cluster first.

    Args:
        packed: An (n, bytes) uint8 array, an (n, bits) boolean matrix, or a list of RDKit bit vectors or SMILES.
        similarity: The minimum similarity of a member to its centre. The default depends on `fingerprint`.
        centres: Whether to return the row index of each row's centre instead of a label.
        fingerprint: The kind of the fingerprints. It selects the defaults, and is computed for SMILES.
        threads: The number of cores to use. Default: all.
    """
    labels = _compute_labels(packed, fingerprint, threads, {"method": "butina", "similarity": similarity, **options})
    return labels if centres else relabel_by_size(labels)


@check_argument_types
def jarvis_patrick(
    packed: Fingerprints,
    neighbours: int | None = None,
    shared: int | None = None,
    *,
    fingerprint: str = "ecfp4",
    threads: int | None = None,
) -> IntArray:
    """Cluster with Jarvis-Patrick, and return (n,) int64 labels that count from 0, the largest cluster first.

    Args:
        packed: An (n, bytes) uint8 array, an (n, bits) boolean matrix, or a list of RDKit bit vectors or SMILES.
        neighbours: The length of each row's neighbour list. Two rows are linked only if each is in the other's list.
        shared: The minimum number of neighbours that two linked rows have in common.
        fingerprint: The kind of the fingerprints. It selects the defaults, and is computed for SMILES.
        threads: The number of cores to use. Default: all.
    """
    options = {"method": "jarvis-patrick", "neighbours": neighbours, "shared": shared}
    return relabel_by_size(_compute_labels(packed, fingerprint, threads, options))


@check_argument_types
def leiden(
    packed: Fingerprints,
    similarity: float | None = None,
    *,
    neighbours: int | None = None,
    resolution: float | None = None,
    fingerprint: str = "ecfp4",
    threads: int | None = None,
) -> IntArray:
    """Find chemical series with Leiden, and return (n,) int64 labels that count from 0, the largest cluster first.

    Args:
        packed: An (n, bytes) uint8 array, an (n, bits) boolean matrix, or a list of RDKit bit vectors or SMILES.
        similarity: The minimum similarity of two linked rows. The default depends on `fingerprint`.
        neighbours: The number of nearest rows to which each row is linked.
        resolution: The minimum density of links in a cluster, from 0 to 1. A higher one gives smaller clusters.
        fingerprint: The kind of the fingerprints. It selects the defaults, and is computed for SMILES.
        threads: The number of cores to use. Default: all.
    """
    options = {"method": "leiden", "similarity": similarity, "neighbours": neighbours, "resolution": resolution}
    return relabel_by_size(_compute_labels(packed, fingerprint, threads, options))


@check_argument_types
def maxmin(
    packed: Fingerprints,
    count: int,
    first: RowIndices = (),
    *,
    avoid: Fingerprints | None = None,
    fingerprint: str = "ecfp4",
    threads: int | None = None,
) -> IntArray:
    """Repeatedly pick the row that is least similar to all earlier picks, and return the int64 row indices in order.

    Args:
        packed: An (n, bytes) uint8 array, an (n, bits) boolean matrix, or a list of RDKit bit vectors or SMILES.
        count: The number of rows to pick. If it exceeds n, all rows are picked.
        first: The indices of the rows to pick first.
        avoid: Other fingerprints, which count as already picked.
        fingerprint: The kind of fingerprint that is computed for SMILES.
        threads: The number of cores to use. Default: all.
    """
    packed = pack_fingerprints(packed, fingerprint, threads)
    check_integer("count", count, 1)
    first_indices = _check_row_indices("first", first, len(packed))
    if len(first_indices) > count:
        raise UsageError(
            f"{format_parameter('first')} has {len(first_indices)} rows, more than {format_parameter('count', count)}. "
            "Increase the count."
        )
    with limit_threads(check_thread_count(threads)):
        return pick_maxmin(
            to_fingerprint_rows(packed), count, first_indices, _convert_avoided(avoid, packed, fingerprint, threads)
        )[0]


@check_argument_types
def sphere_exclusion(
    packed: Fingerprints,
    similarity: float | None = None,
    *,
    count: int | None = None,
    order: RowIndices | None = None,
    avoid: Fingerprints | None = None,
    fingerprint: str = "ecfp4",
    threads: int | None = None,
) -> IntArray:
    """Pick each row that is not similar to an earlier pick, and return the int64 row indices in order.

    Args:
        packed: An (n, bytes) uint8 array, an (n, bits) boolean matrix, or a list of RDKit bit vectors or SMILES.
        similarity: The similarity to a pick at which a row is excluded. The default depends on `fingerprint`.
        count: The maximum number of rows to pick. Default: no limit.
        order: The indices of the candidate rows, best first. Default: all rows.
        avoid: Other fingerprints, which count as already picked.
        fingerprint: The kind of the fingerprints. It selects the defaults, and is computed for SMILES.
        threads: The number of cores to use. Default: all.
    """
    packed = pack_fingerprints(packed, fingerprint, threads)
    kind_defaults = get_defaults_by_name(fingerprint)
    cutoff = Cutoff(
        kind_defaults.butina_threshold if similarity is None else check_number("similarity", similarity, 0, 1)
    )
    max_count = len(packed) if count is None else check_integer("count", count, 1)
    candidates = np.arange(len(packed)) if order is None else _check_row_indices("order", order, len(packed))
    with limit_threads(check_thread_count(threads)):
        avoided_rows = _convert_avoided(avoid, packed, fingerprint, threads)
        if cutoff.value == 0:  # every pair passes, but the index reports only those that share a bit
            return candidates[: 0 if len(avoided_rows) else 1]
        return pick_by_sphere_exclusion(to_fingerprint_rows(packed), candidates, cutoff, max_count, avoided_rows)


def _compute_labels(
    packed: Fingerprints, fingerprint: str, threads: int | None, options: Mapping[str, Any]
) -> IntArray:
    """Cluster with the method in `options`, and return (n,) int64 labels that are equal within a cluster."""
    kind_defaults = get_defaults_by_name(fingerprint)
    method, _ = resolve_method(options, kind_defaults)
    with limit_threads(check_thread_count(threads)):
        clusterer = Clusterer(
            InMemorySource(to_fingerprint_rows(pack_fingerprints(packed, fingerprint, threads))), method
        )
        return clusterer.compute_labels(clusterer.resolve_threshold(kind_defaults))


def relabel_by_size(labels: IntArray) -> IntArray:
    """Renumber the (n,) `labels` from 0, in descending order of cluster size."""
    sizes = np.bincount(labels)
    ranks = np.empty(len(sizes), np.int64)
    ranks[argsort_descending(sizes)] = np.arange(len(sizes))
    return ranks[labels]


def _convert_avoided(
    avoid: Fingerprints | None, packed: Array, fingerprint: str, threads: int | None
) -> FingerprintRows:
    """Return `avoid` in the kernels' row layout, and check that it has the width of `packed`."""
    avoid = packed[:0] if avoid is None else pack_fingerprints(avoid, fingerprint, threads)
    if not len(avoid) or not len(packed):
        return to_fingerprint_rows(packed[:0])
    if avoid.shape[1] != packed.shape[1]:
        raise InputError(
            f"{format_parameter('avoid')} must have {packed.shape[1]} bytes in each row, got {avoid.shape[1]}. "
            "Use one fingerprint for both."
        )
    return to_fingerprint_rows(avoid)


def get_defaults_by_name(fingerprint: str) -> KindDefaults:
    return KIND_DEFAULTS[check_choice("fingerprint", fingerprint, tuple(KIND_DEFAULTS))]


def _check_row_indices(name: str, values: RowIndices, row_count: int) -> IntArray:
    """Return the argument `name` as a 1-D int64 array of distinct indices below `row_count`."""
    indices = np.asarray(values)
    is_in_range = not indices.size or (indices.dtype.kind in "iu" and indices.min() >= 0 and indices.max() < row_count)
    if indices.ndim != 1 or not is_in_range:
        raise UsageError(f"{format_parameter(name)} must be a list of row indices, from 0 and below {row_count:,}.")
    if len(np.unique(indices)) < len(indices):
        raise UsageError(f"{format_parameter(name)} lists a row twice. List each row once.")
    return indices.astype(np.int64)


def pack_fingerprints(fingerprints: Fingerprints, kind: str, threads: int | None) -> Array:
    """Return `fingerprints`, in any accepted form, as an (n, bytes) uint8 array."""
    if isinstance(fingerprints, list | tuple) and not fingerprints:
        return np.zeros((0, 1), np.uint8)
    if is_smiles_column(fingerprints):
        return compute_fingerprints(fingerprints, kind, threads=threads)
    if isinstance(fingerprints, list | tuple) and type(fingerprints[0]).__name__ == "ExplicitBitVect":
        packed = _pack_bit_vectors(fingerprints)
    else:
        packed = _pack_matrix(fingerprints)
    if not 1 <= packed.shape[1] <= MAX_BITS // 8:
        raise InputError(f"Fingerprints must have 1 to {MAX_BITS // 8:,} bytes, got {packed.shape[1]:,}. Fold them.")
    return packed


def _pack_matrix(fingerprints: Fingerprints) -> Array:
    try:
        matrix = np.asarray(fingerprints)
    except ValueError:
        raise InputError("The fingerprints differ in length. Pass rows of one width.") from None
    if matrix.ndim != 2:
        raise InputError(f"Fingerprints must be a matrix with one in each row, got the shape {matrix.shape}.")
    if matrix.dtype == np.uint8 and (matrix.shape[1] < MIN_UNPACKED_WIDTH or not _is_binary(matrix)):
        return matrix
    if matrix.dtype.kind not in "biuf" or not _is_binary(matrix):
        raise InputError(
            f"Fingerprints must be packed uint8, or zeros and ones, not other {matrix.dtype} values. "
            "For counts use `counts > 0`; for packed words use `.view(numpy.uint8)`."
        )
    return np.packbits(matrix.astype(bool, copy=False), axis=1, bitorder="little")


def _is_binary(matrix: Array) -> bool:
    """Return whether all values are 0 or 1. It tests in blocks, so that packed input fails on its first rows."""
    blocks = (matrix[start : start + BINARY_CHECK_ROW_COUNT] for start in range(0, len(matrix), BINARY_CHECK_ROW_COUNT))
    return all(((block == 0) | (block == 1)).all() for block in blocks)


def _pack_bit_vectors(vectors: Sequence[Any]) -> Array:
    from rdkit import DataStructs

    for index, vector in enumerate(vectors):
        if not isinstance(vector, DataStructs.ExplicitBitVect) or len(vector) != len(vectors[0]):
            raise InputError(f"Row {index} is not a bit vector of {len(vectors[0])} bits, as row 0 is. Remove it.")
    buffer = bytearray().join(map(DataStructs.BitVectToBinaryText, vectors))
    return np.frombuffer(buffer, np.uint8).reshape(len(vectors), -1)
