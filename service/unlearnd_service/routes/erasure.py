"""Routes that purge forgotten rows, and delete files, datasets and models."""

from collections.abc import Callable
from typing import Annotated

from fastapi import APIRouter, Query, Response
from sqlalchemy.orm import Session

from unlearnd.contracts import resources
from unlearnd.contracts.base import ResourceId
from unlearnd.contracts.purge import PurgeRequest
from unlearnd.core.erasure import erasing
from unlearnd.core.erasure.purge import confirmation
from unlearnd.store import tombstones
from unlearnd.store.artifacts.errors import StoreRefused
from unlearnd.store.catalog import Thing
from unlearnd.store.db.tables import Dataset, File, Job, Model
from unlearnd.store.queue import jobs
from unlearnd.store.queue.job_kinds import JobKind
from unlearnd_service.access import Access, Id
from unlearnd_service.views import resources as views

router = APIRouter(tags=["erasure"])

WithFiles = Annotated[bool, Query(description="Also delete its uploads that nothing else uses.")]


@router.post("/models/{id}/purge", status_code=202)
def purge(
    access: Access,
    id: Id,
    response: Response,
    request: PurgeRequest | None = None,
    dry_run: bool = False,
    accept_inconclusive: bool = False,
    confirm: Annotated[ResourceId | None, Query()] = None,
) -> resources.Job:
    """Queues a job that destroys everything that still holds forgotten rows.

    The job's report lists what was destroyed. The options count in the body and in the query alike,
    so that a dry run never turns into a real one.
    """
    request = request or PurgeRequest()
    options = PurgeRequest(
        dry_run=request.dry_run or dry_run,
        accept_inconclusive=request.accept_inconclusive or accept_inconclusive,
        confirm=request.confirm or confirm,
    ).model_dump(exclude_none=True)
    with access.write() as transaction:
        model = transaction.get_ready(Model, id)
        if "confirm" in options:
            confirmation.require_dry_run(transaction.get(Job, options["confirm"]), model)
        jobs.lock_queue(transaction.session, model.id)
        job = transaction.enqueue(JobKind.PURGE, model_id=model.id, request=options)
        transaction.record("purge.requested", job, model=model.id, **options)
        response.headers["Location"] = f"/jobs/{job.id}"
        return views.job(transaction.session, job)


@router.delete("/files/{id}", status_code=204)
def delete_file(access: Access, id: Id) -> None:
    """Deletes an uploaded file. Answers 409 while a dataset, a model or an open job uses it."""
    _delete(access, File, id, erasing.delete_file)


@router.delete("/datasets/{id}", status_code=204)
def delete_dataset(access: Access, id: Id, files: WithFiles = False) -> None:
    """Deletes a dataset.

    Answers 409 while a model uses it. Without `files`, its uploads stay.
    """
    _delete(access, Dataset, id, erasing.delete_dataset, files)


@router.delete("/models/{id}", status_code=204)
def delete_model(access: Access, id: Id, files: WithFiles = False) -> None:
    """Deletes a model and its checkpoints.

    Answers 409 while it has an open job. Its jobs, reports and certificates stay.
    """
    _delete(access, Model, id, erasing.delete_model, files)


def _delete(
    access: Access,
    table: type[Thing],
    id: str,
    erase: Callable[[Session, Thing], None],
    files: bool = False,
) -> None:
    with access.write(destroys=True) as transaction:
        thing = transaction.get(table, id)
        tombstones.own(transaction.session, thing.id)
        erase(transaction.session, thing)
        transaction.record(f"{table.__name__.lower()}.deleted", thing)
        if files and isinstance(thing, Dataset | Model):
            for file in erasing.unused_uploads(transaction.session, thing):
                erasing.erase_file(transaction.session, file, "deleted")
                transaction.record("file.deleted", file)
    try:
        tombstones.destroy_due(access.service.store, id)
    except StoreRefused as refusal:
        raise StoreRefused(
            f"It is deleted, but not all of its files are destroyed. {refusal} The service keeps "
            "trying."
        ) from refusal
