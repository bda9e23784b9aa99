"""Read many rows of `molclust.members` into Arrow. The kernel computes the similarities, which avoids the joins."""

from collections.abc import Generator, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from molclustdb.algorithms.bits import compute_pair_similarities, get_word_count, to_fingerprint_rows
from molclustdb.db.arrow_reader import BATCH_ROWS
from molclustdb.db.queries.annotations import ClusterLabel
from molclustdb.db.queries.clusterings import Clustering
from molclustdb.db.queries.compound_columns import PROPERTIES_COLUMN, ColumnExpressions, CompoundColumnReader
from molclustdb.db.queries.exports import LABEL_COLUMNS
from molclustdb.db.queries.fingerprints import read_fingerprints
from molclustdb.db.queries.large_results import wrap_arrow_table
from molclustdb.db.queries.members import Int64Array, read_cluster_medoids, read_members_in_cluster_range
from molclustdb.db.session import Session
from molclustdb.results.table import Table

# Whole clusters are processed in groups of about this size. Each group takes one scan of the fingerprints.
GROUP_BYTES = 1 << 27
MEMBER_OVERHEAD_BYTES = 128  # an estimate for the arrays that hold a member, apart from its fingerprint
# The text of a group is read in chunks of about this size, which is estimated from a sample of the members.
CHUNK_BYTES = 3 << 24
SAMPLE_STEP = 500

NumericColumns = dict[str, NDArray[Any]]


def read_member_table(session: Session, clustering: Clustering, cluster_id: int | None) -> Table:
    """Return the members of `clustering`, or only those of `cluster_id`, by cluster with each medoid first."""
    batches = stream_members(session, clustering, cluster_id, PROPERTIES_COLUMN, order_by_similarity=True)
    with closing(batches):
        return wrap_arrow_table(pa.concat_tables(batches))


