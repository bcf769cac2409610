"""Gives each route its caller's access, with idempotency keys and waiting."""

import hashlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Annotated, Self, TypeVar

from fastapi import Depends, Path, Query, Request, Response
from fastapi.dependencies.models import Dependant
from fastapi.security import HTTPBearer
from sqlalchemy.orm import Session
from starlette.concurrency import run_in_threadpool

from unlearnd.contracts.errors import InvalidInput, some
from unlearnd.core.access import ProjectAccess, Transaction
from unlearnd.settings import Settings
from unlearnd.store import Store
from unlearnd.store.db import listing
from unlearnd.store.db.tables import Dataset, Job, Model, SubjectRequest
from unlearnd.store.queue import jobs
from unlearnd.store.row_tables import RecentRowTables
from unlearnd_service.background.startup import Startup
from unlearnd_service.background.waiting import Watcher
from unlearnd_service.http.idempotency import IdempotentRequest, creates, location_of
from unlearnd_service.views.metrics import Traffic

UPLOAD_PATH = "/files"

View = TypeVar("View")
Awaitable = TypeVar("Awaitable", Job, Dataset, Model, SubjectRequest)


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


@dataclass(frozen=True, kw_only=True)
class _Access(ProjectAccess):
    """One HTTP request's access to the service."""

    service: Service
    idempotent: IdempotentRequest | None
    response: Response | None
    """Set for a route that creates a resource, which is the last one that it records."""

    @contextmanager
    def write(self, *, exclusive: bool = False) -> Iterator[Transaction]:
        """Opens a write transaction, which takes effect only once for an idempotency key."""
        with super().write(exclusive=exclusive) as transaction:
            if self.idempotent:
                self.idempotent.begin(transaction.session)
            yield transaction
            if self.idempotent:
                self.idempotent.end(transaction.session, transaction.recorded[-1])
            if self.response:
                self.response.headers.update(
                    location_of(transaction.recorded[-1], self.caller.project_id)
                )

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

    async def after_waiting(
        self,
        table: type[Awaitable],
        id: str,
        wait: float,
        view: Callable[[Session, Awaitable], View],
    ) -> View:
        """Returns a resource's view once its work has ended or `wait` seconds have passed."""

        def open_work() -> str | None:
            with self.read() as transaction:
                return listing.open_work(transaction.session, table, self.caller.project_id, id)

        def look() -> View:
            with self.read() as transaction:
                return view(transaction.session, transaction.get(table, id))

        if wait and (awaited := await run_in_threadpool(open_work)):
            await self.service.watcher.until_settled(awaited, wait)
        return await run_in_threadpool(look)


# The gate has checked the key. This only puts the scheme into the OpenAPI document.
_BEARER = Depends(HTTPBearer(auto_error=False))


def _query_names(dependant: Dependant) -> set[str]:
    own = {field.alias for field in dependant.query_params}
    return own.union(*map(_query_names, dependant.dependencies))


def _refuse_unknown_parameters(request: Request) -> None:
    """A misspelt filter must not pass for an answer, nor a misplaced `dry_run` for a purge."""
    if not request.query_params:
        return
    known = _query_names(request.scope["route"].dependant)
    if unknown := [name[:80] for name in request.query_params if name not in known]:
        takes = f"takes {some(sorted(known))}" if known else "takes none"
        raise InvalidInput(
            f"The query parameter {some(unknown)} is unknown. This route {takes}.",
            code="unknown_parameter",
        )


async def _access(request: Request, response: Response, _: Annotated[object, _BEARER]) -> _Access:
    _refuse_unknown_parameters(request)
    service: Service = request.app.state.service
    access = _Access(
        settings=service.settings,
        store=service.store,
        notify=service.notify,
        row_tables=service.row_tables,
        caller=request.state.caller,
        service=service,
        idempotent=IdempotentRequest.of(request),
        response=response if creates(request) else None,
    )
    streams_body = request.scope["path"] == UPLOAD_PATH  # that route calls `with_body` itself
    if access.idempotent is None or streams_body:
        return access
    body = await request.body()
    return await run_in_threadpool(lambda: access.with_body(hashlib.sha256(body).hexdigest(), body))


Access = Annotated[_Access, Depends(_access)]
Id = Annotated[str, Path(pattern=r"^[^\x00]*$")]
Wait = Annotated[float, Query(ge=0, le=60, description="Seconds to wait for its work to end.")]
