"""The `tune` operation: cluster a library at several thresholds and recommend one, without storing a clustering."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from itertools import chain, count
from pathlib import Path
from typing import Any

import numpy as np

from molclustdb.algorithms.metrics import sample_row_indices
from molclustdb.chem.process_pool import ProcessPool
from molclustdb.config.definition import ClusteringDefinition, get_kind_defaults
from molclustdb.config.threads import limit_threads
from molclustdb.config.validation import check_choice, check_integer, check_thread_count
from molclustdb.db.queries.libraries import MAX_NAME_CHARS, Library, get_library
from molclustdb.db.queries.reports import list_clustering_names
from molclustdb.db.queries.transactions import disable_idle_timeout
from molclustdb.db.store import Store
from molclustdb.errors import InputError, UsageError
from molclustdb.formats.output_files import write_atomically
from molclustdb.operations.analysis.core_coverage import CoverageSample
from molclustdb.operations.analysis.sweep_plan import OptionValues, SweepPlan, parse_integer_text, parse_option_lists
from molclustdb.operations.clustering.definition_resolver import normalise_library_names, resolve_definition
from molclustdb.operations.clustering.fingerprint_loader import open_fingerprint_source
from molclustdb.operations.clustering.memory_budget import get_fingerprint_budget
from molclustdb.operations.compounds.conditions import read_matching_keys
from molclustdb.operations.compounds.fingerprint_backfill import ensure_fingerprints
from molclustdb.operations.compounds.pending_changes import apply_pending_changes
from molclustdb.operations.output_protection import resolve_output
from molclustdb.parameter_names import format_parameter
from molclustdb.report.commands import format_cluster_command
from molclustdb.report.figure import Figure
from molclustdb.report.sweep import Sweep, SweepStep
from molclustdb.report.sweep_page import format_sparkline, plot_sweep_figures, render_sweep_page
from molclustdb.results.formatting import format_count
from molclustdb.results.table import Result, Table

DEFAULT_SAMPLE_SIZES = {"bitbirch": 250_000, "butina": 50_000, "leiden": 50_000}  # for each method that can be swept


@dataclass(frozen=True)
class Tuning(Result):
    """The result of `tune`. `recommended` holds keyword arguments for `cluster`, and `figures` the plots by name."""

    description: str
    compounds: int
    swept: int  # the number of compounds that each step clustered
    is_sample: bool
    isim: float
    sigma: float
    distribution: str  # a text histogram of the pair similarities, from 0 to 1
    steps: Table
    recommended: dict[str, Any]
    reason: str
    command: str
    path: Path | None
    figures: dict[str, Figure] = field(repr=False)

    def __str__(self) -> str:
        histogram = f"Pair similarities: 0 |{self.distribution}| 1, iSIM {self.isim:.3f}, σ {self.sigma:.3f}"
        lines = [self.description, histogram, "", str(self.steps), "", f"Recommended: {self.command}", self.reason]
        if self.path:
            lines.append(f"Wrote {self.path}.")
        return "\n".join(lines)


def tune_threshold(
    store: Store,
    library: str | Iterable[str],
    *,
    out: str | Path | None = None,
    overwrite: bool = False,
    where: str | None = None,
    fingerprint: str | None = None,
    bits: int | None = None,
    as_drawn: bool | None = None,
    method: str = "bitbirch",
    sigmas: OptionValues = None,
    similarity: OptionValues = None,
    distance: OptionValues = None,
    branching_factor: OptionValues = None,
    recluster: OptionValues = None,
    neighbours: OptionValues = None,
    resolution: OptionValues = None,
    sample: int | str | None = None,
    threads: int | None = None,
) -> Tuning:
    """Cluster `library` at several thresholds, and recommend one. No clustering is stored.

    There are seven steps around the default threshold, unless `sigmas`, `similarity` or (for Butina) `distance` lists
    them. Each is combined with each `branching_factor` of the classic tree and each number of `recluster` rounds, or
    with each of Leiden's `neighbours` and `resolution`. A large library is sampled; `sample` is the sample size, or
    "all". `out` is an HTML file for the plots.

    If the default threshold has a low core coverage, up to four stricter steps follow the seven.
    """
    output_file = None if out is None else resolve_output(store, out, overwrite, ("html", "htm"))
    method = check_choice("method", method, tuple(DEFAULT_SAMPLE_SIZES))
    threads = check_thread_count(threads)
    sample_size = _resolve_sample_size(sample, method)
    plan = SweepPlan(
        fixed_options={"method": method} if branching_factor is None else {"method": method, "classic": True},
        thresholds=parse_option_lists(sigmas=sigmas, similarity=similarity, distance=distance),
        variants=parse_option_lists(
            branching_factor=branching_factor, recluster=recluster, neighbours=neighbours, resolution=resolution
        ),
    )
    if method != "bitbirch" and branching_factor is not None:
        raise UsageError(
            f"{format_parameter('branching_factor')} does not apply to {format_parameter('method', method)}. Omit it."
        )
    libraries = [_get_current_library(store, name) for name in normalise_library_names(library)]
    definition = resolve_definition(libraries, where, (fingerprint, bits, as_drawn), plan.fixed_options, None)
    plan.check_options(get_kind_defaults(definition.fingerprint))

    keys = read_matching_keys(store, libraries, definition.where)
    compound_count = len(keys)
    if compound_count < 2:
        raise InputError(
            f"{', '.join(definition.libraries)} has {format_count(compound_count, 'compound')}"
            f"{_describe_filter(definition)}. A sweep needs at least 2."
        )
    if sample_size is not None and compound_count > sample_size:
        keys = np.sort(keys[sample_row_indices(compound_count, sample_size)])
    max_bytes = get_fingerprint_budget(None, definition, len(keys))
    recipe_id = ensure_fingerprints(store, libraries, definition.fingerprint, threads=threads)
    with store.open_transaction(read_only=True) as session, limit_threads(threads), ProcessPool(threads) as pool:
        disable_idle_timeout(session)
        clustering_name = _choose_unused_name(libraries[0].name, list_clustering_names(session))
        with open_fingerprint_source(session, recipe_id, definition.fingerprint, keys, max_bytes) as source:
            sweep = plan.run_steps(
                source,
                definition,
                _describe_sweep(definition, len(keys), compound_count),
                lambda labels, isims: CoverageSample.from_database(session, keys, labels, isims).measure_coverage(pool),
            )

    recommendation = sweep.recommend_step()
    options = {
        "library": list(definition.libraries),
        "where": definition.where,
        "fingerprint": fingerprint,
        "bits": bits,
        "as_drawn": as_drawn,
        **recommendation.step.options,
    }
    recommended_options = {name: value for name, value in options.items() if value is not None}
    if method == "bitbirch":  # the default method
        del recommended_options["method"]
    command = _format_command(clustering_name, recommended_options)
    table = _build_step_table(sweep, recommendation.step)
    figures = plot_sweep_figures(sweep, recommendation.step)
    if output_file:
        page = render_sweep_page(sweep, table, figures, recommendation, command)
        with write_atomically(output_file) as stream:
            stream.write(page.encode())
    return Tuning(
        description=sweep.description,
        compounds=compound_count,
        swept=len(keys),
        is_sample=len(keys) < compound_count,
        isim=sweep.isim,
        sigma=sweep.sigma,
        distribution=format_sparkline(sweep.pair_similarities),
        steps=table,
        recommended=recommended_options,
        reason=recommendation.reason,
        command=command,
        path=output_file.path if output_file else None,
        figures=figures,
    )


def _get_current_library(store: Store, name: str) -> Library:
    """Apply the queued registrations of the library `name` if the role may write, and return the library."""
    apply_pending_changes(store, name, sync_link=False, skip_if_read_only=True)
    with store.open_transaction(read_only=True) as session:
        return get_library(session, name)


def _resolve_sample_size(sample: int | str | None, method: str) -> int | None:
    """Return the maximum number of compounds to sweep, or None for all."""
    if sample is None:
        return DEFAULT_SAMPLE_SIZES[method]
    if str(sample).lower() == "all":
        return None
    return check_integer("sample", parse_integer_text(sample), 2)


def _describe_filter(definition: ClusteringDefinition) -> str:
    return f" matching {format_parameter('where')}" if definition.where else ""


def _describe_sweep(definition: ClusteringDefinition, swept_count: int, compound_count: int) -> str:
    if definition.method.method != "bitbirch":
        method_name = definition.method.method.title()
    else:
        method_name = "Classic BitBIRCH" if definition.method.classic else "BitBIRCH"
    compounds = f"{compound_count:,} compounds of {', '.join(definition.libraries)}{_describe_filter(definition)}"
    if swept_count == compound_count:
        return f"{method_name} on all {compounds} ({definition.fingerprint})."
    return (
        f"{method_name} on a random sample of {swept_count:,} of the {compounds} ({definition.fingerprint}). "
        "The counts refer to the sample: the whole set has larger clusters and a smaller fraction of singletons. "
        f"Use {format_parameter('sample', 'all')} to sweep the whole set."
    )


def _build_step_table(sweep: Sweep, recommended_step: SweepStep) -> Table:
    """Return one row per step of `sweep`: the swept options, then the metrics."""
    rows = []
    for step in sweep.steps:
        row = {name: value for name, value in step.options.items() if name not in ("method", "classic")}
        row["similarity"] = step.similarity
        if step.options["method"] == "bitbirch":
            row["sigmas"] = round((step.similarity - sweep.isim) / sweep.sigma, 1) if sweep.sigma else None
        row.update(
            clusters=step.cluster_count,
            singletons=step.singleton_count,
            singleton_ratio=round(step.singleton_ratio, 3),
            largest=step.largest_size,
            medoid_isim=None if step.medoid_isim is None else round(step.medoid_isim, 3),
            retention=None if step.retention is None else round(step.retention, 3),
            core_coverage=None if step.core_coverage is None else round(step.core_coverage, 2),
            seconds=round(step.seconds, 2),
            recommended=True if step is recommended_step else None,
        )
        rows.append(row)
    return Table(list(rows[0]), (list(row.values()) for row in rows))


def _choose_unused_name(base_name: str, existing_names: Collection[str]) -> str:
    """Return `base_name`, with a numeric suffix if needed, so that the command modifies no existing clustering."""
    numbered_names = (f"{base_name[: MAX_NAME_CHARS - 10]}_{number}" for number in count(2))
    return next(name for name in chain([base_name], numbered_names) if name not in existing_names)


def _format_command(clustering_name: str, options: Mapping[str, Any]) -> str:
    if options["library"] == [clustering_name]:  # `cluster` defaults to the library of the same name
        options = {name: value for name, value in options.items() if name != "library"}
    return format_cluster_command(clustering_name, options)
