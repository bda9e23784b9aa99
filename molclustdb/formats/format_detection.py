"""Detect the format of one file from its content, and create its reader. The file name is ignored."""

import re
from collections.abc import Iterator
from contextlib import ExitStack
from itertools import chain

from molclustdb.errors import InputError
from molclustdb.formats.column_selection import ColumnRequest
from molclustdb.formats.containers import list_archive_members
from molclustdb.formats.coordinate_files import detect_coordinate_format
from molclustdb.formats.delimited import split_lines_into_rows
from molclustdb.formats.fps import create_fps_source, is_fps
from molclustdb.formats.json_records import create_json_source
from molclustdb.formats.records import Record, RecordSource
from molclustdb.formats.row_readers import LineReader
from molclustdb.formats.sdf import create_sdf_source, is_sdf
from molclustdb.formats.streams import SUPPORTED_FORMATS, ZIP_SIGNATURE, InputStream
from molclustdb.formats.structure_column import NoStructureColumnError
from molclustdb.formats.table_reader import create_table_source

_WORKBOOK_SIGNATURES = (ZIP_SIGNATURE, b"\xd0\xcf\x11\xe0")  # xlsx and ods; xls
_PARQUET_SIGNATURE = b"PAR1\x15"
_UNSUPPORTED_SIGNATURES = {
    rb"%PDF": "a PDF",
    rb"\x89PNG|\xff\xd8\xff|GIF8": "an image",
    rb"VjCD0100": "a ChemDraw file",
    rb"\$RXN|\$RDFILE": "a file of reactions",
    rb"(?i:\s*<(!doctype|html|\?xml))": "a web page or XML",
    rb">.*\r?\n[A-Z]+\r?\n": "a FASTA file",
    rb"version https://git-lfs": "a Git LFS pointer",
}
_JSON_START = re.compile(r'\s*+(\[\s*+)?\{\s*+"')
_MAX_NUL_COUNT = 10  # in the first block of a text file


def open_member_stream(stream: InputStream, exit_stack: ExitStack) -> InputStream:
    """Return `stream`, a member of a container, or its only file if it is itself an archive."""
    members = list_archive_members(stream, exit_stack)
    if members is None:
        return stream
    if len(members) > 1:
        raise InputError(f"{stream.name} is a nested archive of {len(members)} files. Import it separately.")
    return members[0].open_stream(stream.name, exit_stack)


def create_stream_source(stream: InputStream, request: ColumnRequest, exit_stack: ExitStack) -> RecordSource:
    """Return the source for `stream`, which is not an archive. `exit_stack` closes the reader's temporary files."""
    name = stream.name
    if stream.first_block.startswith(_WORKBOOK_SIGNATURES):
        from molclustdb.formats.workbook_reader import create_workbook_source

        return create_workbook_source(name, stream.get_seekable_file(), request)
    if stream.first_block.startswith(_PARQUET_SIGNATURE):
        from molclustdb.formats.parquet import create_parquet_source

        return create_parquet_source(name, stream.get_seekable_file(), request)
    for signature, description in _UNSUPPORTED_SIGNATURES.items():
        if re.match(signature, stream.first_block):
            raise InputError(f"{name} is {description}, which is not a supported format. Use {SUPPORTED_FORMATS}.")
    source = _create_text_source(stream, request, exit_stack)
    source.records = chain(source.records, _append_encoding_note(stream, source.notes))
    return source


def _append_encoding_note(stream: InputStream, notes: list[str]) -> Iterator[Record]:
    """Append a note if `stream` was decoded as Windows-1252, in which almost any bytes are valid.

    This is an empty generator so that it runs after the last record, when the encoding is known.
    """
    if stream.encoding == "cp1252":
        notes.append(f"{stream.name} is not UTF-8, and was read as Windows-1252.")
    yield from ()


def _create_text_source(stream: InputStream, request: ColumnRequest, exit_stack: ExitStack) -> RecordSource:
    """Select the JSON, FPS, SDF or table reader for `stream` by its first block of text."""
    name = stream.name
    blocks = stream.read_text_blocks()
    first_block = next(blocks)
    blocks = chain([first_block], blocks)
    if first_block.count("\0") > _MAX_NUL_COUNT:
        raise InputError(f"{name} is a binary file in an unknown format. Use {SUPPORTED_FORMATS}.")
    if _JSON_START.match(first_block):
        return create_json_source(name, blocks, request)
    if is_fps(first_block):
        return create_fps_source(name, LineReader(blocks), exit_stack)
    if is_sdf(first_block):
        return create_sdf_source(name, blocks, request)
    if description := detect_coordinate_format(first_block):
        raise InputError(f"{name} is {description}, and coordinate files are not supported. Convert it to SDF.")
    try:
        rows, read_columns = split_lines_into_rows(LineReader(blocks))
        return create_table_source(name, None, rows, request, read_columns=read_columns)
    except NoStructureColumnError as error:
        if "idcode" in first_block[:5000].lower():
            raise InputError(f"{name} has only DataWarrior idcodes. In DataWarrior, save it as an SD file.") from error
        raise
