"""Routes that read and cancel jobs, and return their results."""

from typing import Annotated

from fastapi import APIRouter, Query, Request, Response

from unlearnd.contracts import resources
from unlearnd.contracts.base import ResourceId
from unlearnd.contracts.errors import NotFound
from unlearnd.contracts.experiment_report import ExperimentReport
from unlearnd.contracts.proof import Certificate
from unlearnd.contracts.purge import PurgeReport
from unlearnd.contracts.report import Report
from unlearnd.core.deletions import cancelling
from unlearnd.core.ledger import staleness
from unlearnd.core.models import versions
from unlearnd.proof import canonical
from unlearnd.store.db import listing
from unlearnd.store.db.tables import Job
from unlearnd.store.queue.job_kinds import JobKind
from unlearnd_service.access import Access, Id, Wait
from unlearnd_service.http import downloads
from unlearnd_service.http.paging import Paging
from unlearnd_service.views import resources as views

router = APIRouter(tags=["jobs"])


@router.get("/jobs")
def list_jobs(
    access: Access,
    paging: Paging,
    model: Annotated[ResourceId | None, Query()] = None,
    status: resources.JobStatus | None = None,
    deletion: resources.DeletionState | None = None,
    kind: JobKind | None = None,
    request: Annotated[ResourceId | None, Query()] = None,
) -> resources.Page[resources.Job]:
    """Lists the project's jobs, newest first. The parts of a larger job are left out."""
    query = listing.jobs(deletion, model_id=model, status=status, kind=kind, request_id=request)
    with access.read() as transaction:
        return paging.page(transaction, Job, views.job, query)


@router.get("/jobs/{id}")
async def get_job(access: Access, id: Id, wait: Wait = 0) -> resources.Job:
    """Returns a job. With `wait`, it first waits for the job to end."""
    return await access.after_waiting(Job, id, wait, views.job_with_log)


@router.post("/jobs/{id}/cancel")
def cancel_job(access: Access, id: Id) -> resources.Job:
    """Stops a queued or running job, or withdraws a deletion request that failed."""
    with access.write() as transaction:
        job = transaction.get(Job, id)
        cancelling.cancel(transaction.session, job, access.caller.key_id)
        transaction.wake_workers()
        return views.job(transaction.session, job)


@router.get("/jobs/{id}/report", response_model=Report | ExperimentReport | PurgeReport)
def get_report(access: Access, id: Id) -> Response:
    """Returns the report of a deletion, an audit, an experiment or a purge."""
    with access.read() as transaction:
        job = transaction.get_succeeded(id)
        if job.report is None:
            raise NotFound(f"A job of the kind {job.kind} has no report.")
        headers = downloads.warning_headers(staleness.of_job(transaction.session, job)[1])
        # Sent as stored, without fields of later releases: the certificate hashes these bytes.
        return Response(
            canonical.encode(job.report), headers=headers, media_type="application/json"
        )


@router.get("/jobs/{id}/certificate")
def get_certificate(access: Access, id: Id) -> Certificate:
    """Returns the job's certificate, an in-toto statement in a DSSE envelope.

    `unlearnd verify` checks it offline.
    """
    with access.read() as transaction:
        job = transaction.get_succeeded(id)
        if job.certificate is not None:
            return Certificate.model_validate(job.certificate)
        if job.verdict is not None:
            raise NotFound(
                "The job finished before this service issued certificates. Send the request "
                "again: that changes no weights, and is certified."
            )
        raise NotFound("Only deletions, audits and purges that are no dry run have a certificate.")


@router.get("/jobs/{id}/checkpoint", response_class=Response, responses=downloads.DOCUMENTED)
def download_checkpoint(
    access: Access,
    request: Request,
    id: Id,
    format: resources.CheckpointFormat | None = None,
    force: bool = False,
) -> Response:
    """Downloads the job's checkpoint. A deletion whose verdict is `failed` needs `force`."""
    download = versions.download_result(access, id, format, force=force)
    return downloads.checkpoint(request, access.store.artifacts, download)
