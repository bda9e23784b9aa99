"""RDKit's SubstructLibrary with pattern fingerprints and trusted SMILES, its fastest documented configuration."""

import pickle
import time
from multiprocessing import Pool
from pathlib import Path

from rdkit import Chem, DataStructs
from rdkit.Chem import rdSubstructLibrary

CHUNK_SIZE = 500


def save_index(smiles_path: str, core_count: int, output_path: str) -> None:
    """Save the canonical SMILES and the pattern fingerprint of each structure in `smiles_path`."""
    with Path(smiles_path).open() as lines, Pool(core_count) as pool:
        entries = list(pool.imap(_compute_entry, (line.split()[0] for line in lines), CHUNK_SIZE))
    Path(output_path).write_bytes(pickle.dumps(entries))


def measure_query_sets(index_path: str, query_sets: list[tuple[str, str]], core_count: int) -> list[tuple[float, int]]:
    """Return the seconds and the hit count of each (kind, path of queries). SMARTS are counted, and SMILES listed."""
    molecules, patterns = rdSubstructLibrary.CachedTrustedSmilesMolHolder(), rdSubstructLibrary.PatternHolder()
    for smiles, packed in pickle.loads(Path(index_path).read_bytes()):
        molecules.AddSmiles(smiles)
        patterns.AddFingerprint(DataStructs.CreateFromBinaryText(packed))
    library = rdSubstructLibrary.SubstructLibrary(molecules, patterns)
    options = {"useChirality": False, "numThreads": core_count}

    def count_hits(kind: str, text: str) -> int:
        if kind == "smarts":
            return library.CountMatches(Chem.MolFromSmarts(text), **options)
        return len(library.GetMatches(Chem.MolFromSmiles(text), maxResults=-1, **options))

    count_hits("substructure", "c1ccc2ncncc2c1")
    results = []
    for kind, path in query_sets:
        start_time = time.perf_counter()
        hit_count = sum(count_hits(kind, text) for text in Path(path).read_text().split())
        results.append((time.perf_counter() - start_time, hit_count))
    return results


def _compute_entry(smiles: str) -> tuple[str, bytes]:
    molecule = Chem.MolFromSmiles(smiles)
    return Chem.MolToSmiles(molecule), DataStructs.BitVectToBinaryText(Chem.PatternFingerprint(molecule))
