"""Splitting a clustering into parts for machine learning, so that each cluster is in exactly one part."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from molclustdb.algorithms.selection.splits import EXCLUDED, assign_clusters_to_parts
from molclustdb.config.threads import limit_threads
from molclustdb.config.validation import check_integer, check_number, check_sql_condition, check_thread_count
from molclustdb.db.queries.libraries import lock_libraries_against_drop
from molclustdb.db.queries.members import Int64Array
from molclustdb.db.queries.selections import (
    Float64Array,
    SelectedCompounds,
    check_selection_writable,
    read_selection,
    write_selection,
)
from molclustdb.db.store import Store
from molclustdb.errors import InputError, UsageError
from molclustdb.operations.selection.candidates import Candidates, open_candidates
from molclustdb.operations.selection.leakage import LEAKAGE_COLUMNS, measure_leakage, summarise_leakage
from molclustdb.parameter_names import format_parameter
from molclustdb.report.canvas import format_percent
from molclustdb.results.formatting import format_count
from molclustdb.results.table import Result, Table

DEFAULT_FRACTIONS = (0.8, 0.1, 0.1)
PART_NAMES_BY_COUNT = {2: ("train", "test"), 3: ("train", "validation", "test")}
MAX_FOLD_COUNT = 100
FRACTION_SUM_TOLERANCE = 0.0101  # accepts 0.33,0.33,0.33
MAX_UNREPORTED_DEVIATION = 0.02  # of a part's actual fraction from the requested one
EXCLUDED_PART_NAME = "excluded"
# A strict split is refused beyond these limits.
MAX_EXCLUDED_FRACTION = 0.5
MIN_RELATIVE_PART_SIZE = 0.5  # a part's actual fraction, divided by the requested one


@dataclass(frozen=True)
class SplitResult(Result):
    """The summary of a stored split. `parts` has each part's size and, if it was measured, its leakage."""

    split: str
    clustering: str
    run_id: int
    compounds: int
    parts: Table
    remarks: list[str]
    max_similarity: float | None = None
    excluded: int = 0  # the number of `compounds` that `max_similarity` left out

    def __str__(self) -> str:
        heading = f"{self.split}: {format_count(self.compounds, 'compound')} of {self.clustering}, with no cluster cut"
        heading += (
            "." if self.max_similarity is None else f" and no pair across parts at {self.max_similarity} or more."
        )
        return "\n".join([heading, str(self.parts), *self.remarks])


