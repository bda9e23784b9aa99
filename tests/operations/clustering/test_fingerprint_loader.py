"""`read_fingerprints` chooses its query by the density of the requested keys, and each query must be correct."""

import numpy as np
import pytest

from molclustdb.db.queries.fingerprints import read_fingerprints
from molclustdb.errors import DatabaseError


@pytest.mark.parametrize("fraction", [1, 0.9, 0.4, 0.05])
def test_read_fingerprints_returns_the_row_of_each_key(clustered_db, store, fraction):
    with store.open_transaction() as session:
        rows = session.fetch_all(
            "SELECT compound_key, recipe_id, varbit_send(bits) AS encoded_bits FROM molclust.fingerprint"
        )
        sampled_rows = [
            rows[index] for index in np.random.default_rng(0).permutation(len(rows))[: int(fraction * len(rows))]
        ]
        keys = np.array([row.compound_key for row in sampled_rows])
        recipe_id = rows[0].recipe_id
        assert list(map(bytes, read_fingerprints(session, recipe_id, 256, keys))) == [
            row.encoded_bits[4:] for row in sampled_rows
        ]
        session.execute(
            "DELETE FROM molclust.fingerprint WHERE compound_key = %(key)s", key=sampled_rows[0].compound_key
        )
        with pytest.raises(DatabaseError, match="missing"):
            read_fingerprints(session, recipe_id, 256, keys)
