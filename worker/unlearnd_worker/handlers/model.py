"""Makes a model's first version, from an upload or by its recipe."""

from dataclasses import replace

from sqlalchemy.orm import Session

from unlearnd.contracts.requests import ModelRequest
from unlearnd.contracts.strategies import Adoption, Plain, Recorded
from unlearnd.core.deletions.scope import model_of
from unlearnd.core.ledger import changes
from unlearnd.core.ledger.recording import Start
from unlearnd.core.models import first_version, replay, retirement
from unlearnd.data.arrays import union
from unlearnd.engine.models.anatomy import Anatomy
from unlearnd.store.db.tables import Job
from unlearnd.store.queue import jobs
from unlearnd_worker.attempt import Attempt, Publish
from unlearnd_worker.handlers import trainers
from unlearnd_worker.handlers.context import ModelContext
from unlearnd_worker.handlers.recognition import recognise
from unlearnd_worker.handlers.shards import share_out
from unlearnd_worker.handlers.strategies import SavedStates
from unlearnd_worker.payloads.models import PrepareModel, SurveyModel


def prepare(attempt: Attempt) -> Publish:
    """Has the child load or train the model, and publishes version 1."""
    recognise(attempt)
    with attempt.reading() as (session, job):
        context = ModelContext(session, job, attempt)
        request = ModelRequest.model_validate(job.request)
        spec = context.spec_for_any_start if request.checkpoint else context.spec
        start = context.start if isinstance(context.start, Start) else None
        if not request.checkpoint:
            replay.require_own_init(context.ledger, context.model, context.start)
        recipe = spec.recipe
        left_out = first_version.left_out(session, context.model)
        payload = PrepareModel(
            spec,
            context.upload(request.checkpoint) if request.checkpoint else None,
            request.seed,
            [each.selection for each in left_out],
            weights_key=request.weights_key,
            owner_outputs=request.owner_outputs,
            check_seconds=attempt.settings.recipe_check_seconds,
            pending=[each.selection for each in first_version.pending(session, context.model)],
        )
        saved = None
        if recipe and not isinstance(recipe.strategy, Plain):
            saved = SavedStates(context, union(payload.left_out, len(context.dataset)), Adoption())
    if saved:
        if payload.checkpoint is None:
            _store_anatomy_early(attempt, payload)
            share_out(attempt, payload.model, saved)
        payload = replace(payload, strategy=saved.inputs())
    prepared = trainers.prepare(attempt, context.model, payload)
    change = saved.store(prepared.states) if saved and prepared.states is not None else None
    if saved and prepared.training_seconds:
        prepared = replace(
            prepared, training_seconds=prepared.training_seconds + saved.seconds_on_parts
        )

    def publish(session: Session, job: Job) -> None:
        model = model_of(session, job)
        job.request = job.request | {"owner_outputs": None}  # they are about people's rows
        first_version.publish(session, model, job, prepared, left_out, start, change)
        if model.replaces:
            retirement.take_over(session, model)
        changes.note_new_weights(session, model)

    return publish


def _store_anatomy_early(attempt: Attempt, payload: PrepareModel) -> None:
    """Stores the anatomy of a model that is to be `recorded`, for the size in its reply."""
    if payload.model.recipe and isinstance(payload.model.recipe.strategy, Recorded):
        anatomy = attempt.compute(SurveyModel(payload.model, payload.left_out), Anatomy)
        with attempt.store.database.write() as session:
            if jobs.is_held(session, attempt.claim):
                model_of(session, jobs.of(session, attempt.claim)).anatomy = anatomy.model_dump()
