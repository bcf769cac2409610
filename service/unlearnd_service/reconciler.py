"""Makes the job table come true: requeues abandoned jobs, and rings for those that wait."""

import asyncio
import logging
from collections.abc import Callable

from starlette.concurrency import run_in_threadpool

from unlearnd.store import jobs
from unlearnd.store.database import Database
from unlearnd.store.tables import Lane

log = logging.getLogger(__name__)

Ring = Callable[[Lane], None]
"""Tells the workers that a lane has a job. It may get lost: the table is the truth."""

_LONGEST_PAUSE_SECONDS = 5.0


def reconcile(database: Database, ring: Ring) -> None:
    with database.write() as session:
        jobs.requeue_expired(session)
        lanes = jobs.waiting_lanes(session)
    for lane in lanes:
        ring(lane)


async def keep_reconciling(database: Database, ring: Ring, lease_seconds: float) -> None:
    while True:
        try:
            await run_in_threadpool(reconcile, database, ring)
        except Exception:
            log.exception("the reconciler failed, and will try again")
        await asyncio.sleep(min(lease_seconds / 2, _LONGEST_PAUSE_SECONDS))
