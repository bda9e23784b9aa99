"""`Store`, the handle on a database through which operations open their transactions."""

import os
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from molclustdb.config.environment import get_database_url
from molclustdb.db.connection_setup import open_connection, reset_session, to_libpq_url
from molclustdb.db.pool import ConnectionPool
from molclustdb.db.schema.bootstrap import ensure_current_schema
from molclustdb.db.session import DriverConnection, Session, release_advisory_locks, translate_driver_errors
from molclustdb.db.user_sql import STORED_SQL_SETTINGS, check_still_read_only
from molclustdb.errors import DatabaseError, UsageError
from molclustdb.parameter_names import format_parameter

if TYPE_CHECKING:
    from sqlalchemy import Engine

    from molclustdb.db.embedded.server import EmbeddedServer


class Store:
    """The database at `target`, else at MOLCLUSTDB_URL, else the embedded one. Nothing is opened until first use.

    Threads may share a store. An embedded database that does not exist is created only if `create` is true, here or
    in the call that connects.

    Attributes:
        embedded_server: The embedded server, or None if the database has a URL.
        should_start_server: Whether connecting starts an embedded server that is stopped.
        cache: Objects that operations keep between calls, such as search indexes. `close` clears it.
    """

    def __init__(self, target: "str | Engine | None" = None, create: bool = False) -> None:
        if target == "":
            raise UsageError("The database URL is empty. Pass a URL, or omit it to use the default database.")
        target = target or get_database_url()
        self._url = to_libpq_url(target) if target else None
        self._engine = None if isinstance(target, str) else target
        self._should_create = create
        self.embedded_server = None if target else _get_embedded_server()
        self.should_start_server = True
        self.cache: dict[Any, Any] = {}
        self._pool = ConnectionPool()
        weakref.finalize(self, self._pool.close)

    @property
    def url(self) -> str:
        """The full URL. It may contain a password, so never log it."""
        return self._resolve_url(create=False)

    def connect(self, create: bool = False) -> DriverConnection:
        """Open a connection outside the pool, without checking the schema. The caller must close it."""
        return open_connection(self._resolve_url(create), self._engine)

    @contextmanager
    def open_transaction(
        self, read_only: bool = False, snapshot: bool = False, create: bool = False
    ) -> Iterator[Session]:
        """Yield a session in a transaction that commits when the block ends, and rolls back if it raises.

        A `read_only` transaction always rolls back. With `snapshot`, all statements see the same committed state.
        Each call uses its own connection, so nested transactions are independent.
        """
        with (
            translate_driver_errors(),
            self._pool.borrow_connection(lambda: self._connect_and_check_schema(create)) as connection,
            _begin_transaction(connection, read_only, snapshot) as session,
        ):
            yield session

    @contextmanager
    def open_user_sql_transaction(self, snapshot: bool = False, is_stored: bool = False) -> Iterator[Session]:
        """Yield a read-only transaction for a condition or a query that a user wrote. Run such SQL nowhere else.

        Pass the SQL to `check_user_sql` first. The rollback undoes its settings, and its advisory locks are released.
        `is_stored` is for SQL that other roles and the worker will run again, and applies `STORED_SQL_SETTINGS`.
        """
        with self.open_autocommit_session() as session:
            with _begin_transaction(session.connection, read_only=True, snapshot=snapshot):
                if is_stored:
                    session.execute(STORED_SQL_SETTINGS)
                yield session
                check_still_read_only(session)
            release_advisory_locks(session.connection)

    @contextmanager
    def open_user_sql_session(self) -> Iterator[Session]:
        """Yield an autocommit session for statements that a user wrote, and discard its session state afterwards."""
        with self.open_autocommit_session() as session:
            try:
                yield session
                reset_session(session.connection)
            except BaseException:
                release_advisory_locks(session.connection)
                session.connection.close()
                raise

    @contextmanager
    def open_autocommit_session(self, create: bool = False) -> Iterator[Session]:
        """Yield a session that commits each statement. If the block raises, its advisory locks are released."""
        with (
            translate_driver_errors(),
            self._pool.borrow_connection(lambda: self._connect_and_check_schema(create)) as connection,
        ):
            try:
                yield Session(connection)
            except BaseException:
                release_advisory_locks(connection)
                raise

    def close(self) -> None:
        """Clear the cache and close the pooled connections. The store reconnects if it is used again."""
        self.cache.clear()
        self._pool.close()

    def _resolve_url(self, create: bool) -> str:
        if self.embedded_server:
            return self.embedded_server.get_socket_url(create or self._should_create, start=self.should_start_server)
        return str(self._url)

    def _connect_and_check_schema(self, create: bool) -> DriverConnection:
        connection = self.connect(create)
        try:
            ensure_current_schema(Session(connection))
        except BaseException:
            connection.close()
            raise
        return connection


@contextmanager
def _begin_transaction(connection: DriverConnection, read_only: bool, snapshot: bool) -> Iterator[Session]:
    modes = []
    if snapshot:
        modes.append("ISOLATION LEVEL REPEATABLE READ")
    if read_only:
        modes.append("READ ONLY")
    with connection.transaction(force_rollback=read_only):
        if modes:
            connection.execute(f"SET TRANSACTION {', '.join(modes)}")
        yield Session(connection)


def _get_embedded_server() -> "EmbeddedServer":
    if os.name != "posix":
        raise DatabaseError(
            "The embedded server needs Linux or macOS. "
            f"Specify a server with {format_parameter('target')} or MOLCLUSTDB_URL."
        )
    from molclustdb.db.embedded.server import EmbeddedServer

    return EmbeddedServer()
