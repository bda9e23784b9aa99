"""Measure molclustdb's Python API, and compile its kernels beforehand."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import molclustdb
from programs.timing import measure_median_seconds, measure_on_fingerprints, measure_queries


def compile_array_kernels(fingerprint_path: str) -> None:
    fingerprints = np.load(fingerprint_path)
    for function in (molclustdb.bitbirch, molclustdb.butina, molclustdb.jarvis_patrick, molclustdb.sphere_exclusion):
        function(fingerprints)
    molclustdb.bitbirch(fingerprints, classic=True)
    molclustdb.leiden(fingerprints)
    molclustdb.maxmin(fingerprints, 10)


def compile_database_kernels(library: str, analogue_path: str) -> None:
    """Compile the kernels that only database operations use. `analogue_path` has compounds that `library` lacks."""
    with molclustdb.connect() as db:
        db.cluster(library)
        db.search("c1ccccc1O", library=library, top=1)
        db.assign(library, file=analogue_path)
        db.import_files(analogue_path, library=library)
        db.cluster(library)
        db.verify(library)
        db.register({f"C{index}": "CCO" for index in range(20_000)}, library="warm_up")  # for the skeleton hash


def measure_array_function(
    fingerprint_path: str, output_path: str, function_name: str, options: dict[str, Any]
) -> dict[str, float]:
    fingerprints = np.load(fingerprint_path)
    return measure_on_fingerprints(fingerprints, output_path, partial(getattr(molclustdb, function_name), **options))


def measure_search(library: str, queries: list[str], similarity: float, top: int) -> dict[str, tuple[float, int]]:
    """Return the result of `measure_queries` by search mode."""
    with molclustdb.connect() as db:
        return {
            "threshold": measure_queries(partial(db.search, library=library, similarity=similarity), queries),
            "top": measure_queries(partial(db.search, library=library, top=top), queries),
        }


def measure_exact_search(library: str, queries: list[str]) -> dict[str, float]:
    with molclustdb.connect() as db:
        seconds, hit_count = measure_queries(partial(db.search_exact, library=library), queries)
    return {"seconds": seconds, "hit_count": hit_count}


def measure_member_frame(clustering: str) -> dict[str, float]:
    """Time one read of the members of `clustering` into pandas, including the imports that it needs."""
    with molclustdb.connect() as db:
        seconds, frame = measure_median_seconds(lambda: db.members(clustering).to_pandas(), max_runs=1)
    return {"seconds": seconds, "row_count": len(frame)}


def measure_fingerprints(input_path: str) -> dict[str, float]:
    """Time one call, since a second one would find the ring systems cached. The warm-up has no ring."""
    smiles = [line.split()[0] for line in Path(input_path).read_text().splitlines()]
    compile_smiles_kernels()
    return {"seconds": measure_median_seconds(lambda: molclustdb.compute_fingerprints(smiles), max_runs=1)[0]}


def compile_smiles_kernels() -> None:
    molclustdb.compute_fingerprints(["CCO"] * 20_000 + ["[13CH4]"])
