import inspect

from fastapi import APIRouter, Response

from unlearnd.contracts import resources
from unlearnd.contracts.methods import ALGORITHMS
from unlearnd.contracts.requests import UnlearnRequest
from unlearnd.data.arrays import pack
from unlearnd.store import jobs
from unlearnd.store.tables import Deletion
from unlearnd_service import views
from unlearnd_service.access import Access
from unlearnd_service.admission import admit_deletion

router = APIRouter(tags=["unlearn"])


@router.post("/unlearn", status_code=202)
def unlearn(access: Access, request: UnlearnRequest, response: Response) -> resources.Job:
    """A deletion request. Once it is accepted, it finishes or fails visibly."""
    admitted = admit_deletion(access, request)
    with access.write() as transaction:
        jobs.lock_queue(transaction.session, request.model)
        job = transaction.enqueue(
            "unlearn",
            "compute",
            model_id=request.model,
            request=request.model_dump(mode="json"),
            selection=pack(admitted.selection.rows),
            reference=request.reference,
            deletion=Deletion(policy=request.policy) if request.promote else None,
        )
        transaction.record("unlearn.requested", job, model=request.model, trial=not request.promote)
        response.headers["Location"] = f"/jobs/{job.id}"
        return views.job(transaction.session, job)


@router.post("/unlearn/preview")
def preview(access: Access, request: UnlearnRequest) -> resources.Preview:
    """What the same body would remove. Changes nothing."""
    return admit_deletion(access, request).preview()


@router.get("/algorithms")
def list_algorithms(_: Access) -> resources.Page[resources.AlgorithmInfo]:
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
