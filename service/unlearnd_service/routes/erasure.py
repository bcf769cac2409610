"""Routes that purge forgotten rows, and delete files, datasets and models."""

from typing import Annotated

from fastapi import APIRouter, Query

from unlearnd.contracts import resources
from unlearnd.contracts.base import ResourceId
from unlearnd.contracts.purge import PurgeRequest
from unlearnd.core.erasure import erasing
from unlearnd.core.erasure.purge import lifecycle
from unlearnd.store.db.tables import Dataset, File, Model
from unlearnd_service.access import Access, Id
from unlearnd_service.views import resources as views

router = APIRouter(tags=["erasure"])

WithFiles = Annotated[bool, Query(description="Also delete its uploads that nothing else uses.")]


@router.post("/models/{id}/purge", status_code=202)
def purge(
    access: Access,
    id: Id,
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
    )
    with access.write() as transaction:
        return views.job(transaction.session, lifecycle.submit(transaction, id, options))


@router.delete("/files/{id}", status_code=204)
def delete_file(access: Access, id: Id) -> None:
    """Deletes an uploaded file. Answers 409 while a dataset, a model or an open job uses it."""
    erasing.delete(access, File, id)


@router.delete("/datasets/{id}", status_code=204)
def delete_dataset(access: Access, id: Id, files: WithFiles = False) -> None:
    """Deletes a dataset.

    Answers 409 while a model uses it. Without `files`, its uploads stay.
    """
    erasing.delete(access, Dataset, id, with_files=files)


@router.delete("/models/{id}", status_code=204)
def delete_model(access: Access, id: Id, files: WithFiles = False) -> None:
    """Deletes a model and its checkpoints.

    Answers 409 while it has an open job. Its jobs, reports and certificates stay.
    """
    erasing.delete(access, Model, id, with_files=files)
