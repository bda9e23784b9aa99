"""Queries that read the members and clusters of a run into numpy arrays."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray

from molclustdb.db.bulk import fetch_packed_array
from molclustdb.db.queries.clusterings import Clustering
from molclustdb.db.queries.libraries import SERIAL_BITS
from molclustdb.db.session import BigintArray, Session

Int64Array = NDArray[np.int64]

MEMBERS_PER_QUERY = 1 << 18
CLUSTER_IDS_PER_QUERY = MEMBERS_PER_QUERY // 64
CLUSTER_BYTES_PER_QUERY = 1 << 24

# In the order of the fields of `MemberArrays` and `ClusterArrays`.
MEMBER_COLUMNS = ("compound_key", "cluster_id", "subcluster_id", "centre_key", "is_false_singleton")
CLUSTER_COLUMNS = ("cluster_id", "size", "medoid_key", "isim", "subclusters", "centroid")

# Each expression packs one row into the bytes of one record of the matching dtype.
PACKED_MEMBER_SQL = """int8send(compound_key) || int8send(cluster_id) || int8send(subcluster_id)
                       || int8send(centre_key) || boolsend(is_false_singleton)"""
PACKED_CLUSTER_SQL = """int8send(cluster_id) || int8send(size) || int8send(medoid_key) || float8send(isim)
                        || int8send(subclusters) || centroid"""
MEMBER_DTYPE = np.dtype({"names": MEMBER_COLUMNS, "formats": [">i8", ">i8", ">i8", ">i8", "?"]})


@dataclass
class ColumnArrays:
    """A table with one array for each field. All have the same length, and the first is the ascending primary key."""

    def get_arrays(self) -> list[NDArray[Any]]:
        """Return the arrays in field order."""
        return [getattr(self, field.name) for field in fields(self)]

    @classmethod
    def concatenate_tables(cls, tables: Sequence[Self]) -> Self:
        """Return the rows of one or more `tables` in sequence. The caller must restore the order of the primary key."""
        return cls(*map(np.concatenate, zip(*(table.get_arrays() for table in tables), strict=True)))

    def __len__(self) -> int:
        return len(self.get_arrays()[0])

    def __getitem__(self, selector: Any) -> Self:
        """Select rows by slice, index array or boolean mask."""
        return type(self)(*(array[selector] for array in self.get_arrays()))

    def find_indices(self, primary_keys: Int64Array) -> Int64Array:
        """Return the row index of each of `primary_keys`, or -1 where it is absent."""
        return find_sorted_indices(self.get_arrays()[0], primary_keys)

    def mark_rows_missing_from(self, other: "ColumnArrays") -> NDArray[np.bool_]:
        """Return a mask, (len(self),), that is true for each row that `other` lacks or has with other values."""
        arrays, other_arrays = self.get_arrays(), other.get_arrays()
        # Centroid widths differ when the fingerprint has changed.
        has_same_widths = [array.shape[1:] for array in arrays] == [array.shape[1:] for array in other_arrays]
        if not len(other) or not has_same_widths:
            return np.ones(len(self), bool)
        other_indices = other.find_indices(arrays[0])
        is_missing = other_indices < 0
        for array, other_array in zip(arrays[1:], other_arrays[1:], strict=True):
            is_missing |= (array != other_array[other_indices]).any(axis=tuple(range(1, array.ndim)))
        return is_missing


@dataclass
class MemberArrays(ColumnArrays):
    """Rows of `molclust.member`, sorted by compound key. Each array has the shape (member_count,)."""

    keys: Int64Array
    cluster_ids: Int64Array
    subcluster_ids: Int64Array
    centre_keys: Int64Array
    is_false_singleton: NDArray[np.bool_]

    @classmethod
    def create_empty(cls) -> Self:
        """Return arrays with no rows."""
        return cls(*_unpack_columns(MEMBER_DTYPE, []))


@dataclass
class ClusterArrays(ColumnArrays):
    """Rows of `molclust.cluster`, sorted by id. Each array but `centroids` has the shape (cluster_count,)."""

    ids: Int64Array
    sizes: Int64Array
    medoid_keys: Int64Array
    isims: NDArray[np.float64]
    subcluster_counts: Int64Array
    centroids: NDArray[np.uint8]  # (cluster_count, fingerprint bytes); for Butina, the fingerprint of the centre

    @classmethod
    def create_empty(cls, fingerprint_byte_count: int) -> Self:
        """Return arrays with no rows, and centroids of `fingerprint_byte_count` bytes."""
        return cls(*_unpack_columns(_build_cluster_dtype(fingerprint_byte_count), []))


def find_sorted_indices(sorted_values: Int64Array, query_values: Int64Array) -> Int64Array:
    """Return the index in the ascending `sorted_values` of each of `query_values`, or -1 where it is absent."""
    if not len(sorted_values):
        return np.full(len(query_values), -1)
    indices = np.minimum(np.searchsorted(sorted_values, query_values), len(sorted_values) - 1)
    indices[sorted_values[indices] != query_values] = -1
    return indices


def read_members(
    session: Session, clustering: Clustering, cluster_ids: Int64Array | None = None, keys: Int64Array | None = None
) -> MemberArrays:
    """Read the members of `clustering`: those in `cluster_ids`, or else those with `keys`, or else all.

    It takes several queries, so the caller must hold the clustering's lock or a snapshot.
    """
    subquery = _build_run_subquery("member", MEMBER_COLUMNS, clustering)

    def fetch_batch(condition: str, **parameters: Any) -> NDArray[Any]:
        clauses = f"FROM {subquery} WHERE {condition}"
        return fetch_packed_array(session, MEMBER_DTYPE, PACKED_MEMBER_SQL, clauses, **parameters)

    def fetch_matching_batches(column: str, values: Int64Array, batch_size: int) -> list[NDArray[Any]]:
        values = np.unique(values)
        return [
            fetch_batch(f"{column} = ANY(%(values)s)", values=BigintArray(values[start : start + batch_size]))
            for start in range(0, len(values), batch_size)
        ]

    if cluster_ids is not None:
        batches = fetch_matching_batches("cluster_id", cluster_ids, CLUSTER_IDS_PER_QUERY)
    elif keys is not None:
        batches = fetch_matching_batches("compound_key", keys, MEMBERS_PER_QUERY)
    else:
        batches = [
            fetch_batch("compound_key BETWEEN %(first_key)s AND %(last_key)s", first_key=first_key, last_key=last_key)
            for first_key, last_key in _split_key_space(clustering)
        ]
    return MemberArrays(*_unpack_columns(MEMBER_DTYPE, batches))


def read_members_in_cluster_range(
    session: Session, clustering: Clustering, first_id: int, last_id: int
) -> MemberArrays:
    """Read the members of the clusters from `first_id` to `last_id` inclusive, in one query."""
    subquery = _build_run_subquery("member", MEMBER_COLUMNS, clustering)
    clauses = f"FROM {subquery} WHERE cluster_id BETWEEN %(first_id)s AND %(last_id)s"
    # An index scan would visit each page once for each cluster. A bitmap scan visits it once.
    session.execute("SET LOCAL enable_indexscan = off")
    rows = fetch_packed_array(session, MEMBER_DTYPE, PACKED_MEMBER_SQL, clauses, first_id=first_id, last_id=last_id)
    session.execute("SET LOCAL enable_indexscan TO DEFAULT")
    return MemberArrays(*_unpack_columns(MEMBER_DTYPE, [rows]))


def read_cluster_medoids(session: Session, clustering: Clustering, cluster_id: int | None) -> list[Int64Array]:
    """Return the ascending ids, the sizes and the medoid keys of all clusters, or only of `cluster_id`."""
    columns = ("cluster_id", "size", "medoid_key")
    dtype = np.dtype([(name, ">i8") for name in columns])
    subquery = _build_run_subquery("cluster", columns, clustering)
    clauses = f"FROM {subquery}" if cluster_id is None else f"FROM {subquery} WHERE cluster_id = %(id)s"
    row_expression = " || ".join(f"int8send({name})" for name in columns)
    return _unpack_columns(dtype, [fetch_packed_array(session, dtype, row_expression, clauses, id=cluster_id)])


def read_clusters(session: Session, clustering: Clustering) -> ClusterArrays:
    """Read all clusters of `clustering`. The caller must hold the clustering's lock or a snapshot."""
    dtype = _build_cluster_dtype(clustering.definition.fingerprint.byte_count)
    subquery = _build_run_subquery("cluster", CLUSTER_COLUMNS, clustering)
    clauses = f"FROM {subquery} WHERE cluster_id BETWEEN %(first_id)s AND %(last_id)s"
    batch_size = CLUSTER_BYTES_PER_QUERY // dtype.itemsize
    batches = [
        fetch_packed_array(session, dtype, PACKED_CLUSTER_SQL, clauses, first_id=start, last_id=start + batch_size - 1)
        for start in range(1, clustering.last_cluster_id + 1, batch_size)
    ]
    return ClusterArrays(*_unpack_columns(dtype, batches))


