"""Compute failed fingerprints again, and replace the empty ones that were stored for them."""

import time
from collections.abc import Sequence

import numpy as np

from molclustdb.chem.batch_fingerprints import BatchFingerprinter
from molclustdb.chem.fingerprint_batch import FingerprintBatch
from molclustdb.config.fingerprints import Fingerprint
from molclustdb.db.queries import fingerprint_failures
from molclustdb.db.queries.descriptions import update_descriptions
from molclustdb.db.queries.fingerprints import compute_digests
from molclustdb.db.queries.libraries import Library, lock_library
from molclustdb.db.session import Session
from molclustdb.db.store import Store
from molclustdb.progress import log_note
from molclustdb.results.formatting import format_count

RETRY_TIMEOUT_SECONDS = 20.0  # no retry starts later than this after the first; the others remain due


def retry_failed_fingerprints(
    store: Store, libraries: Sequence[Library], fingerprint: Fingerprint, recipe_id: int
) -> None:
    """Retry the failures in `libraries` that are due. `recipe_id` is the installed RDKit's recipe of `fingerprint`."""
    with store.open_autocommit_session() as session:
        failures = fingerprint_failures.fetch_due_failures(session, libraries, recipe_id)
    if not failures:
        return
    libraries_by_id = {library.library_id: library for library in libraries}
    deadline = time.monotonic() + RETRY_TIMEOUT_SECONDS
    repaired_count = 0
    with BatchFingerprinter(fingerprint, threads=1, is_stored=True) as fingerprinter:
        for key, library_id, smiles in failures:
            library = libraries_by_id[library_id]
            is_default = fingerprint == library.fingerprint
            ((_, batch),) = fingerprinter.map_batches([(None, [smiles])], describe=is_default)
            with store.open_transaction() as session:
                if batch.rejection_reasons:
                    fingerprint_failures.record_failed_retry(session, recipe_id, key, batch.rejection_reasons[0])
                elif lock_library(session, library.name):
                    if not fingerprint_failures.try_lock_recipe_for_repairs(session, recipe_id):
                        break
                    digest = int(compute_digests(batch.packed)[0])
                    fingerprint_failures.repair_fingerprint(session, recipe_id, key, batch.packed.tobytes(), digest)
                    if is_default:
                        write_descriptions(session, key, batch)
                    repaired_count += 1
            if time.monotonic() > deadline:
                break
    if repaired_count:
        log_note(f"Computed {format_count(repaired_count, f'{fingerprint.kind} fingerprint')} that had failed before.")


def write_descriptions(session: Session, first_key: int, batch: FingerprintBatch) -> None:
    """Store the parents and flags of `batch` for the keys from `first_key` on. A failed row keeps its values."""
    rows = np.delete(np.arange(len(batch.packed)), list(batch.rejection_reasons))
    if len(rows):
        parents = {first_key + row: smiles for row, smiles in batch.distinct_parents.items()}
        flags = np.stack([batch.is_peptide, batch.is_inorganic, batch.is_mixture])
        update_descriptions(session, first_key + rows, parents, batch.heavy_atom_counts[rows], flags[:, rows])
