"""The queries of a search or an assignment. All of them only read."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any, NamedTuple

import numpy as np
import orjson
from numpy.typing import NDArray
from psycopg.rows import tuple_row

from molclustdb.db.queries.libraries import Library
from molclustdb.db.queries.members import Int64Array
from molclustdb.db.session import BigintArray, Session


class LibraryState(NamedTuple):
    """The values that show whether a cached index of a library is current."""

    library_id: int
    created_at: datetime  # distinguishes libraries that have the same id because the schema was created again
    last_serial: int
    revision: int
    has_queued_changes: bool
    # The requested clustering, if it covers the library. By default the one with the library's name, else its oldest.
    clustering_name: str | None


class RecipeOrigin(NamedTuple):
    """The software that computed a recipe's fingerprints, and the digest of its probe fingerprints."""

    software: str
    probe_digest: str


# OFFSET 0 forces index lookups, even if the statistics of a table that was just filled are out of date.
_STATE_AND_HITS_SQL = """
    SELECT l.library_id, l.created_at, l.last_serial, l.revision,
           EXISTS (SELECT FROM molclust.queued q WHERE q.library = l.name), g.name,
           (SELECT json_agg(json_build_array(c.name, c.smiles, m.cluster_id, m.subcluster_id, c.properties)
                            ORDER BY hit.ordinal)::text
            FROM unnest((SELECT %(keys)b)) WITH ORDINALITY AS hit (key, ordinal)
            JOIN LATERAL (
                SELECT name, smiles, properties FROM molclust.compound WHERE compound_key = hit.key OFFSET 0) c ON true
            LEFT JOIN LATERAL (
                SELECT cluster_id, subcluster_id FROM molclust.member
                WHERE (clustering_id, compound_key) = (g.clustering_id, hit.key) OFFSET 0) m ON true)
    FROM molclust.library l
    LEFT JOIN LATERAL (
        SELECT clustering_id, name FROM molclust.clustering JOIN molclust.run r USING (clustering_id, run_id)
        WHERE r.marks ? l.library_id::text AND name = coalesce(%(clustering)s, name)
        ORDER BY name = l.name DESC, clustering_id LIMIT 1) g ON true
    WHERE l.name = %(library)s"""


def fetch_hit_details(
    session: Session, library_name: str, clustering_name: str | None, keys: Int64Array
) -> tuple[LibraryState | None, list[list[Any]]]:
    """Fetch the library's state, or None if it does not exist, and the details of `keys`, in one round trip.

    The details are `[compound_id, smiles, cluster_id, subcluster_id, properties]` for each key, in the same order.
    """
    parameters = {"library": library_name, "clustering": clustering_name, "keys": BigintArray(keys)}
    cursor = session.connection.cursor(binary=True, row_factory=tuple_row)
    row = cursor.execute(_STATE_AND_HITS_SQL, parameters).fetchone()
    if row is None:
        return None, []
    *state_values, details_json = row
    return LibraryState._make(state_values), orjson.loads(details_json or "[]")


def get_library_state(session: Session, library_name: str, clustering_name: str | None = None) -> LibraryState | None:
    """Return the library's state, or None if it does not exist."""
    state, _ = fetch_hit_details(session, library_name, clustering_name, np.zeros(0, np.int64))
    return state


def fetch_compound_keys(session: Session, library: Library, compound_ids: Sequence[str]) -> dict[str, int]:
    """Return the key of each of `compound_ids`, by id. Unknown and withdrawn ids are omitted."""
    rows = session.fetch_all(
        """SELECT name, compound_key FROM molclust.compound
           WHERE name = ANY(%(names)s) AND library_id = %(library)s AND withdrawn_revision IS NULL""",
        names=list(compound_ids),
        library=library.library_id,
    )
    return dict(rows)


def scan_fingerprints(
    session: Session,
    library: Library,
    recipe_id: int,
    query: bytes,
    min_similarity: float,
    top: int | None,
    after_serial: int = 0,
) -> tuple[Int64Array, NDArray[np.float64]]:
    """Search `library` for the fingerprint `query` on the server. Return keys and similarities, best first.

    Only the compounds with a serial number above `after_serial` are compared.
    """
    rows = session.fetch_all(
        """SELECT compound_key, similarity FROM molclust.scan_fingerprints(
               %(library)s, %(serial)s, %(recipe)s, ('x' || %(query)s)::varbit, %(similarity)s, %(top)s,
               %(after_serial)s)""",
        library=library.library_id,
        serial=library.last_serial,
        recipe=recipe_id,
        query=query.hex(),
        similarity=min_similarity,
        top=top,
        after_serial=after_serial,
    )
    keys = np.array([row.compound_key for row in rows], np.int64)
    return keys, np.array([row.similarity for row in rows], np.float64)


def get_recipe_origin(session: Session, recipe_id: int) -> RecipeOrigin:
    """Return the software and the probe digest that are stored for `recipe_id`."""
    row = session.fetch_one("SELECT software, probes FROM molclust.recipe WHERE recipe_id = %(id)s", id=recipe_id)
    return RecipeOrigin._make(row)


def get_compound_identities(session: Session, keys: Int64Array) -> dict[int, tuple[str, str, str | None]]:
    """Map each of `keys` that exists to its `(library_name, compound_id, smiles)`."""
    rows = session.fetch_all(
        """SELECT compound_key, l.name AS library, c.name, c.smiles
           FROM molclust.compound c JOIN molclust.library l USING (library_id) WHERE compound_key = ANY(%(keys)s)""",
        keys=BigintArray(np.unique(keys)),
    )
    return {row.compound_key: (row.library, row.name, row.smiles) for row in rows}
