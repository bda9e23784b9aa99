"""Find the column of a source that has the ids of an existing library, so that an import adds no duplicates."""

from collections.abc import Sequence

from molclustdb.chem.batch_fingerprints import BatchFingerprinter
from molclustdb.chem.record_processing import CANONICALISE_SMILES_TASK
from molclustdb.config.fingerprints import Fingerprint
from molclustdb.db.queries import compounds
from molclustdb.db.queries.compounds import CompoundVersion
from molclustdb.db.queries.libraries import find_library
from molclustdb.db.store import Store
from molclustdb.formats.column_selection import IdCandidate
from molclustdb.formats.records import Notation
from molclustdb.formats.storable_values import get_id_rejection_reason
from molclustdb.operations.compounds.pending_changes import apply_pending_changes


def select_known_ids(
    store: Store, library: str, candidates: Sequence[IdCandidate], structures: Sequence[str], notation: Notation
) -> int:
    """Return the index of the one of `candidates` that gives most `structures` the id that they have in `library`.

    The default is 0. Equal ids alone are weak evidence, because two files can use the same row or well numbers.
    """
    stored_smiles = _fetch_stored_smiles(store, library, {text for candidate in candidates for text in candidate.ids})
    # For each candidate, the stored SMILES by row index.
    hits = [
        {row_index: stored_smiles[text] for row_index, text in enumerate(candidate.ids) if text in stored_smiles}
        for candidate in candidates
    ]
    if not any(hits[1:]):
        return 0
    match_counts = _count_equal_structures(hits, structures, notation)
    scores = [
        count if 2 * count > len(column_hits) else 0 for count, column_hits in zip(match_counts, hits, strict=True)
    ]
    if any(scores) or hits[0]:
        return scores.index(max(scores))
    # A file of corrected structures matches by its ids alone.
    for index, (candidate, column_hits) in enumerate(zip(candidates, hits, strict=True)):
        has_codes = candidate.has_id_name and not any(text.isdigit() or " " in text for text in candidate.ids)
        if has_codes and 2 * len(column_hits) > len(structures):
            return index
    return 0


def find_known_ids(store: Store, library_name: str, compound_ids: set[str]) -> set[str] | None:
    """Return those of `compound_ids` that the library has, or None if it does not exist. No database is created."""
    if store.embedded_server and not store.embedded_server.has_database():
        return None
    apply_pending_changes(store, library_name, sync_link=False)
    versions = _fetch_versions(store, library_name, compound_ids)
    return None if versions is None else set(versions)


def _fetch_stored_smiles(store: Store, library_name: str, compound_ids: set[str]) -> dict[str, str]:
    """Return the SMILES of each of `compound_ids` that the library has, if it exists."""
    versions = _fetch_versions(store, library_name, compound_ids) or {}
    return {compound_id: version.smiles for compound_id, version in versions.items() if version.smiles}


def _fetch_versions(store: Store, library_name: str, compound_ids: set[str]) -> dict[str, CompoundVersion] | None:
    storable_ids = [text for text in compound_ids if text and not get_id_rejection_reason(text)]
    with store.open_transaction(read_only=True, create=True) as session:
        library = find_library(session, library_name)
        if library is None:
            return None
        compounds.prefer_index_scans(session)
        return compounds.fetch_current_versions(session, library.library_id, storable_ids)


def _count_equal_structures(hits: list[dict[int, str]], structures: Sequence[str], notation: Notation) -> list[int]:
    """Count, for each mapping of `hits` from row index to SMILES, the rows of `structures` that are that molecule."""
    pairs = {pair for column_hits in hits for pair in column_hits.items()}
    equal_pairs = {(row_index, smiles) for row_index, smiles in pairs if structures[row_index] == smiles}
    # A row that has its stored text needs no RDKit, which keeps a repeated import of SMILES quick.
    unmatched_rows = {row_index for row_index, _ in pairs} - {row_index for row_index, _ in equal_pairs}
    if unmatched_rows:
        row_indices = list(unmatched_rows)
        with BatchFingerprinter(Fingerprint(), threads=1) as fingerprinter:
            request = (None, [structures[row_index] or None for row_index in row_indices])
            ((_, batch),) = fingerprinter.map_batches([request], describe=True, notation=notation)
            smiles_by_row = {
                row_index: batch.converted_smiles.get(index, structures[row_index])
                for index, row_index in enumerate(row_indices)
                if structures[row_index] and index not in batch.rejection_reasons
            }
            candidate_pairs = [(row_index, smiles) for row_index, smiles in pairs if row_index in smiles_by_row]
            smiles_list = list({*smiles_by_row.values(), *(smiles for _, smiles in candidate_pairs)})
            results, _ = fingerprinter.process_pool.map_items(CANONICALISE_SMILES_TASK, smiles_list)
        canonical_smiles = {smiles: result or smiles for smiles, result in zip(smiles_list, results, strict=True)}
        equal_pairs.update(
            (row_index, smiles)
            for row_index, smiles in candidate_pairs
            if canonical_smiles[smiles] == canonical_smiles[smiles_by_row[row_index]]
        )
    return [len(equal_pairs.intersection(column_hits.items())) for column_hits in hits]
