"""Classify each record of a source as added, unchanged, replaced or rejected, and write the records in batches."""

import dataclasses
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from molclustdb.chem.record_processing import CANONICALISE_SMILES_TASK
from molclustdb.db.queries import compounds
from molclustdb.db.queries.compounds import CompoundVersion
from molclustdb.db.queries.fingerprints import read_fingerprints
from molclustdb.db.queries.sources import SourceFile
from molclustdb.errors import ConflictError
from molclustdb.formats.record_batches import (
    MAX_CHUNK_RECORDS,
    chunk_records,
    convert_to_batch,
    extract_records,
    read_record_batches,
)
from molclustdb.formats.records import Record, RecordSource
from molclustdb.operations.compounds.batch_parser import ParsedBatch, parse_batches
from molclustdb.operations.compounds.fingerprint_backfill import get_or_create_recipe
from molclustdb.operations.compounds.id_filter import CompoundIdFilter
from molclustdb.operations.compounds.library_transaction import LibraryTransaction
from molclustdb.operations.compounds.record_deduplicator import CompoundRecords, RecordDeduplicator
from molclustdb.operations.compounds.version_writer import NewVersions, write_versions
from molclustdb.parameter_names import format_parameter

MAX_DEFERRED_RECORDS = 10_000

# Reject reasons are stored, so their text does not depend on the interface that is in use.
ID_CONFLICT_REASON = "the id has another structure already (--replace changes it)"
LIVE_ID_CONFLICT_REASON = "the id has another structure already (replace => true changes it)"


class _BatchRecord(NamedTuple):
    """A valid record whose id the library has, or which shares its id with another record of its batch."""

    row: int
    number: int
    compound_id: str
    smiles: str | None  # None for an FPS record
    properties: bytes  # JSON


StructureComparator = Callable[[CompoundVersion, _BatchRecord], bool]


