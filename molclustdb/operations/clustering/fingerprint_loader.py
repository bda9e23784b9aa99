"""Loading of stored fingerprints for the algorithms: into memory if they fit, otherwise into a spool file."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext

import numpy as np
from numpy.typing import NDArray

from molclustdb.algorithms.bits import allocate_rows, get_word_count
from molclustdb.algorithms.fingerprint_source import FingerprintSource, InMemorySource, SpooledSource
from molclustdb.algorithms.threads import map_in_threads
from molclustdb.config.fingerprints import Fingerprint
from molclustdb.config.threads import get_thread_count
from molclustdb.db.queries.fingerprints import stream_fingerprints
from molclustdb.db.session import Session
from molclustdb.db.store import Store
from molclustdb.errors import ResourceError
from molclustdb.kernels.rows import FingerprintRows, IntArray
from molclustdb.parameter_names import format_parameter
from molclustdb.progress import track_progress

MIN_PARALLEL_ROW_COUNT = 50_000


def load_fingerprint_rows(
    session: Session,
    recipe_id: int,
    fingerprint: Fingerprint,
    keys: IntArray,
    empty_keys: Sequence[int] = (),
    store: Store | None = None,
) -> FingerprintRows:
    """Return the fingerprints of the ascending `keys` in the kernels' layout: uint64, (len(keys), word_count).

    The rows of `empty_keys` are zeros, as they were before a failed fingerprint was repaired. With `store`, a
    second connection may read half of the rows, so they must be committed.
    """
    rows = allocate_rows(len(keys), get_word_count(fingerprint.byte_count))
    packed = rows.view(np.uint8)[:, : fingerprint.byte_count]

    def read_slice(key_slice: slice) -> None:
        transaction = store.open_transaction(read_only=True) if store and key_slice.start else nullcontext(session)
        with transaction as reader:
            for start_index, block in _stream_blocks(reader, recipe_id, fingerprint, keys[key_slice], empty_keys):
                packed[key_slice][start_index : start_index + len(block)] = block

    use_two_connections = store is not None and get_thread_count() > 1 and len(keys) >= MIN_PARALLEL_ROW_COUNT
    split_index = len(keys) // 2 if use_two_connections else len(keys)
    slices = [slice(0, split_index), slice(split_index, None)]
    list(map_in_threads(read_slice, slices[: 1 + use_two_connections]))
    return rows


@contextmanager
def open_fingerprint_source(
    session: Session,
    recipe_id: int,
    fingerprint: Fingerprint,
    keys: IntArray,
    memory_budget: int,
    empty_keys: Sequence[int] = (),
    store: Store | None = None,
) -> Iterator[FingerprintSource]:
    """Yield a source of the fingerprints of the ascending `keys` that holds at most `memory_budget` bytes of them.

    `empty_keys` and `store` are as for `load_fingerprint_rows`.
    """
    if len(keys) * 8 * get_word_count(fingerprint.byte_count) <= memory_budget:
        yield InMemorySource(load_fingerprint_rows(session, recipe_id, fingerprint, keys, empty_keys, store))
        return
    with ExitStack() as stack:
        try:
            # The file has no directory entry, so the operating system deletes it even if the process is killed.
            spool_file = stack.enter_context(tempfile.TemporaryFile(prefix="molclustdb-", buffering=0))
            for _, block in _stream_blocks(session, recipe_id, fingerprint, keys, empty_keys):
                remaining_bytes = memoryview(block.tobytes())
                while remaining_bytes:  # an unbuffered write can be partial
                    remaining_bytes = remaining_bytes[spool_file.write(remaining_bytes) :]
        except OSError as error:
            raise ResourceError(
                f"Cannot spool {len(keys) * fingerprint.byte_count / 1e6:,.0f} MB of fingerprints to "
                f"{tempfile.gettempdir()}: {error.strerror}. "
                f"Free disk space, set TMPDIR, or raise {format_parameter('memory')}."
            ) from error
        yield SpooledSource(spool_file, len(keys), fingerprint.byte_count, memory_budget)


def _stream_blocks(
    session: Session, recipe_id: int, fingerprint: Fingerprint, keys: IntArray, empty_keys: Sequence[int]
) -> Iterator[tuple[int, NDArray[np.uint8]]]:
    """Yield an index into `keys` and the packed fingerprints from there on, (row_count, byte_count), with progress."""
    with track_progress("Reading fingerprints", len(keys)) as advance:
        for start_index, block in stream_fingerprints(session, recipe_id, fingerprint.byte_count, keys):
            if empty_keys:
                block = block * ~np.isin(keys[start_index : start_index + len(block)], empty_keys)[:, None]
            yield start_index, block
            advance(len(block))
