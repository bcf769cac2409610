"""Routes that add, read and update datasets."""

from fastapi import APIRouter

from unlearnd.contracts import resources
from unlearnd.contracts.datasets import Dataset as DatasetReply
from unlearnd.contracts.datasets import DatasetRequest
from unlearnd.contracts.people import DatasetUpdate
from unlearnd.contracts.samples import Sample, SampleRequest
from unlearnd.core.models import datasets, samples
from unlearnd.store.db.tables import Dataset
from unlearnd_service.access import Access, Id, Wait
from unlearnd_service.http.blanks import refuse_blank
from unlearnd_service.http.paging import Paging
from unlearnd_service.views import resources as views

router = APIRouter(tags=["datasets"])


@router.post("/datasets", status_code=202)
def add_dataset(access: Access, request: DatasetRequest) -> DatasetReply:
    """Adds a dataset from uploaded files, and queues the job that prepares it."""
    refuse_blank(name=request.name, population=request.population)
    with access.write() as transaction:
        dataset = datasets.add(transaction, request)
        return views.dataset(transaction.session, dataset)


@router.get("/datasets")
def list_datasets(access: Access, paging: Paging) -> resources.Page[DatasetReply]:
    """Lists the project's datasets, newest first."""
    with access.read() as transaction:
        return paging.page(transaction, Dataset, views.dataset)


@router.get("/datasets/{id}")
async def get_dataset(access: Access, id: Id, wait: Wait = 0) -> DatasetReply:
    """Returns a dataset. With `wait`, it first waits for it to be ready or rejected."""
    return await access.after_waiting(Dataset, id, wait, views.dataset)


@router.post("/datasets/{id}/sample")
def sample_rows(access: Access, id: Id, request: SampleRequest) -> Sample:
    """Returns a few training rows, on which a client computes a model's `owner_outputs`."""
    return samples.sample_of(access, id, request.input)


@router.patch("/datasets/{id}")
def update_dataset(access: Access, id: Id, request: DatasetUpdate) -> DatasetReply:
    """Changes a dataset's name, or its population and with that the requests that bind it."""
    refuse_blank(name=request.name, population=request.population)
    with access.write(exclusive=True) as transaction:
        return views.dataset(transaction.session, datasets.update(transaction, id, request))
