"""Fingerprint batches of structures on all cores: with the kernels where they apply, and else with RDKit.

Both give the same results, so the choice is one of speed. Importing this module imports neither numba nor RDKit.
"""

import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import chain
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, NoReturn, Self, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

from molclustdb.chem.fingerprint_batch import FingerprintBatch
from molclustdb.chem.process_pool import BatchResult, ProcessPool
from molclustdb.concurrency import map_in_order
from molclustdb.config.environment import is_smiles_kernel_allowed
from molclustdb.config.fingerprints import MORGAN_RADII, Fingerprint
from molclustdb.errors import ResourceError
from molclustdb.formats.molblocks import ConvertedMolblock
from molclustdb.progress import logger

if TYPE_CHECKING:
    import pyarrow as pa

Tag = TypeVar("Tag")
Result = TypeVar("Result")
Structures: TypeAlias = "pa.StringArray | list[str | None]"

BATCH_ROWS = 4096  # the size at which the kernel is fastest
RDKIT_CHUNK_ROWS = 500

# The row counts that amortise the kernel's fixed costs: checking the probes, loading it, and compiling it.
MIN_ROWS_IF_LOADED = 200
MIN_ROWS_TO_LOAD = 6_000
MIN_ROWS_TO_COMPILE = 20_000
MAX_LOOKAHEAD_BATCHES = 64

# RDKit checks this many rows before the first result is yielded, and then one row in every SAMPLE_INTERVAL.
INITIAL_SAMPLE_ROWS = 64
SAMPLE_INTERVAL = 2048

COMPUTE_FINGERPRINT_TASK = "molclustdb.chem.fingerprints:compute_fingerprint"
DESCRIBE_STRUCTURE_TASK = "molclustdb.chem.fingerprints:describe_structure"

kernel_disabled = threading.Event()  # set for the rest of the process once the kernel has differed from RDKit


class KernelMismatchError(ResourceError):
    """The kernel differed from RDKit after results had been yielded. Discard them: a second attempt uses RDKit."""


def is_kernel_enabled() -> bool:
    return is_smiles_kernel_allowed() and not kernel_disabled.is_set()


def retry_without_kernel(job: Callable[[], Result]) -> Result:
    """Return `job()`. If the kernel differs from RDKit on the way, log that and run the whole job again with RDKit."""
    try:
        return job()
    except KernelMismatchError as error:
        logger.warning("%s", error)
        kernel_disabled.set()  # the mismatch may have occurred on a remote worker
        return job()


class _RdkitChunk(NamedTuple, Generic[Tag]):
    tag: Tag
    batch: FingerprintBatch
    rows: list[int]
    structures: list[str]
    is_last: bool


