"""Add the tables of saved searches and their hits."""

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects.postgresql import ARRAY, JSONB

revision = "0009"
down_revision = "0008"


def upgrade() -> None:
    op.create_table(
        "search",
        sa.Column("search_id", sa.Integer, sa.Identity(), primary_key=True),
        *(sa.Column(name, sa.Text, nullable=False) for name in ("name", "kind", "query")),
        sa.Column("libraries", ARRAY(sa.Text), nullable=False),
        sa.Column("min_similarity", sa.Double),
        sa.Column("top", sa.BigInteger),
        sa.Column("fingerprint", sa.Text),
        sa.Column("bits", sa.Integer),
        sa.Column("level", sa.Text),
        sa.Column("as_drawn", sa.Boolean),
        sa.Column("use_chirality", sa.Boolean),
        sa.Column("timeout", sa.Double),
        sa.Column("author", sa.Text, nullable=False, server_default=sa.text("CURRENT_USER")),
        sa.Column("created_at", sa.DateTime(timezone=True), nullable=False, server_default=sa.func.now()),
        sa.Column("searched_at", sa.DateTime(timezone=True)),
        sa.Column("marks", JSONB),
        sa.Column("version", sa.Text),
        sa.Column("error", sa.Text),
        sa.Column("attempts", sa.Integer, nullable=False, server_default=sa.text("0")),
        sa.Column("not_before", sa.DateTime(timezone=True), nullable=False, server_default=sa.func.now()),
        sa.CheckConstraint("kind IN ('similarity', 'exact', 'substructure', 'smarts')", name="search_kind"),
        schema="molclust",
    )
    op.create_table(
        "search_hit",
        sa.Column("search_id", sa.Integer, primary_key=True),
        sa.Column("compound_key", sa.BigInteger, primary_key=True),
        sa.Column("similarity", sa.Double),
        sa.Column("level_index", sa.Integer),
        schema="molclust",
    )
    # The scripts create it again with the parameter after_serial.
    op.execute("DROP FUNCTION IF EXISTS molclust.scan_fingerprints(integer, bigint, integer, varbit, float8, bigint)")
