"""Execute SQL on one connection, and translate the driver's errors."""

import struct
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

import psycopg
from psycopg.adapt import Dumper
from psycopg.pq import Format, TransactionStatus
from psycopg.rows import class_row, namedtuple_row, tuple_row

from molclustdb.errors import DatabaseError, PermissionDeniedError
from molclustdb.results.table import Table

DriverConnection = psycopg.Connection[Any]
Row = TypeVar("Row")


@contextmanager
def translate_driver_errors() -> Iterator[None]:
    """Re-raise each psycopg error from the block as a one-line `DatabaseError`."""
    try:
        yield
    except psycopg.Error as error:
        is_denied = isinstance(error, psycopg.errors.InsufficientPrivilege | psycopg.errors.ReadOnlySqlTransaction)
        error_class = PermissionDeniedError if is_denied else DatabaseError
        raise error_class(f"PostgreSQL: {get_server_message(error)}. {_get_hint(error)}".strip()) from error


def get_server_message(error: psycopg.Error) -> str:
    """Return the primary message of `error` on one line, without a final full stop."""
    return " ".join((error.diag.message_primary or str(error)).split()).rstrip(".")


def _get_hint(error: psycopg.Error) -> str:
    if isinstance(error, psycopg.errors.InsufficientPrivilege):
        return "Ask the owner of the schema for a role that may do this (`molclustdb db grant`)."
    # SQLSTATE class 08 is a connection failure, and 57P is a server shutdown. Client-side failures have no SQLSTATE.
    if isinstance(error, psycopg.OperationalError) and (error.sqlstate or "08").startswith(("08", "57P")):
        return "Check that the server is up, then try again."
    return error.diag.message_hint or ""


def is_idle(connection: DriverConnection) -> bool:
    """Return whether `connection` is open, outside a transaction and not executing a statement."""
    return connection.pgconn.transaction_status == TransactionStatus.IDLE


def release_advisory_locks(connection: DriverConnection) -> None:
    """Release the session's advisory locks. The pool closes a connection that is not idle, which releases them too."""
    if is_idle(connection):
        with suppress(psycopg.Error):
            connection.execute("SELECT pg_catalog.pg_advisory_unlock_all()")


class BigintArray:
    """An integer array of shape (n,) as a `bigint[]` parameter. It is much faster to send than a list."""

    def __init__(self, values: Any) -> None:
        self.values = values


class _BigintArrayDumper(Dumper):
    """Writes a `BigintArray` in PostgreSQL's binary array format."""

    format = Format.BINARY
    element_type = psycopg.postgres.types["int8"]
    oid = element_type.array_oid

    def dump(self, obj: BigintArray) -> bytes:
        import numpy as np

        elements = np.empty(len(obj.values), [("length", ">i4"), ("value", ">i8")])
        elements["length"] = 8
        elements["value"] = obj.values
        # The header fields: dimension count, null flag, element type, length, lower bound.
        return struct.pack(">5i", 1, 0, self.element_type.oid, len(elements), 1) + elements.tobytes()


class Session:
    """Executes statements on `connection`. Keyword arguments fill the `%(name)s` placeholders."""

    def __init__(self, connection: DriverConnection) -> None:
        self.connection = connection
        connection.adapters.register_dumper(BigintArray, _BigintArrayDumper)

    def execute(self, statement: str, /, **parameters: Any) -> int:
        """Execute `statement` and return the number of affected rows."""
        return self.connection.execute(statement, parameters or None).rowcount

    def fetch_all(self, query: str, /, **parameters: Any) -> list[Any]:
        """Return all rows as named tuples."""
        return self.connection.cursor(row_factory=namedtuple_row).execute(query, parameters or None).fetchall()

    def fetch_all_as(self, row_class: type[Row], query: str, /, **parameters: Any) -> list[Row]:
        """Return all rows as instances of `row_class`, whose fields have the names of the columns."""
        return self.connection.cursor(row_factory=class_row(row_class)).execute(query, parameters or None).fetchall()

    def fetch_one(self, query: str, /, **parameters: Any) -> Any:
        """Return the first row as a named tuple, or None if there are no rows."""
        return next(iter(self.fetch_all(query, **parameters)), None)

    def fetch_column(self, query: str, /, **parameters: Any) -> list[Any]:
        """Return the first column of every row."""
        return [row[0] for row in self.fetch_all(query, **parameters)]

    def fetch_value(self, query: str, /, **parameters: Any) -> Any:
        """Return the first column of the first row, or None if there are no rows."""
        return next(iter(self.fetch_column(query, **parameters)), None)

    def fetch_table(self, query: str, /, **parameters: Any) -> Table:
        """Return all rows as a result table."""
        cursor = self.connection.cursor(row_factory=tuple_row).execute(query, parameters or None)
        return Table([column.name for column in cursor.description or ()], cursor.fetchall())
