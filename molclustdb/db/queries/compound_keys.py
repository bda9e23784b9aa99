"""Queries that select compounds, as ascending int64 arrays of their keys.

Serials have no gaps and increase in commit order. So the watermark of a library, which is its last serial and its
revision, identifies exactly the compounds that it held at that time.
"""

from collections.abc import Sequence

import numpy as np
import psycopg
from numpy.typing import NDArray

from molclustdb.db.bulk import fetch_packed_array
from molclustdb.db.queries.clusterings import Watermarks
from molclustdb.db.queries.computed_properties import check_sets_computed
from molclustdb.db.queries.conditions import Condition, build_condition_error
from molclustdb.db.queries.libraries import SERIAL_BITS, Library
from molclustdb.db.queries.members import Int64Array
from molclustdb.db.session import BigintArray, Session
from molclustdb.db.user_sql import check_still_read_only

CHECKSUM_MODULUS = 2**63  # so that a checksum fits a bigint


def get_watermarks(libraries: Sequence[Library]) -> Watermarks:
    """Return the last serial and the revision of each of `libraries`, by library id."""
    return {str(library.library_id): [library.last_serial, library.revision] for library in libraries}


def read_current_keys(session: Session, libraries: Sequence[Library]) -> Int64Array:
    """Return the keys of the compounds that `libraries` held, not withdrawn, when they were read."""
    return read_key_changes_between(session, {}, get_watermarks(libraries))[0]


def read_key_changes_since(
    session: Session, libraries: Sequence[Library], watermarks: Watermarks
) -> tuple[Int64Array, Int64Array]:
    """Return the keys added to and the keys removed from `libraries` since `watermarks`."""
    return read_key_changes_between(session, watermarks, get_watermarks(libraries))


def read_key_changes_between(
    session: Session, old_watermarks: Watermarks, new_watermarks: Watermarks
) -> tuple[Int64Array, Int64Array]:
    """Return the keys added and the keys removed between `old_watermarks` and `new_watermarks`.

    A library that `old_watermarks` lacks counts as having been empty. A key that was added and then removed is in
    neither array.
    """
    added_parts = [np.zeros(0, np.int64)]
    removed_parts = [np.zeros(0, np.int64)]
    for library_id in sorted(new_watermarks, key=int):
        old_serial, old_revision = old_watermarks.get(library_id, (0, -1))
        new_serial, new_revision = new_watermarks[library_id]
        withdrawn_keys = _fetch_sorted_keys(
            session,
            """FROM molclust.compound WHERE library_id = %(library_id)s
               AND withdrawn_revision > %(old_revision)s AND withdrawn_revision <= %(new_revision)s""",
            library_id=int(library_id),
            old_revision=old_revision,
            new_revision=new_revision,
        )
        first_new_key = (int(library_id) << SERIAL_BITS) + old_serial + 1
        registered_keys = np.arange(first_new_key, first_new_key + new_serial - old_serial)
        is_new = withdrawn_keys >= first_new_key
        added_parts.append(np.delete(registered_keys, withdrawn_keys[is_new] - first_new_key))
        removed_parts.append(withdrawn_keys[~is_new])
    return np.concatenate(added_parts), np.concatenate(removed_parts)


def read_keys_by_condition(session: Session, libraries: Sequence[Library], condition: Condition) -> Int64Array:
    """Return the keys in `libraries` for which `condition` is true. `session` must be one for user SQL."""
    return _evaluate_condition(session, libraries, condition, "compound_key", condition.sql)[0]


def read_keys_by_outcome(
    session: Session, libraries: Sequence[Library], condition: Condition
) -> tuple[Int64Array, Int64Array]:
    """Like `read_keys_by_condition`, but also return the keys for which `condition` is false, from the same scan."""
    signed_key_sql = f"CASE {condition.sql} WHEN true THEN compound_key WHEN false THEN -compound_key END"
    return _evaluate_condition(session, libraries, condition, signed_key_sql, "true")


