"""Gives a caller the store, limited to their project."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from sqlalchemy import select
from sqlalchemy.orm import Session

from unlearnd.contracts.errors import Conflict, Unavailable
from unlearnd.settings import Settings
from unlearnd.store import Store, catalog
from unlearnd.store.db import audit_log
from unlearnd.store.db.keys import Caller
from unlearnd.store.db.tables import OPEN, Job, Lane, Model, Owned, Project
from unlearnd.store.queue import jobs
from unlearnd.store.queue.job_kinds import JobKind
from unlearnd.store.row_tables import RecentRowTables


@dataclass
class Transaction:
    """A database session that sees only the caller's project."""

    session: Session
    caller: Caller
    queued: bool = False
    lanes_to_notify: set[Lane] = field(default_factory=set)
    recorded: list[Owned] = field(default_factory=list)
    """The targets of this request's audit entries. An idempotent replay returns the last one."""
    datasets_read: dict[str, str | None] = field(default_factory=dict)
    """The artifact of each dataset when the request first saw it."""

    def get(self, table: type[catalog.Thing], id: str) -> catalog.Thing:
        """Returns the caller's resource with this id, or raises `NotFound` or `Gone`."""
        return catalog.get(self.session, table, self.caller.project_id, id)

    def get_ready(self, table: type[catalog.Prepared], id: str) -> catalog.Prepared:
        """Returns a prepared dataset or model.

        Raises `Unavailable` if a purge has rewritten a model's dataset since this request first
        read it, because row positions have then changed.
        """
        found = catalog.get_ready(self.session, table, self.caller.project_id, id)
        if isinstance(found, Model):
            artifact = found.dataset.job.artifact
            if self.datasets_read.setdefault(found.dataset_id, artifact) != artifact:
                raise Unavailable("A purge has just rewritten the data. Send the request again.")
        return found

    def get_succeeded(self, id: str) -> Job:
        """Returns the caller's job, or raises `Conflict` unless it has succeeded."""
        job = self.get(Job, id)
        if job.status in OPEN:
            raise Conflict(
                f"The job is {job.status}. Wait with GET /jobs/{id}?wait=60.", code="job_open"
            )
        if job.status != "succeeded":
            raise Conflict(
                f"The job has no result: its status is {job.status}. {job.error or ''}".strip(),
                code="no_result",
            )
        return job

    def add(self, thing: Owned, action: str, **details: object) -> None:
        """Inserts a resource into the caller's project, and records `action` in the audit log."""
        thing.project_id = self.caller.project_id
        self.session.add(thing)
        self.session.flush()
        self.record(action, thing, **details)

    def record(self, action: str, target: Owned, **details: object) -> None:
        """Appends an entry by the caller to the audit log."""
        self.recorded.append(target)
        audit_log.record(self.session, self.caller.key_id, action, target, **details)

    def record_on_project(self, action: str, **details: object) -> None:
        """Appends an entry that concerns no single resource."""
        project = self.session.scalars(select(Project).filter_by(id=self.caller.project_id)).one()
        audit_log.record(self.session, self.caller.key_id, action, project, **details)

    def enqueue(self, kind: JobKind, **values: Any) -> Job:
        """Queues a job. Its lane is notified after the commit."""
        if values.get("selection") is not None:  # its positions must still mean the same rows
            self.get_ready(Model, values["model_id"])
        self.note_queued(values.get("lane", kind.lane))
        return jobs.enqueue(self.session, self.caller.project_id, kind, **values)

    def note_queued(self, lane: Lane) -> None:
        """Notes a new job, so that the commit checks the queue's limit and notifies the lane."""
        self.queued = True
        self.lanes_to_notify.add(lane)

    def wake_workers(self) -> None:
        """Has the commit notify the lanes in which a job can start.

        It always notifies `prepare`, so that an idle worker advances people's requests.
        """
        self.lanes_to_notify.update(jobs.waiting_lanes(self.session), ["prepare"])


@dataclass(frozen=True, kw_only=True)
class ProjectAccess:
    """Opens the transactions of one call to the service."""

    settings: Settings
    store: Store
    notify: jobs.Notify
    row_tables: RecentRowTables
    caller: Caller
    datasets_read: dict[str, str | None] = field(default_factory=dict)

    @contextmanager
    def read(self) -> Iterator[Transaction]:
        """Opens a read transaction."""
        with self.store.database.read() as session:
            yield Transaction(session, self.caller, datasets_read=self.datasets_read)

    @contextmanager
    def write(self, *, exclusive: bool = False) -> Iterator[Transaction]:
        """Opens a write transaction, and notifies the workers once it has committed.

        With `exclusive`, no other transaction of the project writes at the same time.
        """
        with self.store.database.write() as session:
            catalog.hold(session, self.caller.project_id, alone=exclusive)
            transaction = Transaction(session, self.caller, datasets_read=self.datasets_read)
            yield transaction
            if transaction.queued:
                jobs.refuse_overflow(session, self.caller.project_id, self.settings.max_queued_jobs)
        for lane in transaction.lanes_to_notify:
            self.notify(lane)
