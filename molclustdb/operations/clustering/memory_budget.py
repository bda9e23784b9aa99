"""Division of a run's memory limit between threads, fingerprints and clusters. All sizes are in bytes."""

import math
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from numbers import Integral
from pathlib import Path

from molclustdb.config.definition import ClusteringDefinition
from molclustdb.config.threads import get_thread_count, limit_threads
from molclustdb.errors import ResourceError, UsageError
from molclustdb.parameter_names import format_parameter

MB = 10**6
BYTES_PER_UNIT = {
    "": 1,
    "k": 10**3,
    "m": 10**6,
    "g": 10**9,
    "t": 10**12,
    "ki": 2**10,
    "mi": 2**20,
    "gi": 2**30,
    "ti": 2**40,
}
CGROUP_LIMIT_PATHS = Path("/sys/fs/cgroup/memory.max"), Path("/sys/fs/cgroup/memory/memory.limit_in_bytes")

# Measured values; see docs/sizing.md.
BASELINE_BYTES = 260 * MB
BASELINE_CLUSTER_BYTES = 20 * MB  # the part of BASELINE_BYTES that is available for clusters
BYTES_PER_COMPOUND = 130
BYTES_PER_STORED_MEMBER = 50
BLOCK_ROW_COUNT = 32_768
BLOCK_COPIES_PER_THREAD = 4
SCRATCH_BYTES_PER_BLOCK_ROW = 400
BYTES_PER_LEIDEN_NEIGHBOUR = 36
MAX_LEIDEN_PENDING_BYTES = 100 * MB  # the pairs of blocks that wait for a thread

DEFAULT_LIMIT_FRACTION = 0.75
# By default, fingerprints above this fraction of total memory are spooled, which leaves memory for the server.
DEFAULT_FINGERPRINT_FRACTION = 1 / 16
# A spool buffer for a quarter of the fingerprints is nearly as fast as holding all of them.
SPOOL_SCAN_COUNT = 4
PREFERRED_MIN_SPOOL_BUFFER_BYTES = 256 * MB


@dataclass(frozen=True)
class Workload:
    """The quantities that determine the memory that a run needs before its clusters are known."""

    definition: ClusteringDefinition
    compound_count: int
    stored_member_count: int
    max_thread_count: int


@dataclass(frozen=True)
class MemoryPlan:
    """The division of `memory_limit` (None for the default) for `workload`."""

    memory_limit: int | None
    workload: Workload
    thread_count: int
    fingerprint_bytes: int
    cluster_bytes: int


def parse_memory_size(size: str | int | None) -> int | None:
    """Return the bytes in `size`, which is a positive integer or text such as "600MB" or "4GiB". None stays None."""
    if size is None:
        return None
    if isinstance(size, Integral) and not isinstance(size, bool) and int(size) > 0:
        return int(size)
    match = re.fullmatch(r"(\d{1,15}(?:\.\d+)?) ?([kmgt]i?|)b?", str(size).strip().lower())
    if not match or not float(match[1]):
        raise UsageError(f"{format_parameter('memory')} must be a size such as 600MB or 4GB, got {size!r}.")
    return int(float(match[1]) * BYTES_PER_UNIT[match[2]])


def get_total_memory() -> int:
    """Return the physical memory of the machine, or the cgroup limit if that is lower."""
    import psutil

    cgroup_limits = (path.read_text().strip() for path in CGROUP_LIMIT_PATHS if path.exists())
    return min([psutil.virtual_memory().total, *(int(limit) for limit in cgroup_limits if limit.isdigit())])


def plan_memory(
    memory_limit: int | None, definition: ClusteringDefinition, compound_count: int, stored_member_count: int = 0
) -> MemoryPlan:
    """Divide `memory_limit` for a run over `compound_count` compounds that also holds `stored_member_count` members.

    The plan uses at most the current thread limit. Raise `ResourceError` if the run cannot fit with one thread.
    """
    return _divide_memory(memory_limit, Workload(definition, compound_count, stored_member_count, get_thread_count()))


def get_fingerprint_budget(
    memory_limit: int | None, definition: ClusteringDefinition, compound_count: int, stored_member_count: int = 0
) -> int:
    """Return the bytes of fingerprints that may be in memory at once. The parameters are those of `plan_memory`."""
    return plan_memory(memory_limit, definition, compound_count, stored_member_count).fingerprint_bytes


