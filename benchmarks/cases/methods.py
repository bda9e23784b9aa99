"""The functions on arrays and the similarity search, each compared with a peer that does the same job."""

import sys
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import numpy as np

from case_registry import Subject, register_case
from context import BITBIRCH_THRESHOLD, BRANCHING_FACTOR, BenchmarkContext
from environments import BBLEAN, CHALCEDON, FPSIM2, ensure_chalcedon_environment, ensure_peer_environment
from measurement import CORE_COUNT, Measurement, measure_program
from quality import is_same_partition
from results import Row, make_speedup_row

# The same threshold, for Butina and sphere exclusion. The peers take a distance.
SIMILARITY = 0.35
DISTANCE = 0.65
PICK_COUNT = 5000
SEARCH_SIMILARITY = 0.65
SEARCH_TOP = 10
QUERY_COUNT = 100


@register_case("classic", Subject.ARRAYS)
def measure_classic_bitbirch(context: BenchmarkContext) -> Iterator[Row]:
    """Compare classic BitBIRCH on arrays with bblean."""
    for set_key, kind, threshold, min_speedup in (
        ("diverse_200k", "ecfp4", BITBIRCH_THRESHOLD, 5),
        ("moses_1m", "ecfp4", BITBIRCH_THRESHOLD, 8),
        ("diverse_100k", "rdkit5", 0.55, 3),
    ):
        compounds = context.sets[set_key]
        fingerprint_path = context.inputs.get_fingerprint_file(compounds, kind)
        result = context.measure_array_function(
            "bitbirch", fingerprint_path, similarity=threshold, classic=True, branching_factor=BRANCHING_FACTOR
        )
        # Other cases reuse the reclustering rounds of the cached ecfp4 results.
        peer = context.get_bblean_result(compounds, kind, threshold, round_count=5 if kind == "ecfp4" else 0).fit
        job = f"Classic BitBIRCH at {threshold}, {compounds}, {kind}"
        row = make_speedup_row(job, result.measurement, BBLEAN, peer.measurement, min_speedup)
        yield row.add_target("same partition", is_same_partition(result.values, peer.values))


@register_case("butina", Subject.ARRAYS)
def measure_butina(context: BenchmarkContext) -> Iterator[Row]:
    """Compare Butina on arrays with Chalcedon."""
    compounds = context.sets["diverse_100k"]
    fingerprint_path = context.inputs.get_fingerprint_file(compounds)
    measurement = context.measure_array_function("butina", fingerprint_path, similarity=SIMILARITY).measurement
    python = ensure_chalcedon_environment(context.work_directory)
    peer = context.measure_array_program(python, "with_chalcedon.measure_butina", fingerprint_path, DISTANCE)
    row = make_speedup_row(f"Butina at {SIMILARITY}, {compounds}", measurement, CHALCEDON, peer.measurement, 40)
    yield row.add_target("a quarter of the memory", measurement.peak_bytes <= peer.measurement.peak_bytes / 4)


@register_case("picking", Subject.ARRAYS)
def measure_picking(context: BenchmarkContext) -> Iterator[Row]:
    """Compare MaxMin and sphere exclusion on arrays with RDKit."""
    compounds = context.sets["diverse_200k"]
    fingerprint_path = context.inputs.get_fingerprint_file(compounds)
    pick_count = min(PICK_COUNT, compounds.count // 4)
    result = context.measure_array_function("maxmin", fingerprint_path, count=pick_count, first=[0])
    peer = context.measure_array_program(sys.executable, "with_rdkit.measure_maxmin", fingerprint_path, pick_count)
    job = f"MaxMin, {pick_count:,} of {compounds}"
    yield make_speedup_row(job, result.measurement, "RDKit MaxMinPicker", peer.measurement, 5)

    compounds = context.sets["diverse_100k"]
    fingerprint_path = context.inputs.get_fingerprint_file(compounds)
    result = context.measure_array_function("sphere_exclusion", fingerprint_path, similarity=SIMILARITY)
    peer = context.measure_array_program(
        sys.executable, "with_rdkit.measure_leader_picker", fingerprint_path, DISTANCE, CORE_COUNT
    )
    job = f"Sphere exclusion at {SIMILARITY}, {compounds}"
    row = make_speedup_row(job, result.measurement, "RDKit LeaderPicker", peer.measurement, 10)
    yield row.add_target("same picks", np.array_equal(result.values, peer.values))


@register_case("search", Subject.SEARCH)
def measure_search(context: BenchmarkContext) -> Iterator[Row]:
    """Compare `db.search` on a cached index with FPSim2."""
    compounds = context.sets["moses_1m"]
    with context.inputs.get_smiles_file(compounds).open() as lines:
        arguments = [line.split()[0] for line in islice(lines, QUERY_COUNT)], SEARCH_SIMILARITY, SEARCH_TOP
    database = context.get_clustered_database(compounds).database
    process = measure_program(
        sys.executable, "with_molclustdb.measure_search", database.library, *arguments, url=database.url
    )
    python = ensure_peer_environment(context.work_directory)
    peer = measure_program(python, "with_fpsim2.measure_search", get_fpsim2_file(context), *arguments, CORE_COUNT)
    for mode, label in (("threshold", f"at {SEARCH_SIMILARITY}"), ("top", f"for the top {SEARCH_TOP}")):
        seconds, hit_count = process.result[mode]
        peer_seconds, peer_hit_count = peer.result[mode]
        job = f"`db.search` {label} with a cached index, {compounds}"
        row = make_speedup_row(
            job, Measurement(seconds, process.peak_bytes), FPSIM2, Measurement(peer_seconds, peer.peak_bytes), 4
        )
        yield row.add_target("as many hits", hit_count >= peer_hit_count)


def get_fpsim2_file(context: BenchmarkContext) -> Path:
    """Return FPSim2's fingerprint file for the case `search`."""
    compounds = context.sets["moses_1m"]
    python = ensure_peer_environment(context.work_directory)
    smiles_path = context.inputs.get_smiles_file(compounds)
    return context.inputs.get_cached_file(
        compounds, "h5", lambda path: measure_program(python, "with_fpsim2.create_index_file", smiles_path, path)
    )
