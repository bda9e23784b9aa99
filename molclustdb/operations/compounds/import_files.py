"""Import files of compounds into a library."""

import hashlib
import os
from collections.abc import Generator, Iterable
from contextlib import closing
from functools import partial
from itertools import chain, islice
from pathlib import Path

from molclustdb.chem.batch_fingerprints import retry_without_kernel
from molclustdb.config.fingerprints import Fingerprint
from molclustdb.db.queries.sources import SourceFile
from molclustdb.db.store import Store
from molclustdb.errors import ConflictError, InputError, UsageError
from molclustdb.formats.column_selection import ColumnRequest
from molclustdb.formats.detection import derive_library_name, open_record_sources
from molclustdb.formats.paths import expand_home_directory
from molclustdb.formats.property_table import PropertySource
from molclustdb.formats.records import InputFile, RecordSource
from molclustdb.formats.storable_values import replace_unstorable_characters
from molclustdb.formats.streams import translate_read_errors
from molclustdb.formats.structure_column import NoStructureColumnError
from molclustdb.operations.compounds.fingerprint_backfill import format_fingerprint_parameters
from molclustdb.operations.compounds.import_summary import ImportSummary, SourceColumns
from molclustdb.operations.compounds.known_ids import find_known_ids, select_known_ids
from molclustdb.operations.compounds.library_transaction import LibraryTransaction, open_library_transaction
from molclustdb.operations.compounds.pending_changes import apply_pending_changes
from molclustdb.operations.compounds.property_loader import PropertyLoader
from molclustdb.operations.compounds.record_loader import RecordLoader
from molclustdb.parameter_names import format_parameter
from molclustdb.progress import track_progress


def import_files(
    store: Store,
    paths: str | Path | Iterable[str | Path],
    *,
    library: str | None = None,
    id_column: str | None = None,
    smiles_column: str | None = None,
    replace: bool = False,
    strict: bool = False,
    fingerprint: str | None = None,
    bits: int | None = None,
    as_drawn: bool | None = None,
    threads: int | None = None,
) -> ImportSummary:
    """Import `paths`, where "-" is stdin, in one transaction, and return the outcome counts of their records.

    `library` defaults to the file name without its extensions. `id_column` and `smiles_column` override column
    detection. A known id with a different structure is rejected unless `replace` is set. With `strict`, nothing is
    imported if any record is rejected. `fingerprint`, `bits` and `as_drawn` set the default fingerprint of a new
    library. `threads` limits the number of cores. A table with ids and no structures adds properties to the known
    compounds of an existing library.
    """
    files = list(map(expand_home_directory, [paths] if isinstance(paths, str | os.PathLike) else paths))
    if not files:
        raise UsageError("Specify at least one file to import.")
    has_library_argument = library is not None
    if library is None:
        library, *other_names = dict.fromkeys(map(derive_library_name, files))
        if other_names:
            raise UsageError(
                f"The files have different names. Specify their library with {format_parameter('library')}."
            )
    for path in files[1:]:
        if str(path) != "-" and not os.access(path, os.R_OK):
            raise InputError(f"{path} is missing or unreadable. Check the path.")
    request = ColumnRequest(
        id_column,
        smiles_column,
        partial(select_known_ids, store, library),
        find_known_ids=partial(find_known_ids, store, library),
    )

    def import_all_files() -> ImportSummary:
        with closing(_open_sources(files, request)) as sources:
            # Open the first file before connecting, so that an invalid file does not create an embedded server.
            try:
                first_source = next(sources)
            except NoStructureColumnError as error:
                if has_library_argument and find_known_ids(store, library, set()) is None:
                    raise NoStructureColumnError(
                        f"{error} To add values by id instead, check {format_parameter('library')}: "
                        f"there is no library {library!r}."
                    ) from None
                raise
            return import_sources(
                store,
                first_source,
                sources,
                library=library,
                fingerprint_options=(fingerprint, bits, as_drawn),
                replace=replace,
                strict=strict,
                threads=threads,
            )

    can_read_again = all(str(path) != "-" and (path.is_file() or path.is_dir()) for path in files)
    return retry_without_kernel(import_all_files) if can_read_again else import_all_files()


