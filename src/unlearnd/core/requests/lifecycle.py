"""Opens, retries, withdraws and reopens people's requests."""

from collections.abc import Mapping, Sequence
from datetime import UTC, timedelta

import numpy as np
from sqlalchemy import select, update
from sqlalchemy.orm import Session

from unlearnd.contracts.errors import Conflict
from unlearnd.contracts.people import TIME_ALLOWED, NewRequest, RequestRetry
from unlearnd.contracts.webhooks import Event
from unlearnd.core.access import Transaction
from unlearnd.core.deletions import cancelling
from unlearnd.core.deletions.enqueue import NewDeletion, enqueue
from unlearnd.core.deletions.intake import Intake
from unlearnd.core.deletions.payloads import UnlearnPayload
from unlearnd.core.identity import near_matches, populations
from unlearnd.core.identity.digests import Digester
from unlearnd.core.identity.people import People
from unlearnd.core.requests.assessment import Assessment, Assessor, can_run, latest_jobs
from unlearnd.data.people import person_id
from unlearnd.store.catalog import lock_requests
from unlearnd.store.db import audit_log, webhooks
from unlearnd.store.db.tables import (
    OPEN,
    UNFINISHED,
    Deletion,
    Job,
    Json,
    Model,
    SubjectRequest,
    new_id,
    utc_now,
)


def create(transaction: Transaction, asked: NewRequest) -> SubjectRequest:
    """Stores a request, and queues a job on each model that was trained on its people."""
    session = transaction.session
    project_id = transaction.caller.project_id
    assessor = Assessor.of(session, project_id)
    digester = Digester.of(session, project_id)
    population = populations.choose(session, project_id, asked.population)
    people = np.unique(digester.of_names(asked.subjects))
    datasets = map(assessor.rows, assessor.datasets(population))
    held = {rows: own for rows in datasets if len(own := rows.positions_of(people))}
    known = [rows.people_in(own) for rows, own in held.items()]
    found = digester.among(asked.subjects, np.concatenate([people[:0], *known]))
    first: dict[str, int] = {}
    for at, name in enumerate(asked.subjects):
        first.setdefault(person_id(name), at)
    received_at = asked.received_at or utc_now()
    due_at = asked.due_at or received_at + TIME_ALLOWED
    request = SubjectRequest(
        **asked.model_dump(include={"reference", "policy", "purge", "accept_inconclusive"}),
        id=new_id("request"),
        project_id=project_id,
        population=population,
        received_at=received_at.astimezone(UTC),
        due_at=due_at.astimezone(UTC),
        received_on=received_at.date(),
        due_on=due_at.date(),
        digests=people.tobytes(),
        near_digests=near_matches.keys_of(digester, asked.subjects).tobytes(),
        subject_count=len(first),
        not_found_at=[at for at in first.values() if not found[at]],
    )
    session.add(request)
    session.flush()
    # A job finds out for itself what is removed already, so a burst reads no model's history.
    trained_on = [rows.dataset for rows in held if (rows.of_people(people) & rows.train).any()]
    in_use = (m for m in assessor.models(population) if m.is_ready and not m.replaced_by)
    holders = [model for model in in_use if model.dataset in trained_on]
    started = start(assessor, request, [model for model in holders if can_run(request, model)])
    if started:
        transaction.note_queued("compute")
    else:
        _store(request, assessor.assess(request, {}))
        transaction.wake_workers()
    transaction.record(
        "request.received",
        request,
        jobs=started,
        subjects=request.subject_count,
        reference_digest=asked.reference and digester.text("reference", asked.reference),
    )
    if request.attention:
        announce_attention(session, request)
    return request


def start(assessor: Assessor, request: SubjectRequest, models: Sequence[Model]) -> list[str]:
    """Queues a request's deletion on each of these models, and returns the jobs' ids."""
    if not models:
        return []
    digester = Digester.of(assessor.session, request.project_id)
    started = []
    for model in models:
        payload = UnlearnPayload(model=model.id, policy=request.policy)
        intake = Intake.of_people(
            digester, assessor.rows(model.dataset), People.of(request).digests
        )
        new = NewDeletion(payload, intake, request.reference, payload.batch_key())
        started.append(enqueue(assessor.session, request.project_id, new, request.id).id)
    return started


def note(session: Session, request: SubjectRequest, assessment: Assessment) -> None:
    """Stores the state of a request that is not done, and announces a new need of attention."""
    earlier = request.attention
    _store(request, assessment)
    if any(each not in earlier for each in request.attention):
        announce_attention(session, request)


