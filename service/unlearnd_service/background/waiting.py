"""Implements `?wait=`. One query serves all waiting requests, and none of them holds a thread."""

import asyncio
import contextlib
import logging

from sqlalchemy import select
from sqlalchemy.exc import SQLAlchemyError
from starlette.concurrency import run_in_threadpool

from unlearnd.contracts.errors import Unavailable
from unlearnd.store.db.database import Database
from unlearnd.store.db.tables import OPEN, Job, SubjectRequest
from unlearnd_service.http import turns

log = logging.getLogger(__name__)

_POLL_SECONDS = 0.05


class Watcher:
    """Wakes waiting requests when their jobs end, or people's requests are no longer open."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._waiting: dict[asyncio.Event, str] = {}

    async def until_settled(self, id: str, seconds: float) -> None:
        """Waits until a job or a request has settled, for at most `seconds`."""
        turns.end_turn()
        settled = asyncio.Event()
        self._waiting[settled] = id
        try:
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(settled.wait(), seconds)
        finally:
            del self._waiting[settled]

    async def run(self) -> None:
        """Polls the database for the awaited jobs, until cancelled."""
        while True:
            await asyncio.sleep(_POLL_SECONDS)
            if not self._waiting:
                continue
            try:
                ended = await run_in_threadpool(self._ended, set(self._waiting.values()))
            except (Unavailable, SQLAlchemyError):
                log.warning("waiting requests could not reach the database")
                await asyncio.sleep(1)
                continue
            for settled, id in self._waiting.items():
                if id in ended:
                    settled.set()

    def _ended(self, ids: set[str]) -> set[str]:
        with self._database.read() as session:
            query = select(Job.id).where(Job.id.in_(ids), Job.status.not_in(OPEN))
            requests = select(SubjectRequest.id).where(SubjectRequest.status != "open")
            return set(session.scalars(query.union_all(requests.where(SubjectRequest.id.in_(ids)))))
