"""What a route works with: the store, as one caller may see it."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from typing import Annotated, Any, TypeVar

from fastapi import Depends, Path, Query, Request
from fastapi.security import HTTPBearer
from sqlalchemy.orm import Session
from starlette.concurrency import run_in_threadpool

from unlearnd.settings import Settings
from unlearnd.store import Store, audit_log, catalog, jobs
from unlearnd.store.keys import Caller
from unlearnd.store.tables import Dataset, Job, Lane, Model, Owned
from unlearnd_service.reconciler import Ring
from unlearnd_service.waiting import Watcher

View = TypeVar("View")
Settling = TypeVar("Settling", Job, Dataset, Model)


@dataclass(frozen=True)
class Service:
    settings: Settings
    store: Store
    ring: Ring
    watcher: Watcher


@dataclass(frozen=True)
class Transaction:
    """A database session that sees only the caller's project."""

    session: Session
    caller: Caller
    lanes_to_ring: list[Lane]

    def get(self, table: type[catalog.Thing], id: str) -> catalog.Thing:
        return catalog.get(self.session, table, self.caller.project_id, id)

    def get_ready(self, table: type[catalog.Prepared], id: str) -> catalog.Prepared:
        return catalog.get_ready(self.session, table, self.caller.project_id, id)

    def add(self, thing: Owned, action: str, **details: object) -> None:
        thing.project_id = self.caller.project_id
        self.session.add(thing)
        self.session.flush()
        self.record(action, thing, **details)

    def record(self, action: str, target: Owned, **details: object) -> None:
        audit_log.record(self.session, self.caller.key_id, action, target, **details)

    def enqueue(self, kind: str, lane: Lane, **values: Any) -> Job:
        self.lanes_to_ring.append(lane)
        return jobs.enqueue(self.session, self.caller.project_id, kind, lane, **values)


@dataclass(frozen=True)
class _Access:
    service: Service
    caller: Caller

    def read(self) -> AbstractContextManager[Transaction]:
        return self._within(self.service.store.database.read())

    def write(self) -> AbstractContextManager[Transaction]:
        """The one commit point. Workers are rung only once the job's row is safe."""
        return self._within(self.service.store.database.write())

    @contextmanager
    def _within(self, opened: AbstractContextManager[Session]) -> Iterator[Transaction]:
        with opened as session:
            transaction = Transaction(session, self.caller, [])
            yield transaction
        for lane in transaction.lanes_to_ring:
            self.service.ring(lane)

    async def settled(
        self,
        table: type[Settling],
        id: str,
        wait: float,
        view: Callable[[Session, Settling], View],
    ) -> View:
        """The view of a thing, as soon as its job has ended or `wait` seconds have passed."""

        def look() -> tuple[View, Job]:
            with self.read() as transaction:
                thing = transaction.get(table, id)
                job = thing if isinstance(thing, Job) else thing.job
                return view(transaction.session, thing), job

        seen, job = await run_in_threadpool(look)
        if wait and job.status in jobs.OPEN:
            await self.service.watcher.until_settled(job.id, wait)
            seen, _ = await run_in_threadpool(look)
        return seen


# The gate has checked the key. This only puts the scheme into the OpenAPI document.
_BEARER = Depends(HTTPBearer(auto_error=False))


async def _access(request: Request, _: Annotated[object, _BEARER]) -> _Access:
    return _Access(request.app.state.service, request.state.caller)


Access = Annotated[_Access, Depends(_access)]
Id = Annotated[str, Path(pattern=r"^[^\x00]*$")]
Wait = Annotated[float, Query(ge=0, le=60, description="Seconds to wait for it to settle.")]
