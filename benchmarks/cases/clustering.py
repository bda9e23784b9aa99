"""The default clustering method, and the commands that use it: `demo`, `report` and `tune`."""

import sys
from collections.abc import Iterator

from case_registry import Subject, register_case
from context import BITBIRCH_THRESHOLD, BenchmarkContext
from environments import BBLEAN
from measurement import MB, Measurement, measure_program, use_reported_time
from quality import compute_retention, count_clusters_and_singletons
from results import Row, format_megabytes, make_fraction_row, make_speedup_row, make_time_ratio_row

BBLEAN_RECLUSTERED = f"{BBLEAN}, fit and five reclusters"
QUERIED_CLUSTER_SIZE = 20
MAX_REPORT_BYTES = 10 * MB


@register_case("retention", Subject.CLUSTERING)
def measure_retention(context: BenchmarkContext) -> Iterator[Row]:
    """Compare the time and quality of default BitBIRCH on arrays with bblean and its reclustering."""
    compounds = context.sets["diverse_200k"]
    fingerprint_path = context.inputs.get_fingerprint_file(compounds)
    result = context.measure_array_function("bitbirch", fingerprint_path, similarity=BITBIRCH_THRESHOLD)
    peer = context.get_bblean_result(compounds).reclustered
    settings = f"at {BITBIRCH_THRESHOLD}, {compounds}"
    yield make_speedup_row(f"Default BitBIRCH {settings}", result.measurement, BBLEAN_RECLUSTERED, peer.measurement, 2)

    retention, peer_retention = (compute_retention(labels, fingerprint_path) for labels in (result.values, peer.values))
    yield make_fraction_row(f"Analogue retention {settings}", retention, 0.8, BBLEAN_RECLUSTERED, peer_retention)

    counts = count_clusters_and_singletons(result.values), count_clusters_and_singletons(peer.values)
    for noun, count, peer_count in zip(("Clusters", "Singletons"), *counts, strict=True):
        ratio = f"{count / peer_count:.2f}× as many"
        row = Row(
            f"{noun} {settings}", f"{count:,}", peer=BBLEAN_RECLUSTERED, peer_value=f"{peer_count:,}", ratio=ratio
        )
        yield row.add_target("≤ 1.1×", count <= 1.1 * peer_count)


@register_case("cluster", Subject.CLUSTERING)
def measure_cluster_command(context: BenchmarkContext) -> Iterator[Row]:
    """Compare the `cluster` command on a million compounds with bblean in memory."""
    compounds = context.sets["moses_1m"]
    build = context.get_clustered_database(compounds).measurement
    peer = context.get_bblean_result(compounds).reclustered.measurement
    yield make_speedup_row(f"`cluster`, {compounds}", build, BBLEAN_RECLUSTERED, peer, 2).add_memory_target(build, 1000)


@register_case("small", Subject.CLUSTERING)
def measure_small_jobs(context: BenchmarkContext) -> Iterator[Row]:
    """Compare the `cluster` command on egfr with RDKit, and a query for one cluster at two library sizes."""
    egfr, moses = context.sets["egfr"], context.sets["moses_1m"]
    fingerprint_path = context.inputs.get_fingerprint_file(egfr)
    peer = use_reported_time(measure_program(sys.executable, "with_rdkit.measure_butina", fingerprint_path, 0.5))
    build = context.get_clustered_database(egfr).measurement
    yield make_speedup_row(f"`cluster`, {egfr}", build, "RDKit, distance matrix and Butina", peer, 1)

    def measure_member_query(set_key: str) -> Measurement:
        database = context.get_clustered_database(context.sets[set_key]).database
        cluster_id, _ = database.find_cluster_by_size("main", QUERIED_CLUSTER_SIZE)
        query = f"SELECT * FROM molclust.members WHERE clustering = 'main' AND cluster_id = {cluster_id}"
        return database.measure_query(query, max_runs=99)

    job = f"The {QUERIED_CLUSTER_SIZE} members of a cluster in SQL, {moses}"
    yield make_time_ratio_row(job, measure_member_query("moses_1m"), str(egfr), measure_member_query("egfr"), 1.5)


@register_case("demo", Subject.ANALYSIS)
def measure_demo(context: BenchmarkContext) -> Iterator[Row]:
    """Compare the first `demo`, which compiles the kernels, with later ones."""
    arguments = "demo", "--out", context.make_temporary_path(".html")
    environment = {"NUMBA_CACHE_DIR": str(context.make_temporary_path())}  # an empty kernel cache
    job = "The first `demo`, which compiles the kernels"
    with context.databases.open_temporary() as database, context.databases.open_temporary() as empty_database:
        first = database.run_command(*arguments, **environment)
        second = database.run_command(*arguments, **environment)
        yield make_time_ratio_row(job, first, "a second `demo` in the same database", second, 5)
        third = empty_database.run_command(*arguments, **environment)
        yield make_time_ratio_row(job, first, "a later `demo` in an empty database", third, 5)


@register_case("report", Subject.ANALYSIS)
def measure_report(context: BenchmarkContext) -> Iterator[Row]:
    """Compare `report` on a million compounds with the time to cluster them."""
    compounds = context.sets["moses_1m"]
    output_path = context.make_temporary_path(".html")
    database, build = context.get_clustered_database(compounds)
    measurement = database.run_command("report", "main", "--out", output_path)
    yield make_time_ratio_row(f"`report`, {compounds}", measurement, "`cluster`", build, 1)
    byte_count = output_path.stat().st_size
    row = Row(f"Size of the report, {compounds}", f"{byte_count / MB:.1f} MB")
    yield row.add_target(f"< {format_megabytes(MAX_REPORT_BYTES)}", byte_count < MAX_REPORT_BYTES)


@register_case("tune", Subject.ANALYSIS)
def measure_tune(context: BenchmarkContext) -> Iterator[Row]:
    """Compare a whole threshold sweep with one fit of bblean."""
    compounds = context.sets["diverse_200k"]
    with context.databases.open_temporary(compounds) as database:
        measurement = database.run_command("tune", database.library)
    peer = context.get_bblean_result(compounds).fit.measurement
    yield make_time_ratio_row(f"`tune`, {compounds}", measurement, f"one fit of {BBLEAN}", peer, 2)
