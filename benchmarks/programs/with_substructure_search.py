"""Measure warm substructure searches through molclustdb's Python API."""

import time
from pathlib import Path

import molclustdb


def measure_query_sets(library: str, query_sets: list[tuple[str, str]]) -> list[tuple[float, int]]:
    """Return the seconds and the hit count of each (kind, path of queries). SMARTS are counted, and SMILES listed.

    The structures are searched as drawn, as the peer searches them.
    """
    with molclustdb.connect() as db:

        def count_hits(kind: str, text: str) -> int:
            if kind == "smarts":
                return db.search_substructure(smarts=text, library=library, as_drawn=True, count=True)
            return len(db.search_substructure(text, library=library, as_drawn=True))

        count_hits("substructure", "c1ccc2ncncc2c1")
        results = []
        for kind, path in query_sets:
            start_time = time.perf_counter()
            hit_count = sum(count_hits(kind, text) for text in Path(path).read_text().split())
            results.append((time.perf_counter() - start_time, hit_count))
    return results


def compile_kernels() -> None:
    """Compile the kernels, which a search of a small library would do without."""
    from molclustdb.operations.matching.streaming import prepare_kernels

    prepare_kernels()
