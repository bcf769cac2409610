"""Routes that add, read, update and download models."""

from datetime import timedelta

from fastapi import APIRouter, Response
from sqlalchemy import select

from unlearnd.contracts import resources
from unlearnd.contracts.errors import Gone, InvalidInput
from unlearnd.contracts.recipe import OWN_WEIGHTS_AS_START, Recipe
from unlearnd.contracts.requests import ModelRequest, ModelUpdate
from unlearnd.core.ledger import staleness
from unlearnd.core.ledger.lineage import head_of
from unlearnd.core.models.anatomy import record_size
from unlearnd.core.models.recipes import checked_metric, checked_threshold, fitted_to
from unlearnd.core.requests.replacement import refuse_if_retired
from unlearnd.store.db.tables import Dataset, File, Model, Version, new_id, utc_now
from unlearnd.store.queue.job_kinds import JobKind
from unlearnd_service.access import Access, Id, Transaction, Wait
from unlearnd_service.http import downloads
from unlearnd_service.http.paging import Paging
from unlearnd_service.views import resources as views
from unlearnd_service.views.names import refuse_blank

router = APIRouter(tags=["models"])

_CLOCK_SKEW = timedelta(seconds=5)


@router.post("/models", status_code=202)
def add_model(access: Access, request: ModelRequest, response: Response) -> resources.Model:
    """Adds a model, and queues the job that loads its checkpoint or trains it by its recipe."""
    refuse_blank(name=request.name)
    with access.write() as transaction:
        dataset = transaction.get_ready(Dataset, request.dataset)
        if request.checkpoint and dataset.holdout:
            raise InvalidInput(
                "The service chose this dataset's held-out rows, and your checkpoint may have "
                "been trained on them. Add the dataset again without `holdout`.",
                code="holdout_checkpoint",
            )
        _check_replacement(transaction, request, dataset)
        attests = request.attest is not None and request.checkpoint is not None
        body, model_id = request.model_dump(mode="json"), new_id("model")
        model = Model(
            id=model_id,
            name=request.name,
            dataset_id=dataset.id,
            checkpoint_id=request.checkpoint and transaction.get(File, request.checkpoint).id,
            architecture=body["architecture"],
            input=body["input"],
            metric=checked_metric(request.metric, dataset),
            threshold=checked_threshold(request.threshold, dataset),
            replaces=request.replaces,
            attest=min(request.attest, utc_now()) if request.attest and attests else None,
            attested_by=access.caller.key_id if attests else None,
            job=transaction.enqueue(
                JobKind.MODEL,
                lane="prepare" if request.checkpoint else JobKind.MODEL.lane,
                model_id=model_id,
                request=body,
            ),
        )
        _set_recipe(transaction, model, request.training, dataset)
        transaction.add(model, "model.added")
        response.headers["Location"] = f"/models/{model.id}"
        return views.model(transaction.session, model)


def _check_replacement(transaction: Transaction, request: ModelRequest, dataset: Dataset) -> None:
    if request.replaces is None:
        return
    old = transaction.get_ready(Model, request.replaces)
    refuse_if_retired(old)
    if (population := old.dataset.population) not in (None, dataset.population):
        raise InvalidInput(
            f"The old model's people are of the population {population!r}, and their requests "
            f"could not pass to a model on {dataset.id}. Give that dataset their subjects, and "
            "that population.",
            code="population_differs",
            fields=["dataset"],
        )
    if request.attest and request.attest > utc_now() + _CLOCK_SKEW:
        raise InvalidInput(
            "`attest` lies in the future. Give the `as_of` of the exclusion check that the model "
            "was trained after.",
            fields=["attest"],
        )


def _set_recipe(
    transaction: Transaction, model: Model, recipe: Recipe | None, dataset: Dataset
) -> None:
    if recipe is None:
        return
    if recipe.pretrained_file:
        own = set(transaction.session.scalars(select(Version.sha256).filter_by(model_id=model.id)))
        if model.checkpoint_id:
            upload = select(File.sha256).filter_by(id=model.checkpoint_id)  # perhaps purged
            own.update(transaction.session.scalars(upload))
        if transaction.get(File, recipe.pretrained_file).sha256 in own:
            raise InvalidInput(OWN_WEIGHTS_AS_START)
    model.training = fitted_to(recipe, dataset).model_dump(mode="json")


@router.get("/models")
def list_models(access: Access, paging: Paging) -> resources.Page[resources.Model]:
    """Lists the project's models, newest first."""
    with access.read() as transaction:
        return paging.page(transaction, Model, select(Model), views.model)


@router.get("/models/{id}")
async def get_model(access: Access, id: Id, wait: Wait = 0) -> resources.Model:
    """Returns a model. With `wait`, it first waits for it to be ready or rejected."""
    return await access.settled(Model, id, wait, views.model)


@router.get("/models/{id}/versions")
def list_versions(access: Access, id: Id, paging: Paging) -> resources.Page[resources.Version]:
    """Lists all of the model's versions, newest first."""
    with access.read() as transaction:
        query = select(Version).filter_by(model_id=transaction.get(Model, id).id)
        return paging.across_projects(transaction, Version, query, views.version)


@router.patch("/models/{id}")
def update_model(access: Access, id: Id, request: ModelUpdate) -> resources.Model:
    """Changes a model's name, training recipe, metric or threshold."""
    refuse_blank(name=request.name)
    with access.write() as transaction:
        model = transaction.get_ready(Model, id) if request.training else transaction.get(Model, id)
        model.name = request.name or model.name
        if request.metric:
            model.metric = checked_metric(request.metric, model.dataset)
        if "threshold" in request.model_fields_set:
            model.threshold = checked_threshold(request.threshold, model.dataset)
        _set_recipe(transaction, model, request.training, model.dataset)
        if request.training and (size := record_size(transaction.session, model)):
            size.check(request.training, access.service.settings.max_record_bytes)
        transaction.record("model.updated", model, fields=sorted(request.model_fields_set))
        return views.model(transaction.session, model)


@router.get("/models/{id}/checkpoint", response_class=Response, responses=downloads.DOCUMENTED)
def download_head(
    access: Access, id: Id, format: resources.CheckpointFormat = "safetensors"
) -> Response:
    """Downloads the checkpoint of the model's latest version."""
    with access.write() as transaction:
        model = transaction.get_ready(Model, id)
        downloads.check_format(model, format)
        head = head_of(transaction.session, model.id)
        if head.erased:
            raise Gone(
                f"The model is retired, and a purge has destroyed it. Use {model.replaced_by}.",
                code="checkpoint_purged",
            )
        warnings = staleness.of_head(transaction.session, model)
        transaction.record("checkpoint.downloaded", model, version=head.number, format=format)
    name = f"{model.id}-v{head.number}"
    return downloads.checkpoint(
        access.service.store.artifacts, head.artifact, format, name, head.number, warnings
    )
