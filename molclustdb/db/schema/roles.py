"""The privileges of the access levels `reader`, `analyst`, `registrar` and `admin`.

Privileges are granted directly to the named role, so the schema owner does not need CREATEROLE. A role's level is
derived from its privileges, so it survives a rename or a dump, and disappears when the role is dropped.
"""

from psycopg.sql import SQL, Identifier

from molclustdb.config.computed_properties import PROPERTY_SETS
from molclustdb.db.session import Session
from molclustdb.errors import DatabaseError, NotFoundError, UsageError

LEVELS = ("reader", "analyst", "registrar", "admin")
# An analyst cannot change compounds, and a registrar cannot change the results of analysts.
INCLUDED_LEVELS = {
    "reader": ("reader",),
    "analyst": ("reader", "analyst"),
    "registrar": ("reader", "registrar"),
    "admin": LEVELS,
}
# An unlisted routine needs `reader`, or `admin` if it is a volatile SECURITY DEFINER function.
FUNCTIONS_BY_LEVEL = {
    "analyst": ["annotate_cluster", "drop_search", "lock_libraries_against_drop", "request_search", "save_search"],
    "registrar": ["analyze_table", "lock_libraries_against_drop", "register", "set_properties", "withdraw"],
    "admin": ["request_run"],
}
PRIVILEGES_BY_LEVEL = {
    "reader": ["USAGE ON SCHEMA molclust", "SELECT ON ALL TABLES IN SCHEMA molclust"],
    # No column of these tables is executed as SQL. The conditions of a pick or a triage are only a record.
    "analyst": [
        "INSERT, UPDATE, DELETE ON molclust.search, molclust.triage",
        "INSERT, DELETE ON molclust.search_hit, molclust.triage_cluster, molclust.selection, molclust.selected",
    ],
    "registrar": [
        # link_query is excluded, because the worker executes it as SQL.
        "INSERT (name, recipe_id), UPDATE (last_serial, revision, recipe_id) ON molclust.library",
        "INSERT ON molclust.recipe, molclust.source_file",
        "INSERT, UPDATE ON molclust.compound, molclust.source, molclust.coverage",
        "INSERT, UPDATE ON molclust.fingerprint, molclust.fingerprint_failure",
        "INSERT, UPDATE, DELETE ON molclust.record, molclust.reject, molclust.queued",
        "INSERT, UPDATE ON molclust.skeleton_index",
        "INSERT, DELETE ON molclust.computed_set, molclust.skeleton_bucket",
        *(f"INSERT, DELETE ON molclust.{property_set.table}" for property_set in PROPERTY_SETS.values()),
    ],
    "admin": [
        "INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA molclust",
        "USAGE, SELECT ON ALL SEQUENCES IN SCHEMA molclust",
    ],
}


def lock_schema(session: Session) -> None:
    """Block other upgrades and grants until the transaction ends."""
    session.execute("SELECT pg_advisory_xact_lock(hashtextextended('molclust schema', 0))")


def switch_to_schema_owner(session: Session) -> str:
    """Act as the schema owner until the transaction ends, and return the owner's name.

    Objects that a superuser installs then belong to the schema owner.
    """
    # From PostgreSQL 16 on, the creator of a role is its member, but may not act as it.
    owner = session.fetch_one(
        """SELECT pg_get_userbyid(nspowner) AS name, pg_has_role(nspowner, %(privilege)s) AS is_member
           FROM pg_namespace WHERE nspname = 'molclust'""",
        privilege="SET" if session.connection.info.server_version >= 160000 else "MEMBER",
    )
    if not owner.is_member:
        raise DatabaseError(f"Only the owner of the schema molclust may do this. Connect as {owner.name}.")
    session.connection.execute(SQL("SET LOCAL ROLE {}").format(Identifier(owner.name)))
    return owner.name


def fetch_role_levels(session: Session) -> dict[str, str]:
    """Return the level of each role that has one. Each level is recognised by one privilege that it introduces."""
    rows = session.fetch_all(
        """SELECT r.rolname, max(marker.level_index) AS level_index
           FROM (VALUES (0, 'schema_version', 'SELECT'), (1, 'search', 'DELETE'), (2, 'queued', 'DELETE'),
                        (3, 'clustering', 'DELETE')) AS marker (level_index, relation, privilege)
           JOIN pg_class c ON c.relname = marker.relation AND c.relnamespace = 'molclust'::regnamespace
           JOIN LATERAL aclexplode(c.relacl) a ON a.privilege_type = marker.privilege AND a.grantee <> c.relowner
           JOIN pg_roles r ON r.oid = a.grantee
           GROUP BY 1 ORDER BY 1"""
    )
    return {row.rolname: LEVELS[row.level_index] for row in rows}


def set_role_level(session: Session, role: str, level: str | None) -> None:
    """Replace all privileges of `role` in the schema with those of `level`, or with none if `level` is None."""
    lock_schema(session)
    if role == switch_to_schema_owner(session):
        raise UsageError(f"{role} owns the schema, and so already has every privilege. Specify another role.")
    role_names = session.fetch_column(
        "SELECT rolname FROM pg_roles WHERE rolname !~ '^pg_' AND rolname <> current_user"
    )
    if role not in role_names:
        raise NotFoundError.from_known_names(
            "role", role, role_names, "Ask the server's administrator to create it with CREATE ROLE."
        )
    _revoke_privileges(session, Identifier(role))
    if level:
        grant_privileges(session, role, level)


def grant_privileges(session: Session, role: str, level: str) -> None:
    """Grant `role` the privileges of `level` on every object that exists now."""
    included_levels = INCLUDED_LEVELS[level]
    privileges = [privilege for name in included_levels for privilege in PRIVILEGES_BY_LEVEL[name]]
    for function in session.fetch_all(
        """SELECT proname, oid::regprocedure::text AS signature, prosecdef AND provolatile = 'v' AS writes_as_owner
           FROM pg_proc WHERE pronamespace = 'molclust'::regnamespace"""
    ):
        default_level = "admin" if function.writes_as_owner else "reader"
        function_levels = {name for name, functions in FUNCTIONS_BY_LEVEL.items() if function.proname in functions}
        if (function_levels or {default_level}).intersection(included_levels):
            privileges.append(f"EXECUTE ON ROUTINE {function.signature}")
    grants = [SQL("GRANT {} TO {}").format(SQL(privilege), Identifier(role)) for privilege in privileges]
    session.connection.execute(SQL("; ").join(grants))


def revoke_public_privileges(session: Session) -> None:
    """Revoke all privileges of PUBLIC in the schema, such as the default EXECUTE on new functions."""
    _revoke_privileges(session, SQL("PUBLIC"))


def _revoke_privileges(session: Session, grantee: SQL | Identifier) -> None:
    for objects in ("ALL TABLES IN SCHEMA", "ALL SEQUENCES IN SCHEMA", "ALL ROUTINES IN SCHEMA", "SCHEMA"):
        session.connection.execute(SQL("REVOKE ALL ON {} molclust FROM {}").format(SQL(objects), grantee))
