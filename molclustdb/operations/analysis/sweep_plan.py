"""The plan of a threshold sweep: parsing its lists of option values, and running a trial clustering for each step."""

import math
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np

from molclustdb.algorithms.clustering.bitbirch.criteria import SAMPLE_ROW_COUNT
from molclustdb.algorithms.clustering.methods import Clusterer, ResolvedThreshold
from molclustdb.algorithms.fingerprint_source import FingerprintSource, InMemorySource
from molclustdb.algorithms.metrics import (
    RETENTION_SAMPLE_SIZE,
    SimilarityStatistics,
    compute_analogue_retention,
    compute_set_isim,
    find_analogue_pairs,
    sample_pair_similarities,
    sample_row_indices,
)
from molclustdb.config.definition import ClusteringDefinition, Method, get_kind_defaults, resolve_method
from molclustdb.config.fingerprints import KindDefaults
from molclustdb.config.method_options import check_method_option
from molclustdb.errors import UsageError
from molclustdb.kernels.rows import FloatArray, IntArray
from molclustdb.parameter_names import format_parameter
from molclustdb.progress import track_progress
from molclustdb.report.contents import CoreCoverage
from molclustdb.report.findings import has_low_core_coverage, has_many_singletons
from molclustdb.report.sweep import Sweep, SweepStep

OptionValues = str | float | Iterable[float] | None  # one value, several, or comma-separated text
OptionLists = dict[str, list[Any]]
CoverageFunction = Callable[[IntArray, FloatArray], CoreCoverage | None]  # takes the labels and the clusters' iSIMs

DEFAULT_STEP_OFFSETS = range(-3, 4)  # in steps from the default threshold
SIGMA_STEP = 0.5
THRESHOLD_STEP = 0.05  # of Butina and Leiden
MIN_SIMILARITY_STEP = 0.01
MAX_STEP_COUNT = 100
MAX_EXTRA_THRESHOLDS = 4
TARGET_CORE_COVERAGE = 0.9
WARM_UP_ROW_COUNT = 500


def parse_integer_text(value: Any) -> Any:
    """Convert `value` to an int if it is a string of digits. Return any other value unchanged, for validation."""
    return int(value) if isinstance(value, str) and value.strip().isdecimal() and len(value) < 20 else value


def parse_option_lists(**options: OptionValues) -> OptionLists:
    """Return the validated list of values for each method option in `options` that is not None."""
    return {name: _parse_option_list(name, values) for name, values in options.items() if values is not None}


def _parse_option_list(name: str, values: str | float | Iterable[float]) -> list[Any]:
    items: Iterable[Any]
    if isinstance(values, str):
        items = map(parse_integer_text, values.split(","))
    elif isinstance(values, Iterable):
        items = map(parse_integer_text, values)
    else:
        items = [values]
    checked_values = [check_method_option(name, item) for item in items]
    if not checked_values:
        raise UsageError(f"{format_parameter(name)} is empty. List at least one value, or omit it.")
    if "auto" in checked_values:
        raise UsageError(
            f"{format_parameter(name)} must list numbers from 0 to 1, got 'auto'. "
            "Omit it to sweep around the automatic threshold."
        )
    return checked_values


