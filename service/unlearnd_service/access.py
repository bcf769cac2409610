"""Gives each route the store, limited to the caller's project."""

import hashlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Annotated, Any, Self, TypeVar

from fastapi import Depends, Path, Query, Request
from fastapi.dependencies.models import Dependant
from fastapi.security import HTTPBearer
from sqlalchemy import select
from sqlalchemy.orm import Session
from starlette.concurrency import run_in_threadpool

from unlearnd.contracts.errors import InvalidInput, Unavailable, some
from unlearnd.core.requests import advancing
from unlearnd.core.requests import lifecycle as requests
from unlearnd.settings import Settings
from unlearnd.store import Store, catalog
from unlearnd.store.db import audit_log
from unlearnd.store.db.keys import Caller
from unlearnd.store.db.tables import Dataset, Job, Lane, Model, Owned
from unlearnd.store.queue import jobs
from unlearnd.store.queue.job_kinds import JobKind
from unlearnd.store.row_tables import RecentRowTables
from unlearnd_service.background.startup import Startup
from unlearnd_service.background.waiting import Watcher
from unlearnd_service.http.idempotency import IdempotentRequest
from unlearnd_service.metrics import Traffic

UPLOAD_PATH = "/files"

View = TypeVar("View")
Settling = TypeVar("Settling", Job, Dataset, Model)


@dataclass(frozen=True)
class Service:
    """The state that all requests of one API process share."""

    settings: Settings
    store: Store
    notify: jobs.Notify
    watcher: Watcher
    startup: Startup
    traffic: Traffic
    row_tables: RecentRowTables

    @classmethod
    def of(
        cls,
        settings: Settings,
        store: Store,
        notify: jobs.Notify,
        watcher: Watcher,
        first_key: str | None = None,
    ) -> Self:
        """Builds the state of a process that has just started."""
        startup, row_tables = Startup(store, first_key), RecentRowTables(store.artifacts)
        return cls(settings, store, notify, watcher, startup, Traffic(), row_tables)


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

    def add(self, thing: Owned, action: str, **details: object) -> None:
        """Inserts a resource into the caller's project, and records `action` in the audit log."""
        thing.project_id = self.caller.project_id
        self.session.add(thing)
        self.session.flush()
        self.record(action, thing, **details)

    def record(self, action: str, target: Owned, **details: object) -> None:
        """Appends an entry by the caller to the audit log."""
        self.recorded.append(target)
        if action in advancing.REMEDIES:
            requests.reconsider(self.session, self.caller.project_id)
        if action in advancing.EVENTS:  # any idle worker moves people's requests on
            self.lanes_to_notify.add("prepare")
        audit_log.record(self.session, self.caller.key_id, action, target, **details)

    def enqueue(self, kind: JobKind, **values: Any) -> Job:
        """Queues a job. Its lane is notified after the commit."""
        if values.get("selection") is not None:  # its positions must still mean the same rows
            self.get_ready(Model, values["model_id"])
        self.queued = True
        self.lanes_to_notify.add(values.get("lane", kind.lane))
        return jobs.enqueue(self.session, self.caller.project_id, kind, **values)


@dataclass(frozen=True)
class _Access:
    """One request's access to the service, as its authenticated caller."""

    service: Service
    caller: Caller
    idempotent: IdempotentRequest | None
    datasets_read: dict[str, str | None] = field(default_factory=dict)

    @contextmanager
    def read(self) -> Iterator[Transaction]:
        """Opens a read transaction."""
        with self.service.store.database.read() as session:
            yield Transaction(session, self.caller, datasets_read=self.datasets_read)

    @contextmanager
    def write(self, *, destroys: bool = False) -> Iterator[Transaction]:
        """Opens a write transaction, and notifies the workers once it has committed.

        Every route commits here, so this also enforces the idempotency key and the queue's limit.
        `destroys` takes the catalog lock exclusively.
        """
        with self.service.store.database.write() as session:
            catalog.hold(session, self.caller.project_id, alone=destroys)
            if self.idempotent:
                self.idempotent.begin(session)
            transaction = Transaction(session, self.caller, datasets_read=self.datasets_read)
            yield transaction
            if self.idempotent:
                self.idempotent.end(session, transaction.recorded[-1])
            if transaction.queued:
                most = self.service.settings.max_queued_jobs
                jobs.refuse_overflow(session, self.caller.project_id, most)
        for lane in transaction.lanes_to_notify:
            self.service.notify(lane)

    def with_body(self, sha256: str, body: bytes = b"") -> Self:
        """Adds the body's digest to an idempotent request, and replays it if it was seen before.

        The replay comes first, since the route might refuse the request in the state it has since
        led to.
        """
        if self.idempotent is None:
            return self
        idempotent = self.idempotent.with_body(sha256, body)
        with self.read() as transaction:
            idempotent.replay_if_seen(transaction.session)
        return replace(self, idempotent=idempotent)

    async def settled(
        self,
        table: type[Settling],
        id: str,
        wait: float,
        view: Callable[[Session, Settling], View],
    ) -> View:
        """Returns a resource's view once its job has ended or `wait` seconds have passed."""

        def open_job() -> str | None:
            own = select(Job.id) if issubclass(table, Job) else select(Job.id).join(table.job)
            own = own.where(table.id == id, table.project_id == self.caller.project_id)
            with self.read() as transaction:
                return transaction.session.scalar(own.where(Job.status.in_(jobs.OPEN)))

        def look() -> View:
            with self.read() as transaction:
                return view(transaction.session, transaction.get(table, id))

        # The wait comes first, since a costly view is made by a helper, which does not wait.
        if wait and (job_id := await run_in_threadpool(open_job)):
            await self.service.watcher.until_settled(job_id, wait)
        return await run_in_threadpool(look)


# The gate has checked the key. This only puts the scheme into the OpenAPI document.
_BEARER = Depends(HTTPBearer(auto_error=False))


def _query_names(dependant: Dependant) -> set[str]:
    own = {field.alias for field in dependant.query_params}
    return own.union(*map(_query_names, dependant.dependencies))


def _refuse_unknown_parameters(request: Request) -> None:
    """A misspelt filter must not pass for an answer, nor a misplaced `dry_run` for a purge.

    Other unknown parameters are harmless, and released programs may send them.
    """
    if not request.query_params:
        return
    known = _query_names(request.scope["route"].dependant)
    unknown = [name[:80] for name in request.query_params if name not in known]
    if unknown := [name for name in unknown if "cursor" in known or name.startswith("dry")]:
        takes = f"takes {some(sorted(known))}" if known else "takes none"
        raise InvalidInput(
            f"The query parameter {some(unknown)} is unknown. This route {takes}.",
            code="unknown_parameter",
        )


async def _access(request: Request, _: Annotated[object, _BEARER]) -> _Access:
    _refuse_unknown_parameters(request)
    access = _Access(request.app.state.service, request.state.caller, IdempotentRequest.of(request))
    streams_body = request.scope["path"] == UPLOAD_PATH  # that route calls `with_body` itself
    if access.idempotent is None or streams_body:
        return access
    body = await request.body()
    return await run_in_threadpool(lambda: access.with_body(hashlib.sha256(body).hexdigest(), body))


Access = Annotated[_Access, Depends(_access)]
Id = Annotated[str, Path(pattern=r"^[^\x00]*$")]
Wait = Annotated[float, Query(ge=0, le=60, description="Seconds to wait for it to settle.")]
