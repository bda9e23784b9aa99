"""The `triage` operation: rank the clusters by their enrichment in actives, and store the result."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

from molclustdb.algorithms.enrichment import MAX_ENRICHED_Q_VALUE
from molclustdb.config.validation import check_sql_condition
from molclustdb.db.queries.libraries import check_library_name
from molclustdb.db.queries.members import find_sorted_indices, read_cluster_medoids
from molclustdb.db.queries.reports import fetch_compound_details
from molclustdb.db.queries.triage import write_triage
from molclustdb.db.store import Store
from molclustdb.errors import InputError, PermissionDeniedError, UsageError
from molclustdb.operations.selection.candidates import open_candidates
from molclustdb.operations.selection.screen import Screen, analyse_screen, read_outcomes
from molclustdb.parameter_names import format_parameter
from molclustdb.progress import log_note
from molclustdb.report.canvas import format_percent
from molclustdb.results.formatting import format_count
from molclustdb.results.table import Table

DEFAULT_NAME = "default"
MAX_PRINTED_ROWS = 20
_UNPRINTED_COLUMNS = ("size", "medoid_library", "medoid_smiles")


class TriageResult(Table):
    """The clusters that have a tested member, most enriched first. `summary` gives the overall counts."""

    def __init__(self, name: str, summary: str, columns: dict[str, list[Any]]) -> None:
        super().__init__(list(columns), zip(*columns.values(), strict=True))
        self.name = name
        self.summary = summary

    def __str__(self) -> str:
        """Show the summary and the first rows."""
        columns = [column for column in self.columns if column not in _UNPRINTED_COLUMNS]
        preview = Table(columns, zip(*map(self.head(MAX_PRINTED_ROWS).column, columns), strict=True))
        lines = [self.summary, str(preview)]
        if len(self) > MAX_PRINTED_ROWS:
            lines.append(f"... and {len(self) - MAX_PRINTED_ROWS:,} more.")
        return "\n".join(lines)


def triage_clusters(
    store: Store,
    clustering: str,
    *,
    active: str,
    where: str | None = None,
    name: str | None = None,
    out: str | Path | None = None,
    overwrite: bool = False,
) -> TriageResult:
    """Test each cluster of `clustering` for enrichment in the compounds that meet the condition `active`.

    Only members that satisfy `where` count. The rows replace those of the same `name` in the view `enrichment`, and
    are also written to the file `out`.
    """
    condition = check_sql_condition(active, "active")
    if condition is None:
        raise UsageError(f'{format_parameter("active")} must be a condition, such as "inhibition > 50".')
    where = check_sql_condition(where)
    stored_name = DEFAULT_NAME if name is None else name
    check_library_name(stored_name, "triage")
    if out is not None:
        from molclustdb.operations.table_output import resolve_table_output, write_result_table

        output_file = resolve_table_output(store, out, overwrite, has_structures=True)

    with open_candidates(store, clustering, [], where) as candidates:
        stored_clustering = candidates.clustering
        assert stored_clustering
        if where and not len(candidates.members):
            raise InputError(
                f"None of the {stored_clustering.compounds:,} compounds of {clustering} satisfies "
                f"{format_parameter('where')}. Check the condition."
            )
        with ThreadPoolExecutor(1) as executor:  # the two reads use separate connections
            members_future = executor.submit(lambda: candidates.members)
            outcomes = read_outcomes(store, candidates.libraries, condition)
        screen = analyse_screen(members_future.result(), outcomes)
        enrichment = screen.enrichment
        cluster_ids, sizes, medoid_keys = read_cluster_medoids(candidates.session, stored_clustering, None)
        cluster_indices = find_sorted_indices(cluster_ids, enrichment.cluster_ids)
        medoid_keys = medoid_keys[cluster_indices]
        medoids = fetch_compound_details(candidates.session, medoid_keys, None)

    arrays = {
        "rank": np.arange(1, len(cluster_indices) + 1),
        "cluster_id": enrichment.cluster_ids,
        "size": sizes[cluster_indices],
        "tested": enrichment.tested_counts,
        "actives": enrichment.active_counts,
        "hit_rate": enrichment.active_counts / enrichment.tested_counts,
        "odds_ratio": enrichment.odds_ratios,
        "p_value": enrichment.p_values,
        "q_value": enrichment.q_values,
    }
    columns = {column: array.tolist() for column, array in arrays.items()}
    medoid_rows = [medoids[key] for key in medoid_keys.tolist()]
    for index, column in enumerate(("medoid_library", "medoid", "medoid_smiles")):
        columns[column] = [row[index] for row in medoid_rows]
    result = TriageResult(stored_name, _format_summary(clustering, screen), columns)
    stored_arrays = {column: array for column, array in arrays.items() if column not in ("size", "hit_rate")}
    try:
        with store.open_transaction() as session:
            write_triage(session, stored_clustering, stored_name, condition, where, stored_arrays)
        result.summary += f" Stored in molclust.enrichment as {stored_name!r}."
    except PermissionDeniedError:
        if name is not None:
            raise
        log_note("The view `enrichment` was not updated, because that needs the level analyst and a writable server.")
    if out is not None:
        write_result_table(output_file, result, id_column="medoid", smiles_column="medoid_smiles")
        result.summary += f" Wrote {output_file.path}."
    return result


def _format_summary(clustering: str, screen: Screen) -> str:
    enrichment = screen.enrichment
    active_count = len(screen.actives)
    return (
        f"{clustering}: {format_count(active_count, 'active')} among {screen.tested_count:,} tested "
        f"({format_percent(active_count / screen.tested_count)}).\n"
        f"Enriched (q < {MAX_ENRICHED_Q_VALUE}): {enrichment.enriched_count:,} of "
        f"{format_count(len(enrichment.cluster_ids), 'cluster')}, with "
        f"{format_count(int(enrichment.active_counts[: enrichment.enriched_count].sum()), 'active')}."
    )
