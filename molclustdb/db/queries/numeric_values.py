"""SQL expressions for the numeric value of a property, which the function `molclust.numeric_value` defines.

In each builder, `alias` names a relation with the columns `compound_key` and `properties`, and `name_sql` is a SQL
expression for the property's name, such as a placeholder.
"""

MAX_LISTED_REPEATS = 100_000


def build_numeric_value_sql(alias: str, name_sql: str, key_range: tuple[int, int] | None = None) -> str:
    """Return a float8 expression that equals `molclust.numeric_value`, but calls it only where records differ.

    Pass the inclusive `key_range` if the query reads most compounds in it. One scan of their records then finds those
    that have several values, which is faster than a lookup for each compound.
    """
    latest_value = f"{alias}.properties -> {name_sql}"
    may_have_repeats = "true"
    if key_range:
        # A jsonb object serves as the set, because PostgreSQL may not hash an IN subquery. It is null if too large.
        may_have_repeats = f"""(
            SELECT CASE WHEN count(*) < {MAX_LISTED_REPEATS} THEN coalesce(jsonb_object_agg(compound_key, 0), '{{}}')
                   END
            FROM (SELECT compound_key FROM molclust.record
                  WHERE compound_key BETWEEN {key_range[0]} AND {key_range[1]} AND properties ? {name_sql}
                  GROUP BY compound_key HAVING count(*) > 1 LIMIT {MAX_LISTED_REPEATS}) repeated
        ) ? {alias}.compound_key::text IS NOT FALSE"""
    return f"""CASE WHEN {latest_value} IS NULL THEN NULL
        WHEN {may_have_repeats}
         AND EXISTS (SELECT FROM molclust.record other_record WHERE other_record.compound_key = {alias}.compound_key
                     AND other_record.properties -> {name_sql} <> {latest_value})
        THEN molclust.numeric_value({alias}.compound_key, {name_sql}) ELSE molclust.to_number({latest_value}) END"""


def build_display_value_sql(alias: str, name_sql: str) -> str:
    """Return a jsonb expression: the numeric value if it differs from the latest value, else that value as given."""
    latest_value = f"{alias}.properties -> {name_sql}"
    numeric_value = build_numeric_value_sql(alias, name_sql)
    return f"coalesce(to_jsonb(nullif({numeric_value}, molclust.to_number({latest_value}))), {latest_value})"
