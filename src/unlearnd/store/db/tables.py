"""Defines the schema. Every change to it needs a migration."""

import secrets
from datetime import UTC, date, datetime
from typing import Any, Literal, get_args

from sqlalchemy import (
    JSON,
    BigInteger,
    ColumnElement,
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
    false,
    func,
    select,
)
from sqlalchemy.ext.hybrid import hybrid_property
from sqlalchemy.orm import (
    DeclarativeBase,
    Mapped,
    column_property,
    mapped_column,
    object_session,
    relationship,
)

from unlearnd.contracts.base import Policy
from unlearnd.contracts.keys import Role
from unlearnd.contracts.people import RequestStatus
from unlearnd.contracts.report import Verdict
from unlearnd.contracts.resources import DeletionState, JobStatus
from unlearnd.contracts.webhooks import Event
from unlearnd.proof import chain

Json = dict[str, Any]
Lane = Literal["prepare", "compute"]
"""Jobs that only read uploads have a lane of their own, so that no training holds them up."""
LANES: tuple[Lane, ...] = get_args(Lane)
Erasure = Literal["deleted", "purged"]
Origin = Literal["trained", "uploaded", "unlearned"]
"""Whether the service trained weights from their start, was given them, or changed earlier ones."""

UPLOAD_NAME = "content"
DIFFERS_FROM = "differs_from"
"""In a stored report: the job whose report supplies the fields that this one lacks."""
OPEN = ("queued", "running")
"""The statuses of a job that has not ended."""
UNFINISHED = ("open", "needs_attention")
"""The statuses of a people's request that has not ended."""


def utc_now() -> datetime:
    """Returns the current time in UTC."""
    return datetime.now(UTC)


def new_id(prefix: str) -> str:
    """Generates a random public id, such as `job_` and 20 hexadecimal digits."""
    return f"{prefix}_{secrets.token_hex(10)}"


