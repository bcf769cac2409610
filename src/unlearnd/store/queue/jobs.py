"""Moves jobs between states. Each move is one conditional UPDATE, so only one process makes it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from sqlalchemy import ColumnElement, Select, exists, func, or_, select, update
from sqlalchemy.orm import Session, aliased

from unlearnd.contracts.errors import Conflict, QueueFull
from unlearnd.store.db import audit_log, webhooks
from unlearnd.store.db.database import clock, lock
from unlearnd.store.db.tables import LANES, OPEN, Job, Json, Lane, Model, Project, new_id, utc_now
from unlearnd.store.queue import batches
from unlearnd.store.queue.job_kinds import JobKind
from unlearnd.trainer_file import TrainerEntry

MOST_CRASHES = 3

_PURGE_PAUSE_SECONDS = 10
_MUST_FINISH = (Job.kind == JobKind.PURGE) & Job.artifact.is_not(None)
"""A purge that has committed. It has destroyed files, so it may end only in its certificate."""

Notify = Callable[[Lane], None]
"""Tells the workers that a lane has a job. It may get lost, so workers also poll the table."""


@dataclass(frozen=True)
class Claim:
    """The right to run one attempt of a job."""

    job_id: str
    attempt: int
    kind: str

    @property
    def artifact(self) -> str:
        """The attempt's own output key, so that a late attempt cannot touch a published one."""
        return f"jobs/{self.job_id}/{self.attempt}"

    @property
    def scratch_prefix(self) -> str:
        """Begins the name of a scratch folder that any process destroys after the attempt."""
        return f"{self.job_id}-{self.attempt}-"


def folder_of(job: Job) -> str:
    """Returns the key under which all of a job's attempts write."""
    return f"jobs/{job.id}"


def maker_of(artifact: str) -> str:
    """Returns the id of the job that wrote an artifact."""
    return artifact.split("/")[1]


def unpublished_attempts(job: Job, up_to: int | None = None) -> list[str]:
    """Returns the output keys of the job's attempts that were not published."""
    attempts = range(1, (up_to or job.attempts) + 1)
    return [a for n in attempts if (a := Claim(job.id, n, job.kind).artifact) != job.artifact]


def _change(session: Session, *conditions: ColumnElement[bool], **values: Any) -> Job | None:
    changed = update(Job).where(*conditions).values(values).returning(Job.seq)
    seq = session.scalar(changed, execution_options={"synchronize_session": False})
    return None if seq is None else session.get(Job, seq, populate_existing=True)


def _held(claim: Claim) -> ColumnElement[bool]:
    return (Job.id == claim.job_id) & (Job.attempts == claim.attempt) & (Job.status == "running")


def _must_finish(job: Job) -> bool:
    return job.kind == JobKind.PURGE and job.artifact is not None


def lock_queue(session: Session, model_id: str) -> None:
    """Locks a model's queue until the commit, so that its jobs become visible in `seq` order."""
    session.execute(select(Model.seq).filter_by(id=model_id).with_for_update(key_share=True))


def lock_open(session: Session, models: Sequence[Model]) -> None:
    """Locks these models' open jobs, so that none starts or is published until the commit."""
    theirs = Job.model_id.in_([model.id for model in models])
    query = select(Job.seq).where(theirs, Job.status.in_(OPEN)).order_by(Job.seq)
    session.execute(query.with_for_update(key_share=True)).all()


def enqueue(session: Session, project_id: str, kind: JobKind, **values: Any) -> Job:
    """Inserts a queued job, by default in its kind's lane."""
    values = {"id": new_id("job"), "lane": kind.lane, **values}
    job = Job(**values, project_id=project_id, kind=kind.value)
    session.add(job)
    session.flush()
    return job


def refuse_overflow(session: Session, project_id: str, most: int) -> None:
    """Raises `QueueFull` if over `most` jobs are queued. Call it just before the commit."""
    lock(session, f"queue {project_id}")
    queued = select(func.count(Job.seq)).filter_by(project_id=project_id, status="queued")
    if session.scalars(queued).one() > most:
        raise QueueFull(
            f"The project may have {most} queued jobs, and this request was not accepted. "
            "Send it again when some have run, or raise UNLEARND_MAX_QUEUED_JOBS."
        )


def runnable() -> ColumnElement[bool]:
    """Returns the SQL condition for a job that may start.

    It is queued, and no open job of its model is ahead of it, except parts of the same job and
    kind. Shards wait for nothing, since a running job waits for them.
    """
    ahead = aliased(Job)
    is_behind = exists().where(
        ahead.model_id == Job.model_id,
        ahead.status.in_(OPEN),
        ahead.seq < Job.seq,
        or_(
            Job.part_of.is_(None),
            ahead.part_of.is_distinct_from(Job.part_of),
            ahead.kind != Job.kind,
        ),
    )
    return (Job.status == "queued") & ((Job.kind == JobKind.SHARDS) | ~is_behind)


