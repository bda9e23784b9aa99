"""Compare a database's schema version with this release's. Every connection does so, so imports here are light."""

import hashlib
from functools import cache
from pathlib import Path
from typing import NamedTuple

import psycopg

from molclustdb.db.session import Session
from molclustdb.errors import DatabaseError

_PACKAGE_DIRECTORY = Path(__file__).parents[2]
# A wheel has the migrations and scripts inside the package, and a checkout has them beside it.
_BUNDLED_DIRECTORY = _PACKAGE_DIRECTORY / "_bundled"
_RESOURCE_DIRECTORY = _BUNDLED_DIRECTORY if _BUNDLED_DIRECTORY.is_dir() else _PACKAGE_DIRECTORY.parent
MIGRATIONS_DIRECTORY = _RESOURCE_DIRECTORY / "migrations"
SCRIPTS_DIRECTORY = _RESOURCE_DIRECTORY / "sql"


class SchemaError(DatabaseError):
    """The schema belongs to another release, so a retry cannot succeed."""


class SchemaVersion(NamedTuple):
    revision: str  # the Alembic revision of the tables
    digest: str  # the hash of the scripts that define the views and functions


@cache
def get_expected_version() -> SchemaVersion:
    """Return the schema version that this release installs."""
    digest = hashlib.sha256()
    for script in sorted(SCRIPTS_DIRECTORY.rglob("*.sql")):
        digest.update(script.read_text(encoding="utf-8").encode())
    revisions = [path.name.partition("_")[0] for path in MIGRATIONS_DIRECTORY.glob("versions/[0-9]*.py")]
    return SchemaVersion(max(revisions), digest.hexdigest()[:16])


def fetch_installed_version(session: Session) -> SchemaVersion | None:
    """Return the database's schema version, or None if it has no schema.

    Call this outside a transaction, because the error about the missing view would abort it.
    """
    try:
        return SchemaVersion(*session.fetch_one("SELECT revision, digest FROM molclust.schema_version"))
    except psycopg.errors.UndefinedTable:
        return None


def get_package_version() -> str:
    """Return the version of the installed molclustdb distribution."""
    from importlib.metadata import version

    return version("molclustdb")


def check_schema_not_newer(session: Session) -> None:
    """Raise `SchemaError` if a later release installed the schema.

    Digests have no order, so the package version decides between equal revisions.
    """
    from packaging.version import parse

    installed = session.fetch_one("SELECT revision, release FROM molclust.schema_version")
    package_version = get_package_version()
    if (installed.revision, parse(installed.release)) > (get_expected_version().revision, parse(package_version)):
        raise SchemaError(
            f"The database has a newer molclust schema (revision {installed.revision}, from molclustdb "
            f"{installed.release}) than molclustdb {package_version} supports. Install that release or a later one."
        )
