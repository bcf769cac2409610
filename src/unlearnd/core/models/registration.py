"""Adds and updates models."""

from datetime import datetime, timedelta

from sqlalchemy import select

from unlearnd.contracts.errors import InvalidInput, some
from unlearnd.contracts.recipe import OWN_WEIGHTS_AS_START, Recipe
from unlearnd.contracts.requests import ModelRequest, ModelUpdate
from unlearnd.contracts.trainers import NO_METRIC, OwnTraining
from unlearnd.core.access import Transaction
from unlearnd.core.ledger.changes import reconsider, reopen
from unlearnd.core.ledger.holdings import Ledger
from unlearnd.core.models import adapters, figures, strategies, trainers, vocabularies
from unlearnd.core.models.anatomy import record_size
from unlearnd.core.models.recipes import (
    checked_metric,
    checked_threshold,
    fitted_to,
    with_its_start,
)
from unlearnd.core.models.retirement import refuse_if_retired
from unlearnd.settings import Settings
from unlearnd.store.db.tables import Dataset, File, Model, Version, new_id, utc_now
from unlearnd.store.queue import jobs
from unlearnd.store.queue.job_kinds import JobKind

_CLOCK_SKEW = timedelta(seconds=5)


def add(transaction: Transaction, request: ModelRequest, settings: Settings) -> Model:
    """Stores a model, and queues the job that loads its checkpoint or trains it by its recipe."""
    dataset = transaction.get_ready(Dataset, request.dataset)
    if request.checkpoint and dataset.holdout:
        raise InvalidInput(
            "The service chose this dataset's held-out rows, and your checkpoint may have "
            "been trained on them. Add the dataset again without `holdout`.",
            code="holdout_checkpoint",
        )
    _check_replacement(transaction, request, dataset)
    attests = request.attest is not None and request.checkpoint is not None
    body = request.model_dump(mode="json")
    if columns := request.input.columns:
        columns = vocabularies.without_excluded(transaction.session, dataset, columns)
        body["input"] = vocabularies.with_columns(body["input"], columns)
    model_id = new_id("model")
    model = Model(
        id=model_id,
        name=request.name,
        dataset_id=dataset.id,
        checkpoint_id=request.checkpoint and transaction.get(File, request.checkpoint).id,
        architecture=body["architecture"],
        input=body["input"],
        replaces=request.replaces,
        attest=checked_attest(request.attest) if attests else None,
        attested_by=transaction.caller.key_id if attests else None,
        job=transaction.enqueue(
            JobKind.MODEL,
            lane="prepare" if request.checkpoint else JobKind.MODEL.lane,
            model_id=model_id,
            request=body,
            trainer=None if request.checkpoint else (body["training"] or {}).get("trainer"),
        ),
    )
    model.metric = _metric(model, request.metric, dataset)
    model.threshold = _threshold(model, request.threshold, dataset)
    _set_training(transaction, model, request.training, dataset, settings)
    transaction.add(model, "model.added")
    return model


def update(transaction: Transaction, id: str, request: ModelUpdate, settings: Settings) -> Model:
    """Changes a model's name, recipe, metric or threshold."""
    model = transaction.get_ready(Model, id) if request.training else transaction.get(Model, id)
    model.name = request.name or model.name
    if request.metric:
        model.metric = _metric(model, request.metric, model.dataset)
    if "threshold" in request.model_fields_set:
        model.threshold = _threshold(model, request.threshold, model.dataset)
    earlier = (model.training or {}).get("init")
    trainer = trainers.name_in(model)
    _set_training(transaction, model, request.training, model.dataset, settings)
    if trainers.name_in(model) != trainer:
        trainers.forget_needs(transaction.session, model)
    if request.training and request.training.pretrained_file not in (None, earlier):
        _declare_init(transaction, model, request.training.init)
    if isinstance(request.training, Recipe) and (size := record_size(transaction.session, model)):
        size.check(request.training, settings.max_record_bytes)
    reconsider(transaction.session, model.project_id)
    transaction.record("model.updated", model, fields=sorted(request.model_fields_set))
    transaction.wake_workers()
    return model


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


def _metric(model: Model, metric: str | None, dataset: Dataset) -> str:
    if not strategies.is_opaque(model):
        return checked_metric(metric, dataset)
    reported = figures.metrics(model.versions[-1].accuracy) if model.versions else {}
    if reported and metric not in (None, NO_METRIC, *reported):
        raise InvalidInput(
            f"The head's metrics.json has no {metric!r}. Use one of {some(reported, 20)}.",
            fields=["metric"],
        )
    return metric or NO_METRIC


def _threshold(model: Model, threshold: float | None, dataset: Dataset) -> float | None:
    if threshold is not None and strategies.is_opaque(model):
        raise InvalidInput("An `opaque` model has no `threshold`. Leave it out.")
    return checked_threshold(threshold, dataset)


def _set_training(
    transaction: Transaction,
    model: Model,
    recipe: Recipe | OwnTraining | None,
    dataset: Dataset,
    settings: Settings,
) -> None:
    if recipe is None:
        return
    if isinstance(recipe, OwnTraining):
        project_id = transaction.caller.project_id
        trainers.require_known(transaction.session, settings, project_id, recipe.trainer)
    elif strategies.is_opaque(model):
        raise InvalidInput(
            "The service cannot run an `opaque` model, so it cannot follow a recipe. Name a "
            "trainer.",
            code="opaque_model",
            fields=["training"],
        )
    if recipe.pretrained_file and recipe.init != (model.training or {}).get("init"):
        own = set(transaction.session.scalars(select(Version.sha256).filter_by(model_id=model.id)))
        if model.checkpoint_id:
            upload = select(File.sha256).filter_by(id=model.checkpoint_id)  # perhaps purged
            own.update(transaction.session.scalars(upload))
        if transaction.get(File, recipe.pretrained_file).sha256 in own:
            raise InvalidInput(OWN_WEIGHTS_AS_START)
    recipe = adapters.on_its_base(recipe, model)
    if isinstance(recipe, Recipe):
        recipe = fitted_to(with_its_start(recipe, model), dataset)
    model.training = recipe.model_dump(mode="json")


def checked_attest(as_of: datetime | None) -> datetime | None:
    """Refuses an attestation's time that lies in the future."""
    if as_of and as_of > utc_now() + _CLOCK_SKEW:
        raise InvalidInput(
            "`attest` lies in the future. Give the `as_of` of the exclusion check that the model "
            "was trained after.",
            fields=["attest"],
        )
    return as_of and min(as_of, utc_now())


def _declare_init(transaction: Transaction, model: Model, init: str) -> None:
    """Records that the model's uploaded weights began from `init`, and has that file read.

    Whatever an earlier `init` is known to hold stays on record.
    """
    ledger = Ledger(transaction.session)
    is_uploaded = False
    for each in ledger.versions(model.id):
        is_uploaded = each.origin == "uploaded" or (is_uploaded and each.origin == "unlearned")
        if is_uploaded:
            earlier = (ledger.file(each.init).ancestors if each.init else None) or []
            each.ancestors = list(dict.fromkeys([*each.ancestors, *earlier]))
            each.init = init
    jobs.lock_queue(transaction.session, model.id)
    transaction.enqueue(JobKind.RECOGNISE, model_id=model.id, request={})
    reopen(transaction.session, model.project_id, [model])
