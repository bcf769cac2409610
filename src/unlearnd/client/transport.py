"""HTTP for the client: replies become contracts, and failures become clear errors."""

import base64
import json
import re
import time
import uuid
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from typing import Any

import httpx

from unlearnd.client.replies import AnyReply, parse
from unlearnd.contracts.errors import UnlearndError
from unlearnd.contracts.resources import Problem

JsonObject = Mapping[str, Any]

_RETRY_PAUSES = (0.25, 0.5, 1, 2, 4)
TRANSIENT_STATUSES = (502, 503, 504)
_REPR_DIGEST = re.compile(r"sha-256=:([^:]*):")


class ApiError(UnlearndError):
    """The service refused a request. `code` names the kind of problem.

    For the code `unmatched`, `unmatched` has all the values that matched no row.
    """

    def __init__(
        self, status: int, detail: str, code: str | None = None, unmatched: Sequence[str] = ()
    ) -> None:
        super().__init__(detail, code=code)
        self.status = status
        self.detail = detail
        self.unmatched = list(unmatched)


class Unreachable(UnlearndError):
    """The service gave no answer."""


class Transport:
    """Sends authenticated requests to the service, and parses its replies."""

    def __init__(self, url: str, api_key: str) -> None:
        self._http = httpx.Client(
            base_url=url,
            headers={"Authorization": f"Bearer {api_key}"},
            timeout=httpx.Timeout(600, connect=10),
        )
        self._has_answered = False

    def close(self) -> None:
        """Closes the open connections."""
        self._http.close()

    def send(self, reply: type[AnyReply], method: str, url: str, body: JsonObject) -> AnyReply:
        """Sends a JSON body, and parses the reply.

        Fields that are None are left out, so that the service's defaults apply.
        """
        content = as_json(body)
        headers = {"Content-Type": "application/json"}
        return self.call(reply, method, url, content=content, headers=headers)

    def pages(self, item: type[AnyReply], url: str, **filters: Any) -> Iterator[AnyReply]:
        """Yields every item of a paginated list, fetching each page when it is needed."""
        cursor = None
        while True:
            page = json.loads(self.read("GET", url, **filters, cursor=cursor))
            yield from (parse(item, json.dumps(each)) for each in page["items"])
            if (cursor := page["next_cursor"]) is None:
                return

    def call(self, reply: type[AnyReply], method: str, url: str, **options: Any) -> AnyReply:
        """Makes a request with httpx's options, and parses the reply as the given type."""
        with self.request(method, url, **options) as response:
            return parse(reply, response.read())

    def read(self, method: str, url: str, **params: Any) -> bytes:
        """Makes a request with the query parameters that are not None, and returns the answer."""
        with self.request(method, url, params=_without_none(params)) as response:
            return response.read()

    @contextmanager
    def request(self, method: str, url: str, **options: Any) -> Iterator[httpx.Response]:
        """Makes a request and yields its streamed response. Raises `ApiError` or `Unreachable`."""
        try:
            with closing(self._send_with_retries(method, url, options)) as response:
                if not response.is_success:
                    raise _refusal(response)
                yield response
        except httpx.TransportError as error:
            raise Unreachable(
                f"No answer from {self._http.base_url} ({error}). "
                "Start the service with `unlearnd serve`, or set UNLEARND_URL."
            ) from error

    def _send_with_retries(self, method: str, url: str, options: JsonObject) -> httpx.Response:
        """Sends a request, and retries a POST through a short outage.

        An idempotency key makes the POST take effect only once.
        """
        headers = dict(options.get("headers", {}))
        # A streamed upload cannot be sent twice.
        repeatable = method == "POST" and not isinstance(options.get("content"), Iterator)
        if repeatable:
            headers["Idempotency-Key"] = str(uuid.uuid4())

        def send() -> httpx.Response:
            request = self._http.build_request(method, url, **{**options, "headers": headers})
            response = self._http.send(request, stream=True)
            self._has_answered = True
            if repeatable:
                response.read()  # the answer may also be lost halfway
            return response

        for pause in _RETRY_PAUSES if repeatable else ():
            try:
                if (response := send()).status_code not in TRANSIENT_STATUSES:
                    return response
            except (httpx.ConnectError, httpx.ConnectTimeout, httpx.UnsupportedProtocol):
                if not self._has_answered:  # more likely a wrong address than an outage
                    raise
            except httpx.TransportError:
                pass
            time.sleep(pause)
        return send()


def _refusal(response: httpx.Response) -> ApiError:
    response.read()
    if response.headers.get("content-type") == "application/problem+json":
        problem = parse(Problem, response.content)
        return ApiError(response.status_code, problem.detail, problem.code, problem.unmatched)
    return ApiError(response.status_code, f"{response.url} answered {response.status_code}.")


def check_digest(response: httpx.Response, sha256: bytes, name: str) -> None:
    """Raises unless a download has the digest that was sent with it."""
    sent = _REPR_DIGEST.search(response.headers.get("repr-digest", ""))
    if sent is None:
        raise UnlearndError(
            f"{name} came without a digest, and was not saved. Have any proxy in front of the "
            "service pass on the header Repr-Digest."
        )
    if sent[1] != base64.b64encode(sha256).decode():
        raise UnlearndError(
            f"{name} arrived damaged, and was not saved. Download it again; if that fails too, "
            "have `unlearnd check-store` run on the service.",
            code="damaged",
        )


def as_json(body: JsonObject) -> str:
    """Serialises a request body, without its fields that are None."""
    return json.dumps(_without_none(body), default=_jsonable)


def _without_none(fields: JsonObject) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}


def _jsonable(value: Any) -> object:
    """Converts a value for JSON. Ids often come as an array, a tensor, a set or a range."""
    if hasattr(value, "tolist"):
        return value.tolist()
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, Iterable):
        return list(value)
    raise TypeError(f"A {type(value).__name__} cannot be sent as JSON.")
