"""Detect a connection pooler, such as PgBouncer, and refuse one that shares a server session among its clients."""

import selectors
from collections.abc import Callable

from molclustdb.db.session import DriverConnection
from molclustdb.errors import DatabaseError

BACKEND_PID_SQL = "SELECT pg_backend_pid()"
PROBE_ROUNDS = 3
PROBE_TIMEOUT_SECONDS = 2


def check_session_pooling(connection: DriverConnection, connect: Callable[[], DriverConnection]) -> None:
    """Raise `DatabaseError` unless `connection` has a server session to itself. `connect` opens a second client.

    In transaction mode, a pooler either rotates its server sessions, or assigns the last one used to the next client.
    """
    # At login, a pooler reports a random process id.
    if _fetch_backend_pid(connection, None) == connection.info.backend_pid:
        return
    own_pids = set()
    other_pids = set()
    with connect() as other_connection:
        for _ in range(PROBE_ROUNDS):
            own_pids |= {_fetch_backend_pid(connection, None), _fetch_backend_pid(connection, None)}
            if (other_pid := _fetch_backend_pid(other_connection, PROBE_TIMEOUT_SECONDS)) is None:
                other_connection.close()  # the pool is full, and the idle first client keeps its session
                break
            other_pids.add(other_pid)
    if len(own_pids) > 1 or len(other_pids) > 1 or own_pids & other_pids:
        raise DatabaseError(
            "The database URL leads to a connection pooler, such as PgBouncer, in transaction or statement mode. "
            "molclustdb needs session settings, session locks and LISTEN, which that mode does not keep. "
            "Connect to PostgreSQL directly, or through a pool with pool_mode = session."
        )


def _fetch_backend_pid(connection: DriverConnection, timeout_seconds: float | None) -> int | None:
    """Return the id of the server process, or None after `timeout_seconds`. It leaves no prepared statement."""
    if timeout_seconds is None:
        return connection.execute(BACKEND_PID_SQL, prepare=False).fetchall()[0][0]
    connection.pgconn.send_query(BACKEND_PID_SQL.encode())
    with selectors.DefaultSelector() as selector:
        selector.register(connection.fileno(), selectors.EVENT_READ)
        if not selector.select(timeout_seconds):
            return None
    result, *_ = iter(connection.pgconn.get_result, None)
    return int(result.get_value(0, 0) or 0) if result.ntuples else None
