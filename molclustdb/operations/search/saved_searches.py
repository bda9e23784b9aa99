"""Save a search with its hits, and bring the hits of a saved search up to date."""

import threading
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from molclustdb.config.environment import MAX_SEARCH_TIMEOUT_SECONDS
from molclustdb.config.identity import IDENTITY_LEVELS
from molclustdb.config.saved_search import SearchDefinition, SearchKind
from molclustdb.config.threads import limit_threads
from molclustdb.config.validation import check_choice, check_integer, check_number
from molclustdb.db.queries import saved_searches as queries
from molclustdb.db.queries.libraries import check_library_name, get_library, lock_libraries_against_drop
from molclustdb.db.queries.saved_searches import StoredSearch
from molclustdb.db.queries.search import get_compound_identities
from molclustdb.db.session import Session
from molclustdb.db.store import Store
from molclustdb.errors import ConflictError, InputError, MolclustError, NotFoundError, UsageError
from molclustdb.operations.clustering.definition_resolver import normalise_library_names
from molclustdb.operations.compounds.pending_changes import apply_pending_changes
from molclustdb.operations.compounds.skeleton_index import check_has_structures
from molclustdb.operations.search.identity import get_updated_libraries
from molclustdb.operations.search.query_reader import resolve_compound_ids
from molclustdb.operations.search.saved_evaluation import HitChanges, SearchEvaluation
from molclustdb.operations.search.similarity import DEFAULT_TOP, MAX_TOP
from molclustdb.parameter_names import format_parameter, use_sql_parameter_names
from molclustdb.progress import logger
from molclustdb.results.formatting import escape_control_characters, format_count
from molclustdb.results.table import Result

_SUBSTRUCTURE_OPTIONS = ("as_drawn", "use_chirality", "timeout")
OPTIONS_BY_KIND = {
    "similarity": ("similarity", "top", "fingerprint", "bits", "as_drawn"),
    "exact": ("exact", "level"),
    "substructure": _SUBSTRUCTURE_OPTIONS,
    "smarts": _SUBSTRUCTURE_OPTIONS,
}
# After these, a retry on unchanged libraries would fail in the same way.
_PERMANENT_ERRORS = (ConflictError, InputError, NotFoundError, UsageError)


@dataclass(frozen=True)
class SavedSearch(Result):
    """The name and the `kind` of the saved `search`, and the number of its `hits`."""

    search: str
    kind: str
    hits: int

    def __str__(self) -> str:
        return f"Saved the search {self.search}, with {format_count(self.hits, 'hit')} in molclust.search_hits."


def check_search_savable(store: Store, name: str) -> None:
    """Raise if `name` is invalid, or if the role cannot save searches."""
    check_library_name(name, "search")
    with store.open_transaction() as session:
        queries.check_searches_writable(session)


def save_search(
    store: Store,
    name: str,
    smiles: str | None = None,
    *,
    library: str | Iterable[str],
    compound: str | int | None = None,
    substructure: str | None = None,
    smarts: str | None = None,
    similarity: float | None = None,
    top: int | None = None,
    fingerprint: str | None = None,
    bits: int | None = None,
    exact: bool = False,
    level: str | None = None,
    as_drawn: bool | None = None,
    use_chirality: bool = False,
    timeout: float | None = None,
    threads: int | None = None,
) -> SavedSearch:
    """Run one search in this process, and store it with its hits as `name`, replacing any search of that name."""
    check_search_savable(store, name)
    library_names = normalise_library_names(library)
    query_values = {"smiles": smiles, "compound": compound, "substructure": substructure, "smarts": smarts}
    given_queries = [str(value).strip() for value in query_values.values() if value is not None]
    if len(given_queries) != 1 or not given_queries[0]:
        raise UsageError(f"A saved search needs exactly one of {', '.join(map(format_parameter, query_values))}.")
    kind: SearchKind = "smarts" if smarts else "substructure" if substructure else "exact" if exact else "similarity"
    _check_options_apply(
        kind,
        similarity=similarity,
        top=top,
        fingerprint=fingerprint,
        bits=bits,
        exact=exact or None,
        level=level,
        as_drawn=as_drawn,
        use_chirality=use_chirality or None,
        timeout=timeout,
    )
    if kind == "similarity" and similarity is None and top is None:
        top = DEFAULT_TOP
    libraries = get_updated_libraries(store, library_names, sync_links=False)
    query = given_queries[0]
    if compound is not None:
        for each_library in libraries:
            check_has_structures(each_library)
        with store.open_autocommit_session() as session:
            keys = resolve_compound_ids(session, libraries, [query])
            query = get_compound_identities(session, keys)[int(keys[0])][2] or ""
    definition = SearchDefinition(
        name,
        kind,
        query,
        library_names,
        min_similarity=None if similarity is None else check_number("similarity", similarity, 0, 1),
        top=None if top is None else min(check_integer("top", top, 1), MAX_TOP),
        fingerprint=fingerprint,
        bits=None if bits is None else check_integer("bits", bits, 1),
        level=None if level is None else check_choice("level", level, IDENTITY_LEVELS),
        as_drawn=as_drawn,
        use_chirality=use_chirality or None,
        timeout=None if timeout is None else check_number("timeout", timeout, 0.001, MAX_SEARCH_TIMEOUT_SECONDS),
    )
    with store.open_transaction(read_only=True, snapshot=True) as session:
        libraries = [get_library(session, library_name) for library_name in library_names]
        evaluation = SearchEvaluation(store, definition, libraries, queries.fetch_library_marks(session, library_names))
    with limit_threads(threads):
        changes = evaluation.compute_changes()
    with store.open_transaction() as session:
        _publish_hits(session, None, evaluation, changes)
    return SavedSearch(name, kind, len(changes.added_columns["compound_key"]))


