"""Cancels jobs, and decides what that means for the rows of a deletion."""

from sqlalchemy import select
from sqlalchemy.orm import Session

from unlearnd.contracts.errors import Conflict, NotFound
from unlearnd.store import catalog
from unlearnd.store.db import audit_log, webhooks
from unlearnd.store.db.tables import Deletion, Job
from unlearnd.store.queue import jobs


def cancel(session: Session, job: Job, actor: str) -> None:
    """Stops an open job and its parts, or withdraws a request that failed.

    The change of status is the signal: the worker's next renewal fails, and it kills its child.
    The rest of its batch goes back to the queue, to run without its rows.
    """
    stopped = jobs.stop(session, job)
    # Locked, or a later job could apply it between this read and the update.
    deletion = session.get(Deletion, job.id, with_for_update=True)
    if deletion is not None and deletion.state == "pending":
        _refuse_if_carried(session, job)
        deletion.state = "withdrawn"
    elif not stopped:
        if job.status == "cancelled" or (deletion and deletion.state == "withdrawn"):
            return
        raise Conflict("The job has finished and its result stands, so it cannot be cancelled.")
    if stopped:
        webhooks.jobs_finished(session, [job])
    audit_log.record(session, actor, "job.cancelled", job)


def stop_for_operator(session: Session, job_id: str, actor: str) -> Job:
    """Stops an open job of any project.

    Only its own project may withdraw a deletion, so that fails instead, and its rows stay pending.
    """
    if (job := session.scalar(select(Job).filter_by(id=job_id))) is None:
        raise NotFound(f"There is no job with the id {job_id}. See GET /queue.")
    catalog.hold(session, job.project_id)
    if not jobs.stop(session, job):
        raise Conflict("The job has ended already.")
    if job.deletion is None:
        job.error = "The service's operator cancelled this job."
    else:
        job.status = "failed"
        job.error = (
            "The service's operator stopped this job. Its rows stay pending, and the model's next "
            "request takes them along."
        )
    webhooks.jobs_finished(session, [job])
    audit_log.record(session, actor, f"job.{job.status}", job, by="operator")
    return job


def _refuse_if_carried(session: Session, job: Job) -> None:
    later = select(Job.id).where(
        Job.model_id == job.model_id, Job.status == "running", Job.seq > job.seq, Job.deletion.has()
    )
    if job.status != "cancelled" and (taken_by := session.scalar(later.order_by(Job.seq))):
        raise Conflict(
            f"The job {taken_by} is removing these rows now. Cancel that one first, and any that "
            "share its run."
        )
