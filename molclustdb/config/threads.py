"""The number of cores that the current operation may use, for both kernel threads and RDKit processes."""

import math
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cache
from pathlib import Path, PurePosixPath

from molclustdb.config.validation import check_thread_count

CGROUP_DIRECTORY = Path("/sys/fs/cgroup")
CGROUP_MEMBERSHIP_PATH = Path("/proc/self/cgroup")
# The files that hold the quota and the period, by the controller's mount point: cgroup v2, then v1.
QUOTA_FILES_BY_CONTROLLER = {"": ("cpu.max",), "cpu": ("cpu.cfs_quota_us", "cpu.cfs_period_us")}

_thread_count: ContextVar[int | None] = ContextVar("thread_count", default=None)


@cache
def get_usable_core_count() -> int:
    """Return the number of cores in the process's affinity mask, or its cgroup's CPU quota if that is lower."""
    if sys.platform != "linux":
        return os.cpu_count() or 1
    return min([len(os.sched_getaffinity(0)), *_read_cpu_quotas()])


def get_thread_count() -> int:
    """Return the number of threads or processes that the current context may use."""
    return _thread_count.get() or get_usable_core_count()


@contextmanager
def limit_threads(thread_count: int | None) -> Iterator[None]:
    """Use at most `thread_count` threads or processes inside the block. `None` keeps the current limit."""
    token = _thread_count.set(check_thread_count(thread_count) or _thread_count.get())
    try:
        yield
    finally:
        _thread_count.reset(token)


def _read_cpu_quotas() -> list[int]:
    """Return the CPU quotas of the process's cgroup and its ancestors, each rounded up to whole cores."""
    quotas = []
    memberships = CGROUP_MEMBERSHIP_PATH.read_text().splitlines() if CGROUP_MEMBERSHIP_PATH.exists() else []
    for membership in memberships:
        _, controllers, group_name = membership.split(":", 2)
        group = PurePosixPath(group_name.lstrip("/"))
        for controller in QUOTA_FILES_BY_CONTROLLER.keys() & controllers.split(","):
            for ancestor in (group, *group.parents):
                paths = [
                    CGROUP_DIRECTORY / controller / ancestor / name for name in QUOTA_FILES_BY_CONTROLLER[controller]
                ]
                # A container mounts only its own group, as the root. No quota is written as "max" or -1.
                with suppress(OSError, ValueError):
                    quota, period = map(int, " ".join(path.read_text() for path in paths).split())
                    if quota > 0:
                        quotas.append(math.ceil(quota / period))
    return quotas
