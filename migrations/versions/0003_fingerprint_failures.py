"""Record failed fingerprints, and the installation that last computed the probes of a recipe."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.add_column("recipe", sa.Column("installation", sa.Text), schema="molclust")
    op.create_table(
        "fingerprint_failure",
        sa.Column("compound_key", sa.BigInteger, primary_key=True),
        sa.Column("recipe_id", sa.Integer, primary_key=True),
        sa.Column(
            "library_id", sa.Integer, sa.ForeignKey("molclust.library.library_id", ondelete="CASCADE"), nullable=False
        ),
        sa.Column("reason", sa.Text, nullable=False),
        sa.Column("attempts", sa.Integer, nullable=False, server_default=sa.text("1")),
        sa.Column("last_attempt_at", sa.DateTime(timezone=True), nullable=False, server_default=sa.func.now()),
        sa.Column("next_attempt_at", sa.DateTime(timezone=True), nullable=False, server_default=sa.func.now()),
        sa.Column("repaired_after_run", sa.BigInteger),
        schema="molclust",
    )
