"""The worker of `unlearnd serve`: no broker, a thread for each lane that polls the job table."""

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import get_args

from unlearnd.settings import Settings
from unlearnd.store import Store, jobs
from unlearnd.store.tables import Lane
from unlearnd_worker import child
from unlearnd_worker.supervisor import Supervisor

log = logging.getLogger(__name__)

_POLL_SECONDS = 1.0


class Poller:
    """`name` must be held by one process at a time: what it left running is taken to be dead."""

    def __init__(self, store: Store, settings: Settings, name: str) -> None:
        self._store, self._name = store, name
        self._supervisor = Supervisor(store, settings, name)
        self._bells: dict[Lane, threading.Event] = {
            lane: threading.Event() for lane in get_args(Lane)
        }

    def ring(self, lane: Lane) -> None:
        self._bells[lane].set()

    @contextmanager
    def running(self) -> Iterator[None]:
        child.warm_up()
        with self._store.database.write() as session:
            jobs.requeue_left_by(session, self._name)
        threads = [threading.Thread(target=self._poll, args=(lane,)) for lane in self._bells]
        for thread in threads:
            thread.start()
        try:
            yield
        finally:
            self._supervisor.stopping.set()
            for lane, thread in zip(self._bells, threads, strict=True):
                self.ring(lane)
                thread.join()

    def _poll(self, lane: Lane) -> None:
        while not self._supervisor.stopping.is_set():
            self._bells[lane].clear()
            try:
                if self._supervisor.run_next(lane):
                    continue
            except Exception:
                log.exception("the %s lane could not reach the store, and will try again", lane)
            self._bells[lane].wait(_POLL_SECONDS)
