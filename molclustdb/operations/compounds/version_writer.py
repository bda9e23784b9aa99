"""Write the new compound versions of a batch, with their fingerprints."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from molclustdb.db.copy_encoding import EncodedRows, Nullable, copy_encoded_rows, encode_rows
from molclustdb.db.queries import compounds
from molclustdb.db.queries.compounds import JSONB_VERSION, CompoundVersion
from molclustdb.db.queries.fingerprints import encode_fingerprints
from molclustdb.db.session import Session
from molclustdb.operations.compounds.batch_parser import ParsedBatch
from molclustdb.operations.compounds.library_transaction import LibraryTransaction
from molclustdb.text_column import TextColumn


@dataclass
class NewVersions:
    """The versions that one batch creates. Their keys are consecutive from `first_key`, in the order of their rows."""

    first_key: int
    # (row_count,), true for the records whose id is new and occurs once in the batch. They need no `CompoundVersion`.
    is_unique_addition: NDArray[np.bool_]
    other_versions: list[CompoundVersion] = field(default_factory=list)
    replaced_versions: list[CompoundVersion] = field(default_factory=list)  # stored ones, or of `other_versions`

    def __post_init__(self) -> None:
        self._unique_addition_counts = np.cumsum(self.is_unique_addition)

    def get_next_key(self, row: int) -> int:
        """Return the key for a version that is appended to `other_versions` for the record at `row`."""
        return self.first_key + int(self._unique_addition_counts[row]) + len(self.other_versions)


def write_versions(transaction: LibraryTransaction, source_id: int, batch: ParsedBatch, versions: NewVersions) -> None:
    """Withdraw the replaced versions, and start to insert the new ones in the background."""
    is_new_version = versions.is_unique_addition.copy()
    is_new_version[np.array([version.batch_row for version in versions.other_versions], np.intp)] = True
    rows = np.flatnonzero(is_new_version)
    if not len(rows):
        return
    transaction.has_changes = True
    recipe_id = transaction.ensure_recipe()
    transaction.next_key += len(rows)
    if stored_keys := [version.key for version in versions.replaced_versions if version.batch_row is None]:
        compounds.withdraw_versions(transaction.session, stored_keys, transaction.revision)
    keys = versions.first_key + np.arange(len(rows), dtype=np.int64)
    encoded_rows = _encode_versions(transaction, source_id, batch, versions, rows, keys)
    # The server would be idle while the background thread encoded these.
    encoded_fingerprints = encode_fingerprints(recipe_id, keys, batch.fingerprints.packed[rows])
    if batch.smiles is not None:
        transaction.skeleton_hashes.append(batch.fingerprints.skeleton_hashes[rows])

    def insert_versions(session: Session) -> None:
        copy_encoded_rows(session, "compound", encoded_rows)
        copy_encoded_rows(session, "fingerprint", encoded_fingerprints)

    transaction.writer.submit_write(insert_versions)


def _encode_versions(
    transaction: LibraryTransaction,
    source_id: int,
    batch: ParsedBatch,
    versions: NewVersions,
    rows: NDArray[np.intp],
    keys: NDArray[np.int64],
) -> EncodedRows:
    """Encode the `rows` of `batch` as rows of `molclust.compound` with `keys`."""
    row_count = len(rows)
    source_ids = np.full(row_count, source_id, np.int32)  # 0 stands for null
    record_numbers = batch.records.numbers[rows]
    merged_properties = {}
    for version in versions.other_versions:
        index = version.key - versions.first_key
        source_ids[index] = version.source_id or 0
        record_numbers[index] = version.record_number or 0
        merged_properties[index] = version.properties
    properties = batch.records.properties.take_rows(rows).replace_rows(merged_properties)
    columns: dict[str, TextColumn | NDArray[np.generic] | Nullable] = {
        "compound_key": keys,
        "library_id": np.full(row_count, transaction.library.library_id, np.int32),
        "name": batch.compound_ids.take_rows(rows),
        "properties": TextColumn.join_columns([TextColumn.repeat_value(JSONB_VERSION, row_count), properties]),
        "source_id": Nullable(source_ids, source_ids == 0),
        "record": Nullable(record_numbers, source_ids == 0),
    }
    if batch.smiles is not None:
        fingerprints = batch.fingerprints
        parents_by_row = {row: smiles.encode() for row, smiles in fingerprints.distinct_parents.items()}
        parent_smiles = TextColumn.repeat_value(b"", len(batch.records)).replace_rows(parents_by_row).take_rows(rows)
        columns |= {
            "smiles": batch.smiles.take_rows(rows),
            "parent_smiles": Nullable(parent_smiles, parent_smiles.lengths == 0),
            "heavy_atoms": fingerprints.heavy_atom_counts[rows],
            "is_peptide": fingerprints.is_peptide[rows],
            "is_inorganic": fingerprints.is_inorganic[rows],
            "is_mixture": fingerprints.is_mixture[rows],
        }
    # A version that was added and replaced within this batch is inserted as already withdrawn.
    if superseded_keys := [version.key for version in versions.replaced_versions if version.batch_row is not None]:
        is_current = ~np.isin(keys, superseded_keys)
        timestamp = compounds.fetch_binary_timestamp(transaction.session)
        columns |= {
            "withdrawn_revision": Nullable(np.full(row_count, transaction.revision, np.int64), is_current),
            "withdrawn_at": Nullable(TextColumn.repeat_value(timestamp, row_count), is_current),
        }
    return encode_rows(row_count, columns)