class RecordLoader:
    """Load one `source` into the library of a `transaction`.

    With `replace`, a known id with a different structure gets a new version instead of being rejected. `is_live` is
    set for the SQL queue and links, and `files` are the regular files that the source is read from.
    """

    def __init__(
        self,
        transaction: LibraryTransaction,
        source: RecordSource,
        *,
        files: Sequence[SourceFile] = (),
        replace: bool = False,
        is_live: bool = False,
    ) -> None:
        self._transaction = transaction
        self._library = transaction.library
        self._summary = transaction.summary
        self._source = source
        self._should_replace = replace
        self._is_live = is_live
        self._source_id = transaction.get_source_id(source.name, files)
        self._id_filter = CompoundIdFilter(transaction)
        self._deduplicator = RecordDeduplicator(transaction, self._source_id)
        self._deferred_records: dict[str, Record] = {}
        self.parsed_count = 0
        self.rejected_record_numbers: set[int] = set()  # filled only if `is_live`

    def load_records(self, advance_progress: Callable[[float], None] = lambda record_count: None) -> None:
        """Parse and write all records of the source. Call `advance_progress` with the size of each batch."""
        self._check_recipe()
        fingerprinter = self._transaction.fingerprinter
        for batch in parse_batches(fingerprinter, read_record_batches(self._source), self._source.notation):
            self._summary.records += len(batch.records)
            self._summary.derived_ids += len(batch.rows_without_id)
            self.parsed_count += batch.parsed_count
            self._store_batch(batch)
            advance_progress(len(batch.records))
        self._deduplicator.store_partial_repeats()
        deferred_batches = list(map(convert_to_batch, chunk_records(self._deferred_records.values())))
        self._deferred_records.clear()
        for batch in parse_batches(fingerprinter, deferred_batches, self._source.notation):
            self._store_batch(batch, is_deferred=True)

    def _check_recipe(self) -> None:
        """Raise `ConflictError` unless the source and the library both have structures, or have the same FPS recipe."""
        library = self._library
        source = self._source
        if source.fingerprint is None:
            source_content = "structures"
            is_compatible = not library.fingerprint.is_imported
        else:
            source_content = f"{source.fingerprint}, from {source.software or 'unknown software'}"
            is_compatible = source.fingerprint == library.fingerprint and library.recipe_id == get_or_create_recipe(
                self._transaction.session, source.fingerprint, source.software
            )
        if not is_compatible:
            library_content = (
                f"another FPS recipe ({library.fingerprint})" if library.fingerprint.is_imported else "structures"
            )
            raise ConflictError(
                f"{source.name} contains {source_content}, but {library.name} contains {library_content}. "
                f"Use another {format_parameter('library')}."
            )

    def _store_batch(self, batch: ParsedBatch, is_deferred: bool = False) -> None:
        """Classify and write the records of `batch`.

        With `is_deferred`, the properties of the records are stored already, and only their structures are applied.
        """
        transaction = self._transaction
        stored_versions, needs_comparison = self._look_up_ids(batch)
        new_versions = NewVersions(transaction.next_key, batch.is_valid & ~needs_comparison)
        self._summary.added += int(np.count_nonzero(new_versions.is_unique_addition))
        groups: Iterable[CompoundRecords] = ()
        if records := _get_batch_records(batch, np.flatnonzero(needs_comparison)):
            groups = self._classify_records(batch, records, stored_versions, new_versions, is_deferred)
        if rejected_rows := sorted(batch.rejection_reasons):
            rejects = [
                record._replace(rejection_reason=batch.rejection_reasons[row])
                for row, record in zip(rejected_rows, extract_records(batch.records, rejected_rows), strict=True)
            ]
            transaction.reject_records(self._source.name, rejects, self._source_id)
            if self._is_live:
                self.rejected_record_numbers.update(record.number for record in rejects)
        if groups := list(groups):
            self._deduplicator.store_records(groups)
        write_versions(transaction, self._source_id, batch, new_versions)

    def _look_up_ids(self, batch: ParsedBatch) -> tuple[dict[str, CompoundVersion], NDArray[np.bool_]]:
        """Return the stored versions of the ids of `batch`, and a mask of the rows whose id is stored or repeated."""
        valid_rows = np.flatnonzero(batch.is_valid)
        hashes = batch.compound_ids.take_rows(valid_rows).compute_hashes()
        _, hash_indices, hash_counts = np.unique(hashes, return_inverse=True, return_counts=True)
        needs_comparison = np.zeros(len(batch.records), bool)
        needs_comparison[valid_rows] = hash_counts[hash_indices] > 1
        lookup_rows = valid_rows[self._id_filter.test_and_add(hashes)]
        if not len(lookup_rows):
            return {}, needs_comparison
        compound_ids = batch.compound_ids.take_rows(lookup_rows).to_strings()
        versions = compounds.fetch_current_versions(self._transaction.session, self._library.library_id, compound_ids)
        needs_comparison[lookup_rows] |= [compound_id in versions for compound_id in compound_ids]
        return versions, needs_comparison

    def _classify_records(
        self,
        batch: ParsedBatch,
        records: list[_BatchRecord],
        versions: dict[str, CompoundVersion],
        new_versions: NewVersions,
        is_deferred: bool,
    ) -> Iterable[CompoundRecords]:
        """Count the outcome of each of `records`, and return the accepted ones by compound.

        `versions` has the current version of each known id. It is updated, as are `new_versions` and the rejection
        reasons of `batch`.
        """
        summary = self._summary
        if batch.smiles is None:
            is_same_structure = self._create_fingerprint_comparator(batch, versions)
        else:
            is_same_structure = self._create_smiles_comparator(records, versions)
        groups: dict[str, CompoundRecords] = {}
        deferred_rows: dict[str, int] = {}
        for record in records:
            row, number, compound_id, smiles, properties = record
            if (version := versions.get(compound_id)) is None:
                summary.added += 1
                versions[compound_id] = CompoundVersion(
                    new_versions.get_next_key(row), compound_id, smiles, properties, self._source_id, number, row
                )
                new_versions.other_versions.append(versions[compound_id])
                continue
            is_unchanged = is_same_structure(version, record)
            if not (is_unchanged or self._should_replace):
                batch.rejection_reasons[row] = LIVE_ID_CONFLICT_REASON if self._is_live else ID_CONFLICT_REASON
                continue
            if (group := groups.get(compound_id)) is None:
                stored_version = version if version.batch_row is None else None
                group = groups[compound_id] = CompoundRecords(stored_version, version, is_unchanged)
            if not is_deferred:
                group.records.append((number, properties))
            if compound_id in deferred_rows or compound_id in self._deferred_records:
                # This record supersedes the deferred one.
                deferred_rows.pop(compound_id, None)
                self._deferred_records.pop(compound_id, None)
                summary.unchanged += 1
            if is_unchanged:
                summary.unchanged += 1
                group.unchanged_count += 1
            elif not (is_deferred or self._is_live) and self._should_defer(compound_id, smiles):
                deferred_rows[compound_id] = row
            else:
                summary.replaced += 1
                group.version = versions[compound_id] = dataclasses.replace(
                    version, key=new_versions.get_next_key(row), smiles=smiles, batch_row=row
                )
                new_versions.replaced_versions.append(version)
                new_versions.other_versions.append(group.version)
        if deferred_rows:
            deferred_records = extract_records(batch.records, list(deferred_rows.values()))
            self._deferred_records.update(zip(deferred_rows, deferred_records, strict=True))
        return groups.values()

    def _create_fingerprint_comparator(
        self, batch: ParsedBatch, stored_versions: dict[str, CompoundVersion]
    ) -> StructureComparator:
        """Return a test of whether a version and a record of `batch` have equal fingerprints, for an FPS library."""
        library = self._library
        keys = [version.key for version in stored_versions.values()]
        stored_packed = read_fingerprints(
            self._transaction.session, library.recipe_id, library.fingerprint.byte_count, np.array(keys, np.int64)
        )
        stored_fingerprints = dict(zip(keys, map(bytes, stored_packed), strict=True))
        packed = batch.fingerprints.packed

        def is_same_fingerprint(version: CompoundVersion, record: _BatchRecord) -> bool:
            expected = stored_fingerprints.get(version.key) or packed[version.batch_row].tobytes()
            return packed[record.row].tobytes() == expected

        return is_same_fingerprint

    def _create_smiles_comparator(
        self, records: Sequence[_BatchRecord], stored_versions: dict[str, CompoundVersion]
    ) -> StructureComparator:
        """Return a test of whether a version and one of `records` with the same id have the same structure."""
        # Canonicalisation is slow, so it is limited to the ids that occur with different SMILES text.
        first_smiles_by_id = {compound_id: version.smiles for compound_id, version in stored_versions.items()}
        differing_smiles: set[str | None] = set()
        for record in records:
            first_smiles = first_smiles_by_id.setdefault(record.compound_id, record.smiles)
            if first_smiles != record.smiles:
                differing_smiles |= {first_smiles, record.smiles}
        canonical_smiles = self._canonicalise_smiles(list(differing_smiles))

        def is_same_structure(version: CompoundVersion, record: _BatchRecord) -> bool:
            smiles = record.smiles
            return version.smiles == smiles or canonical_smiles[version.smiles] == canonical_smiles[smiles]

        return is_same_structure

    def _canonicalise_smiles(self, smiles_list: list[str | None]) -> dict[str | None, str | None]:
        """Map each of `smiles_list` to its canonical form, or to itself if RDKit fails on it."""
        starts = range(0, len(smiles_list), MAX_CHUNK_RECORDS)
        chunks = (smiles_list[start : start + MAX_CHUNK_RECORDS] for start in starts)
        pool = self._transaction.fingerprinter.process_pool
        return {
            smiles: result or smiles
            for chunk, (results, _) in pool.map_batches(CANONICALISE_SMILES_TASK, ((chunk, chunk) for chunk in chunks))
            for smiles, result in zip(chunk, results, strict=True)
        }

    def _should_defer(self, compound_id: str, smiles: str | None) -> bool:
        """Return whether a replacement restores an earlier version, and should wait until the end of the source.

        A file that lists an id with two structures lists both again when it is imported again. Deferring the first
        avoids creating two new versions each time.
        """
        return (
            len(self._deferred_records) < MAX_DEFERRED_RECORDS
            and hash((compound_id, smiles)) in self._withdrawn_version_hashes
        )

    @cached_property
    def _withdrawn_version_hashes(self) -> set[int]:
        """The hashes of `(compound_id, smiles)` for the versions withdrawn or replaced before this transaction."""
        versions = compounds.stream_withdrawn_versions(
            self._transaction.session, self._library.library_id, self._library.revision
        )
        return set(map(hash, versions))


def _get_batch_records(batch: ParsedBatch, rows: NDArray[np.intp]) -> list[_BatchRecord]:
    """Convert the `rows` of `batch` to Python objects."""
    fields = (
        rows.tolist(),
        batch.records.numbers[rows].tolist(),
        batch.compound_ids.take_rows(rows).to_strings(),
        [None] * len(rows) if batch.smiles is None else batch.smiles.take_rows(rows).to_strings(),
        batch.records.properties.take_rows(rows).to_bytes(),
    )
    return list(map(_BatchRecord._make, zip(*fields, strict=True)))
