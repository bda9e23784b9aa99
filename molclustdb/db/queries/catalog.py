"""List and delete the named objects of a database: libraries, clusterings, picks and splits."""

from molclustdb.config.computed_properties import PROPERTY_SETS
from molclustdb.db.queries.libraries import SERIAL_BITS, Library
from molclustdb.db.session import Session

MAX_SERIAL = (1 << SERIAL_BITS) - 1


def fetch_selection_names(session: Session, kind: str) -> list[str]:
    """Return the names of the selections of `kind`, which is `pick` or `split`."""
    return session.fetch_column("SELECT name FROM molclust.selection WHERE kind = %(kind)s", kind=kind)


def fetch_source_names(session: Session, library_name: str) -> list[str]:
    """Return the names of the files and other sources that were imported into a library."""
    return session.fetch_column(
        "SELECT s.name FROM molclust.source s JOIN molclust.library l USING (library_id) WHERE l.name = %(name)s",
        name=library_name,
    )


def delete_clustering(session: Session, clustering_id: int) -> None:
    """Delete a clustering with all its runs, and record its last ids so that its name never reuses them."""
    for table in ("member", "past_member", "cluster", "past_cluster"):
        session.execute(f"DELETE FROM molclust.{table} WHERE clustering_id = %(id)s", id=clustering_id)
    session.execute(
        "DELETE FROM molclust.flow f USING molclust.run r WHERE f.run_id = r.run_id AND clustering_id = %(id)s",
        id=clustering_id,
    )
    session.execute(
        """WITH deleted AS (DELETE FROM molclust.clustering WHERE clustering_id = %(id)s RETURNING *)
           INSERT INTO molclust.dropped_clustering SELECT name, last_cluster_id, last_subcluster_id FROM deleted
           ON CONFLICT (name) DO UPDATE
           SET last_cluster_id = excluded.last_cluster_id, last_subcluster_id = excluded.last_subcluster_id""",
        id=clustering_id,
    )


def lock_library_for_deletion(session: Session, name: str) -> bool:
    """Wait for all writers and runs of the library `name`, lock it, and return whether it exists."""
    # The DELETE matches no row. It fails for a registrar, who could otherwise drop a library that is only queued.
    session.execute("DELETE FROM molclust.library WHERE false")
    return bool(session.fetch_value("SELECT true FROM molclust.library WHERE name = %(name)s FOR UPDATE", name=name))


def delete_queued_changes(session: Session, library_name: str) -> int:
    """Delete a library's queued registrations and withdrawals, and return their count."""
    return session.execute("DELETE FROM molclust.queued WHERE library = %(name)s", name=library_name)


def fetch_library_dependents(session: Session, library: Library) -> list[str]:
    """Return the clusterings, picks and splits that use `library`, each as a phrase such as `the pick plate`."""
    return session.fetch_column(
        """SELECT 'the clustering ' || name FROM molclust.clustering
           JOIN molclust.clustering_library USING (clustering_id) WHERE library_id = %(id)s
           UNION ALL
           SELECT 'the ' || kind || ' ' || name FROM molclust.selection WHERE selection_id IN (
               SELECT selection_id FROM molclust.selected WHERE compound_key BETWEEN %(min_key)s AND %(max_key)s)
           ORDER BY 1""",
        id=library.library_id,
        min_key=library.get_compound_key(0),
        max_key=library.get_compound_key(MAX_SERIAL),
    )


def delete_library(session: Session, library: Library) -> None:
    """Delete `library` with its compounds, records, fingerprints, computed properties and saved hits."""
    # First, because the cascade waits for a running backfill, which locks a coverage row while it adds fingerprints.
    session.execute("DELETE FROM molclust.library WHERE library_id = %(id)s", id=library.library_id)
    for table in (
        "fingerprint",
        "record",
        "search_hit",
        "compound",
        *(property_set.table for property_set in PROPERTY_SETS.values()),
    ):
        session.execute(
            f"DELETE FROM molclust.{table} WHERE compound_key BETWEEN %(min_key)s AND %(max_key)s",
            min_key=library.get_compound_key(0),
            max_key=library.get_compound_key(MAX_SERIAL),
        )
