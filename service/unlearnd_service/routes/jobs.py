from typing import Annotated

from fastapi import APIRouter, Query, Response
from fastapi.responses import JSONResponse
from sqlalchemy import select

from unlearnd.contracts import resources
from unlearnd.contracts.base import ResourceId
from unlearnd.contracts.errors import Conflict, NotFound
from unlearnd.contracts.experiment_report import ExperimentReport
from unlearnd.contracts.report import Report
from unlearnd.store import jobs
from unlearnd.store.tables import Job
from unlearnd_service import downloads, views
from unlearnd_service.access import Access, Id, Wait
from unlearnd_service.paging import Paging
from unlearnd_service.results import succeeded

router = APIRouter(tags=["jobs"])


@router.get("/jobs")
def list_jobs(
    access: Access,
    paging: Paging,
    model: Annotated[ResourceId | None, Query()] = None,
    status: resources.JobStatus | None = None,
) -> resources.Page[resources.Job]:
    filters = {"model_id": model, "status": status}
    query = select(Job).filter_by(part_of=None, **{k: v for k, v in filters.items() if v})
    with access.read() as transaction:
        return paging.page(transaction, Job, query, views.job)


@router.get("/jobs/{id}")
async def get_job(access: Access, id: Id, wait: Wait = 0) -> resources.Job:
    return await access.settled(Job, id, wait, views.job)


@router.post("/jobs/{id}/cancel")
def cancel_job(access: Access, id: Id) -> resources.Job:
    """Stops a queued or running job, or withdraws a deletion request that failed."""
    with access.write() as transaction:
        job = transaction.get(Job, id)
        jobs.cancel(transaction.session, job, access.caller.key_id)
        transaction.lanes_to_ring.update(jobs.waiting_lanes(transaction.session))
        return views.job(transaction.session, job)


@router.get("/jobs/{id}/report", response_model=Report | ExperimentReport)
def get_report(access: Access, id: Id) -> Response:
    with access.read() as transaction:
        job = succeeded(transaction, id)
        if job.report is None:
            raise NotFound(f"A job of the kind {job.kind} has no report.")
        return JSONResponse(job.report)  # as it was stored, whatever later releases add


@router.get("/jobs/{id}/checkpoint", response_class=Response, responses=downloads.DOCUMENTED)
def download_checkpoint(
    access: Access, id: Id, format: resources.CheckpointFormat = "safetensors", force: bool = False
) -> Response:
    with access.write() as transaction:
        job = succeeded(transaction, id)
        if job.checkpoint is None:
            raise NotFound(f"A job of the kind {job.kind} has no checkpoint.")
        if job.verdict == "failed" and job.deletion is not None and not force:
            raise Conflict(
                f"The verdict is `failed`, so this model should not be used. GET /jobs/{id}/report "
                "says why. To download it all the same, add ?force=true."
            )
        transaction.record("checkpoint.downloaded", job, verdict=job.verdict)
    return downloads.checkpoint(access.service.store.artifacts, job.checkpoint, format, job.id)
