"""The Alembic environment.

`molclustdb db upgrade` uses the offline mode: it renders the revisions as SQL, and executes that in its own
transaction. A revision therefore cannot read from the database. The online mode serves the commands in alembic.ini.
"""

from typing import Any

from alembic import context
from sqlalchemy import NullPool, create_engine

from molclustdb.db.schema.version import get_expected_version
from molclustdb.db.store import Store
from molclustdb.db.tables import metadata


def render_migrations() -> None:
    context.configure(
        dialect_name="postgresql",
        dialect_opts={"paramstyle": "named"},
        literal_binds=True,
        transactional_ddl=False,
        version_table_schema=metadata.schema,
    )
    context.run_migrations()


def run_on_database() -> None:
    engine = create_engine(
        "postgresql+psycopg://", creator=Store().connect, poolclass=NullPool, isolation_level="READ COMMITTED"
    )
    with engine.connect() as connection:
        context.configure(
            connection=connection,
            target_metadata=metadata,
            version_table_schema=metadata.schema,
            include_schemas=True,
            include_name=is_in_own_schema,
            compare_server_default=True,
            process_revision_directives=assign_revision_number,
        )
        with context.begin_transaction():
            context.run_migrations()


def is_in_own_schema(name: str | None, object_type: str, parent_names: Any) -> bool:
    """Exclude other schemas from the comparison, or autogenerate would drop users' tables."""
    return object_type != "schema" or name == metadata.schema


def assign_revision_number(migration_context: Any, revision: Any, scripts: list[Any]) -> None:
    """Number revisions consecutively, because schema versions are ordered by the prefix of the file name."""
    scripts[0].rev_id = f"{int(get_expected_version().revision) + 1:04}"


if context.is_offline_mode():
    render_migrations()
else:
    run_on_database()
