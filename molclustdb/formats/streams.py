"""Decompress and decode an input file, and split its text into lines or records of bounded size."""

import codecs
import io
import re
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from itertools import chain
from pathlib import Path
from typing import IO, TypeVar

from xopen import xopen

from molclustdb.errors import InputError, MolclustError

MAX_RECORD_CHARS = 1_000_000
RECORD_TOO_LONG_REASON = f"the record is longer than the limit of {MAX_RECORD_CHARS:,} characters"
MAX_SAMPLE_ITEMS = 200
MAX_SAMPLE_CHARS = 4 * MAX_RECORD_CHARS
BLOCK_BYTES = 1 << 18
SUPPORTED_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")
SUPPORTED_FORMATS = "SMILES, CSV, TSV, SDF, xlsx, Parquet, JSON lines or FPS"
ZIP_SIGNATURE = b"PK\x03\x04"

_NEWLINE = re.compile("\n")
_TRUNCATED_TAIL_CHARS = 1000

Item = TypeVar("Item")


class CorruptFileError(InputError):
    """A decompressor or a file format library cannot read the file."""


@contextmanager
def translate_read_errors(source_name: str) -> Iterator[None]:
    """Convert any error of a decompressor or file format library to a `CorruptFileError` that names `source_name`."""
    try:
        yield
    except (MolclustError, KeyboardInterrupt, SystemExit, GeneratorExit, MemoryError):
        raise
    except BaseException as error:  # a Rust panic does not derive from Exception
        cause = " ".join(str(error).split()).rstrip(".")[:200] or type(error).__name__
        raise CorruptFileError(
            f"{source_name} is truncated or corrupt ({cause}). Download or save it again."
        ) from error


class InputStream:
    """The decompressed content of a file."""

    def __init__(self, file: IO[bytes], name: str, exit_stack: ExitStack, is_seekable: bool = False) -> None:
        """`name` is used in messages, and `exit_stack` closes the files. `is_seekable` says that seeking is cheap."""
        self.name = name
        self.encoding = "ascii"  # of the text that has been decoded so far
        self._exit_stack = exit_stack
        with translate_read_errors(name):
            self._file: IO[bytes] = exit_stack.enter_context(xopen(file, "rb", threads=0))
        self._is_seekable = is_seekable and self._file is file
        self.first_block = self._read_block()

    def _read_block(self) -> bytes:
        with translate_read_errors(self.name):
            return self._file.read(BLOCK_BYTES)

    def get_seekable_file(self) -> IO[bytes]:
        """Return the content as a seekable file at offset 0. Copy a pipe or compressed data to a temporary file."""
        if not self._is_seekable:
            temporary_file = self._exit_stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
            temporary_file.write(self.first_block)
            with translate_read_errors(self.name):
                shutil.copyfileobj(self._file, temporary_file)
            self._file = temporary_file
            self._is_seekable = True
        self._file.seek(0)
        return self._file

    def read_text_blocks(self) -> Iterator[str]:
        """Yield the content as blocks of text in which every line, including the last, ends in a line feed."""
        newline_decoder = io.IncrementalNewlineDecoder(None, translate=True)
        decoder = codecs.getincrementaldecoder(self.encoding)()
        try:
            for block in chain([self.first_block], iter(self._read_block, b"")):
                # ASCII does not determine the encoding, and the first other character may follow a million rows.
                if self.encoding == "ascii" and (not block.isascii() or b"\0" in block):
                    with translate_read_errors(self.name):
                        block += self._file.read(4)  # completes that character if the block ends inside it
                    self.encoding = _detect_encoding(block)
                    decoder = codecs.getincrementaldecoder(self.encoding)()
                yield newline_decoder.decode(decoder.decode(block))
            yield newline_decoder.decode(decoder.decode(b"", final=True), final=True) + "\n"
        except UnicodeError as error:
            raise InputError(
                f"{self.name} is not text in UTF-8, UTF-16 or Windows-1252, mixes encodings, or is truncated. "
                f"Save it as {SUPPORTED_FORMATS}, with text in UTF-8."
            ) from error


def open_input_stream(path: Path, name: str, exit_stack: ExitStack) -> InputStream:
    """Open `path`, or stdin for "-". `name` is used in messages, and `exit_stack` closes the files."""
    try:
        raw_file = sys.stdin.buffer if str(path) == "-" else exit_stack.enter_context(path.open("rb"))
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot read {path}: {getattr(error, 'strerror', error)}. Check the path.") from error
    with translate_read_errors(name):
        # Hide the file name from xopen: browsers decompress a download but keep its `.gz` extension.
        unnamed_file = exit_stack.enter_context(open(raw_file.fileno(), "rb", closefd=False))  # noqa: SIM115
    return InputStream(unnamed_file, name, exit_stack, unnamed_file.seekable())


def _detect_encoding(sample: bytes) -> str:
    """Return the name of the supported encoding that fits `sample` best. The default is UTF-8."""
    import chardet  # an ASCII file does not need it

    result = chardet.detect(sample, max_bytes=len(sample), include_encodings=SUPPORTED_ENCODINGS, compat_names=False)
    return result["encoding"] or "utf-8"


def split_text(blocks: Iterator[str], separator: re.Pattern[str] = _NEWLINE) -> Iterator[str]:
    """Yield the segments of the text in `blocks` between matches of `separator`.

    To bound memory, the middle of a segment longer than `MAX_RECORD_CHARS` is removed. The segment still exceeds
    that limit, so that the caller can reject it.
    """
    remainder = ""
    for block in blocks:
        *segments, remainder = separator.split(remainder + block)
        yield from segments
        remainder = truncate_segment(remainder)
    if remainder.strip():
        yield remainder


def truncate_segment(text: str) -> str:
    """Remove the middle of `text` if it is too long for a record. The result still exceeds `MAX_RECORD_CHARS`."""
    is_long = len(text) > MAX_RECORD_CHARS + _TRUNCATED_TAIL_CHARS
    return text[:MAX_RECORD_CHARS] + text[-_TRUNCATED_TAIL_CHARS:] if is_long else text


def take_sample(
    items: Iterator[Item], get_size: Callable[[Item], int], is_uncounted: Callable[[Item], bool] = lambda _: False
) -> list[Item]:
    """Consume and return the first `items`, from which a reader detects the layout of a file.

    The sample ends after `MAX_SAMPLE_ITEMS` items, or `MAX_SAMPLE_CHARS` characters as measured by `get_size`.
    An item for which `is_uncounted` is true, such as a comment line, counts only towards the character limit.
    """
    sample = []
    item_count = character_count = 0
    for item in items:
        sample.append(item)
        if not is_uncounted(item):
            item_count += 1
        character_count += 100 + get_size(item)  # the constant bounds the number of empty items
        if item_count == MAX_SAMPLE_ITEMS or character_count > MAX_SAMPLE_CHARS:
            break
    return sample
