"""Writing and deleting the stored results of `triage`, which the view `enrichment` shows."""

from collections.abc import Mapping
from typing import Any

from molclustdb.db.queries.clusterings import Clustering
from molclustdb.db.session import Session

_QUALIFIED_NAME_SQL = "g.name || '/' || t.name"


def write_triage(
    session: Session, clustering: Clustering, name: str, active: str, where: str | None, columns: Mapping[str, Any]
) -> None:
    """Store or replace the triage `name` of `clustering`. `columns` has an array for each column of `triage_cluster`.

    The upsert locks the triage's row, so that concurrent writers of one name take turns.
    """
    import numpy as np

    from molclustdb.db.bulk import copy_arrays

    triage_id = session.fetch_value(
        """INSERT INTO molclust.triage (clustering_id, name, run_id, active_condition, where_condition)
           VALUES (%(clustering_id)s, %(name)s, %(run_id)s, %(active)s, %(where)s)
           ON CONFLICT (clustering_id, name) DO UPDATE
           SET run_id = excluded.run_id, active_condition = excluded.active_condition,
               where_condition = excluded.where_condition, created_at = excluded.created_at
           RETURNING triage_id""",
        clustering_id=clustering.clustering_id,
        name=name,
        run_id=clustering.run_id,
        active=active,
        where=where,
    )
    session.execute("DELETE FROM molclust.triage_cluster WHERE triage_id = %(id)s", id=triage_id)
    copy_arrays(session, "triage_cluster", {"triage_id": np.int32(triage_id), **columns})


def fetch_triage_names(session: Session) -> list[str]:
    """Return `CLUSTERING/NAME` for each stored triage."""
    return session.fetch_column(
        f"SELECT {_QUALIFIED_NAME_SQL} FROM molclust.triage t JOIN molclust.clustering g USING (clustering_id)"
    )


def delete_triage(session: Session, qualified_name: str) -> None:
    """Delete the triage that `fetch_triage_names` lists as `qualified_name`."""
    session.execute(
        f"""DELETE FROM molclust.triage t USING molclust.clustering g
            WHERE g.clustering_id = t.clustering_id AND {_QUALIFIED_NAME_SQL} = %(name)s""",
        name=qualified_name,
    )
