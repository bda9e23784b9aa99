"""The state that all groups of `Connection` methods share."""

from molclustdb.db.store import Store


class ConnectionBase:
    """Holds the `Store` that each method passes to its operation."""

    def __init__(self, store: Store) -> None:
        self.store = store
