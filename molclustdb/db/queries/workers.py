"""A worker's control connection, and the libraries that it monitors."""

from molclustdb.db.session import Session

NOTIFICATION_CHANNEL = "molclust"


def register_worker(session: Session, host: str) -> None:
    """Make this connection appear in `molclust.workers` with `host`, and exempt it from the idle timeout."""
    session.execute("SELECT set_config('application_name', %(name)s, false)", name=f"molclustdb worker {host}")
    session.execute("SET idle_session_timeout = 0")


def count_workers(session: Session, host: str | None = None) -> int:
    """Return the number of connected workers: all, or those on `host`."""
    return session.fetch_value("SELECT count(*) FROM molclust.workers WHERE host = coalesce(%(host)s, host)", host=host)


def listen_for_notifications(session: Session) -> None:
    """Subscribe to the notifications of registrations, withdrawals, run requests and schedule changes."""
    session.execute(f"LISTEN {NOTIFICATION_CHANNEL}")


def wait_for_notification(session: Session, timeout_seconds: float) -> None:
    """Block until a notification arrives or the timeout expires. One that arrived earlier ends the wait at once."""
    for _ in session.connection.notifies(timeout=timeout_seconds, stop_after=1):
        pass


def fetch_queued_library_names(session: Session) -> list[str]:
    """Return the names of the libraries that have queued registrations or withdrawals."""
    return session.fetch_column("SELECT DISTINCT library FROM molclust.queued")


def fetch_linked_library_names(session: Session) -> list[str]:
    return session.fetch_column("SELECT library FROM molclust.links")
