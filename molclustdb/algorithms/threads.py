"""Running kernels on several threads. Results keep the order of the jobs, so they never depend on the thread count."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import chain, islice
from typing import TypeVar

from molclustdb.algorithms.bits import divide_rounding_up
from molclustdb.concurrency import map_in_order
from molclustdb.config.threads import get_thread_count, limit_threads

Job = TypeVar("Job")
Result = TypeVar("Result")


def map_in_threads(function: Callable[[Job], Result], jobs: Iterable[Job]) -> Iterator[Result]:
    """Yield `function(job)` for each of `jobs`, in order, with a bounded number of pending jobs.

    A single job runs in the calling thread and may use all threads itself. Otherwise each job is limited to one.
    """
    remaining_jobs = iter(jobs)
    first_jobs = list(islice(remaining_jobs, 2))
    all_jobs = chain(first_jobs, remaining_jobs)
    thread_count = get_thread_count()
    if thread_count == 1 or len(first_jobs) < 2:
        yield from map(function, all_jobs)
        return

    def run_job(job: Job) -> Result:
        with limit_threads(1):
            return function(job)

    with ThreadPoolExecutor(thread_count) as executor:
        yield from map_in_order(lambda job: executor.submit(run_job, job), all_jobs, thread_count + 1)


def split_range(length: int, slice_size: int) -> list[slice]:
    """Split `range(length)` into consecutive slices of at most `slice_size` elements."""
    return [slice(start, min(start + slice_size, length)) for start in range(0, length, slice_size)]


def split_range_for_threads(length: int, min_size: int, max_size: int) -> list[slice]:
    """Split `range(length)` into one slice per thread, with the slice size clamped to [`min_size`, `max_size`]."""
    return split_range(length, max(min_size, min(max_size, divide_rounding_up(length, get_thread_count()))))
