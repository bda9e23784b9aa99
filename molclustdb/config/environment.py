"""The environment variables that molclustdb reads. An empty variable counts as unset."""

import os
from contextlib import suppress
from pathlib import Path

from molclustdb.errors import UsageError

MAX_SEARCH_TIMEOUT_SECONDS = 1_000_000
ROOT_HOME_DIRECTORY = Path("/var/lib/molclustdb")


def get_database_url() -> str | None:
    """Return MOLCLUSTDB_URL, or None if it is unset."""
    return os.environ.get("MOLCLUSTDB_URL") or None


def is_root() -> bool:
    """Return whether this process runs as the superuser."""
    return os.name == "posix" and os.geteuid() == 0


def get_home_directory() -> Path:
    """Return the directory of the embedded server: MOLCLUSTDB_HOME, or else the platform's default."""
    if configured_directory := os.environ.get("MOLCLUSTDB_HOME"):
        return Path(configured_directory).expanduser().resolve()
    if is_root():
        # PostgreSQL refuses to run as root, and other accounts cannot access root's home directory.
        return ROOT_HOME_DIRECTORY
    from platformdirs import user_data_path

    return user_data_path("molclustdb", appauthor=False)


def get_postgres_override() -> str | None:
    """Return MOLCLUSTDB_POSTGRES, which is `packaged` or the directory that contains `initdb`, or None if unset."""
    return os.environ.get("MOLCLUSTDB_POSTGRES") or None


def is_smiles_kernel_allowed() -> bool:
    """Return False if MOLCLUSTDB_SMILES_KERNEL is "off", which leaves every structure to RDKit."""
    return os.environ.get("MOLCLUSTDB_SMILES_KERNEL", "").lower() != "off"


def get_search_timeout() -> float | None:
    """Return MOLCLUSTDB_SEARCH_TIMEOUT, the default timeout of a substructure search in seconds, or None if unset."""
    text = os.environ.get("MOLCLUSTDB_SEARCH_TIMEOUT")
    if not text:
        return None
    with suppress(ValueError):
        if 0 < float(text) <= MAX_SEARCH_TIMEOUT_SECONDS:
            return float(text)
    raise UsageError(
        f"MOLCLUSTDB_SEARCH_TIMEOUT must be a number of seconds above 0 and up to {MAX_SEARCH_TIMEOUT_SECONDS:,}, "
        f"got {text!r:.60}."
    )
