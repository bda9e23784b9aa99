"""Run RDKit in child processes, to use all cores and to confine a crash or a hang to the molecule that caused it.

The children are new interpreters: they share no socket with the caller, and never import its `__main__`.
"""

import atexit
import os
import pickle
import signal
import subprocess
import sys
import tempfile
import threading
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any, Self, TypeVar

from molclustdb.concurrency import map_in_order
from molclustdb.config.threads import get_thread_count
from molclustdb.config.validation import check_thread_count
from molclustdb.errors import ResourceError
from molclustdb.parameter_names import format_parameter

ITEM_TIMEOUT_SECONDS = 10.0  # of CPU time
_PENDING_BATCHES_PER_PROCESS = 2
_WATCHDOG_MESSAGE = "Timeout ("  # the start of faulthandler's report
_CRASH_SIGNALS = {"SIGSEGV", "SIGABRT", "SIGBUS", "SIGFPE", "SIGILL", "SIGTRAP"}
_STDERR_TAIL_BYTES = 1 << 16
_CHILD_PROGRAM = (
    "import sys; sys.path[:] = sys.argv[2:]; "
    "from molclustdb.chem.child_process import serve_requests; serve_requests(sys.argv[1])"
)
# RDKit makes many small allocations. Letting glibc retain freed memory saves about a sixth of its time.
# A much larger tcache_count scatters the heap, which makes InChI generation a fifth slower.
_MALLOC_ENVIRONMENT = {
    "GLIBC_TUNABLES": "glibc.malloc.tcache_count=64:glibc.malloc.trim_threshold=33554432:glibc.malloc.top_pad=4194304"
}

Tag = TypeVar("Tag")
# One result for each item, which is None if the item failed, and the error messages by item index.
BatchResult = tuple[list[Any], dict[int, str]]


class ProcessError(ResourceError):
    """A child process failed for a reason other than its input."""


class ProcessKilledError(ProcessError):
    """A child process was terminated by an external signal."""


class _ItemCrashError(Exception):
    """An item crashed a child process or timed out in it. The message is the error for that item."""


