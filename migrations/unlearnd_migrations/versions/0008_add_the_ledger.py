"""Add the ledger of who is in which weights"""

import sqlalchemy as sa
from alembic import op

revision = "0008"
down_revision = "0007"


def upgrade() -> None:
    op.add_column("datasets", sa.Column("gone_train", sa.LargeBinary(), nullable=True))
    op.add_column("datasets", sa.Column("gone_subjects", sa.LargeBinary(), nullable=True))
    op.add_column("files", sa.Column("tensors", sa.LargeBinary(), nullable=True))
    op.add_column("files", sa.Column("ancestors", sa.JSON(), nullable=True))
    op.add_column("files", sa.Column("copy_of", sa.BigInteger(), nullable=True))
    op.add_column("requests", sa.Column("earlier_certificates", sa.JSON(), nullable=True))
    op.create_table(
        "exposures",
        sa.Column("seq", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=False),
        sa.Column("created_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("model_id", sa.String(), nullable=False),
        sa.Column("job_id", sa.String(), nullable=False),
        sa.Column("version", sa.Integer(), nullable=True),
        sa.Column("origin", sa.String(), nullable=False),
        sa.Column("changes", sa.LargeBinary(), nullable=False),
        sa.Column("init", sa.String(), nullable=True),
        sa.Column("ancestors", sa.JSON(), nullable=False),
        sa.Column("parents", sa.JSON(), nullable=False),
        sa.Column("tensors", sa.LargeBinary(), nullable=True),
        sa.Column("attest", sa.DateTime(timezone=True), nullable=True),
        sa.Column("attested_by", sa.String(), nullable=True),
        sa.Column("replays", sa.BigInteger(), nullable=True),
        sa.Column("artifact", sa.String(), nullable=True),
        sa.ForeignKeyConstraint(["model_id"], ["models.id"], name="fk_exposures_model_id"),
        sa.ForeignKeyConstraint(["job_id"], ["jobs.id"], name="fk_exposures_job_id"),
        sa.PrimaryKeyConstraint("seq", name="pk_exposures"),
        sa.UniqueConstraint("model_id", "version", name="uq_exposures_model_id_version"),
    )
