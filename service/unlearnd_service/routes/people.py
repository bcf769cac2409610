"""Routes that ask about people: lookups, exclusions, and the reading of a list."""

from typing import Annotated, Literal

from fastapi import APIRouter, Query, Request
from starlette.concurrency import run_in_threadpool

from unlearnd.contracts import people
from unlearnd.contracts.base import Name, ResourceId
from unlearnd.contracts.proof import LookupRequest
from unlearnd.core.ledger import inquiries
from unlearnd.core.models import datasets
from unlearnd.data import lists
from unlearnd_service.access import Access
from unlearnd_service.routes.files import RAW_BODY
from unlearnd_service.views import requests as request_views

router = APIRouter(tags=["people"])


@router.post("/lookup")
def look_up(access: Access, request: LookupRequest) -> people.Lookup:
    """Tells what became of a person, model by model, or of the requests with a reference."""
    with access.read() as transaction:
        reply, requests, asked = inquiries.look_up(transaction, request)
        reply.requests = [request_views.request(transaction.session, each) for each in requests]
    with access.write() as transaction:
        transaction.record_on_project("lookup.made", **asked)
    return reply


@router.post("/exclusions/check")
def check_exclusions(access: Access, request: people.ExclusionCheck) -> people.Exclusions:
    """Tells which of these people no training may use."""
    return inquiries.check_exclusions(access, request)


@router.post("/lists", openapi_extra={"requestBody": {"content": RAW_BODY}})
async def read_list(
    access: Access,
    request: Request,
    role: Literal["subject", "id"] = "subject",
    model: Annotated[ResourceId | None, Query()] = None,
    column: Annotated[Name | None, Query()] = None,
) -> people.ReadList:
    """Reads a list of subjects or row ids as the command line does, and stores nothing.

    The body is a text or xlsx file, or pasted text. Unless `column` names it, a table's column is
    headed as in the model's dataset or, without a model, as in any dataset.
    """

    def read(content: bytes) -> people.ReadList:
        with access.read() as transaction:
            named = datasets.columns_with_role(transaction, role, model)
        return lists.read_list(content, lists.headers_for(role, named), "the list", column)

    return await run_in_threadpool(read, await request.body())
