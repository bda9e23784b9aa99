"""Add the records of a source without structures, such as assay results, to the compounds that have their ids."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from molclustdb.db.copy_encoding import copy_encoded_rows, encode_rows
from molclustdb.db.queries import compounds, property_loads
from molclustdb.db.queries.sources import SourceFile
from molclustdb.db.session import Session
from molclustdb.errors import InputError
from molclustdb.formats.column_selection import format_column_names
from molclustdb.formats.property_table import PropertySource
from molclustdb.formats.record_batches import extract_records, read_record_batches
from molclustdb.formats.records import RecordBatch
from molclustdb.formats.storable_values import get_id_rejection_reason
from molclustdb.operations.compounds.library_transaction import LibraryTransaction
from molclustdb.operations.compounds.record_deduplicator import CompoundRecords, RecordDeduplicator
from molclustdb.parameter_names import format_parameter
from molclustdb.text_column import TextColumn

# Results come in any order. Large blocks, sorted, visit the pages of the tables and indexes in sequence.
MAX_BLOCK_RECORDS = 1 << 18
MAX_BLOCK_BYTES = 1 << 25
MAX_DEDUPLICATED_RECORDS = 10_000  # at a time
MAX_EXAMPLE_IDS = 3
UNKNOWN_ID_REASON = "the library has no compound with this id"
MISSING_ID_REASON = "the id is missing"

# The special values of `PropertyLoader._load_numbers`.
_UNSEEN = 0
_DEDUPLICATED = -1


class PropertyLoader:
    """Load one `source` into the library of `transaction`. `files` are the regular files that it is read from.

    The records of a compound that has none from this source yet are all new, and are written in bulk. Those of any
    other compound may repeat stored ones, and go through the `RecordDeduplicator`.
    """

    def __init__(
        self, transaction: LibraryTransaction, source: PropertySource, files: Sequence[SourceFile] = ()
    ) -> None:
        self._transaction = transaction
        self._library = transaction.library
        self._source = source
        self._source_id = transaction.get_source_id(source.name, files)
        self._deduplicator = RecordDeduplicator(transaction, self._source_id)
        self._first_key = self._library.get_compound_key(1)
        # For each version of the library, the `load_number` of its records from this load.
        self._load_numbers = np.full(transaction.next_key - self._first_key, _UNSEEN, np.int32)
        self._unknown_ids: list[str] = []
        self._matched_count = 0

    def load_records(self, advance_progress: Callable[[float], None] = lambda record_count: None) -> None:
        """Write all records of the source. Call `advance_progress` with the size of each batch."""
        summary = self._transaction.summary
        for batch in _merge_into_blocks(read_record_batches(self._source)):
            summary.records += len(batch)
            self._store_batch(batch)
            advance_progress(len(batch))
        self._deduplicator.store_partial_repeats()
        summary.unchanged += self._matched_count
        summary.matched += self._matched_count

    def check_has_matches(self) -> None:
        """Raise `InputError` with examples of both kinds of id, if no record had the id of a compound."""
        if self._matched_count:
            return
        source, library_name = self._source, self._library.name
        library_ids = property_loads.fetch_example_ids(self._transaction.session, library_name, MAX_EXAMPLE_IDS)
        raise InputError(
            f"{source.name} has no structures, and none of its ids is in {library_name}, so nothing was changed. "
            f"Its column {source.id_column!r} has {format_column_names(self._unknown_ids) or 'no usable ids'}, whereas "
            f"{library_name} has {format_column_names(library_ids) or 'no compounds'}. Correct the ids, add a SMILES "
            f"column, or set {format_parameter('id_column')} to one of: {format_column_names(source.column_names)}."
        )

    def _store_batch(self, batch: RecordBatch) -> None:
        compound_ids = batch.compound_ids.to_strings()
        lookup_ids = ["" if get_id_rejection_reason(compound_id) else compound_id for compound_id in compound_ids]
        for row in batch.rejects:
            lookup_ids[row] = ""
        states = property_loads.fetch_record_states(
            self._transaction.session, self._library.library_id, self._source_id, lookup_ids
        )
        states = states[np.lexsort((states["index"], states["key"]))]
        self._matched_count += len(states)
        self._reject_rows(batch, np.delete(np.arange(len(batch)), states["index"]).tolist())

        states = states[batch.properties.lengths[states["index"]] > len(b"{}")]
        rows, keys = states["index"].astype(np.intp), states["key"].astype(np.int64)
        version_indices = keys - self._first_key
        first_load_numbers = np.where(states["has_source"], _DEDUPLICATED, states["load_number"] + 1)
        is_seen = self._load_numbers[version_indices] != _UNSEEN
        load_numbers = np.where(is_seen, self._load_numbers[version_indices], first_load_numbers).astype(np.int32)
        self._load_numbers[version_indices] = load_numbers
        is_new = load_numbers != _DEDUPLICATED
        other_rows = rows[~is_new]
        for start in range(0, len(other_rows), MAX_DEDUPLICATED_RECORDS):
            self._deduplicate_rows(batch, other_rows[start : start + MAX_DEDUPLICATED_RECORDS], compound_ids)
        if is_new.any():
            self._transaction.summary.repeats += int(is_new.sum()) - len(_remove_repeats(keys[is_new & ~is_seen]))
            self._write_new_rows(batch, rows[is_new], keys[is_new], load_numbers[is_new])

    def _reject_rows(self, batch: RecordBatch, rows: list[int]) -> None:
        rejects = []
        for record in extract_records(batch, rows) if rows else ():
            compound_id = record.compound_id
            reason = (get_id_rejection_reason(compound_id) or UNKNOWN_ID_REASON) if compound_id else MISSING_ID_REASON
            rejects.append(record._replace(structure="", rejection_reason=record.rejection_reason or reason))
            if compound_id and len(self._unknown_ids) < MAX_EXAMPLE_IDS and compound_id not in self._unknown_ids:
                self._unknown_ids.append(compound_id)
        self._transaction.reject_records(self._source.name, rejects, self._source_id)

    def _deduplicate_rows(self, batch: RecordBatch, rows: NDArray[np.intp], compound_ids: list[str]) -> None:
        row_ids = [compound_ids[row] for row in rows.tolist()]
        versions = compounds.fetch_current_versions(self._transaction.session, self._library.library_id, row_ids)
        groups = {compound_id: CompoundRecords(version, version, True) for compound_id, version in versions.items()}
        records = zip(batch.numbers[rows].tolist(), batch.properties.take_rows(rows).to_bytes(), strict=True)
        for compound_id, record in zip(row_ids, records, strict=True):
            groups[compound_id].records.append(record)
            groups[compound_id].unchanged_count += 1
        self._deduplicator.store_records(list(groups.values()))

    def _write_new_rows(
        self, batch: RecordBatch, rows: NDArray[np.intp], keys: NDArray[np.int64], load_numbers: NDArray[np.int32]
    ) -> None:
        """Store the `rows` of `batch` for the ascending `keys`. All three arrays have the same length."""
        properties = batch.properties.take_rows(rows)
        source_rows = encode_rows(
            len(rows),
            {
                "compound_key": keys,
                "source_id": np.full(len(rows), self._source_id, np.int32),
                "record": batch.numbers[rows],
                "load_number": load_numbers,
                "properties": TextColumn.join_columns(
                    [TextColumn.repeat_value(compounds.JSONB_VERSION, len(rows)), properties]
                ),
            },
        )
        objects_by_key: dict[int, list[bytes]] = {}
        for key, json_object in zip(keys.tolist(), properties.to_bytes(), strict=True):
            objects_by_key.setdefault(key, []).append(json_object[1:-1])
        # Of the values of a repeated key in one object, jsonb keeps the last.
        updates = [(key, b"{%b}" % b",".join(members)) for key, members in objects_by_key.items()]

        def write_rows(session: Session) -> None:
            property_loads.copy_inline_records(session, _remove_repeats(keys))
            copy_encoded_rows(session, "record", source_rows)
            compounds.merge_properties(session, updates)

        self._transaction.writer.submit_write(write_rows)
        self._transaction.summary.updated += len(rows)
        self._transaction.has_changes = True


def _remove_repeats(sorted_keys: NDArray[np.int64]) -> NDArray[np.int64]:
    return sorted_keys[np.diff(sorted_keys, prepend=0) > 0]


def _merge_into_blocks(batches: Iterator[RecordBatch]) -> Iterator[RecordBatch]:
    """Concatenate `batches`, without their structures, up to `MAX_BLOCK_RECORDS` or `MAX_BLOCK_BYTES` at a time."""

    def concatenate_texts(columns: list[TextColumn]) -> TextColumn:
        lengths = np.concatenate([column.lengths for column in columns])
        return TextColumn.from_lengths(lengths, np.concatenate([column.data for column in columns]))

    while True:
        parts, rejects, row_count, byte_count = [], {}, 0, 0
        for batch in batches:
            parts.append(batch)
            rejects.update({row_count + row: record for row, record in batch.rejects.items()})
            row_count += len(batch)
            byte_count += len(batch.compound_ids.data) + len(batch.properties.data)
            if row_count >= MAX_BLOCK_RECORDS or byte_count >= MAX_BLOCK_BYTES:
                break
        if not parts:
            return
        yield RecordBatch(
            np.concatenate([part.numbers for part in parts]),
            concatenate_texts([part.compound_ids for part in parts]),
            [None] * row_count,
            concatenate_texts([part.properties for part in parts]),
            rejects,
        )
