"""From SMILES to fingerprints, and from a file to clusters."""

import sys
from collections.abc import Iterator

from case_registry import Subject, register_case
from context import BenchmarkContext
from environments import BBLEAN, ensure_environment
from measurement import Measurement, measure_program, use_reported_time
from results import Row, make_speedup_row

CHEMATIC = "chematic 1.4.2"


@register_case("fingerprints", Subject.IMPORT)
def measure_compute_fingerprints(context: BenchmarkContext) -> Iterator[Row]:
    """Compare `compute_fingerprints`, from an empty ring-system cache, with RDKit and chematic on all cores."""
    chematic_python = ensure_environment(context.work_directory / "envs" / "chematic", CHEMATIC, "numpy 2.*")
    for set_name, min_rdkit_speedup, min_chematic_speedup in ("moses_1m", 25, 2), ("diverse_200k", 15, 1):
        compounds = context.sets[set_name]
        path = context.inputs.get_smiles_file(compounds)
        job = f"`compute_fingerprints`, {compounds}"
        measurement = use_reported_time(measure_program(sys.executable, "with_molclustdb.measure_fingerprints", path))
        yield make_speedup_row(
            job, measurement, "a bare RDKit loop", context.measure_bare_loop(path), min_rdkit_speedup
        )
        chematic = use_reported_time(measure_program(chematic_python, "with_chematic.measure_fingerprints", path))
        yield make_speedup_row(job, measurement, CHEMATIC, chematic, min_chematic_speedup)


@register_case("pipeline", Subject.IMPORT)
def measure_file_to_clusters(context: BenchmarkContext) -> Iterator[Row]:
    """Compare `import` and `cluster` of a million SMILES with RDKit on all cores followed by bblean."""
    compounds = context.sets["moses_1m"]
    path = context.inputs.get_smiles_file(compounds)
    with context.databases.open_temporary() as database:
        database.run_command("db", "upgrade")
        steps = database.run_command("import", path, "--library", "main"), database.run_command("cluster", "main")
    peer_steps = context.measure_bare_loop(path), context.get_bblean_result(compounds).reclustered.measurement
    measurement, peer = (
        Measurement(sum(step.seconds for step in sequence), max(step.peak_bytes for step in sequence))
        for sequence in (steps, peer_steps)
    )
    peer_name = f"RDKit, then {BBLEAN} with five reclusters"
    yield make_speedup_row(f"`import` and `cluster`, {compounds}", measurement, peer_name, peer, 5)
