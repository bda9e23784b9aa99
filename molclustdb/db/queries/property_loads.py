"""Bulk queries that add records without structures to stored compounds. The caller holds the library's lock."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from molclustdb.db.bulk import fetch_packed_array
from molclustdb.db.queries.compounds import encode_json
from molclustdb.db.session import BigintArray, Session

_STATE_DTYPE = np.dtype([("index", ">i8"), ("key", ">i8"), ("load_number", ">i4"), ("has_source", "?")])


def fetch_record_states(session: Session, library_id: int, source_id: int, compound_ids: list[str]) -> NDArray[Any]:
    """Return one structured element for each of `compound_ids` that is a current compound, in any order.

    Its fields are the `index` in `compound_ids`, the compound's `key` and highest `load_number`, and `has_source`,
    which says whether the compound has a record from `source_id`.
    """
    return fetch_packed_array(
        session,
        _STATE_DTYPE,
        """int8send(ordinal - 1) || int8send(compound_key) ||
           CASE WHEN c.source_id IS NOT NULL THEN int4send(1) || boolsend(c.source_id = %(source_id)s)
                ELSE (SELECT int4send(coalesce(max(load_number), 0))
                             || boolsend(bool_or(source_id = %(source_id)s) IS TRUE)
                      FROM molclust.record r WHERE r.compound_key = c.compound_key) END""",
        """FROM (SELECT * FROM json_array_elements_text(%(ids)s::json) WITH ORDINALITY AS ids (id, ordinal)
                 ORDER BY id COLLATE "C") AS requested
           JOIN molclust.compound c ON c.name = requested.id
           WHERE library_id = %(library_id)s AND withdrawn_revision IS NULL""",
        ids=encode_json(compound_ids),
        library_id=library_id,
        source_id=source_id,
    )


def copy_inline_records(session: Session, keys: NDArray[np.int64]) -> None:
    """Copy to `molclust.record` the inline source rows of the compounds `keys`. `merge_properties` clears them."""
    session.execute(
        """INSERT INTO molclust.record (compound_key, source_id, record, load_number, properties)
           SELECT compound_key, source_id, record, 1, properties FROM molclust.compound
           WHERE compound_key = ANY(%(keys)s) AND source_id IS NOT NULL""",
        keys=BigintArray(keys),
    )


def fetch_example_ids(session: Session, library_name: str, limit: int) -> list[str]:
    """Return the ids of the first `limit` current compounds of a library."""
    return session.fetch_column(
        "SELECT compound FROM molclust.compounds WHERE library = %(name)s ORDER BY compound_key LIMIT %(limit)s",
        name=library_name,
        limit=limit,
    )
