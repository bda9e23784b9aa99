"""The runs, compounds, picks and changes that a report displays."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from molclustdb.db.bulk import fetch_packed_array
from molclustdb.db.queries.clusterings import Clustering
from molclustdb.db.queries.computed_columns import build_value_sql
from molclustdb.db.session import BigintArray, Session


class RunRow(NamedTuple):
    """A published run. The fields are columns of the view `runs`."""

    clustering: str
    run_id: int
    kind: str
    status: str
    similarity: float | None
    settings: dict[str, Any]
    compounds: int
    clusters: int
    singletons: int
    finished_at: datetime
    added: int
    removed: int
    moved: int


class PickRow(NamedTuple):
    selection_id: int
    name: str
    run_id: int | None
    method: str | None


class SizeChange(NamedTuple):
    cluster_id: int
    old_size: int | None  # None for a new cluster
    new_size: int | None  # None for a retired cluster


class ClusterMove(NamedTuple):
    old_cluster_id: int
    new_cluster_id: int
    compound_count: int
    event: str  # "split" or "merged"


_SELECT_RUNS_SQL = f"SELECT {', '.join(RunRow._fields)} FROM molclust.runs"


def list_clustering_names(session: Session) -> list[str]:
    return session.fetch_column("SELECT name FROM molclust.clustering")


def fetch_run(session: Session, run_id: int) -> RunRow:
    return RunRow(*session.fetch_one(f"{_SELECT_RUNS_SQL} WHERE run_id = %(run_id)s", run_id=run_id))


def fetch_previous_run(session: Session, clustering: Clustering) -> RunRow | None:
    """Return the last run before `clustering.run_id` that did not fail, if there is one."""
    row = session.fetch_one(
        f"""{_SELECT_RUNS_SQL} WHERE clustering = %(name)s AND run_id < %(run_id)s AND status <> 'failed'
            ORDER BY run_id DESC LIMIT 1""",
        name=clustering.name,
        run_id=clustering.run_id,
    )
    return None if row is None else RunRow(*row)


def fetch_compound_details(
    session: Session, keys: NDArray[np.int64], property_name: str | None
) -> dict[int, tuple[str, str, str | None, Any]]:
    """Return (library, compound id, SMILES, value of `property_name`) for each of `keys`, shape (n,)."""
    rows = session.connection.execute(
        f"""SELECT compound_key, l.name, c.name, smiles, {build_value_sql("c", property_name, "%(name)s::text")}
           FROM molclust.compound c JOIN molclust.library l USING (library_id) WHERE compound_key = ANY(%(keys)s)""",
        {"name": property_name, "keys": BigintArray(np.sort(keys))},
    )
    return {row[0]: row[1:] for row in rows}


def fetch_parent_smiles(session: Session, keys: NDArray[np.int64]) -> list[str]:
    """Return the parent SMILES of those of `keys`, shape (n,), that have a structure, in the same order."""
    return session.fetch_column(
        """SELECT coalesce(parent_smiles, smiles)
           FROM unnest(%(keys)s) WITH ORDINALITY AS requested (compound_key, ordinal)
           JOIN molclust.compound USING (compound_key) WHERE smiles <> '' ORDER BY ordinal""",
        keys=BigintArray(keys),
    )


def count_peptides_and_inorganics(
    session: Session, clustering_id: int, cluster_ids: Sequence[int]
) -> dict[int, tuple[int, int]]:
    """Return (peptide count, inorganic count) for each of `cluster_ids`."""
    rows = session.fetch_all(
        """SELECT cluster_id, count(*) FILTER (WHERE is_peptide) AS peptide_count,
                  count(*) FILTER (WHERE is_inorganic) AS inorganic_count
           FROM molclust.member JOIN molclust.compound USING (compound_key)
           WHERE clustering_id = %(clustering_id)s AND cluster_id = ANY(%(cluster_ids)s) GROUP BY cluster_id""",
        clustering_id=clustering_id,
        cluster_ids=list(cluster_ids),
    )
    return {row.cluster_id: (row.peptide_count, row.inorganic_count) for row in rows}


def fetch_related_picks(session: Session, clustering: Clustering) -> list[PickRow]:
    """Return the picks from `clustering`, and the library picks that contain any of its members, newest first."""
    rows = session.fetch_all(
        """SELECT selection_id, name, run_id, settings ->> 'method' AS method FROM molclust.selection p
           WHERE kind = 'pick' AND (clustering = %(name)s OR clustering IS NULL AND EXISTS (
               SELECT FROM molclust.selected s JOIN molclust.member m USING (compound_key)
               WHERE s.selection_id = p.selection_id AND m.clustering_id = %(clustering_id)s))
           ORDER BY selection_id DESC""",
        name=clustering.name,
        clustering_id=clustering.clustering_id,
    )
    return list(map(PickRow._make, rows))


def fetch_picked_keys(session: Session, selection_id: int) -> NDArray[np.int64]:
    """Return the compound keys of the pick `selection_id`, shape (n,), in arbitrary order."""
    from_clause = "FROM molclust.selected WHERE selection_id = %(id)s"
    return fetch_packed_array(session, ">i8", "int8send(compound_key)", from_clause, id=selection_id).astype(np.int64)


def fetch_top_picked(session: Session, selection_id: int, limit: int) -> list[tuple[int, str]]:
    """Return (compound key, reason) for the first `limit` compounds of the pick `selection_id`, by rank."""
    return session.fetch_all(
        "SELECT compound_key, label FROM molclust.selected WHERE selection_id = %(id)s ORDER BY rank LIMIT %(limit)s",
        id=selection_id,
        limit=limit,
    )


def count_clusters_by_event(session: Session, run_id: int) -> dict[str, int]:
    """Return the number of clusters with each lineage event in the run `run_id`."""
    rows = session.fetch_all(
        """SELECT event, count(DISTINCT coalesce(old_cluster_id, new_cluster_id)) FROM molclust.flow
           WHERE run_id = %(run_id)s GROUP BY event""",
        run_id=run_id,
    )
    return dict(rows)


def fetch_largest_size_changes(session: Session, clustering: Clustering, limit: int) -> list[SizeChange]:
    """Return the `limit` clusters whose size changed most in the run `clustering.run_id`."""
    rows = session.fetch_all(
        """SELECT cluster_id, old.size AS old_size, new.size AS new_size
           FROM (SELECT * FROM molclust.past_cluster WHERE clustering_id = %(id)s AND until_run = %(run_id)s) AS old
           FULL JOIN (SELECT * FROM molclust.cluster WHERE clustering_id = %(id)s AND since_run = %(run_id)s) AS new
               USING (cluster_id)
           WHERE old.size IS DISTINCT FROM new.size
           ORDER BY abs(coalesce(new.size, 0) - coalesce(old.size, 0)) DESC, cluster_id LIMIT %(limit)s""",
        id=clustering.clustering_id,
        run_id=clustering.run_id,
        limit=limit,
    )
    return list(map(SizeChange._make, rows))


def fetch_largest_moves(session: Session, run_id: int, limit: int) -> list[ClusterMove]:
    """Return the `limit` splits and merges that moved most compounds in the run `run_id`."""
    rows = session.fetch_all(
        """SELECT old_cluster_id, new_cluster_id, shared, event FROM molclust.flow
           WHERE run_id = %(run_id)s AND event IN ('split', 'merged') ORDER BY shared DESC, 1, 2 LIMIT %(limit)s""",
        run_id=run_id,
        limit=limit,
    )
    return list(map(ClusterMove._make, rows))
