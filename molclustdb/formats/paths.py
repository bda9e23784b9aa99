"""Interpret the paths of input and output files."""

import os
from pathlib import Path


def expand_home_directory(path: str | Path) -> Path:
    """Replace a leading `~` or `~user` in `path`. Unlike `Path.expanduser`, accept a name such as `~draft.csv`."""
    return Path(os.path.expanduser(path))  # noqa: PTH111


def find_input_file(path: Path) -> Path | None:
    """Return the regular file that `path` names or, for "-", that stdin is redirected from. Else return None."""
    if str(path) == "-":
        path = Path("/dev/stdin").resolve()
        if path.parts[1] == "dev":  # macOS does not resolve it
            return None
    return path if path.is_file() else None
