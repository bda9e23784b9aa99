"""Open a compound file, an archive or a directory as streams of records."""

import re
from collections.abc import Generator, Iterator
from contextlib import ExitStack, closing, contextmanager
from itertools import islice
from pathlib import Path, PurePosixPath

from molclustdb.errors import InputError, UsageError
from molclustdb.formats.column_selection import ColumnRequest
from molclustdb.formats.containers import Member, list_archive_members, list_directory_members
from molclustdb.formats.format_detection import create_stream_source, open_member_stream
from molclustdb.formats.paths import expand_home_directory, find_input_file
from molclustdb.formats.records import InputFile, Record, RecordSource
from molclustdb.formats.sdf import create_molfile_collection_source
from molclustdb.formats.streams import MAX_SAMPLE_ITEMS, CorruptFileError, open_input_stream
from molclustdb.formats.structure_column import AmbiguousStructureColumnError, is_structure

MAX_SKIPPED_MEMBERS_SHOWN = 20

_FILE_EXTENSIONS = re.compile(
    r"(?<=.)(\.(smi|smiles|cxsmi|cxsmiles|ism|can|inchi|csv|tsv|tab|txt|sdf?|mol|xls[xmb]?|ods|parquet|pq|fps|dwar"
    r"|jsonl?|ndjson))?(\.tar)?(\.(gz|bz2|xz|zst|zip|tgz))?$",
    re.IGNORECASE,
)


def derive_library_name(path: str | Path) -> str:
    """Return the file name of `path` without its format and compression extensions."""
    return _remove_extensions(_get_source_name(path))


def open_record_sources(path: str | Path, request: ColumnRequest) -> Generator[RecordSource, None, None]:
    """Yield the sources at `path`, or in stdin for "-". Each is closed when the next one is requested.

    A file is one source. In an archive or a directory, the molfiles together are one source, and each other file of
    compounds is another. An invalid record is yielded with its `rejection_reason` set. A file that cannot be read at
    all raises `InputError`.
    """
    name = _get_source_name(path)
    expanded_path = expand_home_directory(path)
    with ExitStack() as exit_stack:
        if str(path) != "-" and expanded_path.is_dir():
            yield from _open_member_sources(name, list_directory_members(expanded_path), request)
            return
        stream = open_input_stream(expanded_path, name, exit_stack)
        file_path = find_input_file(expanded_path)
        members = list_archive_members(stream, exit_stack, file_path)
        if members is not None:
            if len(members) > 1:
                yield from _open_member_sources(name, members, request)
                return
            stream = open_member_stream(members[0].open_stream(name, exit_stack), exit_stack)
        source = create_stream_source(stream, request, exit_stack)
        source.files = [InputFile.from_path(file_path)] if file_path else []
        yield source


@contextmanager
def open_record_source(
    path: str | Path, *, id_column: str | None = None, smiles_column: str | None = None
) -> Iterator[RecordSource]:
    """Open `path` as one stream of records, which concatenates those of `open_record_sources`.

    `id_column` and `smiles_column` override the automatic column selection.
    """
    with closing(open_record_sources(path, ColumnRequest(id_column, smiles_column))) as sources:
        first_source = next(sources)

        def concatenate_records(first_records: Iterator[Record]) -> Iterator[Record]:
            record_number = 0
            for record in first_records:
                record_number = record.number
                yield record
            for source in sources:
                if source.fingerprint != first_source.fingerprint:
                    raise InputError(
                        f"{source.name} and the earlier files do not have one type of fingerprint. Use them separately."
                    )
                first_source.notation_changes.append((record_number + 1, source.notation))
                offset = record_number
                for record_number, record in enumerate(source.records, offset + 1):
                    yield record._replace(number=record_number)
                first_source.notes.extend(source.notes)

        first_source.name = _get_source_name(path)
        first_source.records = concatenate_records(first_source.records)
        yield first_source


def _get_source_name(path: str | Path) -> str:
    if str(path) == "-":
        return "stdin"
    expanded_path = expand_home_directory(path)
    return expanded_path.resolve().name if expanded_path.name in ("", "..") else expanded_path.name


def _remove_extensions(file_name: str) -> str:
    return _FILE_EXTENSIONS.sub("", file_name, count=1)


