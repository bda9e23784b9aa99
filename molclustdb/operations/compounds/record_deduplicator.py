"""Add the records of a source to the source rows of their compounds, without storing a repeated record again."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from decimal import Decimal

import orjson

from molclustdb.db.queries import compounds, source_rows
from molclustdb.db.queries.compounds import CompoundVersion
from molclustdb.db.queries.source_rows import NewRow, StoredRow
from molclustdb.formats.records import Scalar
from molclustdb.operations.compounds.library_transaction import LibraryTransaction

FIRST_LOAD_NUMBER = 1  # of a source row that is inline in `molclust.compound`

# The set of seen compound keys is a sparse bitmap, in words of 512 bits.
_WORD_SHIFT = 9
_WORD_MASK = (1 << _WORD_SHIFT) - 1

Properties = dict[str, Scalar]


@dataclass(slots=True)
class CompoundRecords:
    """The accepted records of one compound in one batch, other than the record that added the compound."""

    stored_version: CompoundVersion | None  # the current version before the batch, or None for a new compound
    version: CompoundVersion  # the current version after the batch
    starts_with_unchanged: bool  # the outcome of its first record is `unchanged`
    records: list[tuple[int, bytes]] = field(default_factory=list)  # record number and properties as JSON
    unchanged_count: int = 0  # the records with the outcome `unchanged`


@dataclass(slots=True)
class _PartialRepeat:
    """The records of a compound that have so far repeated only a part of its latest load."""

    key: int
    matched_rows: list[StoredRow]
    properties: Properties  # the compound's properties with those of the records merged in


class RecordDeduplicator:
    """Store the records of one load of the source `source_id`, such as one import of a file.

    The nth record with the same compound and properties gets a new source row only if the source has fewer than n such
    rows. Either way its row gets the compound's highest `load_number`, and its values become the compound's. If a load
    repeats the compound's latest load exactly, nothing is written.
    """

    def __init__(self, transaction: LibraryTransaction, source_id: int) -> None:
        self._transaction = transaction
        self._source_id = source_id
        self._first_new_key = transaction.next_key
        self._seen_bitmap: defaultdict[int, int] = defaultdict(int)
        self._partial_repeats: dict[str, _PartialRepeat] = {}  # by compound id
        # The pending writes.
        self._new_rows: list[NewRow] = []
        self._load_numbers: list[tuple[int | None, int]] = []
        self._property_updates: list[tuple[int, bytes]] = []

    def store_records(self, groups: list[CompoundRecords]) -> None:
        """Write the source rows of `groups`, and update the properties and the inline row of each `version`.

        The caller inserts the versions that are new afterwards.
        """
        session = self._transaction.session
        keys = []
        key_pairs = []
        for group in groups:
            if group.stored_version is not None and group.stored_version.source_id is None:
                keys.append(group.version.key)
                if group.version is not group.stored_version:
                    key_pairs.append((group.stored_version.key, group.version.key))
        if key_pairs:
            source_rows.transfer_source_rows(session, key_pairs)
        rows_by_key = source_rows.fetch_source_rows(session, keys, self._source_id)
        for group in groups:
            if group.records and not self._skip_repeated_inline_row(group):
                version = group.version
                inline_properties = version.properties if version.source_id == self._source_id else None
                stored_rows = rows_by_key.get(version.key) or [StoredRow(None, FIRST_LOAD_NUMBER, inline_properties)]
                self._add_records(group, stored_rows)
        self._flush_writes()

    def store_partial_repeats(self) -> None:
        """Make each partial repeat the latest load of its compound. Call this after the last record."""
        for repeat in self._partial_repeats.values():
            self._load_numbers += [(row.record_id, row.load_number + 1) for row in repeat.matched_rows]
        updates = [(repeat.key, orjson.dumps(repeat.properties)) for repeat in self._partial_repeats.values()]
        self._partial_repeats.clear()
        self._flush_writes()
        if updates:
            self._transaction.summary.updated += compounds.merge_properties(self._transaction.session, updates)

    def _skip_repeated_inline_row(self, group: CompoundRecords) -> bool:
        """Return whether `group` only repeats the one source row of its compound, and if so mark that as seen.

        This is the usual case in a second import of a file. `_add_records` would take longer to write nothing.
        """
        version = group.version
        return (
            version is group.stored_version
            and version.source_id == self._source_id
            and len(group.records) == 1
            and _sort_keys(version.properties) == _sort_keys(group.records[0][1])
            and not self._mark_as_seen(version.key)
        )

    def _add_records(self, group: CompoundRecords, stored_rows: list[StoredRow]) -> None:
        """Buffer the writes for the records of `group`. `stored_rows` are the compound's source rows, oldest first."""
        version = group.version
        summary = self._transaction.summary
        was_seen = group.stored_version is None or self._mark_as_seen(group.stored_version.key)
        summary.repeats += group.unchanged_count - (group.starts_with_unchanged and not was_seen)
        latest_load_number = stored_rows[-1].load_number
        repeat = self._partial_repeats.pop(version.compound_id, None)
        load_number = latest_load_number if was_seen and repeat is None else latest_load_number + 1
        stored_properties = orjson.loads(version.properties)
        properties = repeat.properties if repeat else dict(stored_properties)
        matched_rows = repeat.matched_rows if repeat else []
        matched_ids = {row.record_id for row in matched_rows}
        unmatched_rows = _group_by_properties(
            row for row in stored_rows if row.load_number < load_number and row.record_id not in matched_ids
        )

        new_rows = []
        updated_count = 0
        for record_number, properties_json in group.records:
            record_properties = orjson.loads(properties_json)
            if unmatched_rows and (equal_rows := unmatched_rows.get(_serialise_canonically(record_properties))):
                matched_rows.append(equal_rows.pop())
            else:
                new_rows.append(NewRow(version.key, self._source_id, record_number, load_number, properties_json))
                updated_count += _changes_properties(properties, record_properties)
            properties.update(record_properties)

        if matched_rows and not new_rows and all(row.load_number == latest_load_number for row in matched_rows):
            if len(matched_rows) < sum(row.load_number == latest_load_number for row in stored_rows):
                self._partial_repeats[version.compound_id] = _PartialRepeat(version.key, matched_rows, properties)
                return
            matched_rows = []  # they are the latest load already
        has_changed = _changes_properties(stored_properties, properties)
        summary.updated += min(max(updated_count, has_changed), group.unchanged_count)
        is_inline = version.source_id is not None
        if is_inline and new_rows:
            inline_load_number = load_number if matched_rows else FIRST_LOAD_NUMBER
            self._new_rows.append(
                NewRow(version.key, version.source_id, version.record_number, inline_load_number, version.properties)
            )
            version.source_id = version.record_number = None
        else:
            self._load_numbers += [(row.record_id, load_number) for row in matched_rows]
        self._new_rows += new_rows
        if has_changed or (is_inline and new_rows):
            version.properties = orjson.dumps(properties)
            if version is group.stored_version:
                self._property_updates.append((version.key, version.properties))

    def _flush_writes(self) -> None:
        session = self._transaction.session
        if self._new_rows or self._load_numbers or self._property_updates:
            self._transaction.has_changes = True
        if self._load_numbers:
            source_rows.update_load_numbers(session, self._load_numbers)
        if self._new_rows:
            source_rows.insert_source_rows(session, self._new_rows)
        if self._property_updates:
            compounds.merge_properties(session, self._property_updates)
        self._new_rows, self._load_numbers, self._property_updates = [], [], []

    def _mark_as_seen(self, key: int) -> bool:
        """Record that this load has a record of the version `key`, and return whether it had one before."""
        if key >= self._first_new_key:
            return True
        mask = 1 << (key & _WORD_MASK)
        was_seen = bool(self._seen_bitmap[key >> _WORD_SHIFT] & mask)
        self._seen_bitmap[key >> _WORD_SHIFT] |= mask
        return was_seen


