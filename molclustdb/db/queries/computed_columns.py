"""Read a computed column wherever a property can be read. Its qualified name, such as `descriptors.qed`, selects it."""

from collections.abc import Sequence

from molclustdb.config.computed_properties import PROPERTY_SETS
from molclustdb.db.queries.libraries import Library
from molclustdb.db.queries.numeric_values import build_display_value_sql
from molclustdb.db.session import Session

SETS_BY_QUALIFIED_NAME = {
    f"{property_set.name}.{column}": property_set
    for property_set in PROPERTY_SETS.values()
    for column in property_set.public_columns
}


def build_compound_relation(property_name: str | None) -> str:
    """Return a relation with `compound_key`, `withdrawn_revision` and `properties`, which has `property_name`."""
    if property_name is None or property_name not in SETS_BY_QUALIFIED_NAME:
        return "molclust.compound"
    column = property_name.partition(".")[2]
    return f"""(SELECT compound_key, withdrawn_revision, jsonb_build_object('{property_name}', {column}) AS properties
                FROM molclust.compound JOIN molclust.{SETS_BY_QUALIFIED_NAME[property_name].table}
                USING (compound_key))"""


def build_value_sql(alias: str, property_name: str | None, name_sql: str) -> str:
    """Like `build_display_value_sql`, but `property_name`, which `name_sql` evaluates to, may be a computed column."""
    if property_name not in SETS_BY_QUALIFIED_NAME:
        return build_display_value_sql(alias, name_sql)
    return f"""(SELECT computed.properties -> {name_sql} FROM {build_compound_relation(property_name)} computed
                WHERE computed.compound_key = {alias}.compound_key)"""


def has_property(session: Session, libraries: Sequence[Library], name: str) -> bool:
    """Return whether a current compound of `libraries` has a value for the property `name`."""
    return session.fetch_value(
        """SELECT EXISTS (SELECT FROM molclust.compound WHERE library_id = ANY(%(library_ids)s)
                          AND withdrawn_revision IS NULL AND properties -> %(name)s <> 'null')""",
        library_ids=[library.library_id for library in libraries],
        name=name,
    )
