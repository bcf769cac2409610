"""Requeues abandoned jobs, notifies workers of waiting ones, and cleans up the store."""

import asyncio
import logging
import time

from starlette.concurrency import run_in_threadpool

from unlearnd import logs
from unlearnd.contracts.errors import Unavailable
from unlearnd.core.requests import advancing, lifecycle
from unlearnd.store import tombstones
from unlearnd.store.db import idempotency
from unlearnd.store.queue import jobs
from unlearnd_service.access import Service

log = logging.getLogger(__name__)

_LONGEST_PAUSE_SECONDS = 5.0


class Reconciler:
    """The API's periodic maintenance loop. Any number of them may run at once."""

    def __init__(self, service: Service) -> None:
        self._service = service
        self._database_was_up = False

    async def run(self) -> None:
        """Runs the maintenance tasks every few seconds, until cancelled."""
        pause = min(self._service.settings.lease_seconds / 2, _LONGEST_PAUSE_SECONDS)
        tidy, expire = self._service.store.artifacts.tidy, self._service.row_tables.expire
        while True:
            for chore in (expire, self.reconcile, tidy, self._destroy_tombstoned):
                try:
                    await run_in_threadpool(chore)
                except Unavailable as error:
                    log.warning("%s", logs.outage(error))
                except Exception:
                    log.exception("the reconciler failed, and will try again")
            await asyncio.sleep(pause)

    def _destroy_tombstoned(self) -> None:
        """Destroys tombstoned artifacts and copies, in case a purge or a DELETE died midway."""
        self._service.startup.complete()
        tombstones.drop_copies(self._service.store)
        tombstones.destroy_due(self._service.store)

    def reconcile(self) -> None:
        """Requeues abandoned jobs, expires idempotency keys, announces deadlines, wakes workers."""
        service = self._service
        # No lease can be renewed during a database outage, so workers get one round to do it.
        leases_count, self._database_was_up = self._database_was_up, False
        service.startup.complete()
        asked = time.monotonic()
        with service.store.database.write() as session:
            session.connection()
            # Nor while another writer holds SQLite's one lock, as it did if this had to wait.
            if leases_count and time.monotonic() - asked < service.settings.lease_seconds / 4:
                jobs.requeue_expired(session)
            idempotency.expire(session, service.settings.idempotency_seconds)
            lifecycle.announce_due(session, service.settings.due_soon_seconds)
            lanes = set(jobs.waiting_lanes(session))
            if advancing.projects_due(session):
                lanes.add("prepare")
        self._database_was_up = True
        for lane in lanes:
            service.notify(lane)
