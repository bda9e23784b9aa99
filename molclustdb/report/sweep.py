"""The results of a threshold sweep, and the choice of the step to recommend."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from molclustdb.report.canvas import format_percent
from molclustdb.report.contents import CoreCoverage
from molclustdb.report.findings import (
    MIN_ANALOGUE_PAIR_COUNT,
    MIN_RETENTION,
    has_low_core_coverage,
    has_many_singletons,
    is_dominant,
)

VARIANT_LABELS = {
    "branching_factor": "branching",
    "recluster": "recluster",
    "neighbours": "neighbours",
    "resolution": "resolution",
}


class SweepStep(NamedTuple):
    """The metrics of one trial clustering."""

    options: Mapping[str, Any]  # the method options, as `cluster` accepts them
    similarity: float
    cluster_count: int
    singleton_count: int
    largest_size: int
    second_largest_size: int
    medoid_isim: float | None
    retention: float | None
    seconds: float
    coverage: CoreCoverage | None = None

    @property
    def core_coverage(self) -> float | None:
        return self.coverage.fraction if self.coverage else None

    @property
    def singleton_ratio(self) -> float:
        return self.singleton_count / self.cluster_count

    @property
    def variant(self) -> str:
        """A label for the swept options other than the threshold, such as "branching 50, recluster 2"."""
        return ", ".join(
            f"{label} {self.options[option]}" for option, label in VARIANT_LABELS.items() if option in self.options
        )


class Recommendation(NamedTuple):
    step: SweepStep
    reason: str


@dataclass(frozen=True)
class Sweep:
    """All steps of a sweep, with the similarity statistics of the compounds that were clustered."""

    libraries: Sequence[str]
    description: str
    compound_count: int  # the sample size, if the library was sampled
    isim: float
    sigma: float
    default_similarity: float  # the threshold that `cluster` uses when none is specified
    analogue_pair_count: int  # the denominator of each step's retention
    pair_similarities: NDArray[np.float64]
    steps: Sequence[SweepStep]

    def list_warnings(self, step: SweepStep) -> list[str]:
        """Return a verb phrase for each warning that a report on the clustering of `step` would show."""
        warnings = []
        if has_many_singletons(step.singleton_count, self.compound_count):
            percentage = format_percent(step.singleton_count / self.compound_count)
            warnings.append(f"leaves {percentage} of the compounds as singletons")
        if is_dominant(step.largest_size, step.second_largest_size, self.compound_count):
            percentage = format_percent(step.largest_size / self.compound_count)
            warnings.append(f"puts {percentage} of the compounds in one cluster")
        has_enough_pairs = self.analogue_pair_count >= MIN_ANALOGUE_PAIR_COUNT
        if has_enough_pairs and step.retention is not None and step.retention < MIN_RETENTION:
            warnings.append(f"keeps only {format_percent(step.retention)} of close analogues together")
        if step.coverage and has_low_core_coverage(step.coverage):
            warnings.append(f"has a core coverage of only {format_percent(step.coverage.fraction)}")
        return warnings

    def recommend_step(self) -> Recommendation:
        """Select, among the steps with the lowest warning count, the one nearest to `default_similarity`."""
        best = min(self.steps, key=lambda step: (len(self.list_warnings(step)), *self._get_sort_key(step)))
        return Recommendation(best, self._explain_recommendation(best))

    def _get_sort_key(self, step: SweepStep) -> tuple[float, float, int]:
        """Order by distance from the default threshold, then by higher retention, then by fewer singletons."""
        distance = round(abs(step.similarity - self.default_similarity), 6)
        return distance, -round(step.retention or 0, 2), step.singleton_count

    def _explain_recommendation(self, best: SweepStep) -> str:
        if warnings := self.list_warnings(best):
            return f"No step is free of warnings. This is the best, but it {' and '.join(warnings)}."
        fractions = {"core coverage": best.core_coverage, "analogue retention": best.retention}
        phrases = ["few singletons", "no dominant cluster"]
        phrases += [f"{format_percent(value)} {name}" for name, value in fractions.items() if value is not None]
        qualities = f"{', '.join(phrases[:-1])} and {phrases[-1]}"
        if best.similarity == self.default_similarity:
            return f"It is the default threshold, and has {qualities}."
        nearest = min(self.steps, key=self._get_sort_key)
        if best.similarity == nearest.similarity:
            return f"It is the step nearest to the default threshold, and has {qualities}."
        nearest_warnings = " and ".join(self.list_warnings(nearest))
        return f"Similarity {nearest.similarity:g} {nearest_warnings}. This is the nearest step with {qualities}."
