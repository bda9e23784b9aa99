"""The worker's main loop: wait for notifications, reconnect after errors, and stop on a signal."""

import signal
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from molclustdb.config.threads import limit_threads
from molclustdb.config.validation import check_thread_count
from molclustdb.db.queries import run_requests, workers
from molclustdb.db.schema.bootstrap import ensure_current_schema
from molclustdb.db.schema.version import SchemaError
from molclustdb.db.session import Session, translate_driver_errors
from molclustdb.db.store import Store
from molclustdb.errors import DatabaseError, MolclustError, UsageError
from molclustdb.operations.clustering.memory_budget import parse_memory_size
from molclustdb.parameter_names import format_parameter
from molclustdb.progress import logger

if TYPE_CHECKING:
    from molclustdb.worker.scheduler import Scheduler, WorkerResult

MIN_WAIT_SECONDS = 1
MAX_WAIT_SECONDS = 10
MIN_RECONNECT_DELAY_SECONDS = 1
MAX_RECONNECT_DELAY_SECONDS = 30
MAX_HOST_NAME_LENGTH = 45  # it follows a prefix in application_name, which has at most 63 bytes


def run_worker(
    store: Store,
    *,
    once: bool = False,
    poll: float = 60,
    threads: int | None = None,
    memory: str | int | None = None,
    dask: str | None = None,
) -> "WorkerResult | None":
    """Apply queued changes, read linked queries every `poll` seconds, execute runs, and update saved searches.

    The worker runs until SIGTERM or Ctrl-C, and returns None. With `once` it does all work that is due and returns
    the result, or raises if any task failed. `threads` limits every step; `memory` and `dask` apply to each run.
    """
    if not poll >= MIN_WAIT_SECONDS:  # also rejects NaN
        raise UsageError(f"{format_parameter('poll')} must be at least {MIN_WAIT_SECONDS} second, got {poll}.")
    run_options = {"threads": check_thread_count(threads), "memory": parse_memory_size(memory), "dask": dask}
    with store.open_autocommit_session() as session:
        if not run_requests.can_process_requests(session):
            raise DatabaseError("A worker needs the level admin. Ask the owner for `molclustdb db grant ROLE admin`.")
    with _handle_stop_signals() as stop_event, limit_threads(threads):
        # These are slow to import, and the health check does not need them.
        from molclustdb.worker.scheduler import Scheduler
        from molclustdb.worker.search_dispatcher import update_searches_in_background

        scheduler = Scheduler(store, poll, once, run_options)
        if once:
            return _run_single_iteration(store, scheduler)
        with _disable_server_start(store), update_searches_in_background(store, threads):
            _run_until_stopped(store, scheduler, stop_event)
    if once:
        raise MolclustError("The worker was stopped before it had finished. The remaining work stays queued.")
    logger.info("stopped")
    return None


def check_worker_connected(store: Store) -> None:
    """Raise `DatabaseError` unless a worker on this host is connected. A worker in a long run passes the check."""
    host = _get_host_name()
    with store.open_autocommit_session() as session:
        if not workers.count_workers(session, host):
            raise DatabaseError(f"No worker on {host} is connected. Start one with `molclustdb worker`.")


def _get_host_name() -> str:
    return socket.gethostname()[:MAX_HOST_NAME_LENGTH]


def _run_single_iteration(store: Store, scheduler: "Scheduler") -> "WorkerResult":
    from molclustdb.worker.search_dispatcher import update_due_searches

    with _open_control_session(store) as session:
        result = scheduler.run_iteration(session)
        update_due_searches(store, session)
    if result.failures:
        raise MolclustError(
            f"{result} These tasks failed, and stay queued: {', '.join(result.failures)}. See the log for the causes."
        )
    return result


def _run_until_stopped(store: Store, scheduler: "Scheduler", stop_event: threading.Event) -> None:
    reconnect_delay_seconds = MIN_RECONNECT_DELAY_SECONDS
    while not stop_event.is_set():
        try:
            with _open_control_session(store) as session:
                workers.listen_for_notifications(session)
                logger.info("waiting for work")
                while not stop_event.is_set():
                    ensure_current_schema(session)
                    scheduler.run_iteration(session)
                    reconnect_delay_seconds = MIN_RECONNECT_DELAY_SECONDS
                    _wait_for_work(session, min(scheduler.poll_seconds, MAX_WAIT_SECONDS))
        except SchemaError:
            raise
        except DatabaseError as error:
            logger.warning("%s Reconnecting in %s s.", error, reconnect_delay_seconds)
            time.sleep(reconnect_delay_seconds)
            reconnect_delay_seconds = min(2 * reconnect_delay_seconds, MAX_RECONNECT_DELAY_SECONDS)


@contextmanager
def _disable_server_start(store: Store) -> Iterator[None]:
    """Keep a stopped embedded server stopped. Otherwise reconnecting would undo `db stop` within a second."""
    previous_should_start_server = store.should_start_server
    store.should_start_server = False
    try:
        yield
    finally:
        store.should_start_server = previous_should_start_server


@contextmanager
def _open_control_session(store: Store) -> Iterator[Session]:
    """Yield the unpooled session that receives notifications, holds claims, and appears in `molclust.workers`."""
    with translate_driver_errors(), store.connect() as connection:
        session = Session(connection)
        workers.register_worker(session, _get_host_name())
        yield session


def _wait_for_work(session: Session, max_seconds: float) -> None:
    """Block until a notification, the next cron time or the next retry, but for at most `max_seconds`."""
    timeout_seconds = max_seconds
    if (seconds_until_due := run_requests.fetch_seconds_until_due(session)) is not None:
        timeout_seconds = min(max_seconds, max(seconds_until_due, MIN_WAIT_SECONDS))
    workers.wait_for_notification(session, timeout_seconds)


@contextmanager
def _handle_stop_signals() -> Iterator[threading.Event]:
    """Exit the block on SIGTERM or Ctrl-C. A run in progress is rolled back, and its request stays queued."""
    # Python discards an exception that is raised in a callback from C, so the loops also check this event.
    stop_event = threading.Event()

    def handle_signal(*_: object) -> None:
        stop_event.set()
        raise KeyboardInterrupt  # makes psycopg cancel the running statement

    previous_handlers = {}
    if threading.current_thread() is threading.main_thread():
        previous_handlers = {number: signal.signal(number, handle_signal) for number in (signal.SIGTERM, signal.SIGINT)}
    try:
        yield stop_event
    except KeyboardInterrupt:
        pass
    finally:
        for number, handler in previous_handlers.items():
            signal.signal(number, handler)
