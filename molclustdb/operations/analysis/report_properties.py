"""The property section of a report: statistics of one property by cluster, and the ranking of the clusters."""

import re
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from molclustdb.config.validation import check_choice
from molclustdb.db.queries.clusterings import Clustering
from molclustdb.db.queries.members import MemberArrays
from molclustdb.db.queries.property_statistics import (
    FALSE_TEXTS,
    TRUE_TEXTS,
    fetch_property_aggregates,
    fetch_text_frequencies,
    fetch_text_frequencies_by_cluster,
    list_property_names,
    read_binary_values,
)
from molclustdb.db.session import Session
from molclustdb.errors import NotFoundError
from molclustdb.operations.selection.screen import Outcomes, Screen, analyse_screen
from molclustdb.parameter_names import format_parameter
from molclustdb.report.contents import PropertyStatistics, PropertySummary

RANKED_CLUSTER_COUNT = 12
FREQUENT_TEXT_COUNT = 5
DEFAULT_TARGET_VALUES = ("active", "hit", "true", "yes")
# Matches a concentration such as IC50_nM or Ki, but not its negative logarithm, such as pIC50.
_CONCENTRATION_PATTERN = re.compile(
    r"(?<![a-z])(?<!p[_ ])([ieglac][cdi]_?[59]0|k[id]|mic|potency\W+[nuµ]m)(?![a-z])", re.IGNORECASE
)


def is_concentration(name: str) -> bool:
    """Return whether the property `name` denotes a concentration, for which lower values are better."""
    return bool(_CONCENTRATION_PATTERN.search(name)) and not re.search(r"-\s*log|neg", name, re.IGNORECASE)


def summarise_property(session: Session, clustering: Clustering, name: str, best: str | None) -> PropertySummary:
    """Aggregate the property `name` by cluster, and rank the clusters.

    If the property has numbers, `best` is "high" or "low". Otherwise it is the text whose fraction ranks the clusters.
    """
    statistics = {
        row.cluster_id: PropertyStatistics(row.number_count, row.text_count, row.quantiles)
        for row in fetch_property_aggregates(session, clustering.clustering_id, name)
    }
    overall = statistics[None]
    by_cluster_id = {cluster_id: value for cluster_id, value in statistics.items() if cluster_id is not None}
    if not by_cluster_id:
        other_names = [other for other in list_property_names(session, clustering.name) if other != name]
        hint = f"These compounds have no properties, so omit {format_parameter('property')}."
        raise NotFoundError.from_known_names("property", name, other_names, hint)
    if overall.number_count and best is not None:
        best = check_choice("best", best, ("high", "low"))
    if overall.text_count:
        required_text = None if overall.number_count else best
        frequencies = fetch_text_frequencies(
            session, clustering.clustering_id, name, FREQUENT_TEXT_COUNT, required_text
        )
        overall = overall._replace(text_frequencies=frequencies)
        texts = [text for text, _ in frequencies]
        cluster_frequencies = fetch_text_frequencies_by_cluster(session, clustering.clustering_id, name, texts)
        for cluster_id, frequencies in cluster_frequencies.items():
            by_cluster_id[cluster_id] = by_cluster_id[cluster_id]._replace(text_frequencies=frequencies)

    if overall.number_count:
        target_value = None
        is_lowest_first = best == "low" if best else is_concentration(name)
        min_value_count, ranked_ids = _rank_by_median(by_cluster_id, is_lowest_first)
    else:
        target_value = _resolve_target_value(overall, best)
        is_lowest_first = False
        min_value_count, ranked_ids = _rank_by_text(by_cluster_id, target_value)
    return PropertySummary(
        name, overall, by_cluster_id, is_lowest_first, target_value, min_value_count, ranked_ids[:RANKED_CLUSTER_COUNT]
    )


