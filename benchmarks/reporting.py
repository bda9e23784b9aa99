"""Save the results of cases, and format them as Markdown tables."""

import json
import platform
from collections.abc import Iterable
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

import psutil

from case_registry import Case, Subject
from measurement import CORE_COUNT
from results import Row

TARGET_COLUMNS = ("Case", "molclustdb", "Peak memory", "Compared with", "Ratio", "Target", "Met")
DOCS_COLUMNS = ("Job", "molclustdb", "Compared with", "Its result", "Ratio")


class CaseResult(NamedTuple):
    """The `rows` of one `case`, and a description of the `machine` that measured them."""

    case: Case
    machine: str
    rows: list[Row]


class ResultStore:
    """Keeps the latest result of each case as a JSON file in `directory`."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory

    def save_result(self, result: CaseResult) -> None:
        self._directory.mkdir(parents=True, exist_ok=True)
        text = json.dumps({"machine": result.machine, "rows": [asdict(row) for row in result.rows]}, indent=1)
        self._get_path(result.case).write_text(text)

    def load_results(self, cases: Iterable[Case]) -> list[CaseResult]:
        """Return the results of `cases`. A case that has no saved result is omitted."""
        results = []
        for case in cases:
            if (path := self._get_path(case)).exists():
                saved = json.loads(path.read_text())
                results.append(CaseResult(case, saved["machine"], [Row(**row) for row in saved["rows"]]))
        return results

    def _get_path(self, case: Case) -> Path:
        return self._directory / f"{case.name}.json"


def describe_machine(server_version: str) -> str:
    """Return one line with the hardware and the software versions."""
    cpuinfo_path = Path("/proc/cpuinfo")
    lines = cpuinfo_path.read_text().splitlines() if cpuinfo_path.exists() else []
    cpuinfo = {key.strip(): value.strip() for key, _, value in (line.partition(":") for line in lines)}
    extensions = [name for flag, name in (("avx512f", "AVX-512"), ("avx2", "AVX2")) if flag in cpuinfo.get("flags", "")]
    cpu = " with ".join([cpuinfo.get("model name") or platform.machine(), *extensions[:1]])
    packages = ", ".join(f"{name} {version(name)}" for name in ("molclustdb", "RDKit", "numba"))
    return (
        f"{CORE_COUNT} cores of {cpu}, {psutil.virtual_memory().total / 2**30:.0f} GiB, {platform.system()}. "
        f"Python {platform.python_version()}, PostgreSQL {server_version}, {packages}."
    )


def format_target_row(row: Row) -> str:
    """Return `row` as a line of a table with the `TARGET_COLUMNS`."""
    comparison = ": ".join(filter(None, [row.peer, row.peer_value]))
    verdict = {True: "yes", False: "**no**", None: ""}[row.is_met]
    return _format_line([row.job, row.value, row.memory, comparison, row.ratio, row.target, verdict])


def format_target_table(results: list[CaseResult]) -> str:
    """Return one table of all `results`, with each row's target and whether it is met."""
    lines = [format_target_row(row) for result in results for row in result.rows]
    return "\n".join([*_list_machines(results), "", *_format_header(TARGET_COLUMNS), *lines])


def format_docs_tables(results: list[CaseResult]) -> str:
    """Return a heading and a table without targets for each subject, in the form that docs/benchmarks.md has."""
    lines = _list_machines(results)
    for subject in Subject:
        if rows := [row for result in results if result.case.subject is subject for row in result.rows]:
            lines += ["", f"### {subject.value}", "", *_format_header(DOCS_COLUMNS), *map(_format_docs_row, rows)]
    return "\n".join(lines)


def _format_docs_row(row: Row) -> str:
    value = ", ".join(filter(None, [row.value, row.memory]))
    return _format_line([row.job, value, row.peer, row.peer_value, row.ratio])


def _list_machines(results: list[CaseResult]) -> list[str]:
    return list(dict.fromkeys(result.machine for result in results))


def _format_header(columns: tuple[str, ...]) -> list[str]:
    return [_format_line(columns), "|---" * len(columns) + "|"]


def _format_line(cells: Iterable[str]) -> str:
    return f"| {' | '.join(cells)} |"