class BatchFingerprinter:
    """Computes `fingerprint` on up to `threads` cores. Leaving its `with` block ends its threads and processes.

    `is_stored` is for SMILES from the database, as in `compute_fingerprint`.
    """

    def __init__(self, fingerprint: Fingerprint, threads: int | None = None, is_stored: bool = False) -> None:
        self.fingerprint = fingerprint
        self.is_stored = is_stored
        self.process_pool = ProcessPool(threads)
        self._executor = ThreadPoolExecutor(self.process_pool.process_count)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception_info: object) -> None:
        self._executor.shutdown(cancel_futures=True)
        self.process_pool.__exit__(*exception_info)

    def map_batches(
        self, batches: Iterable[tuple[Tag, Structures]], describe: bool = False, notation: str = "smiles"
    ) -> Iterator[tuple[Tag, FingerprintBatch]]:
        """Yield `(tag, results)` for each `(tag, structures)`, in order. `batches` is read a few batches ahead.

        With `describe`, the results have all that is stored with a compound. A null structure is skipped.
        """
        use_kernel = False
        run_kernel = self._run_molfile_kernel if notation == "molblock" else self._run_smiles_kernel
        has_kernel = notation == "molblock" or (notation == "smiles" and self.fingerprint.kind in MORGAN_RADII)
        if has_kernel and is_kernel_enabled():
            batches = iter(batches)
            first_batches = _read_ahead(batches)
            use_kernel = self._should_use_kernel([structures for _, structures in first_batches], describe, notation)
            batches = chain(first_batches, batches)
        partial_batches: Iterator[tuple[Tag, FingerprintBatch, NDArray[np.intp]]]
        if use_kernel:
            partial_batches = map_in_order(
                lambda batch: self._executor.submit(run_kernel, batch[0], batch[1], describe),
                batches,
                2 * self.process_pool.process_count,
            )
        else:
            partial_batches = (
                (tag, FingerprintBatch.create_empty(structures, self.fingerprint), np.arange(len(structures)))
                for tag, structures in batches
            )
        task = DESCRIBE_STRUCTURE_TASK if describe else COMPUTE_FINGERPRINT_TASK
        chunks = (chunk for partial_batch in partial_batches for chunk in _split_for_rdkit(*partial_batch))
        requests = ((chunk, chunk.structures) for chunk in chunks)
        for chunk, result in self.process_pool.map_batches(task, requests, notation, self.fingerprint, self.is_stored):
            _store_rdkit_result(chunk, result, describe)
            if chunk.is_last:
                yield chunk.tag, chunk.batch

    def _should_use_kernel(self, first_batches: list[Structures], describe: bool, notation: str) -> bool:
        """Test whether the job is large enough for the kernel, and the kernel agrees with RDKit on a sample of it."""
        row_count = sum(map(len, first_batches))
        is_loaded = "molclustdb.chem.graph_parser" in sys.modules
        if row_count < (MIN_ROWS_IF_LOADED if is_loaded else MIN_ROWS_TO_LOAD):
            return False
        from molclustdb.chem.fingerprints import PROBE_SMILES
        from molclustdb.chem.graph_parser import is_kernel_compiled

        is_compiled = is_kernel_compiled()
        if notation == "molblock":
            from molclustdb.chem.molblock_converter import create_probe_molblocks, is_converter_compiled

            is_compiled &= is_converter_compiled()
        if row_count < MIN_ROWS_TO_COMPILE and not is_compiled:
            return False
        sample = max(first_batches, key=len)[:INITIAL_SAMPLE_ROWS]
        try:
            if self.fingerprint.kind in MORGAN_RADII:
                self._run_smiles_kernel(None, list(PROBE_SMILES), describe, sample_interval=1)
            if notation == "molblock":
                for molblocks in create_probe_molblocks(), sample:
                    self._run_molfile_kernel(None, molblocks, describe, sample_interval=1)
            else:
                self._run_smiles_kernel(None, sample, describe, sample_interval=1)
        except KernelMismatchError as error:
            logger.warning("%s", error)
            return False
        return True

    def _run_smiles_kernel(
        self, tag: Tag, structures: Structures, describe: bool, sample_interval: int | None = None
    ) -> tuple[Tag, FingerprintBatch, NDArray[np.intp]]:
        """Return `tag`, the kernel's results, and the rows that it leaves to RDKit."""
        from molclustdb.chem.kernel_fingerprints import find_kernel_mismatch, fingerprint_with_kernel

        batch, is_complete = fingerprint_with_kernel(structures, self.fingerprint, describe)
        sample_rows = np.flatnonzero(is_complete)[:: sample_interval or SAMPLE_INTERVAL]
        if smiles := find_kernel_mismatch(batch, sample_rows, self.fingerprint, describe):
            raise_kernel_mismatch("SMILES", smiles)
        return tag, batch, np.flatnonzero(~is_complete)

    def _run_molfile_kernel(
        self, tag: Tag, structures: Structures, describe: bool, sample_interval: int | None = None
    ) -> tuple[Tag, FingerprintBatch, NDArray[np.intp]]:
        """Convert the molblocks `structures` to SMILES, and then do as `_run_smiles_kernel` does."""
        from molclustdb.chem.molblock_converter import convert_molblocks, find_conversion_mismatch

        molblocks = structures if isinstance(structures, list) else structures.to_pylist()
        smiles_by_row = convert_molblocks(molblocks)
        if smiles := find_conversion_mismatch(molblocks, smiles_by_row, sample_interval or SAMPLE_INTERVAL):
            raise_kernel_mismatch("molfile", smiles)
        if self.fingerprint.kind in MORGAN_RADII:
            smiles_list = list(map(smiles_by_row.get, range(len(molblocks))))
            _, batch, rdkit_rows = self._run_smiles_kernel(tag, smiles_list, describe, sample_interval)
        else:
            batch, rdkit_rows = FingerprintBatch.create_empty(molblocks, self.fingerprint), np.arange(len(molblocks))
        batch.structures, batch.converted_smiles = molblocks, smiles_by_row
        return tag, batch, rdkit_rows


