"""Turns every error into RFC 9457 problem+json."""

import logging
from collections.abc import Mapping
from contextlib import suppress
from http import HTTPStatus
from typing import Any

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from starlette.exceptions import HTTPException

from unlearnd.contracts.errors import (
    Conflict,
    Forbidden,
    Gone,
    InvalidInput,
    NotFound,
    QueueFull,
    Unavailable,
    UnlearndError,
    Unmatched,
)
from unlearnd.contracts.resources import Problem
from unlearnd.store import space, tombstones
from unlearnd.store.artifacts.errors import Damaged, StoreRefused
from unlearnd_service.views.names import ids_in, names_of

log = logging.getLogger(__name__)

MEDIA_TYPE = "application/problem+json"
DOCUMENTED: dict[int | str, dict[str, Any]] = {
    statuses: {
        "description": "`detail` names the cause and the fix.",
        "content": {MEDIA_TYPE: {"schema": Problem.model_json_schema()}},
    }
    for statuses in ("4XX", "5XX")
}

_STATUSES: dict[type[Exception], int] = {
    Forbidden: 403,
    NotFound: 404,
    Conflict: 409,
    Gone: 410,
    InvalidInput: 422,
    Unmatched: 422,
    QueueFull: 429,
    Unavailable: 503,
    UnlearndError: 500,
    Damaged: 500,
    StoreRefused: 500,
}
_RETRY_AFTER = {429: {"Retry-After": "60"}, 503: {"Retry-After": "5"}}
_CODES = {
    400: "invalid_input",
    401: "unauthorized",
    403: "forbidden",
    404: "not_found",
    405: "method_not_allowed",
    409: "conflict",
    410: "gone",
    413: "too_large",
    422: "invalid_input",
    429: "queue_full",
    503: "unavailable",
    507: "disk_full",
}
_MOST_FAULTS = 20


def problem(
    status: int,
    detail: str,
    headers: Mapping[str, str] | None = None,
    code: str | None = None,
    **more: Any,
) -> JSONResponse:
    """Builds a problem+json response. Without a `code`, it has that of its status."""
    code = code or _CODES.get(status, "error")
    detail = detail.encode(errors="replace").decode()
    body = Problem(title=HTTPStatus(status).phrase, status=status, detail=detail, code=code, **more)
    return JSONResponse(body.model_dump(), status, headers, media_type=MEDIA_TYPE)


def _place(fault: Mapping[str, Any]) -> str:
    place = ".".join(str(part)[:80] for part in fault["loc"][1:]) or fault["loc"][0]
    return str(place).encode(errors="replace").decode()


def _describe(fault: Mapping[str, Any]) -> str:
    """Names the place and the cause, but never repeats the value: it may be personal."""
    place = _place(fault)
    match fault["type"]:
        case "json_invalid":
            return f"The body is not valid JSON ({fault['ctx']['error']} at character {place})"
        case "extra_forbidden":
            return f"{place}: unknown field; remove it or correct its spelling"
        case "union_tag_invalid":
            return f"{place}: unknown name; use one of {fault['ctx']['expected_tags']}"
        case "model_attributes_type" if place == "body":
            return "The body must be a JSON object, sent with Content-Type: application/json"
    return f"{place}: {fault['msg'].removeprefix('Value error, ')}"


def problem_of(error: Exception, names: Mapping[str, str] | None = None) -> JSONResponse:
    """Maps an exception to its response. An unexpected one shows no details."""
    if isinstance(error, RequestValidationError):
        faults = {_describe(fault): _place(fault) for fault in error.errors()[:_MOST_FAULTS]}
        errors = [{"field": field, "detail": detail} for detail, field in faults.items()]
        fields = list(dict.fromkeys(faults.values()))
        return problem(
            422, "; ".join(faults) + ".", None, "validation", fields=fields, errors=errors
        )
    if isinstance(error, HTTPException):
        return problem(error.status_code, error.detail, error.headers)
    if space.is_full(error):
        return problem(507, "The disk is full. Free some space, then send the request again.")
    if isinstance(error, UnlearndError) and (status := _STATUSES.get(type(error))):
        return problem(
            status,
            str(error),
            _RETRY_AFTER.get(status),
            error.code,
            fields=error.fields,
            names=names or {},
            unmatched=error.values if isinstance(error, Unmatched) else [],
        )
    if isinstance(error, OSError | UnlearndError):  # the server logs all others itself
        log.error("a request met an error", exc_info=error)
    return problem(500, "The service met an unexpected error. Its log has the details.")


def _met_a_purge(request: Request, error: Exception) -> bool:
    """Tells whether a file was destroyed on purpose, after the request had looked it up.

    Every file is checked before it is opened, so one that is then not found has only just gone.
    """
    if isinstance(error, Damaged):
        with suppress(Unavailable), request.app.state.service.store.database.read() as session:
            return tombstones.cover(session, error.key)
    return isinstance(error, FileNotFoundError)


def _answer(request: Request, error: Exception) -> JSONResponse:
    if _met_a_purge(request, error):
        error = Unavailable(
            "A purge or deletion has just changed the data. Send the request again."
        )
    elif isinstance(error, Damaged | StoreRefused):
        log.error("%s", error)
    names, caller = {}, getattr(request.state, "caller", None)
    if caller and isinstance(error, UnlearndError) and (ids := ids_in(str(error))):
        with suppress(Unavailable), request.app.state.service.store.database.read() as session:
            names = names_of(session, caller.project_id, ids)
    return problem_of(error, names)


def install(app: FastAPI) -> None:
    """Registers the handlers that answer every exception with problem+json."""
    for kind in (*_STATUSES, RequestValidationError, HTTPException, OSError, Exception):
        app.add_exception_handler(kind, _answer)
