"""Completes the OpenAPI document with what the gate and `Access` do, and serves its page."""

from typing import Any

from fastapi import APIRouter, Request, Response

from unlearnd_service import dashboard
from unlearnd_service.http import idempotency
from unlearnd_service.http.roles import role_needed

router = APIRouter(include_in_schema=False)

_IDEMPOTENCY_KEY = {
    "name": idempotency.HEADER,
    "in": "header",
    "required": False,
    "description": "A retry with the same key creates nothing, and returns what the first created.",
    "schema": {"type": "string", "pattern": idempotency.PATTERN},
}


def complete(document: dict[str, Any]) -> dict[str, Any]:
    """Adds each operation's required role and, where it applies, the `Idempotency-Key` header."""
    for path, operations in document["paths"].items():
        for method, operation in operations.items():
            if role := role_needed(method.upper(), path):
                operation["x-role"] = role
            creates = any(str(status) in operation["responses"] for status in idempotency.CREATED)
            if method == "post" and creates:
                operation.setdefault("parameters", []).append(_IDEMPOTENCY_KEY)
    return document


@router.api_route("/docs", methods=["GET", "HEAD"])
@router.api_route("/redoc", methods=["GET", "HEAD"])
async def get_page(request: Request) -> Response:
    """Shows the document at both of FastAPI's addresses, whose own pages load from a CDN."""
    return dashboard.answer(dashboard.API_DOCS, request.headers)
