"""Runs a thread for each lane, which executes one job at a time.

A thread looks for a job when notified, and also at intervals, since a notification may get lost.
"""

import logging
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from sqlalchemy.exc import SQLAlchemyError

from unlearnd import logs
from unlearnd.contracts.errors import Unavailable
from unlearnd.settings import Settings
from unlearnd.store import Store
from unlearnd.store.db.tables import LANES, Lane
from unlearnd.store.queue import offers
from unlearnd.store.queue.jobs import Notify
from unlearnd.trainer_file import TrainerEntry
from unlearnd_worker import child
from unlearnd_worker.supervisor import Supervisor

log = logging.getLogger(__name__)

_PAUSE_AFTER_FAULT_SECONDS = 2.0


class Poller:
    """Runs a worker's lanes.

    `notify_all` notifies every worker. Without it, this worker is assumed to be the only one.
    """

    def __init__(
        self,
        store: Store,
        settings: Settings,
        name: str,
        lanes: Sequence[Lane] = LANES,
        notify_all: Notify | None = None,
    ) -> None:
        self._store = store
        self._settings = settings
        self._name = name
        self._supervisor = Supervisor(store, settings, name, notify_all or self.notify)
        self._notices = {lane: threading.Event() for lane in lanes}

    def notify(self, lane: Lane) -> None:
        """Wakes the lane's thread, if this worker serves that lane."""
        if lane in self._notices:
            self._notices[lane].set()

    @contextmanager
    def running(self) -> Iterator[None]:
        """Runs the lanes' threads during the block. At its end, running jobs are requeued."""
        child.warm_up(self._settings.device)
        threads = [threading.Thread(target=self._poll, args=(lane,)) for lane in self._notices]
        if self._settings.trainer_entries and "compute" in self._notices:
            self._offer(self._settings.trainer_entries)
            threads.append(threading.Thread(target=self._keep_offering))
        for thread in threads:
            thread.start()
        try:
            yield
        finally:
            self._supervisor.stopping.set()
            for lane in self._notices:
                self.notify(lane)
            for thread in threads:
                thread.join()

    def _keep_offering(self) -> None:
        while not self._supervisor.stopping.wait(self._settings.lease_seconds / 4):
            self._offer(self._settings.trainer_entries)
        self._offer({})

    def _offer(self, trainers: dict[str, TrainerEntry]) -> None:
        """Tells the API which trainers this worker has. The lanes report an outage."""
        database = self._store.database
        with suppress(Unavailable, SQLAlchemyError, OSError), database.write() as session:
            offers.replace(session, self._name, trainers, self._settings.lease_seconds)

    def _poll(self, lane: Lane) -> None:
        stopping, notice = self._supervisor.stopping, self._notices[lane]
        while not stopping.is_set():
            notice.clear()
            try:
                if not self._supervisor.run_next(lane) and not stopping.is_set():
                    notice.wait(self._settings.poll_seconds)
                continue
            except Unavailable as error:
                log.warning("%s", logs.outage(error), extra={"lane": lane})
            except Exception:
                log.exception("the %s lane met an error, and will go on", lane)
            stopping.wait(_PAUSE_AFTER_FAULT_SECONDS)
