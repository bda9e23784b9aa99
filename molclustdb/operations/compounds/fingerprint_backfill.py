"""Resolve a fingerprint to a stored recipe, and compute the fingerprints that libraries lack for that recipe."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any

import numpy as np

from molclustdb.chem.batch_fingerprints import (
    BATCH_ROWS,
    MIN_ROWS_TO_COMPILE,
    BatchFingerprinter,
    is_kernel_enabled,
    kernel_disabled,
    retry_without_kernel,
)
from molclustdb.chem.fingerprint_batch import FingerprintBatch
from molclustdb.chem.installation import get_installation_digest
from molclustdb.chem.process_pool import ProcessPool
from molclustdb.chem.record_processing import probe_rdkit
from molclustdb.config.fingerprints import MORGAN_RADII, Fingerprint
from molclustdb.db.queries import recipes
from molclustdb.db.queries.compounds import fetch_compound_id, fetch_smiles_in_range
from molclustdb.db.queries.fingerprint_failures import insert_failures
from molclustdb.db.queries.fingerprints import write_fingerprints
from molclustdb.db.queries.libraries import Library, lock_library
from molclustdb.db.queries.planner_statistics import analyze_if_stale
from molclustdb.db.session import Session
from molclustdb.db.store import Store
from molclustdb.errors import ConflictError, PermissionDeniedError, ResourceError
from molclustdb.operations.compounds.fingerprint_retry import retry_failed_fingerprints, write_descriptions
from molclustdb.parameter_names import format_parameter
from molclustdb.progress import log_note, track_progress

# A remote job must amortise loading the kernel. Without the kernel, small jobs balance the load better.
REMOTE_KERNEL_JOB_ROWS = MIN_ROWS_TO_COMPILE
REMOTE_RDKIT_JOB_ROWS = 1_000

MapFunction = Callable[[Callable[[Any], Any], Iterable[Any]], Iterable[Any]]


def ensure_fingerprints(
    store: Store,
    libraries: Sequence[Library],
    fingerprint: Fingerprint,
    *,
    preferred_recipe_id: int | None = None,
    require_current_rdkit: bool = False,
    threads: int | None = None,
    map_function: MapFunction | None = None,
) -> int:
    """Return the id of a recipe of `fingerprint` that covers each of `libraries` up to its `last_serial`.

    It is the recipe of the installed RDKit, whose missing fingerprints are computed and whose failed ones are retried.
    A connection that cannot write gets the newest recipe that covers the libraries.

    Args:
        preferred_recipe_id: The recipe to return if it covers the libraries.
        require_current_rdkit: Accept only the recipe that the installed RDKit computes.
        threads: The maximum number of RDKit processes. None means one for each core.
        map_function: An ordered `map`, such as that of Dask workers, to use instead of local processes.
    """
    if fingerprint.is_imported or any(library.fingerprint.is_imported for library in libraries):
        return _get_imported_recipe_id(libraries, fingerprint)
    with store.open_transaction(read_only=True) as session:
        covering_ids = recipes.fetch_covering_recipe_ids(session, libraries, fingerprint)
    if preferred_recipe_id is not None and preferred_recipe_id in covering_ids and not require_current_rdkit:
        return preferred_recipe_id
    try:
        recipe_id = get_installed_recipe_id(store, fingerprint)
        retry_failed_fingerprints(store, libraries, fingerprint, recipe_id)
        if recipe_id not in covering_ids:
            for library in libraries:
                _backfill_library(store, library, recipe_id, fingerprint, threads, map_function)
    except PermissionDeniedError:
        if require_current_rdkit or not covering_ids:
            raise
        return covering_ids[0]
    return recipe_id


def get_installed_recipe_id(store: Store, fingerprint: Fingerprint) -> int:
    """Like `get_or_create_recipe` for a computed `fingerprint`, but start RDKit only after a change of installation."""
    installation_digest = get_installation_digest()
    with store.open_transaction() as session:
        recipe_id = recipes.find_installation_recipe_id(session, fingerprint, installation_digest)
        if recipe_id is None:
            recipe_id = get_or_create_recipe(session, fingerprint)
            recipes.update_recipe_installation(session, recipe_id, installation_digest)
    return recipe_id


def get_or_create_recipe(session: Session, fingerprint: Fingerprint, software: str | None = None) -> int:
    """Return the id of the recipe of `fingerprint` for the installed RDKit, or for the `software` of an FPS file."""
    if fingerprint.is_imported:
        # The software of an FPS file cannot be probed, so its name identifies the recipe.
        software = probe_digest = software or "unknown"
    else:
        software, probe_digest = _probe_recipe(fingerprint)
    while (recipe_id := recipes.find_recipe_id(session, fingerprint, probe_digest)) is None:
        recipes.insert_recipe(session, fingerprint, software, probe_digest)
    return recipe_id


def backfill_fingerprints(
    session: Session,
    library: Library,
    recipe_id: int,
    fingerprint: Fingerprint,
    pool: ProcessPool,
    map_function: MapFunction | None = None,
) -> None:
    """Compute and store the fingerprints that `library` lacks for `recipe_id`, a recipe of the installed RDKit.

    Withdrawn compounds are included, because a caller with an earlier snapshot may still need them. If `fingerprint`
    is the library's default, their parents and flags are updated too, and the caller must hold the library's lock.
    The work runs on as many cores as `pool` has processes, or through `map_function` if that is not None.
    """
    if recipes.fetch_coverage(session, library.library_id, recipe_id) >= library.last_serial:
        return
    covered_serial = recipes.lock_coverage(session, library.library_id, recipe_id)
    if covered_serial >= library.last_serial:  # another transaction did the work while this one waited for the lock
        return

    def write_in_savepoint() -> None:
        with session.connection.transaction():
            _write_missing_fingerprints(
                session, library, recipe_id, fingerprint, covered_serial, pool.process_count, map_function
            )

    retry_without_kernel(write_in_savepoint)
    recipes.update_coverage(session, library.library_id, recipe_id, library.last_serial)
    analyze_if_stale(session, "fingerprint", "recipe_id", recipe_id, library.last_serial - covered_serial)


def fingerprint_remote_job(
    fingerprint: Fingerprint, expected_digest: str, describe: bool, use_kernel: bool, job: tuple[int, list[Any]]
) -> list[tuple[int, FingerprintBatch]]:
    """Fingerprint `(first_key, smiles_list)` on a remote worker, whose probes must give `expected_digest`."""
    software, probe_digest = _probe_recipe(fingerprint)
    if probe_digest != expected_digest:
        raise ResourceError(
            f"A remote worker has {software}, whose fingerprints differ. Install the same RDKit version there."
        )
    if not use_kernel:
        kernel_disabled.set()
    first_key, smiles_list = job
    batches = (
        (first_key + start, smiles_list[start : start + BATCH_ROWS]) for start in range(0, len(smiles_list), BATCH_ROWS)
    )
    with BatchFingerprinter(fingerprint, threads=1, is_stored=True) as fingerprinter:
        return [(key, replace(batch, structures=[])) for key, batch in fingerprinter.map_batches(batches, describe)]


def format_fingerprint_parameters() -> str:
    """Return the names of the three parameters that select a fingerprint, for use in a message."""
    return f"{format_parameter('fingerprint')}, {format_parameter('bits')} and {format_parameter('as_drawn')}"


def _probe_recipe(fingerprint: Fingerprint) -> tuple[str, str]:
    """Return the installed RDKit's name and version, and the probe digest that identifies its recipe of `fingerprint`.

    The digest of a fingerprint as drawn covers the standardisation too, because a new recipe updates stored parents.
    """
    software, probe_digest = probe_rdkit(fingerprint)
    if fingerprint.as_drawn:
        probe_digest += probe_rdkit(Fingerprint())[1]
    return software, probe_digest


def _backfill_library(
    store: Store,
    library: Library,
    recipe_id: int,
    fingerprint: Fingerprint,
    threads: int | None,
    map_function: MapFunction | None,
) -> None:
    """Run `backfill_fingerprints` in a transaction. For the default fingerprint, switch the library's recipe."""
    with store.open_transaction() as session, ProcessPool(threads) as pool:
        if recipes.fetch_coverage(session, library.library_id, recipe_id) >= library.last_serial:
            return
        if fingerprint == library.fingerprint:
            locked_library = lock_library(session, library.name)
            if locked_library is None or locked_library.library_id != library.library_id:
                raise ConflictError("The library was dropped meanwhile. Import it again.")
            library = locked_library
            recipes.set_default_recipe(session, library.library_id, recipe_id)
        backfill_fingerprints(session, library, recipe_id, fingerprint, pool, map_function)


