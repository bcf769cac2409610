"""Moves unfinished requests on, whenever the audit log shows an event that may concern them.

Every step is worked out anew from what is stored, so a crash at any point loses nothing.
"""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from sqlalchemy import exists, func, select, update
from sqlalchemy.orm import Session

from unlearnd.core.deletions import cancelling
from unlearnd.core.erasure.purge.plan import is_blocked, plan_for_requests
from unlearnd.core.erasure.purge.rows import TargetsOf, stored_targets
from unlearnd.core.ledger.changes import lock_requests
from unlearnd.core.requests import lifecycle
from unlearnd.core.requests.assessment import Assessment, Assessor, latest_jobs
from unlearnd.core.requests.certificates import Certifier
from unlearnd.store import Store, catalog
from unlearnd.store.artifacts.errors import Damaged, StoreRefused
from unlearnd.store.db import audit_log
from unlearnd.store.db.tables import (
    OPEN,
    UNFINISHED,
    AuditEntry,
    Job,
    Lane,
    Model,
    Project,
    SubjectRequest,
)
from unlearnd.store.queue import jobs
from unlearnd.store.queue.job_kinds import JobKind

_EVENTS = (
    "request.received",
    "request.retried",
    "request.reopened",
    "job.succeeded",
    "job.failed",
    "job.cancelled",
    "model.updated",
    "model.deleted",
    "dataset.updated",
    "dataset.deleted",
)

_UNFINISHED = SubjectRequest.status.in_(UNFINISHED)
_DUE = select(Project.id).where(
    exists().where(SubjectRequest.project_id == Project.id, _UNFINISHED),
    exists().where(
        AuditEntry.project_id == Project.id,
        AuditEntry.seq > Project.advanced_to,
        AuditEntry.action.in_(_EVENTS),
    ),
)


def projects_due(session: Session) -> Sequence[str]:
    """Returns the projects in which something has happened since their requests were advanced."""
    return session.scalars(_DUE).all()


def advance(store: Store, project_id: str, key: Ed25519PrivateKey) -> list[Lane]:
    """Queues the jobs that a project's requests need next, and ends those that need none.

    Returns the lanes in which a job could start now.
    """
    with store.database.write() as session:
        catalog.hold(session, project_id)
        lock_requests(session, project_id)
        seen = session.scalar(select(func.max(AuditEntry.seq)).filter_by(project_id=project_id))
        _cancel_on_retired_models(session, project_id)
        busy = exists().where(Job.request_id == SubjectRequest.id, Job.status.in_(OPEN))
        idle = select(SubjectRequest).filter_by(project_id=project_id).where(_UNFINISHED, ~busy)
        found = session.scalars(idle.order_by(SubjectRequest.seq)).all()
        latest = {request: latest_jobs(session, request) for request in found}
        purges = {request: lifecycle.purge_of(session, request) for request in found}
        assessor = Assessor(session, project_id)
        assessment = {request: assessor.assess(request, latest[request]) for request in found}
        for request in found:
            lifecycle.start(assessor, request, assessment[request].to_run)
        _purge(assessor, assessment, purges, stored_targets(store.artifacts))
        certifier = Certifier(session, key)
        for request in found:
            lifecycle.note(session, request, assessment[request])
            if assessment[request].is_complete:
                certifier.close(request, assessment[request].models)
        session.execute(update(Project).filter_by(id=project_id).values(advanced_to=seen))
        return jobs.waiting_lanes(session)


def _cancel_on_retired_models(session: Session, project_id: str) -> None:
    retired = select(Model).filter_by(project_id=project_id).where(Model.replaced_by.is_not(None))
    needless = select(Job).where(Job.request_id.is_not(None), Job.status.in_(OPEN))
    needless = needless.where(Job.model_id.in_(retired.with_only_columns(Model.id)))
    locked = needless.order_by(Job.seq).with_for_update(key_share=True, of=Job)
    for job in session.scalars(locked).all():
        cancelling.cancel(session, job, audit_log.SERVICE)


def _purge(
    assessor: Assessor,
    assessment: dict[SubjectRequest, Assessment],
    purges: dict[SubjectRequest, Job | None],
    targets_of: TargetsOf,
) -> None:
    """Queues one purge for all the requests that are ready for it, or notes what holds them up."""
    groups: dict[object, list[SubjectRequest]] = defaultdict(list)
    for request, own in assessment.items():
        purge = purges[request]
        if not (request.purge and own.is_complete):
            continue
        if purge and purge.status in OPEN:
            own.waits = True
        elif purge and purge.status != "succeeded" and not is_blocked(purge):
            own.ask("purge_failed", job=purge.id)
        elif not purge or purge.status != "succeeded" or assessor.storing(request):
            # Those that were blocked before stay apart, so that they hold up no others.
            was_blocked = any(each["code"] == "purge_blocked" for each in request.attention)
            groups[request.population, request.accept_inconclusive, was_blocked].append(request)
    for group in groups.values():
        _start_purge(
            assessor.session, group, [assessment[request] for request in group], targets_of
        )


def _start_purge(
    session: Session,
    group: list[SubjectRequest],
    assessment: list[Assessment],
    targets_of: TargetsOf,
) -> None:
    first = group[0]
    others = select(Job.seq).filter_by(project_id=first.project_id, kind=JobKind.PURGE)
    is_busy = session.scalar(others.where(Job.model_id.is_(None), Job.status.in_(OPEN)))
    plan = None
    with suppress(Damaged, StoreRefused):  # the job meets it again, and fails with its message
        plan = None if is_busy else plan_for_requests(session, first.project_id, group, targets_of)
    if plan and plan.blockers and not plan.must_wait:
        for own in assessment:
            own.attention += [{"code": "purge_blocked", **b.model_dump()} for b in plan.blockers]
        return
    for own in assessment:
        own.waits = True
    if not is_busy and not (plan and plan.blockers):
        options = {"accept_inconclusive": first.accept_inconclusive}
        job = jobs.enqueue(session, first.project_id, JobKind.PURGE, request=options)
        for request in group:
            request.purge_job = job.id
        audit_log.record(session, audit_log.SERVICE, "purge.requested", job, requests=len(group))
