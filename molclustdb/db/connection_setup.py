"""Open and configure connections from a URL or a SQLAlchemy engine. No message here may contain a password."""

import os
import re
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import psycopg
from psycopg.conninfo import conninfo_to_dict

from molclustdb.db.pooler import check_session_pooling
from molclustdb.db.session import DriverConnection, is_idle, translate_driver_errors
from molclustdb.errors import DatabaseError, UsageError

if TYPE_CHECKING:
    from sqlalchemy import Engine

MIN_SERVER_VERSION = 15
# Rejects a second @, or an @ after a slash: libpq would read part of the password as the host or the database name.
URL_PATTERN = re.compile(r"postgres(?:ql)?(?:\+\w+)?://((?:[^@/]*@)?[^@?]*(?:\?.*)?)", re.IGNORECASE)
DEFAULT_CONNECTION_PARAMETERS = {
    "connect_timeout": os.environ.get("PGCONNECT_TIMEOUT", "10"),
    "fallback_application_name": "molclustdb",
    "keepalives_idle": "30",
    "keepalives_interval": "10",
    "keepalives_count": "3",
}
SESSION_SETTINGS_SQL = """
    SET client_encoding = 'UTF8'; SET standard_conforming_strings = on; SET DateStyle = ISO;
    SET IntervalStyle = postgres; SET bytea_output = hex; SET xmlbinary = base64; SET quote_all_identifiers = off;
    SET extra_float_digits = 1; SET default_transaction_isolation = 'read committed'; SET jit = off;
    SET tcp_keepalives_idle = 30; SET tcp_keepalives_interval = 10; SET tcp_keepalives_count = 3
"""
# What a function can leave behind in a session. DISCARD ALL would also drop the driver's prepared statements.
RESET_SESSION_SQL = """
    RESET SESSION AUTHORIZATION; RESET ROLE; RESET ALL; CLOSE ALL; UNLISTEN *; DISCARD TEMP; DISCARD SEQUENCES;
    SELECT pg_catalog.pg_advisory_unlock_all()
"""


class _BorrowedConnection(psycopg.Connection[Any]):
    """The server session of `source`, without its isolation level, factories, adapters and other driver settings."""

    def __init__(self, source: DriverConnection) -> None:
        super().__init__(source.pgconn)
        self._source = source  # it would warn if it were collected while the session is open
        self.autocommit = True
        self.execute("DEALLOCATE ALL")  # the names of prepared statements restart with each connection object


def to_libpq_url(target: "str | Engine") -> str:
    """Return the URL of `target` in the form that psql and psycopg accept, or raise `UsageError`."""
    target_url = target if isinstance(target, str) else _render_engine_url(target)
    if match := URL_PATTERN.fullmatch(target_url.strip()):
        url = "postgresql://" + match[1].replace(" ", "%20")
        with suppress(psycopg.ProgrammingError, UnicodeError):  # their messages quote the URL
            if re.fullmatch(r"[\d,]*", str(conninfo_to_dict(url).get("port", ""))):
                return url
    raise UsageError(
        "The database URL is not valid. Write it as postgresql://USER:PASSWORD@HOST:PORT/DATABASE, "
        "with %40 for any @, %2F for any / and %25 for any % in the user or password."
    )


def remove_password(url: str) -> str:
    """Return `url` without its password, and without query parameters that hold a password or a secret."""
    address, _, query = re.sub(r"^(\w+://[^:@/]*):[^@/]*@", r"\1@", url).partition("?")
    public_parameters = [pair for pair in query.split("&") if pair and not re.match(r"\w*(password|secret)=", pair)]
    return f"{address}?{'&'.join(public_parameters)}" if public_parameters else address


def open_connection(url: str, engine: "Engine | None" = None) -> DriverConnection:
    """Open a connection in autocommit mode, which the caller must close.

    A synchronous psycopg 3 `engine` supplies the connection. With any other `engine`, or none, `url` is used.
    """
    connection = _connect_driver(url, engine)
    try:
        with translate_driver_errors():
            _check_server(connection)
            check_session_pooling(connection, lambda: _connect_driver(url, engine))
            _apply_session_settings(connection)
    except BaseException:
        connection.close()
        raise
    return connection


def reset_session(connection: DriverConnection) -> None:
    """Restore the state that `open_connection` gave to `connection`, or close it if that is not possible."""
    if is_idle(connection):
        connection.execute(RESET_SESSION_SQL)
        _apply_session_settings(connection)
    if isinstance(connection, _BorrowedConnection):  # the reset also undid the hooks of its engine
        connection.close()


def _connect_driver(url: str, engine: "Engine | None") -> DriverConnection:
    try:
        return _connect_with_engine(engine) if engine and _uses_sync_psycopg(engine) else _connect_to_url(url)
    except (psycopg.Error, UnicodeError) as error:
        cause = re.sub(r"^.*(?:failed|FATAL): +", "", str(error).partition("\n")[0]).rstrip(".")
        raise DatabaseError(
            f"Cannot connect to {remove_password(url)}: {cause}. Check the URL, and that the server is up."
        ) from None


def _render_engine_url(engine: "Engine") -> str:
    if not hasattr(getattr(engine, "url", None), "render_as_string"):
        raise UsageError(f"The database must be a URL or a SQLAlchemy engine, got {type(engine).__name__}.")
    address = engine.url.set(query={}).render_as_string(hide_password=False)
    query = engine.url.render_as_string(hide_password=False).removeprefix(address)
    # SQLAlchemy encodes a space in the query as +, which libpq does not decode.
    return address + query.replace("+", "%20")


def _connect_to_url(url: str) -> DriverConnection:
    parameters: dict[str, Any] = {**DEFAULT_CONNECTION_PARAMETERS, **conninfo_to_dict(url), "client_encoding": "UTF8"}
    return psycopg.connect(autocommit=True, **parameters)


def _uses_sync_psycopg(engine: "Engine") -> bool:
    return engine.driver == "psycopg" and not engine.dialect.is_async


def _connect_with_engine(engine: "Engine") -> DriverConnection:
    """Connect with the hooks and arguments of `engine`, but outside its pool, which must not get our settings."""
    proxy = engine.pool.recreate().connect()
    connection: DriverConnection = proxy.driver_connection  # type: ignore[assignment]
    proxy.detach()
    connection.commit()
    return _BorrowedConnection(connection)


def _check_server(connection: DriverConnection) -> None:
    major_version = connection.info.server_version // 10000
    if major_version < MIN_SERVER_VERSION:
        raise DatabaseError(f"The server is PostgreSQL {major_version}. Use version {MIN_SERVER_VERSION} or later.")
    encoding = connection.info.parameter_status("server_encoding")
    if encoding != "UTF8":
        raise DatabaseError(
            f"The database is encoded as {encoding}, which cannot represent every id. "
            "Create one with CREATE DATABASE name ENCODING 'UTF8' TEMPLATE template0."
        )


def _apply_session_settings(connection: DriverConnection) -> None:
    connection.execute(SESSION_SETTINGS_SQL)
    # Makes the server cancel the statement of a killed client, which releases its locks. Windows does not support it.
    with suppress(psycopg.errors.InvalidParameterValue):
        connection.execute("SET client_connection_check_interval = '1s'")