@contextmanager
def _open_member_source(container_name: str, member: Member, request: ColumnRequest) -> Iterator[RecordSource]:
    with ExitStack() as exit_stack:
        stream = member.open_stream(f"{container_name}/{member.relative_path}", exit_stack)
        source = create_stream_source(open_member_stream(stream, exit_stack), request, exit_stack)
        source.files = [member.file] if member.file else []
        yield source


def _open_member_sources(container_name: str, members: list[Member], request: ColumnRequest) -> Iterator[RecordSource]:
    """Yield the sources in `members`. The first has the notes on the skipped members."""
    request = request._replace(find_known_ids=None)  # a member without structures is skipped
    molfile_members, other_members, skip_reasons = _classify_members(container_name, members, request)
    if len(skip_reasons) > MAX_SKIPPED_MEMBERS_SHOWN:
        hidden_count = len(skip_reasons) - MAX_SKIPPED_MEMBERS_SHOWN
        skip_reasons[MAX_SKIPPED_MEMBERS_SHOWN:] = [f"{hidden_count:,} more file(s) have no compounds either."]
    read_count = len(molfile_members) + len(other_members)
    if not read_count:
        raise InputError("\n  ".join([f"{container_name} contains no file of compounds.", *skip_reasons]))
    notes = [f"{container_name}: read {read_count:,} of {len(members):,} file(s)."]
    notes += [f"Skipped: {reason}" for reason in skip_reasons]

    def open_sources() -> Iterator[RecordSource]:
        if molfile_members:
            yield _create_molfile_source(container_name, molfile_members, request)
        for member in other_members:
            with _open_member_source(container_name, member, request) as source:
                yield source

    for index, source in enumerate(open_sources()):
        if index == 0:
            source.notes[:0] = notes
        yield source


def _classify_members(
    container_name: str, members: list[Member], request: ColumnRequest
) -> tuple[list[Member], list[Member], list[str]]:
    """Return the `members` with a single molfile, the others with compounds, and the reasons to skip the rest.

    Raise `InputError` for a file of compounds that cannot be read, so that a container is never imported in part.
    """
    molfile_members: list[Member] = []
    other_members: list[Member] = []
    skip_reasons = []
    for member in members:
        try:
            try:
                is_molfile = _is_single_molfile(container_name, member, ColumnRequest())
            except InputError:
                if request.smiles_column is None:
                    raise
                is_molfile = _is_single_molfile(container_name, member, request._replace(select_known_ids=None))
        except (InputError, UsageError) as error:
            has_compound_extension = _remove_extensions(member.relative_path) != member.relative_path
            if isinstance(error, AmbiguousStructureColumnError) or (
                isinstance(error, CorruptFileError) and has_compound_extension
            ):
                raise
            skip_reasons.append(re.split(r"(?<=\.) (?=[A-Z])", str(error), maxsplit=1)[0])  # without the advice
        else:
            (molfile_members if is_molfile else other_members).append(member)
    return molfile_members, other_members, skip_reasons


def _is_single_molfile(container_name: str, member: Member, request: ColumnRequest) -> bool:
    """Return whether `member` is an SD file or a molfile with one record. Raise `InputError` if it has no compounds."""
    with _open_member_source(container_name, member, request) as source:
        records = list(islice(source.records, 2 if source.is_sdf else MAX_SAMPLE_ITEMS))
    is_table = not (source.is_sdf or source.fingerprint)
    if not any(not is_table or is_structure(record.structure) for record in records):
        raise InputError(f"{source.name} has no structures.")
    return source.is_sdf and len(records) == 1


def _create_molfile_source(container_name: str, members: list[Member], request: ColumnRequest) -> RecordSource:
    """Return one source for `members`, each of which has one molfile."""
    labels = [_remove_extensions(PurePosixPath(member.relative_path).name) for member in members]
    if len(set(labels)) < len(labels):
        labels = [_remove_extensions(member.relative_path) for member in members]

    def read_molfiles() -> Iterator[tuple[str, Iterator[str]]]:
        for label, member in zip(labels, members, strict=True):
            with ExitStack() as exit_stack:
                stream = member.open_stream(f"{container_name}/{member.relative_path}", exit_stack)
                yield label, open_member_stream(stream, exit_stack).read_text_blocks()

    source = create_molfile_collection_source(container_name, read_molfiles(), request)
    source.files = [member.file for member in members if member.file]
    return source
