"""Routes that read and cancel jobs, and return their results."""

from typing import Annotated

from fastapi import APIRouter, Query, Response
from sqlalchemy import select

from unlearnd.contracts import resources
from unlearnd.contracts.base import ResourceId
from unlearnd.contracts.errors import Conflict, Gone, NotFound
from unlearnd.contracts.experiment_report import ExperimentReport
from unlearnd.contracts.proof import Certificate
from unlearnd.contracts.purge import PurgeReport
from unlearnd.contracts.report import Report
from unlearnd.core.ledger import staleness
from unlearnd.proof import canonical
from unlearnd.store.db.tables import Job, Model, Version
from unlearnd.store.queue import jobs
from unlearnd.store.queue.job_kinds import JobKind
from unlearnd_service.access import Access, Id, Transaction, Wait
from unlearnd_service.http import downloads
from unlearnd_service.http.paging import Paging
from unlearnd_service.results import succeeded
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
    filters = {"model_id": model, "status": status, "kind": kind, "request_id": request}
    query = select(Job).filter_by(part_of=None, **{k: v for k, v in filters.items() if v})
    if deletion:
        query = query.where(Job.deletion.has(state=deletion))
    with access.read() as transaction:
        return paging.page(transaction, Job, query, views.job)


@router.get("/jobs/{id}")
async def get_job(access: Access, id: Id, wait: Wait = 0) -> resources.Job:
    """Returns a job. With `wait`, it first waits for the job to end."""
    return await access.settled(Job, id, wait, views.job)


@router.post("/jobs/{id}/cancel")
def cancel_job(access: Access, id: Id) -> resources.Job:
    """Stops a queued or running job, or withdraws a deletion request that failed."""
    with access.write() as transaction:
        job = transaction.get(Job, id)
        jobs.cancel(transaction.session, job, access.caller.key_id)
        transaction.lanes_to_notify.update(jobs.waiting_lanes(transaction.session), ["prepare"])
        return views.job(transaction.session, job)


@router.get("/jobs/{id}/report", response_model=Report | ExperimentReport | PurgeReport)
def get_report(access: Access, id: Id) -> Response:
    """Returns the report of a deletion, an audit, an experiment or a purge."""
    with access.read() as transaction:
        job = succeeded(transaction, id)
        if job.report is None:
            raise NotFound(f"A job of the kind {job.kind} has no report.")
        headers = staleness.as_headers(staleness.of_job(transaction.session, job)[1])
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
        job = succeeded(transaction, id)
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
    access: Access, id: Id, format: resources.CheckpointFormat = "safetensors", force: bool = False
) -> Response:
    """Downloads the job's checkpoint. A deletion whose verdict is `failed` needs `force`."""
    with access.write() as transaction:
        job = succeeded(transaction, id)
        if job.checkpoint is None:
            raise NotFound(f"A job of the kind {job.kind} has no checkpoint.")
        _refuse_if_destroyed(transaction, job)
        model = transaction.get(Model, str(job.model_id))
        downloads.check_format(model, format)
        if job.verdict == "failed" and job.deletion is not None and not force:
            raise Conflict(
                f"The verdict is `failed`, so this model should not be used. GET /jobs/{id}/report "
                "says why. To download it all the same, add ?force=true.",
                code="verdict_failed",
                fields=["force"],
            )
        transaction.record("checkpoint.downloaded", job, verdict=job.verdict, format=format)
        numbers = select(Version.number).filter_by(model_id=model.id, artifact=job.checkpoint)
        version = transaction.session.scalar(numbers.order_by(Version.number).limit(1))
    with access.read() as transaction:
        warnings = staleness.of_download(transaction.session, job, transaction.get(Model, model.id))
    artifacts = access.service.store.artifacts
    return downloads.checkpoint(artifacts, job.checkpoint, format, job.id, version, warnings)


def _refuse_if_destroyed(transaction: Transaction, job: Job) -> None:
    spared = select(Version.seq).filter_by(
        model_id=job.model_id, artifact=job.checkpoint, erased=None
    )
    if job.erased == "deleted":
        raise Gone(
            "The checkpoint was deleted with its model. The report and certificate stay.",
            code="checkpoint_deleted",
        )
    if job.erased and transaction.session.scalar(spared) is None:
        raise Gone(
            "A purge has destroyed this checkpoint. The model's head is at "
            f"GET /models/{job.model_id}/checkpoint.",
            code="checkpoint_purged",
        )
