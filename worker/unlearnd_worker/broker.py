"""Notifies all workers that a lane has a job, through Celery over Redis.

A message names no job, and goes to every worker. Those that are free race for the job in the
database. So no job can wait behind a busy worker's prefetch, run twice after a visibility timeout,
or vanish with Redis, and messages never pile up.
"""

import logging
import threading
import time
from urllib.parse import parse_qs, urlsplit

from celery import Celery
from kombu.common import Broadcast

from unlearnd.store.db.tables import LANES, Lane
from unlearnd.store.queue.jobs import Notify

log = logging.getLogger(__name__)

_TASK, _QUEUE = "unlearnd.ring", "unlearnd"
# Redis fans out by publish and subscribe, so all workers can share the queue's name.
_TO_ALL = Broadcast(_QUEUE, queue=_QUEUE)
_TIMEOUT_SECONDS = 2


def _verifying(broker_url: str) -> str:
    """Has `rediss://` check the certificate and its host name, unless the URL says otherwise."""
    parts = urlsplit(broker_url)
    if parts.scheme == "rediss":
        for name, value in (("ssl_cert_reqs", "required"), ("ssl_check_hostname", "true")):
            if name not in parse_qs(parts.query):
                parts = parts._replace(query=f"{parts.query}&{name}={value}".lstrip("&"))
        return parts.geturl()
    return broker_url


def _celery(broker_url: str) -> Celery:
    app = Celery("unlearnd", broker=_verifying(broker_url), set_as_current=False)
    app.conf.update(
        task_queues=[_TO_ALL],
        task_default_queue=_QUEUE,
        task_ignore_result=True,
        task_publish_retry=False,
        broker_connection_timeout=_TIMEOUT_SECONDS,
        broker_connection_max_retries=None,
        broker_connection_retry_on_startup=True,
        broker_transport_options={
            "socket_timeout": _TIMEOUT_SECONDS,
            "socket_connect_timeout": _TIMEOUT_SECONDS,
            "socket_keepalive": True,
        },
        worker_enable_remote_control=False,
        worker_cancel_long_running_tasks_on_connection_loss=False,
    )
    return app


class Notifier:
    """Sends notifications from background threads, so that no request ever waits for Redis."""

    def __init__(self, broker_url: str) -> None:
        self._app = _celery(broker_url)
        self._app.conf.broker_transport_options["max_retries"] = 0
        self._due = {lane: threading.Event() for lane in LANES}
        for lane in self._due:
            threading.Thread(target=self._send_when_due, args=(lane,), daemon=True).start()

    def notify(self, lane: Lane) -> None:
        """Schedules a notification for a lane, and returns at once."""
        self._due[lane].set()

    def _send_when_due(self, lane: Lane) -> None:
        while self._due[lane].wait():
            self._due[lane].clear()
            try:
                # Without `declare`, the fanout exchange would be treated as a direct one.
                self._app.send_task(_TASK, [lane], queue=_QUEUE, declare=[_TO_ALL.exchange])
            except Exception as error:
                kind = type(error).__name__
                log.warning("the broker is away (%s); workers will find the job later", kind)


def listen(broker_url: str, name: str, on_notice: Notify) -> None:
    """Calls `on_notice` for each notification, from a Celery worker in a daemon thread.

    That worker holds nothing that an exit could lose.
    """
    app = _celery(broker_url)

    def notify(lane: Lane) -> None:
        on_notice(lane)

    app.task(notify, name=_TASK)

    def consume() -> None:
        while True:
            try:
                app.WorkController(
                    hostname=f"celery@{name}",
                    pool_cls="solo",
                    concurrency=1,
                    without_gossip=True,
                    without_mingle=True,
                    without_heartbeat=True,
                    ready_callback=lambda _: log.info("listening to the broker"),
                ).start()
            except Exception:
                log.exception("Celery stopped, and will start again")
            time.sleep(_TIMEOUT_SECONDS)

    threading.Thread(target=consume, daemon=True).start()
