"""Makes a model's first version, from an upload or by its recipe."""

from dataclasses import replace

from sqlalchemy.orm import Session

from unlearnd.contracts.requests import ModelRequest
from unlearnd.contracts.strategies import Plain, Recorded, Standing
from unlearnd.core.ledger import lineage
from unlearnd.core.models import figures
from unlearnd.core.requests import replacement
from unlearnd.data.arrays import union
from unlearnd.engine.models.anatomy import Anatomy
from unlearnd.store.db import webhooks
from unlearnd.store.db.tables import Job, Json, Version
from unlearnd.store.queue import jobs
from unlearnd_worker.attempt import Attempt, Publish
from unlearnd_worker.handlers.context import ModelContext, model_of
from unlearnd_worker.handlers.shards import share_out
from unlearnd_worker.handlers.strategies import SavedStates
from unlearnd_worker.payloads.models import ModelPrepared, PrepareModel, SurveyModel, Weights


def prepare(attempt: Attempt) -> Publish:
    """Has the child load or train the model, and publishes version 1.

    Training leaves out the rows of the requests that the model inherits. An upload counts as
    having left out only those that its owner vouches for.
    """
    with attempt.reading() as (session, job):
        context = ModelContext(session, job, attempt)
        request, recipe = ModelRequest.model_validate(job.request), context.spec.recipe
        checkpoint = context.upload(request.checkpoint) if request.checkpoint else None
        left_out = context.lineage.pending
        if checkpoint:
            left_out = replacement.vouched_for(session, context.model, left_out)
        payload = PrepareModel(
            context.spec,
            checkpoint,
            request.seed,
            [r.selection for r in left_out],
            weights_key=request.weights_key,
        )
        saved = None
        if recipe and not isinstance(recipe.strategy, Plain):
            saved = SavedStates(context, union(payload.left_out, len(context.dataset)), Standing())
    if saved:
        if checkpoint is None:
            _state_the_records_size(attempt, payload)
            share_out(attempt, payload.model, saved)
        payload = replace(payload, strategy=saved.inputs())
    prepared = attempt.compute(payload, ModelPrepared)
    if saved and prepared.states:
        saved.store(prepared.states.states)

    def publish(session: Session, job: Job) -> None:
        model = model_of(session, job)
        model.warnings = prepared.warnings
        model.architecture = prepared.architecture.model_dump(mode="json")
        model.input = prepared.preprocessing.model_dump(mode="json")
        model.anatomy = prepared.anatomy.model_dump()
        if model.training and prepared.training_seconds:
            seconds = prepared.training_seconds + (saved.seconds_on_parts if saved else 0)
            model.training = model.training | {"seconds": seconds}
        job.checkpoint = job.artifact
        lineage.mark_applied(session, job, left_out)
        record = saved.record(recipe, prepared.strategy) if saved else None
        add_version(session, job, 1, prepared.weights, record, reference=True)
        if saved and prepared.states:
            saved.publish(session, prepared.states.states)
        if model.replaces:
            replacement.take_over(session, model)

    return publish


def _state_the_records_size(attempt: Attempt, payload: PrepareModel) -> None:
    """Stores the anatomy of a model that is to be `recorded`: its reply gives the size by it."""
    if payload.model.recipe and isinstance(payload.model.recipe.strategy, Recorded):
        anatomy = attempt.compute(SurveyModel(payload.model, payload.left_out), Anatomy)
        with attempt.store.database.write() as session:
            if jobs.is_held(session, attempt.claim):
                model_of(session, jobs.of(session, attempt.claim)).anatomy = anatomy.model_dump()


def add_version(
    session: Session,
    job: Job,
    number: int,
    weights: Weights,
    strategy: Json | None,
    *,
    reference: bool,
) -> None:
    """Inserts a model's version. Numbers are unique, so two jobs cannot build on the same head."""
    job.version = number
    session.add(
        Version(
            model_id=job.model_id,
            number=number,
            job_id=job.id,
            artifact=job.artifact,
            sha256=weights.sha256,
            accuracy=figures.stored(weights.metric, weights.by_split, weights.least_confidence),
            hits=weights.correct if reference else None,
            strategy=strategy,
        )
    )
    webhooks.model_updated(session, model_of(session, job), number, weights.sha256)
