"""Routes that add and list baselines."""

from fastapi import APIRouter

from unlearnd.contracts import resources
from unlearnd.contracts.requests import BaselinesRequest
from unlearnd.core.deletions.baselines import admit_baselines, submit_baselines
from unlearnd.core.models.baselines import baselines_of
from unlearnd.store.db.tables import Baseline, Model
from unlearnd_service.access import Access, Id
from unlearnd_service.http.paging import Paging
from unlearnd_service.views import resources as views

router = APIRouter(tags=["baselines"])


@router.post("/baselines", status_code=202)
def add_baselines(access: Access, request: BaselinesRequest) -> resources.Job:
    """Trains or registers models without a rule's rows, or trains a reference pool."""
    left_out = admit_baselines(access, request)
    with access.write() as transaction:
        return views.job(transaction.session, submit_baselines(transaction, request, left_out))


@router.get("/models/{id}/baselines")
def list_baselines(access: Access, id: Id, paging: Paging) -> resources.Page[resources.Baseline]:
    """Lists the model's baselines: those trained by its current recipe, and registered ones."""
    with access.read() as transaction:
        query = baselines_of(transaction.get(Model, id))
        return paging.page(transaction, Baseline, views.baseline, query)
