"""Counts and logs each request, by its route's pattern: a path or a query may hold anything."""

import logging
import time
from http import HTTPMethod

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from unlearnd_service.views.metrics import Traffic

log = logging.getLogger("unlearnd_service.requests")

_PROBES = ("/livez", "/readyz")


class Observer:
    """ASGI middleware that times and logs each request. Successful probes are not logged."""

    def __init__(self, app: ASGIApp, traffic: Traffic) -> None:
        self._app, self._traffic = app, traffic

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Passes the request on, and records its status and duration."""
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        began, status = time.perf_counter(), 500

        async def noting(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        try:
            await self._app(scope, receive, noting)
        finally:
            self._note(scope, status, time.perf_counter() - began)

    def _note(self, scope: Scope, status: int, seconds: float) -> None:
        method = scope["method"] if scope["method"] in HTTPMethod.__members__ else "other"
        route = getattr(scope.get("route"), "path", "none")
        self._traffic.observe(method, route, status, seconds)
        if route in _PROBES and status == 200:
            return
        fields = {"method": method, "route": route, "status": status, "seconds": round(seconds, 4)}
        if caller := scope.get("state", {}).get("caller"):
            fields |= {"key_id": caller.key_id, "project": caller.project_id}
        log.info("%s %s %d", method, route, status, extra=fields)
