"""Return the rows of the public views as result tables."""

from molclustdb.config.validation import check_integer
from molclustdb.db.queries import public_views
from molclustdb.db.queries.clusterings import get_clustering
from molclustdb.db.queries.libraries import get_library
from molclustdb.db.store import Store
from molclustdb.errors import NotFoundError
from molclustdb.results.table import Table


def get_clusters(store: Store, clustering: str) -> Table:
    """Return the rows of `molclust.clusters` for `clustering`, largest cluster first."""
    with store.open_transaction(read_only=True, snapshot=True) as session:
        return public_views.fetch_clusters(session, get_clustering(session, clustering))


def get_members(store: Store, clustering: str, cluster: int | None = None, *, run: int | None = None) -> Table:
    """Return the rows of `molclust.members` for `clustering`, ordered by cluster with each medoid first.

    `cluster` restricts them to one cluster id. `run` selects an earlier run instead of the current one.
    """
    cluster_id = None if cluster is None else check_integer("cluster", cluster, 0)
    run_id = None if run is None else check_integer("run", run, 0)
    with store.open_transaction(read_only=True, snapshot=True) as session:
        state = get_clustering(session, clustering, run_id)
        if public_views.has_many_members(session, state, cluster_id):
            from molclustdb.operations.compounds.member_reader import read_member_table

            return read_member_table(session, state, cluster_id)
        members = public_views.fetch_members(session, clustering, cluster_id, None if state.is_current else run_id)
    if cluster_id is not None and not members:
        raise NotFoundError(
            f"Run {state.run_id} of {clustering} has no cluster {cluster_id}. "
            "If it existed earlier, molclust.lineage shows where its members went."
        )
    return members


def get_lineage(store: Store, clustering: str, run: int | None = None) -> Table:
    """Return the rows of `molclust.lineage` for all runs of `clustering`, or only for `run`."""
    run_id = None if run is None else check_integer("run", run, 0)
    with store.open_transaction(read_only=True) as session:
        get_clustering(session, clustering)  # raises if the name is unknown
        if run_id is not None and not public_views.has_run(session, clustering, run_id):
            raise NotFoundError(
                f"Run {run_id} of {clustering!r} does not exist. Choose one that `molclustdb runs` lists."
            )
        return public_views.fetch_lineage(session, clustering, run_id)


def get_compounds(store: Store, library: str) -> Table:
    """Return the rows of `molclust.compounds` for `library`, in order of registration."""
    with store.open_transaction(read_only=True, snapshot=True) as session:
        return public_views.fetch_compounds(session, get_library(session, library))


def get_rejects(store: Store, library: str) -> Table:
    """Return the rows of `molclust.rejects` for `library`: the rejected records with their reasons."""
    with store.open_transaction(read_only=True) as session:
        get_library(session, library)  # raises if the name is unknown
        return public_views.fetch_rejects(session, library)
