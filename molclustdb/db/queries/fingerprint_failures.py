"""Queries on `molclust.fingerprint_failure`, which lists the empty fingerprints that replace failed ones."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from molclustdb.db.queries.clusterings import Clustering
from molclustdb.db.queries.libraries import SERIAL_BITS, Library
from molclustdb.db.queries.recipes import build_can_update_sql
from molclustdb.db.session import Session

# The first retry is due at once. The second waits this long, and each later one four times as long, up to the maximum.
INITIAL_RETRY_DELAY = "15 minutes"
MAX_RETRY_DELAY = "30 days"

_RECIPE_LOCK_KEY_SQL = "hashtextextended('molclust recipe ' || %(recipe_id)s, 0)"


class FailedFingerprint(NamedTuple):
    compound_key: int
    library_id: int
    smiles: str


def insert_failures(session: Session, recipe_id: int, reasons_by_key: Mapping[int, str]) -> None:
    session.execute(
        f"""INSERT INTO molclust.fingerprint_failure (compound_key, recipe_id, library_id, reason)
            SELECT key, %(recipe_id)s, key >> {SERIAL_BITS}, reason
            FROM unnest(%(keys)s::bigint[], %(reasons)s::text[]) AS failure (key, reason)""",
        recipe_id=recipe_id,
        keys=list(reasons_by_key),
        reasons=list(reasons_by_key.values()),
    )


def fetch_due_failures(session: Session, libraries: Sequence[Library], recipe_id: int) -> list[FailedFingerprint]:
    """Return the failures of current compounds that are due for a retry, or none if this role cannot store one."""
    return session.fetch_all_as(
        FailedFingerprint,
        f"""SELECT compound_key, f.library_id, smiles FROM molclust.fingerprint_failure f
           JOIN molclust.compound c USING (compound_key)
           WHERE f.library_id = ANY(%(library_ids)s) AND f.recipe_id = %(recipe_id)s AND repaired_after_run IS NULL
             AND next_attempt_at <= now() AND withdrawn_revision IS NULL
             AND {build_can_update_sql("fingerprint_failure")}
           ORDER BY attempts, compound_key""",
        library_ids=[library.library_id for library in libraries],
        recipe_id=recipe_id,
    )


def record_failed_retry(session: Session, recipe_id: int, key: int, reason: str) -> None:
    session.execute(
        f"""UPDATE molclust.fingerprint_failure
            SET reason = %(reason)s, attempts = attempts + 1, last_attempt_at = now(),
                next_attempt_at = now() + least(
                    interval '{INITIAL_RETRY_DELAY}' * 4 ^ least(attempts - 1, 10), interval '{MAX_RETRY_DELAY}')
            WHERE (compound_key, recipe_id) = (%(key)s, %(recipe_id)s)""",
        reason=reason,
        key=key,
        recipe_id=recipe_id,
    )


def lock_recipe_against_repairs(session: Session, recipe_id: int) -> None:
    """Keep the stored fingerprints of `recipe_id` constant until the transaction ends."""
    session.execute(f"SELECT pg_advisory_xact_lock_shared({_RECIPE_LOCK_KEY_SQL})", recipe_id=recipe_id)


def try_lock_recipe_for_repairs(session: Session, recipe_id: int) -> bool:
    """Take the lock that `repair_fingerprint` requires. Return False if a run is using `recipe_id`."""
    return session.fetch_value(f"SELECT pg_try_advisory_xact_lock({_RECIPE_LOCK_KEY_SQL})", recipe_id=recipe_id)


def repair_fingerprint(session: Session, recipe_id: int, key: int, packed: bytes, digest: int) -> None:
    """Replace the empty fingerprint of `key`, unless another process has. The library's revision is incremented."""
    session.execute(
        """WITH repaired AS (
               UPDATE molclust.fingerprint_failure
               SET repaired_after_run = (SELECT coalesce(max(run_id), 0) FROM molclust.run)
               WHERE (compound_key, recipe_id) = (%(key)s, %(recipe_id)s) AND repaired_after_run IS NULL
               RETURNING compound_key, recipe_id, library_id),
           revised AS (
               UPDATE molclust.library SET revision = revision + 1 WHERE library_id = (SELECT library_id FROM repaired))
           UPDATE molclust.fingerprint
           SET bits = ('x' || encode(%(packed)s, 'hex'))::varbit, popcount = bit_count(%(packed)s), digest = %(digest)s
           WHERE (compound_key, recipe_id) IN (SELECT compound_key, recipe_id FROM repaired)""",
        key=key,
        recipe_id=recipe_id,
        packed=packed,
        digest=digest,
    )


def fetch_members_repaired_since(session: Session, run: Clustering) -> list[int]:
    """Return the ascending keys of the members of `run` whose fingerprint was empty then, and has been repaired."""
    return session.fetch_column(
        """SELECT compound_key FROM molclust.fingerprint_failure f
           WHERE recipe_id = %(recipe_id)s AND repaired_after_run >= %(run_id)s AND (
               EXISTS (SELECT FROM molclust.member m WHERE m.compound_key = f.compound_key
                       AND clustering_id = %(clustering_id)s AND since_run <= %(run_id)s)
               OR NOT %(is_current)s AND EXISTS (
                   SELECT FROM molclust.past_member m WHERE m.compound_key = f.compound_key
                   AND clustering_id = %(clustering_id)s AND since_run <= %(run_id)s AND until_run > %(run_id)s))
           ORDER BY compound_key""",
        recipe_id=run.recipe_id,
        run_id=run.run_id,
        clustering_id=run.clustering_id,
        is_current=run.is_current,
    )


def count_repairs(session: Session, library_id: int, recipe_id: int) -> int:
    return session.fetch_value(
        """SELECT count(repaired_after_run) FROM molclust.fingerprint_failure
           WHERE (library_id, recipe_id) = (%(library_id)s, %(recipe_id)s)""",
        library_id=library_id,
        recipe_id=recipe_id,
    )
