"""Routes that add and list baselines."""

from fastapi import APIRouter, Response

from unlearnd.contracts import resources
from unlearnd.contracts.requests import BaselinesRequest
from unlearnd.core.deletions.admission import admit_baselines
from unlearnd.core.deletions.intake import without_rule
from unlearnd.core.models.baselines import baselines_of
from unlearnd.data.arrays import pack
from unlearnd.store.db.tables import Baseline, Model, new_id
from unlearnd.store.queue import jobs
from unlearnd.store.queue.job_kinds import JobKind
from unlearnd_service.access import Access, Id
from unlearnd_service.http.paging import Paging
from unlearnd_service.views import resources as views

router = APIRouter(tags=["baselines"])


@router.post("/baselines", status_code=202)
def add_baselines(access: Access, request: BaselinesRequest, response: Response) -> resources.Job:
    """Trains or registers models without a rule's rows, or trains a reference pool."""
    left_out = admit_baselines(access, request)
    pool_size = request.count if request.forget is None else None
    with access.write() as transaction:
        jobs.lock_queue(transaction.session, request.model)
        job_id = new_id("job")
        for part, rows in enumerate(left_out):
            transaction.enqueue(
                JobKind.BASELINE,
                model_id=request.model,
                part_of=job_id,
                request={"part": part, "checkpoint": request.checkpoint, "pool_size": pool_size},
                selection=pack(rows),
            )
        body = without_rule(request.model_dump(mode="json"))
        job = transaction.enqueue(
            JobKind.BASELINES, id=job_id, model_id=request.model, request=body
        )
        transaction.record("baselines.requested", job, model=request.model)
        response.headers["Location"] = f"/jobs/{job.id}"
        return views.job(transaction.session, job)


@router.get("/models/{id}/baselines")
def list_baselines(access: Access, id: Id, paging: Paging) -> resources.Page[resources.Baseline]:
    """Lists the model's baselines: those trained by its current recipe, and registered ones."""
    with access.read() as transaction:
        query = baselines_of(transaction.get(Model, id))
        return paging.page(transaction, Baseline, query, views.baseline)
