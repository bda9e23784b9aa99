"""The `sql` command: execute SQL that the user supplies."""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import TextIO

from molclustdb.db.store import Store
from molclustdb.db.user_sql import Parameters, StatementResult, execute_user_statements
from molclustdb.errors import UsageError
from molclustdb.progress import log_note
from molclustdb.results.table import Table

CSV_SPECIAL_CHARACTERS = re.compile(r'[",\r\n]')


def execute_sql(store: Store, query: str, parameters: Parameters = None) -> Table:
    """Execute and commit `query`, and return the rows of its last statement that returns rows.

    `parameters` fill the `%s` or `%(name)s` placeholders. Several statements run as one transaction.
    """
    with _open_result(store, query, parameters) as result:
        if result.column_names is None:
            return Table([])
        return Table(_deduplicate_column_names(result.column_names), result.read_rows())


def write_sql_as_csv(store: Store, query: str, output: TextIO) -> None:
    """Execute `query`, and write a header and its rows to `output` in the server's text format. NULL is empty."""
    with _open_result(store, query, None) as result:
        if result.column_names is not None:
            output.write(_format_csv_line(result.column_names))
            output.writelines(map(_format_csv_line, result.read_text_rows()))


def _format_csv_line(values: Iterable[str]) -> str:
    # The csv module would not quote a carriage return when the line terminator is a line feed.
    fields = (
        '"' + value.replace('"', '""') + '"' if CSV_SPECIAL_CHARACTERS.search(value) else value for value in values
    )
    return (",".join(fields) or '""') + "\n"


@contextmanager
def _open_result(store: Store, query: str, parameters: Parameters) -> Iterator[StatementResult]:
    """Check and execute `query`, and yield its result. If it has no rows, log the last command tag."""
    if not query.strip():
        raise UsageError('The query is empty. Try: molclustdb sql "SELECT * FROM molclust.clusters LIMIT 10"')
    if "\0" in query or query.encode(errors="replace").decode() != query:
        raise UsageError("The query contains a NUL or bytes that are not text. Check its encoding.")
    with store.open_user_sql_session() as session, execute_user_statements(session, query, parameters) as result:
        if result.column_names is None:
            log_note(result.command_tags[-1])
        yield result


def _deduplicate_column_names(names: list[str]) -> list[str]:
    """Append `_2`, `_3` and so on to repeated `names`, because a row is a dict and would lose those columns."""
    unique_names: list[str] = []
    for name in names:
        candidate = name
        suffix = 1
        while candidate in unique_names or (suffix > 1 and candidate in names):
            suffix += 1
            candidate = f"{name}_{suffix}"
        unique_names.append(candidate)
    return unique_names
