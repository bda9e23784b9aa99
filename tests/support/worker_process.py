"""Observing and blocking a worker process through its database."""

import time
from contextlib import contextmanager

from tests.support.step_control import TIMEOUT_SECONDS

BLOCKED_SESSION_COUNT_SQL = (
    "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'relation'"
)


def fetch_value(store, query):
    with store.open_autocommit_session() as session:
        return session.fetch_value(query)


def wait_until(store, query, expected=True):
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while (actual := fetch_value(store, query)) != expected:
        assert time.monotonic() < deadline, f"{query} still returns {actual}"
        time.sleep(0.05)


@contextmanager
def block_publishing(store):
    with store.open_transaction() as session:
        session.execute("LOCK molclust.member IN SHARE MODE")
        yield
