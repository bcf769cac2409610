"""Routes that add, read and update datasets."""

from fastapi import APIRouter, Response
from sqlalchemy import select

from unlearnd.contracts import datasets, resources
from unlearnd.contracts.datasets import DatasetRequest
from unlearnd.contracts.errors import InvalidInput
from unlearnd.contracts.people import DatasetUpdate
from unlearnd.core.identity import populations
from unlearnd.core.ledger import exclusions
from unlearnd.store.db.tables import Dataset, File, new_id
from unlearnd.store.queue.job_kinds import JobKind
from unlearnd_service.access import Access, Id, Wait
from unlearnd_service.http.paging import Paging
from unlearnd_service.views import resources as views
from unlearnd_service.views.names import refuse_blank

router = APIRouter(tags=["datasets"])


@router.post("/datasets", status_code=202)
def add_dataset(access: Access, request: DatasetRequest, response: Response) -> datasets.Dataset:
    """Adds a dataset from uploaded files, and queues the job that prepares it."""
    refuse_blank(name=request.name, population=request.population)
    with access.write() as transaction:
        followed = transaction.get_ready(Dataset, request.follows) if request.follows else None
        dataset = Dataset(
            id=new_id("dataset"),
            name=request.name,
            file_id=transaction.get(File, request.file).id,
            test_file_id=request.test_file and transaction.get(File, request.test_file).id,
            holdout=request.holdout is not None,
            follows=request.follows,
            population=request.population,
            root=followed.link_root if followed else None,
            job=transaction.enqueue(JobKind.DATASET, request=request.model_dump(mode="json")),
        )
        transaction.add(dataset, "dataset.added", follows=request.follows)
        response.headers["Location"] = f"/datasets/{dataset.id}"
        return views.dataset(transaction.session, dataset)


@router.get("/datasets")
def list_datasets(access: Access, paging: Paging) -> resources.Page[datasets.Dataset]:
    """Lists the project's datasets, newest first."""
    with access.read() as transaction:
        return paging.page(transaction, Dataset, select(Dataset), views.dataset)


@router.get("/datasets/{id}")
async def get_dataset(access: Access, id: Id, wait: Wait = 0) -> datasets.Dataset:
    """Returns a dataset. With `wait`, it first waits for it to be ready or rejected."""
    return await access.settled(Dataset, id, wait, views.dataset)


@router.patch("/datasets/{id}")
def update_dataset(access: Access, id: Id, request: DatasetUpdate) -> datasets.Dataset:
    """Changes a dataset's name, or its population and with that the requests that bind it."""
    refuse_blank(name=request.name, population=request.population)
    with access.write(destroys=True) as transaction:
        session = transaction.session
        dataset = (transaction.get_ready if request.population else transaction.get)(Dataset, id)
        dataset.name = request.name or dataset.name
        if request.population:
            if dataset.population is None:
                raise InvalidInput(
                    "This dataset names no subjects, so it has no population. Add it again with "
                    "`subject`.",
                    code="no_subjects",
                )
            populations.assign(session, dataset, request.population)
            dataset.warnings = exclusions.dataset_warnings(session, dataset)
        transaction.record("dataset.updated", dataset, fields=sorted(request.model_fields_set))
        return views.dataset(session, dataset)
