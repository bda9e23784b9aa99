"""Choosing the stored fingerprints that queries, which the installed RDKit fingerprints, are compared with."""

from collections.abc import Sequence

from molclustdb.chem.batch_fingerprints import BatchFingerprinter
from molclustdb.config.fingerprints import Fingerprint
from molclustdb.db.queries.libraries import Library
from molclustdb.db.queries.recipes import fetch_covering_recipe_ids, fetch_fingerprint_sample
from molclustdb.db.store import Store
from molclustdb.errors import PermissionDeniedError
from molclustdb.operations.compounds.fingerprint_backfill import ensure_fingerprints
from molclustdb.progress import log_note

SAMPLE_ROW_COUNT = 200
MIN_UNCHANGED_FRACTION = 0.95


def resolve_query_recipe(
    store: Store, libraries: Sequence[Library], fingerprint: Fingerprint, threads: int | None
) -> int:
    """Return the recipe of the installed RDKit, after computing the fingerprints that `libraries` lack for it.

    A connection that cannot write gets the newest earlier recipe instead, if `is_recipe_comparable`.
    """
    try:
        return ensure_fingerprints(store, libraries, fingerprint, require_current_rdkit=True, threads=threads)
    except PermissionDeniedError as error:
        with store.open_transaction(read_only=True) as session:
            recipe_ids = fetch_covering_recipe_ids(session, libraries, fingerprint)
        names = ", ".join(library.name for library in libraries)
        next_step = "Run the search once with a role that can write (`molclustdb db grant`)."
        if not recipe_ids or not is_recipe_comparable(store, libraries, fingerprint, recipe_ids[0]):
            raise PermissionDeniedError(
                f"The fingerprints of {names} ({fingerprint}) are not all stored for this RDKit version, and this "
                f"connection is read-only. {next_step}"
            ) from error
        log_note(
            f"The fingerprints of {names} predate the installed RDKit or standardisation, so a few may differ from "
            f"those of a query, and this connection cannot update them. {next_step}"
        )
        return recipe_ids[0]


def is_recipe_comparable(store: Store, libraries: Sequence[Library], fingerprint: Fingerprint, recipe_id: int) -> bool:
    """Return whether the installed RDKit reproduces nearly all of a sample of the fingerprints of `recipe_id`."""
    with store.open_transaction(read_only=True) as session:
        sample = [
            row
            for library in libraries
            for row in fetch_fingerprint_sample(session, recipe_id, library, SAMPLE_ROW_COUNT)
        ]
    with BatchFingerprinter(fingerprint, threads=1, is_stored=True) as fingerprinter:
        ((_, batch),) = fingerprinter.map_batches([(None, [smiles for smiles, _ in sample])])
    unchanged_count = sum(row.tobytes() == packed for row, (_, packed) in zip(batch.packed, sample, strict=True))
    return unchanged_count >= MIN_UNCHANGED_FRACTION * len(sample)
