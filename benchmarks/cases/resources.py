"""The cases that test resource use: exact Butina in bounded memory, a memory limit, threads, and Dask workers."""

import logging
from collections.abc import Iterator

from case_registry import Subject, register_case
from context import BenchmarkContext
from quality import is_same_partition
from results import Row, make_speedup_row, make_time_ratio_row, make_time_row

MEMORY_LIMIT_MB = 600


@register_case("exact", Subject.RESOURCES)
def measure_exact_butina(context: BenchmarkContext) -> Iterator[Row]:
    """Measure `cluster --method butina` on a million compounds."""
    compounds = context.sets["moses_1m"]
    with context.databases.open_temporary(compounds) as database:
        for similarity in (0.65, 0.35):
            options = "--library", database.library, "--method", "butina", "--similarity", similarity
            measurement = database.run_command("cluster", f"at {similarity}", *options)
            row = make_time_row(f"`cluster --method butina` at {similarity}, {compounds}", measurement)
            yield row.add_memory_target(measurement, 1500)


@register_case("memory", Subject.RESOURCES)
def measure_memory_limit(context: BenchmarkContext) -> Iterator[Row]:
    """Compare a build of a million compounds with and without a memory limit."""
    compounds = context.sets["moses_1m"]
    unlimited = context.get_clustered_database(compounds)
    limit = f"{MEMORY_LIMIT_MB}MB"
    with context.databases.open_temporary(compounds) as database:
        measurement = database.run_command("cluster", "main", "--library", database.library, "--memory", limit)
        is_same = is_same_partition(database.fetch_labels("main"), unlimited.database.fetch_labels("main"))
    job = f"`cluster --memory {limit}`, {compounds}"
    row = make_time_ratio_row(job, measurement, "no memory limit", unlimited.measurement)
    yield row.add_memory_target(measurement, MEMORY_LIMIT_MB).add_target("same clusters", is_same)


@register_case("threads", Subject.RESOURCES)
def measure_threads(context: BenchmarkContext) -> Iterator[Row]:
    """Compare builds of a million compounds with one and with two threads."""
    compounds = context.sets["moses_1m"]
    measurements, labels = [], []
    for thread_count in 1, 2:
        with context.databases.open_temporary(compounds) as database:
            options = "--library", database.library, "--threads", thread_count
            measurements.append(database.run_command("cluster", "main", *options))
            labels.append(database.fetch_labels("main"))
    row = make_speedup_row(f"`cluster --threads 2`, {compounds}", measurements[1], "1 thread", measurements[0], 1.7)
    yield row.add_target("same clusters", is_same_partition(*labels))


@register_case("dask", Subject.RESOURCES)
def measure_dask(context: BenchmarkContext) -> Iterator[Row]:
    """Compare builds of a million compounds on one and on two Dask workers with a local build."""
    from distributed import LocalCluster

    compounds = context.sets["moses_1m"]
    local_database, local_build = context.get_clustered_database(compounds)
    options = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1, "silence_logs": logging.ERROR}
    for worker_count, label, max_ratio in (1, "1 worker", None), (2, "2 workers", 2):
        with (
            context.databases.open_temporary(compounds) as database,
            LocalCluster(n_workers=worker_count, **options) as dask_cluster,
        ):
            address = dask_cluster.scheduler_address
            measurement = database.run_command("cluster", "main", "--library", database.library, "--dask", address)
            is_same = is_same_partition(database.fetch_labels("main"), local_database.fetch_labels("main"))
        job = f"`cluster --dask`, {label}, {compounds}"
        row = make_time_ratio_row(job, measurement, "a local build", local_build, max_ratio)
        yield row.add_target("same clusters", is_same)
