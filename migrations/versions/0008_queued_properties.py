"""Let the registration queue hold the values of `set_properties`."""

from alembic import op

revision = "0008"
down_revision = "0007"


def upgrade() -> None:
    op.drop_constraint("queued_action", "queued", schema="molclust")
    op.create_check_constraint(
        "queued_action", "queued", "action IN ('register', 'replace', 'withdraw', 'set_properties')", schema="molclust"
    )