def split_clustering(
    store: Store,
    name: str,
    *,
    clustering: str,
    fractions: str | Iterable[float] | None = None,
    folds: int | None = None,
    max_similarity: float | None = None,
    where: str | None = None,
    seed: int = 0,
    leakage: bool = True,
    replace: bool = False,
    threads: int | None = None,
) -> SplitResult:
    """Assign whole clusters of `clustering` to parts, or to `folds` equal folds, and store the split as `name`.

    `fractions` has three values for train, validation and test (by default 0.8, 0.1, 0.1), or two for train and test.
    `where` restricts the compounds, and `seed` determines the assignment. `leakage` measures each held-out compound's
    highest similarity to the training part, which for a fold is all other folds. `replace` overwrites a stored split.

    With `max_similarity`, no two compounds in different parts have that similarity or more. The compounds that have to
    be left out for that are in the part "excluded".
    """
    part_fractions = _resolve_part_fractions(fractions, folds)
    if max_similarity is not None:
        max_similarity = check_number("max_similarity", max_similarity, 0.01, 1)
    where = check_sql_condition(where)
    seed = check_integer("seed", seed, 0)
    threads = check_thread_count(threads)
    with store.open_transaction() as session:
        check_selection_writable(session, "split", name, replace)

    with open_candidates(store, clustering, [], where) as candidates:
        assert candidates.clustering
        run_id = candidates.clustering.run_id
        members = candidates.members
        _, cluster_indices, cluster_sizes = np.unique(members.cluster_ids, return_inverse=True, return_counts=True)
        if len(cluster_sizes) < len(part_fractions):
            where_clause = f" that satisfy {format_parameter('where')}" if where else ""
            raise InputError(
                f"{len(part_fractions)} parts need as many clusters, and {clustering} has {len(cluster_sizes)}"
                f"{where_clause}. Request fewer parts, or cluster at a higher {format_parameter('similarity')}."
            )
        if max_similarity is None:
            cluster_parts = assign_clusters_to_parts(cluster_sizes, list(part_fractions.values()), seed)
            compound_parts = cluster_parts[cluster_indices]
        else:
            with limit_threads(threads):
                compound_parts = _assign_strict_parts(candidates, cluster_indices, part_fractions, max_similarity, seed)
        if leakage:
            similarities = measure_leakage(candidates, compound_parts, folds is not None, threads)
        else:
            similarities = np.full(len(members), np.nan)

    part_names = list(part_fractions)
    if excluded_count := int(np.count_nonzero(compound_parts == EXCLUDED)):
        compound_parts = np.where(compound_parts == EXCLUDED, len(part_names), compound_parts)
        part_names.append(EXCLUDED_PART_NAME)
    order = np.argsort(compound_parts, kind="stable")
    compounds = SelectedCompounds(
        members.keys[order], members.cluster_ids[order], similarities[order], compound_parts[order], part_names
    )
    settings = {"fractions": part_fractions, "where": where, "seed": seed, "max_similarity": max_similarity}
    with store.open_transaction() as session:
        lock_libraries_against_drop(session, candidates.libraries)
        write_selection(
            session, "split", name, compounds, clustering=clustering, run_id=run_id, settings=settings, replace=replace
        )
    parts = _summarise_parts(part_names, compound_parts, cluster_indices, similarities if leakage else None)
    remarks = _build_remarks(parts, part_fractions, int(cluster_sizes.max()), leakage, max_similarity)
    return SplitResult(name, clustering, run_id, len(members), parts, remarks, max_similarity, excluded_count)


def get_split(store: Store, name: str) -> Table:
    """Return each compound of the split `name`, with its part, similarity to the training set and properties."""
    with store.open_transaction(read_only=True, snapshot=True) as session:
        return read_selection(session, "split", name)


def _resolve_part_fractions(fractions: str | Iterable[float] | None, folds: int | None) -> dict[str, float]:
    """Validate `fractions` and `folds`, and map the name of each non-empty part to its fraction."""
    if folds is not None:
        if fractions is not None:
            raise UsageError(f"Pass {format_parameter('fractions')} or {format_parameter('folds')}, not both.")
        fold_count = check_integer("folds", folds, 2, MAX_FOLD_COUNT)
        return {f"fold_{fold}": 1 / fold_count for fold in range(1, fold_count + 1)}
    if fractions is None:
        fractions = DEFAULT_FRACTIONS
    items = fractions.split(",") if isinstance(fractions, str) else fractions
    values = [check_number("fractions", item, 0, 1) for item in items] if isinstance(items, Iterable) else []
    if len(values) not in PART_NAMES_BY_COUNT or not math.isclose(sum(values), 1, abs_tol=FRACTION_SUM_TOLERANCE):
        raise UsageError(
            f"{format_parameter('fractions')} must be two or three numbers that add up to 1, such as 0.8,0.1,0.1, "
            f"got {fractions!r}."
        )
    part_names = PART_NAMES_BY_COUNT[len(values)]
    part_fractions = {part: value for part, value in zip(part_names, values, strict=True) if value}
    if "train" not in part_fractions or len(part_fractions) < 2:
        raise UsageError(
            f"{format_parameter('fractions')} must be above 0 for the training part and at least one other part, "
            f"got {fractions!r}."
        )
    return part_fractions


