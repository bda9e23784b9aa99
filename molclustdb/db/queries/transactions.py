"""Settings of the current transaction."""

from molclustdb.db.session import Session


def disable_idle_timeout(session: Session) -> None:
    """Keep the server from ending the transaction while it idles during a computation in the client."""
    session.execute("SET LOCAL idle_in_transaction_session_timeout = 0")
