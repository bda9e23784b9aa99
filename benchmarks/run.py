"""Measure molclustdb and its peers on the same cores, and print the results as Markdown. See docs/benchmarks.md."""

import argparse
import sys
import time
import traceback
from contextlib import closing
from pathlib import Path

import platformdirs

from case_registry import Case, discover_cases
from context import BenchmarkContext
from preparation import prepare_default_cases
from reporting import (
    CaseResult,
    ResultStore,
    describe_machine,
    format_docs_tables,
    format_target_row,
    format_target_table,
)
from results import Row

REPOSITORY_ROOT = Path(__file__).resolve().parents[1]


def parse_arguments(cases: dict[str, Case]) -> argparse.Namespace:
    summaries = {name: (case.function.__doc__ or "").partition("\n")[0] for name, case in cases.items()}
    case_list = "\n".join(f"  {name:<15} {summary}" for name, summary in summaries.items())
    parser = argparse.ArgumentParser(
        description=__doc__, epilog=f"cases:\n{case_list}", formatter_class=argparse.RawDescriptionHelpFormatter
    )
    optional_names = ", ".join(name for name, case in cases.items() if not case.is_default)
    data_directory = REPOSITORY_ROOT.parent / "shared" / "data"
    work_directory = platformdirs.user_cache_path("molclustdb-benchmarks")
    add = parser.add_argument
    add("cases", nargs="*", metavar="CASE", help=f"default: all except {optional_names}")
    add("--data", type=Path, default=data_directory, help="the directory that contains the compound sets")
    add("--work", type=Path, default=work_directory, help="the directory for peers, prepared inputs and results")
    add("--db", metavar="URL", help="a server on which you may create databases; default: the embedded one")
    add("--quick", action="store_true", help="use small inputs, to check that the cases run")
    add("--everything", action="store_true", help="include the steps of `interfaces` that take minutes")
    add("--compounds", type=int, metavar="N", help="the size of the library in `substructure` and `cartridge`")
    add("--every", type=int, metavar="N", help="use every Nth query in `substructure`; default: 1, or 50 with --quick")
    add_mode = parser.add_mutually_exclusive_group().add_argument
    add_mode("--prepare", action="store_true", help="only install the peers and prepare the inputs")
    add_mode("--show", action="store_true", help="only print the saved results, with their targets")
    add_mode("--tables", action="store_true", help="only print the saved results, as the tables of the docs")
    add_mode("--clean", action="store_true", help="only drop the template databases that are kept between runs")
    arguments = parser.parse_args()
    if unknown_names := [name for name in arguments.cases if name not in cases]:
        parser.error(f"unknown case {unknown_names[0]!r}; choose from: {', '.join(cases)}")
    return arguments


def select_cases(cases: dict[str, Case], arguments: argparse.Namespace) -> list[Case]:
    """Return the cases that `arguments` names or, if it names none, the default cases of its mode."""
    if arguments.cases:
        return [cases[name] for name in arguments.cases]
    if arguments.tables:
        return [case for case in cases.values() if case.is_in_docs]
    return [case for case in cases.values() if arguments.show or case.is_default]


def run_cases(context: BenchmarkContext, cases: list[Case], store: ResultStore) -> bool:
    """Run `cases` and save each row as it arrives. Return False if any case raised, which does not stop the others."""
    is_successful = True
    machine = describe_machine(context.databases.fetch_server_version())
    context.compile_kernels()
    for case in cases:
        rows = []
        start_time = time.monotonic()
        try:
            for row in case.function(context):
                rows.append(row)
                print(format_target_row(row), file=sys.stderr)
                store.save_result(CaseResult(case, machine, rows))
        except Exception:
            traceback.print_exc()
            rows.append(Row(f"The case `{case.name}`", "failed", is_met=False))
            store.save_result(CaseResult(case, machine, rows))
            is_successful = False
        print(f"{case.name} took {time.monotonic() - start_time:.0f} s", file=sys.stderr)
    return is_successful


def main() -> int:
    all_cases = discover_cases()
    arguments = parse_arguments(all_cases)
    cases = select_cases(all_cases, arguments)
    work_directory = arguments.work.resolve()
    store = ResultStore(work_directory / "results" / ("quick" if arguments.quick else "full"))
    is_successful = True
    if not (arguments.show or arguments.tables):
        context = BenchmarkContext(
            arguments.data.resolve(), work_directory, arguments.db, arguments.quick, arguments.everything
        )
        if arguments.compounds:
            context.substructure_set = context.substructure_set._replace(count=arguments.compounds)
        context.query_step = arguments.every or context.query_step
        with closing(context):
            if arguments.clean:
                context.databases.drop_templates()
                return 0
            if arguments.prepare:
                prepare_default_cases(context)
                return 0
            is_successful = run_cases(context, cases, store)
    format_results = format_docs_tables if arguments.tables else format_target_table
    print(format_results(store.load_results(cases)))
    return 0 if is_successful else 1


if __name__ == "__main__":
    sys.exit(main())
