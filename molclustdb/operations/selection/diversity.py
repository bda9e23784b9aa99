"""Diversity picks, which compare the candidates with each other: MaxMin and sphere exclusion."""

from dataclasses import dataclass

import numpy as np

from molclustdb.algorithms.bits import Cutoff
from molclustdb.algorithms.selection.maxmin import pick_maxmin
from molclustdb.algorithms.selection.picks import pick_by_sphere_exclusion
from molclustdb.config.fingerprints import Fingerprint
from molclustdb.db.queries.compound_keys import read_current_keys
from molclustdb.db.queries.libraries import Library
from molclustdb.db.queries.selections import SelectedCompounds, read_numeric_property
from molclustdb.db.session import Session
from molclustdb.errors import InputError
from molclustdb.kernels.rows import FingerprintRows, FloatArray, IntArray
from molclustdb.operations.clustering.fingerprint_loader import load_fingerprint_rows
from molclustdb.operations.selection.candidates import Candidates
from molclustdb.parameter_names import format_parameter
from molclustdb.progress import log_note


@dataclass
class DiversityPicker:
    """Picks `candidates` that are dissimilar to each other and to the compounds of `avoided_libraries`."""

    session: Session
    candidates: Candidates
    avoided_libraries: list[Library]
    recipe_id: int
    fingerprint: Fingerprint

    def pick_by_maxmin(self, count: int) -> SelectedCompounds:
        """Pick `count` candidates, each time the one that is least similar to its nearest pick or avoided compound."""
        candidate_rows, avoided_rows = self._load_fingerprints()
        picked_indices, nearest_similarities = pick_maxmin(candidate_rows, count, np.zeros(0, np.int64), avoided_rows)
        if not len(avoided_rows):
            nearest_similarities[:1] = np.nan  # the first pick was compared with nothing
        if duplicate_count := int((nearest_similarities == 1).sum()):
            log_note(
                f"The last {duplicate_count:,} picks repeat the fingerprint of an earlier pick or of a compound in "
                f"{format_parameter('avoid')}. Lower {format_parameter('count')}."
            )
        return self._build_selection(picked_indices, "maxmin", nearest_similarities)

    def pick_by_sphere(self, count: int, similarity: float, rank_by: str | None, ascending: bool) -> SelectedCompounds:
        """Pick up to `count` candidates, skipping those at or above `similarity` to a pick or an avoided compound.

        Candidates are visited in order of the property `rank_by`, or in registration order if that is None.
        """
        if rank_by is None or not len(self.candidates.keys):
            order = np.arange(len(self.candidates.keys))
        else:
            order = self._sort_by_property(rank_by, ascending)
        candidate_rows, avoided_rows = self._load_fingerprints()
        picked_indices = pick_by_sphere_exclusion(candidate_rows, order, Cutoff(similarity), count, avoided_rows)
        return self._build_selection(picked_indices, "sphere")

    def _sort_by_property(self, property_name: str, ascending: bool) -> IntArray:
        """Return the candidates' indices sorted by a numeric property. Those without a number come last."""
        candidates = self.candidates
        values, text_count = read_numeric_property(
            candidates.session, candidates.libraries, candidates.keys, property_name
        )
        missing_count = int(np.isnan(values).sum())
        if missing_count == len(values):
            raise InputError(
                f"No candidate has a number in {property_name!r}. "
                f"{format_parameter('rank_by')} must name a numeric property."
            )
        if missing_count:
            log_note(
                f"{missing_count:,} candidates come last, because they have no number in {property_name!r} "
                f"({text_count:,} have text)."
            )
        return np.argsort(values if ascending else -values, kind="stable")

    def _load_fingerprints(self) -> tuple[FingerprintRows, FingerprintRows]:
        """Return the fingerprints of the candidates, and those of the avoided libraries."""
        avoided_keys = read_current_keys(self.session, self.avoided_libraries)
        return (
            load_fingerprint_rows(self.session, self.recipe_id, self.fingerprint, self.candidates.keys),
            load_fingerprint_rows(self.session, self.recipe_id, self.fingerprint, avoided_keys),
        )

    def _build_selection(
        self, picked_indices: IntArray, reason: str, similarities: FloatArray | None = None
    ) -> SelectedCompounds:
        candidates = self.candidates
        cluster_ids = candidates.members.cluster_ids[picked_indices] if candidates.clustering else None
        return SelectedCompounds.from_single_label(candidates.keys[picked_indices], cluster_ids, reason, similarities)
