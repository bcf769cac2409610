"""Routes that request, preview and audit deletions, and list the methods."""

import inspect

from fastapi import APIRouter, Response

from unlearnd.contracts import resources
from unlearnd.contracts.methods import ALGORITHMS
from unlearnd.contracts.requests import AuditRequest, DeletionRequest, UnlearnRequest
from unlearnd.core.deletions.admission import (
    Admitted,
    admit_audit,
    admit_deletion,
    preview_deletion,
)
from unlearnd.core.deletions.intake import Intake, without_rule
from unlearnd.core.models.recipes import trial_of_recipe
from unlearnd.data.arrays import pack
from unlearnd.store.db.tables import Deletion
from unlearnd.store.queue import batches, jobs
from unlearnd.store.queue.job_kinds import JobKind
from unlearnd_service.access import Access, Id
from unlearnd_service.views import resources as views

router = APIRouter(tags=["unlearn"])


@router.post("/unlearn", status_code=202)
def unlearn(access: Access, request: UnlearnRequest, response: Response) -> resources.Job:
    """Queues a deletion request. Once it is accepted, it finishes or fails visibly."""
    return _enqueue(access, JobKind.UNLEARN, request, admit_deletion(access, request), response)


@router.post("/audits", status_code=202)
def audit(access: Access, request: AuditRequest, response: Response) -> resources.Job:
    """Queues an audit of a checkpoint that was unlearned elsewhere, with a deletion's checks."""
    return _enqueue(access, JobKind.AUDIT, request, admit_audit(access, request), response)


@router.post("/models/{id}/check-recipe", status_code=202)
def check_recipe(access: Access, id: Id, response: Response) -> resources.Job:
    """Queues a trial retraining, whose verdict says whether the recipe reproduces the model."""
    request = trial_of_recipe(access, id)
    return _enqueue(access, JobKind.UNLEARN, request, admit_deletion(access, request), response)


def _enqueue(
    access: Access, kind: JobKind, request: DeletionRequest, admitted: Admitted, response: Response
) -> resources.Job:
    digester, reference = admitted.digester, request.reference
    intake = Intake.of(
        digester,
        admitted.dataset,
        request.forget,
        admitted.selection,
        by_position=admitted.model.dataset.numbering is not None,
        purged_rows=admitted.purged_rows,
    )
    deletion = Deletion(
        policy=request.policy,
        marks=intake.digests,
        people=intake.people,
        training_rows=admitted.training_rows,
    )
    with access.write() as transaction:
        jobs.lock_queue(transaction.session, request.model)
        job = transaction.enqueue(
            kind,
            model_id=request.model,
            request=without_rule(request.model_dump(mode="json")),
            selection=pack(admitted.selection.rows),
            matches=intake.matches,
            reference=reference,
            batch_key=batches.key_of(request) if isinstance(request, UnlearnRequest) else None,
            deletion=deletion if request.promote else None,
        )
        transaction.record(
            f"{kind}.requested",
            job,
            model=request.model,
            trial=not request.promote,
            forget_digest=intake.matches["digest"],
            reference_digest=reference and digester.text("reference", reference),
        )
        response.headers["Location"] = f"/jobs/{job.id}"
        return views.job(transaction.session, job)


@router.post("/unlearn/preview")
def preview(access: Access, request: UnlearnRequest) -> resources.Preview:
    """Counts and estimates what POST /unlearn would do for the same body. Changes nothing."""
    return preview_deletion(access, request)


@router.get("/algorithms")
def list_algorithms(_: Access) -> resources.Page[resources.AlgorithmInfo]:
    """Lists the unlearning methods, with their needs and parameters."""
    items = [
        resources.AlgorithmInfo(
            name=name,
            description=inspect.getdoc(method) or "",
            needs=list(method.needs),
            parameters=method.model_json_schema(),
        )
        for name, method in ALGORITHMS.items()
    ]
    return resources.Page(items=items, next_cursor=None)