def stream_members(
    session: Session,
    clustering: Clustering,
    cluster_id: int | None,
    extra_columns: ColumnExpressions,
    *,
    order_by_similarity: bool,
) -> Generator[pa.Table, None, None]:
    """Yield batches of the rows of `molclust.members` as of the run of `clustering`. `session` needs a snapshot.

    A background thread uses `session`, so the generator must be exhausted or closed before the transaction ends.

    Args:
        cluster_id: The only cluster to read, or None for all.
        extra_columns: The columns that take the position of `properties`.
        order_by_similarity: Whether each cluster starts with its medoid and continues by descending similarity to it.
            Rows are ordered by cluster id before that, and by compound key after it.
    """

    def read_chunks() -> Iterator[tuple[NumericColumns, pa.Table]]:
        compound_reader = CompoundColumnReader(session, extra_columns)
        for cluster_ids, medoid_keys in _group_clusters(session, clustering, cluster_id):
            columns = _read_numeric_columns(session, clustering, cluster_ids, medoid_keys)
            _sort_columns(columns, order_by_similarity)
            sample = compound_reader.read_rows(columns["compound_key"][::SAMPLE_STEP])
            for chunk in _split_columns(columns, 1 + CHUNK_BYTES * len(sample) // sample.nbytes):
                yield chunk, compound_reader.read_rows(np.concatenate([chunk["compound_key"], chunk["centre_key"]]))

    # The server reads the next chunk while the caller processes the rows of this one.
    chunks = read_chunks()
    with ThreadPoolExecutor(1) as executor:
        future = executor.submit(next, chunks, None)
        while result := future.result():
            future = executor.submit(next, chunks, None)
            chunk, compounds = result
            for batch in _split_columns(chunk, BATCH_ROWS):
                yield _join_compounds(clustering.name, batch, compounds, extra_columns)


def append_label_columns(members: pa.Table, labels: Mapping[int, ClusterLabel]) -> pa.Table:
    """Return `members` with the `LABEL_COLUMNS` of each row's cluster, or unchanged if `labels` is empty."""
    if labels:
        indices = pc.index_in(members["cluster_id"], pa.array(list(labels), pa.int64()))
        for name, texts in zip(LABEL_COLUMNS, zip(*labels.values(), strict=True), strict=True):
            members = members.append_column(name, pa.array(texts, members["compound"].type).take(indices))
    return members


def _group_clusters(
    session: Session, clustering: Clustering, cluster_id: int | None
) -> Iterator[tuple[Int64Array, Int64Array]]:
    """Return the ascending ids and the medoid keys of each group of consecutive clusters."""
    cluster_ids, sizes, medoid_keys = read_cluster_medoids(session, clustering, cluster_id)
    member_bytes = 8 * get_word_count(clustering.definition.fingerprint.byte_count) + MEMBER_OVERHEAD_BYTES
    group_indices = (np.cumsum(sizes) - sizes) * member_bytes // GROUP_BYTES
    boundaries = np.flatnonzero(np.diff(group_indices)) + 1
    return zip(np.split(cluster_ids, boundaries), np.split(medoid_keys, boundaries), strict=True)


def _read_numeric_columns(
    session: Session, clustering: Clustering, cluster_ids: Int64Array, medoid_keys: Int64Array
) -> NumericColumns:
    """Return the members of the consecutive clusters `cluster_ids`, by compound key. Each has one of `medoid_keys`."""
    members = read_members_in_cluster_range(session, clustering, int(cluster_ids[0]), int(cluster_ids[-1]))
    byte_count = clustering.definition.fingerprint.byte_count
    rows = to_fingerprint_rows(read_fingerprints(session, clustering.recipe_id, byte_count, members.keys))
    member_indices = np.arange(len(members))
    # The medoid and the centres of a cluster are among its members.
    medoid_indices = members.find_indices(medoid_keys)[cluster_ids.searchsorted(members.cluster_ids)]
    centre_indices = members.find_indices(members.centre_keys)
    assert min(medoid_indices.min(), centre_indices.min()) >= 0
    return {
        "compound_key": members.keys,
        "cluster_id": members.cluster_ids,
        "subcluster_id": members.subcluster_ids,
        "centre_key": members.centre_keys,
        "is_false_singleton": members.is_false_singleton,
        "is_medoid": medoid_indices == member_indices,
        "similarity_to_medoid": compute_pair_similarities(rows, member_indices, rows, medoid_indices),
        "similarity_to_centre": compute_pair_similarities(rows, member_indices, rows, centre_indices),
    }


def _sort_columns(columns: NumericColumns, order_by_similarity: bool) -> None:
    """Sort `columns` in place as `stream_members` describes. Ties keep their order."""
    sort_keys = [-columns["similarity_to_medoid"], ~columns["is_medoid"]] if order_by_similarity else []
    order = np.lexsort([*sort_keys, columns["cluster_id"]])
    for name, column in columns.items():
        columns[name] = column[order]


def _split_columns(columns: NumericColumns, row_count: int) -> Iterator[NumericColumns]:
    """Yield consecutive slices of `columns` with at most `row_count` rows."""
    for start in range(0, len(columns["compound_key"]), row_count):
        yield {name: column[start : start + row_count] for name, column in columns.items()}


def _join_compounds(
    clustering_name: str, columns: NumericColumns, compounds: pa.Table, extra_names: Iterable[str]
) -> pa.Table:
    """Return the view's rows for `columns`. `compounds` has their members and centres, in ascending order of key."""
    keys, centre_keys = columns["compound_key"], columns["centre_key"]
    sorted_keys = compounds["compound_key"].to_numpy()
    members = compounds.take(sorted_keys.searchsorted(keys))
    centres = compounds.select(["library", "compound"]).take(sorted_keys.searchsorted(centre_keys))
    return pa.table(
        {
            "clustering": pa.repeat(clustering_name, len(keys)),
            **{name: columns[name] for name in ("cluster_id", "subcluster_id")},
            **{name: members[name] for name in ("library", "compound", "smiles", *extra_names)},
            **{name: columns[name] for name in ("similarity_to_medoid", "is_medoid")},
            "centre_library": centres["library"],
            "centre": centres["compound"],
            "similarity_to_centre": columns["similarity_to_centre"],
            "is_centre": keys == centre_keys,
            "is_false_singleton": columns["is_false_singleton"],
            "compound_key": keys,
        }
    )
