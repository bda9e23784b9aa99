"""The sets of properties that can be computed from structures.

To add a column, declare it here, return it from the set's function in `chem/computed_properties.py`, and add it to
the set's table in a migration. Stored sets are then computed again when they are next used.
"""

from collections.abc import Mapping
from typing import NamedTuple


class PropertySet(NamedTuple):
    """Properties that are computed together. `name` is also that of their public view.

    `table` has one row for each compound version, with `compound_key`, the columns of `column_types` (PostgreSQL type
    names, by column name) and `error`. A condition may name any of those columns except `private_columns`.
    """

    name: str
    table: str
    column_types: Mapping[str, str]
    private_columns: tuple[str, ...] = ()

    @property
    def public_columns(self) -> list[str]:
        return [column for column in self.column_types if column not in self.private_columns]


IDENTIFIERS = PropertySet(
    "identifiers",
    "identifier",
    dict.fromkeys(["canonical_smiles", "canonical_parent_smiles", "inchikey", "parent_inchikey"], "text"),
)
DESCRIPTORS = PropertySet(
    "descriptors",
    "descriptor",
    {
        **dict.fromkeys(["mw", "logp", "tpsa"], "float8"),
        **dict.fromkeys(["hbd", "hba", "rotatable_bonds", "rings", "aromatic_rings"], "int4"),
        **dict.fromkeys(["fraction_csp3", "qed"], "float8"),
        "scaffold": "text",
    },
)
ALERTS = PropertySet(
    "alerts",
    "alert",
    {"has_alert": "bool", "is_pains": "bool", "catalogs": "text[]", "alerts": "text[]"},
    private_columns=("catalogs", "alerts"),
)
PROPERTY_SETS = {property_set.name: property_set for property_set in (IDENTIFIERS, DESCRIPTORS, ALERTS)}
