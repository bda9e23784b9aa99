"""Creating a named, ranked selection of compounds, and reading it back."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from molclustdb.config.definition import get_kind_defaults
from molclustdb.config.threads import limit_threads
from molclustdb.config.validation import (
    check_boolean,
    check_choice,
    check_integer,
    check_number,
    check_sql_condition,
    check_thread_count,
)
from molclustdb.db.queries.libraries import Library, check_library_name, lock_libraries_against_drop
from molclustdb.db.queries.selections import (
    SelectedCompounds,
    check_selection_writable,
    read_selection,
    write_selection,
)
from molclustdb.db.store import Store
from molclustdb.errors import InputError, UsageError
from molclustdb.operations.clustering.definition_resolver import normalise_library_names
from molclustdb.operations.compounds.property_names import resolve_member_property_name, resolve_property_name
from molclustdb.operations.matching.filters import check_substructure_filter
from molclustdb.operations.search.identity import find_strictest_matches, get_updated_libraries
from molclustdb.operations.selection.candidates import Candidates, open_candidates
from molclustdb.operations.selection.enriched import pick_enriched
from molclustdb.operations.selection.representatives import pick_from_clusters, pick_medoids
from molclustdb.parameter_names import format_parameter
from molclustdb.progress import log_note
from molclustdb.results.formatting import format_count
from molclustdb.results.table import Table

METHODS = ("clusters", "medoids", "maxmin", "sphere", "enriched")
DIVERSITY_METHODS = ("maxmin", "sphere")
METHODS_BY_OPTION = {
    "fingerprint": DIVERSITY_METHODS,
    "bits": DIVERSITY_METHODS,
    "as_drawn": DIVERSITY_METHODS,
    "similarity": ("sphere",),
    "rank_by": ("sphere", "enriched"),
    "ascending": ("sphere", "enriched"),
    "active": ("enriched",),
    "per_cluster": ("enriched",),
}
DEFAULT_PER_CLUSTER = 5
MAX_PRINTED_ROWS = 10


class PickResult(Table):
    """The compounds of the pick `name` in rank order. `summary` describes how they were selected."""

    def __init__(self, name: str, summary: str, table: Table) -> None:
        super().__init__(table.columns, table.iter_rows())
        self.name = name
        self.summary = summary

    def __str__(self) -> str:
        """Show the summary and the first rows, without their `properties`."""
        columns = [column for column in self.columns if column != "properties"]
        preview = Table(columns, zip(*map(self.head(MAX_PRINTED_ROWS).column, columns), strict=True))
        lines = [self.summary, str(preview)]
        if len(self) > MAX_PRINTED_ROWS:
            lines.append(f"... and {len(self) - MAX_PRINTED_ROWS:,} more, in the view molclust.picks.")
        return "\n".join(lines)


@dataclass
class PickOptions:
    """The validated options of a pick. The field names are the stored settings keys, and None means omitted."""

    count: int
    method: str
    where: str | None
    similarity: float | None
    avoid: list[str] | None
    rank_by: str | None
    ascending: bool | None
    active: str | None
    per_cluster: int | None
    fingerprint: str | None
    bits: int | None
    as_drawn: bool | None

    def check_consistency(self, has_clustering: bool) -> None:
        """Raise `UsageError` if the options conflict with each other or with the source of the candidates."""
        if not has_clustering and self.method not in DIVERSITY_METHODS:
            raise UsageError(
                f"{format_parameter('method', self.method)} needs {format_parameter('clustering')}. "
                "For a library, use maxmin or sphere."
            )
        for option, methods in METHODS_BY_OPTION.items():
            if getattr(self, option) is not None and self.method not in methods:
                alternatives = " or ".join(format_parameter("method", method) for method in methods)
                raise UsageError(
                    f"{format_parameter(option)} does not apply to {format_parameter('method', self.method)}. "
                    f"Omit it, or use {alternatives}."
                )
        if self.method == "enriched" and self.active is None:
            raise UsageError(
                f"{format_parameter('method', 'enriched')} needs {format_parameter('active')}, "
                'a condition such as "inhibition > 50".'
            )
        if self.rank_by is not None:
            check_library_name(self.rank_by, "property")
        if self.ascending and self.rank_by is None:
            raise UsageError(
                f"{format_parameter('ascending')} has no effect without {format_parameter('rank_by')}. "
                "Pass both or neither."
            )
        if self.similarity == 0:
            raise UsageError(
                f"With {format_parameter('similarity', 0)} the first pick would exclude all others. Use a higher value."
            )

    def to_settings(self) -> dict[str, Any]:
        """Return the options that are set, for storage with the pick."""
        return {option: value for option, value in vars(self).items() if value is not None}


def pick_compounds(
    store: Store,
    name: str,
    *,
    count: int,
    clustering: str | None = None,
    library: str | Iterable[str] | None = None,
    where: str | None = None,
    substructure: str | None = None,
    smarts: str | None = None,
    method: str | None = None,
    similarity: float | None = None,
    avoid: str | Iterable[str] | None = None,
    rank_by: str | None = None,
    ascending: bool = False,
    active: str | None = None,
    per_cluster: int | None = None,
    fingerprint: str | None = None,
    bits: int | None = None,
    as_drawn: bool | None = None,
    replace: bool = False,
    threads: int | None = None,
) -> PickResult:
    """Select `count` compounds of `clustering` or `library`, and store them as the pick `name`.

    `method` is "clusters" (the default for a clustering), "medoids", "maxmin" (the default for a library) or "sphere".
    `where`, and `substructure` or `smarts`, restrict the candidates. None is picked that has a match in the libraries
    `avoid`. "maxmin" and "sphere" also treat the compounds of those libraries as earlier picks.
    "sphere" visits the candidates in order of the property `rank_by`, highest first unless `ascending`, and
    skips those at or above `similarity` to a pick. The method "enriched" takes up to `per_cluster` compounds that meet
    the condition `active` from each cluster, most enriched first. `replace` overwrites an existing pick.
    """
    if (clustering is None) == (library is None):
        raise UsageError(f"Pass either {format_parameter('clustering')} or {format_parameter('library')} to pick from.")
    default_method = "maxmin" if clustering is None else "clusters"
    options = PickOptions(
        count=check_integer("count", count, 1),
        method=check_choice("method", method or default_method, METHODS),
        where=check_sql_condition(where),
        similarity=None if similarity is None else check_number("similarity", similarity, 0, 1),
        avoid=None if avoid is None else normalise_library_names(avoid),
        rank_by=rank_by,
        ascending=check_boolean("ascending", ascending or False) or None,
        active=check_sql_condition(active, "active"),
        per_cluster=None if per_cluster is None else check_integer("per_cluster", per_cluster, 1),
        fingerprint=fingerprint,
        bits=None if bits is None else check_integer("bits", bits, 1),
        as_drawn=as_drawn,
    )
    options.check_consistency(has_clustering=clustering is not None)
    threads = check_thread_count(threads)
    substructure_query = check_substructure_filter(substructure, smarts)
    with store.open_transaction() as session:
        check_selection_writable(session, "pick", name, replace)

    libraries = get_updated_libraries(
        store, [] if library is None else normalise_library_names(library), sync_links=True
    )
    if rank_by is not None and clustering is not None:
        options.rank_by = resolve_member_property_name(store, clustering, rank_by, threads)
    elif rank_by is not None:
        options.rank_by = resolve_property_name(store, libraries, rank_by, threads)
    with open_candidates(store, clustering, libraries, options.where, substructure_query) as candidates:
        library_names = [candidate_library.name for candidate_library in candidates.libraries]
        source_name = clustering or ", ".join(library_names)
        avoided_libraries = get_updated_libraries(store, options.avoid or (), sync_links=True)
        if avoided_libraries:
            _exclude_matches(candidates, avoided_libraries, options.method, threads)
        if substructure_query and not len(candidates.keys):
            raise InputError(
                f"No candidate of {source_name} matches {format_parameter(substructure_query.kind)}, so nothing was "
                "stored. Check the query and any condition."
            )
        compounds = _select_compounds(candidates, options, avoided_libraries, threads)
        if len(compounds.keys) < options.count and options.method != "enriched":  # that logs its own reason
            _report_shortfall(options, source_name, len(compounds.keys), len(candidates.keys))

    run_id = candidates.clustering.run_id if candidates.clustering else None
    settings = options.to_settings() | {"libraries": library_names}
    settings |= substructure_query.to_settings() if substructure_query else {}
    with store.open_transaction() as session:
        lock_libraries_against_drop(session, candidates.libraries)
        write_selection(
            session, "pick", name, compounds, clustering=clustering, run_id=run_id, settings=settings, replace=replace
        )
        table = read_selection(session, "pick", name, value_property=options.rank_by)
    return PickResult(name, _format_summary(name, source_name, options, compounds), table)


def get_pick(store: Store, name: str) -> Table:
    """Return the compounds of the pick `name` in rank order, with their properties."""
    with store.open_transaction(read_only=True, snapshot=True) as session:
        return read_selection(session, "pick", name)


def _exclude_matches(
    candidates: Candidates, avoided_libraries: list[Library], method: str, threads: int | None
) -> None:
    """Remove from `candidates` the compounds that match one of `avoided_libraries` at any level."""
    libraries = [*candidates.libraries, *avoided_libraries]
    if method in DIVERSITY_METHODS and any(library.fingerprint.is_imported for library in libraries):
        return  # an FPS file has no structures, so only the similarity of its fingerprints can be avoided
    matches = find_strictest_matches(candidates.store, candidates.libraries, None, avoided_libraries, threads)
    candidates.excluded_keys = np.array(sorted(matches), np.int64)
    if matches:
        names = ", ".join(library.name for library in avoided_libraries)
        log_note(f"Excluded {format_count(len(matches), 'compound')} with a match in {names}.")


def _select_compounds(
    candidates: Candidates, options: PickOptions, avoided_libraries: list[Library], threads: int | None
) -> SelectedCompounds:
    """Run `options.method` on `candidates`, and record in `options` the defaults that it used."""
    if options.method == "medoids":
        return pick_medoids(candidates, options.count)
    if options.method == "clusters":
        return pick_from_clusters(candidates, options.count)
    if options.active:
        options.per_cluster = options.per_cluster or DEFAULT_PER_CLUSTER
        return pick_enriched(
            candidates, options.count, options.active, options.per_cluster, options.rank_by, bool(options.ascending)
        )

    # Deferred, so that a pick of representatives does not load numba.
    from molclustdb.operations.compounds.fingerprint_backfill import ensure_fingerprints
    from molclustdb.operations.selection.diversity import DiversityPicker

    store, clustering = candidates.store, candidates.clustering
    default_fingerprint = clustering.definition.fingerprint if clustering else candidates.libraries[0].fingerprint
    fingerprint = default_fingerprint.with_options(options.fingerprint, options.bits, options.as_drawn)
    options.fingerprint = fingerprint.kind
    options.bits = fingerprint.bits
    options.as_drawn = fingerprint.as_drawn
    recipe_id = ensure_fingerprints(
        store,
        [*candidates.libraries, *avoided_libraries],
        fingerprint,
        preferred_recipe_id=clustering.recipe_id if clustering else None,
        threads=threads,
    )
    # A new transaction is needed, because the candidates' snapshot predates any backfilled fingerprints.
    with store.open_transaction(read_only=True) as session, limit_threads(threads):
        picker = DiversityPicker(session, candidates, avoided_libraries, recipe_id, fingerprint)
        if options.method == "maxmin":
            return picker.pick_by_maxmin(options.count)
        options.similarity = options.similarity or get_kind_defaults(fingerprint).butina_threshold
        return picker.pick_by_sphere(options.count, options.similarity, options.rank_by, bool(options.ascending))


def _report_shortfall(options: PickOptions, source_name: str, picked_count: int, candidate_count: int) -> None:
    """Log why fewer than `options.count` compounds were picked. Raise `InputError` if `where` matched nothing."""
    if not candidate_count and options.where:
        avoid_clause = f" and has no match in {format_parameter('avoid')}" if options.avoid else ""
        raise InputError(
            f"No compound of {source_name} satisfies {format_parameter('where')}{avoid_clause}, "
            "so nothing was stored. Check the condition."
        )
    if picked_count == candidate_count:
        reason = "there are no more candidates"
    elif options.method == "medoids":
        reason = f"no more candidates are medoids. {format_parameter('method', 'clusters')} also picks other members"
    else:
        avoid_clause = f" or of a compound in {format_parameter('avoid')}" if options.avoid else ""
        reason = (
            f"all others are within {options.similarity:g} of a pick{avoid_clause}. "
            f"A higher {format_parameter('similarity')} gives more picks"
        )
    log_note(f"Picked {picked_count:,}, not {options.count:,}: {reason}.")


def _format_summary(name: str, source_name: str, options: PickOptions, compounds: SelectedCompounds) -> str:
    """Describe the pick's size, source and options in one sentence."""
    heading = f"{name}: {format_count(len(compounds.keys), 'compound')} of {source_name}"
    if compounds.cluster_ids is not None:
        heading += f", from {format_count(len(set(compounds.cluster_ids.tolist())), 'cluster')}"
    details = [f"method {options.method}"]
    if options.active:
        details.append(f"{int((compounds.label_indices == 0).sum()):,} from enriched clusters")
    if options.similarity:
        details.append(f"similarity {options.similarity:g}")
    if options.rank_by:
        details.append(f"{'lowest' if options.ascending else 'highest'} {options.rank_by} first")
    if options.avoid:
        details.append(f"avoiding {', '.join(options.avoid)}")
    return f"{heading} ({', '.join(details)})."
