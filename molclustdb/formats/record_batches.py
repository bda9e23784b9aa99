"""Read a source of records as batches of columns."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from molclustdb.formats.records import Record, RecordBatch, RecordSource
from molclustdb.formats.storable_values import encode_properties
from molclustdb.text_column import TextColumn

MAX_CHUNK_RECORDS = 1_000
MAX_CHUNK_CHARS = 1 << 21
# So many records and properties are read row by row in less time than it takes to import pyarrow.
MIN_VALUES_FOR_COLUMNAR_READER = 12_000


def convert_to_batch(records: Sequence[Record]) -> RecordBatch:
    return RecordBatch(
        np.array([record.number for record in records], np.int64),
        TextColumn.from_strings([record.compound_id for record in records]),
        [None if record.rejection_reason else record.structure for record in records],
        TextColumn.from_bytes([encode_properties(record.properties) for record in records]),
        {row: record for row, record in enumerate(records) if record.rejection_reason},
    )


def extract_records(batch: RecordBatch, rows: Sequence[int]) -> list[Record]:
    """Return the records at the indices `rows` of `batch`. Their properties may be omitted."""
    indices = np.array(rows, np.intp)
    if isinstance(batch.structures, list):
        structures = [batch.structures[row] or "" for row in rows]
    else:
        structures = TextColumn.from_strings(batch.structures).take_rows(indices).to_strings()
    fields = zip(rows, batch.numbers[indices].tolist(), batch.compound_ids.take_rows(indices).to_strings(), strict=True)
    return [
        batch.rejects.get(row) or Record(number, compound_id or None, structure, {})
        for (row, number, compound_id), structure in zip(fields, structures, strict=True)
    ]


def read_record_batches(source: RecordSource) -> Iterator[RecordBatch]:
    """Yield all records of `source`: from its columnar reader where that accepts the input, and else row by row."""
    value_count = 0
    for chunk in chunk_records(source.records):
        yield convert_to_batch(chunk)
        value_count += len(chunk) + sum(len(record.properties) for record in chunk)
        if source.read_batch is not None and value_count >= MIN_VALUES_FOR_COLUMNAR_READER:
            yield from filter(len, iter(source.read_batch, None))


def chunk_records(records: Iterable[Record]) -> Iterator[list[Record]]:
    """Group `records` into lists that end at `MAX_CHUNK_RECORDS` records or `MAX_CHUNK_CHARS` of structure text."""
    chunk = []
    char_count = 0
    for record in records:
        chunk.append(record)
        char_count += len(record.structure)
        if len(chunk) == MAX_CHUNK_RECORDS or char_count > MAX_CHUNK_CHARS:
            yield chunk
            chunk = []
            char_count = 0
    if chunk:
        yield chunk