class _ChildProcess:
    """A process that runs `child_process.serve_requests`, and the pipes to it."""

    def __init__(self, preloaded_module: str = "") -> None:
        self.parent_pid = os.getpid()
        self.is_ready = False
        self.stderr = tempfile.TemporaryFile()  # noqa: SIM115
        self.popen: Any = subprocess.Popen(
            [sys.executable, "-c", _CHILD_PROGRAM, preloaded_module, *map(str, sys.path)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self.stderr,
            env={**_MALLOC_ENVIRONMENT, **os.environ, "OPENBLAS_NUM_THREADS": "1"},
            start_new_session=True,  # only the parent handles Ctrl-C
        )

    def send_request(self, request: Any) -> BatchResult | None:
        """Send `request` and return the response, or None if the process exited first."""
        with suppress(EOFError, OSError, pickle.UnpicklingError):
            if not self.is_ready:
                self.is_ready = pickle.load(self.popen.stdout) == "ready"
            pickle.dump(request, self.popen.stdin)
            self.popen.stdin.flush()
            return pickle.load(self.popen.stdout)
        return None

    def kill_and_close(self) -> None:
        with suppress(OSError), self.stderr, self.popen:
            self.popen.kill()

    def diagnose_exit(self, task: str) -> Exception:
        """Close the exited process. Return `_ItemCrashError` if an item caused the exit, otherwise `ProcessError`."""
        with suppress(subprocess.TimeoutExpired):
            self.popen.wait(ITEM_TIMEOUT_SECONDS)  # the pipes close before the exit status is available
        status = self.popen.returncode
        stderr_size = self.stderr.seek(0, os.SEEK_END)
        self.stderr.seek(max(0, stderr_size - _STDERR_TAIL_BYTES))
        lines = self.stderr.read().decode(errors="replace").strip().splitlines()
        self.kill_and_close()
        signal_name = {-number: number.name for number in signal.Signals}.get(status)
        if self.is_ready and (signal_name == "SIGPROF" or any(line.startswith(_WATCHDOG_MESSAGE) for line in lines)):
            return _ItemCrashError(f"RDKit took more than {ITEM_TIMEOUT_SECONDS:g} seconds on the structure")
        if self.is_ready and (signal_name in _CRASH_SIGNALS or _is_native_crash(status, lines)):
            return _ItemCrashError("RDKit crashed on the structure")
        if signal_name:
            return ProcessKilledError(
                f"The RDKit process was killed by {signal_name}. Check the system log for an out-of-memory kill, "
                "then try again."
            )
        cause = lines[-1].rstrip(".") if lines else f"exit status {status}"
        return ProcessError(f"The RDKit process failed to run {task}: {cause}. Reinstall molclustdb and RDKit.")


def _is_native_crash(status: int | None, stderr_lines: list[str]) -> bool:
    """Match a Windows exception code, or glibc's exit when an allocation fails at the memory limit."""
    return (status or 0) >= 0xC0000000 or (status == 127 and "cannot allocate memory" in "".join(stderr_lines[-1:]))


# One idle process is kept here for any open or later pool, so that a series of small jobs imports RDKit once.
_spare_processes: deque[_ChildProcess] = deque()


@atexit.register
def _terminate_spare_processes() -> None:
    while process := _pop_spare_process():
        process.kill_and_close()


def start_spare_process(preloaded_module: str) -> None:
    """Have a process for the next pool import `preloaded_module`, while the caller does something else."""
    if not _spare_processes:
        with suppress(OSError):  # the pool tries again, and reports the error
            _spare_processes.append(_ChildProcess(preloaded_module))


def _pop_spare_process() -> _ChildProcess | None:
    """Return a running spare process, skipping any that were inherited through a fork."""
    with suppress(IndexError):
        while process := _spare_processes.pop():
            if process.parent_pid == os.getpid() and process.popen.poll() is None:
                return process
    return None


class ProcessPool:
    """A pool of up to `threads` child processes (default: `get_thread_count()`), which are started on demand.

    A task is the name of a function, as "module:function", so that the caller need not import RDKit.
    """

    def __init__(self, threads: int | None = None) -> None:
        self.process_count = check_thread_count(threads) or get_thread_count()
        self._executor = ThreadPoolExecutor(self.process_count)  # each thread waits on one child process
        self._lock = threading.Lock()
        self._idle_processes: list[_ChildProcess] = []
        self._busy_processes: set[_ChildProcess] = set()
        self._is_closed = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._is_closed = True
            for process in self._busy_processes:
                process.popen.kill()
        self._executor.shutdown(cancel_futures=True)
        if self._idle_processes and not _spare_processes:
            _spare_processes.append(self._idle_processes.pop())
        while self._idle_processes:
            self._idle_processes.pop().kill_and_close()

    def map_items(self, task: str, items: list[Any], *arguments: Any) -> BatchResult:
        """Run `task(item, *arguments)` for each of `items`, in one child process."""
        return self._executor.submit(self._run_batch, task, items, arguments).result()

    def map_batches(
        self, task: str, batches: Iterable[tuple[Tag, list[Any]]], *arguments: Any
    ) -> Iterator[tuple[Tag, BatchResult]]:
        """Run `map_items` on `(tag, items)` batches in parallel, and yield `(tag, result)` in input order.

        `batches` is read lazily. Tags stay in this process.
        """

        def run_tagged_batch(batch: tuple[Tag, list[Any]]) -> tuple[Tag, BatchResult]:
            tag, items = batch
            return tag, self._run_batch(task, items, arguments)

        max_pending = _PENDING_BATCHES_PER_PROCESS * self.process_count
        return map_in_order(lambda batch: self._executor.submit(run_tagged_batch, batch), batches, max_pending)

    def _run_batch(self, task: str, items: list[Any], arguments: tuple[Any, ...]) -> BatchResult:
        """Run a batch. Retry it once after an external kill, and item by item after a crash or a timeout."""
        if not items:
            return [], {}
        with suppress(_ItemCrashError):
            try:
                return self._run_in_child(task, items, arguments)
            except ProcessKilledError:
                return self._run_in_child(task, items, arguments)
        return self._run_items_separately(task, items, arguments)

    def _run_items_separately(self, task: str, items: list[Any], arguments: tuple[Any, ...]) -> BatchResult:
        results = []
        errors = {}
        for index, item in enumerate(items):
            try:
                (result,), item_errors = self._run_in_child(task, [item], arguments)
            except _ItemCrashError as error:
                result = None
                item_errors = {0: str(error)}
            results.append(result)
            if item_errors:
                errors[index] = item_errors[0]
        return results, errors

    def _run_in_child(self, task: str, items: list[Any], arguments: tuple[Any, ...]) -> BatchResult:
        """Send one request to a child process. Raise `_ItemCrashError` or `ProcessError` if the child exits."""
        process = self._acquire_process()
        result = process.send_request((task, items, arguments, ITEM_TIMEOUT_SECONDS))
        with self._lock:
            self._busy_processes.remove(process)
            if result is not None and not self._is_closed:
                (self._idle_processes if _spare_processes else _spare_processes).append(process)
                return result
        raise process.diagnose_exit(task)

    def _acquire_process(self) -> _ChildProcess:
        """Return an idle, spare or new process, and mark it as busy."""
        with self._lock:
            if self._is_closed:
                raise ResourceError("The task was cancelled because the process pool was closed.")
            if self._idle_processes:
                process = self._idle_processes.pop()
            else:
                try:
                    process = _pop_spare_process() or _ChildProcess()
                except OSError as error:
                    raise ResourceError(
                        f"Cannot start a process: {error.strerror}. Try a lower {format_parameter('threads')}."
                    ) from error
            self._busy_processes.add(process)
        return process