def rank_binary_property(
    session: Session, clustering: Clustering, members: MemberArrays, summary: PropertySummary, best: str | None
) -> tuple[PropertySummary, Screen] | None:
    """Return `summary` ranked by enrichment, and that screen, or None unless its values are 0 and 1 or truth values.

    The actives have the value 1 or true, unless `best` selects the other one. Any other text counts as untested.
    """
    overall = summary.overall
    if overall.quantiles:
        if (overall.quantiles[0], overall.quantiles[-1]) != (0, 1):
            return None
        is_inverted = str(best).lower() == "low"
        texts = ["1", "0"]
    else:
        true_text, false_text = (
            next((text for text, _ in overall.text_frequencies if text.lower() in spellings), None)
            for spellings in (TRUE_TEXTS, FALSE_TEXTS)
        )
        if true_text is None or false_text is None or (best and best.lower() not in TRUE_TEXTS + FALSE_TEXTS):
            return None
        is_inverted = str(best).lower() in FALSE_TEXTS
        texts = [true_text, false_text]
    keys_and_values = read_binary_values(session, clustering.clustering_id, summary.name)
    if keys_and_values is None:
        return None
    keys, values = keys_and_values
    is_active = values == (0 if is_inverted else 1)
    if np.count_nonzero(is_active) in (0, len(keys)):
        return None
    screen = analyse_screen(members, Outcomes(keys[is_active], keys[~is_active]))
    active_text, inactive_text = reversed(texts) if is_inverted else texts

    def build_statistics(tested_count: int, active_count: int) -> PropertyStatistics:
        frequencies = [(active_text, active_count), (inactive_text, tested_count - active_count)]
        return PropertyStatistics(0, tested_count, None, sorted(frequencies, key=lambda item: -item[1]))

    enrichment = screen.enrichment
    statistics = map(build_statistics, enrichment.tested_counts.tolist(), enrichment.active_counts.tolist())
    ranked_summary = replace(
        summary,
        overall=build_statistics(screen.tested_count, len(screen.actives)),
        by_cluster_id=dict(zip(enrichment.cluster_ids.tolist(), statistics, strict=True)),
        is_lowest_first=False,
        target_value=active_text,
        min_value_count=1,
        ranked_cluster_ids=enrichment.cluster_ids[enrichment.active_counts > 0][:RANKED_CLUSTER_COUNT].tolist(),
        is_ranked_by_enrichment=True,
    )
    return ranked_summary, screen


def _rank_by_median(by_cluster_id: Mapping[int, PropertyStatistics], is_lowest_first: bool) -> tuple[int, list[int]]:
    """Return the minimum number count, and the ids of the clusters that reach it, best median first."""
    min_value_count = _choose_min_value_count([statistics.number_count for statistics in by_cluster_id.values()])
    sort_keys = sorted(
        (statistics.median if is_lowest_first else -statistics.median, cluster_id)
        for cluster_id, statistics in by_cluster_id.items()
        if statistics.median is not None and statistics.number_count >= min_value_count
    )
    return min_value_count, [cluster_id for _, cluster_id in sort_keys]


def _rank_by_text(by_cluster_id: Mapping[int, PropertyStatistics], target_value: str | None) -> tuple[int, list[int]]:
    """Return the minimum value count, and cluster ids by descending fraction of `target_value`, then by value count.

    Clusters without `target_value` are not ranked. If it is None, all clusters are ranked by their value count.
    """
    min_value_count = 1
    if target_value:
        by_cluster_id = {
            cluster_id: statistics
            for cluster_id, statistics in by_cluster_id.items()
            if statistics.get_frequency(target_value)
        }
        min_value_count = _choose_min_value_count([statistics.text_count for statistics in by_cluster_id.values()])
    sort_keys = sorted(
        (-statistics.get_frequency(target_value) / statistics.text_count, -statistics.text_count, cluster_id)
        for cluster_id, statistics in by_cluster_id.items()
        if statistics.text_count >= min_value_count
    )
    return min_value_count, [cluster_id for _, _, cluster_id in sort_keys]


def _choose_min_value_count(value_counts: list[int]) -> int:
    """Return the number of values that a cluster needs to be ranked, so that single outliers do not rank first.

    It is 5, or less if too few of the clusters' `value_counts` reach that.
    """
    for minimum in 5, 3, 2:
        if sum(count >= minimum for count in value_counts) >= RANKED_CLUSTER_COUNT // 2:
            return minimum
    return 1


def _resolve_target_value(overall: PropertyStatistics, best: str | None) -> str | None:
    """Return `best`, which must be a value of the property, or else its most frequent of `DEFAULT_TARGET_VALUES`."""
    texts = [text for text, _ in overall.text_frequencies]
    if best is not None and best not in texts:
        raise NotFoundError.from_known_names("value", best, texts, "")
    return best or next((text for text in texts if text.lower() in DEFAULT_TARGET_VALUES), None)
