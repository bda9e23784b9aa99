"""Fingerprint and validate batches of records, and derive their missing ids. This needs no database."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from molclustdb.chem.batch_fingerprints import BatchFingerprinter
from molclustdb.chem.fingerprint_batch import FingerprintBatch
from molclustdb.chem.record_processing import CANONICALISE_SMILES_TASK, fingerprint_record_batches
from molclustdb.formats.records import Notation, RecordBatch
from molclustdb.formats.storable_values import MAX_ID_CHARS, derive_compound_id, get_id_rejection_reason
from molclustdb.text_column import TextColumn

_SURROGATE_LEAD_BYTE = 0xED  # in UTF-8, where it also starts some valid characters


@dataclass
class ParsedBatch:
    """A batch of n records, with their fingerprints and all other values that are stored for a new compound."""

    records: RecordBatch
    fingerprints: FingerprintBatch
    compound_ids: TextColumn  # from the source, or derived
    smiles: TextColumn | None  # None for FPS records
    rejection_reasons: dict[int, str]  # by row
    is_valid: NDArray[np.bool_]  # (n,), false for the rows in `rejection_reasons`
    parsed_count: int  # the records with a usable structure, including those with an invalid id
    rows_without_id: NDArray[np.intp]  # of the valid records


def parse_batches(
    fingerprinter: BatchFingerprinter, batches: Iterable[RecordBatch], notation: Notation
) -> Iterator[ParsedBatch]:
    """Yield the results for `batches` in order, while the next few are processed on all cores."""
    results = fingerprint_record_batches(fingerprinter, batches, notation, describe=True)
    if notation == "hex":
        for records, fingerprints in results:
            batch = _validate_batch(records, fingerprints, None)
            yield _derive_ids(batch, map(bytes, fingerprints.packed[batch.rows_without_id]))
        return
    requests = (_create_canonicalisation_request(records, fingerprints) for records, fingerprints in results)
    for (batch, smiles_list), (canonical_smiles, _) in fingerprinter.process_pool.map_batches(
        CANONICALISE_SMILES_TASK, requests
    ):
        pairs = zip(canonical_smiles, smiles_list, strict=True)
        yield _derive_ids(batch, ((canonical or smiles).encode() for canonical, smiles in pairs))


def _create_canonicalisation_request(
    records: RecordBatch, fingerprints: FingerprintBatch
) -> tuple[tuple[ParsedBatch, list[str]], list[str]]:
    """Return a tag, and the SMILES of the valid records that have no id."""
    converted_smiles = {row: smiles.encode() for row, smiles in fingerprints.converted_smiles.items()}
    smiles = TextColumn.from_strings(records.structures).replace_rows(converted_smiles)
    batch = _validate_batch(records, fingerprints, smiles)
    smiles_list = smiles.take_rows(batch.rows_without_id).to_strings()
    return (batch, smiles_list), smiles_list


def _validate_batch(records: RecordBatch, fingerprints: FingerprintBatch, smiles: TextColumn | None) -> ParsedBatch:
    """Add the rejection reasons of the ids to those of the structures, which take precedence."""
    reasons = dict(fingerprints.rejection_reasons)
    parsed_count = len(records) - len(reasons)
    compound_ids = records.compound_ids
    needs_validation = compound_ids.lengths > MAX_ID_CHARS
    needs_validation[compound_ids.find_rows((compound_ids.data == 0) | (compound_ids.data == _SURROGATE_LEAD_BYTE))] = (
        True
    )
    rows_to_validate = np.flatnonzero(needs_validation)
    for row, compound_id in zip(
        rows_to_validate.tolist(), compound_ids.take_rows(rows_to_validate).to_strings(), strict=True
    ):
        if reason := get_id_rejection_reason(compound_id):
            reasons.setdefault(row, reason)
    is_valid = np.ones(len(records), bool)
    is_valid[list(reasons)] = False
    rows_without_id = np.flatnonzero(is_valid & (compound_ids.lengths == 0))
    return ParsedBatch(records, fingerprints, compound_ids, smiles, reasons, is_valid, parsed_count, rows_without_id)


def _derive_ids(batch: ParsedBatch, contents: Iterable[bytes]) -> ParsedBatch:
    """Give each of `batch.rows_without_id` the id that is derived from its item of `contents`."""
    derived_ids = (derive_compound_id(content).encode() for content in contents)
    batch.compound_ids = batch.compound_ids.replace_rows(
        dict(zip(batch.rows_without_id.tolist(), derived_ids, strict=True))
    )
    return batch
