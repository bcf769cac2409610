"""Routes for people's requests, which reach every model that holds them."""

from typing import Annotated, Literal

from fastapi import APIRouter, Depends, Query

from unlearnd.contracts import people
from unlearnd.contracts.base import Name
from unlearnd.contracts.errors import Conflict
from unlearnd.contracts.proof import Certificate
from unlearnd.contracts.resources import Page
from unlearnd.core.models import mentions
from unlearnd.core.requests import lifecycle, preview, review
from unlearnd.store.db import listing
from unlearnd.store.db.tables import SubjectRequest
from unlearnd_service.access import Access, Id, Wait
from unlearnd_service.http.blanks import refuse_blank
from unlearnd_service.http.paging import Paging
from unlearnd_service.views import requests as request_views

router = APIRouter(tags=["requests"])


@router.post("/requests", status_code=202)
def add_request(access: Access, asked: people.NewRequest) -> people.SubjectRequest:
    """Removes people from every model that was trained on them, and excludes them from now on."""
    refuse_blank(population=asked.population)
    with access.write() as transaction:
        request = lifecycle.create(transaction, asked)
        return request_views.new_request(transaction.session, request, asked.subjects)


@router.post("/requests/preview")
def preview_request(access: Access, asked: people.NewRequestPreview) -> people.RequestPreview:
    """Tells which models hold how many rows of each person. Changes nothing."""
    with access.read() as transaction:
        found = preview.of(transaction.session, access.caller.project_id, asked)
    if asked.mentions:
        found.mentions = mentions.in_all(access, asked.subjects, found.population, asked.mentions)
    return found


@router.get("/requests")
def list_requests(
    access: Access,
    paging: Paging,
    status: Annotated[list[people.RequestStatus] | None, Query()] = None,
    overdue: bool | None = None,
    reference: Annotated[Name | None, Query()] = None,
    order: Literal["newest", "due"] = "newest",
) -> Page[people.SubjectRequest]:
    """Lists requests, newest first or by their deadlines. `status` may be repeated."""
    query = listing.requests(status, reference, overdue)
    by = SubjectRequest.due_at if order == "due" else None
    with access.read() as transaction:
        return paging.page(transaction, SubjectRequest, request_views.request, query, by)


@router.get("/requests/{id}")
async def get_request(access: Access, id: Id, wait: Wait = 0) -> people.SubjectRequest:
    """Returns a request. With `wait`, it first waits for it to be no longer `open`."""
    return await access.after_waiting(SubjectRequest, id, wait, request_views.request)


@router.post("/requests/{id}/cancel")
def cancel_request(access: Access, id: Id) -> people.SubjectRequest:
    """Withdraws a request that is not done. What it has removed stays removed."""
    with access.write() as transaction:
        request = transaction.get(SubjectRequest, id)
        lifecycle.withdraw(transaction.session, request, access.caller.key_id)
        transaction.wake_workers()
        return request_views.request(transaction.session, request)


@router.post("/requests/{id}/retry")
def retry_request(
    access: Access, id: Id, changes: people.RequestRetry | None = None
) -> people.SubjectRequest:
    """Runs again what fell short, perhaps under another policy, or answers an attention."""
    changes = changes or people.RequestRetry()
    with access.write() as transaction:
        request = transaction.get(SubjectRequest, id)
        lifecycle.retry(transaction.session, request, changes)
        transaction.record("request.retried", request, **changes.model_dump())
        transaction.wake_workers()
        return request_views.request(transaction.session, request)


def _require_request(access: Access, id: Id) -> None:
    """Answers 404 before a long list is validated."""
    with access.read() as transaction:
        transaction.get(SubjectRequest, id)


@router.post("/requests/{id}/check", dependencies=[Depends(_require_request)])
def check_request(access: Access, id: Id, asked: people.RequestCheck) -> people.CheckedNames:
    """Tells what became of each of a request's names. It stores nothing, not even in the log."""
    with access.read() as transaction:
        request = transaction.get(SubjectRequest, id)
        return review.check(transaction.session, request, asked.subjects)


@router.get("/requests/{id}/holdings")
def get_request_holdings(access: Access, id: Id) -> people.RequestHoldings:
    """Tells what each model and dataset holds of a request's people now, also after it closed."""
    with access.read() as transaction:
        return review.holdings(transaction.session, transaction.get(SubjectRequest, id))


@router.get("/requests/{id}/certificate")
def get_request_certificate(access: Access, id: Id) -> Certificate:
    """Returns one signed certificate over all of a request's models, once it is done."""
    with access.read() as transaction:
        request = transaction.get(SubjectRequest, id)
        if request.certificate is None:
            raise Conflict(
                f"The request's status is {request.status}. It is certified once it is done.",
                code="request_not_done",
            )
        return Certificate.model_validate(request.certificate)


@router.get("/requests/{id}/certificates")
def list_request_certificates(access: Access, id: Id, paging: Paging) -> Page[Certificate]:
    """Lists every certificate that a request has had, newest first.

    A request that opens again keeps its earlier ones. Each speaks of the files that it names.
    """
    with access.read() as transaction:
        request = transaction.get(SubjectRequest, id)
        signed = filter(None, [request.certificate, *reversed(request.earlier_certificates or [])])
        return paging.of_list([Certificate.model_validate(each) for each in signed])
