"""A helper process: runs the API's routes on one request at a time, until its connection closes."""

import asyncio
import gc
import logging
import os
import sys
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path

from fastapi import FastAPI
from starlette.types import Message, Scope

from unlearnd import logs
from unlearnd.settings import Settings
from unlearnd.store import Store
from unlearnd.store.db.tables import Lane
from unlearnd_service.access import Service
from unlearnd_service.app import routed_app
from unlearnd_service.background.waiting import Watcher
from unlearnd_service.http.helpers import messages

log = logging.getLogger("unlearnd_service.helpers")

_NICENESS = 5
_EXPIRE_SECONDS = 2.0


class _NoWaiting(Watcher):
    async def until_settled(self, id: str, seconds: float) -> None:
        """Returns at once: the API process has done the waiting."""


async def _answer(app: FastAPI, scope: Scope, body: bytes) -> tuple[messages.Answer, list[bytes]]:
    answer = messages.Answer()
    reply: list[bytes] = []
    incoming: asyncio.Queue[Message] = asyncio.Queue()
    incoming.put_nowait({"type": "http.request", "body": body})

    async def send(message: Message) -> None:
        if message["type"] == "http.response.start":
            answer.status = message["status"]
            answer.headers = message["headers"]
        reply.append(message.get("body", b""))

    try:
        await app(scope, incoming.get, send)
    except Exception:  # it has been answered with 500
        log.exception("a request met an error")
    answer.route = getattr(scope.get("route"), "path", None)
    return answer, reply


def _serve(connection: Connection) -> None:
    settings: Settings = connection.recv()
    logs.configure(settings.log_format or "json")
    lanes: set[Lane] = set()
    store = Store.open(settings)
    service = Service.of(settings, store, lanes.add, _NoWaiting(store.database))
    app = routed_app(service)
    gc.freeze()
    with asyncio.Runner() as runner:
        while True:
            while not connection.poll(_EXPIRE_SECONDS):
                service.row_tables.expire()
            scope = connection.recv()
            body = b"".join(messages.receive_body(connection))
            answer, reply = runner.run(_answer(app, scope, body))
            answer.lanes = lanes
            messages.send(connection, answer, reply)
            lanes.clear()
            del body, reply
            gc.collect()  # an error's traceback holds the parsed body in a cycle


if __name__ == "__main__":
    os.nice(_NICENESS)
    with suppress(OSError):  # if memory runs out, Linux is to kill this process first
        Path("/proc/self/oom_score_adj").write_text("1000")
    with suppress(EOFError, ConnectionError):
        _serve(Connection(int(sys.argv[1])))
