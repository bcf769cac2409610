"""Routes with which the operator sees and cancels the open jobs of every project."""

from typing import Literal

from fastapi import APIRouter
from sqlalchemy import select
from sqlalchemy.orm import Session

from unlearnd.contracts.errors import Conflict, NotFound
from unlearnd.contracts.resources import Page, QueuedJob
from unlearnd.store import catalog
from unlearnd.store.db.tables import Job, Project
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
    query = select(Job).filter_by(part_of=None).where(Job.status.in_(jobs.OPEN))
    if status:
        query = query.where(jobs.is_at_work() if status == "running" else ~jobs.is_at_work())
    with access.read() as transaction:
        return paging.across_projects(transaction, Job, query, _view)


@router.post("/queue/{id}/cancel")
def stop_job(access: Access, id: Id) -> QueuedJob:
    """Stops an open job of any project. Needs an admin key of the default project.

    A deletion is not withdrawn: it fails, and its rows stay pending.
    """
    access.caller.require_operator()
    with access.service.store.database.write() as session:
        if (job := session.scalar(select(Job).filter_by(id=id))) is None:
            raise NotFound(f"There is no job with the id {id}. See GET /queue.")
        catalog.hold(session, job.project_id, alone=False)
        if not jobs.stop_for_operator(session, job, access.caller.key_id):
            raise Conflict("The job has ended already.")
        stopped, lanes = _view(session, job), {"prepare", *jobs.waiting_lanes(session)}
    for lane in lanes:
        access.service.notify(lane)
    return stopped


def _view(session: Session, row: Job) -> QueuedJob:
    status, progress, started_at = views.standing(session, row)
    return QueuedJob(
        id=row.id,
        project=row.project_id,
        project_name=session.scalars(select(Project.name).filter_by(id=row.project_id)).one(),
        kind=row.kind,
        status=status,
        progress=progress,
        created_at=row.created_at,
        started_at=started_at,
    )
