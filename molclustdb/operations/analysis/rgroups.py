"""The `decompose` operation: the R-group table of one cluster."""

import math
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from molclustdb.algorithms.rgroup_sites import choose_matches, label_sites
from molclustdb.chem.process_pool import ProcessPool
from molclustdb.config.validation import MAX_CLUSTER_ID, check_integer, check_thread_count
from molclustdb.db.queries.annotations import ClusterLabel, fetch_cluster_labels
from molclustdb.db.queries.chemotypes import fetch_member_samples
from molclustdb.db.queries.clusterings import get_clustering
from molclustdb.db.queries.libraries import check_library_name
from molclustdb.db.queries.property_statistics import list_property_names
from molclustdb.db.queries.rgroups import SeriesMember, fetch_series_members
from molclustdb.db.store import Store
from molclustdb.errors import InputError, NotFoundError
from molclustdb.formats.column_selection import add_property_prefixes
from molclustdb.formats.output_files import OutputFile, write_atomically
from molclustdb.operations.analysis.chemotypes import SUBSTRUCTURE_TASK
from molclustdb.operations.analysis.report_properties import is_concentration
from molclustdb.operations.compounds.property_names import resolve_member_property_name
from molclustdb.operations.output_protection import resolve_output
from molclustdb.operations.table_output import resolve_table_output, write_result_table
from molclustdb.parameter_names import format_parameter
from molclustdb.progress import log_note, track_progress
from molclustdb.report.rgroup_table import RGroupTable, Series
from molclustdb.results.formatting import format_count

DESCRIBE_CORE_TASK = "molclustdb.chem.rgroups:describe_core"
LIST_MATCHES_TASK = "molclustdb.chem.rgroups:list_core_matches"
CUT_TASK = "molclustdb.chem.rgroups:cut_rgroups"
MEMBERS_PER_TASK = 250
CORE_SAMPLE_SIZE = 150  # the core of a smaller sample can be too specific for the other members
PAGE_FORMATS = ("html", "htm")

Decomposition = tuple[str, dict[int, str]]  # the core's SMILES, and the R-groups by label


def decompose_cluster(
    store: Store,
    clustering: str,
    cluster_id: int,
    *,
    core: str | None = None,
    property: str | Iterable[str] | None = None,
    out: str | Path | None = None,
    overwrite: bool = False,
    threads: int | None = None,
) -> RGroupTable:
    """Cut the parents of the members of `cluster_id` into the SMARTS `core` and its R-groups.

    The default core is the cluster's common substructure. `property` names the properties or computed columns to show,
    and the first one orders the rows. `out` is an HTML page or a file in an export format.
    """
    cluster_id = check_integer("cluster_id", cluster_id, 1, MAX_CLUSTER_ID)
    threads = check_thread_count(threads)
    names = list(dict.fromkeys([property] if isinstance(property, str) else property or ()))
    for name in names:
        check_library_name(name, "property")
    output_file = None if out is None else _resolve_output(store, out, overwrite)
    stored_names = [resolve_member_property_name(store, clustering, name, threads) for name in names]
    with store.open_transaction(read_only=True, snapshot=True) as session:
        stored_clustering = get_clustering(session, clustering)
        if stored_clustering.definition.fingerprint.is_imported:
            raise InputError(f"{clustering} was made from an FPS file. Import the structures to get R-groups.")
        members = fetch_series_members(session, stored_clustering.clustering_id, cluster_id, stored_names)
        if not members:
            raise NotFoundError(f"{clustering} has no cluster {cluster_id}. The view molclust.clusters lists them.")
        for index, name in enumerate(stored_names):
            is_empty = name == names[index] and all(member.values[index] is None for member in members)
            if is_empty and name not in (known_names := list_property_names(session, clustering)):
                raise NotFoundError.from_known_names("property", name, known_names, "These compounds have none.")
        label = fetch_cluster_labels(session, clustering).get(cluster_id, ClusterLabel(None, None))
        (sample,) = fetch_member_samples(session, stored_clustering.clustering_id, [cluster_id], CORE_SAMPLE_SIZE)

    with ProcessPool(threads) as pool:
        core = (core or "").strip() or _find_core(pool, sample.smiles, cluster_id)
        core_smarts, labels, decompositions = _decompose_members(pool, members, core)
    rgroup_columns = [f"R{label}" for label in labels]
    columns = ["library", "compound", "smiles", "matches_core", "core", *rgroup_columns]
    value_columns = add_property_prefixes(names, reserved_names=[*columns, "properties"])
    is_lowest_first = bool(names) and is_concentration(names[0])
    rows = []
    for index in _order_members(members, decompositions, is_lowest_first):
        member = members[index]
        member_core, rgroups = decompositions.get(index, (None, {}))
        structures = (member.smiles, index in decompositions, member_core, *map(rgroups.get, labels))
        rows.append((member.library, member.compound, *structures, *(member.values or [member.properties])))
    series = Series(clustering, cluster_id, label.name, label.note, core_smarts, rgroup_columns, value_columns)
    table = RGroupTable(series, columns + (value_columns or ["properties"]), rows)
    if output_file and output_file.format in PAGE_FORMATS:
        page = table.render_page(threads).encode()
        with write_atomically(output_file) as file:
            file.write(page)
    elif output_file:
        write_result_table(output_file, table)
    return table


