"""Routes that ask about people: lookups, exclusions, and the reading of a list."""

from typing import Annotated, Literal

from fastapi import APIRouter, Query, Request
from sqlalchemy import select
from starlette.concurrency import run_in_threadpool

from unlearnd.contracts import people
from unlearnd.contracts.base import Name, ResourceId
from unlearnd.contracts.proof import LookupRequest
from unlearnd.core.identity import populations
from unlearnd.core.identity.digests import Digester
from unlearnd.core.ledger import exclusions, lookup, person
from unlearnd.data import lists
from unlearnd.store import catalog
from unlearnd.store.db import audit_log
from unlearnd.store.db.tables import Dataset, Model, Project, SubjectRequest, utc_now
from unlearnd_service.access import Access, Transaction
from unlearnd_service.routes.files import RAW_BODY
from unlearnd_service.views import requests as request_views

router = APIRouter(tags=["people"])


def _record(transaction: Transaction, action: str, **details: object) -> None:
    caller, session = transaction.caller, transaction.session
    project = session.scalars(select(Project).filter_by(id=caller.project_id)).one()
    audit_log.record(session, caller.key_id, action, project, **details)


@router.post("/lookup")
def look_up(access: Access, request: LookupRequest) -> people.Lookup:
    """Tells what became of a person, model by model, or of the requests with a reference."""
    project_id = access.caller.project_id
    with access.read() as transaction:
        session = transaction.session
        digester = Digester.of(session, project_id)
        if request.subject is not None:
            populations.check(session, project_id, request.population)
            found = person.look_up(session, project_id, request.subject, request.population)
            reply = people.Lookup(
                items=found.deletions,
                next_cursor=None,
                outcome=found.outcome,
                models=found.models,
                datasets=found.datasets,
            )
            requests = found.requests
            asked = {"subject_digest": digester.text("concerned", request.subject)}
        else:
            reference = str(request.reference)
            items = lookup.by_reference(session, project_id, reference)
            reply = people.Lookup(items=items, next_cursor=None)
            query = select(SubjectRequest).filter_by(project_id=project_id, reference=reference)
            requests = list(session.scalars(query.order_by(SubjectRequest.seq.desc())))
            asked = {"reference_digest": digester.text("reference", reference)}
        reply.requests = [request_views.request(session, each) for each in requests]
    with access.write() as transaction:
        _record(transaction, "lookup.made", **asked)
    return reply


@router.post("/exclusions/check")
def check_exclusions(access: Access, request: people.ExclusionCheck) -> people.Exclusions:
    """Tells which of these people no training may use."""
    project_id = access.caller.project_id
    with access.service.store.database.write() as session:
        # Alone, so that every request with an earlier time has been committed.
        catalog.hold(session, project_id, alone=True)
        populations.check(session, project_id, request.population)
        as_of, transaction = utc_now(), Transaction(session, access.caller)
        asked = len(request.subjects)
        _record(transaction, "exclusions.checked", subjects=asked, as_of=as_of.isoformat())
    with access.read() as transaction:
        found = exclusions.among(
            transaction.session, project_id, request.subjects, request.population, as_of
        )
    return people.Exclusions(excluded=found, as_of=as_of)


@router.post("/lists", openapi_extra={"requestBody": {"content": RAW_BODY}})
async def read_list(
    access: Access,
    request: Request,
    role: Literal["subject", "id"] = "subject",
    model: Annotated[ResourceId | None, Query()] = None,
    column: Annotated[Name | None, Query()] = None,
) -> people.ReadList:
    """Reads a list of subjects or row ids as the command line does, and stores nothing.

    The body is the file, or pasted text. Unless `column` names it, a table's column is headed as
    in the model's dataset or, without a model, as in any dataset.
    """

    def read(content: bytes) -> people.ReadList:
        with access.read() as transaction:
            own = select(Dataset).filter_by(project_id=access.caller.project_id, erased=None)
            if model:
                own = own.filter_by(id=transaction.get(Model, model).dataset_id)
            summaries = transaction.session.scalars(own.with_only_columns(Dataset.summary))
            columns = [c for summary in summaries for c in (summary or {}).get("columns", [])]
        named = [c["name"] for c in columns if c["role"] == role]
        headers = [column] if column else lists.headers_for(role, named)
        return lists.read_list(content, headers, "the list")

    return await run_in_threadpool(read, await request.body())
