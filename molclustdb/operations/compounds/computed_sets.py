"""Compute identifiers, descriptors and alerts for a library, and keep them current.

A set is complete or absent. Its first computation is one transaction, and from then on each transaction that adds
compounds also computes their rows, under the library's lock.
"""

from collections.abc import Iterable, Sequence
from functools import cache

from molclustdb.chem.process_pool import ProcessError, ProcessPool
from molclustdb.config.computed_properties import PROPERTY_SETS, PropertySet
from molclustdb.db.queries import computed_properties as queries
from molclustdb.db.queries.computed_properties import SetVersion
from molclustdb.db.queries.libraries import Library, get_library, lock_libraries_against_drop, lock_library
from molclustdb.db.session import Session
from molclustdb.db.store import Store
from molclustdb.errors import ConflictError, PermissionDeniedError
from molclustdb.progress import log_note, track_progress
from molclustdb.results.formatting import format_count

COMPUTE_PROPERTY_ROW_TASK = "molclustdb.chem.computed_properties:compute_property_row"
COMPUTE_SET_DIGEST_TASK = "molclustdb.chem.computed_properties:compute_set_digest"
COMPOUNDS_PER_BATCH = 200


def ensure_computed_sets(
    store: Store, libraries: Sequence[Library], set_names: Iterable[str], threads: int | None = None
) -> None:
    """Compute those of the sets `set_names` that `libraries` lack, or have from an outdated definition.

    Nothing is written if all are current. A connection that cannot write uses an outdated set, which is complete.
    """
    for set_name in set_names:
        for library in libraries:
            with store.open_autocommit_session() as session:
                stored_version = queries.fetch_set_versions(session, library.library_id).get(set_name)
            if stored_version and stored_version.probe_digest == probe_set_version(set_name).probe_digest:
                continue
            try:
                update_set(store, library, PROPERTY_SETS[set_name], threads)
            except PermissionDeniedError as error:
                if stored_version is None:
                    raise PermissionDeniedError(
                        f"The {set_name} of {library.name} are not computed, and this connection cannot store them. "
                        f"Run `molclustdb compute LIBRARY {set_name}` once with a role that can write."
                    ) from error
                log_note(f"Using the stored {set_name} of {library.name}, which {stored_version.software} computed.")


def refresh_computed_sets(store: Store, library_name: str) -> None:
    """Compute again those of the library's sets whose definition has changed with RDKit or the standardisation."""
    with store.open_autocommit_session() as session:
        library = get_library(session, library_name)
        set_names = list(queries.fetch_set_versions(session, library.library_id))
    ensure_computed_sets(store, [library], set_names)


def update_set(
    store: Store, library: Library, property_set: PropertySet, threads: int | None, should_retry: bool = False
) -> int:
    """Make `property_set` complete and current for `library`, and return the number of versions computed.

    `should_retry` also retries the failed compounds, and recomputes a set from another RDKit version with equal probes.
    """
    if library.fingerprint.is_imported:
        raise ConflictError(
            f"{library.name} came from an FPS file, so it has no structures to compute {property_set.name} from. "
            "Import its structures into another library."
        )
    version = probe_set_version(property_set.name)
    with store.open_transaction() as session, ProcessPool(threads) as pool:
        lock_libraries_against_drop(session, [library])
        is_new = queries.insert_set(session, library.library_id, property_set.name, version)
        if is_new:
            # Writers cannot see the new set yet, so they continue while most of it is computed.
            log_note(f"Computing the {property_set.name} of {library.name}. They are kept current from now on.")
            _compute_rows(session, library, property_set, _get_keys(library, 0, library.last_serial), pool)
        current_library = lock_library(session, library.name)
        assert current_library
        last_serial = current_library.last_serial
        if is_new:
            _compute_rows(session, library, property_set, _get_keys(library, library.last_serial, last_serial), pool)
            return last_serial
        stored_version = queries.fetch_set_versions(session, library.library_id).get(property_set.name)
        has_same_probes = stored_version and stored_version.probe_digest == version.probe_digest
        if not has_same_probes or (should_retry and stored_version != version):
            _replace_set(session, library, property_set, last_serial, pool)
            return last_serial
        failed_keys = queries.delete_failed_rows(session, library.library_id, property_set) if should_retry else []
        _compute_rows(session, library, property_set, failed_keys, pool)
        return len(failed_keys)


def extend_computed_sets(session: Session, library: Library, last_serial: int, pool: ProcessPool) -> None:
    """Compute the library's sets for the versions after `library.last_serial`, up to `last_serial`.

    The caller holds the library's lock, and has added those versions. An outdated set is computed again in full.
    """
    if last_serial == library.last_serial:
        return
    for set_name, stored_version in queries.fetch_set_versions(session, library.library_id).items():
        property_set = PROPERTY_SETS[set_name]
        if stored_version.probe_digest == probe_set_version(set_name).probe_digest:
            _compute_rows(session, library, property_set, _get_keys(library, library.last_serial, last_serial), pool)
        else:
            _replace_set(session, library, property_set, last_serial, pool)


@cache
def probe_set_version(set_name: str) -> SetVersion:
    """Return the version of the set `set_name` that the installed software computes."""
    with ProcessPool(1) as pool:
        (result,), errors = pool.map_items(COMPUTE_SET_DIGEST_TASK, [set_name])
    if errors:
        raise ProcessError(f"Cannot compute {set_name}: {errors[0]}. Reinstall molclustdb and RDKit.")
    return SetVersion(*result)


def _replace_set(
    session: Session, library: Library, property_set: PropertySet, last_serial: int, pool: ProcessPool
) -> None:
    version = probe_set_version(property_set.name)
    queries.delete_set(session, library.library_id, property_set)
    queries.insert_set(session, library.library_id, property_set.name, version)
    log_note(f"Computing the {property_set.name} of {library.name} again, with {version.software}.")
    _compute_rows(session, library, property_set, _get_keys(library, 0, last_serial), pool)


def _get_keys(library: Library, after_serial: int, last_serial: int) -> range:
    """Return a range of keys. It includes withdrawn versions, which runs and picks still show."""
    return range(library.get_compound_key(after_serial + 1), library.get_compound_key(last_serial + 1))


def _compute_rows(
    session: Session, library: Library, property_set: PropertySet, keys: Sequence[int], pool: ProcessPool
) -> None:
    """Compute and insert the rows of `property_set` for `keys`. A failure gives nulls and the reason."""
    if not keys:
        return
    key_batches = (keys[start : start + COMPOUNDS_PER_BATCH] for start in range(0, len(keys), COMPOUNDS_PER_BATCH))
    batches = ((batch_keys, queries.fetch_smiles(session, batch_keys)) for batch_keys in key_batches)
    nulls = [None] * len(property_set.column_types)
    error_count = 0
    with track_progress(f"Computing {property_set.name} for {library.name}", len(keys)) as advance_progress:
        for batch_keys, (results, errors) in pool.map_batches(COMPUTE_PROPERTY_ROW_TASK, batches, property_set.name):
            rows = [
                (key, *(result or (*nulls, errors[index])))
                for index, (key, result) in enumerate(zip(batch_keys, results, strict=True))
            ]
            queries.insert_rows(session, property_set, rows)
            error_count += sum(row[-1] is not None for row in rows)
            advance_progress(len(rows))
    if error_count:
        log_note(
            f"{library.name} has null {property_set.name} for {format_count(error_count, 'structure')}. "
            f"The column error of molclust.{property_set.name} gives the reasons."
        )
