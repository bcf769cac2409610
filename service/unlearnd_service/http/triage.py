"""Answers a cheap request in the API process, and has a helper process answer a costly one."""

import asyncio
import re
from contextlib import suppress
from types import SimpleNamespace

from pydantic import TypeAdapter, ValidationError
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import QueryParams
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from unlearnd.contracts.errors import QueueFull, Unavailable
from unlearnd.store.db import listing
from unlearnd.store.db.tables import Dataset, Model, SubjectRequest
from unlearnd_service.access import UPLOAD_PATH, Service, Wait
from unlearnd_service.http.costs import MOST_BYTES, MOST_VALUES, Costs
from unlearnd_service.http.helpers.pool import Helpers, TooCostly
from unlearnd_service.http.problems import problem, problem_of
from unlearnd_service.http.turns import Turns

_CHEAP_AT_ONCE = 4
_FEW_VALUES = 100  # bodies are validated on the event loop, so longer ones go one at a time
_SILENCE_SECONDS = 60

AWAITABLE: dict[str, type[Dataset | Model | SubjectRequest]] = {
    "datasets": Dataset,
    "models": Model,
    "requests": SubjectRequest,
}
_WAIT: TypeAdapter[float] = TypeAdapter(Wait)


class _Body:
    """A request's body, which is read only as far as it is needed."""

    def __init__(self, receive: Receive) -> None:
        self.parts: list[bytes] = []
        self._receive = receive
        self._size = 0
        self._has_more = True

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
        """Tells whether it is short and has at most about this many values, without parsing it."""
        separators = (part.count(each) for part in self.parts for each in b",[{")
        return self._size <= MOST_BYTES and sum(separators) <= values

    def from_start(self) -> Receive:
        """Returns a `receive` that gives the body from its start."""
        unread = [{"type": "http.request", "body": b"".join(self.parts)}]

        async def receive() -> Message:
            return unread.pop() if unread else await self._receive()

        return receive


class Triage:
    """ASGI middleware that chooses the process in which an authenticated request runs."""

    def __init__(self, app: ASGIApp, service: Service, helpers: Helpers) -> None:
        self._app = app
        self._service = service
        self._helpers = helpers
        self._costs = Costs(service.store.database)
        seconds = service.settings.max_request_seconds
        self._short_turns = Turns(_CHEAP_AT_ONCE, seconds)
        self._long_turns = Turns(1, seconds)
        self._helper_turns = Turns(1, seconds)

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
        group = caller.project_id, caller.role == "read"  # readers never hold up writers
        await body.read(MOST_BYTES)
        if body.is_within(MOST_VALUES):
            turns = self._short_turns if body.is_within(_FEW_VALUES) else self._long_turns
            # Changes may all be waiting for the database's write lock, and reads need not.
            async with turns.take((group, scope["method"] == "GET")):
                route = scope["method"], scope["path"]
                if not await run_in_threadpool(self._costs.is_costly, caller, *route):
                    await self._app(scope, body.from_start(), send)
                    return
        await self._wait_as_asked(scope)
        # The turn comes first, so that each group has one large body or reply in memory.
        async with self._helper_turns.take(group):
            await self._ask_helper(scope, body, send)

    async def _wait_as_asked(self, scope: Scope) -> None:
        """Does the waiting of `?wait=` for a helper, which is too scarce to be held up by it."""
        found = re.fullmatch(r"GET /(\w+)/(\w+)", f"{scope['method']} {scope['path']}")
        if found is None or found[1] not in AWAITABLE:
            return
        try:
            seconds = _WAIT.validate_python(QueryParams(scope["query_string"]).get("wait", 0))
        except ValidationError:  # the route refuses it
            return

        def open_work() -> str | None:
            project_id = scope["state"]["caller"].project_id
            with self._service.store.database.read() as session:
                return listing.open_work(session, AWAITABLE[found[1]], project_id, found[2])

        if seconds and (awaited := await run_in_threadpool(open_work)):
            await self._service.watcher.until_settled(awaited, seconds)

    async def _ask_helper(self, scope: Scope, body: _Body, send: Send) -> None:
        await body.read()
        answer, reply = await self._helpers.ask(scope, body.parts)
        body.parts.clear()
        if answer.route:
            scope["route"] = SimpleNamespace(path=answer.route)
        for lane in answer.lanes:
            await run_in_threadpool(self._service.notify, lane)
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
