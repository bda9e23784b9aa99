"""Queries that find the compounds whose membership a run carries over: changed fingerprints and former members."""

import numpy as np

from molclustdb.db.bulk import fetch_packed_array
from molclustdb.db.queries.clusterings import Clustering
from molclustdb.db.queries.members import MEMBER_COLUMNS, MEMBER_DTYPE, PACKED_MEMBER_SQL, Int64Array, MemberArrays
from molclustdb.db.session import BigintArray, Session


def read_changed_keys(session: Session, run: Clustering, recipe_id: int) -> Int64Array:
    """Return the ascending keys in the libraries of `run` whose bits differ between its recipe and `recipe_id`."""
    keys = fetch_packed_array(
        session,
        ">i8",
        "int8send(compound_key)",
        """FROM molclust.fingerprint old JOIN molclust.fingerprint new USING (compound_key)
           WHERE old.recipe_id = %(old_id)s AND new.recipe_id = %(new_id)s AND old.bits <> new.bits
             AND compound_key >> 40 = ANY(%(library_ids)s)""",
        old_id=run.recipe_id,
        new_id=recipe_id,
        library_ids=[int(library_id) for library_id in run.marks],
    )
    return np.sort(keys.astype(np.int64))


def read_identical_versions(session: Session, recipe_id: int, keys: Int64Array) -> tuple[Int64Array, Int64Array]:
    """Pair each of `keys` with each withdrawn version of its compound that has the same fingerprint of `recipe_id`.

    Return the withdrawn keys and the corresponding entries of `keys`, both (pair_count,).
    """
    bits_query = "SELECT bits FROM molclust.fingerprint WHERE recipe_id = %(recipe_id)s AND compound_key"
    pairs = fetch_packed_array(
        session,
        [("old", ">i8"), ("new", ">i8")],
        "int8send(old.compound_key) || int8send(new.compound_key)",
        f"""FROM molclust.compound old JOIN molclust.compound new USING (library_id, name)
            WHERE old.withdrawn_revision IS NOT NULL AND new.compound_key = ANY(%(keys)s)
              AND old.compound_key < new.compound_key
              AND ({bits_query} = old.compound_key) = ({bits_query} = new.compound_key)""",
        recipe_id=recipe_id,
        keys=BigintArray(keys),
    )
    return pairs["old"].astype(np.int64), pairs["new"].astype(np.int64)


def read_last_memberships(session: Session, run: Clustering, keys: Int64Array) -> tuple[MemberArrays, Int64Array]:
    """Return the last membership of each of `keys` that ended by `run`, and the id of the run that ended it.

    A membership is omitted if the method, its options or the fingerprint have changed since.
    """
    rows = fetch_packed_array(
        session,
        [("member", MEMBER_DTYPE), ("until_run", ">i8")],
        f"{PACKED_MEMBER_SQL} || int8send(until_run)",
        """FROM (SELECT DISTINCT ON (compound_key) * FROM molclust.past_member
                 WHERE clustering_id = %(clustering_id)s AND until_run <= %(run_id)s AND compound_key = ANY(%(keys)s)
                 ORDER BY compound_key, until_run DESC) m
           WHERE until_run > ALL (
               SELECT run_id FROM (
                   SELECT run_id, method <> lag(method) OVER (ORDER BY run_id) AS is_changed
                   FROM molclust.run, jsonb_build_array(
                       settings - '{libraries, where, substructure, smarts, chosen}'::text[]) AS method
                   WHERE clustering_id = %(clustering_id)s AND run_id <= %(run_id)s AND status <> 'failed') runs
               WHERE is_changed)""",
        clustering_id=run.clustering_id,
        run_id=run.run_id,
        keys=BigintArray(keys),
    )
    rows = rows[np.argsort(rows["member"]["compound_key"])]
    columns = (rows["member"][name].astype(MEMBER_DTYPE[name].newbyteorder("=")) for name in MEMBER_COLUMNS)
    return MemberArrays(*columns), rows["until_run"].astype(np.int64)


def read_subcluster_parents(session: Session, clustering_id: int, subcluster_ids: Int64Array) -> Int64Array:
    """Return the ids of the clusters that contain `subcluster_ids` in the current run."""
    return fetch_packed_array(
        session,
        ">i8",
        "int8send(cluster_id)",
        """FROM molclust.member WHERE clustering_id = %(clustering_id)s
           AND compound_key = centre_key AND subcluster_id = ANY(%(subcluster_ids)s)""",
        clustering_id=clustering_id,
        subcluster_ids=BigintArray(subcluster_ids),
    ).astype(np.int64)
