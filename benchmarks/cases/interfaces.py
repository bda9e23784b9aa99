"""Every command, Python method, SQL view and SQL function, at three sizes, on sparse and on dense fingerprints."""

import sys
import time
import traceback
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial

import molclustdb
from case_registry import Subject, register_case
from cases.interface_steps import Step, generate_queries, generate_steps
from context import BenchmarkContext
from databases import Database
from measurement import BenchmarkError, Measurement
from results import Row, format_duration, format_megabytes

SET_KEYS = ("diverse_5k", "diverse_200k", "moses_1m")
FINGERPRINT_KINDS = ("ecfp4", "rdkit5")
# By default a step is skipped if its cost, plus its set's index in SET_KEYS, plus 1 in Python, exceeds this.
MAX_TOTAL_COST = 4

RowKey = tuple[str, str]  # the interface and the step's label
ColumnKey = tuple[str, str]  # the set's key and the kind of fingerprint


class TimingGrid:
    """The time of each step for each set and kind of fingerprint, and each step's highest peak memory."""

    def __init__(self) -> None:
        self._durations: defaultdict[RowKey, dict[ColumnKey, str]] = defaultdict(dict)
        self._peak_bytes: defaultdict[RowKey, int] = defaultdict(int)
        self.failure_count = 0

    def measure_cell(self, row_key: RowKey, column_key: ColumnKey, measure: Callable[[], Measurement]) -> None:
        """Record the result of `measure`. If it raises, print the traceback and mark the cell as failed."""
        try:
            measurement = measure()
            self._durations[row_key][column_key] = format_duration(measurement.seconds)
            self._peak_bytes[row_key] = max(self._peak_bytes[row_key], measurement.peak_bytes)
        except Exception:
            traceback.print_exc()
            self._durations[row_key][column_key] = "**failed**"
            self.failure_count += 1
        print(*column_key, *row_key, self._durations[row_key][column_key], file=sys.stderr)

    def generate_rows(self) -> Iterator[Row]:
        for row_key, durations in self._durations.items():
            lines = (" / ".join(durations.get((key, kind), "–") for key in SET_KEYS) for kind in FINGERPRINT_KINDS)
            yield Row(" ".join(row_key), "<br>".join(lines), format_megabytes(self._peak_bytes[row_key]))


@register_case("interfaces", Subject.INTERFACES, is_in_docs=False)
def measure_interfaces(context: BenchmarkContext) -> Iterator[Row]:
    """Measure every command, Python method, SQL view and SQL function."""
    grid = TimingGrid()
    for set_key in SET_KEYS:
        for kind in FINGERPRINT_KINDS:
            with context.databases.open_temporary(context.sets[set_key], kind) as database:
                _measure_column(context, database, set_key, kind, grid)
    counts = " / ".join(f"{context.sets[set_key].count:,}" for set_key in SET_KEYS)
    yield Row("**Every interface**", f"**{counts} compounds,**<br>**{' above '.join(FINGERPRINT_KINDS)}**")
    yield from grid.generate_rows()
    if grid.failure_count:
        raise BenchmarkError(f"{grid.failure_count} steps failed.")


def _measure_column(context: BenchmarkContext, database: Database, set_key: str, kind: str, grid: TimingGrid) -> None:
    column_key = set_key, kind
    compounds = context.sets[set_key]
    max_cost = sys.maxsize if context.include_slow_steps else MAX_TOTAL_COST - SET_KEYS.index(set_key)
    for step in generate_steps(context, database, compounds, kind, "cli"):
        if not step.is_python_only and step.cost <= max_cost:
            grid.measure_cell(("CLI", step.label), column_key, partial(database.run_command, *step.to_command_line()))
    with molclustdb.connect(database.url) as db:
        for step in generate_steps(context, database, compounds, kind, "py"):
            if step.cost + 1 <= max_cost:
                grid.measure_cell(("Python", step.label), column_key, partial(_measure_method, db, step))
    for label, query, max_runs in generate_queries(database):
        grid.measure_cell(("SQL", label), column_key, partial(database.measure_query, query, max_runs))


def _measure_method(db: molclustdb.Connection, step: Step) -> Measurement:
    method = getattr(db, step.method_name)
    start_time = time.perf_counter()
    method(*step.arguments, **step.options or {})
    return Measurement(time.perf_counter() - start_time)
