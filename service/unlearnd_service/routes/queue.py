"""Routes with which the operator sees and cancels the open jobs of every project."""

from typing import Literal

from fastapi import APIRouter

from unlearnd.contracts.resources import Page, QueuedJob
from unlearnd.core.deletions import cancelling
from unlearnd.store.db.tables import Job
from unlearnd.store.queue import jobs
from unlearnd_service.access import Access, Id
from unlearnd_service.http.paging import Paging
from unlearnd_service.views import resources as views

router = APIRouter(tags=["jobs"])


@router.get("/queue")
def list_queue(
    access: Access, paging: Paging, status: Literal["queued", "running"] | None = None
) -> Page[QueuedJob]:
    """Lists all projects' open jobs, newest first. Needs an admin key of the default project."""
    access.caller.require_operator()
    query = jobs.open_jobs(status)
    with access.read() as transaction:
        return paging.across_projects(transaction, Job, views.queued_job, query)


@router.post("/queue/{id}/cancel")
def stop_job(access: Access, id: Id) -> QueuedJob:
    """Stops an open job of any project. Needs an admin key of the default project.

    A deletion is not withdrawn: it fails, and its rows stay pending.
    """
    access.caller.require_operator()
    with access.write() as transaction:
        job = cancelling.stop_for_operator(transaction.session, id, access.caller.key_id)
        transaction.wake_workers()
        return views.queued_job(transaction.session, job)
