"""Install or upgrade the schema in one transaction: the migrations, then the SQL scripts, then the grants."""

import io
import threading
import time

import jinja2
import psycopg
from alembic import command
from alembic.config import Config
from psycopg.sql import SQL, Identifier

from molclustdb.db.schema import roles
from molclustdb.db.schema.version import (
    MIGRATIONS_DIRECTORY,
    SCRIPTS_DIRECTORY,
    SchemaError,
    check_schema_not_newer,
    get_expected_version,
    get_package_version,
)
from molclustdb.db.session import Session
from molclustdb.errors import DatabaseError

# Readers queue behind a statement that waits to replace their view, so its wait must be short.
LOCK_TIMEOUT = "1s"
MAX_ATTEMPTS = 10
RETRY_DELAY_SECONDS = 0.5
VERSION_VIEW_SQL = """
    CREATE OR REPLACE VIEW molclust.schema_version AS
    SELECT {}::text AS revision, {}::text AS digest, {}::text AS release;
    COMMENT ON VIEW molclust.schema_version IS
        'The revision of the tables, a digest of the views and functions, and the release that installed them.'
"""
_ALEMBIC_LOCK = threading.Lock()  # Alembic keeps its context in a global variable


def upgrade_schema(session: Session, only_if_empty: bool = False) -> None:
    """Upgrade the schema to this release. This is idempotent, and restores missing views, functions and grants.

    With `only_if_empty`, an installed schema is left unchanged.
    """
    for _ in range(MAX_ATTEMPTS):
        try:
            with session.connection.transaction():
                roles.lock_schema(session)
                session.execute(f"SET LOCAL lock_timeout = '{LOCK_TIMEOUT}'")
                _upgrade_locked_schema(session, only_if_empty)
            return
        except (psycopg.errors.LockNotAvailable, psycopg.errors.DeadlockDetected):
            time.sleep(RETRY_DELAY_SECONDS)
    raise DatabaseError(
        "Other connections are using the molclust schema, so nothing was upgraded. "
        "Stop the workers, end long transactions, and try again."
    )


def _upgrade_locked_schema(session: Session, only_if_empty: bool) -> None:
    # Query pg_class, because the catalogue cache may be from before the schema lock was granted.
    relation_names = session.fetch_column(
        "SELECT relname FROM pg_class JOIN pg_namespace n ON n.oid = relnamespace WHERE nspname = 'molclust'"
    )
    if "schema_version" in relation_names:
        if only_if_empty:
            return
        check_schema_not_newer(session)
    elif relation_names and only_if_empty:
        raise SchemaError(
            "The schema molclust is not empty, but has no version. If it belongs to molclustdb, run "
            "`molclustdb db upgrade` to repair it; otherwise use another database."
        )
    # CREATE SCHEMA IF NOT EXISTS would need the CREATE privilege even if the schema exists.
    if not session.fetch_value("SELECT true FROM pg_namespace WHERE nspname = 'molclust'"):
        _create_schema(session)
    roles.switch_to_schema_owner(session)
    role_levels = roles.fetch_role_levels(session)
    session.execute("SET LOCAL search_path = pg_catalog, pg_temp")
    _apply_migrations(session, has_version_table="alembic_version" in relation_names)
    _apply_scripts(session)
    session.connection.execute(SQL(VERSION_VIEW_SQL).format(*get_expected_version(), get_package_version()))
    roles.revoke_public_privileges(session)
    for role, level in role_levels.items():
        roles.grant_privileges(session, role, level)


def _create_schema(session: Session) -> None:
    try:
        session.execute("CREATE SCHEMA molclust")
    except psycopg.errors.InsufficientPrivilege as error:
        role = Identifier(session.connection.info.user).as_string()
        raise DatabaseError(
            "The database has no schema molclust, and this role may not create one. Ask an administrator to run: "
            f"GRANT {role} TO CURRENT_USER; CREATE SCHEMA molclust AUTHORIZATION {role}."
        ) from error


def _apply_migrations(session: Session, has_version_table: bool) -> None:
    """Render the pending revisions in Alembic's offline mode, and execute them in the transaction of `session`."""
    rendered_sql = io.StringIO()
    config = Config(output_buffer=rendered_sql)
    config.set_main_option("script_location", str(MIGRATIONS_DIRECTORY).replace("%", "%%"))
    revision = session.fetch_value("SELECT version_num FROM molclust.alembic_version") if has_version_table else None
    with _ALEMBIC_LOCK:
        command.upgrade(config, f"{revision or 'base'}:head", sql=True)
    session.execute(rendered_sql.getvalue())


def _apply_scripts(session: Session) -> None:
    """Create or replace the views and functions from the Jinja templates in `sql/`, in order of file name."""
    templates = jinja2.Environment(loader=jinja2.FileSystemLoader(SCRIPTS_DIRECTORY), undefined=jinja2.StrictUndefined)
    for script in sorted(SCRIPTS_DIRECTORY.glob("*.sql")):
        session.execute(templates.get_template(script.name).render())
