"""Chain the audit log, and add what certificates, `follows` and purges need"""

import hashlib
import json
from datetime import UTC
from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"

_START = "0" * 64


def upgrade() -> None:
    _create_tables()
    for table, columns in _new_columns().items():
        for column in columns:
            op.add_column(table, column)
    _chain_the_log()
    with op.batch_alter_table("audit_log") as audit_log:
        for name in ("number", "previous", "hash"):
            audit_log.alter_column(name, nullable=False)
    for table, *names in (
        ("audit_log", "project_id", "seq"),
        ("audit_log", "target"),
        ("discards", "done"),
        ("discards", "key"),
        ("inheritances", "request_id"),
        ("jobs", "project_id", "reference"),
    ):
        op.create_index(op.f("_".join(["ix", table, *names])), table, names)


def _create_tables() -> None:
    op.create_table(
        "caches",
        sa.Column("name", sa.String(), nullable=False),
        sa.Column("checked_at", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("name", name=op.f("pk_caches")),
    )
    op.create_table(
        "discards",
        sa.Column("seq", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=False),
        sa.Column("key", sa.String(), nullable=False),
        sa.Column("done", sa.Boolean(), nullable=False),
        sa.Column("created_at", sa.DateTime(timezone=True), nullable=False),
        sa.PrimaryKeyConstraint("seq", name=op.f("pk_discards")),
    )
    op.create_table(
        "signing_keys",
        sa.Column("seq", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=False),
        sa.Column("id", sa.String(), nullable=False),
        sa.Column("public_key", sa.String(), nullable=False),
        sa.Column("artifact", sa.String(), nullable=True),
        sa.Column("retired_at", sa.DateTime(timezone=True), nullable=True),
        sa.Column("created_at", sa.DateTime(timezone=True), nullable=False),
        sa.PrimaryKeyConstraint("seq", name=op.f("pk_signing_keys")),
        sa.UniqueConstraint("id", name=op.f("uq_signing_keys_id")),
    )
    op.create_table(
        "inheritances",
        sa.Column("model_id", sa.String(), nullable=False),
        sa.Column("request_id", sa.String(), nullable=False),
        sa.Column("job_id", sa.String(), nullable=False),
        sa.Column("selection", sa.LargeBinary(), nullable=False),
        sa.ForeignKeyConstraint(["job_id"], ["jobs.id"], name=op.f("fk_inheritances_job_id")),
        sa.ForeignKeyConstraint(["model_id"], ["models.id"], name=op.f("fk_inheritances_model_id")),
        sa.ForeignKeyConstraint(
            ["request_id"], ["jobs.id"], name=op.f("fk_inheritances_request_id")
        ),
        sa.PrimaryKeyConstraint("model_id", "request_id", name=op.f("pk_inheritances")),
    )


def _new_columns() -> dict[str, list[sa.Column[Any]]]:
    return {
        "audit_log": [
            sa.Column("number", sa.BigInteger()),
            sa.Column("previous", sa.String()),
            sa.Column("hash", sa.String()),
        ],
        "datasets": [
            sa.Column("follows", sa.String()),
            sa.Column("root", sa.String()),
            sa.Column("numbering", sa.String()),
            sa.Column("train", sa.LargeBinary()),
            sa.Column("row_marks", sa.LargeBinary()),
            sa.Column("purged_rows", sa.BigInteger(), server_default="0", nullable=False),
            sa.Column("purged_marks", sa.LargeBinary()),
            sa.Column("erased", sa.String()),
        ],
        "deletions": [
            sa.Column("purged_by", sa.String()),
            sa.Column("marks", sa.LargeBinary()),
            sa.Column("people", sa.LargeBinary()),
        ],
        "files": [sa.Column("erased", sa.String())],
        "jobs": [
            sa.Column("matches", sa.JSON(none_as_null=True)),
            sa.Column("certificate", sa.JSON(none_as_null=True)),
            sa.Column("erased", sa.String()),
        ],
        "models": [sa.Column("erased", sa.String())],
        "projects": [
            sa.Column("log_length", sa.BigInteger(), server_default="0", nullable=False),
            sa.Column("log_head", sa.String(), server_default=_START, nullable=False),
        ],
        "versions": [sa.Column("erased", sa.String())],
    }


def _chain_the_log() -> None:
    connection, metadata = op.get_bind(), sa.MetaData()
    projects = sa.Table("projects", metadata, autoload_with=connection)
    log = sa.Table("audit_log", metadata, autoload_with=connection)
    for project in connection.scalars(sa.select(projects.c.id)).all():
        number, head = 0, _START
        entries = log.select().where(log.c.project_id == project).order_by(log.c.seq)
        for number, row in enumerate(connection.execute(entries).all(), start=1):
            at = row.created_at.astimezone(UTC) if row.created_at.tzinfo else row.created_at
            links = {"number": number, "previous": head}
            entry = links | {name: getattr(row, name) for name in ("actor", "action", "target")}
            entry |= {
                "project": project,
                "at": f"{at:%Y-%m-%dT%H:%M:%S.%fZ}",
                "details": row.details,
            }
            text = json.dumps(entry, sort_keys=True, separators=(",", ":"), ensure_ascii=False)
            head = hashlib.sha256(text.encode()).hexdigest()
            connection.execute(log.update().where(log.c.seq == row.seq).values(**links, hash=head))
        noted = projects.update().where(projects.c.id == project)
        connection.execute(noted.values(log_length=number, log_head=head))
