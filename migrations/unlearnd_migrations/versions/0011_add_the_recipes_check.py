"""Add the latest check of a model's recipe"""

import sqlalchemy as sa
from alembic import op

revision = "0011"
down_revision = "0010"


def upgrade() -> None:
    op.add_column("models", sa.Column("recipe_check", sa.JSON(none_as_null=True), nullable=True))
