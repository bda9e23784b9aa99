"""The stored chemotypes of clusters, and the member structures from which they are computed."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from molclustdb.db.session import Session


class Chemotype(NamedTuple):
    """The scaffold counts and common substructure of one cluster. The fields are columns of the view `chemotypes`."""

    examined: int
    scaffolds: int
    top_scaffold: str | None
    top_scaffold_members: int
    substructure: str | None
    substructure_atoms: int
    substructure_members: int
    timed_out: bool


class MemberSample(NamedTuple):
    """Structures of one cluster, in a pseudo-random order that is the same on every call."""

    cluster_id: int
    checksum: int  # of all member keys; the view hides a chemotype whose checksum is outdated
    smiles: list[str]


def fetch_largest_cluster_sizes(session: Session, clustering_id: int, limit: int) -> list[tuple[int, int]]:
    """Return (cluster id, size) for the `limit` largest clusters, in descending size and without singletons."""
    return session.fetch_all(
        """SELECT cluster_id, size FROM molclust.cluster WHERE clustering_id = %(clustering_id)s AND size > 1
           ORDER BY size DESC, cluster_id LIMIT %(limit)s""",
        clustering_id=clustering_id,
        limit=limit,
    )


def fetch_chemotypes(
    session: Session, clustering: str, cluster_ids: Sequence[int], sample_size: int | None
) -> dict[int, Chemotype]:
    """Return, by cluster id, the current chemotypes that are based on at least `sample_size` members, or on all."""
    rows = session.fetch_all(
        f"""SELECT cluster_id, {", ".join(Chemotype._fields)} FROM molclust.chemotypes
            WHERE clustering = %(clustering)s AND cluster_id = ANY(%(cluster_ids)s)
                  AND examined >= least(size, %(sample_size)s)""",
        clustering=clustering,
        cluster_ids=list(cluster_ids),
        sample_size=sample_size,
    )
    return {row.cluster_id: Chemotype(*row[1:]) for row in rows}


def fetch_member_samples(
    session: Session, clustering_id: int, cluster_ids: Sequence[int], sample_size: int | None
) -> list[MemberSample]:
    """Return the parent SMILES of up to `sample_size` members (None for all) of each of `cluster_ids`."""
    rows = session.fetch_all(
        """SELECT requested_id AS cluster_id,
                  (SELECT bit_xor(hashint8extended(compound_key, 0)) FROM molclust.member
                   WHERE (clustering_id, cluster_id) = (%(clustering_id)s, requested_id)) AS checksum,
                  ARRAY(SELECT (SELECT coalesce(parent_smiles, smiles) FROM molclust.compound c
                                WHERE c.compound_key = m.compound_key)
                        FROM molclust.member m WHERE (clustering_id, cluster_id) = (%(clustering_id)s, requested_id)
                        ORDER BY hashint8extended(compound_key, 0) LIMIT %(sample_size)s) AS smiles
           FROM unnest(%(cluster_ids)s::bigint[]) AS requested_id""",
        clustering_id=clustering_id,
        cluster_ids=list(cluster_ids),
        sample_size=sample_size,
    )
    # Compounds from an FPS file have no SMILES.
    return [MemberSample(row.cluster_id, row.checksum, list(filter(None, row.smiles))) for row in rows]


def can_store_chemotypes(session: Session) -> bool:
    """Return whether the role has the INSERT privilege and the transaction is not read-only."""
    return session.fetch_value(
        """SELECT has_table_privilege('molclust.chemotype', 'INSERT')
                  AND NOT current_setting('transaction_read_only')::boolean"""
    )


def upsert_chemotypes(session: Session, clustering_id: int, rows: Iterable[tuple[int, int, Chemotype]]) -> None:
    """Store each (cluster id, checksum, chemotype) in `rows`.

    An existing row is replaced only if its checksum differs or it is based on fewer members. Nothing is stored if the
    clustering has been dropped.
    """
    columns = "checksum", *Chemotype._fields
    session.connection.cursor().executemany(
        f"""INSERT INTO molclust.chemotype AS old (clustering_id, cluster_id, {", ".join(columns)})
            SELECT clustering_id, %s{", %s" * len(columns)} FROM molclust.clustering WHERE clustering_id = %s
            ON CONFLICT (clustering_id, cluster_id)
            DO UPDATE SET {", ".join(f"{column} = excluded.{column}" for column in columns)}
            WHERE old.checksum <> excluded.checksum OR old.examined < excluded.examined""",
        [(cluster_id, checksum, *chemotype, clustering_id) for cluster_id, checksum, chemotype in rows],
    )
