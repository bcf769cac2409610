"""Add the trainers that workers offer, jobs need and weights were made by"""

import sqlalchemy as sa
from alembic import op

revision = "0010"
down_revision = "0009"


def upgrade() -> None:
    op.add_column("jobs", sa.Column("trainer", sa.String(), nullable=True))
    op.add_column("jobs", sa.Column("log", sa.String(), nullable=True))
    op.add_column("exposures", sa.Column("trainer", sa.JSON(), nullable=True))
    op.create_table(
        "trainer_offers",
        sa.Column("worker", sa.String(), nullable=False),
        sa.Column("trainer", sa.String(), nullable=False),
        sa.Column("project", sa.String(), nullable=False),
        sa.Column("command_sha256", sa.String(), nullable=False),
        sa.Column("valid_until", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("worker", "trainer", "project", name="pk_trainer_offers"),
    )
