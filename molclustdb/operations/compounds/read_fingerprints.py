"""The `get_fingerprints` operation: a library's compounds with their stored fingerprints."""

import numpy as np
from numpy.typing import NDArray

from molclustdb.config.validation import check_thread_count
from molclustdb.db.queries.compound_keys import read_current_keys
from molclustdb.db.queries.fingerprints import read_fingerprints
from molclustdb.db.queries.libraries import get_library
from molclustdb.db.queries.public_views import fetch_compounds
from molclustdb.db.store import Store
from molclustdb.operations.compounds.fingerprint_backfill import ensure_fingerprints
from molclustdb.results.table import Table


def get_fingerprints(
    store: Store,
    library: str,
    *,
    fingerprint: str | None = None,
    bits: int | None = None,
    as_drawn: bool | None = None,
    threads: int | None = None,
) -> tuple[Table, NDArray[np.uint8]]:
    """Return the library's rows of `molclust.compounds`, and their fingerprints as (row_count, byte_count) uint8.

    `fingerprint`, `bits` and `as_drawn` override the library's default. Missing fingerprints are computed and stored.
    """
    threads = check_thread_count(threads)
    with store.open_transaction(read_only=True, snapshot=True) as session:
        library_state = get_library(session, library)
        selected_fingerprint = library_state.fingerprint.with_options(fingerprint, bits, as_drawn)
        compounds = fetch_compounds(session, library_state)
        keys = read_current_keys(session, [library_state])
    # Stored fingerprints are immutable and outlive a withdrawal, so they need not be read in the same snapshot.
    recipe_id = ensure_fingerprints(store, [library_state], selected_fingerprint, threads=threads)
    with store.open_transaction(read_only=True) as session:
        return compounds, read_fingerprints(session, recipe_id, selected_fingerprint.byte_count, keys)