def _build_cluster_dtype(fingerprint_byte_count: int) -> np.dtype[Any]:
    formats = [">i8", ">i8", ">i8", ">f8", ">i8", f"({fingerprint_byte_count},)u1"]
    return np.dtype({"names": CLUSTER_COLUMNS, "formats": formats})


def _build_run_subquery(table: Literal["member", "cluster"], columns: tuple[str, ...], clustering: Clustering) -> str:
    """Return a subquery for the rows of `table` that belong to the run `clustering.run_id`."""
    column_list = ", ".join(columns)
    condition = f"clustering_id = {clustering.clustering_id}"
    if clustering.is_current:
        return f"(SELECT {column_list} FROM molclust.{table} WHERE {condition}) AS stored"
    condition += f" AND since_run <= {clustering.run_id}"
    return f"""(SELECT {column_list} FROM molclust.{table} WHERE {condition} UNION ALL
                SELECT {column_list} FROM molclust.past_{table} WHERE {condition} AND until_run > {clustering.run_id}
               ) AS stored"""


def _split_key_space(clustering: Clustering) -> list[tuple[int, int]]:
    """Return inclusive key ranges to read one by one. They cover all of int64, so `verify` sees invalid keys too."""
    # `past_member` has no index on the key, so an earlier run is read in fewer, larger ranges.
    range_size = MEMBERS_PER_QUERY if clustering.is_current else 32 * MEMBERS_PER_QUERY
    boundaries = sorted(
        (int(library_id) << SERIAL_BITS) + serial
        for library_id, (last_serial, _) in clustering.marks.items()
        for serial in range(range_size, last_serial, range_size)
    )
    first_keys = [-(2**63), *(boundary + 1 for boundary in boundaries)]
    last_keys = [*boundaries, 2**63 - 1]
    return list(zip(first_keys, last_keys, strict=True))


def _unpack_columns(dtype: np.dtype[Any], batches: list[NDArray[Any]]) -> list[NDArray[Any]]:
    """Concatenate `batches` of records into one native-endian array for each field of `dtype`, sorted by the first."""
    batches = [np.zeros(0, dtype), *batches]
    columns = [
        np.concatenate([batch[name] for batch in batches], dtype=dtype[name].base.newbyteorder("="))
        for name in dtype.names or ()
    ]
    if (columns[0][1:] < columns[0][:-1]).any():
        sort_order = np.argsort(columns[0])
        for column_index, column in enumerate(columns):  # one at a time, to bound peak memory
            columns[column_index] = column[sort_order]
    return columns
