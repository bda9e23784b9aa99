"""Block-wise access to fingerprints, so that an algorithm does not need all of them in memory.

A block is a 1-D int64 array of row indices.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import repeat
from typing import IO, Any, TypeVar

import numpy as np

from molclustdb.algorithms.bits import argsort_stable, get_word_count, mark_run_starts
from molclustdb.algorithms.threads import map_in_threads, split_range
from molclustdb.kernels.rows import Array, FingerprintRows, IntArray

Result = TypeVar("Result")

BLOCK_SIZE = 32_768
READ_BUFFER_BYTES = 1 << 22
DENSE_SPAN_RATIO = 4  # a block that spans fewer than this many times its own row count is read by itself


class FingerprintSource:
    """The base class for a set of `row_count` fingerprints of `word_count` uint64 words each."""

    row_count: int
    word_count: int

    def read_blocks(self, blocks: Sequence[IntArray]) -> Iterator[FingerprintRows]:
        """Yield the rows of each of `blocks`, as (len(block), word_count)."""
        raise NotImplementedError

    def map_blocks(
        self,
        function: Callable[..., Result],
        blocks: Sequence[IntArray],
        block_arguments: Iterable[tuple[Any, ...]] = repeat(()),
    ) -> Iterator[Result]:
        """Yield `function(rows, *arguments)` for each of `blocks` and its `block_arguments`, computed in parallel.

        `function` must be picklable and must not modify shared state, because a subclass may run it in other processes.
        """
        jobs = zip(self.read_blocks(blocks), block_arguments, strict=False)
        return map_in_threads(lambda job: function(job[0], *job[1]), jobs)

    def read_rows(self, row_indices: IntArray) -> FingerprintRows:
        """Return the rows at the 1-D `row_indices`, as (len(row_indices), word_count)."""
        return next(self.read_blocks([row_indices]))


class InMemorySource(FingerprintSource):
    """Fingerprints in the array `rows`."""

    def __init__(self, rows: FingerprintRows) -> None:
        self.rows = rows
        self.row_count, self.word_count = rows.shape

    def read_blocks(self, blocks: Sequence[IntArray]) -> Iterator[FingerprintRows]:
        return (self.rows.take(block, axis=0) for block in blocks)


class SpooledSource(FingerprintSource):
    """Fingerprints of `byte_count` bytes each in `file`. One scan reads as many blocks as fit in `memory_bytes`."""

    def __init__(self, file: IO[bytes], row_count: int, byte_count: int, memory_bytes: int) -> None:
        self.row_count = row_count
        self.word_count = get_word_count(byte_count)
        self._file = file
        self._byte_count = byte_count
        self._max_rows_per_scan = memory_bytes // (8 * self.word_count + 24)  # a row and three int64 indices

    def read_blocks(self, blocks: Sequence[IntArray]) -> Iterator[FingerprintRows]:
        offsets = np.cumsum([0, *map(len, blocks)])
        start = 0
        while start < len(blocks):
            stop = max(start + 1, int(np.searchsorted(offsets, offsets[start] + self._max_rows_per_scan, "right")) - 1)
            if len(blocks[start]) and np.ptp(blocks[start]) < DENSE_SPAN_RATIO * len(blocks[start]):
                stop = start + 1
            rows = self._scan_file(np.concatenate(blocks[start:stop]))
            for i in range(start, stop):
                block_rows = rows[offsets[i] - offsets[start] : offsets[i + 1] - offsets[start]]
                yield block_rows if stop == start + 1 else block_rows.copy()  # a view would keep `rows` in memory
            del rows, block_rows
            start = stop

    def _scan_file(self, row_indices: IntArray) -> FingerprintRows:
        """Return the rows at the 1-D `row_indices`, reading the file in ascending order, one page at a time."""
        rows = np.zeros((len(row_indices), self.word_count), np.uint64)
        buffer = np.empty((READ_BUFFER_BYTES // self._byte_count, self._byte_count), np.uint8)
        order = argsort_stable(row_indices)
        pages = row_indices[order] // len(buffer)
        for positions in np.split(order, np.flatnonzero(mark_run_starts(pages)))[1:]:
            first_row, last_row = row_indices[positions[0]], row_indices[positions[-1]]
            self._file.seek(first_row * self._byte_count)
            self._file.readinto(buffer[: last_row + 1 - first_row])  # type: ignore[attr-defined]
            rows.view(np.uint8)[positions, : self._byte_count] = buffer.take(row_indices[positions] - first_row, axis=0)
        return rows


def split_into_blocks(values: Array, block_size: int = BLOCK_SIZE) -> list[Array]:
    """Split `values`, of any dtype, along axis 0 into views of at most `block_size` elements."""
    return [values[block_slice] for block_slice in split_range(len(values), block_size)]


def concatenate_blocks(blocks: Iterable[Array]) -> IntArray:
    """Concatenate the 1-D integer arrays `blocks`, of which there may be none."""
    return np.concatenate([np.zeros(0, np.int64), *blocks])


def split_by_label(labels: IntArray) -> list[IntArray]:
    """Return the indices of the 1-D `labels`, sorted by label, in blocks of about `BLOCK_SIZE`.

    All indices with one label are in one block. Those with the label -1 are omitted.
    """
    order = argsort_stable(labels + 1)[np.count_nonzero(labels < 0) :]
    starts = np.flatnonzero(mark_run_starts(labels[order]))
    return np.split(order, starts[mark_run_starts(starts // BLOCK_SIZE)])[1:]
