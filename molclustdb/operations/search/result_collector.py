"""Collecting the result rows of a search or an assignment, in memory or in a file, with the rejected queries."""

import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from molclustdb.db.store import Store
from molclustdb.errors import InputError, ResourceError, UsageError
from molclustdb.formats.paths import expand_home_directory, find_input_file
from molclustdb.operations.search.query_reader import Query, QueryBatch
from molclustdb.parameter_names import format_parameter
from molclustdb.progress import logger, track_progress
from molclustdb.results.formatting import escape_control_characters, format_count
from molclustdb.results.table import Result, Table

if TYPE_CHECKING:
    from molclustdb.formats.output_files import OutputFile

MAX_RESULT_ROWS = 1_000_000
MAX_LOGGED_REJECTS = 100
REJECT_COLUMNS = ("record", "query", "smiles", "reason")  # the fields of `Query`
ResultRow = Sequence[Any]
Batch = TypeVar("Batch", bound=QueryBatch)


class QueryResults(Table):
    """The result rows of a search or an assignment. `rejects` lists the queries that could not be read."""

    rejects: Table

    def _get_display_columns(self) -> dict[str, list[Any]]:
        """Return the columns to print: all except `properties` and those that hold only nulls."""
        columns = {name: self.column(name) for name in self.columns if name != "properties"}
        non_null_columns = {name: values for name, values in columns.items() if values.count(None) < len(values)}
        return non_null_columns or columns


@dataclass(frozen=True)
class QueryOutputSummary(Result):
    """The number of `queries` read, and of result `rows` written to the file `out`."""

    out: str
    queries: int
    rows: int
    rejects: Table

    def to_table(self) -> Table:
        return Table(["out", "queries", "rows", "rejects"], [(self.out, self.queries, self.rows, len(self.rejects))])

    def __str__(self) -> str:
        return f"Wrote {format_count(self.rows, 'row')} to {self.out}."


class ResultCollector:
    """Counts queries and rejects, and collects rows with `columns` in a table, or in the file `out` if it is set."""

    def __init__(
        self,
        store: Store,
        columns: Sequence[str],
        out: str | Path | None,
        overwrite: bool,
        query_file: str | Path | None,
    ) -> None:
        self.query_count = 0
        self.rejected_queries: list[Query] = []
        self._columns = columns
        self._has_query_file = query_file is not None
        self._output_file = None if out is None else _resolve_result_file(store, out, overwrite, query_file, columns)

    def count_queries(self, batches: Iterable[Batch], source_name: str) -> Iterator[Batch]:
        """Pass `batches` through, recording their rejects. Raise `InputError` at the end if no query was usable."""
        with track_progress("Processing queries") as advance_progress:
            for batch in batches:
                self.query_count += len(batch.queries)
                for query in batch.queries:
                    if query.rejection_reason:
                        self._record_reject(query, source_name)
                yield batch
                advance_progress(len(batch.queries))
        reject_count = len(self.rejected_queries)
        if self._has_query_file and not self.query_count:
            raise InputError(f"{source_name} has no records. Check that it is the right file.")
        if reject_count and reject_count == self.query_count:
            first_reason = self.rejected_queries[0].rejection_reason
            raise InputError(f"No query has a usable structure. The first error: {first_reason}. Check the queries.")
        if reject_count > MAX_LOGGED_REJECTS:
            logger.warning("%s", f"{reject_count - MAX_LOGGED_REJECTS:,} more queries could not be read.")

    def collect_rows(self, row_blocks: Iterable[list[ResultRow]]) -> QueryResults | QueryOutputSummary:
        """Consume `row_blocks`, and return their rows or the summary of the file that they were written to."""
        if self._output_file and self._output_file.format in ("csv", "tsv"):
            return self._write_rows(row_blocks, self._output_file)
        rows: list[ResultRow] = []
        for block in row_blocks:
            if len(rows) + len(block) > MAX_RESULT_ROWS:
                raise ResourceError(
                    f"The result has over {MAX_RESULT_ROWS:,} rows. "
                    f"Write it to a file with {format_parameter('out', 'FILE.csv')}."
                )
            rows += block
        results = QueryResults(self._columns, rows)
        results.rejects = Table(REJECT_COLUMNS, self.rejected_queries)
        if self._output_file:
            from molclustdb.operations.table_output import write_result_table

            write_result_table(self._output_file, results)
            return QueryOutputSummary(str(self._output_file.path), self.query_count, len(rows), results.rejects)
        return results

    def _record_reject(self, query: Query, source_name: str) -> None:
        self.rejected_queries.append(query)
        if len(self.rejected_queries) <= MAX_LOGGED_REJECTS:
            label = " ".join(repr(text[:80]) for text in dict.fromkeys([query.name, query.smiles]) if text)
            message = f"Skipped record {query.record_number:,} of {source_name}, {label}: {query.rejection_reason}."
            # Python prints warnings even if the program has not configured logging.
            logger.warning("%s", escape_control_characters(message))

    def _write_rows(self, row_blocks: Iterable[list[ResultRow]], output_file: "OutputFile") -> QueryOutputSummary:
        from molclustdb.formats.output_files import encode_csv_rows, write_atomically

        escape_text = output_file.text_escapers[0].escape

        def encode_cell(value: Any) -> Any:
            if isinstance(value, dict):
                return json.dumps(value, ensure_ascii=False) if value else "{}"
            return escape_text(value) if isinstance(value, str) else value

        row_count = 0
        with write_atomically(output_file) as stream:
            stream.write(encode_csv_rows([self._columns], output_file.separator))
            for block in row_blocks:
                stream.write(encode_csv_rows((list(map(encode_cell, row)) for row in block), output_file.separator))
                row_count += len(block)
        rejects = Table(REJECT_COLUMNS, self.rejected_queries)
        return QueryOutputSummary(str(output_file.path), self.query_count, row_count, rejects)


def _resolve_result_file(
    store: Store, out: str | Path, overwrite: bool, query_file: str | Path | None, columns: Sequence[str]
) -> "OutputFile":
    """Resolve `out`, which must be able to hold `columns` and, without `overwrite`, must not hold the queries."""
    from molclustdb.operations.table_output import resolve_table_output

    output_file = resolve_table_output(store, out, overwrite, has_structures="compound" in columns)
    if query_file is not None and not overwrite and _is_read_as_input(output_file.path, query_file):
        raise UsageError(
            f"{format_parameter('out')} would overwrite the queries in {format_parameter('file')}. Choose another path."
        )
    return output_file


def _is_read_as_input(path: Path, input_path: str | Path) -> bool:
    """Return whether `path` is an existing file that is `input_path`, or is in the directory `input_path`."""
    if not path.exists():
        return False
    expanded_path = expand_home_directory(input_path)
    if file_path := find_input_file(expanded_path):
        return file_path.samefile(path)
    return path.resolve().is_relative_to(expanded_path.resolve())
