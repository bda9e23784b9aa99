"""The summaries that the `status` command shows."""

from typing import Literal

from molclustdb.db.queries.clusterings import PENDING_CHANGE_COUNT_SQL
from molclustdb.db.session import Session
from molclustdb.results.table import Table


def fetch_library_summaries(session: Session) -> Table:
    """Return a row for each library, including those that so far exist only in the queue."""
    return session.fetch_table(
        """SELECT coalesce(l.name, b.library) AS library,
                  coalesce(l.last_serial, 0) - counts.withdrawn AS compounds, counts.withdrawn,
                  (SELECT count(*) FROM molclust.reject JOIN molclust.source s USING (source_id)
                   WHERE s.library_id = l.library_id) AS rejects,
                  coalesce(b.queued, 0) AS queued, r.kind AS fingerprint, r.bits, r.as_drawn,
                  l.link_query IS NOT NULL AS linked
           FROM molclust.library l
           JOIN molclust.recipe r USING (recipe_id)
           FULL JOIN molclust.backlog b ON b.library = l.name
           CROSS JOIN LATERAL (
               SELECT count(*) AS withdrawn FROM molclust.compound c
               WHERE c.library_id = l.library_id AND c.withdrawn_revision IS NOT NULL) counts
           ORDER BY 1"""
    )


def fetch_clustering_summaries(session: Session) -> Table:
    """Return a row for each clustering's current run, with its pending changes and its drift."""
    return session.fetch_table(
        f"""SELECT g.name AS clustering, r.settings ->> 'method' AS method, r.settings ->> 'fingerprint' AS fingerprint,
                   r.similarity, r.run_id, r.compounds, r.clusters, r.singletons,
                   {PENDING_CHANGE_COUNT_SQL} + (
                       SELECT count(*) FROM molclust.queued q WHERE r.settings -> 'libraries' ? q.library) AS pending,
                   r.drift, round(100.0 * r.drift / greatest(r.compounds, 1), 1)::float8 AS drift_percent,
                   date_trunc('second', r.finished_at) AS finished_at
            FROM molclust.clustering g JOIN molclust.run r USING (run_id) ORDER BY 1"""
    )


def fetch_selection_summaries(session: Session, kind: Literal["pick", "split"]) -> Table:
    """Return a row for each selection of `kind`. The column of their names is named after `kind`."""
    return session.fetch_table(
        f"""SELECT name AS {kind},
                   (SELECT coalesce(max(rank), 0) FROM molclust.selected s WHERE s.selection_id = p.selection_id)
                       AS compounds,
                   clustering, run_id, date_trunc('second', created_at) AS created_at
            FROM molclust.selection p WHERE kind = %(kind)s ORDER BY 1""",
        kind=kind,
    )


def fetch_schedules(session: Session) -> Table:
    return session.fetch_table("SELECT * FROM molclust.schedules ORDER BY 1")


def fetch_warnings(session: Session) -> list[str]:
    """Return a message for each failing link, saved search or clustering, and for a missing worker."""
    return session.fetch_column(
        """SELECT format('The link of %s fails: %s', library, error) FROM molclust.links WHERE error IS NOT NULL
           UNION ALL
           SELECT format('The last run of %s failed: %s', g.name, latest.error) FROM molclust.clustering g, LATERAL (
               SELECT error FROM molclust.run r WHERE r.clustering_id = g.clustering_id ORDER BY run_id DESC LIMIT 1
           ) latest
           WHERE latest.error IS NOT NULL
           UNION ALL
           SELECT format('The saved search %s fails: %s', search, error) FROM molclust.searches WHERE error IS NOT NULL
           UNION ALL
           SELECT 'Saved searches await an update, but no worker is connected. Start `molclustdb worker`.'
           WHERE EXISTS (SELECT FROM molclust.searches WHERE status IN ('pending', 'outdated'))
             AND NOT EXISTS (TABLE molclust.workers)
           UNION ALL
           SELECT 'Runs are scheduled or requested, but no worker is connected. Start `molclustdb worker`.'
           WHERE (EXISTS (TABLE molclust.schedules) OR EXISTS (TABLE molclust.requests))
             AND NOT EXISTS (TABLE molclust.workers)"""
    )
