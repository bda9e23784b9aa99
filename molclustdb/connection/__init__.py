"""The Python API: `Connection` has one method for each command, with the same parameter names.

Each module here holds the methods for one subject of `operations`. A method repeats the parameters and defaults of its
operation, documents each of them, and is decorated with `check_argument_types`. It imports the operation when it is
called, so that a program loads only the libraries that it needs.
"""

from typing import TYPE_CHECKING, Self

from molclustdb.connection.admin import AdminMethods
from molclustdb.connection.analysis import AnalysisMethods
from molclustdb.connection.clustering import ClusteringMethods
from molclustdb.connection.compounds import CompoundMethods
from molclustdb.connection.identity import IdentityMethods
from molclustdb.connection.search import SearchMethods
from molclustdb.connection.selection import SelectionMethods
from molclustdb.connection.series import SeriesMethods
from molclustdb.db.store import Store

if TYPE_CHECKING:
    from sqlalchemy import Engine

__all__ = ["Connection", "connect"]


class Connection(
    CompoundMethods,
    ClusteringMethods,
    SearchMethods,
    IdentityMethods,
    SelectionMethods,
    AnalysisMethods,
    SeriesMethods,
    AdminMethods,
):
    """A connection to a molclustdb database. Each call is its own transaction, and threads may share a connection."""

    def close(self) -> None:
        """Close the database connections and free the cached search indexes. An embedded server keeps running."""
        self.store.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception_info: object) -> None:
        self.close()


def connect(target: "str | Engine | None" = None) -> Connection:
    """Return a connection to a database. Nothing is opened until its first method is called.

    Args:
        target: A PostgreSQL URL or a SQLAlchemy engine. Default: MOLCLUSTDB_URL, or else the embedded server.
    """
    return Connection(Store(target))