@contextmanager
def enforce_memory_plan(plan: MemoryPlan) -> Iterator[None]:
    """Limit threads to `plan.thread_count`, and raise `ResourceError` once clusters exceed `plan.cluster_bytes`."""
    from molclustdb.algorithms.memory_limit import use_memory_check  # both load numba

    def check_cluster_memory(required_bytes: int, max_required_bytes: int, cause: str) -> None:
        if required_bytes <= plan.cluster_bytes:
            return
        sufficient_limit = _resolve_memory_limit(plan.memory_limit)
        while _divide_memory(sufficient_limit, plan.workload).cluster_bytes < max(required_bytes, max_required_bytes):
            sufficient_limit += sufficient_limit // 16
        raise ResourceError(
            f"{_describe_memory_limit(plan.memory_limit)} is too small for {cause}: this run needs up to "
            f"{math.ceil(sufficient_limit / MB)}MB. Raise the limit, or change {format_parameter('similarity')}."
        )

    with limit_threads(plan.thread_count), use_memory_check(check_cluster_memory):
        yield


def _divide_memory(memory_limit: int | None, workload: Workload) -> MemoryPlan:
    """Reserve the minimum for one thread. Give up to half of the rest to more threads, then up to half to fingerprints.

    The remainder is available for clusters.
    """
    method = workload.definition.method
    compound_count = workload.compound_count
    row_bytes = workload.definition.fingerprint.padded_byte_count
    all_fingerprint_bytes = compound_count * row_bytes
    block_row_count = min(compound_count, BLOCK_ROW_COUNT)
    bytes_per_thread = block_row_count * (BLOCK_COPIES_PER_THREAD * row_bytes + SCRATCH_BYTES_PER_BLOCK_ROW)
    if method.method == "leiden":  # its jobs are pairs of larger blocks
        bytes_per_thread *= 2
    min_buffer_bytes = min(compound_count, max(2 * BLOCK_ROW_COUNT, compound_count // 32)) * row_bytes

    required_bytes = (
        BASELINE_BYTES
        + compound_count * BYTES_PER_COMPOUND
        + workload.stored_member_count * BYTES_PER_STORED_MEMBER
        + bytes_per_thread
        + 2 * min_buffer_bytes
    )
    if method.requires_full_index:
        required_bytes += compound_count * (2 * row_bytes + 4 * (method.neighbours or 0))
    if method.method == "butina":  # there can be one centre for every two compounds
        required_bytes += all_fingerprint_bytes // 2
    if method.method == "leiden":
        required_bytes += compound_count * (method.neighbours or 0) * BYTES_PER_LEIDEN_NEIGHBOUR
        required_bytes += min(2 * all_fingerprint_bytes, MAX_LEIDEN_PENDING_BYTES)
    spare_bytes = _resolve_memory_limit(memory_limit) - required_bytes
    if spare_bytes < 0:
        raise ResourceError(
            f"{_describe_memory_limit(memory_limit)} is too small: a run over {compound_count:,} compounds needs "
            f"{math.ceil(required_bytes / MB)}MB. Raise the limit, or cluster fewer compounds."
        )

    thread_count = min(workload.max_thread_count, 1 + spare_bytes // 2 // max(1, bytes_per_thread))
    spare_bytes -= (thread_count - 1) * bytes_per_thread

    extra_buffer_bytes = spare_bytes // 2
    if memory_limit is None:
        extra_buffer_bytes = min(extra_buffer_bytes, int(DEFAULT_FINGERPRINT_FRACTION * get_total_memory()))
    max_buffer_bytes = min_buffer_bytes + extra_buffer_bytes
    if all_fingerprint_bytes <= max_buffer_bytes:
        fingerprint_bytes = all_fingerprint_bytes
    else:
        preferred_buffer_bytes = max(PREFERRED_MIN_SPOOL_BUFFER_BYTES, all_fingerprint_bytes // SPOOL_SCAN_COUNT)
        fingerprint_bytes = min(max_buffer_bytes, preferred_buffer_bytes)

    cluster_bytes = spare_bytes + 2 * min_buffer_bytes - fingerprint_bytes + BASELINE_CLUSTER_BYTES
    return MemoryPlan(memory_limit, workload, thread_count, fingerprint_bytes, cluster_bytes)


def _resolve_memory_limit(memory_limit: int | None) -> int:
    return memory_limit or int(DEFAULT_LIMIT_FRACTION * get_total_memory())


def _describe_memory_limit(memory_limit: int | None) -> str:
    parameter = format_parameter("memory", f"{_resolve_memory_limit(memory_limit) / MB:.0f}MB")
    return parameter if memory_limit else f"The default {parameter}"
