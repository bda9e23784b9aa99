"""The `cluster` and `rollback` operations: validate the arguments, lock the clustering, plan, compute and publish."""

import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import replace
from datetime import datetime
from typing import NamedTuple, Self, Unpack

from molclustdb.config.definition import ClusteringDefinition
from molclustdb.config.method_options import MethodOptions
from molclustdb.config.threads import limit_threads
from molclustdb.config.validation import check_boolean, check_integer, check_thread_count
from molclustdb.db.queries.clusterings import Clustering, find_clustering, get_clustering, lock_clustering
from molclustdb.db.queries.compound_keys import get_watermarks
from molclustdb.db.queries.libraries import Library, check_library_name, lock_libraries_against_drop
from molclustdb.db.queries.runs import RunKind, advance_watermarks, insert_failed_run, prepare_run_transaction
from molclustdb.db.session import Session
from molclustdb.db.store import Store
from molclustdb.errors import ConflictError, DatabaseError, MolclustError, NotFoundError, ResourceError, UsageError
from molclustdb.operations.clustering.compound_selection import select_compounds
from molclustdb.operations.clustering.definition_resolver import (
    resolve_definition,
    resolve_library_names,
    synchronise_libraries,
)
from molclustdb.operations.clustering.memory_budget import parse_memory_size
from molclustdb.operations.clustering.recipe_update import has_outdated_fingerprints, update_default_recipes
from molclustdb.operations.clustering.run_summary import RunSummary, get_current_run_summary
from molclustdb.operations.matching.filters import check_substructure_filter
from molclustdb.parameter_names import format_parameter


class SettingsChangedError(ConflictError):
    """The arguments differ from the stored settings of the clustering, and no rebuild was requested."""


def run_clustering(
    store: Store,
    name: str,
    *,
    library: str | Iterable[str] | None = None,
    where: str | None = None,
    substructure: str | None = None,
    smarts: str | None = None,
    fingerprint: str | None = None,
    bits: int | None = None,
    as_drawn: bool | None = None,
    refresh: bool = False,
    rebuild: bool = False,
    threads: int | None = None,
    memory: str | int | None = None,
    dask: str | None = None,
    wait: bool = True,
    create: bool = True,
    **method_options: Unpack[MethodOptions],
) -> RunSummary:
    """Build the clustering `name` or, if it exists, add its new compounds and remove the withdrawn ones.

    `library`, `where`, `substructure` or `smarts`, `fingerprint`, `bits`, `as_drawn` and `method_options` (see
    `MethodOptions`) are settings: an omitted one keeps its stored value, and a changed one requires `rebuild`.
    `refresh` lets every compound move to its nearest cluster.
    `threads`, `memory` and `dask` apply to this run only, and never change the result.

    If `wait` is false, a concurrent run of the clustering is an error. If `create` is false, a missing clustering is.
    """
    start_time = time.monotonic()
    check_library_name(name, "clustering")
    refresh = check_boolean("refresh", refresh or False)
    rebuild = check_boolean("rebuild", rebuild or False)
    if refresh and rebuild:
        raise UsageError(f"Give {format_parameter('refresh', True)} or {format_parameter('rebuild', True)}, not both.")
    resources = _check_resources(threads, memory, dask)
    substructure_query = check_substructure_filter(substructure, smarts)

    with _FailureRecorder(store) as recorder, _open_run_transaction(store, name, wait) as (session, started_at):
        current = find_clustering(session, name) if create else get_clustering(session, name)
        requested_kind: RunKind = "update"
        if rebuild or current is None:
            requested_kind = "build"
        elif refresh:
            requested_kind = "refresh"
        recorder.start_recording(current, requested_kind, started_at)

        stored_definition = current.definition if current else None
        libraries = synchronise_libraries(store, resolve_library_names(name, library, stored_definition))
        fingerprint_options = fingerprint, bits, as_drawn
        definition = resolve_definition(libraries, where, fingerprint_options, method_options, stored_definition)
        if substructure is not None or smarts is not None:  # a blank query clears the stored one
            definition = replace(definition, substructure_query=substructure_query)
        if stored_definition and not rebuild:
            _check_settings_unchanged(name, definition, stored_definition)
        recorder.definition = definition

        is_changed = _execute_run(
            store, session, name, requested_kind, definition, libraries, resources, started_at, current, base=current
        )
        return get_current_run_summary(session, name, is_changed, time.monotonic() - start_time)


def rollback_clustering(
    store: Store,
    clustering: str,
    run: int,
    *,
    threads: int | None = None,
    memory: str | int | None = None,
    dask: str | None = None,
) -> RunSummary:
    """Publish the clusters and settings of the earlier `run` as a new run of `clustering`.

    Compounds registered or withdrawn since `run` are added or removed as in an update. `threads`, `memory` and `dask`
    are as for `run_clustering`.
    """
    start_time = time.monotonic()
    run = check_integer("run", run, 1)
    resources = _check_resources(threads, memory, dask)

    with _FailureRecorder(store) as recorder, _open_run_transaction(store, clustering, True) as (session, started_at):
        base = get_clustering(session, clustering, run)
        current = get_clustering(session, clustering)
        recorder.start_recording(current, "rollback", started_at)
        libraries = synchronise_libraries(store, base.definition.libraries)
        recorder.definition = base.definition

        is_changed = _execute_run(
            store, session, clustering, "rollback", base.definition, libraries, resources, started_at, current, base
        )
        return get_current_run_summary(session, clustering, is_changed, time.monotonic() - start_time)


