"""Routes that add, read, update and download models."""

from fastapi import APIRouter, Request, Response

from unlearnd.contracts import resources
from unlearnd.contracts.requests import ModelRequest, ModelUpdate
from unlearnd.core.models import registration, versions
from unlearnd.store.db import listing
from unlearnd.store.db.tables import Model, Version
from unlearnd_service.access import Access, Id, Wait
from unlearnd_service.http import downloads
from unlearnd_service.http.blanks import refuse_blank
from unlearnd_service.http.paging import Paging
from unlearnd_service.views import resources as views

router = APIRouter(tags=["models"])


@router.post("/models", status_code=202)
def add_model(access: Access, request: ModelRequest) -> resources.Model:
    """Adds a model, and queues the job that loads its checkpoint or trains it by its recipe."""
    refuse_blank(name=request.name)
    with access.write() as transaction:
        model = registration.add(transaction, request, access.settings)
        return views.model(transaction.session, model)


@router.get("/models")
def list_models(access: Access, paging: Paging) -> resources.Page[resources.Model]:
    """Lists the project's models, newest first."""
    with access.read() as transaction:
        return paging.page(transaction, Model, views.model)


@router.get("/models/{id}")
async def get_model(access: Access, id: Id, wait: Wait = 0) -> resources.Model:
    """Returns a model. With `wait`, it first waits for it to be ready or rejected."""
    return await access.after_waiting(Model, id, wait, views.model)


@router.get("/models/{id}/versions")
def list_versions(access: Access, id: Id, paging: Paging) -> resources.Page[resources.Version]:
    """Lists all of the model's versions, newest first."""
    with access.read() as transaction:
        query = listing.rows(Version, model_id=transaction.get(Model, id).id)
        return paging.across_projects(transaction, Version, views.version, query)


@router.patch("/models/{id}")
def update_model(access: Access, id: Id, request: ModelUpdate) -> resources.Model:
    """Changes a model's name, training recipe, metric or threshold."""
    refuse_blank(name=request.name)
    with access.write() as transaction:
        model = registration.update(transaction, id, request, access.settings)
        return views.model(transaction.session, model)


@router.get("/models/{id}/checkpoint", response_class=Response, responses=downloads.DOCUMENTED)
def download_head(
    access: Access,
    request: Request,
    id: Id,
    format: resources.CheckpointFormat | None = None,
    force: bool = False,
) -> Response:
    """Downloads the checkpoint of the model's latest version.

    It takes the options of a job's download. No head has failed its checks, so none needs `force`.
    The default `format` is `safetensors`, or `zip` for an `opaque` model.
    """
    download = versions.download_head(access, id, format)
    return downloads.checkpoint(request, access.store.artifacts, download)