def claim_next(
    session: Session,
    lane: Lane,
    worker: str,
    lease_seconds: float,
    trainers: Mapping[str, TrainerEntry] | None = None,
) -> Claim | None:
    """Leases a runnable job to a worker: the oldest of the project whose turn it is.

    The requests that may share its run start with it, and end or go back to the queue with it.
    A job that needs a trainer is passed over unless that is among the worker's `trainers`.
    """
    with_trainer = (
        (Job.trainer == name)
        & Job.project_id.in_(select(Project.id).where(Project.name.in_(entry.projects)))
        for name, entry in (trainers or {}).items()
    )
    can_run = runnable() & or_(Job.trainer.is_(None), *with_trainer)
    for project_id in _projects_in_turn(session, lane):
        own = select(Job.seq).filter_by(lane=lane, project_id=project_id).where(can_run)
        oldest = own.order_by(Job.seq).limit(1).with_for_update(skip_locked=True)
        job = _change(
            session,
            Job.seq == oldest.correlate(None).scalar_subquery(),
            Job.status == "queued",
            status="running",
            attempts=Job.attempts + 1,
            worker=worker,
            lease_until=clock(session) + lease_seconds,
            started_at=func.coalesce(Job.started_at, utc_now()),
        )
        if job is not None:
            batches.gather(session, job)
            return Claim(job.id, job.attempts, job.kind)
    return None


def _projects_in_turn(session: Session, lane: Lane) -> Sequence[str]:
    """Returns the projects with queued jobs, by the workers that they hold, then by last start."""
    own = (Job.project_id == Project.id) & (Job.lane == lane)
    leads = Job.batch_id.is_(None) | (Job.batch_id == Job.id)
    workers = select(func.count(Job.seq)).where(own, Job.status == "running", leads)
    last_start = select(func.max(Job.started_at)).where(own)
    oldest = select(func.min(Job.seq)).where(own, Job.status == "queued").scalar_subquery()
    waiting = select(Project.id).where(oldest.is_not(None))
    order = workers.scalar_subquery(), last_start.scalar_subquery().nulls_first(), oldest
    return session.scalars(waiting.order_by(*order)).all()


def of(session: Session, claim: Claim) -> Job:
    """Returns the job that a claim is for."""
    return session.scalars(select(Job).filter_by(id=claim.job_id)).one()


def is_held(session: Session, claim: Claim, *, lock: bool = True) -> bool:
    """Tells whether a claim still holds its job. With `lock`, that lasts until the commit."""
    query = select(Job.seq).where(_held(claim))
    return session.scalar(query.with_for_update(key_share=True) if lock else query) is not None


def take_back_part(session: Session, claim: Claim) -> Job | None:
    """Cancels and returns a part that no worker has claimed, for its job to do the work itself."""
    last = select(func.max(Job.seq)).filter_by(part_of=claim.job_id, status="queued")
    if not is_held(session, claim):
        return None
    unclaimed = Job.seq == last.correlate(None).scalar_subquery(), Job.status == "queued"
    return _change(session, *unclaimed, status="cancelled", finished_at=utc_now())


def has_open_parts(session: Session, claim: Claim) -> bool:
    """Tells whether any part of a job is queued or running."""
    parts = select(Job.seq).where(Job.part_of == claim.job_id, Job.status.in_(OPEN))
    return session.scalar(parts.limit(1)) is not None


def cancel_parts(session: Session, claim: Claim) -> None:
    """Cancels a job's open parts."""
    parts = update(Job).where(Job.part_of == claim.job_id, Job.status.in_(OPEN))
    session.execute(
        parts.values(status="cancelled", finished_at=utc_now()),
        execution_options={"synchronize_session": False},
    )


def renew(session: Session, claim: Claim, lease_seconds: float, progress: Json) -> bool:
    """Extends the lease and stores progress. Returns False if the claim no longer holds the job."""
    lease_until = clock(session) + lease_seconds
    return _change(session, _held(claim), lease_until=lease_until, progress=progress) is not None


def note(session: Session, claim: Claim, **values: str | None) -> bool:
    """Stores a job's `trainer` or `log`. Returns False if the claim no longer holds the job."""
    return _change(session, _held(claim), **values) is not None


def succeed(session: Session, claim: Claim) -> Job | None:
    """Marks the job as succeeded and returns it, or returns None if the claim no longer holds it.

    This is the fence: write results in the same transaction, and only if it returns the job.
    """
    artifact = func.coalesce(Job.artifact, claim.artifact)  # a purge stores its own earlier
    ending = {"status": "succeeded", "finished_at": utc_now()}
    if job := _change(session, _held(claim), artifact=artifact, error=None, **ending):
        batches.follow(session, job, artifact=job.artifact, **ending)
    return job


