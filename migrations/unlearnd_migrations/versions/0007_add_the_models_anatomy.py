"""Add what the API needs to know of a network to refuse a method at once"""

import sqlalchemy as sa
from alembic import op

revision = "0007"
down_revision = "0006"


def upgrade() -> None:
    op.add_column("models", sa.Column("anatomy", sa.JSON(none_as_null=True), nullable=True))
