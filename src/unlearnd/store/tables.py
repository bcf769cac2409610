"""The schema. Every change to it needs a migration."""

import secrets
from datetime import UTC, datetime
from typing import Any, Literal, get_args

from sqlalchemy import (
    JSON,
    BigInteger,
    DateTime,
    Dialect,
    Double,
    ForeignKey,
    Index,
    Integer,
    MetaData,
    String,
    TypeDecorator,
    UniqueConstraint,
)
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column, relationship

from unlearnd.contracts.base import Policy
from unlearnd.contracts.keys import Role
from unlearnd.contracts.report import Verdict
from unlearnd.contracts.resources import DeletionState, JobStatus

Json = dict[str, Any]
Lane = Literal["prepare", "compute"]
"""Jobs that only read uploads have a lane of their own, so that no training holds them up."""
LANES: tuple[Lane, ...] = get_args(Lane)

UPLOAD_NAME = "content"


def utc_now() -> datetime:
    return datetime.now(UTC)


def new_id(prefix: str) -> str:
    return f"{prefix}_{secrets.token_hex(10)}"


class UtcDateTime(TypeDecorator[datetime]):
    """SQLite drops the time zone, and PostgreSQL answers in the connection's."""

    impl = DateTime(timezone=True)
    cache_ok = True

    def process_result_value(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        if value is None:
            return None
        return value.astimezone(UTC) if value.tzinfo else value.replace(tzinfo=UTC)


class Base(DeclarativeBase):
    metadata = MetaData(
        naming_convention={
            "pk": "pk_%(table_name)s",
            "fk": "fk_%(table_name)s_%(column_0_name)s",
            "uq": "uq_%(table_name)s_%(column_0_N_name)s",
            "ix": "ix_%(table_name)s_%(column_0_N_name)s",
        }
    )
    type_annotation_map = {
        Json: JSON(none_as_null=True),
        list[str]: JSON(none_as_null=True),
        datetime: UtcDateTime,
        float: Double,
        Literal: String,
    }


class Record(Base):
    __abstract__ = True

    seq: Mapped[int] = mapped_column(
        BigInteger().with_variant(Integer, "sqlite"), primary_key=True, sort_order=-3
    )
    """The order of creation, for queues and paging."""
    created_at: Mapped[datetime] = mapped_column(default=utc_now, sort_order=1)


class Project(Record):
    __tablename__ = "projects"

    id: Mapped[str] = mapped_column(unique=True)
    name: Mapped[str] = mapped_column(unique=True)
    secret: Mapped[bytes] = mapped_column(default=lambda: secrets.token_bytes(32))
    """Keys the digests of ids, which would otherwise be easy to guess."""


class Owned(Record):
    """Something that belongs to one project and has a public id."""

    __abstract__ = True

    id: Mapped[str] = mapped_column(unique=True, sort_order=-2)
    project_id: Mapped[str] = mapped_column(ForeignKey("projects.id"), sort_order=-1)


class ApiKey(Owned):
    __tablename__ = "api_keys"

    name: Mapped[str]
    role: Mapped[Role]
    digest: Mapped[str] = mapped_column(unique=True)
    revoked_at: Mapped[datetime | None]


class File(Owned):
    __tablename__ = "files"

    name: Mapped[str]
    sha256: Mapped[str]
    size: Mapped[int] = mapped_column(BigInteger)

    @property
    def artifact(self) -> str:
        return f"files/{self.id}"


class Job(Owned):
    __tablename__ = "jobs"
    __table_args__ = (
        Index(None, "status", "seq"),
        Index(None, "project_id", "seq"),
        Index(None, "model_id", "status", "seq"),
    )

    kind: Mapped[str]
    lane: Mapped[Lane]
    model_id: Mapped[str | None]
    """No foreign key: a job's report outlives its model."""
    part_of: Mapped[str | None] = mapped_column(index=True)
    """The job that this one does a share of. Parts of one job may run side by side."""
    request: Mapped[Json] = mapped_column(deferred=True)
    selection: Mapped[bytes | None] = mapped_column(deferred=True)
    """The rows that the request's rule selected, packed."""
    reference: Mapped[str | None]

    status: Mapped[JobStatus] = mapped_column(default="queued")
    attempts: Mapped[int] = mapped_column(default=0)
    """Also the fence: only the holder of the latest attempt may change a running job."""
    crashes: Mapped[int] = mapped_column(default=0)
    """Attempts that died. One that was handed back does not count."""
    worker: Mapped[str | None]
    lease_until: Mapped[float | None]
    """Seconds since 1970, on the database's clock."""
    progress: Mapped[Json | None]
    started_at: Mapped[datetime | None]
    finished_at: Mapped[datetime | None]

    error: Mapped[str | None]
    verdict: Mapped[Verdict | None]
    version: Mapped[int | None]
    report: Mapped[Json | None] = mapped_column(deferred=True)
    artifact: Mapped[str | None]
    """What the published attempt wrote."""
    checkpoint: Mapped[str | None]
    """The artifact to download: the job's own, or the head's where nothing changed."""

    deletion: Mapped["Deletion | None"] = relationship(back_populates="job", lazy="joined")


class Deletion(Base):
    """Marks a job as a deletion request that binds all later jobs. A trial has none."""

    __tablename__ = "deletions"

    job_id: Mapped[str] = mapped_column(ForeignKey("jobs.id"), primary_key=True)
    policy: Mapped[Policy]
    state: Mapped[DeletionState] = mapped_column(default="pending", index=True)
    applied_by: Mapped[str | None]
    """The job that removed the rows: this one, or a later one that took them along."""

    job: Mapped[Job] = relationship(back_populates="deletion")


class Dataset(Owned):
    """Its status and its artifact are those of the job that prepares it."""

    __tablename__ = "datasets"

    name: Mapped[str]
    job_id: Mapped[str] = mapped_column(ForeignKey("jobs.id"), unique=True)
    file_id: Mapped[str] = mapped_column(ForeignKey("files.id"))
    test_file_id: Mapped[str | None] = mapped_column(ForeignKey("files.id"))
    holdout: Mapped[bool]
    summary: Mapped[Json | None]
    sha256: Mapped[str | None]

    job: Mapped[Job] = relationship(lazy="joined")


class Model(Owned):
    """Its status is that of the job that prepares it. Its head is its latest version."""

    __tablename__ = "models"

    name: Mapped[str]
    job_id: Mapped[str] = mapped_column(ForeignKey("jobs.id"), unique=True)
    dataset_id: Mapped[str] = mapped_column(ForeignKey("datasets.id"))
    checkpoint_id: Mapped[str | None] = mapped_column(ForeignKey("files.id"))
    architecture: Mapped[Json]
    input: Mapped[Json]
    training: Mapped[Json | None]
    warnings: Mapped[list[str]] = mapped_column(default=list)

    job: Mapped[Job] = relationship(lazy="joined")
    dataset: Mapped[Dataset] = relationship(lazy="joined")
    versions: Mapped[list["Version"]] = relationship(order_by="Version.number")


class Version(Record):
    __tablename__ = "versions"
    __table_args__ = (UniqueConstraint("model_id", "number"),)

    model_id: Mapped[str] = mapped_column(ForeignKey("models.id"))
    number: Mapped[int]
    job_id: Mapped[str] = mapped_column(ForeignKey("jobs.id"), unique=True)
    artifact: Mapped[str]
    sha256: Mapped[str]
    accuracy: Mapped[Json]
    hits: Mapped[bytes | None] = mapped_column(deferred=True)
    """Which rows it classifies correctly, packed. Kept for the upload and for each retraining,
    which later versions' utility is held against."""


class Baseline(Owned):
    """A model trained without a set of rows. It serves every model with the same keys."""

    __tablename__ = "baselines"
    __table_args__ = (UniqueConstraint("project_id", "model_key", "forget_key", "origin"),)

    model_key: Mapped[str]
    """Dataset, architecture and preprocessing."""
    forget_key: Mapped[str]
    """The cumulative forget set or, for a model of a reference pool, the pool's size."""
    recipe_key: Mapped[str | None]
    """None for a baseline that a user registered."""
    seed: Mapped[int | None] = mapped_column(BigInteger)
    origin: Mapped[str]
    """Recipe and seed, or a registered checkpoint's digest: no baseline counts twice."""
    cumulative_rows: Mapped[int]
    artifact: Mapped[str]
    sha256: Mapped[str]
    accuracy: Mapped[Json]
    seconds: Mapped[float | None]


class IdempotencyRecord(Record):
    """Written in the transaction that creates its target."""

    __tablename__ = "idempotency_records"
    __table_args__ = (UniqueConstraint("project_id", "key_digest"), Index(None, "created_at"))

    project_id: Mapped[str] = mapped_column(ForeignKey("projects.id"))
    key_digest: Mapped[str]
    request_digest: Mapped[str]
    target_table: Mapped[str]
    target: Mapped[str]


class AuditEntry(Record):
    """Written in the transaction of the event. Holds no raw row or subject ids."""

    __tablename__ = "audit_log"

    project_id: Mapped[str] = mapped_column(ForeignKey("projects.id"))
    actor: Mapped[str]
    """An API key's id, or `service`."""
    action: Mapped[str]
    target: Mapped[str]
    details: Mapped[Json]
