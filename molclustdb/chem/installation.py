"""Identify the installed code that computes fingerprints, without importing RDKit."""

import hashlib
from functools import cache
from importlib.util import find_spec
from pathlib import Path


@cache
def get_installation_digest() -> str:
    """Return a digest that changes when RDKit or a module of this package is reinstalled or edited."""
    rdkit_spec = find_spec("rdkit")
    directories = [Path(__file__).parent]
    if rdkit_spec and rdkit_spec.origin:
        directories.append(Path(rdkit_spec.origin).parent)
    files = sorted(path for directory in directories for path in directory.iterdir() if path.is_file())
    signatures = [(str(path), (status := path.stat()).st_size, status.st_mtime_ns) for path in files]
    return hashlib.sha256(repr(signatures).encode()).hexdigest()[:32]
