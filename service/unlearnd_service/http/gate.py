"""Checks a request's key, role and size before FastAPI reads any of its body."""

from starlette.concurrency import run_in_threadpool
from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from unlearnd.contracts.errors import Unavailable
from unlearnd.contracts.keys import ROLES_BY_POWER
from unlearnd.store.db import keys
from unlearnd_service.access import UPLOAD_PATH, Service
from unlearnd_service.http.problems import problem, problem_of
from unlearnd_service.http.roles import role_needed

MOST_QUERY_BYTES = 16 * 1024
MOST_PARAMETERS = 100


class Gate:
    """ASGI middleware that authenticates and authorises a request, and caps its body."""

    def __init__(self, app: ASGIApp, service: Service) -> None:
        self._app = app
        self._service = service

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Answers 401, 403, 413 or 414, or passes the request on with its caller."""
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        query = scope["query_string"]
        if len(query) > MOST_QUERY_BYTES or query.count(b"&") >= MOST_PARAMETERS:
            detail = (
                f"The query has over {MOST_QUERY_BYTES} bytes or {MOST_PARAMETERS} parameters. "
                "Send fewer filters."
            )
            return await problem(414, detail, code="too_large")(scope, receive, send)
        if (needed := role_needed(scope["method"], scope["path"])) is None:
            return await self._app(scope, receive, send)
        headers = Headers(scope=scope)
        try:
            caller = await run_in_threadpool(self._identify, headers.get("authorization", ""))
        except (Unavailable, OSError) as error:
            return await problem_of(error)(scope, receive, send)
        if caller is None:
            detail = "The API key is missing, unknown or revoked. Send `Authorization: Bearer KEY`."
            return await problem(401, detail, {"WWW-Authenticate": "Bearer"})(scope, receive, send)
        scope.setdefault("state", {})["caller"] = caller
        if ROLES_BY_POWER.index(caller.role) < ROLES_BY_POWER.index(needed):
            detail = f"This key's role is `{caller.role}`. Use a key with the role `{needed}`."
            return await problem(403, detail)(scope, receive, send)

        setting = "max_upload_bytes" if scope["path"] == UPLOAD_PATH else "max_json_bytes"
        most: int = getattr(self._service.settings, setting)
        too_large = (
            f"The body is over {most} bytes. Send less, or raise UNLEARND_{setting.upper()}."
        )
        if int(headers.get("content-length", 0)) > most:
            return await problem(413, too_large)(scope, receive, send)
        received = 0

        async def capped() -> Message:
            nonlocal received
            message = await receive()
            received += len(message.get("body", b""))
            if received > most:
                raise HTTPException(413, too_large)
            return message

        try:
            return await self._app(scope, capped, send)
        except HTTPException as error:  # from `capped`, where no route was reading
            return await problem_of(error)(scope, receive, send)

    def _identify(self, authorization: str) -> keys.Caller | None:
        scheme, _, secret = authorization.partition(" ")
        if scheme.lower() != "bearer":
            return None
        self._service.startup.complete()
        with self._service.store.database.read() as session:
            return keys.identify(session, secret.strip())
