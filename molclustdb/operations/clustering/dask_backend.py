"""Execution of a run's blocks on Dask workers. The blocks are those of a local run, so the result is identical."""

import pickle
import time
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from functools import cache, partial
from itertools import repeat
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np

from molclustdb.algorithms.bits import get_word_count, to_fingerprint_rows
from molclustdb.algorithms.fingerprint_source import FingerprintSource
from molclustdb.chem.batch_fingerprints import KernelMismatchError
from molclustdb.concurrency import map_in_order
from molclustdb.config.fingerprints import Fingerprint
from molclustdb.config.threads import limit_threads
from molclustdb.db.queries.fingerprints import read_fingerprints
from molclustdb.db.schema.version import get_package_version
from molclustdb.db.session import Session
from molclustdb.db.store import Store
from molclustdb.errors import MolclustError, ResourceError
from molclustdb.kernels.rows import FingerprintRows, IntArray
from molclustdb.operations.clustering.memory_budget import get_total_memory
from molclustdb.parameter_names import format_parameter

Result = TypeVar("Result")

CONNECT_TIMEOUT_SECONDS = 10
NO_WORKER_TIMEOUT_SECONDS = 60
WORKER_POLL_INTERVAL_SECONDS = 0.2
PENDING_TASKS_PER_THREAD = 2

# A run reads each fingerprint about six times, mostly out of storage order, which is several times slower. So up to
# this many workers each read all fingerprints once instead, if they take at most this fraction of a worker's memory.
MAX_REPLICA_COUNT = 12
MAX_REPLICA_MEMORY_FRACTION = 0.25


class Replica(NamedTuple):
    """The future of a value that the worker at `address` has computed for itself."""

    address: str
    future: Any


class DaskWorkers:
    """The workers behind a Dask `client`. They read fingerprints from the database at `database_url`."""

    def __init__(self, client: Any, database_url: str) -> None:
        self._client = client
        self.database_url = database_url

    def map_jobs(
        self, function: Callable[..., Result], jobs: Iterable[Any], replicas: Sequence[Replica] = ()
    ) -> Iterator[Result]:
        """Yield `function(job)` for each of `jobs` in order, with a bounded number of pending tasks.

        With `replicas`, the jobs go to their workers in turn, and the call is `function(replicated_value, job)`.
        """
        key_prefix = f"molclustdb-{uuid.uuid4().hex}"
        with _translate_dask_errors():
            max_pending = PENDING_TASKS_PER_THREAD * self.wait_for_workers()
            # Unlike scattered data, the result of a task is recomputed if the worker that holds it dies.
            function_future = self._client.submit(_return_payload, _Payload.from_value(function), key=key_prefix)

        def submit_job(indexed_job: tuple[int, Any]) -> Any:
            job_index, job = indexed_job
            arguments = [_get_versions(), function_future, _Payload.from_value(job)]
            options: dict[str, Any] = {}
            if replicas:
                replica = replicas[job_index % len(replicas)]
                arguments.append(replica.future)
                options = {"workers": [replica.address], "allow_other_workers": True}
            with _translate_dask_errors():
                return self._client.submit(_run_task, *arguments, key=(key_prefix, job_index), **options)

        yield from map_in_order(submit_job, enumerate(jobs), max_pending, self._get_result)

    def create_replicas(self, compute_value: Callable[[], Any], byte_count: int) -> list[Replica]:
        """Have each worker compute and keep a value of `byte_count` bytes. Return one entry for each worker thread.

        The result is empty if the workers are too many or too small. If a worker dies, another computes its value.
        """
        with _translate_dask_errors():
            thread_counts = self._client.nthreads()
            if not 0 < len(thread_counts) <= MAX_REPLICA_COUNT:
                return []
            if byte_count > MAX_REPLICA_MEMORY_FRACTION * min(self._client.run(_get_worker_memory).values()):
                return []
            payload = _Payload.from_value(compute_value)
            replicas = []
            for address, thread_count in thread_counts.items():
                key = f"molclustdb-replica-{uuid.uuid4().hex}"
                future = self._client.submit(
                    _compute_replica, payload, key=key, workers=[address], allow_other_workers=True
                )
                replicas += [Replica(address, future)] * thread_count
            return replicas

    def wait_for_workers(self) -> int:
        """Wait until the scheduler has a worker, and return the total thread count. Raise `TimeoutError` otherwise."""
        deadline = time.monotonic() + NO_WORKER_TIMEOUT_SECONDS
        while not (thread_count := sum(self._client.nthreads().values())):
            if time.monotonic() > deadline:
                raise TimeoutError(f"it has had no worker for {NO_WORKER_TIMEOUT_SECONDS} seconds")
            time.sleep(WORKER_POLL_INTERVAL_SECONDS)
        return thread_count

    def _get_result(self, future: Any) -> Any:
        """Wait for the value of `future` for as long as the scheduler has workers."""
        with _translate_dask_errors():
            while True:
                try:
                    return future.result(timeout=CONNECT_TIMEOUT_SECONDS).load_value()
                except TimeoutError:
                    if future.status == "error":  # the task itself raised it
                        raise
                    self.wait_for_workers()


