"""Reading the query molecules of a search or an assignment as batches of fingerprints."""

import re
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from molclustdb.chem.record_processing import fingerprint_records
from molclustdb.config.fingerprints import Fingerprint
from molclustdb.db.queries.fingerprints import read_fingerprints
from molclustdb.db.queries.libraries import Library
from molclustdb.db.queries.search import fetch_compound_keys, get_recipe_origin
from molclustdb.db.session import Session
from molclustdb.db.store import Store
from molclustdb.errors import InputError, NotFoundError, UsageError
from molclustdb.formats.records import Record, RecordSource
from molclustdb.formats.storable_values import replace_unstorable_characters
from molclustdb.operations.search.library_update import LibrarySnapshot
from molclustdb.parameter_names import format_parameter
from molclustdb.progress import log_note
from molclustdb.results.formatting import format_count

# At most 300 characters and 24 digits, so at most 12 rings. RDKit cannot hang on that, so it needs no child process.
_SIMPLE_SMILES_PATTERN = re.compile(r"(?=.{1,300}$)[^\d%]*(?:\d[^\d%]*){0,24}")


class Query(NamedTuple):
    """One query molecule. `name` is its id, else its SMILES, else its record number."""

    record_number: int
    name: str
    smiles: str | None = None
    rejection_reason: str | None = None


@dataclass
class QueryBatch:
    """Queries and their `fingerprints`, of shape (len(queries), byte_count).

    The fingerprint of a rejected query is all zeros, which matches nothing.
    """

    queries: list[Query]
    fingerprints: NDArray[np.uint8]


def check_column_options(
    smiles: Any, file: str | Path | None, id_column: str | None, smiles_column: str | None
) -> None:
    """Raise `UsageError` if a column is named although the queries come from neither a file nor a collection."""
    has_columns = file is not None or not isinstance(smiles, str | None)
    if not has_columns and (id_column is not None or smiles_column is not None):
        raise UsageError(
            f"{format_parameter('id_column')} and {format_parameter('smiles_column')} have no effect without "
            f"{format_parameter('file')}. Omit them."
        )


@contextmanager
def open_query_source(
    smiles: Any, file: str | Path | None, id_column: str | None, smiles_column: str | None
) -> Iterator[RecordSource]:
    """Open `file`, or else `smiles`: one SMILES string or any object that `register` accepts."""
    if file is not None:
        from molclustdb.formats.detection import open_record_source

        with open_record_source(file, id_column=id_column, smiles_column=smiles_column) as source:
            yield source
    elif isinstance(smiles, str):
        yield RecordSource("", "smiles", iter([Record(1, None, smiles, {})]))
    else:
        from molclustdb.chem.python_source import create_python_source

        yield create_python_source(smiles, id_column, smiles_column)


def check_source_comparable(
    store: Store, source: RecordSource, target_name: str, fingerprint: Fingerprint, recipe_id: int
) -> None:
    """Raise `InputError` if `source` cannot be compared with the library or clustering `target_name`.

    This covers targets without structures, and FPS files from other software. `fingerprint_records` checks the
    fingerprint's kind and width.
    """
    if fingerprint.is_imported and source.fingerprint is None:
        raise InputError(
            f"{target_name} came from an FPS file, so a structure cannot be compared with it. Pass fingerprints of "
            f"the same type in {format_parameter('file')}, or search with {format_parameter('compound')}."
        )
    if source.fingerprint == fingerprint:
        with store.open_autocommit_session() as session:
            target_software = get_recipe_origin(session, recipe_id).software
        source_software = source.software or "unknown"
        if source_software != target_software:
            raise InputError(
                f"The software of {source.name} is {source_software}, and that of {target_name} is {target_software}, "
                "so their fingerprints cannot be compared. Compute both with the same software."
            )


def fingerprint_simple_smiles(smiles: Any, fingerprint: Fingerprint) -> QueryBatch | None:
    """Fingerprint `smiles` in this process if it is one short SMILES string with few rings, else return None."""
    if not isinstance(smiles, str) or fingerprint.is_imported or not _SIMPLE_SMILES_PATTERN.fullmatch(smiles):
        return None
    from molclustdb.chem.fingerprints import fingerprint_structure

    try:
        row = np.frombuffer(bytearray(fingerprint_structure(smiles, "smiles", fingerprint)), np.uint8)
    except InputError as error:
        raise _build_invalid_query_error(smiles, str(error)) from None
    return QueryBatch([Query(1, smiles, smiles)], row[np.newaxis])


