"""Answers a cheap request in the API process, and has a helper answer a costly one."""

import asyncio
from contextlib import suppress
from types import SimpleNamespace

from starlette.concurrency import run_in_threadpool
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from unlearnd.contracts.errors import QueueFull, Unavailable
from unlearnd_service.access import UPLOAD_PATH, Service
from unlearnd_service.http.helpers.pool import Helpers, TooCostly
from unlearnd_service.http.problems import problem, problem_of
from unlearnd_service.http.turns import Turns

# Each of these holds the interpreter lock for a few milliseconds at a stretch.
MOST_BYTES, MOST_VALUES = 16 * 1024, 1000
AT_ONCE, FEW_VALUES = 4, 100

_ALWAYS_COSTLY = {"/experiments"}  # a short grid stands for thousands of settings
_SILENCE_SECONDS = 60


class _Body:
    """A request's body, read only as far as is asked."""

    def __init__(self, receive: Receive) -> None:
        self.parts: list[bytes] = []
        self._receive, self._size, self._has_more = receive, 0, True

    async def read(self, most: float = float("inf")) -> None:
        """Reads to the end, or until over `most` bytes are in."""
        while self._has_more and self._size <= most:
            async with asyncio.timeout(_SILENCE_SECONDS):
                message = await self._receive()
            if message["type"] == "http.disconnect":
                raise ClientDisconnect
            self.parts.append(message.get("body", b""))
            self._size += len(self.parts[-1])
            self._has_more = message.get("more_body", False)

    def is_within(self, values: int) -> bool:
        """Tells whether it is short, and has at most this many values: each may earn an error."""
        marks = (part.count(mark) for part in self.parts for mark in b",[{")
        return self._size <= MOST_BYTES and sum(marks) <= values

    def again(self) -> Receive:
        """Returns a `receive` that gives the body from its start."""
        unread = [{"type": "http.request", "body": b"".join(self.parts)}]

        async def receive() -> Message:
            return unread.pop() if unread else await self._receive()

        return receive


class Triage:
    """ASGI middleware that bounds the work of an authenticated request."""

    def __init__(self, app: ASGIApp, service: Service, helpers: Helpers) -> None:
        self._app, self._helpers, self._notify = app, helpers, service.notify
        seconds = service.settings.max_request_seconds
        self._cheap, self._costly = Turns(AT_ONCE, seconds), Turns(1, seconds)
        self._long = Turns(1, seconds)  # bodies are validated on the event loop

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Passes the request on, or to a helper. Files stream, so they are always passed on."""
        if "caller" not in scope.get("state", {}) or _moves_a_file(scope):
            return await self._app(scope, receive, send)
        try:
            return await self._answer(scope, _Body(receive), send)
        except TooCostly as error:
            refusal = problem(413, str(error), code="too_costly")
        except (QueueFull, Unavailable) as error:
            refusal = problem_of(error)
        except (ClientDisconnect, TimeoutError):
            refusal = problem(400, "The body broke off. Send the request again.")
        return await refusal(scope, receive, send)

    async def _answer(self, scope: Scope, body: _Body, send: Send) -> None:
        caller = scope["state"]["caller"]
        party = caller.project_id, caller.role == "read"  # readers never hold up writers
        await body.read(MOST_BYTES)
        if body.is_within(MOST_VALUES) and scope["path"] not in _ALWAYS_COSTLY:
            turns = self._cheap if body.is_within(FEW_VALUES) else self._long
            # Changes may all be waiting for the database's write lock, and reads need not.
            async with turns.take((party, scope["method"] == "GET")):
                return await self._app(scope, body.again(), send)
        # The turn comes first, so that each party has one large body or reply in memory.
        async with self._costly.take(party):
            await body.read()
            answer, reply = await self._helpers.ask(scope, body.parts)
            body.parts.clear()
            if answer.route:
                scope["route"] = SimpleNamespace(path=answer.route)
            for lane in answer.lanes:
                await run_in_threadpool(self._notify, lane)
            head = {"status": answer.status, "headers": answer.headers}
            await send({"type": "http.response.start", **head})
            with suppress(TimeoutError):  # the server then closes the connection
                await _send_body(reply, send)


async def _send_body(pieces: list[bytes], send: Send) -> None:
    for piece in [*pieces, b""]:
        async with asyncio.timeout(_SILENCE_SECONDS):
            await send({"type": "http.response.body", "body": piece, "more_body": bool(piece)})
        await asyncio.sleep(0)  # `send` yields only to a reader that lags


def _moves_a_file(scope: Scope) -> bool:
    if scope["method"] == "POST":
        return bool(scope["path"] == UPLOAD_PATH)
    return bool(scope["method"] == "GET" and scope["path"].endswith("/checkpoint"))
