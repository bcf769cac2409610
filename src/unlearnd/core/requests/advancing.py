"""Moves unfinished requests on, whenever the audit log shows an event that may concern them.

Every step is worked out anew from what is stored, so a crash at any point loses nothing.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import NamedTuple, Self

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from sqlalchemy import exists, func, select, update
from sqlalchemy.orm import Session

from unlearnd.core.deletions import cancelling
from unlearnd.core.erasure.purge import rows
from unlearnd.core.erasure.purge.contents import Contents
from unlearnd.core.erasure.purge.plan import is_blocked, plan_for_requests
from unlearnd.core.requests import lifecycle
from unlearnd.core.requests.assessment import Assessment, Assessor, latest_jobs_of
from unlearnd.core.requests.certificates import Certifier
from unlearnd.store import Store, catalog
from unlearnd.store.artifacts.errors import Damaged, StoreRefused
from unlearnd.store.catalog import lock_requests
from unlearnd.store.db import audit_log
from unlearnd.store.db.database import let_others_write
from unlearnd.store.db.tables import (
    OPEN,
    UNFINISHED,
    AuditEntry,
    Job,
    Json,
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


_IDLE = (
    _UNFINISHED
    & ~exists().where(Job.request_id == SubjectRequest.id, Job.status.in_(OPEN))
    & ~exists().where(Job.id == SubjectRequest.purge_job, Job.status.in_(OPEN))
)
_PORTION = 50
_FULL_PURGE = 2000  # a purge commits in one transaction, for which other writers may have to wait
_MOST_AT_ONCE = 20_000  # a statement takes some 32,000 parameters


class _Group(NamedTuple):
    """Requests that one purge may serve. Blocked ones stay apart, to hold up no others."""

    population: str | None
    accept_inconclusive: bool
    was_blocked: bool

    @classmethod
    def of(cls, request: SubjectRequest) -> Self:
        was_blocked = any(each["code"] == "purge_blocked" for each in request.attention)
        return cls(request.population, request.accept_inconclusive, was_blocked)

    @property
    def options(self) -> Json:
        return {"accept_inconclusive": self.accept_inconclusive}

    def may_join(self, session: Session, purge: Job) -> bool:
        """Tells whether a purge is for requests like these, and has yet to start."""
        strangers = select(SubjectRequest.seq).filter_by(purge_job=purge.id)
        strangers = strangers.where(SubjectRequest.population.is_distinct_from(self.population))
        is_alike = purge.request == self.options and session.scalar(strangers.limit(1)) is None
        return is_alike and not purge.attempts and not self.was_blocked


def projects_due(session: Session) -> Sequence[str]:
    """Returns the projects in which something has happened since their requests were advanced."""
    return session.scalars(_DUE).all()


def advance(store: Store, project_id: str, key: Ed25519PrivateKey) -> list[Lane]:
    """Queues the jobs that a project's requests need next, and ends those that need none.

    Returns the lanes in which a job could start now.
    """
    with _locked(store, project_id) as session:
        seen = session.scalar(select(func.max(AuditEntry.seq)).filter_by(project_id=project_id))
        _cancel_on_retired_models(session, project_id)
        idle = session.scalars(
            select(SubjectRequest.seq).filter_by(project_id=project_id).where(_IDLE)
        ).all()
    to_purge: dict[_Group, dict[int, Assessment]] = defaultdict(dict)
    certified_jobs: dict[str, Json] = {}
    for numbers in _portions(sorted(idle)):
        with _locked(store, project_id) as session:
            assessor = Assessor(session, project_id)
            certifier = Certifier(assessor, key, certified_jobs)
            _advance_some(assessor, certifier, _still_idle(session, numbers), to_purge)
    for group, assessments in to_purge.items():
        _purge(store, project_id, group, assessments)
    with store.database.write() as session:
        behind = update(Project).filter_by(id=project_id).where(Project.advanced_to < seen)
        session.execute(behind.values(advanced_to=seen))
        return jobs.waiting_lanes(session)


@contextmanager
def _locked(store: Store, project_id: str) -> Iterator[Session]:
    with store.database.write() as session:
        catalog.hold(session, project_id)
        lock_requests(session, project_id)
        yield session


def _portions(numbers: Sequence[int]) -> Iterator[Sequence[int]]:
    """Yields a few requests for each transaction, and pauses so that others can write."""
    for at in range(0, len(numbers), _PORTION):
        if len(numbers) > _PORTION:
            let_others_write()
        yield numbers[at : at + _PORTION]


def _still_idle(session: Session, numbers: Sequence[int]) -> Sequence[SubjectRequest]:
    query = select(SubjectRequest).where(SubjectRequest.seq.in_(numbers), _IDLE)
    return session.scalars(query.order_by(SubjectRequest.seq)).all()


def _cancel_on_retired_models(session: Session, project_id: str) -> None:
    retired = select(Model).filter_by(project_id=project_id).where(Model.replaced_by.is_not(None))
    needless = select(Job).where(Job.request_id.is_not(None), Job.status.in_(OPEN))
    needless = needless.where(Job.model_id.in_(retired.with_only_columns(Model.id)))
    locked = needless.order_by(Job.seq).with_for_update(key_share=True, of=Job)
    for job in session.scalars(locked).all():
        cancelling.cancel(session, job, audit_log.SERVICE)


def _advance_some(
    assessor: Assessor,
    certifier: Certifier,
    requests: Sequence[SubjectRequest],
    to_purge: dict[_Group, dict[int, Assessment]],
) -> None:
    """Takes each request a step further, or adds it to those that are ready for a purge."""
    session = assessor.session
    latest = latest_jobs_of(session, requests)
    finished = {}
    for request in requests:
        request.not_found_at = assessor.still_not_found(request)
        assessment = assessor.assess(request, latest[request.id])
        lifecycle.start(assessor, request, assessment.to_run)
        if _needs_purge(assessor, request, assessment):
            group = _Group.of(request)
            to_purge[group][request.seq] = assessment
            if group.was_blocked:  # it needs attention until the purge's plan says otherwise
                continue
        lifecycle.note(session, request, assessment)
        if assessment.is_complete:
            finished[request] = assessment.models
    if finished:
        certifier.close(finished)


def _needs_purge(assessor: Assessor, request: SubjectRequest, assessment: Assessment) -> bool:
    """Tells whether a request lacks only a new purge, and notes if its last one failed."""
    if not (request.purge and assessment.is_complete) or assessment.nobody_matched:
        return False
    purge = assessor.job(request.purge_job) if request.purge_job else None
    if purge and purge.status != "succeeded" and not is_blocked(purge):
        assessment.ask("purge_failed", job=purge.id)
        return False
    assessment.waits = not purge or purge.status != "succeeded" or bool(assessor.storing(request))
    return assessment.waits


def _purge_ahead(session: Session, project_id: str, *, lock: bool = False) -> Job | None:
    """Returns the latest open purge for requests, unless it is full and has yet to start."""
    own = select(Job).filter_by(project_id=project_id, kind=JobKind.PURGE, model_id=None)
    latest = own.where(Job.status.in_(OPEN)).order_by(Job.seq.desc()).limit(1)
    purge = session.scalar(latest.with_for_update(key_share=True, of=Job) if lock else latest)
    if purge is None or purge.attempts:
        return purge
    served = select(func.count(SubjectRequest.seq)).filter_by(purge_job=purge.id)
    return purge if session.scalars(served).one() < _FULL_PURGE else None


def _purge(
    store: Store, project_id: str, group: _Group, assessments: dict[int, Assessment]
) -> None:
    """Gives a group of requests one purge, or notes on each what blocks it.

    Requests join the project's latest purge until it starts or is full. Once one has started, they
    wait for its end.
    """
    numbers = list(assessments)[:_MOST_AT_ONCE]
    still_idle = SubjectRequest.seq.in_(numbers) & _IDLE
    plan = None
    # A job meets damage again, and fails with its message.
    with store.database.read() as session, suppress(Damaged, StoreRefused):
        other = _purge_ahead(session, project_id)
        has_room = other is None or group.may_join(session, other)
        if has_room and (requests := rows.to_purge(session, still_idle)):
            plan = plan_for_requests(session, project_id, requests, Contents(store.artifacts))
    blockers = plan.blockers if plan and not plan.must_wait else []
    for some in _portions(numbers if blockers or group.was_blocked else []):
        with _locked(store, project_id) as session:
            for request in _still_idle(session, some):
                own = assessments[request.seq]
                own.attention += [{"code": "purge_blocked", **b.model_dump()} for b in blockers]
                own.waits = not blockers
                lifecycle.note(session, request, own)
    if plan and plan.blockers:
        return
    with _locked(store, project_id) as session:
        ready = session.scalars(select(SubjectRequest.seq).where(still_idle)).all()
        job = _purge_ahead(session, project_id, lock=True)
        if ready and (job is None or (plan and group.may_join(session, job))):
            job = job or jobs.enqueue(session, project_id, JobKind.PURGE, request=group.options)
            session.execute(
                update(SubjectRequest).where(SubjectRequest.seq.in_(ready)).values(purge_job=job.id)
            )
            audit_log.record(
                session, audit_log.SERVICE, "purge.requested", job, requests=len(ready)
            )