def _write_missing_fingerprints(
    session: Session,
    library: Library,
    recipe_id: int,
    fingerprint: Fingerprint,
    covered_serial: int,
    threads: int | None,
    map_function: MapFunction | None,
) -> None:
    """Store the fingerprints after `covered_serial`. A failed one is stored empty, with its reason."""
    describe = fingerprint == library.fingerprint
    read_batches = partial(
        _read_smiles_batches,
        session,
        library.get_compound_key(covered_serial + 1),
        library.get_compound_key(library.last_serial),
    )
    description = f"Computing {fingerprint.kind} for {library.name}"
    with (
        BatchFingerprinter(fingerprint, threads, is_stored=True) as fingerprinter,
        track_progress(description, library.last_serial - covered_serial) as advance_progress,
    ):
        if map_function is None:
            results = fingerprinter.map_batches(read_batches(BATCH_ROWS), describe)
        else:
            use_kernel = is_kernel_enabled()
            jobs = read_batches(
                REMOTE_KERNEL_JOB_ROWS if use_kernel and fingerprint.kind in MORGAN_RADII else REMOTE_RDKIT_JOB_ROWS
            )
            probe_digest = _probe_recipe(fingerprint)[1]
            run_job = partial(fingerprint_remote_job, fingerprint, probe_digest, describe, use_kernel)
            results = chain.from_iterable(map_function(run_job, jobs))
        for first_key, batch in results:
            write_fingerprints(session, recipe_id, first_key + np.arange(len(batch.packed)), batch.packed)
            if describe:
                write_descriptions(session, first_key, batch)
            if reasons_by_key := {first_key + row: reason for row, reason in batch.rejection_reasons.items()}:
                insert_failures(session, recipe_id, reasons_by_key)
            for key, reason in reasons_by_key.items():
                log_note(
                    f"{fetch_compound_id(session, key)!r} in {library.name} has an empty {fingerprint.kind} "
                    f"fingerprint until a retry succeeds: {reason}. See molclust.fingerprint_failures."
                )
            advance_progress(len(batch.packed))


