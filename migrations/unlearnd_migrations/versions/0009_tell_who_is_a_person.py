"""Add near matches, the owners of purged rows, and the population that a dataset left"""

import sqlalchemy as sa
from alembic import op

revision = "0009"
down_revision = "0008"


def upgrade() -> None:
    op.add_column("datasets", sa.Column("near_digests", sa.LargeBinary(), nullable=True))
    op.add_column("datasets", sa.Column("purged_owners", sa.LargeBinary(), nullable=True))
    op.add_column("datasets", sa.Column("left_population", sa.String(), nullable=True))
    op.add_column("requests", sa.Column("near_digests", sa.LargeBinary(), nullable=True))
    op.add_column("requests", sa.Column("near_answers", sa.JSON(), nullable=True))
