"""The checks for a change of RDKit or of the standardisation that precede each run. They do not load numba."""

from molclustdb.db.queries.clusterings import Clustering
from molclustdb.db.queries.fingerprint_failures import fetch_members_repaired_since
from molclustdb.db.queries.libraries import Library
from molclustdb.db.session import Session
from molclustdb.db.store import Store
from molclustdb.operations.compounds.fingerprint_backfill import ensure_fingerprints, get_installed_recipe_id
from molclustdb.operations.compounds.fingerprint_retry import retry_failed_fingerprints


def update_default_recipes(store: Store, libraries: list[Library], thread_count: int | None) -> None:
    """Bring the default fingerprints, the parents and the flags of `libraries` up to date with the installed RDKit."""
    for library in libraries:
        ensure_fingerprints(store, [library], library.fingerprint, require_current_rdkit=True, threads=thread_count)


def has_outdated_fingerprints(store: Store, session: Session, run: Clustering, libraries: list[Library]) -> bool:
    """Retry the failed fingerprints of `run`, and return whether one has been repaired or its recipe is outdated."""
    fingerprint = run.definition.fingerprint
    if fingerprint.is_imported:
        return False
    if get_installed_recipe_id(store, fingerprint) != run.recipe_id:
        return True
    retry_failed_fingerprints(store, libraries, fingerprint, run.recipe_id)
    return bool(fetch_members_repaired_since(session, run))
