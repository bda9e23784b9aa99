"""Add the tables of the computed property sets."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"

COLUMN_TYPES_BY_TABLE = {
    "identifier": dict.fromkeys(
        ["canonical_smiles", "canonical_parent_smiles", "inchikey", "parent_inchikey"], sa.Text
    ),
    "descriptor": {
        **dict.fromkeys(["mw", "logp", "tpsa"], sa.Double),
        **dict.fromkeys(["hbd", "hba", "rotatable_bonds", "rings", "aromatic_rings"], sa.Integer),
        **dict.fromkeys(["fraction_csp3", "qed"], sa.Double),
        "scaffold": sa.Text,
    },
    "alert": {
        **dict.fromkeys(["has_alert", "is_pains"], sa.Boolean),
        **dict.fromkeys(["catalogs", "alerts"], sa.ARRAY(sa.Text)),
    },
}


def upgrade() -> None:
    op.create_table(
        "computed_set",
        sa.Column(
            "library_id", sa.Integer, sa.ForeignKey("molclust.library.library_id", ondelete="CASCADE"), primary_key=True
        ),
        sa.Column("name", sa.Text, primary_key=True),
        sa.Column("software", sa.Text, nullable=False),
        sa.Column("probes", sa.Text, nullable=False),
        sa.Column("computed_at", sa.DateTime(timezone=True), nullable=False, server_default=sa.func.now()),
        schema="molclust",
    )
    for table, column_types in COLUMN_TYPES_BY_TABLE.items():
        op.create_table(
            table,
            sa.Column("compound_key", sa.BigInteger, primary_key=True, autoincrement=False),
            *(sa.Column(name, column_type) for name, column_type in column_types.items()),
            sa.Column("error", sa.Text),
            schema="molclust",
        )
    for column in ("inchikey", "parent_inchikey"):
        op.create_index(f"identifier_{column}", "identifier", [column], schema="molclust")