def raise_kernel_mismatch(kernel_name: str, smiles: str) -> NoReturn:
    """Disable the kernels for this process, and raise `KernelMismatchError`."""
    kernel_disabled.set()
    raise KernelMismatchError(
        f"The {kernel_name} kernel differs from the installed RDKit on {smiles!r}, so this process now uses RDKit "
        "alone. Please report that, and set MOLCLUSTDB_SMILES_KERNEL=off to use RDKit from the start."
    )


def fingerprint_smiles(
    smiles: Structures, fingerprint: Fingerprint, threads: int | None
) -> tuple[NDArray[np.uint8], dict[int, str]]:
    """Return the (n, bytes) uint8 fingerprints of n `smiles`, and by row the reasons why some are zeros."""

    def compute_all_rows() -> tuple[NDArray[np.uint8], dict[int, str]]:
        packed = np.empty((len(smiles), fingerprint.byte_count), np.uint8)
        rejection_reasons: dict[int, str] = {}
        batches = ((start, smiles[start : start + BATCH_ROWS]) for start in range(0, len(smiles), BATCH_ROWS))
        with BatchFingerprinter(fingerprint, threads) as fingerprinter:
            for start, batch in fingerprinter.map_batches(batches):
                packed[start : start + BATCH_ROWS] = batch.packed
                rejection_reasons.update((start + row, reason) for row, reason in batch.rejection_reasons.items())
        return packed, rejection_reasons

    return retry_without_kernel(compute_all_rows)


def _read_ahead(batches: Iterator[tuple[Tag, Structures]]) -> list[tuple[Tag, Structures]]:
    """Take the first batches, as many as decide whether the kernel is worth compiling."""
    first_batches = []
    row_count = 0
    for batch in batches:
        first_batches.append(batch)
        row_count += len(batch[1])
        if row_count >= MIN_ROWS_TO_COMPILE or len(first_batches) == MAX_LOOKAHEAD_BATCHES:
            break
    return first_batches


def _split_for_rdkit(tag: Tag, batch: FingerprintBatch, rows: NDArray[np.intp]) -> Iterator[_RdkitChunk[Tag]]:
    """Yield the `rows` of `batch` that are not null in chunks, and at least one chunk."""
    structures = dict(zip(rows.tolist(), batch.get_structures(rows), strict=True))
    for row in structures.keys() & batch.converted_smiles.keys():
        structures[row] = ConvertedMolblock(batch.converted_smiles[row])
    present_rows = [row for row, structure in structures.items() if structure is not None]
    for start in range(0, max(len(present_rows), 1), RDKIT_CHUNK_ROWS):
        chunk_rows = present_rows[start : start + RDKIT_CHUNK_ROWS]
        is_last = start + RDKIT_CHUNK_ROWS >= len(present_rows)
        yield _RdkitChunk(tag, batch, chunk_rows, [structures[row] for row in chunk_rows], is_last)


def _store_rdkit_result(chunk: _RdkitChunk[Any], result: BatchResult, describe: bool) -> None:
    values, errors = result
    batch = chunk.batch
    byte_count = batch.packed.shape[1]
    batch.rejection_reasons.update((chunk.rows[index], error) for index, error in errors.items())
    packed_rows = [bytes(byte_count) if value is None else value[0] if describe else value for value in values]
    batch.packed[chunk.rows] = np.frombuffer(b"".join(packed_rows), np.uint8).reshape(-1, byte_count)
    if describe:
        for row, structure, description in zip(chunk.rows, chunk.structures, values, strict=True):
            if description is not None:
                batch.store_description(row, structure, description)