@dataclass(frozen=True)
class SweepPlan:
    """The steps of a sweep are all combinations of the values in `thresholds` and `variants`."""

    fixed_options: dict[str, Any]  # the method options that all steps share
    thresholds: OptionLists  # empty for the default steps
    variants: OptionLists  # the swept options other than the threshold

    def check_options(self, defaults: KindDefaults) -> None:
        """Raise `UsageError` if there are too many steps, or if the options of any step are invalid."""
        if len(self.thresholds) > 1:
            names = " and ".join(map(format_parameter, self.thresholds))
            raise UsageError(f"Pass only one of {names}.")
        value_lists = [*(self.thresholds.values() or [DEFAULT_STEP_OFFSETS]), *self.variants.values()]
        step_count = math.prod(map(len, value_lists))
        if step_count > MAX_STEP_COUNT:
            raise UsageError(
                f"The sweep has {step_count:,} steps, and the limit is {MAX_STEP_COUNT}. List fewer values."
            )
        for options in self._list_step_options(self.thresholds):
            resolve_method(options, defaults)

    def run_steps(
        self,
        source: FingerprintSource,
        definition: ClusteringDefinition,
        description: str,
        measure_coverage: CoverageFunction,
    ) -> Sweep:
        """Cluster `source` once for each step. `description` is passed through to the result."""
        defaults = get_kind_defaults(definition.fingerprint)
        clusterer = Clusterer(source, definition.method)
        statistics = clusterer.measure_similarity_statistics()
        default_similarity = clusterer.resolve_threshold(defaults).similarity or 0.0
        analogue_pairs = find_analogue_pairs(source, sample_row_indices(source.row_count, RETENTION_SAMPLE_SIZE))
        # Load the kernels now, so that the time of the first step does not include it.
        warm_up_source = InMemorySource(source.read_rows(sample_row_indices(source.row_count, WARM_UP_ROW_COUNT)))
        Clusterer(warm_up_source, definition.method).build_partition(ResolvedThreshold(default_similarity))

        thresholds = self._resolve_thresholds(definition.method, default_similarity, statistics)
        step_options = self._list_step_options(thresholds)

        def run_step(options: dict[str, Any]) -> SweepStep:
            return _run_step(clusterer, options, defaults, analogue_pairs, measure_coverage)

        steps = []
        with track_progress("Sweeping", len(step_options)) as advance:
            for options in step_options:
                steps.append(run_step(options))
                advance(1)
        default_step = min(steps, key=lambda step: abs(step.similarity - default_similarity))
        if not self.thresholds and has_low_core_coverage(default_step.coverage):
            steps = self._add_stricter_steps(steps, run_step, source.row_count)
        sample_rows = source.read_rows(sample_row_indices(source.row_count, SAMPLE_ROW_COUNT))
        return Sweep(
            libraries=definition.libraries,
            description=description,
            compound_count=source.row_count,
            isim=statistics.isim,
            sigma=statistics.sigma,
            default_similarity=default_similarity,
            analogue_pair_count=len(analogue_pairs[0]),
            pair_similarities=sample_pair_similarities(sample_rows),
            steps=steps,
        )

    def _add_stricter_steps(
        self, steps: list[SweepStep], run_step: Callable[[dict[str, Any]], SweepStep], compound_count: int
    ) -> list[SweepStep]:
        """Return `steps` and stricter ones, until they reach `TARGET_CORE_COVERAGE` or have too many singletons."""
        name = "distance" if "distance" in steps[0].options else "similarity"
        for _ in range(MAX_EXTRA_THRESHOLDS):
            strictest = max(steps, key=lambda step: step.similarity)
            similarity = round(strictest.similarity + THRESHOLD_STEP, 2)
            if (
                similarity >= 1
                or strictest.core_coverage is None
                or strictest.core_coverage >= TARGET_CORE_COVERAGE
                or has_many_singletons(strictest.singleton_count, compound_count)
            ):
                break
            threshold = round(1 - similarity, 2) if name == "distance" else similarity
            steps = steps + list(map(run_step, self._list_step_options({name: [threshold]})))
        return sorted(steps, key=lambda step: [step.options[option] for option in (*self.variants, name)])

    def _list_step_options(self, thresholds: OptionLists) -> list[dict[str, Any]]:
        option_lists = self.variants | thresholds
        combinations = product(*(sorted(set(values)) for values in option_lists.values()))
        return [self.fixed_options | dict(zip(option_lists, values, strict=True)) for values in combinations]

    def _resolve_thresholds(
        self, method: Method, default_similarity: float, statistics: SimilarityStatistics
    ) -> OptionLists:
        """Return the similarities or distances to sweep. Sigmas are converted, and the default steps filled in."""
        if sigma_counts := self.thresholds.get("sigmas"):
            similarities = [round(statistics.isim + count * statistics.sigma, 2) for count in sigma_counts]
            return {"similarity": [min(1.0, similarity) for similarity in similarities]}
        if self.thresholds:
            return self.thresholds
        if method.method == "butina":
            return {"distance": _list_default_steps(1 - default_similarity, THRESHOLD_STEP)}
        if method.method == "leiden":
            return {"similarity": _list_default_steps(default_similarity, THRESHOLD_STEP)}
        assert method.sigmas is not None, "BitBIRCH's automatic threshold always has sigmas"
        # The default threshold is this value rounded, unless it was clamped to the fingerprint's range.
        unrounded = statistics.isim + method.sigmas * statistics.sigma
        centre = unrounded if round(unrounded, 2) == default_similarity else default_similarity
        return {"similarity": _list_default_steps(centre, max(MIN_SIMILARITY_STEP, SIGMA_STEP * statistics.sigma))}


def _list_default_steps(centre: float, step_size: float) -> list[float]:
    thresholds = (round(centre + offset * step_size, 2) for offset in DEFAULT_STEP_OFFSETS)
    return [threshold for threshold in thresholds if 0 < threshold <= 1]


def _run_step(
    clusterer: Clusterer,
    options: dict[str, Any],
    defaults: KindDefaults,
    analogue_pairs: tuple[IntArray, IntArray],
    measure_coverage: CoverageFunction,
) -> SweepStep:
    """Cluster with `options` and without subclusters, and measure the partition."""
    no_subcluster_options = {} if options["method"] == "butina" else {"refine": "off"}
    clusterer.method = resolve_method(options | no_subcluster_options, defaults)[0]
    threshold = clusterer.resolve_threshold(defaults)
    start_time = time.monotonic()
    partition = clusterer.build_partition(threshold)
    seconds = time.monotonic() - start_time
    sizes = np.sort(np.bincount(partition.labels))
    return SweepStep(
        options,
        similarity=threshold.similarity or 0.0,
        cluster_count=len(sizes),
        singleton_count=int(np.count_nonzero(sizes == 1)),
        largest_size=int(sizes[-1]),
        second_largest_size=int(sizes[:-1].max(initial=0)),
        medoid_isim=compute_set_isim(clusterer.source, partition.medoids),
        retention=compute_analogue_retention(partition.labels, analogue_pairs),
        seconds=seconds,
        coverage=measure_coverage(partition.labels, partition.isims),
    )
