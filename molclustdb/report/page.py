"""The report page. clusters.js builds its cluster table from compressed JSON; the other sections are static HTML."""

import base64
import zlib
from collections.abc import Mapping, Sequence
from typing import Any

import orjson

from molclustdb.report.contents import (
    ClusterEnrichment,
    ListedCluster,
    ListedMember,
    PropertyStatistics,
    PropertySummary,
    ReportContents,
    get_featured_clusters,
)
from molclustdb.report.figure import Figure
from molclustdb.report.findings import Finding
from molclustdb.report.rendering import render_page
from molclustdb.results.formatting import format_cell, truncate_text

MAX_TEXT_LENGTH = 2_000
MAX_VALUE_PREFIX_LENGTH = 12


def render_report_page(contents: ReportContents, findings: Sequence[Finding], figures: Mapping[str, Figure]) -> str:
    """Return the HTML of the report on `contents`, with its `findings` and `figures`."""
    members = [member for cluster in contents.clusters for member in cluster.members]
    table_json = orjson.dumps(_serialise_table_data(contents))
    return render_page(
        "report.html",
        ["figures.js", "clusters.js"],
        **vars(contents),
        value_prefix=_format_value_prefix(contents.property),
        findings=findings,
        figures=figures,
        featured_clusters=get_featured_clusters(contents.clusters),
        clusters_by_id={cluster.cluster_id: cluster for cluster in contents.clusters},
        listed_member_count=len(members),
        drawn_member_count=sum(member.drawing is not None for member in members),
        compressed_table_data=base64.b64encode(zlib.compress(table_json, 4)).decode(),
    )


def _serialise_table_data(contents: ReportContents) -> dict[str, Any]:
    """Return the JSON object that clusters.js reads."""
    summary = contents.property
    target_value = summary.target_value if summary else None
    return {
        "clustering": contents.run.clustering,
        "hasMultipleLibraries": len(contents.run.settings["libraries"]) > 1,
        "hasPicks": bool(contents.picks),
        "hasScreen": contents.screen is not None,
        "property": summary and _serialise_property(summary),
        "clusters": [
            _serialise_cluster(cluster, contents.pick_names_by_key, target_value) for cluster in contents.clusters
        ],
    }


def _format_value_prefix(summary: PropertySummary | None) -> str:
    """Return the property name to print before a value under a structure, or "" if the name is too long to fit."""
    return f"{format_cell(summary.name)} " if summary and len(summary.name) <= MAX_VALUE_PREFIX_LENGTH else ""


def _serialise_property(summary: PropertySummary) -> dict[str, Any]:
    return {
        "name": format_cell(summary.name),
        "valuePrefix": _format_value_prefix(summary),
        "isNumeric": summary.overall.number_count > 0,
        "isLowestFirst": summary.is_lowest_first,
        "targetValue": summary.target_value and _format_text(summary.target_value),
    }


def _serialise_cluster(
    cluster: ListedCluster, pick_names_by_key: Mapping[int, list[str]], target_value: str | None
) -> dict[str, Any]:
    statistics = cluster.property_statistics
    name, note = cluster.label or (None, None)
    return {
        "id": cluster.cluster_id,
        "name": format_cell(name),
        "noteLines": list(map(format_cell, (note or "").splitlines())),
        "size": cluster.size,
        "isim": cluster.isim,
        "subclusterCount": cluster.subcluster_count,
        "pickedCount": cluster.picked_count,
        "statistics": statistics and _serialise_statistics(statistics, target_value),
        "enrichment": cluster.enrichment and _serialise_enrichment(cluster.enrichment),
        "substructure": cluster.chemotype and cluster.chemotype.substructure,
        "members": [_serialise_member(member, pick_names_by_key) for member in cluster.members],
    }


def _serialise_enrichment(enrichment: ClusterEnrichment) -> dict[str, Any]:
    return {
        "rank": enrichment.rank,
        "testedCount": enrichment.tested_count,
        "activeCount": enrichment.active_count,
        "qValue": enrichment.q_value,
    }


def _serialise_statistics(statistics: PropertyStatistics, target_value: str | None) -> dict[str, Any]:
    top_text, top_text_count = statistics.text_frequencies[0] if statistics.text_frequencies else (None, 0)
    return {
        "numberCount": statistics.number_count,
        "textCount": statistics.text_count,
        "quantiles": statistics.quantiles,
        "topText": top_text and _format_text(top_text),
        "topTextCount": top_text_count,
        "targetCount": statistics.get_frequency(target_value),
    }


def _serialise_member(member: ListedMember, pick_names_by_key: Mapping[int, list[str]]) -> list[Any]:
    """Return the fields of `member` in the order in which `parseMember` in clusters.js reads them."""
    value = member.property_value
    is_javascript_number = type(value) in (int, float) and abs(value) < 2**53
    return [
        format_cell(member.library),
        format_cell(member.compound),
        _format_text(member.smiles),
        value if is_javascript_number or value is None else _format_text(value),
        member.subcluster_id,
        member.represented_count,
        round(member.similarity_to_medoid, 6),
        pick_names_by_key.get(member.key),
        member.is_active,
        *(member.drawing or ()),
    ]


def _format_text(value: Any) -> str:
    return truncate_text(format_cell(value), MAX_TEXT_LENGTH)
