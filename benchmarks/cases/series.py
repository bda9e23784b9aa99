"""Leiden's speed and id stability, and how well each method recovers the chemical series of patents and papers."""

import csv
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
from rdkit.Chem.Scaffolds.MurckoScaffold import MurckoScaffoldSmiles
from xopen import xopen

import molclustdb
from case_registry import Subject, register_case
from context import BITBIRCH_THRESHOLD, BRANCHING_FACTOR, BenchmarkContext
from environments import BBLEAN, FPSIM2, ensure_environment, ensure_peer_environment
from measurement import CORE_COUNT, Measurement, measure_program
from molclustdb.algorithms.bits import to_fingerprint_rows
from molclustdb.algorithms.clustering.leiden import LeidenOptions, find_weighted_neighbours
from molclustdb.algorithms.deduplication import find_distinct_fingerprints
from molclustdb.algorithms.fingerprint_source import InMemorySource
from molclustdb.config.definition import resolve_method
from molclustdb.config.fingerprints import KIND_DEFAULTS
from quality import compute_series_recovery
from results import Row, make_fraction_row, make_speedup_row, make_time_ratio_row

GRASPOLOGIC = "graspologic-native 1.3.1"
MIN_RECOVERY_BY_SET = {"patent_families": 0.85, "leadopt_papers": 0.91}
SMALL_SERIES_SIZES = 3, 10
BUTINA_THRESHOLDS = 0.3, 0.35, 0.4, 0.5
BBLEAN_THRESHOLDS = BITBIRCH_THRESHOLD, 0.4, 0.5
BBLEAN_ROUND_COUNT = 5
QUERY_COUNT = 1000
GROWTH_FRACTION = 0.001


@register_case("series", Subject.ARRAYS)
def measure_series_recovery(context: BenchmarkContext) -> Iterator[Row]:
    """Compare the series recovery of each method's defaults with bblean, Butina and Murcko scaffolds."""
    for set_name, min_recovery in MIN_RECOVERY_BY_SET.items():
        with xopen(context.inputs.get_data_file(f"series/{set_name}.csv.gz")) as lines:
            smiles, series = np.array([(row["smiles"], row["label"]) for row in csv.DictReader(lines)]).T
        yield from _compare_methods(context, set_name, smiles, series, min_recovery)
        sample = _sample_small_series(series)
        description = "{} with {} to {} compounds in each series".format(set_name, *SMALL_SERIES_SIZES)
        yield from _compare_methods(context, description, smiles[sample], series[sample], None)


def _sample_small_series(series: np.ndarray) -> np.ndarray:
    """Return the indices of a random number, within `SMALL_SERIES_SIZES`, of the compounds of each series."""
    rng = np.random.default_rng(0)
    members_by_series = (rng.permutation(np.flatnonzero(series == label)) for label in np.unique(series))
    return np.concatenate(
        [members[: rng.integers(*SMALL_SERIES_SIZES, endpoint=True)] for members in members_by_series]
    )


def _compare_methods(
    context: BenchmarkContext, description: str, smiles: np.ndarray, series: np.ndarray, min_recovery: float | None
) -> Iterator[Row]:
    """Yield a row for each method, beside one peer. A peer with a threshold gets the one that suits `series` best."""
    fingerprints = molclustdb.compute_fingerprints(smiles)
    fingerprint_path = context.make_temporary_path(".npy")
    np.save(fingerprint_path, fingerprints)

    def run_bblean(threshold: float) -> np.ndarray:
        python = ensure_peer_environment(context.work_directory)
        arguments = fingerprint_path, threshold, BRANCHING_FACTOR, BBLEAN_ROUND_COUNT
        return context.measure_array_program(python, "with_bblean.measure_fit_and_recluster", *arguments).values[1]

    def find_best_recovery(cluster: Callable[[float], np.ndarray], thresholds: tuple[float, ...]) -> float:
        return max(compute_series_recovery(cluster(threshold), series) for threshold in thresholds)

    bblean = f"{BBLEAN}, five reclusters, best of three thresholds", find_best_recovery(run_bblean, BBLEAN_THRESHOLDS)
    run_butina = partial(molclustdb.butina, fingerprints)
    butina = "Butina, best of four thresholds", find_best_recovery(run_butina, BUTINA_THRESHOLDS)
    scaffolds = "Murcko scaffolds", compute_series_recovery(np.array(list(map(MurckoScaffoldSmiles, smiles))), series)
    for method_name, cluster, (peer, peer_recovery) in (
        ("Leiden", molclustdb.leiden, butina),
        ("BitBIRCH", molclustdb.bitbirch, bblean),
        ("Butina", molclustdb.butina, scaffolds),
        ("Jarvis-Patrick", molclustdb.jarvis_patrick, scaffolds),
    ):
        recovery = compute_series_recovery(cluster(fingerprints), series)
        job = f"Series recovery of default {method_name}, {description}"
        row = Row(job, f"{recovery:.3f}", peer=peer, peer_value=f"{peer_recovery:.3f}")
        has_target = min_recovery is not None and method_name == "Leiden"
        yield row.add_target(f"≥ {min_recovery}", recovery >= min_recovery) if has_target else row