def fail(session: Session, claim: Claim, error: str) -> None:
    """Marks the job as failed, if the claim still holds it. A committed purge is tried again."""
    storable = error.replace("\0", "").encode(errors="replace").decode()
    waiting = {
        "error": "The purge is committed, and is tried again until it ends. "
        f"It last met this: {storable}",
        "lease_until": clock(session) + _PURGE_PAUSE_SECONDS,  # its expiry requeues the job
        "progress": {"stage": "waiting to try again", "fraction": 0},
    }
    if _change(session, _held(claim), _MUST_FINISH, **waiting):
        return
    ending = {"status": "failed", "error": storable, "finished_at": utc_now()}
    if job := _change(session, _held(claim), **ending):
        batches.follow(session, job, **ending)
        failed = batches.members(session, job)
        webhooks.jobs_finished(session, failed)
        audit_log.record_all(session, audit_log.SERVICE, "job.failed", [(j, {}) for j in failed])


def hand_back(session: Session, claim: Claim) -> None:
    """Requeues the job without counting a crash, as when its worker is told to stop."""
    if job := _change(session, _held(claim), status="queued", progress=None, batch_id=None):
        batches.release(session, job)


def start_over(session: Session, found: Sequence[Job]) -> None:
    """Requeues running jobs whose data is changing. The fence rejects their current attempts."""
    for job in found:
        if job.status == "running" and job.batch_id in (None, job.id):
            hand_back(session, Claim(job.id, job.attempts, job.kind))


def crashed(session: Session, claim: Claim, cause: str, *conditions: ColumnElement[bool]) -> None:
    """Counts a crash and requeues the job, or fails it after `MOST_CRASHES`."""
    job = _change(session, _held(claim), *conditions, crashes=Job.crashes + 1)
    if job is None:
        return
    batches.follow(session, job, crashes=Job.crashes + 1)
    if job.crashes >= MOST_CRASHES and not _must_finish(job):
        batches.release(session, job, Job.crashes < MOST_CRASHES)  # they joined a later attempt
        fail(
            session,
            claim,
            f"The job died in {job.crashes} attempts; the last time, {cause}. "
            "See the worker's log and its free memory, then send the request again.",
        )
    else:
        hand_back(session, claim)


def _requeue(session: Session, abandoned: ColumnElement[bool], cause: str) -> None:
    running = select(Job.id, Job.attempts, Job.kind).where(Job.status == "running", abandoned)
    for row in session.execute(running.order_by(Job.seq)).all():
        crashed(session, Claim(*row), cause, abandoned)


def requeue_expired(session: Session) -> None:
    """Treats every running job whose lease has run out as crashed."""
    _requeue(session, Job.lease_until < clock(session), "its worker stopped answering")


def requeue_left_by(session: Session, worker: str) -> None:
    """Treats the jobs of a worker known to be dead as crashed, without waiting for their leases."""
    _requeue(session, Job.worker == worker, "its worker was killed")


def waiting_lanes(session: Session) -> list[Lane]:
    """Returns the lanes with a job that could start now."""
    first = select(Job.seq).where(runnable()).limit(1)
    return [lane for lane in LANES if session.scalar(first.where(Job.lane == lane)) is not None]


def stop(session: Session, job: Job) -> bool:
    """Marks a job and its parts as cancelled, and tells whether any was open."""
    if job.part_of is not None:
        raise Conflict(f"This job is a part of another. Cancel {job.part_of}.")
    if job.model_id is not None:
        lock_queue(session, job.model_id)
        _leave_batch(session, job)
    stopped = session.execute(
        update(Job)
        .where((Job.id == job.id) | (Job.part_of == job.id), Job.status.in_(OPEN), ~_MUST_FINISH)
        .values(status="cancelled", finished_at=utc_now())
        .returning(Job.id),
        execution_options={"synchronize_session": False},
    ).all()
    session.expire_all()
    if job.status in OPEN and _must_finish(job):
        raise Conflict("The purge has begun to destroy, and must finish.")
    return bool(stopped)


def _leave_batch(session: Session, job: Job) -> None:
    """Hands back the batch that the job runs in, and lets none start or end until the commit."""
    oldest = select(Job.id, Job.attempts, Job.kind).where(
        Job.model_id == job.model_id, Job.status.in_(OPEN)
    )
    # Only a model's oldest open job can lead.
    locked = oldest.order_by(Job.seq).limit(1).with_for_update(key_share=True)
    leader = session.execute(locked).first()
    batch_id = session.scalar(select(Job.batch_id).filter_by(id=job.id, status="running"))
    if leader is not None and leader.id == batch_id:
        hand_back(session, Claim(*leader))


def open_jobs(status: str | None) -> Select[Job]:
    """Selects the open jobs, or those of one status. A job whose parts have begun is `running`."""
    part = aliased(Job)
    has_begun = exists().where(part.part_of == Job.id, part.started_at.is_not(None))
    is_running = (Job.status == "running") | (has_begun & ~Job.deletion.has())
    query = select(Job).filter_by(part_of=None).where(Job.status.in_(OPEN))
    return query.where(is_running if status == "running" else ~is_running) if status else query