class DaskSource(FingerprintSource):
    """The fingerprints of `keys`. Each worker keeps a replica, or each process reads its blocks from PostgreSQL."""

    def __init__(
        self, workers: DaskWorkers, session: Session, recipe_id: int, fingerprint: Fingerprint, keys: IntArray
    ) -> None:
        self.row_count = len(keys)
        self.word_count = get_word_count(fingerprint.byte_count)
        self._workers = workers
        self._session = session
        self._recipe_id = recipe_id
        self._byte_count = fingerprint.byte_count
        self._keys = keys
        self._read_rows = partial(_read_rows, workers.database_url, recipe_id, fingerprint)
        self._replicas = workers.create_replicas(partial(self._read_rows, keys), len(keys) * 8 * self.word_count)

    def read_blocks(self, blocks: Sequence[IntArray]) -> Iterator[FingerprintRows]:
        """Read the rows of each array of row indices in `blocks` into this process."""
        if self._replicas:
            yield from self.map_blocks(np.asarray, blocks)
            return
        for block in blocks:
            yield to_fingerprint_rows(
                read_fingerprints(self._session, self._recipe_id, self._byte_count, self._keys[block])
            )

    def map_blocks(
        self,
        function: Callable[..., Result],
        blocks: Sequence[IntArray],
        extra_arguments: Iterable[tuple[Any, ...]] = repeat(()),
    ) -> Iterator[Result]:
        """Yield `function(rows, *arguments)` for each of `blocks` and `extra_arguments`, computed on the workers."""
        if self._replicas:
            jobs = zip(blocks, extra_arguments, strict=False)
            return self._workers.map_jobs(partial(_process_replica_block, function), jobs, self._replicas)
        jobs = zip((self._keys[block] for block in blocks), extra_arguments, strict=False)
        return self._workers.map_jobs(partial(_process_stored_block, self._read_rows, function), jobs)


@contextmanager
def connect_dask_workers(address: str, store: Store) -> Iterator[DaskWorkers]:
    """Connect to the scheduler at `address`, and check that its workers have the software versions of this process."""
    try:
        import dask.config
        from distributed import Client
    except ImportError as error:
        raise ResourceError(f"{format_parameter('dask')} needs Dask. Run: pip install 'molclustdb[dask]'") from error
    # Large arguments such as centroids are in the task graph by design; see `DaskWorkers.map_jobs`.
    with dask.config.set({"distributed.admin.large-graph-warning-threshold": "1TB"}):
        try:
            client = Client(address, timeout=CONNECT_TIMEOUT_SECONDS, set_as_default=False, name="molclustdb")
        except (OSError, ValueError) as error:
            raise ResourceError(
                f"Cannot reach a Dask scheduler at {address!r}. "
                "Check that it is running, and that the address has the form tcp://HOST:PORT."
            ) from error
        try:
            workers = DaskWorkers(client, store.url)
            with _translate_dask_errors():
                workers.wait_for_workers()
                client.run(_check_versions, _get_versions())
            yield workers
        finally:
            client.close()


