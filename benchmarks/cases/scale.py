"""The cases on the enumerated set, with up to ten million compounds. They run only on request."""

from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import numpy as np

from case_registry import Subject, register_case
from context import BenchmarkContext
from databases import Database
from environments import BBLEAN, ensure_peer_environment
from inputs import CompoundSet
from measurement import CORE_COUNT, measure_program, use_reported_time
from molclustdb.db.queries.fingerprints import stream_fingerprints
from molclustdb.db.store import Store
from quality import compute_retention
from results import Row, format_megabytes, make_fraction_row, make_speedup_row, make_time_ratio_row, make_time_row

HIGH_THRESHOLD = 0.4
SET_KEYS = ("enumerated_100k", "enumerated_1m", "enumerated_10m")
MULTIROUND_FILE_COUNT = 10  # each process of bblean's multiround mode reads one file at a time
FINGERPRINT_BYTES = 256


@register_case("sizes", Subject.SCALE, is_default=False, is_in_docs=False)
def measure_sizes(context: BenchmarkContext) -> Iterator[Row]:
    """Measure time, memory and disk space at three sizes, up to ten million compounds."""
    for set_key in SET_KEYS:
        compounds = context.sets[set_key]
        import_measurement = context.databases.fetch_import_measurement(compounds)
        database, build = context.get_clustered_database(compounds)
        yield make_time_row(f"`import`, {compounds}", import_measurement)
        yield make_time_row(f"`cluster` into {build.result['clusters']:,} clusters, {compounds}", build)
        yield Row(f"Database size after `cluster`, {compounds}", format_megabytes(database.fetch_size_bytes()))


@register_case("tight", Subject.SCALE, is_default=False, is_in_docs=False)
def measure_high_threshold(context: BenchmarkContext) -> Iterator[Row]:
    """Measure builds at the same three sizes, with a threshold that gives many more clusters."""
    for set_key in SET_KEYS:
        compounds = context.sets[set_key]
        with context.databases.open_temporary(compounds) as database:
            options = "--library", database.library, "--similarity", HIGH_THRESHOLD
            build = database.run_command("cluster", "main", *options)
        job = f"`cluster` at {HIGH_THRESHOLD} into {build.result['clusters']:,} clusters, {compounds}"
        yield make_time_row(job, build)


@register_case("ten", Subject.SCALE, is_default=False)
def measure_ten_million(context: BenchmarkContext) -> Iterator[Row]:
    """Compare a build of ten million compounds with one of a million, and with bblean's multiround mode."""
    compounds, subset = context.sets["enumerated_10m"], context.sets["enumerated_1m"]
    database, build = context.get_clustered_database(compounds)
    subset_build = context.get_clustered_database(subset).measurement
    fingerprint_path = _get_stored_fingerprint_file(context, database, compounds)
    job = f"`cluster`, {compounds}"
    row = make_time_ratio_row(job, build, f"the first {subset.count:,}", subset_build, 15)
    yield row.add_memory_target(build, 3000)

    retention = compute_retention(database.fetch_labels("main"), fingerprint_path)
    yield make_fraction_row(f"Analogue retention, {compounds}", retention, 0.75)
    verification = database.run_command("verify", "main")  # raises if a check fails
    yield make_time_row(f"`verify`, {compounds}", verification).add_target("passes", True)

    output_directory = context.make_temporary_path()
    output_directory.mkdir()
    python = ensure_peer_environment(context.work_directory)
    arguments = _split_array_file(context, fingerprint_path), output_directory, build.result["similarity"], CORE_COUNT
    peer = use_reported_time(measure_program(python, "with_bblean.measure_multiround", *arguments))
    yield make_speedup_row(job, build, f"{BBLEAN}, multiround", peer, 3)


def _get_stored_fingerprint_file(context: BenchmarkContext, database: Database, compounds: CompoundSet) -> Path:
    """Return a .npy file of the fingerprints in `database`, as (compounds.count, FINGERPRINT_BYTES) uint8."""

    def write_file(path: Path) -> None:
        rows = np.lib.format.open_memmap(path, "w+", np.uint8, (compounds.count, FINGERPRINT_BYTES))
        first_key, recipe_id = database.fetch_row("SELECT min(compound_key), min(recipe_id) FROM molclust.fingerprint")
        keys = first_key + np.arange(len(rows))
        with closing(Store(database.url)) as store, store.open_transaction(read_only=True) as session:
            for start, block in stream_fingerprints(session, recipe_id, FINGERPRINT_BYTES, keys):
                rows[start : start + len(block)] = block
        rows.flush()

    return context.inputs.get_cached_file(compounds, "stored.npy", write_file)


def _split_array_file(context: BenchmarkContext, source_path: Path) -> list[Path]:
    """Divide the rows of the .npy file `source_path` among `MULTIROUND_FILE_COUNT` temporary files."""
    paths = [context.make_temporary_path(".npy") for _ in range(MULTIROUND_FILE_COUNT)]
    for path, rows in zip(paths, np.array_split(np.load(source_path, mmap_mode="r"), len(paths)), strict=True):
        np.save(path, rows)
    return paths
