"""Queries that find the property keys of a set of compounds, and the types of their values."""

from typing import Literal, NamedTuple

from psycopg import sql
from psycopg.rows import tuple_row

from molclustdb.db.session import Session

ColumnType = Literal["text", "integer", "float", "boolean"]

SAMPLE_ROWS = 2_000
# PostgreSQL detoasts a row's jsonb again for each property that a query extracts, and selects at most 1,664 columns.
MAX_SQL_PROPERTIES = 100


class PropertyProfile(NamedTuple):
    """A summary of all values of the property `key`."""

    key: str
    has_text: bool  # arrays and objects count as text
    has_booleans: bool
    has_numbers: bool
    has_fractions: bool
    max_magnitude: float  # the largest absolute value, rounded

    @property
    def column_type(self) -> ColumnType:
        """The column type that represents every value exactly."""
        if self.has_text or (self.has_booleans and self.has_numbers):
            return "text"
        if self.has_booleans:
            return "boolean"
        if not self.has_fractions and self.max_magnitude < 1e18:
            return "integer"
        return "text" if 2**53 <= self.max_magnitude < 1e18 else "float"


def find_properties(session: Session, source: sql.Composable) -> list[PropertyProfile]:
    """Return a profile of each property that has a value in the column `properties` of the query `source`, by key.

    Expanding the jsonb of every row costs more than exporting it. So this profiles a sample, and then only the rows
    that have another key or a value that could change a profile's column type.
    """
    query = sql.SQL("SELECT properties FROM ({}) r WHERE properties <> '{{}}'").format(source)
    profiles = _fetch_profiles(session, query + sql.SQL(" LIMIT {}").format(SAMPLE_ROWS))
    if not profiles:
        return []
    if len(profiles) <= MAX_SQL_PROPERTIES:
        has_other_key = sql.SQL("properties - {}::text[] <> '{{}}'").format(list(profiles))
        conditions = [has_other_key, *map(_build_type_change_condition, profiles.values())]
        query += sql.SQL(" AND ({})").format(sql.SQL(" OR ").join(conditions))
    for key, profile in _fetch_profiles(session, query).items():
        # Two profiles merge by taking the maximum of each field.
        profiles[key] = PropertyProfile._make(map(max, profile, profiles.get(key, profile)))
    non_null_profiles = [
        profile for profile in profiles.values() if profile.has_text or profile.has_booleans or profile.has_numbers
    ]
    return sorted(non_null_profiles, key=lambda profile: (profile.key.casefold(), profile.key))


def _build_type_change_condition(profile: PropertyProfile) -> sql.Composable:
    """Return a condition that is true for a row whose value could change the column type of `profile`.

    In jsonb, strings sort below all numbers and booleans above them, so `NOT BETWEEN` matches those too.
    """
    if profile.has_text and profile.has_numbers:
        template = "jsonb_typeof({0}) = 'number' AND {0} NOT BETWEEN '-9e15' AND '9e15'"
    elif profile.has_fractions:
        template = "{0} NOT BETWEEN '-9e15' AND '9e15'"
    elif profile.has_numbers:
        template = "CASE WHEN {0} NOT BETWEEN '-9e15' AND '9e15' THEN true ELSE scale({0}::numeric) > 0 END"
    elif profile.has_text:
        template = "jsonb_typeof({0}) <> 'string'"
    elif profile.has_booleans:
        template = "jsonb_typeof({0}) <> 'boolean'"
    else:
        template = "jsonb_typeof({0}) <> 'null'"
    return sql.SQL(template).format(sql.SQL("(properties -> {})").format(profile.key))


def _fetch_profiles(session: Session, source: sql.Composable) -> dict[str, PropertyProfile]:
    """Profile every key in the column `properties` of the query `source`."""
    query = sql.SQL(
        """SELECT key, bool_or(type IN ('string', 'array', 'object')), bool_or(type = 'boolean'),
                  bool_or(type = 'number'), coalesce(max(scale(number)) > 0, false),
                  least(coalesce(round(max(abs(number))), 0), 1e300)::float8
           FROM (SELECT key, jsonb_typeof(value) AS type,
                        CASE WHEN jsonb_typeof(value) = 'number' THEN value::numeric END AS number
                 FROM ({}) r, jsonb_each(properties)) cells
           GROUP BY key"""
    ).format(source)
    rows = session.connection.cursor(row_factory=tuple_row).execute(query)
    return {row[0]: PropertyProfile(*row) for row in rows}
