"""Checks the key and caps the body before any of it is read. FastAPI would read it first."""

from starlette.concurrency import run_in_threadpool
from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from unlearnd.settings import Settings
from unlearnd.store import Store, keys
from unlearnd_service.problems import problem

PUBLIC_PATHS = {"/livez", "/readyz", "/docs", "/redoc", "/openapi.json"}


class Gate:
    def __init__(self, app: ASGIApp, store: Store, settings: Settings) -> None:
        self._app, self._store, self._settings = app, store, settings

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or scope["path"] in PUBLIC_PATHS:
            return await self._app(scope, receive, send)
        headers = Headers(scope=scope)
        caller = await run_in_threadpool(self._identify, headers.get("authorization", ""))
        if caller is None:
            detail = "The API key is missing or unknown. Send `Authorization: Bearer KEY`."
            return await problem(401, detail, {"WWW-Authenticate": "Bearer"})(scope, receive, send)
        scope.setdefault("state", {})["caller"] = caller

        setting = "max_upload_bytes" if scope["path"] == "/files" else "max_json_bytes"
        most: int = getattr(self._settings, setting)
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

        return await self._app(scope, capped, send)

    def _identify(self, authorization: str) -> keys.Caller | None:
        scheme, _, secret = authorization.partition(" ")
        if scheme.lower() != "bearer":
            return None
        with self._store.database.read() as session:
            return keys.identify(session, secret.strip())
