"""The main loop of a `ProcessPool` child: read a request from stdin, run its task on each item, and write the results.

The child exits when its parent does, because its next read or write then fails. An exception that is not caused by an
item, such as an import error, terminates it with a traceback on stderr, which the parent reports.
"""

import faulthandler
import os
import pickle
import pkgutil
import signal
import sys
import time
from collections.abc import Callable
from typing import Any

from rdkit import RDLogger

from molclustdb.errors import InputError

MAX_MEMORY_BYTES = 2 << 30
# A call that blocks uses no CPU time, so a wall-clock limit of this many times the timeout also applies.
WALL_TIMEOUT_FACTOR = 30


def serve_requests(preloaded_module: str) -> None:
    """Answer pickled `(task, items, arguments, timeout_seconds)` requests until stdin is closed.

    `preloaded_module`, unless it is empty, is imported before the first request arrives.
    """
    response_pipe = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # redirect stdout to stderr, so that output from RDKit cannot corrupt a response
    RDLogger.DisableLog("rdApp.*")
    _set_resource_limits()
    if sys.platform != "win32":  # the parent may have ignored or blocked the signal of the CPU timer
        signal.signal(signal.SIGPROF, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGPROF])
    if preloaded_module:
        pkgutil.resolve_name(preloaded_module)
    response: Any = "ready"
    while True:
        pickle.dump(response, response_pipe)
        response_pipe.flush()
        task, items, arguments, timeout_seconds = pickle.load(sys.stdin.buffer)
        response = _map_items(pkgutil.resolve_name(task), items, arguments, timeout_seconds)


def _set_resource_limits() -> None:
    """On Linux, limit the heap to `MAX_MEMORY_BYTES` and disable core dumps."""
    if sys.platform == "linux":
        import resource

        soft_limit, hard_limit = resource.getrlimit(resource.RLIMIT_DATA)
        if not 0 <= soft_limit <= MAX_MEMORY_BYTES:
            resource.setrlimit(resource.RLIMIT_DATA, (MAX_MEMORY_BYTES, hard_limit))
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))


def _set_cpu_timer(seconds: float) -> None:
    """Have SIGPROF terminate this process after `seconds` of CPU time. 0 cancels the timer. Windows has none."""
    if sys.platform != "win32":
        signal.setitimer(signal.ITIMER_PROF, seconds)


def _map_items(
    function: Callable[..., Any], items: list[Any], arguments: tuple[Any, ...], timeout_seconds: float
) -> tuple[list[Any], dict[int, str]]:
    """Return `function(item, *arguments)` for each item, or None where it failed, and the error messages by index.

    The process exits if one item uses more than `timeout_seconds` of CPU time.
    """
    results: list[Any] = []
    errors = {}
    next_rearm_time = 0.0
    for item in items:
        if (now := time.monotonic()) > next_rearm_time:
            # Neither timer needs the GIL, so both can interrupt a call that hangs inside RDKit.
            # Arming the watchdog starts a thread, so they are rearmed periodically and not for each item.
            _set_cpu_timer(timeout_seconds * 1.1)
            faulthandler.dump_traceback_later(timeout_seconds * WALL_TIMEOUT_FACTOR, exit=True)
            next_rearm_time = now + timeout_seconds * 0.1
        try:
            results.append(function(item, *arguments))
            continue
        except InputError as error:
            message = str(error)
        except MemoryError:
            message = f"RDKit needs more than {MAX_MEMORY_BYTES >> 30} GB for the structure"
        except Exception as error:  # RDKit's C++ exceptions are translated to many Python types
            if isinstance(error, ImportError | NameError) or type(error) is TypeError:
                raise  # caused by the installation or the task, not by the item
            message = "RDKit failed on the structure: " + " ".join(str(error).split())[:200]
        errors[len(results)] = message
        results.append(None)
    _set_cpu_timer(0)
    faulthandler.cancel_dump_traceback_later()
    return results, errors