class UtcDateTime(TypeDecorator[datetime]):
    """A timestamp read as UTC. SQLite drops the zone, and PostgreSQL uses the connection's."""

    impl = DateTime(timezone=True)
    cache_ok = True

    def process_result_value(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        """Converts a value from the database to UTC."""
        if value is None:
            return None
        return value.astimezone(UTC) if value.tzinfo else value.replace(tzinfo=UTC)


class Base(DeclarativeBase):
    """The declarative base, with the schema's constraint names and column types."""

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
    """A row with a sequence number and a creation time."""

    __abstract__ = True

    seq: Mapped[int] = mapped_column(
        BigInteger().with_variant(Integer, "sqlite"), primary_key=True, sort_order=-3
    )
    """The order of creation, for queues and paging."""
    created_at: Mapped[datetime] = mapped_column(default=utc_now, sort_order=1)


class Project(Record):
    """A tenant, with its own keys, resources and audit log."""

    __tablename__ = "projects"

    id: Mapped[str] = mapped_column(unique=True)
    name: Mapped[str] = mapped_column(unique=True)
    secret: Mapped[bytes] = mapped_column(default=lambda: secrets.token_bytes(32))
    """The key for digests of ids, which would otherwise be easy to guess."""
    log_length: Mapped[int] = mapped_column(BigInteger, server_default="0")
    """The number of audit entries. Incrementing it locks the row, which orders the writers."""
    log_head: Mapped[str] = mapped_column(server_default=chain.START)
    advanced_to: Mapped[int] = mapped_column("settled_seq", BigInteger, server_default="0")
    """The last audit entry that its requests have been brought up to."""


class Owned(Record):
    """Something that belongs to one project and has a public id."""

    __abstract__ = True

    id: Mapped[str] = mapped_column(unique=True, sort_order=-2)
    project_id: Mapped[str] = mapped_column(ForeignKey("projects.id"), sort_order=-1)


class Erasable(Owned):
    """A resource that can be deleted or purged.

    Its row stays, emptied: jobs refer to it, and a later purge must find what it came from.
    """

    __abstract__ = True

    erased: Mapped[Erasure | None]


class ApiKey(Owned):
    """An API key, stored as the digest of its secret."""

    __tablename__ = "api_keys"

    name: Mapped[str]
    role: Mapped[Role]
    digest: Mapped[str] = mapped_column(unique=True)
    revoked_at: Mapped[datetime | None]


class File(Erasable):
    """An uploaded file."""

    __tablename__ = "files"

    name: Mapped[str]
    sha256: Mapped[str]
    size: Mapped[int] = mapped_column(BigInteger)
    tensors: Mapped[bytes | None] = mapped_column(deferred=True)
    """The digests of its tensors, once a recipe has named it as `init`. They outlive the file."""
    ancestors: Mapped[list[int] | None] = mapped_column(JSON(none_as_null=True))
    """The exposures whose weights were recognised in it."""
    copy_of: Mapped[int | None] = mapped_column(BigInteger)
    """The one of those whose weights it holds unchanged, if any."""

    @property
    def artifact(self) -> str:
        """The key of the file's content in the artifact store."""
        return f"files/{self.id}"


class Job(Owned):
    """A unit of work for a worker, with its request, lease and results."""

    __tablename__ = "jobs"
    __table_args__ = (
        Index(None, "status", "seq"),
        Index(None, "project_id", "seq"),
        Index(None, "model_id", "status", "seq"),
        Index(None, "project_id", "reference"),
        Index(None, "lane", "status", "project_id", "seq"),
        Index(None, "project_id", "lane", "started_at"),
    )

    kind: Mapped[str]
    lane: Mapped[Lane]
    model_id: Mapped[str | None]
    """No foreign key: a job's report outlives its model."""
    part_of: Mapped[str | None] = mapped_column(index=True)
    """The job that this one does a share of. Parts of one job may run side by side."""
    request_id: Mapped[str | None] = mapped_column(index=True)
    """The people's request that this deletion serves."""
    batch_key: Mapped[str | None]
    """Equal for deletion requests that may share a run. None for a job that runs alone."""
    batch_id: Mapped[str | None] = mapped_column(index=True)
    """The job that leads the run that this one shares. The leader names itself."""
    request: Mapped[Json] = mapped_column(deferred=True)
    selection: Mapped[bytes | None] = mapped_column(deferred=True)
    """The rows that the request's rule selected, packed."""
    matches: Mapped[Json | None] = mapped_column(deferred=True)
    """What the report says about the rule, which is not stored."""
    reference: Mapped[str | None]

    status: Mapped[JobStatus] = mapped_column(default="queued")
    attempts: Mapped[int] = mapped_column(default=0)
    """The number of attempts, and the fencing token: only the latest may change a running job."""
    crashes: Mapped[int] = mapped_column(default=0)
    """Attempts that died. One that was handed back does not count."""
    worker: Mapped[str | None]
    lease_until: Mapped[float | None]
    """Seconds since 1970, on the database's clock."""
    progress: Mapped[Json | None]
    trainer: Mapped[str | None]
    """The trainer that it needs next. Only a worker that has it claims the job."""
    log: Mapped[str | None] = mapped_column(deferred=True)
    """The end of what a trainer printed. Of a batch, only the leader has it."""
    started_at: Mapped[datetime | None]
    finished_at: Mapped[datetime | None]

    error: Mapped[str | None]
    verdict: Mapped[Verdict | None]
    version: Mapped[int | None]
    stored_report: Mapped[Json | None] = mapped_column("report", deferred=True)
    """Whole, except behind the job that makes a batch's version. Read and write `report`."""
    certificate: Mapped[Json | None] = mapped_column(deferred=True)
    artifact: Mapped[str | None]
    """What the published attempt wrote. A batch has one, in the folder of its leader."""
    checkpoint: Mapped[str | None]
    """The artifact to download: the job's own, or the head's where nothing changed."""
    erased: Mapped[Erasure | None]
    """Set once its output was destroyed. Only the weights of a model's head are ever spared."""

    deletion: Mapped["Deletion | None"] = relationship(back_populates="job", lazy="joined")

    @property
    def report(self) -> Json | None:
        """The report. It may be stored as its differences from another job's."""
        if (own := self.stored_report) is None or DIFFERS_FROM not in own:
            return own
        session = object_session(self)
        assert session is not None
        base = session.scalars(select(Job.stored_report).filter_by(id=own[DIFFERS_FROM])).one()
        return {name: value for name, value in ((base or {}) | own).items() if name != DIFFERS_FROM}

    @report.setter
    def report(self, report: Json | None) -> None:
        self.stored_report = report


class Deletion(Base):
    """Marks a job as a deletion request that binds all later jobs. A trial has none."""

    __tablename__ = "deletions"

    job_id: Mapped[str] = mapped_column(ForeignKey("jobs.id"), primary_key=True)
    policy: Mapped[Policy]
    state: Mapped[DeletionState] = mapped_column(default="pending", index=True)
    applied_by: Mapped[str | None]
    """The job that removed the rows: this one, a later one that carried them, or the one that made
    its batch's version."""
    training_rows: Mapped[int | None] = mapped_column(BigInteger)
    """How many training rows it selected. None for a request from before schema 0004."""
    purged_by: Mapped[str | None]
    digests: Mapped[bytes | None] = mapped_column("marks", deferred=True)
    """Keyed digests of its ids and subjects, for lookups and for linked datasets."""
    people: Mapped[bytes | None] = mapped_column(deferred=True)
    """The rows that bind the dataset's other models, packed."""

    job: Mapped[Job] = relationship(back_populates="deletion")


class Inheritance(Base):
    """Records that a model has removed the rows of a request that was not sent to it."""

    __tablename__ = "inheritances"

    model_id: Mapped[str] = mapped_column(ForeignKey("models.id"), primary_key=True)
    request_id: Mapped[str] = mapped_column(primary_key=True, index=True)
    """Another model's job, or a `SubjectRequest`."""
    job_id: Mapped[str] = mapped_column(ForeignKey("jobs.id"))
    """The model's job that removed them, or trained it without them."""
    selection: Mapped[bytes]
    """The rows in the model's own dataset, packed."""


class Dataset(Erasable):
    """A prepared dataset. Its status and its artifact are those of the job that prepares it."""

    __tablename__ = "datasets"

    name: Mapped[str]
    job_id: Mapped[str] = mapped_column(ForeignKey("jobs.id"), unique=True)
    file_id: Mapped[str] = mapped_column(ForeignKey("files.id"))
    test_file_id: Mapped[str | None] = mapped_column(ForeignKey("files.id"))
    holdout: Mapped[bool]
    summary: Mapped[Json | None]
    sha256: Mapped[str | None]
    follows: Mapped[str | None]
    root: Mapped[str | None]
    """The dataset at which its chain of `follows` begins."""
    numbering: Mapped[str | None]
    """Where ids are mere positions: the first dataset in which each position meant the same row."""
    train: Mapped[bytes | None] = mapped_column(deferred=True)
    """Which rows are training rows, packed."""
    row_digests: Mapped[bytes | None] = mapped_column("row_marks", deferred=True)
    """Keyed digests of each row's id, subject and content, once it follows or is followed."""
    purged_rows: Mapped[int] = mapped_column(BigInteger, server_default="0")
    """Training rows that purges took."""
    purged_digests: Mapped[bytes | None] = mapped_column("purged_marks", deferred=True)
    """Keyed digests of the purged ids, subjects and classes, from `purged.remember`."""
    population: Mapped[str | None]
    """Whose ids its subjects are. None for a ready dataset that names no subjects."""
    left_population: Mapped[str | None]
    """The population that it last left without its requests, unless it has gone back."""
    near_digests: Mapped[bytes | None] = mapped_column(deferred=True)
    """Pairs of keyed digests, of a person and of their `near_key`, where the two differ."""
    purged_owners: Mapped[bytes | None] = mapped_column(deferred=True)
    """Keyed digests of each purged row's id, content and subjects, from `owners.remember`."""
    subject_digests: Mapped[bytes | None] = mapped_column("subject_marks", deferred=True)
    """The keyed digests of each row's subjects. Empty if it names none."""
    gone_train: Mapped[bytes | None] = mapped_column(deferred=True)
    """For each row that was purged or deleted, a byte that says whether it was a training row."""
    gone_subjects: Mapped[bytes | None] = mapped_column(deferred=True)
    """The keyed digests of those rows' subjects."""
    warnings: Mapped[list[str] | None]
    """About the excluded people that it holds."""

    job: Mapped[Job] = relationship(lazy="joined")

    @hybrid_property
    def link_root(self) -> str:
        """The id that all linked datasets share: that of the first in their chain of `follows`."""
        return self.root or self.id

    @link_root.inplace.expression
    @classmethod
    def _link_root_in_sql(cls) -> ColumnElement[str]:
        return func.coalesce(cls.root, cls.id)

    @property
    def is_ready(self) -> bool:
        """Whether it is prepared and not erased."""
        return self.erased is None and self.job.status == "succeeded"


class Model(Erasable):
    """A classifier and its versions, the latest of which is its head.

    Its status is that of the job that prepares it.
    """

    __tablename__ = "models"

    name: Mapped[str]
    job_id: Mapped[str] = mapped_column(ForeignKey("jobs.id"), unique=True)
    dataset_id: Mapped[str] = mapped_column(ForeignKey("datasets.id"))
    checkpoint_id: Mapped[str | None] = mapped_column(ForeignKey("files.id"))
    architecture: Mapped[Json]
    input: Mapped[Json]
    training: Mapped[Json | None]
    metric: Mapped[str] = mapped_column(default="accuracy", server_default="accuracy")
    """A `Metric` or, for an `opaque` model, an entry of its trainer's `metrics.json`."""
    threshold: Mapped[float | None]
    warnings: Mapped[list[str]] = mapped_column(default=list)
    replaces: Mapped[str | None]
    replaced_by: Mapped[str | None]
    """Set once its replacement is ready. The model is retired from then on."""
    attest: Mapped[datetime | None]
    """Its owner states that it was trained without everyone who was excluded by this time."""
    attested_by: Mapped[str | None]
    """The id of that owner's API key."""
    recipe_check: Mapped[Json | None] = mapped_column(JSON(none_as_null=True))
    """The latest check of its recipe: that recipe's digest, the job, and an upload's result."""
    anatomy: Mapped[Json | None] = mapped_column(JSON(none_as_null=True), deferred=True)
    """The engine's `Anatomy` of the network. Models from before schema 0007 have none."""

    job: Mapped[Job] = relationship(lazy="joined")
    dataset: Mapped[Dataset] = relationship(lazy="joined")
    versions: Mapped[list["Version"]] = relationship(order_by="Version.number")

    @property
    def kept_versions(self) -> list["Version"]:
        """The versions whose weights still exist, oldest first."""
        return [version for version in self.versions if version.erased is None]

    @property
    def is_ready(self) -> bool:
        """Whether it is prepared and not erased."""
        return self.erased is None and self.job.status == "succeeded"


class Version(Record):
    """One set of a model's weights, with the job that made it."""

    __tablename__ = "versions"
    __table_args__ = (UniqueConstraint("model_id", "number"),)

    model_id: Mapped[str] = mapped_column(ForeignKey("models.id"))
    number: Mapped[int]
    job_id: Mapped[str] = mapped_column(ForeignKey("jobs.id"), unique=True)
    artifact: Mapped[str]
    sha256: Mapped[str]
    accuracy: Mapped[Json]
    hits: Mapped[bytes | None] = mapped_column(deferred=True)
    """Which rows it classifies correctly, packed.

    Set only for a utility reference: the first version, and each retraining.
    """
    strategy: Mapped[Json | None] = mapped_column(JSON(none_as_null=True))
    """Set if its run used or declined a strategy; see `strategies.record_of`."""
    erased: Mapped[Erasure | None]

    model: Mapped[Model] = relationship(viewonly=True)


class Exposure(Record):
    """What one set of weights may have learnt from. The row outlives the weights."""

    __tablename__ = "exposures"
    __table_args__ = (UniqueConstraint("model_id", "version"),)

    model_id: Mapped[str] = mapped_column(ForeignKey("models.id"))
    job_id: Mapped[str] = mapped_column(ForeignKey("jobs.id"))
    version: Mapped[int | None]
    """None for a replayed stage."""
    origin: Mapped[Origin]
    changes: Mapped[bytes]
    """The rows of the model's dataset whose level differs from that in the version before."""
    init: Mapped[str | None]
    """The file that its training began from. It holds whatever that file is known to hold."""
    ancestors: Mapped[list[int]] = mapped_column(JSON, default=list)
    """Other exposures whose people it holds too."""
    parents: Mapped[list[int]] = mapped_column(JSON, default=list)
    """The exposures whose weights it was made from, apart from `init`."""
    tensors: Mapped[bytes | None] = mapped_column(deferred=True)
    """The digests of its tensors. None until those of an earlier release's version are read."""
    attest: Mapped[datetime | None]
    """Its owner states that it was trained without everyone who was excluded by this time."""
    attested_by: Mapped[str | None]
    replays: Mapped[int | None] = mapped_column(BigInteger)
    """For a stage: the exposure that it stands in for."""
    artifact: Mapped[str | None]
    """For a stage: its weights, until they are destroyed."""
    trainer: Mapped[Json | None]
    """The `TrainerUsed` that made the weights, if one did."""

    model: Mapped[Model] = relationship()
    published: Mapped[Version | None] = relationship(
        primaryjoin="(foreign(Exposure.model_id) == Version.model_id)"
        " & (foreign(Exposure.version) == Version.number)",
        viewonly=True,
    )


class SavedState(Record):
    """A file that a model's strategy keeps between runs; see the engine's `manifest.State`."""

    __tablename__ = "states"
    __table_args__ = (UniqueConstraint("model_id", "slot"),)

    model_id: Mapped[str] = mapped_column(ForeignKey("models.id"))
    slot: Mapped[str]
    key: Mapped[str]
    artifact: Mapped[str]
    sha256: Mapped[str]
    rows: Mapped[bytes] = mapped_column(deferred=True)
    """The rows that it depends on, packed."""
    share: Mapped[float]
    """Their share of the training rows: about the chance that a deletion has to repeat it."""
    seconds: Mapped[float]
    chain: Mapped[str | None]
    by_row: Mapped[bool]

    @property
    def file(self) -> str:
        """The key of its file."""
        return f"{self.artifact}/{self.slot}"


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


class SubjectRequest(Owned):
    """People's request to be forgotten. It binds every dataset of its population."""

    __tablename__ = "requests"
    __table_args__ = (Index(None, "project_id", "status"),)

    reference: Mapped[str | None]
    population: Mapped[str | None]
    """None until the project has its first dataset with subjects."""
    policy: Mapped[Policy]
    purge: Mapped[bool]
    accept_inconclusive: Mapped[bool]
    accept_not_found: Mapped[bool] = mapped_column(default=False, server_default=false())
    """Whether it may end though nobody matched. It is cleared once somebody does."""
    received_at: Mapped[datetime]
    due_at: Mapped[datetime]
    received_on: Mapped[date] = mapped_column(nullable=True)
    """The day of `received_at` in the time zone in which it was written."""
    due_on: Mapped[date] = mapped_column(nullable=True)
    digests: Mapped[bytes] = mapped_column("marks")
    """Keyed digests of its people. Their names are never stored."""
    subject_count: Mapped[int]
    not_found_at: Mapped[list[int]] = mapped_column(JSON)
    """The places in its list of the names that matched nobody."""
    near_digests: Mapped[bytes | None]
    """The keyed digest of each name's `near_key`, in the order of its list."""
    near_answers: Mapped[list[Json] | None] = mapped_column(JSON(none_as_null=True))
    """Each `answer` to near matches, with its time (`at`) and the digests of those `people`."""

    status: Mapped[RequestStatus] = mapped_column(default="open")
    models: Mapped[list[Json]] = mapped_column(JSON, default=list)
    """Its part in each model, as last assessed."""
    attention: Mapped[list[Json]] = mapped_column(JSON, default=list)
    purge_job: Mapped[str | None]
    """The latest purge that was queued for it."""
    purged_by: Mapped[str | None]
    due_announced: Mapped[bool] = mapped_column(default=False)
    finished_at: Mapped[datetime | None]
    certificate: Mapped[Json | None] = mapped_column(deferred=True)
    earlier_certificates: Mapped[list[Json] | None] = mapped_column(
        JSON(none_as_null=True), deferred=True
    )
    """Those from before it opened again, oldest first."""
    reopened: Mapped[int] = column_property(
        func.coalesce(func.json_array_length(earlier_certificates), 0)
    )


class Webhook(Owned):
    """A URL that receives a project's events."""

    __tablename__ = "webhooks"

    url: Mapped[str]
    events: Mapped[list[Event]] = mapped_column(JSON)
    secret: Mapped[bytes] = mapped_column(default=lambda: secrets.token_bytes(32))
    disabled: Mapped[bool] = mapped_column(default=False)
    given_up: Mapped[int] = mapped_column(default=0)
    last_error: Mapped[str | None]
    paused_until: Mapped[float | None]
    """The end of the receiver's latest `Retry-After`, on the database's clock."""


class Delivery(Owned):
    """An event that is yet to reach one webhook."""

    __tablename__ = "deliveries"
    __table_args__ = (Index(None, "webhook_id", "next_at"),)

    webhook_id: Mapped[str] = mapped_column(ForeignKey("webhooks.id", ondelete="CASCADE"))
    body: Mapped[str]
    attempts: Mapped[int] = mapped_column(default=0)
    next_at: Mapped[float] = mapped_column(default=0)
    """When to try, on the database's clock."""


class IdempotencyRecord(Record):
    """Maps an `Idempotency-Key` to its target. Written in the transaction that creates that."""

    __tablename__ = "idempotency_records"
    __table_args__ = (UniqueConstraint("project_id", "key_digest"), Index(None, "created_at"))

    project_id: Mapped[str] = mapped_column(ForeignKey("projects.id"))
    key_digest: Mapped[str]
    request_digest: Mapped[str]
    target_table: Mapped[str]
    target: Mapped[str]


class AuditEntry(Record):
    """An audit log entry, written in its event's transaction. Holds no raw row or subject ids."""

    __tablename__ = "audit_log"
    __table_args__ = (Index(None, "project_id", "seq"), Index(None, "target"))

    project_id: Mapped[str] = mapped_column(ForeignKey("projects.id"))
    number: Mapped[int] = mapped_column(BigInteger)
    actor: Mapped[str]
    """An API key's id, or `service`."""
    action: Mapped[str]
    target: Mapped[str]
    details: Mapped[Json]
    previous: Mapped[str]
    hash: Mapped[str]


class SigningKey(Record):
    """A signing key's public half. It stays after retirement, to verify its certificates."""

    __tablename__ = "signing_keys"

    id: Mapped[str] = mapped_column(unique=True)
    public_key: Mapped[str]
    artifact: Mapped[str | None]
    """Where the private half lies, unless the operator keeps it."""
    retired_at: Mapped[datetime | None]


class Tombstone(Record):
    """An artifact to destroy. The row stays, for a process that comes back with a copy of it."""

    __tablename__ = "discards"

    key: Mapped[str] = mapped_column(index=True)
    done: Mapped[bool] = mapped_column(default=False, index=True)
    owner: Mapped[str | None]
    """The id of the purge, or of the deleted thing, that waits for it."""
    refusal: Mapped[str | None]
    """Why the store last refused to delete it."""
    refused_at: Mapped[float | None]
    """On the database's clock."""


_KEY = String().with_variant(String(collation="C"), "postgresql")
"""A key of the store. It is ordered by its bytes, so that a folder's files are one range."""


class StoredFile(Base):
    """The digest of one file of an artifact, or of one piece."""

    __tablename__ = "stored_files"

    key: Mapped[str] = mapped_column(_KEY, primary_key=True)
    sha256: Mapped[str]
    places: Mapped[Json | None]
    """The stretches of pieces that make up the file. None if it is stored whole."""


class PieceUse(Base):
    """An artifact's use of a piece. A piece is destroyed with the last artifact that uses it."""

    __tablename__ = "piece_uses"

    artifact: Mapped[str] = mapped_column(_KEY, primary_key=True)
    piece: Mapped[str] = mapped_column(_KEY, primary_key=True, index=True)
    released: Mapped[bool] = mapped_column(default=False)
    """Whether the artifact is being destroyed."""


class Cache(Base):
    """A process that keeps copies from S3."""

    __tablename__ = "caches"

    name: Mapped[str] = mapped_column(primary_key=True)
    checked_at: Mapped[float]
    """When it last checked its copies against the tombstones, on the database's clock."""


class TrainerOffer(Base):
    """States that a running worker has a trainer for a project."""

    __tablename__ = "trainer_offers"

    worker: Mapped[str] = mapped_column(primary_key=True)
    trainer: Mapped[str] = mapped_column(primary_key=True)
    project: Mapped[str] = mapped_column(primary_key=True)
    """Its name, as the worker's file gives it. The project need not exist yet."""
    command_sha256: Mapped[str]
    valid_until: Mapped[float]
    """On the database's clock."""