def _read_smiles_batches(
    session: Session, first_key: int, last_key: int, batch_size: int
) -> Iterator[tuple[int, list[Any]]]:
    """Yield `(start_key, smiles_list)` batches for the keys from `first_key` to `last_key` inclusive."""
    for start_key in range(first_key, last_key + 1, batch_size):
        end_key = min(start_key + batch_size - 1, last_key)
        smiles_list = fetch_smiles_in_range(session, start_key, end_key)
        if len(smiles_list) != end_key - start_key + 1:
            raise ConflictError("The library was dropped meanwhile. Import it again.")
        yield start_key, smiles_list


def _get_imported_recipe_id(libraries: Sequence[Library], fingerprint: Fingerprint) -> int:
    """Return the FPS recipe that all `libraries` share. Raise if they differ, or if it is not `fingerprint`."""
    fps_library = next((library for library in libraries if library.fingerprint.is_imported), None)
    if fps_library is None:
        raise ConflictError(f"{fingerprint.kind} came from an FPS file and cannot be computed. Choose another kind.")
    for library in libraries:
        if library.recipe_id != fps_library.recipe_id:
            raise ConflictError(
                f"{fps_library.name} ({fps_library.fingerprint}) and {library.name} ({library.fingerprint}) have "
                "fingerprints of different recipes or software, which cannot be compared. Use them separately."
            )
    if fingerprint != fps_library.fingerprint:
        raise ConflictError(
            f"{fps_library.name} came from an FPS file, so it has no structures and only {fps_library.fingerprint}. "
            f"Omit {format_fingerprint_parameters()}, or import its structures."
        )
    return fps_library.recipe_id
