"""Run the bulk writes of a transaction in a thread, while the caller prepares the next ones."""

from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from typing import Self

import psycopg

from molclustdb.db.session import Session

MAX_PENDING_WRITES = 2
CANCEL_AFTER_SECONDS = 1.0


class BackgroundWriter:
    """Owns `session` for the duration of a `with` block. The error of a write is raised by a later call."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._executor = ThreadPoolExecutor(1)
        self._pending_writes: deque[Future[None]] = deque()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, exception_type: object, *_: object) -> None:
        try:
            if exception_type is None:
                self.wait_for_session()
        finally:
            running_writes = [write for write in self._pending_writes if not write.cancel()]
            while wait(running_writes, CANCEL_AFTER_SECONDS).not_done:  # it may be waiting for a lock
                with suppress(psycopg.Error):
                    self._session.connection.cancel_safe()
            self._executor.shutdown()

    def submit_write(self, write: Callable[[Session], None]) -> None:
        """Start `write(session)` after the earlier writes. Block while more than `MAX_PENDING_WRITES` are pending."""
        self._pending_writes.append(self._executor.submit(write, self._session))
        self._wait_for_writes(MAX_PENDING_WRITES)

    def wait_for_session(self) -> Session:
        """Return the session once all writes have finished. It may be used until the next `submit_write`."""
        self._wait_for_writes(0)
        return self._session

    def _wait_for_writes(self, max_pending_count: int) -> None:
        while len(self._pending_writes) > max_pending_count:
            self._pending_writes[0].result()
            self._pending_writes.popleft()