def _store(request: SubjectRequest, assessment: Assessment) -> None:
    is_stuck = bool(assessment.attention) and not (assessment.waits or assessment.to_run)
    attention = assessment.attention if is_stuck else []
    request.status, request.attention = "needs_attention" if is_stuck else "open", attention
    request.models = _without_names(assessment)
    request.accept_not_found &= assessment.nobody_matched


def _without_names(assessment: Assessment) -> list[Json]:
    return [model.model_dump(mode="json", exclude={"name"}) for model in assessment.models]


def announce_attention(session: Session, request: SubjectRequest) -> None:
    """Logs and announces that a request needs attention."""
    codes = sorted({each["code"] for each in request.attention})
    announce(session, "request.needs_attention", {request: {"codes": codes}})
    audit_log.record(session, audit_log.SERVICE, "request.needs_attention", request, codes=codes)


def announce(session: Session, event: Event, details: Mapping[SubjectRequest, Json]) -> None:
    """Queues an event of some of one project's requests for its webhooks."""
    each = [
        {"id": request.id, "status": request.status, "due_at": request.due_at.isoformat(), **more}
        for request, more in details.items()
    ]
    webhooks.emit(session, next(iter(details)).project_id, event, each)


def announce_due(session: Session, within_seconds: float) -> None:
    """Announces, once, each unfinished request whose deadline is this near or has passed."""
    soon = utc_now() + timedelta(seconds=within_seconds)
    due = select(SubjectRequest).filter_by(due_announced=False).where(SubjectRequest.due_at <= soon)
    unfinished = due.where(SubjectRequest.status.in_(UNFINISHED))
    for request in session.scalars(unfinished.with_for_update(skip_locked=True)).all():
        request.due_announced = True
        announce(session, "request.due", {request: {}})


def retry(session: Session, request: SubjectRequest, changes: RequestRetry) -> None:
    """Runs again the removals and the purge of a request that fell short."""
    _lock_unfinished(session, request)
    request.policy = changes.policy or request.policy
    if changes.accept_inconclusive is not None:
        request.accept_inconclusive = changes.accept_inconclusive
    if changes.accept_not_found is not None:
        request.accept_not_found = changes.accept_not_found
    latest, assessor = latest_jobs(session, request), Assessor(session, request.project_id)
    if changes.near_matches and len(found := assessor.unanswered(request)):
        keys = assessor.near_keys(request.population)
        near_matches.record_answer(request, found, changes.near_matches, keys)
    assessment = assessor.assess(request, latest, again=True)
    # A deletion that stayed pending would impose its old policy on the new job.
    superseded = [latest[model.id].id for model in assessment.to_run if model.id in latest]
    failed = update(Deletion).where(Deletion.job_id.in_(superseded), Deletion.state == "pending")
    session.execute(failed.values(state="withdrawn"))
    start(assessor, request, assessment.to_run)
    if (purge := purge_of(session, request)) and purge.status in ("failed", "cancelled"):
        request.purge_job = None
    note(session, request, assessment)


def withdraw(session: Session, request: SubjectRequest, actor: str) -> None:
    """Cancels a request's jobs, and lifts its exclusion. What has been removed stays removed."""
    if request.status == "withdrawn":
        return
    _lock_unfinished(session, request)
    purge = purge_of(session, request)
    if purge and purge.status in OPEN and purge.artifact is not None:
        raise Conflict("Its purge has begun to destroy, and must finish.", code="request_closed")
    own = select(Job).filter_by(request_id=request.id).order_by(Job.model_id, Job.seq)
    for job in session.scalars(own.where(Job.deletion.has(state="pending"))).all():
        cancelling.cancel(session, job, actor)
    request.status, request.attention, request.finished_at = "withdrawn", [], utc_now()
    left = Assessor(session, request.project_id).assess(request, latest_jobs(session, request))
    request.models = _without_names(left)
    audit_log.record(session, actor, "request.withdrawn", request)


def purge_of(session: Session, request: SubjectRequest) -> Job | None:
    """Returns the latest purge that was queued for a request."""
    return (
        session.scalar(select(Job).filter_by(id=request.purge_job)) if request.purge_job else None
    )


def _lock_unfinished(session: Session, request: SubjectRequest) -> None:
    lock_requests(session, request.project_id)
    session.refresh(request)
    if request.status not in UNFINISHED:
        raise Conflict(
            f"The request is {request.status}, and that stands. Send a new one if need be.",
            code="request_closed",
        )
