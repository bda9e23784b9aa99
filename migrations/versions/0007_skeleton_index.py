"""Add the skeleton index. `db upgrade` fills it afterwards, because that needs RDKit."""

from alembic import op

revision = "0007"
down_revision = "0006"

SKELETON_INDEX = """
CREATE TABLE molclust.skeleton_index (
    library_id integer PRIMARY KEY REFERENCES molclust.library ON DELETE CASCADE,
    version text NOT NULL,
    through_serial bigint NOT NULL
);
CREATE TABLE molclust.skeleton_bucket (
    library_id integer NOT NULL REFERENCES molclust.library ON DELETE CASCADE,
    bucket integer NOT NULL,
    first_serial bigint NOT NULL,
    entries bytea NOT NULL,
    PRIMARY KEY (library_id, bucket, first_serial)
);
ALTER TABLE molclust.skeleton_bucket ALTER COLUMN entries SET STORAGE EXTERNAL
"""


def upgrade() -> None:
    op.execute(SKELETON_INDEX)
