"""BitBIRCH's parameters: merge criteria, reclustering options and the sample sizes of the automatic threshold."""

from dataclasses import dataclass, replace

from molclustdb.kernels.column_sums import (
    ADAPTIVE_TOLERANCE,
    FIXED_TOLERANCE,
    LEGACY_TOLERANCE,
    NO_TOLERANCE,
    MergeRule,
)

SAMPLE_ROW_COUNT = 65_536
MIN_ROWS_FOR_AUTO_THRESHOLD = 100


@dataclass(frozen=True)
class MergeCriterion:
    """The condition for merging two clusters. `name` is a value of the `merge` option."""

    threshold: float
    name: str = "diameter"
    tolerance: float = 0.05
    fixed_tolerance: bool = False

    @property
    def use_radius(self) -> bool:
        return self.name.endswith("radius")

    def to_merge_rule(self) -> MergeRule:
        """Return the criterion in the form that kernels take."""
        if not self.name.startswith("tolerance"):
            tolerance_kind = NO_TOLERANCE
        elif self.name == "tolerance-legacy":
            tolerance_kind = LEGACY_TOLERANCE
        elif self.fixed_tolerance:
            tolerance_kind = FIXED_TOLERANCE
        else:
            tolerance_kind = ADAPTIVE_TOLERANCE
        return MergeRule(float(self.threshold), self.use_radius, tolerance_kind, float(self.tolerance))


@dataclass(frozen=True)
class ReclusteringOptions:
    """The options of the rounds that follow the initial insertion."""

    round_count: int | None = None  # None: until a round merges few clusters
    threshold_step: float = 0.0  # added to the threshold in each round
    criterion_name: str | None = None  # None: that of the initial insertion
    break_count: int = 0  # the number of largest clusters whose members are inserted again individually

    def get_round_criterion(self, initial: MergeCriterion, round_number: int) -> MergeCriterion:
        """Return the criterion for `round_number`. `initial` is that of the initial insertion."""
        threshold = min(1.0, initial.threshold + self.threshold_step * round_number)
        return replace(initial, threshold=threshold, name=self.criterion_name or initial.name)
