"""The time of an exact look-up in a million compounds, compared with that in a small library."""

import sys
from collections.abc import Iterator
from itertools import islice

from case_registry import Subject, register_case
from context import BenchmarkContext
from inputs import CompoundSet
from measurement import BenchmarkError, Measurement, measure_program, use_reported_time
from results import Row, make_time_ratio_row

QUERY_COUNT = 100
COMMAND_RUN_COUNT = 3
MAX_TIME_RATIO = 1.5


@register_case("exact_search", Subject.SEARCH)
def measure_exact_search(context: BenchmarkContext) -> Iterator[Row]:
    """Compare exact look-ups of the same queries in a million compounds and in the first 5,000 of them."""
    large_set = context.sets["moses_1m"]
    small_set = CompoundSet(large_set.name, min(5_000, large_set.count))
    with context.inputs.get_smiles_file(small_set).open() as lines:
        queries = [f"{line.split()[0]}.Cl" for line in islice(lines, QUERY_COUNT)]
    large, small = (_measure_lookups(context, compounds, queries) for compounds in (large_set, small_set))
    for label in large:
        yield make_time_ratio_row(
            f"{label}, {large_set}", large[label], f"in {small_set}", small[label], MAX_TIME_RATIO
        )


def _measure_lookups(context: BenchmarkContext, compounds: CompoundSet, queries: list[str]) -> dict[str, Measurement]:
    with context.databases.open_temporary(compounds) as database:
        warm = measure_program(
            sys.executable, "with_molclustdb.measure_exact_search", database.library, queries, url=database.url
        )
        commands = [
            database.run_command("search", query, "--exact", "--library", database.library)
            for query in queries[:COMMAND_RUN_COUNT]
        ]
    if warm.result["hit_count"] < len(queries) or not all(command.result for command in commands):
        raise BenchmarkError(f"An exact search of {compounds} missed the salt of one of its compounds.")
    commands.sort(key=lambda command: command.seconds)
    return {"`db.search_exact`, warm": use_reported_time(warm), "`search --exact`, cold": commands[len(commands) // 2]}
