"""Sends the outbox's events to webhooks, as the Standard Webhooks specification says."""

import asyncio
import base64
import hmac
import logging
import time
from contextlib import AbstractAsyncContextManager, nullcontext
from datetime import UTC
from email.utils import parsedate_to_datetime
from http import HTTPStatus

import httpx
from starlette.concurrency import run_in_threadpool

from unlearnd import __version__
from unlearnd.contracts.errors import InvalidInput, Unavailable
from unlearnd.store.db import webhooks
from unlearnd.store.db.webhooks import Answer, Message
from unlearnd_service.access import Service

log = logging.getLogger(__name__)

_POLL_SECONDS = 0.5
_ANSWER_SECONDS = 15
_DEFAULT_PORTS = {"http": 80, "https": 443}
_NO_CLIENT = (
    "No webhook can be called until the operator corrects the API's environment. HTTP_PROXY, "
    "HTTPS_PROXY and ALL_PROXY must be http, https, socks5 or socks5h URLs, NO_PROXY must list "
    "hosts, and SSL_CERT_FILE must name a file of certificates."
)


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


def _client() -> AbstractAsyncContextManager[httpx.AsyncClient | None]:
    """Makes the client. If the environment allows none, each delivery fails and says so."""
    try:
        return httpx.AsyncClient(follow_redirects=False, timeout=None)
    except (ValueError, OSError, httpx.InvalidURL):  # the message may hold a proxy's password
        log.error(_NO_CLIENT)
        return nullcontext()


def _retry_after(header: str) -> float:
    """Reads `Retry-After`, which is seconds or a date, as seconds. Anything else gives 0."""
    if header.isdecimal():
        return float(header)
    try:
        until = parsedate_to_datetime(header)
    except (ValueError, OverflowError):
        return 0
    return until.replace(tzinfo=until.tzinfo or UTC).timestamp() - time.time()


def _answer_of(response: httpx.Response) -> Answer:
    if response.is_success:
        return Answer()
    hint = " Redirects are not followed." if response.is_redirect else ""
    return Answer(
        error=f"The receiver answered {response.status_code}.{hint}",
        gone=response.status_code == HTTPStatus.GONE,
        pause=_retry_after(response.headers.get("retry-after", "")),
    )


def _why_unanswered(error: Exception) -> str:
    if "CERTIFICATE_VERIFY_FAILED" in str(error):
        return (
            "The receiver's TLS certificate has expired, is for another host, or is not trusted. "
            "SSL_CERT_FILE names the authorities that the API trusts."
        )
    return f"The receiver gave no answer ({type(error).__name__})."


class Courier:
    """Delivers due events. Each webhook has a task of its own, so a slow one delays no other."""

    def __init__(self, service: Service) -> None:
        self._service, self._database = service, service.store.database
        self._draining: dict[str, asyncio.Task[None]] = {}

    async def run(self) -> None:
        """Looks for due deliveries until cancelled. Any number of couriers may run at once."""
        if not self._service.settings.webhook_hosts:
            return
        async with _client() as http:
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

    async def _drain(self, http: httpx.AsyncClient | None, webhook_id: str) -> None:
        try:
            while message := await run_in_threadpool(self._claim, webhook_id):
                await run_in_threadpool(self._record, message, await self._send(http, message))
        except Exception:
            log.exception("a delivery to %s broke off, and will be tried again", webhook_id)

    async def _send(self, http: httpx.AsyncClient | None, message: Message) -> Answer:
        if http is None:
            return Answer(_NO_CLIENT)
        try:
            url = allowed_url(message.url, self._service.settings.webhook_hosts)
            headers = signed_headers(message)
            async with (
                asyncio.timeout(_ANSWER_SECONDS),
                http.stream("POST", url, content=message.body, headers=headers) as response,
            ):
                return _answer_of(response)
        except InvalidInput as error:
            return Answer(str(error))
        except Exception as error:  # httpx passes on some errors of TLS and SOCKS as they are
            return Answer(_why_unanswered(error))

    def _claim(self, webhook_id: str) -> Message | None:
        with self._database.write() as session:
            return webhooks.claim(session, webhook_id)

    def _record(self, message: Message, answer: Answer) -> None:
        if answer.error:
            log.warning("%s to %s failed: %s", message.id, message.webhook_id, answer.error)
        with self._database.write() as session:
            webhooks.record(session, message, answer)
