"""Keep the skeleton hashes of each library stored, and find the compounds that have given hashes.

Each transaction that adds compounds extends the index. An index is valid for one standardisation, so it is built
again when that changes.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from molclustdb.chem.batch_fingerprints import BATCH_ROWS, BatchFingerprinter, retry_without_kernel
from molclustdb.chem.record_processing import probe_rdkit
from molclustdb.config.fingerprints import Fingerprint
from molclustdb.config.identity import SKELETON_HASH_VERSION, UNKNOWN_SKELETON_HASH
from molclustdb.db.queries import skeletons
from molclustdb.db.queries.compounds import fetch_compound_id
from molclustdb.db.queries.computed_properties import fetch_smiles
from molclustdb.db.queries.libraries import Library, fetch_library_names, find_library, lock_library
from molclustdb.db.queries.skeletons import Hashes, SkeletonEntries, concatenate_entries
from molclustdb.db.session import Session
from molclustdb.db.store import Store
from molclustdb.errors import ConflictError, PermissionDeniedError
from molclustdb.progress import log_note, logger, track_progress
from molclustdb.results.formatting import format_count

# Describing a structure for any fingerprint gives its hash. This one is the fastest, and its probes cover the parent.
HASHING_FINGERPRINT = Fingerprint()


@dataclass(frozen=True)
class SkeletonIndex:
    """The hashes of some libraries: those stored for `indexed_libraries`, and `computed_entries` for the rest."""

    store: Store
    indexed_libraries: list[Library]
    computed_entries: SkeletonEntries

    def read_entries(self, hashes: Hashes | None = None) -> SkeletonEntries:
        """Return the compound versions that have one of `hashes`, or all. Some may be withdrawn."""
        computed = self.computed_entries
        parts = [computed if hashes is None else computed.select_rows(np.isin(computed.hashes, hashes))]
        version = get_index_version()
        with self.store.open_autocommit_session() as session:
            parts += [skeletons.read_entries(session, library, version, hashes) for library in self.indexed_libraries]
        entries = concatenate_entries(parts)
        return entries.select_rows(entries.hashes != UNKNOWN_SKELETON_HASH)


def open_skeleton_index(store: Store, libraries: Sequence[Library], threads: int | None) -> SkeletonIndex:
    """Return the index of `libraries`. Missing hashes are computed, and are stored if this connection can write."""
    indexed_libraries = []
    computed_parts = []
    for library in libraries:
        check_has_structures(library)
        if not library.last_serial:
            continue
        try:
            _ensure_stored_index(store, library, threads)
        except PermissionDeniedError:
            log_note(
                f"{library.name} is not indexed for the installed RDKit, and this connection cannot store an index, "
                "so all its structures are read. Run `molclustdb db upgrade` once as the owner of the schema."
            )
            keys = range(library.get_compound_key(1), library.get_compound_key(library.last_serial + 1))
            with store.open_autocommit_session() as session:
                entries = SkeletonEntries(np.array(keys), _compute_hashes(session, library, keys, threads))
                computed_parts += [entries, _retry_unknown_hashes(session, library, entries, threads)]
            continue
        indexed_libraries.append(library)
        with store.open_autocommit_session() as session:
            unknown_hash = np.array([UNKNOWN_SKELETON_HASH], np.uint32)
            entries = skeletons.read_entries(session, library, get_index_version(), unknown_hash)
            computed_parts.append(_retry_unknown_hashes(session, library, entries, threads))
    return SkeletonIndex(store, indexed_libraries, concatenate_entries(computed_parts))


def check_has_structures(library: Library) -> None:
    if library.fingerprint.is_imported:
        raise ConflictError(
            f"{library.name} came from an FPS file, so it has no structures to match. "
            "Import its structures into another library."
        )


def index_all_libraries(store: Store) -> None:
    """Build the index of each library that has none for the installed RDKit."""
    with store.open_autocommit_session() as session:
        libraries = [find_library(session, name) for name in fetch_library_names(session)]
    for library in libraries:
        if library and library.last_serial and not library.fingerprint.is_imported:
            _ensure_stored_index(store, library, threads=None)


def extend_skeleton_index(
    session: Session, library: Library, new_hashes: Sequence[Hashes], threads: int | None
) -> None:
    """Store the blocks of `new_hashes` for the serials after `library.last_serial`, and any earlier missing hashes.

    The caller holds the library's lock.
    """
    version = get_index_version()
    indexed_serial = skeletons.fetch_indexed_serial(session, library, version)
    missing_keys = range(
        library.get_compound_key(indexed_serial + 1), library.get_compound_key(library.last_serial + 1)
    )
    hashes = np.concatenate([_compute_hashes(session, library, missing_keys, threads), *new_hashes])
    if len(hashes):
        skeletons.append_hashes(session, library, version, indexed_serial, hashes)


def get_index_version() -> str:
    """Return a text that changes with the hash function, and with the parents that the installed RDKit gives."""
    return f"{SKELETON_HASH_VERSION}:{probe_rdkit(HASHING_FINGERPRINT)[1]}"


def _ensure_stored_index(store: Store, library: Library, threads: int | None) -> None:
    with store.open_autocommit_session() as session:
        if skeletons.fetch_indexed_serial(session, library, get_index_version()) >= library.last_serial:
            return
    with store.open_transaction() as session:
        locked_library = lock_library(session, library.name)
        if locked_library is None or locked_library.library_id != library.library_id:
            raise ConflictError(f"The library {library.name} was dropped meanwhile. Import it again.")
        extend_skeleton_index(session, locked_library, [], threads)


def _compute_hashes(session: Session, library: Library, keys: Sequence[int], threads: int | None) -> Hashes:
    """Return the hash of each of `keys`, which is `UNKNOWN_SKELETON_HASH` where RDKit fails."""

    def hash_all_batches() -> Hashes:
        hashes = np.empty(len(keys), np.uint32)
        starts = range(0, len(keys), BATCH_ROWS)
        batches = ((start, fetch_smiles(session, keys[start : start + BATCH_ROWS])) for start in starts)
        with (
            BatchFingerprinter(HASHING_FINGERPRINT, threads, is_stored=True) as fingerprinter,
            track_progress(f"Indexing the structures of {library.name}", len(keys)) as advance_progress,
        ):
            for start, batch in fingerprinter.map_batches(batches, describe=True):
                hashes[start : start + BATCH_ROWS] = batch.skeleton_hashes
                advance_progress(len(batch.skeleton_hashes))
        return hashes

    return retry_without_kernel(hash_all_batches) if keys else np.zeros(0, np.uint32)


def _retry_unknown_hashes(
    session: Session, library: Library, entries: SkeletonEntries, threads: int | None
) -> SkeletonEntries:
    """Hash again the current compounds of `entries` on which RDKit failed, and warn of those on which it still does."""
    keys = list(skeletons.fetch_current_smiles(session, entries.keys[entries.hashes == UNKNOWN_SKELETON_HASH]))
    retried = SkeletonEntries(np.array(keys, np.int64), _compute_hashes(session, library, keys, threads))
    if failed_keys := retried.keys[retried.hashes == UNKNOWN_SKELETON_HASH].tolist():
        logger.warning(
            "%s",
            f"RDKit fails on {format_count(len(failed_keys), 'structure')} of {library.name}, such as "
            f"{fetch_compound_id(session, failed_keys[0])!r}, so they match nothing. Replace or withdraw them.",
        )
    return retried