def _evaluate_condition(
    session: Session, libraries: Sequence[Library], condition: Condition, signed_key_sql: str, filter_sql: str
) -> tuple[Int64Array, Int64Array]:
    """Return the keys that `signed_key_sql` gives unchanged, and those that it negates, where `filter_sql` holds."""
    # OFFSET 0 stops the planner from evaluating the condition on other libraries, where its casts may fail.
    clauses = f"""FROM (SELECT * FROM molclust.compounds WHERE library = ANY(%(names)s)
                        AND compound_key BETWEEN %(first_key)s AND %(last_key)s OFFSET 0) AS compounds
                  WHERE {filter_sql}"""
    names = [library.name for library in libraries]

    def evaluate_range(first_key: int, last_key: int) -> Int64Array | psycopg.Error:
        try:
            with session.connection.transaction():
                parameters = {"names": names, "first_key": first_key, "last_key": last_key}
                range_keys = fetch_packed_array(session, ">i8", f"int8send({signed_key_sql})", clauses, **parameters)
                check_still_read_only(session)  # releasing the savepoint would hide a change
                return range_keys.astype(np.int64)
        except psycopg.Error as error:
            if session.connection.broken:
                raise
            return error

    check_sets_computed(session, libraries, condition.set_names)
    keys = read_current_keys(session, libraries)
    session.execute("SET LOCAL jit = off")
    result = evaluate_range(*(keys[[0, -1]].tolist() if len(keys) else (1, 0)))
    if not isinstance(result, psycopg.Error):
        return keys[np.isin(keys, result[result > 0])], keys[np.isin(keys, -result[result < 0])]
    if not isinstance(result, psycopg.DataError) or isinstance(evaluate_range(1, 0), psycopg.Error):
        raise build_condition_error(condition.parameter, result) from result
    # Bisect to the first compound on which the condition fails.
    while len(keys) > 1:
        first_half, second_half = np.array_split(keys, 2)
        keys = first_half if isinstance(evaluate_range(*first_half[[0, -1]].tolist()), psycopg.Error) else second_half
    compound_error = evaluate_range(int(keys[0]), int(keys[0]))
    if not isinstance(compound_error, psycopg.Error):  # the condition is not deterministic
        raise build_condition_error(condition.parameter, result) from result
    (library_name,) = (library.name for library in libraries if library.library_id == keys[0] >> SERIAL_BITS)
    label = f"the compound {fetch_compound_labels(session, keys)[0]!r} of {library_name}"
    raise build_condition_error(condition.parameter, compound_error, label) from compound_error


def find_keys_by_digest(session: Session, recipe_id: int, digests: NDArray[np.int32]) -> Int64Array:
    """Return the keys, in any library, whose fingerprint of `recipe_id` has one of `digests`. Digests can collide."""
    clauses = "FROM molclust.fingerprint WHERE digest = ANY(%(digests)s) AND recipe_id = %(recipe_id)s"
    return _fetch_sorted_keys(session, clauses, digests=BigintArray(np.unique(digests)), recipe_id=recipe_id)


def sort_keys_by_name(session: Session, keys: Int64Array) -> Int64Array:
    """Return `keys` sorted by library name and compound id, which is independent of the order of registration."""
    if not len(keys):
        return keys
    cursor = session.connection.cursor(binary=True).execute(
        """SELECT string_agg(int8send(compound_key), '' ORDER BY l.name COLLATE "C", c.name)
           FROM molclust.compound c JOIN molclust.library l USING (library_id) WHERE compound_key = ANY(%s)""",
        [BigintArray(keys)],
        prepare=False,
    )
    return np.frombuffer(cursor.fetchall()[0][0] or b"", ">i8").astype(np.int64)


def fetch_compound_labels(session: Session, keys: Int64Array) -> list[str]:
    """Return the compound id of each of `keys` in key order, or `key N` where no compound has that key."""
    return session.fetch_column(
        """SELECT coalesce(name, 'key ' || compound_key) FROM unnest(%(keys)s) AS compound_key
           LEFT JOIN molclust.compound USING (compound_key) ORDER BY compound_key""",
        keys=BigintArray(keys),
    )


def compute_key_checksum(keys: Int64Array) -> int:
    """Return the sum of the hashes of `keys` modulo `CHECKSUM_MODULUS`. A sum can be updated incrementally."""
    hashes = keys.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    hashes ^= hashes >> np.uint64(29)
    hashes *= np.uint64(0xBF58476D1CE4E5B9)
    return int(hashes.sum()) % CHECKSUM_MODULUS


def _fetch_sorted_keys(session: Session, clauses: str, /, **parameters: object) -> Int64Array:
    """Return the result of `SELECT compound_key` followed by `clauses`, in ascending order."""
    return np.sort(fetch_packed_array(session, ">i8", "int8send(compound_key)", clauses, **parameters).astype(np.int64))
