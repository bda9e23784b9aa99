"""The `drop` command: delete a library, a clustering, a pick, a split, a saved search or a triage."""

from dataclasses import dataclass

from molclustdb.db.queries import catalog
from molclustdb.db.queries.clusterings import get_clustering, lock_clustering
from molclustdb.db.queries.libraries import check_library_name, get_library
from molclustdb.db.queries.saved_searches import delete_search, fetch_search_names
from molclustdb.db.queries.selections import SelectionKind, delete_selection
from molclustdb.db.queries.triage import delete_triage, fetch_triage_names
from molclustdb.db.session import Session
from molclustdb.db.store import Store
from molclustdb.errors import ConflictError, NotFoundError, UsageError
from molclustdb.results.table import Result

OBJECT_KINDS = ("library", "clustering", "pick", "split", "search", "triage")


@dataclass(frozen=True)
class DropResult(Result):
    """The `kind` and `name` of the deleted object."""

    kind: str
    name: str

    def __str__(self) -> str:
        return f"Dropped the {self.kind} {self.name}."


def drop_object(store: Store, kind: str, name: str) -> DropResult:
    """Permanently delete the object of `kind` that is called `name`.

    A library that a clustering, pick or split uses raises `ConflictError`.
    """
    kind = str(kind).lower()
    if kind not in OBJECT_KINDS:
        raise UsageError(f"Cannot drop a {kind!r}. Choose from: {', '.join(OBJECT_KINDS)}.")
    check_library_name(name, kind)
    with store.open_transaction() as session:
        if kind == "library":
            _drop_library(session, name)
        elif kind == "clustering":
            _drop_clustering(session, name)
        elif kind == "search":
            _drop_search(session, name)
        elif kind == "triage":
            _drop_triage(session, name)
        else:
            _drop_selection(session, "pick" if kind == "pick" else "split", name)
    return DropResult(kind, name)


def _drop_library(session: Session, name: str) -> None:
    library_exists = catalog.lock_library_for_deletion(session, name)
    queued_count = catalog.delete_queued_changes(session, name)
    if queued_count and not library_exists:  # the library existed only in the queue
        return
    library = get_library(session, name)
    if dependents := catalog.fetch_library_dependents(session, library):
        raise ConflictError(f"The library {name} is used by {', '.join(dependents)}. Drop those first.")
    catalog.delete_library(session, library)


def _drop_clustering(session: Session, name: str) -> None:
    lock_clustering(session, name)
    catalog.delete_clustering(session, get_clustering(session, name).clustering_id)


def _drop_search(session: Session, name: str) -> None:
    known_names = fetch_search_names(session)
    if name not in known_names:
        raise NotFoundError.from_known_names("search", name, known_names, "So there is nothing to drop.")
    delete_search(session, name)


def _drop_triage(session: Session, qualified_name: str) -> None:
    known_names = fetch_triage_names(session)
    if qualified_name not in known_names:
        raise NotFoundError.from_known_names("triage", qualified_name, known_names, "So there is nothing to drop.")
    delete_triage(session, qualified_name)


def _drop_selection(session: Session, kind: SelectionKind, name: str) -> None:
    known_names = catalog.fetch_selection_names(session, kind)
    if name not in known_names:
        raise NotFoundError.from_known_names(kind, name, known_names, "So there is nothing to drop.")
    delete_selection(session, kind, name)