class _Resources(NamedTuple):
    """The validated `threads`, `memory` (in bytes) and `dask` arguments. None selects the default."""

    thread_count: int | None
    memory_limit: int | None
    dask_address: str | None


def _execute_run(
    store: Store,
    session: Session,
    name: str,
    requested_kind: RunKind,
    definition: ClusteringDefinition,
    libraries: list[Library],
    resources: _Resources,
    started_at: datetime,
    current: Clustering | None,
    base: Clustering | None,
) -> bool:
    """Plan, compute and publish a run that continues `base`. Return False if an update finds nothing to do."""
    update_default_recipes(store, libraries, resources.thread_count)  # `where` can depend on the standardisation
    with limit_threads(resources.thread_count):
        selection = select_compounds(store, session, libraries, definition, None if requested_kind == "build" else base)
    has_same_compounds = requested_kind == "update" and not selection.change_count
    if base and has_same_compounds and not has_outdated_fingerprints(store, session, base, libraries):
        # Otherwise the changes that the filters exclude would remain pending indefinitely.
        advance_watermarks(session, base, get_watermarks(libraries))
        return False

    # These load numba, which a run with nothing to do does not need.
    from molclustdb.operations.clustering.compute import compute_run
    from molclustdb.operations.clustering.dask_backend import connect_dask_workers
    from molclustdb.operations.clustering.publish import RunPublisher
    from molclustdb.operations.clustering.run_plan import plan_run

    lock_libraries_against_drop(session, libraries)
    dask_connection = connect_dask_workers(resources.dask_address, store) if resources.dask_address else nullcontext()
    with limit_threads(resources.thread_count), dask_connection as workers:
        plan = plan_run(
            store,
            session,
            name=name,
            requested_kind=requested_kind,
            definition=definition,
            libraries=libraries,
            selection=selection,
            current=current,
            base=base,
            started_at=started_at,
            thread_count=resources.thread_count,
            memory_limit=resources.memory_limit,
            workers=workers,
        )
        with RunPublisher(session, plan) as publisher:
            publisher.publish_result(compute_run(store, session, plan, workers, publisher.submit_members))
    return True


def _check_resources(threads: int | None, memory: str | int | None, dask: str | None) -> _Resources:
    thread_count = check_thread_count(threads)
    if dask is not None and not (isinstance(dask, str) and dask.strip()):
        raise UsageError(
            f"{format_parameter('dask')} must be a scheduler address such as tcp://HOST:PORT, got {dask!r:.60}."
        )
    return _Resources(thread_count, parse_memory_size(memory), dask)


def _check_settings_unchanged(
    name: str, definition: ClusteringDefinition, stored_definition: ClusteringDefinition
) -> None:
    """Raise `SettingsChangedError`, which names the settings, if `definition` differs from `stored_definition`."""
    changed_settings = definition.list_changed_settings(stored_definition)
    if not changed_settings:
        return
    # Omit the method options that changed only because their defaults depend on another setting.
    explicit_settings = [
        setting
        for setting in changed_settings
        if setting in definition.explicit_options or setting not in vars(stored_definition.method)
    ]
    parameters = ", ".join(
        format_parameter("library" if setting == "libraries" else setting)
        for setting in explicit_settings or changed_settings
    )
    raise SettingsChangedError(
        f"{name} was built with other settings ({parameters}). "
        f"Add {format_parameter('rebuild', True)} to change them, or use another name."
    )


@contextmanager
def _open_run_transaction(store: Store, name: str, wait: bool) -> Iterator[tuple[Session, datetime]]:
    """Open the transaction that both locks the clustering `name` and publishes. Yield it with the run's start time."""
    with store.open_transaction() as session:
        lock_clustering(session, name, wait)
        started_at = prepare_run_transaction(session)
        try:
            yield session, started_at
        except MemoryError as error:
            raise ResourceError(
                f"The machine ran out of memory. Set a lower {format_parameter('memory')}, and try again."
            ) from error


class _FailureRecorder:
    """A context manager that stores an exception as a failed run, after the run's own transaction has rolled back.

    Invalid arguments are not recorded. Neither is a failed first build, which has no clustering to refer to.
    """

    def __init__(self, store: Store) -> None:
        self.definition: ClusteringDefinition | None = None  # None records the current settings
        self._store = store
        self._run: tuple[Clustering, RunKind, datetime] | None = None

    def start_recording(self, current: Clustering | None, kind: RunKind, started_at: datetime) -> None:
        """Record any later exception as a failed run of the clustering `current`."""
        if current:
            self._run = current, kind, started_at

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: object, error: BaseException | None, traceback: object) -> None:
        is_argument_error = isinstance(error, UsageError | SettingsChangedError | NotFoundError)
        if self._run is None or is_argument_error or not isinstance(error, Exception):
            return
        current, kind, started_at = self._run
        settings = (self.definition or current.definition).to_settings()
        message = str(error) if isinstance(error, MolclustError) else repr(error)
        with suppress(DatabaseError), self._store.open_transaction() as session:
            insert_failed_run(session, current.clustering_id, kind, started_at, settings, message)
