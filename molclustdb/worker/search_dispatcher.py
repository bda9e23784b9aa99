"""Evaluate saved searches in threads beside the worker's main loop, so that neither waits for the other."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from molclustdb.chem.installation import get_installation_digest
from molclustdb.config.threads import limit_threads
from molclustdb.db.queries import saved_searches as queries
from molclustdb.db.queries import workers
from molclustdb.db.session import Session, translate_driver_errors
from molclustdb.db.store import Store
from molclustdb.errors import DatabaseError
from molclustdb.operations.search.saved_searches import update_saved_search
from molclustdb.progress import logger

MAX_CONCURRENT_SEARCHES = 4
POLL_SECONDS = 1
STOP_TIMEOUT_SECONDS = 2


def update_due_searches(store: Store, session: Session) -> None:
    """Evaluate each due search once, in this thread. A failure is recorded with its search, and is not raised."""
    queries.invalidate_other_versions(session, get_installation_digest())
    for search_id in queries.fetch_due_search_ids(session, ignore_backoff=True):
        update_saved_search(store, search_id, ignore_backoff=True)


@contextmanager
def update_searches_in_background(store: Store, thread_count: int | None) -> Iterator[None]:
    """Keep the saved searches current inside the block. Each uses at most `thread_count` cores."""
    dispatcher = _SearchDispatcher(store, thread_count)
    thread = threading.Thread(target=dispatcher.dispatch_until_stopped, name="search dispatcher", daemon=True)
    thread.start()
    try:
        yield
    finally:
        dispatcher.stop_searches()
        thread.join(STOP_TIMEOUT_SECONDS)


class _SearchDispatcher:
    """Starts a thread for each due search. They are daemons, because an unfinished search has written no hits."""

    def __init__(self, store: Store, thread_count: int | None) -> None:
        self._store = store
        self._thread_count = thread_count
        self._stop_event = threading.Event()
        self._cancel_events: dict[int, threading.Event] = {}  # of the running searches, by search id
        self._has_checked_versions = False

    def stop_searches(self) -> None:
        """Cancel the running searches, and start no others."""
        self._stop_event.set()
        for cancel_event in self._cancel_events.copy().values():
            cancel_event.set()

    def dispatch_until_stopped(self) -> None:
        while not self._stop_event.is_set():
            try:
                with translate_driver_errors(), self._store.connect() as connection:
                    self._dispatch_on_connection(Session(connection))
            except DatabaseError as error:
                logger.warning("Cannot read the saved searches: %s", error)
                self._stop_event.wait(5 * POLL_SECONDS)
        self.stop_searches()  # one may have started while the stop was requested

    def _dispatch_on_connection(self, session: Session) -> None:
        workers.listen_for_notifications(session)
        queries.listen_for_search_changes(session)
        if not self._has_checked_versions:
            queries.invalidate_other_versions(session, get_installation_digest())
            self._has_checked_versions = True
        while not self._stop_event.is_set():
            if running_searches := self._cancel_events.copy():
                for dropped_id in running_searches.keys() - queries.fetch_search_ids(session):
                    running_searches[dropped_id].set()
            for search_id in queries.fetch_due_search_ids(session, ignore_backoff=False):
                if search_id not in self._cancel_events and len(self._cancel_events) < MAX_CONCURRENT_SEARCHES:
                    self._cancel_events[search_id] = threading.Event()
                    threading.Thread(target=self._update_search, args=(search_id,), daemon=True).start()
            workers.wait_for_notification(session, POLL_SECONDS)

    def _update_search(self, search_id: int) -> None:
        was_evaluated = False
        try:
            with limit_threads(self._thread_count):
                was_evaluated = update_saved_search(self._store, search_id, cancel_event=self._cancel_events[search_id])
        except DatabaseError as error:
            logger.warning("The saved search with the id %s will be retried: %s", search_id, error)
        finally:
            del self._cancel_events[search_id]
        if was_evaluated and not self._stop_event.is_set():
            with suppress(DatabaseError), self._store.open_autocommit_session() as session:
                queries.notify_searches_changed(session)  # the next search then need not wait for `POLL_SECONDS`
