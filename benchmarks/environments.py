"""Install the peers, once, into virtual environments in the work directory, separately from molclustdb."""

import shutil
import sys
from importlib.metadata import version
from pathlib import Path

from measurement import BenchmarkError, measure_command

BBLEAN = "bblean 0.14.0"
FPSIM2 = "FPSim2 0.7.4"
CHALCEDON = "Chalcedon 0.0.2"


def ensure_peer_environment(work_directory: Path) -> Path:
    """Return the Python executable that has bblean, FPSim2 and the same RDKit release as this environment."""
    return ensure_environment(work_directory / "envs" / "peers", BBLEAN, FPSIM2, f"rdkit {version('rdkit')}")


def ensure_chalcedon_environment(work_directory: Path) -> Path:
    """Return the Python executable that has Chalcedon, which requires Python 3.14."""
    directory = work_directory / "envs" / "chalcedon"
    if python := shutil.which("python3.14"):
        return ensure_environment(directory, CHALCEDON, create_command=[python, "-m", "venv", directory])
    if not (directory.exists() or shutil.which("micromamba")):
        raise BenchmarkError("Chalcedon requires Python 3.14. Put python3.14 or micromamba on the PATH.")
    create_command = ["micromamba", "create", "-y", "-p", directory, "-c", "conda-forge", "python=3.14", "pip"]
    return ensure_environment(directory, CHALCEDON, create_command=create_command)


def ensure_environment(directory: Path, *releases: str, create_command: list[object] | None = None) -> Path:
    """Install `releases`, each given as "NAME VERSION", into `directory` if necessary. Return its Python executable.

    `create_command` creates the environment. The default is this Python's `venv` module.
    """
    python = directory / "bin" / "python"
    stamp_path = directory / "installed"
    expected_stamp = ", ".join(releases)
    if not (stamp_path.exists() and stamp_path.read_text() == expected_stamp):
        print(f"Installing {expected_stamp}", file=sys.stderr)
        if not python.exists():
            measure_command(*create_command or [sys.executable, "-m", "venv", directory])
        measure_command(python, "-m", "pip", "install", *(release.replace(" ", "==") for release in releases))
        stamp_path.write_text(expected_stamp)
    return python