def _group_by_properties(rows: Iterable[StoredRow]) -> dict[bytes, list[StoredRow]]:
    """Group the `rows` that have properties by the canonical JSON of those."""
    rows_by_properties = defaultdict(list)
    for row in rows:
        if row.properties is not None:
            rows_by_properties[_serialise_canonically(orjson.loads(row.properties))].append(row)
    return rows_by_properties


def _changes_properties(older: Properties, newer: Properties) -> bool:
    """Return whether merging `newer` into `older` would add or change a value."""
    return _serialise_canonically({name: older.get(name) for name in newer}) != _serialise_canonically(newer)


def _sort_keys(properties_json: bytes) -> bytes:
    return orjson.dumps(orjson.loads(properties_json), option=orjson.OPT_SORT_KEYS)


def _serialise_canonically(properties: Properties) -> bytes:
    """Return JSON that ignores what jsonb changes: the key order, and large floats written as integers."""
    values = {name: _normalise_number(value) for name, value in properties.items()}
    return orjson.dumps(values, option=orjson.OPT_SORT_KEYS)


def _normalise_number(value: Scalar) -> Scalar:
    """Convert an integral float to the integer that jsonb stores for its shortest representation."""
    if type(value) is float and value.is_integer() and -(1 << 63) < value < 1 << 64:
        return int(Decimal(repr(value)))
    return value