def update_saved_search(
    store: Store, search_id: int, ignore_backoff: bool = False, cancel_event: threading.Event | None = None
) -> bool:
    """Bring the hits of a search up to date, or record why that failed. Return False if it was not due or is claimed.

    If `cancel_event` is set meanwhile, a failure is not recorded, and the search stays due.
    """
    with store.open_autocommit_session() as session, queries.claim_search(session, search_id, ignore_backoff) as search:
        if search is None:
            return False
        definition = search.definition
        marks = None
        try:
            for library_name in definition.libraries if search.version is None else ():
                apply_pending_changes(store, library_name, sync_link=False)
            with store.open_transaction(read_only=True, snapshot=True) as snapshot:
                marks = queries.fetch_library_marks(snapshot, definition.libraries)
                libraries = [get_library(snapshot, name) for name in normalise_library_names(definition.libraries)]
            evaluation = SearchEvaluation(store, definition, libraries, marks, search, cancel_event)
            _check_fingerprint_stored(session, evaluation)
            with use_sql_parameter_names():  # SQL clients read the error in `molclust.searches`
                changes = evaluation.compute_changes()
            # On the connection that holds the claim, so that a worker that has lost its claim cannot write.
            with session.connection.transaction():
                _publish_hits(session, search_id, evaluation, changes)
        except Exception as error:
            if not (cancel_event and cancel_event.is_set()):
                _record_failure(session, search, error, marks if isinstance(error, _PERMANENT_ERRORS) else None)
    return True


def _check_options_apply(kind: SearchKind, **options: Any) -> None:
    for name, value in options.items():
        if value is not None and name not in OPTIONS_BY_KIND[kind]:
            raise UsageError(f"{format_parameter(name)} does not apply to a search of the kind {kind}. Omit it.")


def _check_fingerprint_stored(session: Session, evaluation: SearchEvaluation) -> None:
    """Refuse to add a fingerprint with the worker's privileges, because the search's author may lack that right."""
    library = evaluation.libraries[0]
    if evaluation.definition.kind != "similarity" or evaluation.fingerprint == library.fingerprint:
        return
    if not queries.has_stored_fingerprints(session, library.library_id, evaluation.fingerprint):
        raise ConflictError(
            f"{library.name} has no stored fingerprints of the type {evaluation.fingerprint}. "
            "Use its default, or ask a registrar to search it once with that fingerprint."
        )


def _publish_hits(session: Session, search_id: int | None, evaluation: SearchEvaluation, changes: HitChanges) -> None:
    """Apply `changes` to the search `search_id` unless it was dropped. If that is None, first insert the search."""
    lock_libraries_against_drop(session, evaluation.libraries)
    queries.lock_search_name(session, evaluation.definition.name)
    if search_id is None:
        search_id = queries.insert_search(session, evaluation.definition)
    if queries.mark_search_current(session, search_id, evaluation.marks, changes.version):
        queries.delete_hits(session, search_id, changes.removed_keys)
        queries.insert_hits(session, search_id, changes.added_columns)


def _record_failure(
    session: Session, search: StoredSearch, error: Exception, marks: queries.LibraryMarks | None
) -> None:
    is_expected = isinstance(error, MolclustError)
    error_message = escape_control_characters(str(error) if is_expected else repr(error))
    with session.connection.transaction():
        queries.mark_search_failed(session, search.search_id, error_message, marks)
    logger.warning("search %r failed: %s", search.definition.name, error_message, exc_info=not is_expected)