@dataclass(frozen=True)
class _Payload:
    """A pickled value that is opaque to Dask.

    Dask logs the arguments of a failed task, which can contain a password, and can deserialise arrays as read-only.
    """

    pickled_value: bytes = field(repr=False)

    @classmethod
    def from_value(cls, value: Any) -> Self:
        return cls(pickle.dumps(value, pickle.HIGHEST_PROTOCOL))

    def load_value(self) -> Any:
        return pickle.loads(self.pickled_value)

    def __sizeof__(self) -> int:
        return len(self.pickled_value)


@cache
def _get_versions() -> str:
    import rdkit

    return f"molclustdb {get_package_version()} with RDKit {rdkit.__version__}"


def _check_versions(expected_versions: str) -> None:
    if _get_versions() != expected_versions:
        raise ResourceError(f"it has {_get_versions()}, not {expected_versions}. Install the same versions everywhere.")


def _return_payload(payload: _Payload) -> _Payload:
    return payload


def _run_task(expected_versions: str, function: _Payload, job: _Payload, *replicated_values: Any) -> _Payload:
    """Apply `function` to `replicated_values` and `job` on a worker, with one thread."""
    _check_versions(expected_versions)  # this worker may have joined after the initial check
    with limit_threads(1):
        return _Payload.from_value(function.load_value()(*replicated_values, job.load_value()))


def _get_worker_memory(dask_worker: Any) -> int:
    """Return the memory limit of the worker. Dask passes it to a parameter of this name."""
    return dask_worker.memory_manager.memory_limit or get_total_memory()


def _compute_replica(function: _Payload) -> Any:
    return function.load_value()()


def _read_rows(database_url: str, recipe_id: int, fingerprint: Fingerprint, keys: IntArray) -> FingerprintRows:
    """Read the fingerprints of `keys`, which may be in any order, over a new connection."""
    with closing(Store(database_url)) as store, store.open_transaction(read_only=True) as session:
        return to_fingerprint_rows(read_fingerprints(session, recipe_id, fingerprint.byte_count, keys))


def _process_stored_block(
    read_rows: Callable[[IntArray], FingerprintRows],
    function: Callable[..., Result],
    job: tuple[IntArray, tuple[Any, ...]],
) -> Result:
    """Read the fingerprints of the keys in `job`, and pass them to `function` with the job's extra arguments."""
    keys, extra_arguments = job
    return function(read_rows(keys), *extra_arguments)


def _process_replica_block(
    function: Callable[..., Result], rows: FingerprintRows, job: tuple[IntArray, tuple[Any, ...]]
) -> Result:
    """Pass the `rows` at the indices in `job` to `function`, with the job's extra arguments."""
    row_indices, extra_arguments = job
    return function(rows.take(row_indices, axis=0), *extra_arguments)


@contextmanager
def _translate_dask_errors() -> Iterator[None]:
    """Convert failures of workers, the scheduler and the connection to `ResourceError`."""
    from distributed import KilledWorker
    from distributed.client import ClosedClientError

    try:
        yield
    except KernelMismatchError:
        raise  # the caller repeats the job
    except MolclustError as error:
        raise ResourceError(f"A Dask worker failed: {error}") from error
    except ImportError as error:
        raise ResourceError(
            f"Dask cannot import {error.name}. Install {_get_versions()} for its scheduler and workers."
        ) from error
    except KilledWorker as error:
        raise ResourceError("Several Dask workers died on the same block. Give them more memory.") from error
    except (OSError, CancelledError, ClosedClientError) as error:
        cause = " ".join(str(error).split()).rstrip(".")
        raise ResourceError(f"The Dask cluster failed: {cause}. Check its logs, then try again.") from error
