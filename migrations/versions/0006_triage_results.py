"""Add the tables that hold the results of `triage`."""

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"


def upgrade() -> None:
    clustering_reference = sa.ForeignKey("molclust.clustering.clustering_id", ondelete="CASCADE")
    op.create_table(
        "triage",
        sa.Column("triage_id", sa.Integer, sa.Identity(), primary_key=True),
        sa.Column("clustering_id", sa.Integer, clustering_reference, nullable=False),
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("run_id", sa.BigInteger, nullable=False),
        sa.Column("active_condition", sa.Text, nullable=False),
        sa.Column("where_condition", sa.Text),
        sa.Column("created_at", sa.DateTime(timezone=True), nullable=False, server_default=sa.func.now()),
        sa.UniqueConstraint("clustering_id", "name"),
        schema="molclust",
    )
    triage_reference = sa.ForeignKey("molclust.triage.triage_id", ondelete="CASCADE")
    op.create_table(
        "triage_cluster",
        sa.Column("triage_id", sa.Integer, triage_reference, primary_key=True),
        sa.Column("cluster_id", sa.BigInteger, primary_key=True),
        *(sa.Column(name, sa.BigInteger, nullable=False) for name in ("rank", "tested", "actives")),
        *(sa.Column(name, sa.Double, nullable=False) for name in ("odds_ratio", "p_value", "q_value")),
        schema="molclust",
    )
