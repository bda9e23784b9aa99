"""Checks on the memory that depends on the number of clusters and on the size of the largest.

Neither is known before a run, so the algorithms report them to a callback, which raises if the limit is exceeded.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple

from molclustdb.algorithms.fingerprint_source import BLOCK_SIZE
from molclustdb.config.threads import get_thread_count
from molclustdb.kernels.rows import IntArray


class _MemoryCost(NamedTuple):
    fingerprint_copies: int
    overhead_bytes: int

    def count_bytes(self, word_count: int) -> int:
        return self.fingerprint_copies * 8 * word_count + self.overhead_bytes


# Measured. Column sums, centroids and planes exist twice during reclustering.
COST_PER_CLUSTER = _MemoryCost(fingerprint_copies=6, overhead_bytes=150)
COST_PER_LARGE_BLOCK_ROW = _MemoryCost(fingerprint_copies=2, overhead_bytes=200)

# Arguments: the bytes needed now, an upper bound for the whole run, and a description of what needs them.
MemoryCheck = Callable[[int, int, str], None]

_memory_check: ContextVar[MemoryCheck | None] = ContextVar("memory_check", default=None)


@contextmanager
def use_memory_check(check: MemoryCheck) -> Iterator[None]:
    """Report memory requirements to `check` inside the block."""
    token = _memory_check.set(check)
    try:
        yield
    finally:
        _memory_check.reset(token)


def check_cluster_memory(word_count: int, cluster_count: int, max_cluster_count: int) -> None:
    """Report the memory for `cluster_count` clusters, in a run that may reach `max_cluster_count`."""
    if check := _memory_check.get():
        cluster_bytes = COST_PER_CLUSTER.count_bytes(word_count)
        check(cluster_count * cluster_bytes, max_cluster_count * cluster_bytes, f"{cluster_count:,} clusters or more")


def check_block_memory(word_count: int, blocks: list[IntArray]) -> None:
    """Report the memory for the oversized `blocks` that can be pending together. Each contains a very large cluster."""
    if check := _memory_check.get():
        sizes = [len(block) for block in blocks if len(block) > 2 * BLOCK_SIZE]
        max_pending = get_thread_count() + 2
        required_bytes = sum(sorted(sizes)[-max_pending:]) * COST_PER_LARGE_BLOCK_ROW.count_bytes(word_count)
        check(required_bytes, required_bytes, f"a cluster of about {max(sizes, default=0):,} compounds")
