"""Aggregates of one compound property over the members of a clustering. Nulls and empty strings count as missing."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from psycopg import sql

from molclustdb.db.bulk import fetch_packed_array
from molclustdb.db.queries.computed_columns import build_compound_relation
from molclustdb.db.queries.numeric_values import build_numeric_value_sql
from molclustdb.db.queries.properties import find_properties
from molclustdb.db.session import Session

TRUE_TEXTS = ("true", "yes")
FALSE_TEXTS = ("false", "no")


class PropertyAggregate(NamedTuple):
    cluster_id: int | None  # None for the whole clustering
    number_count: int
    text_count: int
    quantiles: list[float] | None  # the minimum, the three quartiles and the maximum of the numbers


def fetch_property_aggregates(session: Session, clustering_id: int, name: str) -> list[PropertyAggregate]:
    """Aggregate the property `name` over each cluster that has a value, and over the whole clustering."""
    rows = session.fetch_all(
        f"""SELECT cluster_id, count(number) AS number_count, count(*) - count(number) AS text_count,
                   percentile_cont(ARRAY[0, 0.25, 0.5, 0.75, 1]) WITHIN GROUP (ORDER BY number) AS quantiles
            FROM {_build_values_relation(name)} GROUP BY ROLLUP (cluster_id)""",
        clustering_id=clustering_id,
        name=name,
    )
    return list(map(PropertyAggregate._make, rows))


def read_binary_values(
    session: Session, clustering_id: int, name: str
) -> tuple[NDArray[np.int64], NDArray[np.float64]] | None:
    """Return the keys and the values of the members whose property `name` is a number or a truth value (1 or 0).

    Return None if a number other than 0 and 1 was given. The median of repeated measurements can still be 0.5.
    """
    rows = fetch_packed_array(
        session,
        [("key", ">i8"), ("is_binary", "?"), ("value", ">f8")],
        f"""int8send(compound_key) || boolsend(molclust.to_number(c.properties -> %(name)s) IN (0, 1) IS NOT FALSE)
            || float8send(coalesce({build_numeric_value_sql("c", "%(name)s")},
                                   CASE WHEN lower(c.properties ->> %(name)s) = ANY(%(true_texts)s) THEN 1
                                        WHEN lower(c.properties ->> %(name)s) = ANY(%(false_texts)s) THEN 0 END))""",
        f"""FROM molclust.member JOIN {build_compound_relation(name)} c USING (compound_key)
           WHERE clustering_id = %(clustering_id)s AND withdrawn_revision IS NULL""",
        clustering_id=clustering_id,
        name=name,
        true_texts=list(TRUE_TEXTS),
        false_texts=list(FALSE_TEXTS),
    )
    return (rows["key"].astype(np.int64), rows["value"].astype(np.float64)) if rows["is_binary"].all() else None


def list_property_names(session: Session, clustering: str) -> list[str]:
    """Return the names of the properties that the members of `clustering` have."""
    query = sql.SQL("SELECT properties FROM molclust.members WHERE clustering = {}").format(clustering)
    return [profile.key for profile in find_properties(session, query)]


def fetch_text_frequencies(
    session: Session, clustering_id: int, name: str, limit: int, required_text: str | None
) -> list[tuple[str, int]]:
    """Return the `limit` most frequent non-numeric values of the property `name` with their counts, highest first.

    If `required_text` occurs at all, it is one of them.
    """
    rows = session.fetch_all(
        f"""SELECT value #>> '{{}}' AS text, count(*) AS frequency FROM {_build_values_relation(name)}
            WHERE number IS NULL GROUP BY 1
            ORDER BY value #>> '{{}}' = %(required_text)s DESC, 2 DESC, 1 LIMIT %(limit)s""",
        clustering_id=clustering_id,
        name=name,
        limit=limit,
        required_text=required_text,
    )
    return [(row.text, row.frequency) for row in sorted(rows, key=lambda row: -row.frequency)]


def fetch_text_frequencies_by_cluster(
    session: Session, clustering_id: int, name: str, texts: list[str]
) -> dict[int, list[tuple[str, int]]]:
    """Return, by cluster id, the counts of `texts` and of the cluster's most frequent text, highest first."""
    rows = session.fetch_all(
        f"""SELECT cluster_id, text, frequency FROM (
                SELECT *, row_number() OVER (PARTITION BY cluster_id ORDER BY frequency DESC, text) AS rank
                FROM (SELECT cluster_id, value #>> '{{}}' AS text, count(*) AS frequency
                      FROM {_build_values_relation(name)} WHERE number IS NULL GROUP BY 1, 2) AS frequencies) AS ranked
            WHERE rank = 1 OR text = ANY(%(texts)s) ORDER BY rank""",
        clustering_id=clustering_id,
        name=name,
        texts=texts,
    )
    frequencies = defaultdict(list)
    for cluster_id, text, frequency in rows:
        frequencies[cluster_id].append((text, frequency))
    return frequencies


def _build_values_relation(name: str) -> str:
    """Return a relation with the `cluster_id`, `value` and `number` of each member that has the property `name`."""
    # OFFSET 0 keeps the planner from computing `number` again for each reference to it.
    return f"""(
        SELECT m.cluster_id, c.properties -> %(name)s AS value, {build_numeric_value_sql("c", "%(name)s")} AS number
        FROM molclust.member m JOIN {build_compound_relation(name)} c USING (compound_key)
        WHERE m.clustering_id = %(clustering_id)s AND c.properties -> %(name)s NOT IN ('null', '""')
        OFFSET 0) AS property_values"""
