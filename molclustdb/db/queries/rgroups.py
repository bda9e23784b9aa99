"""The members of one cluster, with the values that an R-group table shows."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from molclustdb.db.queries.computed_columns import build_value_sql
from molclustdb.db.session import Session


class SeriesMember(NamedTuple):
    library: str
    compound: str
    smiles: str
    parent_smiles: str
    properties: dict[str, Any]
    values: list[Any]  # one for each requested property
    number: float | None  # the number in the first of `values`


def fetch_series_members(
    session: Session, clustering_id: int, cluster_id: int, property_names: Sequence[str]
) -> list[SeriesMember]:
    """Return the members of `cluster_id`: the medoid, and then the others by library and id."""
    parameters = {f"name_{index}": name for index, name in enumerate(property_names)}
    values = ", ".join(build_value_sql("c", name, f"%({key})s::text") for key, name in parameters.items())
    return session.fetch_all_as(
        SeriesMember,
        f"""SELECT l.name AS library, c.name AS compound, smiles, coalesce(parent_smiles, smiles) AS parent_smiles,
                   properties, v.values, molclust.to_number(v.values[1]) AS number
            FROM molclust.member m JOIN molclust.cluster k USING (clustering_id, cluster_id)
            JOIN molclust.compound c USING (compound_key) JOIN molclust.library l USING (library_id),
            LATERAL (SELECT ARRAY[{values}]::jsonb[] AS values OFFSET 0) AS v
            WHERE (clustering_id, cluster_id) = (%(clustering_id)s, %(cluster_id)s)
            ORDER BY compound_key <> medoid_key, l.name, c.name""",
        clustering_id=clustering_id,
        cluster_id=cluster_id,
        **parameters,
    )
