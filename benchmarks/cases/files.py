"""Import and export, compared with the minimal RDKit or PostgreSQL code for the same data."""

import sys
from collections.abc import Iterator
from pathlib import Path

from case_registry import Subject, register_case
from context import BenchmarkContext
from inputs import CompoundSet
from measurement import BenchmarkError, Measurement, measure_program
from results import Row, format_megabytes, make_speedup_row, make_time_ratio_row

IMPORT_EXTENSIONS = ("smi", "csv", "tsv", "sdf", "xlsx", "parquet")
RDKIT_PEER = "a bare RDKit loop"
MIN_SDF_SPEEDUP = 2
MAX_MEMORY_RATIO = 1.25  # between two imports whose record counts differ tenfold


@register_case("import", Subject.IMPORT)
def measure_smiles_import(context: BenchmarkContext) -> Iterator[Row]:
    """Compare the import of a million SMILES with a bare RDKit loop."""
    large_set, small_set = context.sets["moses_1m"], context.sets["moses_100k"]
    large_import, small_import = (
        measure_import(context, compounds, context.inputs.get_smiles_file(compounds))
        for compounds in (large_set, small_set)
    )
    peer = _measure_rdkit_loop(context, large_set, context.inputs.get_smiles_file(large_set))
    yield make_speedup_row(f"`import` of .smi, {large_set}", large_import, RDKIT_PEER, peer, 5)
    memory_ratio = large_import.peak_bytes / small_import.peak_bytes
    row = Row(
        f"Peak memory of `import`, {large_set}",
        memory=format_megabytes(large_import.peak_bytes),
        peer=str(small_set),
        peer_value=format_megabytes(small_import.peak_bytes),
        ratio=f"{memory_ratio:.2f}× the memory",
    )
    yield row.add_target(f"≤ {MAX_MEMORY_RATIO}×", memory_ratio <= MAX_MEMORY_RATIO)


@register_case("formats", Subject.IMPORT)
def measure_format_imports(context: BenchmarkContext) -> Iterator[Row]:
    """Compare the import of each file format of structures with a bare RDKit loop."""
    compounds = context.sets["diverse_200k"]
    for extension in IMPORT_EXTENSIONS:
        path = get_import_file(context, extension)
        measurement, peer = measure_import(context, compounds, path), _measure_rdkit_loop(context, compounds, path)
        job = f"`import` of {path.suffix}, {compounds}"
        if extension == "sdf":
            yield make_speedup_row(job, measurement, RDKIT_PEER, peer, MIN_SDF_SPEEDUP)
        else:
            yield make_time_ratio_row(job, measurement, RDKIT_PEER, peer, 1.3)


@register_case("import_registry", Subject.IMPORT)
def measure_registry_import(context: BenchmarkContext) -> Iterator[Row]:
    """Compare the import of CSV and SDF with stereocentres, salts and ten properties with a bare RDKit loop."""
    compounds = context.sets["diverse_200k"]
    smiles_path = context.inputs.get_smiles_file(compounds)
    csv_path = context.inputs.get_cached_file(
        compounds,
        "registry.csv",
        lambda path: measure_program(sys.executable, "registry_file.write_registry_csv", smiles_path, path),
    )
    sdf_path = context.inputs.get_cached_file(
        compounds,
        "registry.sdf",
        lambda path: measure_program(sys.executable, "registry_file.write_registry_sdf", csv_path, path),
    )
    for path, min_speedup in (csv_path, 3), (sdf_path, MIN_SDF_SPEEDUP):
        measurement, peer = measure_import(context, compounds, path), _measure_rdkit_loop(context, compounds, path)
        job = f"`import` of {path.suffix} with ten properties, stereocentres and 10% salts, {compounds}"
        yield make_speedup_row(job, measurement, RDKIT_PEER, peer, min_speedup)


@register_case("import_fps", Subject.IMPORT)
def measure_fps_import(context: BenchmarkContext) -> Iterator[Row]:
    """Compare the import of an FPS file with PostgreSQL's binary COPY of the same rows into the same tables."""
    for compounds in context.sets["diverse_200k"], context.sets["moses_1m"]:
        path = get_import_file(context, "fps", compounds)
        measurement = measure_import(context, compounds, path)
        with context.databases.open_temporary() as database:
            database.run_command("db", "upgrade")
            database.run_command("import", path)
            table_names = ["compound", "fingerprint"]
            process = measure_program(sys.executable, "with_postgres.measure_copy_in", table_names, url=database.url)
        peer = Measurement(process.result["seconds"])
        yield make_time_ratio_row(f"`import` of .fps, {compounds}", measurement, "a bare COPY", peer, 1.5)


@register_case("export", Subject.EXPORT)
def measure_export(context: BenchmarkContext) -> Iterator[Row]:
    """Compare the export of a million members, and reading them into pandas, with a bare COPY of four columns."""
    compounds = context.sets["moses_1m"]
    database = context.get_clustered_database(compounds).database
    query = "SELECT compound, smiles, properties, cluster_id FROM molclust.members WHERE clustering = 'main'"
    peer_process = measure_program(
        sys.executable, "with_postgres.measure_copy", query, context.make_temporary_path(".csv"), url=database.url
    )
    peer = Measurement(peer_process.result["seconds"])
    for suffix in (".csv", ".parquet"):
        output_path = context.make_temporary_path(suffix)
        measurement = database.run_command("export", "--clustering", "main", "--out", output_path)
        yield make_time_ratio_row(f"`export` to {suffix}, {compounds}", measurement, "a bare COPY", peer, 3)
    process = measure_program(sys.executable, "with_molclustdb.measure_member_frame", "main", url=database.url)
    if (row_count := process.result["row_count"]) != compounds.count:
        raise BenchmarkError(f"`db.members` returned {row_count:,} rows, expected {compounds.count:,}.")
    measurement = Measurement(process.result["seconds"], process.peak_bytes)
    yield make_time_ratio_row(f"`db.members().to_pandas()`, {compounds}", measurement, "a bare COPY", peer, 3)


def get_import_file(context: BenchmarkContext, extension: str, compounds: CompoundSet | None = None) -> Path:
    """Return `compounds`, by default the set `diverse_200k`, as a file with `extension`."""
    compounds = compounds or context.sets["diverse_200k"]
    if extension == "smi":
        return context.inputs.get_smiles_file(compounds)

    def write_file(path: Path) -> None:
        with context.databases.open_temporary(compounds) as database:
            database.run_command("export", "--library", database.library, "--out", path)

    return context.inputs.get_cached_file(compounds, extension, write_file)


def measure_import(context: BenchmarkContext, compounds: CompoundSet, path: Path) -> Measurement:
    """Measure the import of `path` into a database with no libraries, and check that it adds all `compounds`."""
    with context.databases.open_temporary() as database:
        database.run_command("db", "upgrade")
        measurement = database.run_command("import", path)
    if (added_count := measurement.result["added"]) != compounds.count:
        raise BenchmarkError(f"Importing {path.name} added {added_count:,} compounds, expected {compounds.count:,}.")
    return measurement


def _measure_rdkit_loop(context: BenchmarkContext, compounds: CompoundSet, path: Path) -> Measurement:
    peer = context.measure_bare_loop(path)
    if peer.result != compounds.count:
        raise BenchmarkError(f"RDKit read {peer.result:,} structures from {path.name}, expected {compounds.count:,}.")
    return peer
