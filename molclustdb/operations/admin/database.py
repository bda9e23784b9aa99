"""The `db` commands: control the embedded server, upgrade the schema, and grant access levels."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from molclustdb.db.connection_setup import remove_password
from molclustdb.db.queries.libraries import fetch_library_names
from molclustdb.db.schema import roles
from molclustdb.db.schema.version import fetch_installed_version, get_expected_version
from molclustdb.db.session import Session, translate_driver_errors
from molclustdb.db.store import Store
from molclustdb.errors import UsageError
from molclustdb.parameter_names import format_parameter
from molclustdb.progress import log_note
from molclustdb.results.table import Table

if TYPE_CHECKING:
    from molclustdb.db.embedded.server import EmbeddedServer

MIN_PORT = 1024
MAX_PORT = 65535


@dataclass(frozen=True)
class DatabaseAddress:
    """The `url` with which other programs connect."""

    url: str

    def __str__(self) -> str:
        return self.url


@dataclass(frozen=True)
class StopResult:
    """Whether the embedded server was running before it was stopped."""

    was_running: bool

    def __str__(self) -> str:
        return "Stopped the embedded server." if self.was_running else "The embedded server was not running."


@dataclass(frozen=True)
class UpgradeResult:
    """The schema's `revision` after an upgrade, and whether the upgrade `changed` its version."""

    revision: str
    changed: bool

    def __str__(self) -> str:
        return f"The schema {'is now' if self.changed else 'was already'} current, at revision {self.revision}."


def get_url(store: Store) -> DatabaseAddress:
    """Return the URL for other programs. It omits a user-supplied password, and includes a generated one."""
    server = store.embedded_server
    return DatabaseAddress(server.get_public_url() if server else remove_password(store.url))


def start_server(store: Store, *, port: int | None = None) -> DatabaseAddress:
    """Start the embedded server, and create it if needed. `port` opens a loopback TCP port, and 0 closes it."""
    if port is not None and port != 0 and not MIN_PORT <= port <= MAX_PORT:
        raise UsageError(
            f"{format_parameter('port')} must be from {MIN_PORT} to {MAX_PORT}, or 0 for no port, got {port}."
        )
    _get_embedded_server(store, "start").start(port)
    # The schema is not installed here, so that a dump can be restored into the new database.
    with translate_driver_errors(), store.connect() as connection:
        if fetch_installed_version(Session(connection)) is None:
            log_note("The database is empty. The next command that uses it, such as `db upgrade`, installs the schema.")
    return get_url(store)


def stop_server(store: Store) -> StopResult:
    """Stop the embedded server. Its data is kept, and the next command starts it again."""
    server = _get_embedded_server(store, "stop")
    store.close()
    return StopResult(server.stop())


def upgrade_database(store: Store) -> UpgradeResult:
    """Upgrade the schema to this release in one transaction. Grants and users' own views are kept.

    The libraries are then indexed for exact search, so that roles that cannot write need not wait for one that can.
    """
    from molclustdb.db.schema.upgrade import upgrade_schema  # imports Alembic, SQLAlchemy and Jinja

    with translate_driver_errors(), store.connect() as connection:
        session = Session(connection)
        previous_version = fetch_installed_version(session)
        upgrade_schema(session)
        has_libraries = bool(fetch_library_names(session))
    if has_libraries:
        from molclustdb.operations.compounds.skeleton_index import index_all_libraries  # imports numpy

        index_all_libraries(store)
    current_version = get_expected_version()
    return UpgradeResult(current_version.revision, changed=previous_version != current_version)


def grant_level(store: Store, role: str, level: str) -> Table:
    """Give the existing PostgreSQL `role` the `level`, which is one of `roles.LEVELS`. Return every role's level."""
    if level not in roles.LEVELS:
        raise UsageError(f"Unknown level {level!r}. Choose from: {', '.join(roles.LEVELS)}.")
    return _set_level(store, role, level)


def revoke_level(store: Store, role: str) -> Table:
    """Revoke all privileges of `role` in the schema. Return the levels of the remaining roles."""
    return _set_level(store, role, None)


def _set_level(store: Store, role: str, level: str | None) -> Table:
    with store.open_transaction() as session:
        roles.set_role_level(session, role, level)
        return Table(["role", "level"], roles.fetch_role_levels(session).items())


def _get_embedded_server(store: Store, command: str) -> "EmbeddedServer":
    if store.embedded_server is None:
        raise UsageError(
            f"molclustdb can {command} only the embedded server, but a URL specifies another. "
            f"Omit {format_parameter('target')} and unset MOLCLUSTDB_URL."
        )
    return store.embedded_server
