"""List and open the files in a directory, a zip archive or a tar archive."""

import re
import zipfile
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from functools import partial
from itertools import islice
from pathlib import Path
from typing import IO, NamedTuple

from molclustdb.errors import InputError
from molclustdb.formats.records import InputFile
from molclustdb.formats.streams import ZIP_SIGNATURE, InputStream, open_input_stream, translate_read_errors

MAX_MEMBERS = 200_000

_IGNORED_MEMBER = re.compile(r"(^|/)(__MACOSX/|~\$|\.(?!\.?/))")  # macOS metadata, Office lock files and hidden files
_WORKBOOK_ZIP_MEMBERS = {"[Content_Types].xml", "mimetype"}  # of xlsx and ods
_ZIP_ENCRYPTED_FLAG = 1


class Member(NamedTuple):
    """One file of a container. `open_stream` takes the name to use in messages, and the stack that closes the file."""

    relative_path: str
    open_stream: Callable[[str, ExitStack], InputStream]
    file: InputFile | None  # None in an archive that comes from a pipe


def list_directory_members(directory: Path) -> list[Member]:
    """Return the files in `directory` and its subdirectories."""
    paths = (path for path in directory.rglob("*") if path.is_file() or (path.is_symlink() and not path.exists()))
    members = (
        Member(path.relative_to(directory).as_posix(), partial(open_input_stream, path), InputFile.from_path(path))
        for path in paths
    )
    return _select_members(str(directory), members)


def list_archive_members(stream: InputStream, exit_stack: ExitStack, path: Path | None = None) -> list[Member] | None:
    """Return the files in `stream`, which reads `path`, or None if it is no archive. `exit_stack` closes it."""
    with translate_read_errors(stream.name):
        if stream.first_block.startswith(ZIP_SIGNATURE):
            zip_file = exit_stack.enter_context(zipfile.ZipFile(stream.get_seekable_file()))
            if _WORKBOOK_ZIP_MEMBERS.intersection(zip_file.namelist()):
                return None
            if any(info.flag_bits & _ZIP_ENCRYPTED_FLAG for info in zip_file.infolist()):
                raise InputError(f"The archive {stream.name} is encrypted. Extract it, then import the directory.")
            members = [
                _create_archive_member(path, info.filename, partial(zip_file.open, info))
                for info in zip_file.infolist()
                if not info.is_dir()
            ]
        elif stream.first_block[257:263] in (b"ustar\0", b"ustar ") and b"\0" in stream.first_block[:257]:
            import tarfile

            tar_file = exit_stack.enter_context(tarfile.TarFile(fileobj=stream.get_seekable_file()))
            members = [
                _create_archive_member(path, info.name.removeprefix("./"), partial(tar_file.extractfile, info))
                for info in islice(tar_file, 2 * MAX_MEMBERS)
                if not info.isdir()
            ]
        else:
            return None
    return _select_members(stream.name, members)


def _create_archive_member(
    archive_path: Path | None, relative_path: str, open_file: Callable[[], IO[bytes] | None]
) -> Member:
    def open_content(name: str = relative_path) -> IO[bytes]:
        with translate_read_errors(name):
            file = open_file()
        if file is None:
            raise InputError(f"{name} is not a regular file.")
        return file

    def open_stream(name: str, exit_stack: ExitStack) -> InputStream:
        return InputStream(exit_stack.enter_context(open_content(name)), name, exit_stack)

    file = InputFile(Path(f"{archive_path}/{relative_path}"), open_content) if archive_path else None
    return Member(relative_path, open_stream, file)


def _select_members(container_name: str, members: Iterable[Member]) -> list[Member]:
    """Return the `members` that are not hidden, sorted so that `part2` precedes `part10`."""
    visible_members = (member for member in members if not _IGNORED_MEMBER.search(member.relative_path))
    selected_members = list(islice(visible_members, MAX_MEMBERS + 1))
    if not selected_members:
        raise InputError(f"{container_name} contains no files. Check the path.")
    if len(selected_members) > MAX_MEMBERS:
        raise InputError(f"{container_name} contains more than {MAX_MEMBERS:,} files. Import it in parts.")
    return sorted(
        selected_members, key=lambda member: re.sub("[0-9]+", lambda match: match[0].zfill(20), member.relative_path)
    )
