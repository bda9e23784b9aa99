"""Queries on the skeleton index, which maps a skeleton hash to the compound versions that have it.

A B-tree with a row for each compound would add seconds to the import of a million. Instead, the low bits of a hash
select one of `BUCKET_COUNT` buckets, and each write appends one row of packed entries to each bucket that it touches.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import orjson
from numpy.typing import NDArray
from psycopg.rows import tuple_row

from molclustdb.db.queries.libraries import Library
from molclustdb.db.queries.members import Int64Array
from molclustdb.db.session import BigintArray, Session
from molclustdb.errors import ConflictError

BUCKET_COUNT = 1024
MAX_WRITE_ENTRIES = 1 << 21
_ENTRY_DTYPE = np.dtype([("hash", "<u4"), ("serial_offset", "<u4")])

Hashes = NDArray[np.uint32]


class SkeletonEntries(NamedTuple):
    """Compound `keys` and their skeleton `hashes`, both of shape (entry_count,)."""

    keys: Int64Array
    hashes: Hashes

    def select_rows(self, indices: NDArray[np.bool_] | NDArray[np.intp] | slice) -> "SkeletonEntries":
        return SkeletonEntries(self.keys[indices], self.hashes[indices])


def concatenate_entries(parts: Sequence[SkeletonEntries]) -> SkeletonEntries:
    empty = SkeletonEntries(np.zeros(0, np.int64), np.zeros(0, np.uint32))
    return SkeletonEntries._make(map(np.concatenate, zip(empty, *parts, strict=True)))


def fetch_indexed_serial(session: Session, library: Library, version: str) -> int:
    """Return the serial number up to which the index of `library` has hashes of `version`, or 0 if it has none."""
    serial = session.fetch_value(
        "SELECT through_serial FROM molclust.skeleton_index WHERE library_id = %(id)s AND version = %(version)s",
        id=library.library_id,
        version=version,
    )
    return serial or 0


def append_hashes(session: Session, library: Library, version: str, after_serial: int, hashes: Hashes) -> None:
    """Store `hashes` for the serials that follow `after_serial`, replacing the whole index if that is 0.

    The caller holds the library's lock.
    """
    if not after_serial:
        session.execute("DELETE FROM molclust.skeleton_bucket WHERE library_id = %(id)s", id=library.library_id)
    session.execute(
        """INSERT INTO molclust.skeleton_index VALUES (%(id)s, %(version)s, %(serial)s)
           ON CONFLICT (library_id) DO UPDATE SET version = %(version)s, through_serial = %(serial)s""",
        id=library.library_id,
        version=version,
        serial=after_serial + len(hashes),
    )
    statement = "COPY molclust.skeleton_bucket (library_id, bucket, first_serial, entries) FROM STDIN (FORMAT binary)"
    with session.connection.cursor().copy(statement) as copy:
        copy.set_types(["int4", "int4", "int8", "bytea"])
        for start in range(0, len(hashes), MAX_WRITE_ENTRIES):
            block = hashes[start : start + MAX_WRITE_ENTRIES]
            buckets = (block % BUCKET_COUNT).astype(np.uint16)
            order = np.argsort(buckets, kind="stable")
            entries = np.empty(len(block), _ENTRY_DTYPE)
            entries["hash"], entries["serial_offset"] = block[order], order
            used_buckets, starts = np.unique(buckets[order], return_index=True)
            for bucket, bucket_entries in zip(used_buckets.tolist(), np.split(entries, starts[1:]), strict=True):
                copy.write_row((library.library_id, bucket, after_serial + start + 1, bucket_entries.tobytes()))


def read_entries(session: Session, library: Library, version: str, hashes: Hashes | None) -> SkeletonEntries:
    """Return the entries of `library` that have one of `hashes`, or all if that is None. Some may be withdrawn."""
    buckets = np.arange(BUCKET_COUNT) if hashes is None else np.unique(hashes % BUCKET_COUNT)
    cursor = session.connection.cursor(binary=True, row_factory=tuple_row).execute(
        """SELECT b.first_serial, b.entries FROM molclust.skeleton_index
           LEFT JOIN LATERAL (SELECT first_serial, entries FROM molclust.skeleton_bucket
                              WHERE library_id = %(id)s AND bucket = ANY(%(buckets)s::int[]) OFFSET 0) b ON true
           WHERE library_id = %(id)s AND version = %(version)s""",
        {"id": library.library_id, "version": version, "buckets": BigintArray(buckets)},
    )
    rows = cursor.fetchall()
    if not rows:
        raise ConflictError(f"{library.name} was dropped or indexed by another RDKit version meanwhile. Try again.")
    rows = [row for row in rows if row[1] is not None]
    entries = np.frombuffer(b"".join(packed for _, packed in rows), _ENTRY_DTYPE)
    entry_counts = np.array([len(packed) // _ENTRY_DTYPE.itemsize for _, packed in rows], np.int64)
    serials = np.repeat(np.array([serial for serial, _ in rows], np.int64), entry_counts) + entries["serial_offset"]
    is_selected = serials <= library.last_serial
    if hashes is not None:
        is_selected &= np.isin(entries["hash"], hashes)
    return SkeletonEntries(library.get_compound_key(0) + serials[is_selected], entries["hash"][is_selected])


def fetch_current_smiles(session: Session, keys: Int64Array) -> dict[int, str]:
    """Return the SMILES of those of `keys` that are not withdrawn, in ascending order of key."""
    if not len(keys):
        return {}
    # OFFSET 0 forces index lookups, even if the statistics of a table that was just filled are out of date.
    pairs_json = session.fetch_value(
        """SELECT json_agg(json_build_array(key, smiles) ORDER BY key)::text FROM unnest(%(keys)s) AS key,
           LATERAL (SELECT smiles, withdrawn_revision FROM molclust.compound WHERE compound_key = key OFFSET 0) c
           WHERE withdrawn_revision IS NULL""",
        keys=BigintArray(keys),
    )
    return dict(orjson.loads(pairs_json or "[]"))