def _resolve_output(store: Store, out: str | Path, overwrite: bool) -> OutputFile:
    if Path(out).suffix.lower().removeprefix(".") in PAGE_FORMATS:
        return resolve_output(store, out, overwrite, PAGE_FORMATS)
    return resolve_table_output(store, out, overwrite, has_structures=True)


def _find_core(pool: ProcessPool, sample: list[str], cluster_id: int) -> str:
    """Return the SMARTS of the common substructure of `sample`, as `chemotypes` finds it."""
    (result,), _ = pool.map_items(SUBSTRUCTURE_TASK, [sample])
    smarts, _, timed_out = result or (None, 0, True)
    if smarts is None:
        cause = "The search for a common core timed out" if timed_out else "No core is common to 75% of the members"
        raise InputError(f"{cause} in cluster {cluster_id}. Pass a SMARTS as {format_parameter('core')}.")
    if timed_out:
        log_note("The search for a common core timed out, so a larger one may exist.")
    return smarts


def _decompose_members(
    pool: ProcessPool, members: Sequence[SeriesMember], core: str
) -> tuple[str, list[int], dict[int, Decomposition]]:
    """Return the SMARTS that was matched, the ascending labels, and the decompositions by index into `members`."""
    (description,), errors = pool.map_items(DESCRIBE_CORE_TASK, [core])
    if errors:
        raise InputError(f"Cannot read {format_parameter('core')} {core!r:.200}: {errors[0]}. Correct the SMARTS.")
    core_smarts, given_atoms_by_label = description

    def run_task(task: str, items_by_index: dict[int, Any], argument: object) -> dict[int, Any]:
        """Return the non-empty results of `task` by member index, and report the members on which it fails."""
        indices = list(items_by_index)
        results_by_index: dict[int, Any] = {}
        chunks = (indices[start : start + MEMBERS_PER_TASK] for start in range(0, len(indices), MEMBERS_PER_TASK))
        batches = ((chunk, [items_by_index[index] for index in chunk]) for chunk in chunks)
        with track_progress("Finding R-groups", len(indices)) as advance:
            for chunk, (results, errors) in pool.map_batches(task, batches, argument):
                results_by_index.update((index, result) for index, result in zip(chunk, results, strict=True) if result)
                for position, message in errors.items():
                    log_note(f"{members[chunk[position]].compound!r} is listed as not matching: {message}.")
                advance(len(chunk))
        return results_by_index

    alternatives = run_task(LIST_MATCHES_TASK, dict(enumerate(member.parent_smiles for member in members)), core)
    matches = choose_matches(list(alternatives.values()), given_atoms_by_label)
    atoms_by_label, bonds_by_label = label_sites(matches, given_atoms_by_label)
    requests = {
        index: (members[index].parent_smiles, atoms, bonds)
        for index, (atoms, _), bonds in zip(alternatives, matches, bonds_by_label, strict=True)
    }
    decompositions = run_task(CUT_TASK, requests, atoms_by_label)
    if not decompositions:
        raise InputError(
            f"None of the cluster's {format_count(len(members), 'member')} matches {format_parameter('core')} "
            f"{core!r:.200}. Write aromatic atoms in lower case, or omit it to use the common substructure."
        )
    return core_smarts, list(atoms_by_label), decompositions


def _order_members(
    members: Sequence[SeriesMember], decompositions: dict[int, Decomposition], is_lowest_first: bool
) -> list[int]:
    """Return indices into `members`: those that match first, and then by their number, with missing ones last."""

    def get_sort_key(index: int) -> tuple[bool, float]:
        number = members[index].number
        return index not in decompositions, math.inf if number is None else number if is_lowest_first else -number

    return sorted(range(len(members)), key=get_sort_key)
