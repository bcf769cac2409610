"""Sends the outbox's events to webhooks, as the Standard Webhooks specification says."""

import asyncio
import base64
import hmac
import logging
import time
from http import HTTPStatus

import httpx
from starlette.concurrency import run_in_threadpool

from unlearnd import __version__
from unlearnd.contracts.errors import InvalidInput, Unavailable
from unlearnd.store.db import webhooks
from unlearnd.store.db.webhooks import Message
from unlearnd_service.access import Service

log = logging.getLogger(__name__)

_POLL_SECONDS = 0.5
_ANSWER_SECONDS = 15
_DEFAULT_PORTS = {"http": 80, "https": 443}


def allowed_url(text: str, hosts: str) -> httpx.URL:
    """Parses a webhook's URL, or raises `InvalidInput` unless its host is one of `hosts`.

    The sender uses the very object that was checked, so no two parsers can disagree.
    """
    try:
        url = httpx.URL(text)
        host = url.raw_host.decode().lower()
    except (httpx.InvalidURL, UnicodeError):
        url, host = httpx.URL(), ""
    port = _DEFAULT_PORTS.get(url.scheme) if url.port is None else url.port
    if url.scheme not in _DEFAULT_PORTS or not host or url.userinfo or not 0 < (port or 0) < 2**16:
        raise InvalidInput(
            "A webhook's URL must look like https://HOST/PATH, without a user or a password.",
            fields=["url"],
        )
    bracketed = f"[{host}]" if ":" in host else host
    allowed = {entry.strip().lower() for entry in hosts.split(",")}
    if allowed.isdisjoint((host, bracketed, f"{bracketed}:{port}")):
        raise InvalidInput(
            f"Webhooks may not call {bracketed}:{port}. The service's operator lists the hosts "
            "that they may call in UNLEARND_WEBHOOK_HOSTS.",
            code="webhook_host",
            fields=["url"],
        )
    return url


def signed_headers(message: Message) -> dict[str, str]:
    """Returns the headers of one attempt. Its id stays the same over all attempts."""
    now = int(time.time())
    signature = hmac.digest(message.secret, f"{message.id}.{now}.{message.body}".encode(), "sha256")
    return {
        "content-type": "application/json",
        "user-agent": f"unlearnd/{__version__}",
        "webhook-id": message.id,
        "webhook-timestamp": str(now),
        "webhook-signature": f"v1,{base64.b64encode(signature).decode()}",
    }


class Courier:
    """Delivers due events. Each webhook has a task of its own, so a slow one delays no other."""

    def __init__(self, service: Service) -> None:
        self._service, self._database = service, service.store.database
        self._draining: dict[str, asyncio.Task[None]] = {}

    async def run(self) -> None:
        """Looks for due deliveries until cancelled. Any number of couriers may run at once."""
        if not self._service.settings.webhook_hosts:
            return
        async with httpx.AsyncClient(follow_redirects=False, timeout=None) as http:
            while True:
                await asyncio.sleep(_POLL_SECONDS)
                self._draining = {id: t for id, t in self._draining.items() if not t.done()}
                for id in await run_in_threadpool(self._due) - self._draining.keys():
                    self._draining[id] = asyncio.create_task(self._drain(http, id))

    def _due(self) -> set[str]:
        try:
            self._service.startup.complete()
            with self._database.read() as session:
                return set(webhooks.with_due_deliveries(session))
        except Unavailable:  # the reconciler reports an outage
            return set()
        except Exception:
            log.exception("the outbox could not be read, and will be tried again")
            return set()

    async def _drain(self, http: httpx.AsyncClient, webhook_id: str) -> None:
        try:
            while message := await run_in_threadpool(self._claim, webhook_id):
                status, error = await self._send(http, message)
                await run_in_threadpool(self._record, message, status, error)
        except Exception:
            log.exception("a delivery to %s broke off, and will be tried again", webhook_id)

    async def _send(self, http: httpx.AsyncClient, message: Message) -> tuple[int, str | None]:
        """Returns the answer's status, and why the attempt failed if it did."""
        try:
            url = allowed_url(message.url, self._service.settings.webhook_hosts)
            headers = signed_headers(message)
            async with (
                asyncio.timeout(_ANSWER_SECONDS),
                http.stream("POST", url, content=message.body, headers=headers) as answer,
            ):
                status = answer.status_code
        except InvalidInput as error:
            return 0, str(error)
        except (httpx.HTTPError, TimeoutError) as error:
            return 0, f"The receiver gave no answer ({type(error).__name__})."
        hint = " Redirects are not followed." if answer.is_redirect else ""
        return status, None if answer.is_success else f"The receiver answered {status}.{hint}"

    def _claim(self, webhook_id: str) -> Message | None:
        with self._database.write() as session:
            return webhooks.claim(session, webhook_id)

    def _record(self, message: Message, status: int, error: str | None) -> None:
        if error:
            log.warning("%s to %s failed: %s", message.id, message.webhook_id, error)
        with self._database.write() as session:
            webhooks.record(session, message, error, gone=status == HTTPStatus.GONE)
