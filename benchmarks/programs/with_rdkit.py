"""Measure RDKit without molclustdb: its pickers, its Butina, and a minimal loop that fingerprints a file."""

import csv
from collections.abc import Callable, Iterator
from functools import cache, partial
from itertools import islice
from multiprocessing import Pool
from pathlib import Path
from typing import Any

import numpy as np
from rdkit import Chem, DataStructs, RDLogger
from rdkit.Chem import rdFingerprintGenerator

from programs.timing import measure_median_seconds, measure_on_fingerprints

CHUNK_SIZE = 1000
FINGERPRINT_BYTES = 256


def measure_maxmin(fingerprint_path: str, output_path: str, count: int) -> dict[str, float]:
    from rdkit.SimDivFilters.rdSimDivPickers import MaxMinPicker

    def pick_rows(vectors: list[Any]) -> list[int]:
        return list(MaxMinPicker().LazyBitVectorPick(vectors, len(vectors), min(count, len(vectors)), [0]))

    return measure_on_fingerprints(_load_bit_vectors(fingerprint_path), output_path, pick_rows)


def measure_leader_picker(
    fingerprint_path: str, output_path: str, distance: float, core_count: int
) -> dict[str, float]:
    from rdkit.SimDivFilters.rdSimDivPickers import LeaderPicker

    def pick_rows(vectors: list[Any]) -> list[int]:
        return list(LeaderPicker().LazyBitVectorPick(vectors, len(vectors), distance, numThreads=core_count))

    return measure_on_fingerprints(_load_bit_vectors(fingerprint_path), output_path, pick_rows)


def measure_butina(fingerprint_path: str, distance: float) -> dict[str, float]:
    from rdkit.ML.Cluster import Butina

    def cluster_vectors() -> Any:
        distances = []
        for index in range(1, len(vectors)):
            distances += DataStructs.BulkTanimotoSimilarity(vectors[index], vectors[:index], returnDistance=True)
        return Butina.ClusterData(distances, len(vectors), distance, isDistData=True)

    vectors = _load_bit_vectors(fingerprint_path)
    return {"seconds": measure_median_seconds(cluster_vectors)[0]}


def _load_bit_vectors(fingerprint_path: str) -> list[Any]:
    return [DataStructs.CreateFromBinaryText(row.tobytes()) for row in np.load(fingerprint_path)]


def save_fingerprints(input_path: str, count: int, kind: str, output_path: str) -> None:
    """Save the fingerprints of the `count` structures in `input_path`, as (count, FINGERPRINT_BYTES) uint8."""
    fingerprints = np.lib.format.open_memmap(output_path, "w+", np.uint8, (count, FINGERPRINT_BYTES))
    row_count = 0
    for block in _generate_fingerprint_blocks(Path(input_path), kind, None):
        rows = np.frombuffer(block, np.uint8).reshape(-1, FINGERPRINT_BYTES)
        fingerprints[row_count : row_count + len(rows)] = rows
        row_count += len(rows)
    if row_count != count:
        raise ValueError(f"RDKit read {row_count:,} of the {count:,} structures in {input_path}.")


def run_bare_loop(input_path: str, core_count: int) -> int:
    """Read, parse and fingerprint the structures in `input_path`, discard the results, and return their number."""
    return sum(map(len, _generate_fingerprint_blocks(Path(input_path), "ecfp4", core_count))) // FINGERPRINT_BYTES


def _generate_fingerprint_blocks(path: Path, kind: str, core_count: int | None) -> Iterator[bytes]:
    structures = _read_structures(path)
    chunks = iter(lambda: list(islice(structures, CHUNK_SIZE)), [])
    with Pool(core_count) as pool:
        yield from pool.imap(partial(_compute_fingerprints, kind, path.suffix == ".sdf"), chunks)


def _compute_fingerprints(kind: str, is_molblock: bool, structures: list[str]) -> bytes:
    molecules = map(Chem.MolFromMolBlock if is_molblock else Chem.MolFromSmiles, structures)
    get_fingerprint = _get_fingerprint_function(kind)
    return b"".join(
        DataStructs.BitVectToBinaryText(get_fingerprint(molecule)) for molecule in molecules if molecule is not None
    )


@cache
def _get_fingerprint_function(kind: str) -> Callable[[Any], Any]:
    RDLogger.DisableLog("rdApp.*")
    if kind == "rdkit5":
        return rdFingerprintGenerator.GetRDKitFPGenerator(maxPath=5, fpSize=2048).GetFingerprint
    return rdFingerprintGenerator.GetMorganGenerator(radius=2, fpSize=2048).GetFingerprint


def _read_structures(path: Path) -> Iterator[str]:
    if path.suffix == ".parquet":
        from pyarrow import parquet

        yield from parquet.read_table(path, columns=["smiles"]).column(0).to_pylist()
    elif path.suffix == ".xlsx":
        from python_calamine import CalamineWorkbook

        yield from _read_smiles_column(CalamineWorkbook.from_path(str(path)).get_sheet_by_index(0).iter_rows())
    elif path.suffix == ".sdf":
        with path.open() as file:
            remainder = ""
            while block := file.read(1 << 20):
                *records, remainder = (remainder + block).split("$$$$\n")
                yield from records
    else:
        with path.open(newline="") as lines:
            if path.suffix == ".smi":
                yield from (line.split()[0] for line in lines)
            else:
                yield from _read_smiles_column(csv.reader(lines, delimiter="\t" if path.suffix == ".tsv" else ","))


def _read_smiles_column(rows: Iterator[list[Any]]) -> Iterator[str]:
    column_index = next(rows).index("smiles")
    return (row[column_index] for row in rows)
