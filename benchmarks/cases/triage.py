"""Assay results by id and their triage, compared with the import and the clustering of the same compounds."""

import random
from collections.abc import Iterator
from pathlib import Path

from case_registry import Subject, register_case
from context import BenchmarkContext
from measurement import BenchmarkError
from results import Row, make_time_ratio_row

MAX_RESULTS_TIME_RATIO = 1
MAX_TRIAGE_TIME_RATIO = 0.25


@register_case("triage", Subject.ANALYSIS)
def measure_triage(context: BenchmarkContext) -> Iterator[Row]:
    """Import structures, then one result for each by id in shuffled order, and then cluster and triage them."""
    compounds = context.sets["moses_1m"]
    smiles_path = context.inputs.get_smiles_file(compounds)

    def write_results(path: Path) -> None:
        """Write synthetic inhibitions, which are higher for sulfonyl compounds."""
        generator = random.Random(0)
        with smiles_path.open() as lines:
            rows = [
                f"{compound_id},{generator.gauss(30 if 'S(=O)' in smiles else 0, 20):.1f}\n"
                for smiles, compound_id in map(str.split, lines)
            ]
        generator.shuffle(rows)
        path.write_text("".join(["id,inhibition\n", *rows]))

    results_path = context.inputs.get_cached_file(compounds, "results.csv", write_results)
    with context.databases.open_temporary() as database:
        structure_import = database.run_command("import", smiles_path, "--library", "screen")
        results_import = database.run_command("import", results_path, "--library", "screen")
        if (matched_count := results_import.result["matched"]) != structure_import.result["added"]:
            raise BenchmarkError(f"Only {matched_count:,} results of {compounds} matched a compound.")
        clustering = database.run_command("cluster", "screen")
        triage = database.run_command("triage", "screen", "--active", "inhibition > 50")
        if (tested_count := sum(row["tested"] for row in triage.result)) != matched_count:
            raise BenchmarkError(f"`triage` counted {tested_count:,} tested compounds, not {matched_count:,}.")
    yield make_time_ratio_row(
        f"`import` of results by id, {compounds}",
        results_import,
        "`import` of the structures",
        structure_import,
        MAX_RESULTS_TIME_RATIO,
    )
    yield make_time_ratio_row(f"`triage`, {compounds}", triage, "`cluster`", clustering, MAX_TRIAGE_TIME_RATIO)
