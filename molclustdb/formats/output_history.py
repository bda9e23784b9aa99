"""Record the files that this program wrote, to distinguish them from imported files with the same name or content."""

import hashlib
import os
from contextlib import suppress
from pathlib import Path

_SLOT_HEX_DIGITS = 3  # bounds the history to 4,096 entries; an evicted output is only protected more strictly


def record_output(path: Path) -> None:
    """Record the current state of the file `path` in the user's cache directory, if that is writable."""
    with suppress(OSError):
        entry_path, state = _describe_file(path)
        entry_path.parent.mkdir(parents=True, exist_ok=True)
        entry_path.write_bytes(state)


def is_recorded_output(path: Path) -> bool:
    """Return whether the file `path` is unchanged since `record_output` was called for it."""
    try:
        entry_path, state = _describe_file(path)
        return entry_path.read_bytes() == state
    except OSError:
        return False


def _describe_file(path: Path) -> tuple[Path, bytes]:
    """Return the path of the history entry for the file `path`, and the content that describes its current state."""
    from platformdirs import user_cache_path

    path_digest = hashlib.sha256(os.fsencode(path.resolve())).hexdigest()
    status = path.stat()
    entry_path = user_cache_path("molclustdb") / "outputs" / path_digest[:_SLOT_HEX_DIGITS]
    return entry_path, f"{path_digest} {status.st_ino} {status.st_size} {status.st_mtime_ns}".encode()
