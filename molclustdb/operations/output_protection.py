"""Resolve the output file of an operation, and refuse to replace a file that compounds were imported from."""

import hashlib
from collections.abc import Sequence
from pathlib import Path

from molclustdb.db.queries.imported_files import find_imported_files, find_named_sources
from molclustdb.db.store import Store
from molclustdb.errors import ConflictError, InputError, UsageError
from molclustdb.formats.output_files import (
    OutputFile,
    format_overwrite_advice,
    resolve_output_file,
    resolve_output_file_with_extension,
)
from molclustdb.formats.output_history import is_recorded_output
from molclustdb.formats.storable_values import replace_unstorable_characters


def resolve_output(
    store: Store, out: str | Path, overwrite: bool, extensions: Sequence[str] | None = None
) -> OutputFile:
    """Return `out` as a file in an export format, or with one of `extensions`.

    Unless `overwrite` is set, raise `ConflictError` if it is read-only or was imported into a library of `store`.
    """
    if extensions is None:
        output_file = resolve_output_file(out, overwrite)
    else:
        output_file = resolve_output_file_with_extension(out, extensions, overwrite)
    path = output_file.path
    if not overwrite and path.exists() and (reason := _find_protection_reason(store, path)):
        raise ConflictError(f"{path} {reason}, and replacing it could lose data. {format_overwrite_advice()}")
    return output_file


def _find_protection_reason(store: Store, path: Path) -> str | None:
    """Return how the existing file `path` is related to an imported source, or None if it may be replaced."""
    resolved_path = replace_unstorable_characters(str(path.resolve()))
    is_own_output = is_recorded_output(path)
    with store.open_transaction(read_only=True) as session:
        files = find_imported_files(session, resolved_path, None)
    if files and not is_own_output:  # even if it has been edited since
        return f"was imported into {files[0].library}"
    if is_own_output and not files:
        return None
    digest = _compute_digest(path)
    if is_own_output:  # it is a source only if it was imported after it was written
        return next((f"was imported into {file.library}" for file in files if file.digest == digest), None)
    file_names = [replace_unstorable_characters(name) for name in (path.name, path.resolve().name)]
    with store.open_transaction(read_only=True) as session:
        files = find_imported_files(session, resolved_path, digest)
        named_sources = find_named_sources(session, file_names)
    if files:
        return f"has the content of {files[0].path}, which was imported into {files[0].library}"
    for library, last_registered_at in named_sources:
        is_newer = last_registered_at is not None and path.stat().st_mtime > last_registered_at.timestamp()
        if not (is_newer and _has_export_layout(path)):
            return f"has the name of a file that was imported into {library}"
    return None


def _compute_digest(path: Path) -> bytes | None:
    """Return the SHA-256 of the file `path`, or None if it is unreadable."""
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").digest()
    except OSError:
        return None


def _has_export_layout(path: Path) -> bool:
    """Return whether the file `path` has the id and structure columns, or the FPS type, that an export writes."""
    from molclustdb.formats.detection import open_record_source

    try:
        with open_record_source(path) as source:
            if source.fingerprint:
                return source.fingerprint.kind.startswith("fps:molclustdb-")
            return source.id_column == "compound" and (source.is_sdf or source.structure_column == "smiles")
    except (InputError, UsageError):
        return False
