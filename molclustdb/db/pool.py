"""A connection pool on `psycopg_pool` that opens connections in the calling thread.

`psycopg_pool` connects in a background thread, where it logs a failure and retries until the caller times out. Our
callers need the cause at once, and opening a connection may also start the embedded server or install the schema,
which Ctrl-C must be able to interrupt. So a caller that finds no idle connection opens one, and the pool adopts it.

The first connection is kept outside `psycopg_pool`. A program that uses one connection at a time, such as a small
command or a loop of searches, then neither imports it nor starts its threads.
"""

import os
import selectors
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import psycopg

from molclustdb.db.session import DriverConnection, is_idle

if TYPE_CHECKING:
    import psycopg_pool

MAX_IDLE_CONNECTIONS = 4
NO_EXPIRY_SECONDS = 1e9


class ConnectionPool:
    """Provides any number of connections to any threads, and keeps up to `MAX_IDLE_CONNECTIONS` open for reuse."""

    def __init__(self) -> None:
        # A forked child must not use or close its parent's connections, and does not inherit the pool's threads.
        self._pools_by_pid: dict[int, _PerProcessPool] = {}

    @contextmanager
    def borrow_connection(self, connect: Callable[[], DriverConnection]) -> Iterator[DriverConnection]:
        """Yield an idle connection, or else the result of `connect()`. Close it in the block to prevent its reuse."""
        pid = os.getpid()
        pool = self._pools_by_pid.get(pid) or self._pools_by_pid.setdefault(pid, _PerProcessPool())
        connection = pool.take_idle_connection() or pool.adopt_connection(connect())
        try:
            yield connection
        finally:
            pool.release_connection(connection)

    def close(self) -> None:
        """Close this process's idle connections now, and its borrowed ones on release. The pool stays usable."""
        if pool := self._pools_by_pid.pop(os.getpid(), None):
            pool.close()


class _AdoptedConnection(psycopg.Connection[Any]):
    """The `connection_class` through which `psycopg_pool` receives connections that are already open."""

    @classmethod
    def connect(cls, conninfo: str = "", **kwargs: Any) -> Any:
        return kwargs["new_connections"].pop()


class _PerProcessPool:
    """The connections of one process: the primary connection, and the overflow pool for all others."""

    def __init__(self) -> None:
        self._primary_connection: DriverConnection | None = None
        self._is_primary_borrowed = False
        self._overflow_pool: psycopg_pool.ConnectionPool[DriverConnection] | None = None
        self._new_connections: list[DriverConnection] = []
        self._is_closed = False
        # Also makes "check the idle count, then get" atomic, so the overflow pool never has to connect by itself.
        self._lock = threading.Lock()

    def take_idle_connection(self) -> DriverConnection | None:
        """Return an idle connection that the server has not closed, or None."""
        with self._lock:
            if self._primary_connection and not self._is_primary_borrowed:
                if not _is_closed_by_server(self._primary_connection):
                    self._is_primary_borrowed = True
                    return self._primary_connection
                self._primary_connection.close()
                self._primary_connection = None
            while self._overflow_pool and _count_idle_connections(self._overflow_pool):
                connection = self._overflow_pool.getconn()
                if not _is_closed_by_server(connection):
                    return connection
                connection.close()
        return None

    def adopt_connection(self, new_connection: DriverConnection) -> DriverConnection:
        """Take ownership of `new_connection`, and return a borrowed connection."""
        with self._lock:
            if self._primary_connection is None:
                self._primary_connection = new_connection
                self._is_primary_borrowed = True
                return new_connection
            if self._is_closed:
                return new_connection
            self._overflow_pool = self._overflow_pool or _open_overflow_pool(self._new_connections)
            self._new_connections.append(new_connection)
            connection = self._overflow_pool.getconn()
            # Another thread may have released a connection in the meantime, which the overflow pool prefers.
            while self._new_connections:
                self._new_connections.pop().close()
            return connection

    def release_connection(self, connection: DriverConnection) -> None:
        """Keep `connection` for reuse, or close it."""
        with self._lock:
            is_reusable = not self._is_closed and is_idle(connection)
            pool = self._overflow_pool
            if connection is self._primary_connection:
                self._is_primary_borrowed = False
                if not is_reusable:
                    self._primary_connection = None
                    connection.close()
            elif is_reusable and pool and _count_idle_connections(pool) < MAX_IDLE_CONNECTIONS - 1:
                pool.putconn(connection)
            else:
                # Not `putconn`, which would log a warning and try to open a replacement.
                connection.close()

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
            if self._primary_connection and not self._is_primary_borrowed:
                self._primary_connection.close()
                self._primary_connection = None
            if self._overflow_pool:
                self._overflow_pool.close()


def _open_overflow_pool(new_connections: list[DriverConnection]) -> "psycopg_pool.ConnectionPool[DriverConnection]":
    """Return an empty pool that grows by taking connections from `new_connections`."""
    import psycopg_pool

    return psycopg_pool.ConnectionPool(
        connection_class=_AdoptedConnection,
        kwargs={"new_connections": new_connections},
        min_size=0,
        max_size=sys.maxsize,  # with a limit, nested transactions could wait for each other forever
        max_lifetime=NO_EXPIRY_SECONDS,
        max_idle=NO_EXPIRY_SECONDS,
        num_workers=1,
        open=True,
    )


def _count_idle_connections(pool: "psycopg_pool.ConnectionPool[DriverConnection]") -> int:
    return pool.get_stats()["pool_available"]


def _is_closed_by_server(connection: DriverConnection) -> bool:
    """Detect a server restart without a round trip: an idle socket is readable only if the server closed it."""
    with selectors.DefaultSelector() as selector:
        selector.register(connection.fileno(), selectors.EVENT_READ)
        return bool(selector.select(0))