def read_query_batches(
    source: RecordSource, fingerprint: Fingerprint, batch_size: int, threads: int | None
) -> Generator[QueryBatch, None, None]:
    """Fingerprint the records of `source` in child processes, and yield a batch whenever `batch_size` is reached.

    An invalid record becomes a rejected query. An invalid single SMILES string raises `InputError` instead.
    """
    queries: list[Query] = []
    fingerprint_blocks: list[NDArray[np.uint8]] = []
    for records, fingerprints, rejection_reasons in fingerprint_records(source, fingerprint, threads):
        queries += create_queries(source, records, rejection_reasons)
        fingerprint_blocks.append(fingerprints)
        if len(queries) >= batch_size:
            yield QueryBatch(queries, np.concatenate(fingerprint_blocks))
            queries, fingerprint_blocks = [], []
    if fingerprint_blocks:
        yield QueryBatch(queries, np.concatenate(fingerprint_blocks))


def create_queries(source: RecordSource, records: list[Record], rejection_reasons: list[str | None]) -> list[Query]:
    """Return a query for each of `records`. Raise `InputError` if `source` is a single SMILES that was rejected."""
    if not source.name and rejection_reasons[0]:
        text = records[0].structure
        raise _build_invalid_query_error(text, f"Cannot use {text[:80]!r}: {rejection_reasons[0]}.")
    queries = []
    for record, rejection_reason in zip(records, rejection_reasons, strict=True):
        smiles = record.structure if source.get_notation(record) == "smiles" else None
        name = record.compound_id or smiles or f"record {record.number}"
        queries.append(Query(record.number, name, smiles, rejection_reason))
    return queries


def _build_invalid_query_error(text: str, message: str) -> InputError:
    """Return the error `message` for the invalid SMILES `text`, with the next step if that is a SMARTS."""
    from molclustdb.chem.substructure_query import is_valid_smarts

    if is_valid_smarts(text):
        message += f" It is a valid SMARTS, which a substructure search takes as {format_parameter('smarts')}."
    return InputError(message)


def read_stored_query_batches(
    store: Store, snapshots: Sequence[LibrarySnapshot], compound_ids: str | int | Iterable[str | int], batch_size: int
) -> Generator[QueryBatch, None, None]:
    """Yield the stored compounds `compound_ids` as queries. `snapshots` must all have the same recipe."""
    if isinstance(compound_ids, str) or not isinstance(compound_ids, Iterable):
        compound_ids = [compound_ids]
    names = [replace_unstorable_characters(str(compound_id)) for compound_id in compound_ids]
    for start in range(0, len(names), batch_size):
        batch_names = names[start : start + batch_size]
        with store.open_autocommit_session() as session:
            keys = resolve_compound_ids(session, [snapshot.library for snapshot in snapshots], batch_names)
            fingerprints = read_fingerprints(session, snapshots[0].recipe_id, snapshots[0].fingerprint.byte_count, keys)
        yield QueryBatch([Query(number, name) for number, name in enumerate(batch_names, start + 1)], fingerprints)


def resolve_compound_ids(session: Session, libraries: list[Library], compound_ids: list[str]) -> NDArray[np.int64]:
    """Return the key of each of `compound_ids` in the first of `libraries` that has it."""
    keys_by_id: dict[str, int] = {}
    for library in libraries:
        library_keys = fetch_compound_keys(session, library, compound_ids)
        if shared_ids := library_keys.keys() & keys_by_id.keys():
            log_note(
                f"{library.name} also has {format_count(len(shared_ids), 'query id')}, such as "
                f"{min(shared_ids)!r:.80}. The query is the compound of the first library that has the id."
            )
        keys_by_id = library_keys | keys_by_id
    if unknown_ids := [compound_id for compound_id in compound_ids if compound_id not in keys_by_id]:
        subject = ", ".join(library.name for library in libraries) + (" has" if len(libraries) == 1 else " have")
        raise NotFoundError(f"{subject} no compound {unknown_ids[0]!r:.80}. Check the id.")
    return np.array([keys_by_id[compound_id] for compound_id in compound_ids], np.int64)


def log_source_notes(source: RecordSource) -> None:
    """Log which columns of `source` were read, and the notes of its file reader."""
    if source.structure_column and source.notation == "smiles":
        id_clause = f", ids from {source.id_column!r}" if source.id_column else ""
        log_note(f"{source.name}: structures from {source.structure_column!r}{id_clause}.")
    for message in source.notes:
        log_note(message)
