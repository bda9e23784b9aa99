"""Execute SQL that a user wrote, so that it cannot affect later operations on the same store."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import psycopg
from psycopg.abc import Buffer
from psycopg.adapt import Loader
from psycopg.rows import tuple_row

from molclustdb.db.session import Session, is_idle, release_advisory_locks
from molclustdb.errors import InputError, UsageError
from molclustdb.progress import logger
from molclustdb.results.formatting import escape_control_characters

Parameters = Sequence[Any] | Mapping[str, Any] | None

# After any other command, such as PREPARE or LOAD, the connection may have state that a reset does not remove.
RESETTABLE_COMMAND_TAGS = ("SELECT", "INSERT", "UPDATE", "DELETE")
LOCK_TIMEOUT_SECONDS = 5
# Stored SQL must give the same rows and the same text to every role and client that runs it. With row_security off,
# a policy causes an error instead of hiding rows.
STORED_SQL_SETTINGS = f"""
    SET LOCAL row_security = off; SET LOCAL lock_timeout = '{LOCK_TIMEOUT_SECONDS}s'; SET LOCAL TimeZone = 'UTC';
    SET LOCAL lc_numeric = 'C'; SET LOCAL lc_time = 'C'
"""
# set_config, unless it names another setting literally; the functions that execute a string; and escaped identifiers.
READ_ONLY_ESCAPE_PATTERN = re.compile(
    r"""\bset_config\b(?!\s*\(\s*'(?!transaction_read_only')[\w.]+'\s*,)
        | \b(?:query_to_xml\w*|ts_stat|ts_rewrite)\b | \bU&" """,
    re.IGNORECASE | re.VERBOSE | re.ASCII,
)


class _NumericLoader(Loader):
    """Loads `numeric`, the type of sum() and avg(), as int or float: data frames and JSON handle Decimal poorly."""

    def load(self, data: Buffer) -> int | float:
        text = bytes(data)
        return int(text) if text.lstrip(b"-").isdigit() else float(text)


class StatementResult:
    """The last result that has rows among those of `cursor`. If there is none, `column_names` is None."""

    def __init__(self, cursor: psycopg.Cursor[Any]) -> None:
        self._cursor = cursor
        self.command_tags: list[str] = []
        self.column_names: list[str] | None = None
        row_result_index = 0
        for index, result in enumerate(cursor.results()):
            self.command_tags.append(result.statusmessage or "")
            if result.description is not None:
                self.column_names = [column.name for column in result.description]
                row_result_index = index
        cursor.set_result(row_result_index)

    def read_rows(self) -> list[tuple[Any, ...]]:
        return self._cursor.fetchall()

    def read_text_rows(self) -> Iterator[list[str]]:
        """Yield the rows in the server's text format, with an empty string for NULL."""
        if result := self._cursor.pgresult:
            for row_index in range(result.ntuples):
                yield [(result.get_value(row_index, index) or b"").decode() for index in range(result.nfields)]


@contextmanager
def execute_user_statements(session: Session, query: str, parameters: Parameters) -> Iterator[StatementResult]:
    """Execute and commit `query` in a session from `Store.open_user_sql_session`, and yield its result."""
    connection = session.connection
    cursor = connection.cursor(row_factory=tuple_row)
    cursor.adapters.register_loader("numeric", _NumericLoader)
    connection.add_notice_handler(_log_server_warning)
    try:
        cursor.execute(query, parameters, prepare=False)
    finally:
        connection.remove_notice_handler(_log_server_warning)
    if not is_idle(connection):
        raise UsageError("The query left a transaction open, so it was rolled back. Add COMMIT.")
    result = StatementResult(cursor)
    yield result
    if not all(tag.startswith(RESETTABLE_COMMAND_TAGS) for tag in result.command_tags):
        release_advisory_locks(connection)  # the server would release them only some time after the close
        connection.close()


def _log_server_warning(notice: psycopg.errors.Diagnostic) -> None:
    if notice.severity_nonlocalized == "WARNING":
        message = f"Warning: {notice.message_primary}. {notice.message_hint or ''}".strip()
        logger.warning("%s", escape_control_characters(message))


def check_user_sql(session: Session, text: str) -> None:
    """Raise `InputError` if the condition or query `text` could make the transaction of `session` writable.

    PostgreSQL 15 allows `set_config('transaction_read_only', NULL, true)`, and no setting or privilege prevents it.
    The rollback would undo all writes except those to sequences.
    """
    if session.connection.info.server_version < 160000 and (match := READ_ONLY_ESCAPE_PATTERN.search(text)):
        raise InputError(
            f"The SQL contains {match[0]}, with which it could leave read-only mode on PostgreSQL 15. Remove that."
        )


def check_still_read_only(session: Session) -> None:
    """Raise `InputError` if user SQL has made the transaction writable, through a function that it called."""
    if session.fetch_value("SHOW transaction_read_only") != "on":
        raise InputError("The SQL changed transaction_read_only, so it was rolled back. It must only read.")


def get_failure_advice(error: psycopg.Error) -> str | None:
    """Return the next step if one of the `STORED_SQL_SETTINGS` caused `error`, else None."""
    if isinstance(error, psycopg.errors.LockNotAvailable):
        return (
            f"Another transaction locked a table that it reads for more than {LOCK_TIMEOUT_SECONDS} seconds. "
            "Try again when that has ended; pg_locks shows it."
        )
    if error.diag.source_function == "check_enable_rls":
        return (
            "Rows that a policy hides would count as deleted. Read the table through a view that belongs to the "
            "table's owner, or give this role BYPASSRLS."
        )
    return None
