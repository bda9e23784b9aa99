"""Measure FPSim2's in-memory search."""

from functools import partial
from itertools import islice
from pathlib import Path

from FPSim2 import FPSim2Engine
from FPSim2.io import create_db_file
from rdkit.Chem import MolFromSmiles
from rdkit.Chem.rdFingerprintGenerator import GetMorganGenerator

from programs.timing import measure_queries


def create_index_file(smiles_path: str, output_path: str) -> None:
    with Path(smiles_path).open() as lines:
        smiles_and_ids = ([line.split()[0], line_number] for line_number, line in enumerate(lines, 1))
        create_db_file(smiles_and_ids, output_path, "smiles", "Morgan", {"radius": 2, "fpSize": 2048})


def measure_neighbour_search(
    index_path: str, smiles_path: str, query_count: int, top: int, similarity: float, core_count: int
) -> dict[str, float]:
    """Return the seconds per query to find the `top` neighbours of the first `query_count` compounds.

    Queries are independent, so the time of one worker is divided by `core_count`. Fingerprinting is not timed.
    """
    engine = FPSim2Engine(index_path)
    generator = GetMorganGenerator(radius=2, fpSize=2048)
    with Path(smiles_path).open() as lines:
        queries = [generator.GetFingerprint(MolFromSmiles(line.split()[0])) for line in islice(lines, query_count)]
    seconds, _ = measure_queries(partial(engine.top_k, k=top, threshold=similarity, n_workers=1), queries)
    return {"seconds": seconds / core_count}


def measure_search(
    index_path: str, queries: list[str], similarity: float, top: int, core_count: int
) -> dict[str, tuple[float, int]]:
    """Return the result of `measure_queries` by search mode, with 1 or `core_count` workers, whichever is faster."""
    engine = FPSim2Engine(index_path)
    search_by_mode = {
        "threshold": partial(engine.similarity, threshold=similarity),
        "top": partial(engine.top_k, k=top, threshold=0.0),
    }
    return {
        mode: min(measure_queries(partial(search, n_workers=count), queries) for count in {1, core_count})
        for mode, search in search_by_mode.items()
    }
