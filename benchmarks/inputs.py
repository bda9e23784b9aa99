"""The compound sets, and the input files that are derived from them and cached in the work directory."""

import csv
import re
import sys
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from xopen import xopen

from measurement import BENCHMARK_DIRECTORY, BenchmarkError, measure_command, measure_program

SOURCE_FILE_NAMES = {"egfr": "egfr.csv", "diverse": "diverse200k.smi.gz", "moses": "moses1m.smi.gz"}
FLUORINE_PATTERN = re.compile(r"F(?![^\[]*\])")  # outside a bracket atom


class CompoundSet(NamedTuple):
    """The first `count` compounds of the source `name`, which is a key of `SOURCE_FILE_NAMES` or "enumerated"."""

    name: str
    count: int

    def __str__(self) -> str:
        return f"{self.count:,} {self.name}"


def define_compound_sets(is_quick: bool) -> dict[str, CompoundSet]:
    """Return the sets by key. With `is_quick`, they have the same keys but far fewer compounds."""
    definitions = [  # key, source, count, count with --quick
        ("egfr", "egfr", 4635, 4635),
        ("diverse_5k", "diverse", 5000, 1000),
        ("diverse_100k", "diverse", 100_000, 2000),
        ("diverse_200k", "diverse", 200_000, 4000),
        ("moses_100k", "moses", 100_000, 1000),
        ("moses_1m", "moses", 1_000_000, 10_000),
        ("enumerated_100k", "enumerated", 100_000, 1000),
        ("enumerated_1m", "enumerated", 1_000_000, 2000),
        ("enumerated_10m", "enumerated", 10_000_000, 20_000),
    ]
    return {key: CompoundSet(name, quick_count if is_quick else count) for key, name, count, quick_count in definitions}


class InputFiles:
    """Returns the paths of input files, and creates each file when it is first requested."""

    def __init__(self, data_directory: Path, work_directory: Path, sets: dict[str, CompoundSet]) -> None:
        self._data_directory = data_directory
        self._cache_directory = work_directory / "inputs"
        self._full_enumerated_set = sets["enumerated_10m"]
        self._cache_directory.mkdir(parents=True, exist_ok=True)

    def get_cached_file(self, compounds: CompoundSet, extension: str, write_file: Callable[[Path], object]) -> Path:
        """Return the file for `compounds` with `extension`. If it is missing, `write_file(path)` creates it."""
        path = self._cache_directory / f"{compounds.name}-{compounds.count}.{extension}"
        if not path.exists():
            print(f"Preparing {path.name}", file=sys.stderr)
            partial_path = path.with_name(f"partial-{path.name}")
            partial_path.unlink(missing_ok=True)
            write_file(partial_path)
            partial_path.rename(path)
        return path

    def get_data_file(self, file_name: str) -> Path:
        """Return the path of `file_name` in the data directory."""
        path = self._data_directory / file_name
        if not path.exists():
            raise BenchmarkError(f"There is no {file_name} in {self._data_directory}. Pass its directory as --data.")
        return path

    def get_smiles_file(self, compounds: CompoundSet) -> Path:
        """Return a file with a SMILES and an id on each line."""

        def write_file(path: Path) -> None:
            if compounds == self._full_enumerated_set:
                counts = "--count", compounds.count, "--each", min(50_000, compounds.count // 20)
                sources = [self.get_data_file(SOURCE_FILE_NAMES[name]) for name in ("diverse", "moses")]
                script = BENCHMARK_DIRECTORY / "enumerate_set.py"
                measure_command(sys.executable, script, *sources, *counts, "--out", path)
                return
            with path.open("w") as file:
                file.writelines(islice(self._read_source_lines(compounds.name), compounds.count))

        return self.get_cached_file(compounds, "smi", write_file)

    def get_fingerprint_file(self, compounds: CompoundSet, kind: str = "ecfp4") -> Path:
        """Return a .npy file of (count, 256) uint8 fingerprints, which RDKit computes for the structures as drawn."""

        def write_file(path: Path) -> None:
            smiles_path = self.get_smiles_file(compounds)
            measure_program(sys.executable, "with_rdkit.save_fingerprints", smiles_path, compounds.count, kind, path)

        return self.get_cached_file(compounds, f"{kind}.npy", write_file)

    def get_analogue_file(self, compounds: CompoundSet, id_prefix: str, count: int = 1000) -> Path:
        """Return a SMILES file of up to `count` members of `compounds`, each with one fluorine replaced by chlorine.

        Such close analogues resemble the new compounds that a registry receives.
        """

        def write_file(path: Path) -> None:
            with self.get_smiles_file(compounds).open() as lines:
                fluorinated = islice(filter(FLUORINE_PATTERN.search, (line.split()[0] for line in lines)), count)
                analogues = (FLUORINE_PATTERN.sub("Cl", smiles, 1) for smiles in fluorinated)
                path.write_text("".join(f"{smiles} {id_prefix}{index}\n" for index, smiles in enumerate(analogues)))

        return self.get_cached_file(compounds, f"{id_prefix}{count}.smi", write_file)

    def _read_source_lines(self, source_name: str) -> Iterator[str]:
        if source_name == "enumerated":
            path = self.get_smiles_file(self._full_enumerated_set)
        else:
            path = self.get_data_file(SOURCE_FILE_NAMES[source_name])
        with xopen(path) as lines:
            if source_name == "egfr":
                yield from (f"{row['smiles']} {row['molecule_chembl_id']}\n" for row in csv.DictReader(lines))
            else:
                yield from lines
