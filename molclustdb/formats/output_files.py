"""Determine the format of an output file from its name, write it atomically, and encode CSV rows."""

import csv
import io
import os
import secrets
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, NamedTuple

from xopen import xopen

from molclustdb.errors import ConflictError, ResourceError, UsageError
from molclustdb.formats.output_history import record_output
from molclustdb.formats.paths import expand_home_directory
from molclustdb.formats.values import TextEscaper, create_text_escaper
from molclustdb.parameter_names import format_parameter

_FORMATS_BY_EXTENSION = {
    "csv": "csv",
    "tsv": "tsv",
    "tab": "tsv",
    "txt": "tsv",
    "smi": "smi",
    "smiles": "smi",
    "cxsmiles": "smi",
    "sdf": "sdf",
    "sd": "sdf",
    "xlsx": "xlsx",
    "parquet": "parquet",
    "pq": "parquet",
    "fps": "fps",
}
_COMPRESSION_EXTENSIONS = ("gz", "bz2", "xz", "zst")


class TextEscapers(NamedTuple):
    """The escapers for the two kinds of text in an output file."""

    labels: TextEscaper  # for ids and column names, which are always read back as text
    properties: TextEscaper


class OutputFile(NamedTuple):
    """The path, format and compression of a file to write."""

    path: Path
    format: str
    compression: Any  # an extension that xopen accepts as its `format`, or None

    @property
    def separator(self) -> str:
        """The cell separator, for a format that is written as delimited text."""
        return "\t" if self.format in ("tsv", "smi") else ","

    @property
    def text_escapers(self) -> TextEscapers:
        """The escapers for this format. Formulas are escaped only in CSV and TSV, where a spreadsheet runs them."""
        escape_formulas = self.format in ("csv", "tsv")
        return TextEscapers(
            labels=create_text_escaper(escape_formulas=escape_formulas, escape_literals=False),
            properties=create_text_escaper(escape_formulas=escape_formulas, escape_literals=True),
        )


def resolve_output_file(out: str | Path, overwrite: bool) -> OutputFile:
    """Derive the format and compression from the extensions of `out`. Raise `UsageError` if they are unsupported."""
    path = expand_home_directory(out)
    extensions = path.name.lower().split(".")[1:]
    compression = extensions.pop() if extensions and extensions[-1] in _COMPRESSION_EXTENSIONS else None
    if not extensions or extensions[-1] not in _FORMATS_BY_EXTENSION:
        raise UsageError(
            f"Cannot determine the format of {str(out)!r}. "
            "Use the extension .csv, .tsv, .sdf, .smi, .xlsx, .parquet or .fps."
        )
    file_format = _FORMATS_BY_EXTENSION[extensions[-1]]
    if compression and file_format in ("xlsx", "parquet"):
        raise UsageError(f"{file_format} files are already compressed. Remove the extension .{compression}.")
    _check_is_replaceable(path, overwrite)
    return OutputFile(path, file_format, compression)


def resolve_output_file_with_extension(out: str | Path, extensions: Sequence[str], overwrite: bool) -> OutputFile:
    """Return `out` as an uncompressed file. Raise `UsageError` unless it has one of `extensions` and a directory."""
    path = expand_home_directory(out)
    extension = path.suffix.lower().removeprefix(".")
    if extension not in extensions:
        choices = " or ".join(f".{choice}" for choice in extensions)
        raise UsageError(f"Cannot write {str(out)!r}. End its name in {choices}.")
    _check_is_replaceable(path, overwrite)
    check_output_directory(path)
    return OutputFile(path, extension, None)


def check_output_directory(path: Path) -> None:
    """Raise `UsageError` unless the directory of the output file `path` exists."""
    if not path.parent.is_dir():
        raise UsageError(f"There is no directory {path.parent}. Create it, or choose another path.")


def _check_is_replaceable(path: Path, overwrite: bool) -> None:
    """Raise `UsageError` if `path` is a directory, a device or a pipe, and `ConflictError` if it is read-only."""
    if path.exists() and not path.is_file():
        raise UsageError(f"{path} is not a regular file. Set {format_parameter('out')} to another path.")
    # Renaming over a file ignores its permissions, and `os.access` ignores them for the superuser.
    if not overwrite and path.exists() and not (path.stat().st_mode & 0o222 and os.access(path, os.W_OK)):
        raise ConflictError(f"{path} is read-only. {format_overwrite_advice()}")


def format_overwrite_advice() -> str:
    """Return the next step for a user whose output file is protected."""
    return f"Choose another path, or replace it with {format_parameter('overwrite', True)}."


@contextmanager
def write_atomically(output_file: OutputFile) -> Iterator[IO[bytes]]:
    """Yield a temporary binary file, which replaces `output_file.path` only if the block raises no exception."""
    path = output_file.path.resolve()
    temporary_path = path.with_name(f".molclustdb-{secrets.token_hex(8)}.part")
    try:
        with temporary_path.open("xb") as raw_file:
            try:
                if path.exists():
                    temporary_path.chmod(path.stat().st_mode)
                if output_file.compression:
                    with xopen(raw_file, "wb", format=output_file.compression, threads=0) as compressed_file:
                        yield compressed_file
                else:
                    yield raw_file
                raw_file.flush()
                os.fsync(raw_file.fileno())
                raw_file.close()
                temporary_path.replace(path)
                record_output(path)
            finally:
                temporary_path.unlink(missing_ok=True)
    except OSError as error:
        cause = error.strerror or error
        raise ResourceError(
            f"Cannot write {output_file.path}: {cause}. Check the directory and its free space."
        ) from error


def format_output_value(value: Any) -> str:
    """Return `value` as text, as PostgreSQL's COPY writes it: "" for None, and booleans in lower case."""
    if value is None:
        return ""
    return str(value).lower() if isinstance(value, bool) else str(value)


def encode_csv_rows(rows: Iterable[Sequence[Any]], separator: str) -> bytes:
    """Encode `rows` as UTF-8 CSV lines with `separator` between the cells."""
    buffer = io.StringIO()
    writer = csv.writer(buffer, delimiter=separator, lineterminator="\n")
    writer.writerows(map(format_output_value, row) for row in rows)
    return buffer.getvalue().encode()
