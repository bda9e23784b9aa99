"""Measure chematic's RDKit-compatible ECFP4."""

from pathlib import Path

from chematic import bulk

from programs.timing import measure_median_seconds

CHUNK_SIZE = 20_000  # its result has one byte for each bit, and is faster in chunks than in one array


def measure_fingerprints(input_path: str) -> dict[str, float]:
    smiles = [line.split()[0] for line in Path(input_path).read_text().splitlines()]

    def compute_all() -> int:
        chunks = (smiles[start : start + CHUNK_SIZE] for start in range(0, len(smiles), CHUNK_SIZE))
        return sum(len(bulk.rdkit_ecfp4(chunk, keep_invalid=True)) for chunk in chunks)

    bulk.rdkit_ecfp4(smiles[:1000])
    return {"seconds": measure_median_seconds(compute_all)[0]}
