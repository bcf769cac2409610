from fastapi import APIRouter, Response

from unlearnd.contracts import resources
from unlearnd.contracts.requests import BaselinesRequest
from unlearnd.data.arrays import pack
from unlearnd.store import jobs
from unlearnd.store.baselines import baselines_of
from unlearnd.store.tables import Baseline, File, Model, new_id
from unlearnd_service import views
from unlearnd_service.access import Access, Id
from unlearnd_service.admission import admit_rule, require_recipe
from unlearnd_service.paging import Paging

router = APIRouter(tags=["baselines"])


@router.post("/baselines", status_code=202)
def add_baselines(access: Access, request: BaselinesRequest, response: Response) -> resources.Job:
    """Trains or registers models without the rule's rows, for later jobs to be judged against."""
    admitted = admit_rule(access, request)
    with access.write() as transaction:
        if request.checkpoint:
            transaction.get(File, request.checkpoint)
        else:
            require_recipe(admitted.model)
        jobs.lock_queue(transaction.session, request.model)
        job_id = new_id("job")
        for part in range(request.count or 1):
            transaction.enqueue(
                "baseline",
                "compute",
                model_id=request.model,
                part_of=job_id,
                request={"part": part, "checkpoint": request.checkpoint},
                selection=pack(admitted.selection.rows),
            )
        body = request.model_dump(mode="json")
        job = transaction.enqueue(
            "baselines", "compute", id=job_id, model_id=request.model, request=body
        )
        transaction.record("baselines.requested", job, model=request.model)
        response.headers["Location"] = f"/jobs/{job.id}"
        return views.job(transaction.session, job)


@router.get("/models/{id}/baselines")
def list_baselines(access: Access, id: Id, paging: Paging) -> resources.Page[resources.Baseline]:
    with access.read() as transaction:
        query = baselines_of(transaction.get(Model, id))
        return paging.page(transaction, Baseline, query, views.baseline)
