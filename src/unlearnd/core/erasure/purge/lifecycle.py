"""Takes a purge through its steps in the database: it is queued, committed and certified."""

from collections import Counter

from sqlalchemy import select, update
from sqlalchemy.orm import Session

from unlearnd.contracts.errors import Conflict
from unlearnd.contracts.purge import PurgeReport, PurgeRequest, Reason
from unlearnd.core.access import Transaction
from unlearnd.core.erasure import erasing, strays
from unlearnd.core.erasure.purge import confirmation
from unlearnd.core.erasure.purge.categories import CleanedInput
from unlearnd.core.erasure.purge.commit import Rewritten, commit
from unlearnd.core.erasure.purge.contents import Contents
from unlearnd.core.erasure.purge.plan import BLOCKED, PurgePlan, make_plan
from unlearnd.proof import canonical
from unlearnd.proof.statement import Statement
from unlearnd.store import catalog, tombstones
from unlearnd.store.artifacts.base import Artifacts
from unlearnd.store.db import audit_log
from unlearnd.store.db.tables import Deletion, Job, Json, Model, SubjectRequest
from unlearnd.store.queue import jobs
from unlearnd.store.queue.job_kinds import JobKind

_AT_ONCE = 10_000  # a statement takes some 32,000 parameters
_UNKNOWN = (
    "It holds something that the database does not know ({count}, which `unlearnd check-store` "
    "lists). {why}"
)


def submit(transaction: Transaction, model_id: str, request: PurgeRequest) -> Job:
    """Queues a purge of the rows that a model has forgotten."""
    model = transaction.get_ready(Model, model_id)
    if request.confirm:
        confirmation.require_dry_run(transaction.get(Job, request.confirm), model)
    options = request.model_dump(exclude_none=True)
    jobs.lock_queue(transaction.session, model.id)
    job = transaction.enqueue(JobKind.PURGE, model_id=model.id, request=options)
    transaction.record("purge.requested", job, model=model.id, **options)
    return job


def report_of(job: Job, plan: PurgePlan, found: list[strays.Stray], dry_run: bool) -> PurgeReport:
    """Describes a plan, with the strays that were found in the store."""
    report = plan.report(job, dry_run)
    report.destroyed.unknown_files = [stray.key for stray in found if not stray.spared]
    spared = Counter(s.spared for s in found if s.spared not in (None, strays.SIGNING_KEY))
    report.kept = report.kept + [
        Reason(id="store", reason=_UNKNOWN.format(count=count, why=why))
        for why, count in spared.items()
    ]
    return report


def refuse_unless_allowed(
    session: Session, job: Job, plan: PurgePlan, found: list[strays.Stray]
) -> None:
    """Raises `Conflict` if the purge is blocked, or would destroy more than was confirmed."""
    if plan.blockers:
        listed = " ".join(f"{blocker.id}: {blocker.reason}" for blocker in plan.blockers)
        raise Conflict(f"{BLOCKED} {listed}")
    confirmation.check(session, job, report_of(job, plan, found, dry_run=False))


def locked_plan(
    session: Session, job: Job, contents: Contents, found: list[strays.Stray]
) -> PurgePlan:
    """Plans a purge under the locks that keep the plan true until the transaction ends."""
    catalog.hold(session, job.project_id, alone=True)
    jobs.lock_open(session, erasing.models_in(session, job.project_id))
    session.expire_all()
    plan = make_plan(session, job, contents)
    refuse_unless_allowed(session, job, plan, found)
    return plan


def carry_out(
    session: Session,
    artifacts: Artifacts,
    job: Job,
    plan: PurgePlan,
    rewritten: dict[str, Rewritten],
    inputs: dict[str, CleanedInput],
    found: list[strays.Stray],
) -> PurgeReport:
    """Applies a locked plan to the database, and returns the report of what it has given up."""
    tombstones.own(session, job.id)
    report = report_of(job, plan, found, dry_run=False)
    report.destroyed.unknown_files = strays.discard(session, report.destroyed.unknown_files)
    for dataset in report.destroyed.datasets:
        dataset.sha256_after = rewritten[dataset.id].dataset.sha256
    jobs.start_over(session, [other for other in plan.jobs if other is not job])
    commit(session, artifacts, plan, rewritten, inputs)
    return report


def note_committed(session: Session, job: Job, artifact: str, report: PurgeReport) -> None:
    """Marks a purge as past the point of return: from now on it is tried until it is certified."""
    job.artifact = artifact
    job.report = report.model_dump(mode="json")
    counts = {name: len(things) for name, things in report.destroyed}
    audit_log.record(
        session, audit_log.SERVICE, "purge.committed", job, model=job.model_id, **counts
    )


def publish(
    session: Session, job: Job, kept: list[Reason], output: Json | None, checkpoints: dict[str, str]
) -> Statement:
    """Marks the requests as purged, and returns the statement that the certificate signs.

    `kept` is what the purge could not reach. `output` and `checkpoints` describe the model's head.
    """
    report = PurgeReport.model_validate(job.report)
    report.kept += kept
    job.report = report.model_dump(mode="json")
    predicate = {
        "requests": [
            each
            for at in range(0, len(report.requests), _AT_ONCE)
            for each in _mark_purged(session, report.requests[at : at + _AT_ONCE], job)
        ],
        "skipped_requests": [skipped.id for skipped in report.skipped],
        "accept_inconclusive": job.request["accept_inconclusive"],
        "destroyed": report.destroyed.model_dump(),
        "kept": [kept.id for kept in report.kept],
        "output": output,
    }
    return Statement("purge", checkpoints or {"report": canonical.digest(job.report)}, predicate)


def _mark_purged(session: Session, ids: list[str], purge: Job) -> list[Json]:
    """Marks people's requests and deletions as purged, and returns what is signed of each."""
    asked = SubjectRequest.id.in_(ids)
    signed = {
        id: {"job": id, "reference": reference, "forget_digest": None}
        for id, reference in session.execute(
            select(SubjectRequest.id, SubjectRequest.reference).where(asked)
        )
    }
    sent = select(Job.id, Job.reference, Job.matches).where(Job.id.in_(set(ids) - signed.keys()))
    for id, reference, matches in session.execute(sent):
        assert matches is not None
        signed[id] = {"job": id, "reference": reference, "forget_digest": matches["digest"]}
    as_is = {"synchronize_session": False}
    if purge.model_id is None:
        marked = update(SubjectRequest).where(asked).values(purged_by=purge.id)
        session.execute(marked, execution_options=as_is)
    own = Job.id.in_(ids) if purge.model_id else Job.request_id.in_(ids)
    unmarked = Deletion.job_id.in_(select(Job.id).where(own)) & Deletion.purged_by.is_(None)
    marked = update(Deletion).where(unmarked).values(purged_by=purge.id)
    session.execute(marked, execution_options=as_is)
    return [signed[id] for id in ids]
