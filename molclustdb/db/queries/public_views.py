"""Read the public views into result tables."""

from psycopg import sql

from molclustdb.db.queries.clusterings import Clustering
from molclustdb.db.queries.large_results import fetch_keyed_table, is_large
from molclustdb.db.queries.libraries import Library
from molclustdb.db.session import Session
from molclustdb.results.table import Table


def fetch_clusters(session: Session, clustering: Clustering) -> Table:
    """Return the current clusters of `clustering`, largest first. `session` needs a snapshot."""
    query = sql.SQL("SELECT * FROM molclust.clusters WHERE clustering = {}").format(clustering.name)
    ids = range(1, clustering.last_cluster_id + 1)
    return fetch_keyed_table(
        session, query, "cluster_id", ids, sort_keys=[("size", "descending")], row_count=clustering.clusters
    )


def has_many_members(session: Session, clustering: Clustering, cluster_id: int | None) -> bool:
    """Return whether `clustering`, or its cluster `cluster_id` unless that is None, is read faster in bulk."""
    if cluster_id is None or not is_large(clustering.compounds):
        return is_large(clustering.compounds)
    size = session.fetch_value(
        """SELECT size FROM molclust.cluster
           WHERE (clustering_id, cluster_id) = (%(clustering_id)s, %(cluster_id)s) AND since_run <= %(run_id)s
           UNION ALL
           SELECT size FROM molclust.past_cluster
           WHERE (clustering_id, cluster_id) = (%(clustering_id)s, %(cluster_id)s)
             AND since_run <= %(run_id)s AND until_run > %(run_id)s""",
        clustering_id=clustering.clustering_id,
        cluster_id=cluster_id,
        run_id=clustering.run_id,
    )
    return size is not None and is_large(size)


def fetch_members(session: Session, clustering: str, cluster_id: int | None, past_run_id: int | None) -> Table:
    """Return the members of all clusters, or of `cluster_id`, as of the current run or of `past_run_id`."""
    relation = "members" if past_run_id is None else "members_at(%(name)s, %(run_id)s, %(cluster_id)s)"
    cluster_filter = "" if cluster_id is None else "AND cluster_id = %(cluster_id)s"
    return session.fetch_table(
        f"""SELECT * FROM molclust.{relation} WHERE clustering = %(name)s {cluster_filter}
            ORDER BY cluster_id, is_medoid DESC, similarity_to_medoid DESC, compound_key""",
        name=clustering,
        run_id=past_run_id,
        cluster_id=cluster_id,
    )


def has_run(session: Session, clustering: str, run_id: int) -> bool:
    """Return whether `clustering` has the run `run_id`, with any status."""
    return session.fetch_value(
        "SELECT EXISTS (SELECT FROM molclust.runs WHERE clustering = %(name)s AND run_id = %(run_id)s)",
        name=clustering,
        run_id=run_id,
    )


def fetch_lineage(session: Session, clustering: str, run_id: int | None) -> Table:
    """Return the lineage rows of all runs of `clustering`, or of `run_id`."""
    return session.fetch_table(
        """SELECT * FROM molclust.lineage WHERE clustering = %(name)s AND run_id = coalesce(%(run_id)s, run_id)
           ORDER BY run_id, old_cluster_id, shared DESC, new_cluster_id""",
        name=clustering,
        run_id=run_id,
    )


def fetch_compounds(session: Session, library: Library) -> Table:
    """Return the compounds of `library` in order of registration. `session` needs a snapshot."""
    query = sql.SQL("SELECT * FROM molclust.compounds WHERE library = {}").format(library.name)
    keys = range(library.get_compound_key(1), library.get_compound_key(library.last_serial + 1))
    return fetch_keyed_table(session, query, "compound_key", keys)


def fetch_rejects(session: Session, library: str) -> Table:
    return session.fetch_table(
        "SELECT * FROM molclust.rejects WHERE library = %(name)s ORDER BY source, record", name=library
    )
