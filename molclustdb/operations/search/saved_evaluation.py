"""Compute how the hits of a saved search change. Only compounds that are new since its last evaluation are tested."""

import threading
from contextlib import closing
from dataclasses import dataclass
from typing import Any

import numpy as np

from molclustdb.algorithms.search.hits import SearchHits, rank_hits
from molclustdb.chem.installation import get_installation_digest
from molclustdb.config.fingerprints import Fingerprint
from molclustdb.config.identity import LOOSEST_LEVEL
from molclustdb.config.saved_search import SearchDefinition
from molclustdb.config.substructure import SubstructureQuery
from molclustdb.db.queries.compound_keys import read_key_changes_since
from molclustdb.db.queries.libraries import Library
from molclustdb.db.queries.members import Int64Array
from molclustdb.db.queries.saved_searches import LibraryMarks, StoredSearch, fetch_hit_similarities
from molclustdb.db.queries.search import scan_fingerprints
from molclustdb.db.store import Store
from molclustdb.operations.compounds.skeleton_index import check_has_structures
from molclustdb.operations.matching.scan import scan_libraries
from molclustdb.operations.search.exact import find_exact_matches
from molclustdb.operations.search.identity import parse_level
from molclustdb.operations.search.query_reader import fingerprint_simple_smiles, open_query_source, read_query_batches
from molclustdb.operations.search.query_recipe import resolve_query_recipe


@dataclass(frozen=True)
class HitChanges:
    """The hits to delete and to insert. `version` identifies the installation and the recipe that computed them."""

    version: str
    removed_keys: Int64Array | None  # None removes all stored hits
    added_columns: dict[str, Any]  # an array for each column of `search_hit` that applies


@dataclass(frozen=True)
class _LibraryChanges:
    added_keys: Int64Array
    removed_keys: Int64Array
    last_serials: dict[int, int]  # before the changes, by library id


@dataclass(frozen=True)
class SearchEvaluation:
    """One evaluation of `definition` on `libraries`, which were read together with `marks`.

    `previous` is the search as it is stored, or None. Setting `cancel_event` makes a substructure search time out.
    """

    store: Store
    definition: SearchDefinition
    libraries: list[Library]
    marks: LibraryMarks
    previous: StoredSearch | None = None
    cancel_event: threading.Event | None = None

    @property
    def fingerprint(self) -> Fingerprint:
        """The fingerprint of a similarity search. As in any search, it defaults to that of the first library."""
        definition = self.definition
        return self.libraries[0].fingerprint.with_options(definition.fingerprint, definition.bits, definition.as_drawn)

    def compute_changes(self) -> HitChanges:
        """Return the changes that bring the stored hits up to `marks`."""
        for library in self.libraries:
            check_has_structures(library)
        if self.definition.kind == "similarity":
            return self._compute_similarity_changes()
        if self.definition.kind == "exact":
            return self._compute_exact_changes()
        return self._compute_substructure_changes()

    def _compute_exact_changes(self) -> HitChanges:
        """Replace all hits, because an index lookup costs no more than testing the new compounds."""
        definition = self.definition
        levels = find_exact_matches(self.store, self.libraries, definition.query, definition.level or LOOSEST_LEVEL)
        columns = {
            "compound_key": np.array(list(levels), np.int64),
            "level_index": np.array(list(map(parse_level, levels.values())), np.int32),
        }
        return HitChanges(get_installation_digest(), None, columns)

    def _compute_substructure_changes(self) -> HitChanges:
        definition = self.definition
        assert definition.kind in ("substructure", "smarts")
        as_drawn, use_chirality = bool(definition.as_drawn), bool(definition.use_chirality)
        query = SubstructureQuery(definition.kind, definition.query, as_drawn, use_chirality)
        version = get_installation_digest()
        changes = self._read_library_changes(version)
        keys = scan_libraries(
            self.store,
            self.libraries,
            query,
            keys=changes.added_keys if changes else None,
            timeout=definition.timeout,
            cancel_event=self.cancel_event,
        )
        return HitChanges(version, changes.removed_keys if changes else None, {"compound_key": keys})

    def _compute_similarity_changes(self) -> HitChanges:
        top = self.definition.top
        query = self._compute_query_fingerprint()
        recipe_id = resolve_query_recipe(self.store, self.libraries, self.fingerprint, threads=None)
        version = f"{get_installation_digest()}:{recipe_id}"
        changes = self._read_library_changes(version)
        parts = []
        with self.store.open_autocommit_session() as session:
            if changes and top is not None:
                assert self.previous
                similarities = fetch_hit_similarities(session, self.previous.search_id)
                stored_keys = np.array(list(similarities), np.int64)
                if np.isin(stored_keys, changes.removed_keys).any():
                    changes = None  # any earlier compound may take the rank of a withdrawn hit
                else:
                    parts.append((stored_keys, np.array(list(similarities.values()), np.float64)))
            min_similarity = self.definition.min_similarity or 0.0
            for library in self.libraries:
                after_serial = changes.last_serials[library.library_id] if changes else 0
                parts.append(scan_fingerprints(session, library, recipe_id, query, min_similarity, top, after_serial))
        hits = rank_hits([SearchHits(np.zeros(len(keys), np.int64), keys, values) for keys, values in parts], top)
        removed_keys = changes.removed_keys if changes and top is None else None
        return HitChanges(version, removed_keys, {"compound_key": hits.target_keys, "similarity": hits.similarities})

    def _compute_query_fingerprint(self) -> bytes:
        batch = fingerprint_simple_smiles(self.definition.query, self.fingerprint)
        if batch is None:
            with (
                open_query_source(self.definition.query, None, None, None) as source,
                closing(read_query_batches(source, self.fingerprint, batch_size=1, threads=1)) as batches,
            ):
                batch = next(batches)
        return batch.fingerprints.tobytes()

    def _read_library_changes(self, version: str) -> _LibraryChanges | None:
        """Return the changes since the stored hits, or None unless those are only registrations and withdrawals."""
        old_marks = self.previous.marks if self.previous and self.previous.version == version else None
        if old_marks is None or old_marks.keys() != self.marks.keys():
            return None
        if any(old_marks[library_id][2:] != marks[2:] for library_id, marks in self.marks.items()):
            return None
        watermarks = {library_id: marks[:2] for library_id, marks in old_marks.items()}
        with self.store.open_autocommit_session() as session:
            added_keys, removed_keys = read_key_changes_since(session, self.libraries, watermarks)
        last_serials = {int(library_id): marks[0] for library_id, marks in old_marks.items()}
        return _LibraryChanges(added_keys, removed_keys, last_serials)
