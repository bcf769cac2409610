"""Implements `Idempotency-Key`: a retried request is answered with what the first one created."""

import hashlib
import json
import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, Self

from fastapi import Request
from fastapi.responses import JSONResponse
from sqlalchemy import select
from sqlalchemy.orm import Session

from unlearnd.contracts.base import Reply
from unlearnd.contracts.errors import Conflict, InvalidInput
from unlearnd.contracts.people import NewRequest
from unlearnd.store.db import idempotency
from unlearnd.store.db.tables import (
    ApiKey,
    Dataset,
    Erasable,
    File,
    Job,
    Model,
    Owned,
    SubjectRequest,
    Webhook,
)
from unlearnd_service.views import keys as key_views
from unlearnd_service.views import requests as request_views
from unlearnd_service.views import resources as views

HEADER = "Idempotency-Key"
PATTERN = "^[ -~]{1,255}$"
CREATED = (201, 202)

_CREATABLE: dict[str, tuple[type[Owned], str, Callable[[Session, Any], Reply]]] = {
    File.__tablename__: (File, "/files", views.file),
    Dataset.__tablename__: (Dataset, "/datasets", views.dataset),
    Model.__tablename__: (Model, "/models", views.model),
    Job.__tablename__: (Job, "/jobs", views.job),
    ApiKey.__tablename__: (ApiKey, "/keys", key_views.key),
    SubjectRequest.__tablename__: (SubjectRequest, "/requests", request_views.request),
    Webhook.__tablename__: (Webhook, "/webhooks", request_views.webhook),
}


def creates(request: Request) -> bool:
    """Tells whether a request's route creates a resource."""
    return request.method == "POST" and request.scope["route"].status_code in CREATED


def location_of(created: Owned, project_id: str) -> dict[str, str]:
    """Returns the `Location` header of a new resource, if the caller's project can read it."""
    path = _CREATABLE[created.__tablename__][1]
    return {"Location": f"{path}/{created.id}"} if created.project_id == project_id else {}


class Replay(Exception):
    """Raised to leave a route early with the replayed response."""

    def __init__(self, response: JSONResponse) -> None:
        self.response = response


@dataclass(frozen=True)
class IdempotentRequest:
    """A request that must take effect only once."""

    project_id: str
    key: str
    request_digest: str
    status: int
    body: bytes = field(default=b"", repr=False)

    @classmethod
    def of(cls, request: Request) -> Self | None:
        """Returns the idempotent request, or None without a key or on a route that creates nothing.

        Its digest covers only the path and the query until `with_body` is called.
        """
        key, status = request.headers.get(HEADER), request.scope["route"].status_code
        if key is None or not creates(request):
            return None
        if not re.fullmatch(PATTERN, key):
            raise InvalidInput(f"{HEADER} must be 1 to 255 ASCII characters, such as a UUID.")
        address = ascii((request.scope["path"], request.scope["query_string"]))
        return cls(request.state.caller.project_id, key, address, status)

    def with_body(self, sha256: str, body: bytes) -> Self:
        """Returns a copy whose digest also covers the body."""
        digest = hashlib.sha256(f"{self.request_digest} {sha256}".encode()).hexdigest()
        return replace(self, request_digest=digest, body=body)

    def replay_if_seen(self, session: Session) -> None:
        """Raises `Replay` with the created resource if this request has already succeeded."""
        first = idempotency.find(session, self.project_id, self.key, self.request_digest)
        if first is None:
            return
        table, _, view = _CREATABLE[first.target_table]
        created = session.scalar(select(table).filter_by(id=first.target))
        if created is None or (isinstance(created, Erasable) and created.erased):
            raise Conflict(f"What this request created has been deleted. Send a new {HEADER}.")
        headers = {"Idempotent-Replayed": "true", **location_of(created, self.project_id)}
        if isinstance(created, SubjectRequest):  # the names are not stored, but were sent again
            subjects = NewRequest.model_validate(json.loads(self.body)).subjects
            reply: Reply = request_views.new_request(session, created, subjects)
        else:
            reply = view(session, created)
        raise Replay(JSONResponse(reply.model_dump(mode="json"), self.status, headers))

    def begin(self, session: Session) -> None:
        """Locks the key until the commit, and replays if a concurrent request came first."""
        idempotency.reserve(session, self.project_id, self.key)
        self.replay_if_seen(session)

    def end(self, session: Session, created: Owned) -> None:
        """Records what the request created, in the transaction that created it."""
        idempotency.remember(session, self.project_id, self.key, self.request_digest, created)


def answer(_: Request, replay: Exception) -> JSONResponse:
    """Handles a `Replay` by returning its response."""
    assert isinstance(replay, Replay)
    return replay.response
