"""Store large checkpoints in pieces, which a model's versions share"""

import sqlalchemy as sa
from alembic import op

revision = "0012"
down_revision = "0011"


def upgrade() -> None:
    key = sa.String().with_variant(sa.String(collation="C"), "postgresql")
    op.add_column("stored_files", sa.Column("places", sa.JSON(none_as_null=True), nullable=True))
    op.create_table(
        "piece_uses",
        sa.Column("artifact", key, nullable=False),
        sa.Column("piece", key, nullable=False),
        sa.Column("released", sa.Boolean(), nullable=False),
        sa.PrimaryKeyConstraint("artifact", "piece", name="pk_piece_uses"),
    )
    op.create_index("ix_piece_uses_piece", "piece_uses", ["piece"])
