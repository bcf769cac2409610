"""Finds a finished job, for the routes that return its results."""

from unlearnd.contracts.errors import Conflict
from unlearnd.store.db.tables import Job
from unlearnd.store.queue import jobs
from unlearnd_service.access import Transaction


def succeeded(transaction: Transaction, id: str) -> Job:
    """Returns the caller's job, or raises `Conflict` unless it has succeeded."""
    job = transaction.get(Job, id)
    if job.status in jobs.OPEN:
        raise Conflict(
            f"The job is {job.status}. Wait with GET /jobs/{id}?wait=60.", code="job_open"
        )
    if job.status != "succeeded":
        raise Conflict(
            f"The job has no result: its status is {job.status}. {job.error or ''}".strip(),
            code="no_result",
        )
    return job
