"""Read the columns of a library comparison that describe compounds, as Arrow tables."""

import numpy as np
import pyarrow as pa
from psycopg import sql

from molclustdb.db.arrow_reader import BATCH_ROWS, ArrowQuery
from molclustdb.db.bulk import build_key_condition
from molclustdb.db.queries.members import Int64Array, find_sorted_indices
from molclustdb.db.session import Session
from molclustdb.errors import ConflictError

NO_KEY = 0


def read_compound_columns(session: Session, keys: Int64Array, with_properties: bool = False) -> pa.Table:
    """Return `library`, `compound`, `smiles` and, optionally, `properties` for each of `keys`. `NO_KEY` gives nulls."""
    query = ArrowQuery(
        session,
        sql.SQL(
            """SELECT compound_key, l.name AS library, c.name AS compound, smiles {}
               FROM molclust.compound c JOIN molclust.library l USING (library_id)"""
        ).format(sql.SQL(", properties" if with_properties else "")),
    )
    distinct_keys = np.unique(keys[keys != NO_KEY])
    batches = [query.schema.empty_table()]
    for start in range(0, len(distinct_keys), BATCH_ROWS):
        condition, parameters = build_key_condition(distinct_keys[start : start + BATCH_ROWS])
        batches.append(query.fetch_batch(condition, **parameters).sort_by("compound_key"))
    table = pa.concat_tables(batches)
    indices = find_sorted_indices(table["compound_key"].to_numpy(), keys)
    if (indices[keys != NO_KEY] < 0).any():
        raise ConflictError("A library was dropped meanwhile. Import it again.")
    return table.drop_columns("compound_key").take(pa.array(indices, mask=indices < 0))
