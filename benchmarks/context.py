"""The state that all cases share: input files, databases, and cached results that are slow to compute."""

import sys
import tempfile
from itertools import count
from pathlib import Path
from typing import NamedTuple

import numpy as np

from databases import Database, DatabaseFactory
from environments import ensure_peer_environment
from inputs import CompoundSet, InputFiles, define_compound_sets
from measurement import CORE_COUNT, Measurement, measure_program, use_reported_time

BITBIRCH_THRESHOLD = 0.3
BRANCHING_FACTOR = 1024


class ArrayResult(NamedTuple):
    """The measurement of a function on fingerprints, and the int64 labels or row indices that it returned."""

    measurement: Measurement
    values: np.ndarray


class BbleanResult(NamedTuple):
    fit: ArrayResult
    reclustered: ArrayResult  # its time includes the fit


class ClusteredDatabase(NamedTuple):
    """A database with a default clustering named `main`, and the measurement of the command that built it."""

    database: Database
    measurement: Measurement


class BenchmarkContext:
    """The argument of every case. With `include_slow_steps`, the case `interfaces` skips no step."""

    def __init__(
        self, data_directory: Path, work_directory: Path, url: str | None, is_quick: bool, include_slow_steps: bool
    ) -> None:
        self.work_directory = work_directory
        self.include_slow_steps = include_slow_steps
        self.sets = define_compound_sets(is_quick)
        self.substructure_set = self.sets["moses_1m"]
        self.query_step = 50 if is_quick else 1
        self.inputs = InputFiles(data_directory, work_directory, self.sets)
        self.databases = DatabaseFactory(url, self.inputs)
        self._temporary_directory = tempfile.TemporaryDirectory(prefix="temporary-", dir=work_directory)
        self._file_serials = count()
        self._bblean_results: dict[tuple[CompoundSet, str], BbleanResult] = {}
        self._bare_loops: dict[Path, Measurement] = {}
        self._clustered_databases: dict[CompoundSet, ClusteredDatabase] = {}

    def close(self) -> None:
        self.databases.close()
        self._temporary_directory.cleanup()

    def make_temporary_path(self, suffix: str = "") -> Path:
        """Return an unused path in a directory that `close` deletes."""
        return Path(self._temporary_directory.name, f"file{next(self._file_serials)}{suffix}")

    def compile_kernels(self) -> None:
        """Fill the kernel cache, so that no measurement includes compilation."""
        compounds = self.sets["diverse_5k"]
        fingerprint_path = self.inputs.get_fingerprint_file(compounds)
        measure_program(sys.executable, "with_molclustdb.compile_array_kernels", fingerprint_path)
        measure_program(sys.executable, "with_molclustdb.compile_smiles_kernels")
        with self.databases.open_temporary(compounds) as database:
            arguments = database.library, self.inputs.get_analogue_file(compounds, "new", 100)
            measure_program(sys.executable, "with_molclustdb.compile_database_kernels", *arguments, url=database.url)

    def measure_array_program(
        self, python: str | Path, function: str, fingerprint_path: Path, *arguments: object
    ) -> ArrayResult:
        """Measure `function(fingerprint_path, output_path, *arguments)` of `programs/`, and load the saved array."""
        output_path = self.make_temporary_path(".npy")
        measurement = measure_program(python, function, fingerprint_path, output_path, *arguments)
        return ArrayResult(use_reported_time(measurement), np.load(output_path))

    def measure_array_function(self, function_name: str, fingerprint_path: Path, **options: object) -> ArrayResult:
        """Measure `molclustdb.<function_name>(fingerprints, **options)` in a new process."""
        program = "with_molclustdb.measure_array_function"
        return self.measure_array_program(sys.executable, program, fingerprint_path, function_name, options)

    def measure_bare_loop(self, path: Path) -> Measurement:
        """Measure RDKit reading, parsing and fingerprinting the file `path` on all cores, once for each run."""
        if path not in self._bare_loops:
            self._bare_loops[path] = measure_program(sys.executable, "with_rdkit.run_bare_loop", path, CORE_COUNT)
        return self._bare_loops[path]

    def get_bblean_result(
        self, compounds: CompoundSet, kind: str = "ecfp4", threshold: float = BITBIRCH_THRESHOLD, round_count: int = 5
    ) -> BbleanResult:
        """Measure bblean's fit and `round_count` reclustering rounds. Results are cached by `compounds` and `kind`."""
        if (compounds, kind) not in self._bblean_results:
            python = ensure_peer_environment(self.work_directory)
            output_path = self.make_temporary_path(".npy")
            paths = self.inputs.get_fingerprint_file(compounds, kind), output_path
            measurement = measure_program(
                python, "with_bblean.measure_fit_and_recluster", *paths, threshold, BRANCHING_FACTOR, round_count
            )
            fit_labels, reclustered_labels = np.load(output_path)
            fit_measurement = Measurement(measurement.result["fit_seconds"], measurement.result["fit_peak_bytes"])
            self._bblean_results[compounds, kind] = BbleanResult(
                ArrayResult(fit_measurement, fit_labels),
                ArrayResult(use_reported_time(measurement), reclustered_labels),
            )
        return self._bblean_results[compounds, kind]

    def get_clustered_database(self, compounds: CompoundSet) -> ClusteredDatabase:
        """Return the cached database of `compounds`. The caller must not change its library or its clustering."""
        if compounds not in self._clustered_databases:
            database = self.databases.copy_template(compounds)
            measurement = database.run_command("cluster", "main", "--library", database.library)
            self._clustered_databases[compounds] = ClusteredDatabase(database, measurement)
        return self._clustered_databases[compounds]

    def pop_clustered_database(self, compounds: CompoundSet) -> ClusteredDatabase:
        """Return the database of `compounds` and remove it from the cache, so that the caller may change it."""
        self.get_clustered_database(compounds)
        return self._clustered_databases.pop(compounds)
