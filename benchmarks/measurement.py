"""Measure the wall time and the peak memory of a subprocess."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import psutil

BENCHMARK_DIRECTORY = Path(__file__).resolve().parent
CORE_COUNT = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
MB = 10**6
POLL_INTERVAL_SECONDS = 0.25
# Without cached bytecode, each process would compile the sources of numba and numpy again.
BYTECODE_ENVIRONMENT = {"PYTHONDONTWRITEBYTECODE": ""}


class Measurement(NamedTuple):
    """The wall time, the peak resident memory (0 if it was not measured) and the output of one job."""

    seconds: float
    peak_bytes: int = 0
    result: Any = None


class BenchmarkError(Exception):
    """A benchmark lacks an input, or a measured job failed."""


def measure_command(*command: object, environment: Mapping[str, str] | None = None) -> Measurement:
    """Run `command`, with `environment` added to this process's, and measure it from start to exit.

    The result is its stdout. The peak is that of its largest process, or the sampled sum over all of its processes if
    that is higher.
    """
    with tempfile.NamedTemporaryFile("r") as usage_file:
        launcher = [sys.executable, "-I", "-S", BENCHMARK_DIRECTORY / "programs" / "launcher.py", usage_file.name]
        process = subprocess.Popen(
            list(map(str, [*launcher, *command])),
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            cwd=BENCHMARK_DIRECTORY,
            env=os.environ | BYTECODE_ENVIRONMENT | dict(environment or {}),
        )
        peak_total_bytes = 0
        while True:
            try:
                stdout, stderr = process.communicate(timeout=POLL_INTERVAL_SECONDS)
                break
            except subprocess.TimeoutExpired:
                peak_total_bytes = max(peak_total_bytes, _sum_descendant_memory(process.pid))
        if process.returncode:
            command_text = " ".join(map(str, command))
            raise BenchmarkError(f"{command_text} exited with status {process.returncode}:\n{stderr[-2000:]}")
        seconds, peak_process_bytes = json.load(usage_file)
    return Measurement(seconds, max(peak_total_bytes, peak_process_bytes), stdout)


def _sum_descendant_memory(pid: int) -> int:
    """Return the total resident bytes of the descendants of the process `pid`."""
    total_bytes = 0
    with suppress(psutil.Error):
        for child in psutil.Process(pid).children(recursive=True):
            total_bytes += child.memory_info().rss
    return total_bytes


def measure_program(python: str | Path, function: str, *arguments: object, url: str | None = None) -> Measurement:
    """Call `function`, given as "module.name" in `programs/`, in a new `python` process, and measure that process.

    `arguments` and the result, which is the function's return value, are passed as JSON. `url` sets MOLCLUSTDB_URL.
    """
    module_name, function_name = function.split(".")
    command = python, "-m", "programs", module_name, function_name, json.dumps(arguments, default=str)
    measurement = measure_command(*command, environment={"MOLCLUSTDB_URL": url} if url else None)
    return measurement._replace(result=json.loads(measurement.result.splitlines()[-1]))


def use_reported_time(measurement: Measurement) -> Measurement:
    """Replace the time of the whole process with `result["seconds"]`, which the program measured for one call."""
    return measurement._replace(seconds=measurement.result["seconds"])