def import_sources(
    store: Store,
    first_source: RecordSource,
    other_sources: Iterable[RecordSource] = (),
    *,
    library: str,
    fingerprint_options: tuple[str | None, int | None, bool | None],
    replace: bool,
    strict: bool,
    threads: int | None,
    require_valid_record: bool = True,
) -> ImportSummary:
    """Load `first_source` and `other_sources` into `library` in one transaction.

    `fingerprint_options` is `(kind, bits, as_drawn)`, with None for an omitted option. With `require_valid_record`,
    the import fails if a source has no valid structure. The other parameters are those of `import_files`.
    """
    requested_fingerprint = (first_source.fingerprint or Fingerprint()).with_options(*fingerprint_options)
    if first_source.fingerprint not in (None, requested_fingerprint):
        raise UsageError(f"{first_source.name} has its own fingerprints. Omit {format_fingerprint_parameters()}.")
    # If changes that were queued earlier were applied after this import, they could undo it.
    apply_pending_changes(store, library, sync_link=False, create=True)
    with open_library_transaction(
        store,
        library,
        create_with=requested_fingerprint,
        software=first_source.software,
        strict=strict,
        threads=threads,
    ) as transaction:
        transaction.check_not_linked()
        stored_fingerprint = transaction.library.fingerprint
        if stored_fingerprint.with_options(*fingerprint_options) != stored_fingerprint:
            raise ConflictError(
                f"{library} keeps the default fingerprint of its first import ({stored_fingerprint}). "
                f"Omit {format_fingerprint_parameters()} here, and pass them when you cluster or search."
            )
        for source in chain([first_source], other_sources):
            _import_source(transaction, source, replace, require_valid_record)
    return transaction.summary


def _import_source(
    transaction: LibraryTransaction, source: RecordSource, replace: bool, require_valid_record: bool
) -> None:
    """Load one `source`, and add its columns and notes to the transaction's summary."""
    summary = transaction.summary
    # Collect this source's rejects separately, so that the error below cites one of its own records.
    earlier_rejects = summary.first_rejects
    summary.first_rejects = []
    files = list(map(_identify_file, source.files))
    loader: PropertyLoader | RecordLoader
    if isinstance(source, PropertySource):
        loader = PropertyLoader(transaction, source, files)
    else:
        loader = RecordLoader(transaction, source, files=files, replace=replace)
    with track_progress(f"Importing {source.name}") as advance_progress:
        loader.load_records(advance_progress)
    if isinstance(loader, PropertyLoader):
        loader.check_has_matches()
    elif require_valid_record and not loader.parsed_count:
        raise InputError(
            f"No record has a usable structure, so nothing was imported. {summary.first_rejects[0]}. "
            f"Check the file, or specify the structure column with {format_parameter('smiles_column')}."
        )
    summary.first_rejects = earlier_rejects or summary.first_rejects
    summary.columns.append(SourceColumns(source.name, source.id_column, source.structure_column))
    if isinstance(source, PropertySource):
        summary.notes.append(
            f"{source.name}: no structures, so values were matched by the ids in {source.id_column!r}."
        )
    summary.notes += source.notes


def _identify_file(file: InputFile) -> SourceFile:
    """Return the resolved path of `file` and the digest of its content."""
    with translate_read_errors(str(file.path)), file.open_content() as content:
        digest = hashlib.file_digest(content, "sha256").digest()  # type: ignore[call-overload]
    return SourceFile(replace_unstorable_characters(str(file.path.resolve())), digest)


def _open_sources(files: list[Path], request: ColumnRequest) -> Generator[RecordSource, None, None]:
    """Open the sources in `files` one at a time. Raise `InputError` for one without records."""
    for path in files:
        with closing(open_record_sources(path, request)) as sources:
            for source in sources:
                first_records = list(islice(source.records, 1))
                if not first_records:
                    raise InputError(f"{source.name} has no records. Check that it is the right file.")
                source.records = chain(first_records, source.records)
                yield source
