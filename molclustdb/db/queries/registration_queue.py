"""Queries on `molclust.queued`, which the SQL functions `register`, `withdraw` and `set_properties` fill."""

from collections.abc import Callable, Iterator
from datetime import datetime
from typing import Literal, NamedTuple

from molclustdb.db.session import Session


class PendingState(NamedTuple):
    """The changes that await a library, and whether this session may apply the queued ones."""

    queued_count: int
    last_queued_id: int | None
    is_linked: bool
    is_queue_writable: bool


class QueuedChange(NamedTuple):
    queued_id: int
    action: Literal["register", "replace", "withdraw", "set_properties"]
    compound_id: str
    smiles: str
    properties_json: str
    queued_at: datetime  # the start of the client's transaction


def fetch_pending_state(session: Session, library_name: str) -> PendingState:
    """Return the state of the queue and the link of `library_name`, which need not exist yet."""
    row = session.fetch_one(
        """SELECT count(*) AS queued_count, max(queued_id) AS last_queued_id,
                  EXISTS (SELECT FROM molclust.library WHERE name = %(name)s AND link_query IS NOT NULL) AS is_linked,
                  has_table_privilege('molclust.queued', 'DELETE')
                      AND current_setting('transaction_read_only') = 'off' AS is_queue_writable
           FROM molclust.queued WHERE library = %(name)s""",
        name=library_name,
    )
    return PendingState(*row)


def dequeue_changes(
    get_session: Callable[[], Session], library_name: str, *, through_id: int, page_rows: int
) -> Iterator[QueuedChange]:
    """Delete and yield the changes with `queued_id <= through_id`, in queue order and `page_rows` at a time."""
    after_id = 0
    while rows := get_session().fetch_all(
        """WITH dequeued AS (
               DELETE FROM molclust.queued WHERE queued_id = ANY(ARRAY(
                   SELECT queued_id FROM molclust.queued
                   WHERE library = %(name)s AND queued_id > %(after_id)s AND queued_id <= %(through_id)s
                   ORDER BY queued_id LIMIT %(page_rows)s))
               RETURNING queued_id, action, name, coalesce(smiles, '') AS smiles, properties::text, queued_at)
           SELECT * FROM dequeued ORDER BY queued_id""",
        name=library_name,
        after_id=after_id,
        through_id=through_id,
        page_rows=page_rows,
    ):
        after_id = rows[-1].queued_id
        yield from map(QueuedChange._make, rows)
