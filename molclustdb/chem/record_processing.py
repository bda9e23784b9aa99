"""Fingerprint streams of records. Importing this module does not import RDKit."""

import binascii
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import groupby

import numpy as np
from numpy.typing import NDArray

from molclustdb.chem.batch_fingerprints import BatchFingerprinter
from molclustdb.chem.fingerprint_batch import FingerprintBatch
from molclustdb.chem.process_pool import ProcessPool
from molclustdb.config.fingerprints import Fingerprint
from molclustdb.errors import InputError
from molclustdb.formats.record_batches import chunk_records, convert_to_batch
from molclustdb.formats.records import Notation, Record, RecordBatch, RecordSource, parse_hex_fingerprint
from molclustdb.parameter_names import format_parameter
from molclustdb.text_column import TextColumn

COMPUTE_PROBE_DIGEST_TASK = "molclustdb.chem.fingerprints:compute_probe_digest"
CANONICALISE_SMILES_TASK = "molclustdb.chem.parsing:canonicalise_smiles"

_probe_cache: dict[Fingerprint, tuple[str, str]] = {}


def probe_rdkit(fingerprint: Fingerprint) -> tuple[str, str]:
    """Return the name and version of the installed RDKit, and its probe digest for `fingerprint`."""
    if fingerprint not in _probe_cache:
        with ProcessPool(1) as pool:
            (result,), errors = pool.map_items(COMPUTE_PROBE_DIGEST_TASK, [fingerprint])
        if errors:
            raise InputError(
                f"Cannot compute {fingerprint}: {errors[0]}. "
                f"Choose another {format_parameter('fingerprint')} or {format_parameter('bits')}."
            )
        _probe_cache[fingerprint] = result
    return _probe_cache[fingerprint]


def fingerprint_record_batches(
    fingerprinter: BatchFingerprinter, batches: Iterable[RecordBatch], notation: Notation, describe: bool = False
) -> Iterator[tuple[RecordBatch, FingerprintBatch]]:
    """Yield each of `batches` with its results, in order. A record that its reader rejected keeps that reason."""
    results: Iterable[tuple[RecordBatch, FingerprintBatch]]
    if notation == "hex":
        results = ((batch, _decode_hex_fingerprints(batch, fingerprinter.fingerprint)) for batch in batches)
    else:
        results = fingerprinter.map_batches(((batch, batch.structures) for batch in batches), describe, notation)
    for batch, result in results:
        result.rejection_reasons.update((row, str(record.rejection_reason)) for row, record in batch.rejects.items())
        yield batch, result


def fingerprint_records(
    source: RecordSource, fingerprint: Fingerprint, threads: int | None = None
) -> Iterator[tuple[list[Record], NDArray[np.uint8], list[str | None]]]:
    """Yield `(records, packed, rejection_reasons)` for each chunk of `source`, in order.

    `packed` is uint8 with shape (len(records), fingerprint.byte_count). The row of a rejected record is all zeros.
    """
    advice = "Use an FPS file of that type." if fingerprint.is_imported else "Use a file of structures."
    if fingerprint.is_imported and source.fingerprint is None:
        raise InputError(f"{fingerprint.kind} cannot be computed from structures. {advice}")
    if source.fingerprint not in (None, fingerprint):
        raise InputError(
            f"{source.name} contains {source.fingerprint}, which cannot be compared with {fingerprint}. {advice}"
        )
    with BatchFingerprinter(fingerprint, threads) as fingerprinter:
        for records, result in fingerprint_record_chunks(fingerprinter, source):
            yield records, result.packed, list(map(result.rejection_reasons.get, range(len(records))))


def fingerprint_record_chunks(
    fingerprinter: BatchFingerprinter, source: RecordSource, describe: bool = False
) -> Iterator[tuple[list[Record], FingerprintBatch]]:
    """Yield the records of `source` in chunks, each with its results."""
    pending_chunks: deque[list[Record]] = deque()

    def read_batches(records: Iterable[Record]) -> Iterator[RecordBatch]:
        for chunk in chunk_records(records):
            pending_chunks.append(chunk)
            yield convert_to_batch(chunk)

    for notation, records in groupby(source.records, source.get_notation):
        for _, result in fingerprint_record_batches(fingerprinter, read_batches(records), notation, describe):
            yield pending_chunks.popleft(), result


def _decode_hex_fingerprints(records: RecordBatch, fingerprint: Fingerprint) -> FingerprintBatch:
    """Decode the fingerprints of FPS `records`: all at once if all are valid, and else one by one."""
    result = FingerprintBatch.create_empty(records.structures, fingerprint)
    texts = TextColumn.from_strings(records.structures)
    if (texts.lengths == 2 * fingerprint.byte_count).all():
        with suppress(binascii.Error):
            packed = np.frombuffer(binascii.unhexlify(texts.data.data), np.uint8).reshape(result.packed.shape)
            last_byte_bits = (fingerprint.bits - 1) % 8 + 1
            if int(packed[:, -1].max()) >> last_byte_bits == 0:
                result.packed[:] = packed
                return result
    for row, text in enumerate(texts.to_strings()):
        try:
            result.packed[row] = np.frombuffer(parse_hex_fingerprint(text, fingerprint), np.uint8)
        except InputError as error:
            result.rejection_reasons[row] = str(error)
    return result