def _assign_strict_parts(
    candidates: Candidates, labels: Int64Array, part_fractions: dict[str, float], max_similarity: float, seed: int
) -> Int64Array:
    """Return each candidate's part index, or `EXCLUDED`. Raise `InputError` if the parts exceed the limits above."""
    # Deferred, so that other splits do not load numba.
    from molclustdb.algorithms.bits import Cutoff
    from molclustdb.algorithms.selection.strict_splits import assign_strict_parts
    from molclustdb.operations.clustering.fingerprint_loader import load_fingerprint_rows

    clustering = candidates.clustering
    assert clustering
    fingerprint = clustering.definition.fingerprint
    rows = load_fingerprint_rows(candidates.session, clustering.recipe_id, fingerprint, candidates.keys)
    requested = list(part_fractions.values())
    parts = assign_strict_parts(rows, labels, requested, Cutoff(max_similarity), seed)
    counts = np.bincount(parts[parts != EXCLUDED], minlength=len(requested))
    actual, excluded_fraction = counts / counts.sum(), 1 - counts.sum() / len(parts)
    if excluded_fraction > MAX_EXCLUDED_FRACTION or (actual / requested).min() < MIN_RELATIVE_PART_SIZE:
        raise InputError(
            f"The fractions cannot be reached with {format_parameter('max_similarity', max_similarity)}, so nothing "
            f"was stored. {_describe_parts(part_fractions, actual)} It excludes {len(parts) - counts.sum():,} of the "
            f"{len(parts):,} compounds. {_format_strict_advice()}"
        )
    return parts


def _describe_parts(part_names: Iterable[str], fractions: Iterable[float]) -> str:
    shares = (f"{name} {format_percent(fraction)}" for name, fraction in zip(part_names, fractions, strict=True))
    return f"The closest split found has {', '.join(shares)}."


def _format_strict_advice() -> str:
    return f"Raise {format_parameter('max_similarity')}, or split a clustering with smaller clusters, which stay whole."


def _summarise_parts(
    part_names: list[str], compound_parts: Int64Array, labels: Int64Array, similarities: Float64Array | None
) -> Table:
    """Return one row per part. `similarities` has each compound's leakage, or is None if that was not measured."""
    rows = []
    included_count = int(np.bincount(compound_parts)[np.not_equal(part_names, EXCLUDED_PART_NAME)].sum())
    for part_index, part_name in enumerate(part_names):
        is_in_part = compound_parts == part_index
        compound_count = int(is_in_part.sum())
        cluster_count = len(np.unique(labels[is_in_part]))
        fraction = None if part_name == EXCLUDED_PART_NAME else compound_count / included_count
        leakage_values = [] if similarities is None else summarise_leakage(similarities[is_in_part])
        rows.append((part_name, compound_count, fraction, cluster_count, *leakage_values))
    leakage_columns = () if similarities is None else LEAKAGE_COLUMNS
    return Table(["part", "compounds", "fraction", "clusters", *leakage_columns], rows)


def _build_remarks(
    parts: Table,
    part_fractions: dict[str, float],
    max_cluster_size: int,
    has_leakage: bool,
    max_similarity: float | None,
) -> list[str]:
    """Explain the leakage columns of `parts`, and any large deviation from the requested `part_fractions`."""
    remarks = []
    if has_leakage:
        training_set = "part" if "train" in part_fractions else "folds"
        remarks.append(
            f"Leakage: `nearest` is a compound's highest similarity in the training {training_set}, "
            "and `share_S` the share of compounds at S or more."
        )
    if len(parts) > len(part_fractions):
        counts = parts["compounds"]
        remarks.append(
            f"The guarantee excludes {format_percent(counts[-1] / sum(counts))} of the compounds. "
            "The fractions are of the others."
        )
    actual = parts["fraction"][: len(part_fractions)]
    misses_fractions = np.abs(np.subtract(actual, list(part_fractions.values()))).max() > MAX_UNREPORTED_DEVIATION
    if misses_fractions and max_similarity is not None:
        remarks.append(
            f"The parts miss their fractions. {_describe_parts(part_fractions, actual)} {_format_strict_advice()}"
        )
    elif misses_fractions:
        remarks.append(
            f"The parts miss their fractions, because clusters stay whole and the largest has {max_cluster_size:,} "
            f"compounds. A clustering at a higher {format_parameter('similarity')} has smaller ones."
        )
    return remarks
