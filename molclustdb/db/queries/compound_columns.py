"""Read columns of the compounds with given keys into Arrow, withdrawn ones included."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa
from psycopg import sql

from molclustdb.db.arrow_reader import BATCH_ROWS, ArrowQuery
from molclustdb.db.bulk import build_key_condition
from molclustdb.db.queries.libraries import SERIAL_BITS
from molclustdb.db.queries.members import Int64Array
from molclustdb.db.session import Session

# Maps a column name to an expression over the columns of `molclust.compound`.
ColumnExpressions = Mapping[str, sql.Composable]
PROPERTIES_COLUMN: ColumnExpressions = {"properties": sql.Identifier("properties")}


class CompoundColumnReader:
    """Reads the columns `compound_key`, `compound`, `smiles`, those of `extra_columns`, and `library`."""

    def __init__(self, session: Session, extra_columns: ColumnExpressions) -> None:
        columns: list[sql.Composable] = [sql.SQL("compound_key, name AS compound, smiles")]
        columns += [sql.SQL("{} AS {}").format(value, sql.Identifier(name)) for name, value in extra_columns.items()]
        query = sql.SQL("SELECT {} FROM molclust.compound").format(sql.SQL(", ").join(columns))
        self._query = ArrowQuery(session, query)
        libraries = session.fetch_all("SELECT library_id, name FROM molclust.library ORDER BY library_id")
        self._library_ids = np.array([library.library_id for library in libraries])
        self._library_names = pa.array([library.name for library in libraries])

    def read_rows(self, keys: Int64Array) -> pa.Table:
        """Return at least the rows of `keys`, in ascending order of key. `keys` has any order and may repeat."""
        keys = np.sort(keys)
        keys = keys[np.diff(keys, prepend=0) > 0]
        batches = []
        for start in range(0, len(keys), BATCH_ROWS):
            condition, parameters = build_key_condition(keys[start : start + BATCH_ROWS])
            batch = self._query.fetch_batch(condition, **parameters).sort_by("compound_key")
            library_indices = self._library_ids.searchsorted(batch["compound_key"].to_numpy() >> SERIAL_BITS)
            batches.append(batch.append_column("library", self._library_names.take(library_indices)))
        return pa.concat_tables(batches).combine_chunks()