@register_case("leiden", Subject.ARRAYS)
def measure_leiden(context: BenchmarkContext) -> Iterator[Row]:
    """Compare Leiden on arrays with FPSim2's exact neighbours, extrapolated from a sample, and a library's Leiden."""
    compounds = context.sets["diverse_200k"]
    fingerprint_path = context.inputs.get_fingerprint_file(compounds)
    measurement = context.measure_array_function("leiden", fingerprint_path).measurement
    options = LeidenOptions.from_method(resolve_method({"method": "leiden"}, KIND_DEFAULTS["ecfp4"])[0])

    # Both searches are exact, so the library gets molclustdb's graph, and FPSim2 need not answer every query.
    source = InMemorySource(to_fingerprint_rows(np.load(fingerprint_path)))
    order = find_distinct_fingerprints(source).row_indices
    neighbour_ids, weights = find_weighted_neighbours(source, order, np.arange(len(order)), options)
    graph_path = context.make_temporary_path(".npz")
    np.savez(graph_path, neighbour_ids=neighbour_ids, weights=weights)
    python = ensure_environment(context.work_directory / "envs" / "graspologic", GRASPOLOGIC)
    communities = measure_program(python, "with_graspologic.measure_leiden", graph_path, options.resolution)

    python = ensure_peer_environment(context.work_directory)
    smiles_path = context.inputs.get_smiles_file(compounds)
    index_path = context.inputs.get_cached_file(
        compounds, "h5", lambda path: measure_program(python, "with_fpsim2.create_index_file", smiles_path, path)
    )
    arguments = QUERY_COUNT, options.neighbour_count + 1, options.min_similarity, CORE_COUNT
    search = measure_program(python, "with_fpsim2.measure_neighbour_search", index_path, smiles_path, *arguments)
    peer_seconds = search.result["seconds"] * len(order) + communities.result["seconds"]
    peer = Measurement(peer_seconds, max(search.peak_bytes, communities.peak_bytes))
    peer_name = f"{FPSIM2}, extrapolated from {QUERY_COUNT:,} queries, and {GRASPOLOGIC}"
    yield make_speedup_row(f"Leiden, {compounds}", measurement, peer_name, peer, 20)


@register_case("leiden-million", Subject.RESOURCES)
def measure_leiden_command(context: BenchmarkContext) -> Iterator[Row]:
    """Compare `cluster --method leiden` on a million compounds with exact Butina."""
    compounds = context.sets["moses_1m"]
    with context.databases.open_temporary(compounds) as database:
        options = "--library", database.library, "--method"
        measurement = database.run_command("cluster", "leiden", *options, "leiden")
        butina = database.run_command("cluster", "butina", *options, "butina", "--similarity", 0.35)
    row = make_time_ratio_row(f"`cluster --method leiden`, {compounds}", measurement, "Butina at 0.35", butina, 2)
    yield row.add_memory_target(measurement, 2000)


@register_case("leiden-stability", Subject.UPDATES)
def measure_leiden_stability(context: BenchmarkContext) -> Iterator[Row]:
    """Measure how many cluster ids survive a Leiden rebuild after slight growth."""
    compounds = context.sets["diverse_200k"]
    lines = context.inputs.get_smiles_file(compounds).read_text().splitlines(keepends=True)
    initial_count = round(compounds.count / (1 + GROWTH_FRACTION))
    labels = []
    with context.databases.open_temporary() as database, molclustdb.connect(database.url) as db:
        for batch in lines[:initial_count], lines[initial_count:]:
            path = context.make_temporary_path(".smi")
            path.write_text("".join(batch))
            db.import_files(path, library="growing")
            db.cluster("growing", method="leiden", rebuild=True)
            labels.append(database.fetch_labels("growing"))
    unchanged_fraction = float(np.mean(labels[1][: len(labels[0])] == labels[0]))
    job = f"Compounds that keep their cluster id in a Leiden rebuild after {GROWTH_FRACTION:.1%} growth, {compounds}"
    yield make_fraction_row(job, unchanged_fraction, 0.85)
