"""Routes that request, preview and audit deletions, and list the methods."""

import inspect

from fastapi import APIRouter

from unlearnd.contracts import resources
from unlearnd.contracts.base import TASK_METRICS
from unlearnd.contracts.methods import ALGORITHMS
from unlearnd.contracts.requests import (
    AuditRequest,
    DeletionRetry,
    UnlearnPreviewRequest,
    UnlearnRequest,
)
from unlearnd.core.deletions import retrying
from unlearnd.core.deletions.admission import preview_deletion
from unlearnd.core.deletions.enqueue import NewDeletion, submit
from unlearnd.core.deletions.recipe_trial import trial_of_recipe
from unlearnd.core.models import recipe_checks
from unlearnd.store.db.tables import Model
from unlearnd_service.access import Access, Id
from unlearnd_service.http.paging import Paging
from unlearnd_service.views import resources as views

router = APIRouter(tags=["unlearn"])


@router.post("/unlearn", status_code=202)
def unlearn(access: Access, request: UnlearnRequest) -> resources.Job:
    """Queues a deletion request. Once it is accepted, it finishes or fails visibly."""
    return _submit(access, request)


@router.post("/audits", status_code=202)
def audit(access: Access, request: AuditRequest) -> resources.Job:
    """Queues an audit of a checkpoint that was unlearned elsewhere, with a deletion's checks."""
    return _submit(access, request)


@router.post("/models/{id}/check-recipe", status_code=202)
def check_recipe(access: Access, id: Id) -> resources.Job:
    """Queues a trial retraining, whose verdict says whether the recipe reproduces the model."""
    new = NewDeletion.admitted(access, trial_of_recipe(access, id))
    with access.write() as transaction:
        job = submit(transaction, new)
        recipe_checks.keep(transaction.get_ready(Model, id), job)
        return views.job(transaction.session, job)


@router.post("/jobs/{id}/retry", status_code=202)
def retry_deletion(access: Access, id: Id, request: DeletionRetry) -> resources.Job:
    """Queues a new deletion, with `auto`, of the rows of one that has ended."""
    with access.write() as transaction:
        return views.job(transaction.session, retrying.retry(transaction, id, request))


def _submit(access: Access, request: UnlearnRequest | AuditRequest) -> resources.Job:
    new = NewDeletion.admitted(access, request)
    with access.write() as transaction:
        return views.job(transaction.session, submit(transaction, new))


@router.post("/unlearn/preview")
def preview(access: Access, request: UnlearnPreviewRequest) -> resources.Preview:
    """Counts and estimates what POST /unlearn would do for the same body. Changes nothing."""
    return preview_deletion(access, request)


@router.get("/algorithms")
def list_algorithms(_: Access, paging: Paging) -> resources.Page[resources.AlgorithmInfo]:
    """Lists the unlearning methods, with their needs and parameters."""
    items = [
        resources.AlgorithmInfo(
            name=name,
            description=inspect.getdoc(method) or "",
            needs=list(method.needs),
            tasks=[task for task in TASK_METRICS if method.suits(task)],
            parameters=method.model_json_schema(),
        )
        for name, method in ALGORITHMS.items()
    ]
    return paging.of_list(items)
