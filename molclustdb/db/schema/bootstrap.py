"""The schema check that each new connection passes."""

from molclustdb.db.schema.version import (
    SchemaError,
    check_schema_not_newer,
    fetch_installed_version,
    get_expected_version,
)
from molclustdb.db.session import Session


def ensure_current_schema(session: Session) -> None:
    """Install the schema in an empty database, and raise `SchemaError` if another release installed it."""
    installed_version = fetch_installed_version(session)
    if installed_version is None:
        from molclustdb.db.schema.upgrade import upgrade_schema  # imports Alembic, SQLAlchemy and Jinja

        upgrade_schema(session, only_if_empty=True)
        installed_version = fetch_installed_version(session)
    if installed_version != get_expected_version():
        check_schema_not_newer(session)
        raise SchemaError(
            "The database has an older molclust schema. Back it up, then run `molclustdb db upgrade` as its owner."
        )
