"""Runs a deletion or an audit in the child process."""

from dataclasses import replace

from unlearnd.contracts.methods import may_retrain
from unlearnd.core.deletions.payloads import UnlearnPayload, payload_of
from unlearnd.core.deletions.plan import RunPlan
from unlearnd.core.deletions.publish import Publication, publish
from unlearnd.core.ledger import lineage
from unlearnd.core.ledger.levels import Level
from unlearnd.core.models import figures, fingerprints
from unlearnd.core.models.states import StateChange
from unlearnd.engine.results import Unlearned
from unlearnd.store.artifacts.base import WEIGHTS_FILE
from unlearnd_worker.attempt import Attempt, Publish
from unlearnd_worker.handlers import trainers
from unlearnd_worker.handlers.context import ModelContext
from unlearnd_worker.handlers.recognition import recognise
from unlearnd_worker.handlers.replay import replay_stages
from unlearnd_worker.handlers.shards import share_out
from unlearnd_worker.handlers.strategies import SavedStates
from unlearnd_worker.handlers.training_records import record_for
from unlearnd_worker.payloads.deletions import Unlearn


def run(attempt: Attempt) -> Publish:
    """Has the child unlearn or audit, and hands its result to `publish`."""
    recognise(attempt)
    with attempt.reading() as (session, job):
        payload = payload_of(job)
        attempt.excluded.raise_for(
            ModelContext(session, job, attempt).people, Level.of(payload.policy)
        )
    if isinstance(payload, UnlearnPayload) and may_retrain(payload.algorithm):
        replay_stages(attempt)
    with attempt.reading() as (session, job):
        context = ModelContext(session, job, attempt, payload.policy)
        plan = RunPlan.of(context, payload, context.start, attempt.excluded.demand(context.ledger))
        work = _work(context, plan)
        saved = None
        if plan.adoption:
            saved = SavedStates(context, context.partition.excluded, plan.adoption)
    if plan.by_trainer:
        done, states = trainers.retrain(attempt, plan, work), None
    elif saved is None:
        done, states = attempt.compute(work, Unlearned), None
    else:
        done, states = _by_strategy(attempt, plan, work, saved)
    if done.weights and not plan.by_trainer:
        attempt.hashed[WEIGHTS_FILE] = done.weights.sha256
    publication = Publication.of(plan, done, states, attempt.store, attempt.checkpoints)
    return lambda session, job: publish(session, job, publication)


def _work(context: ModelContext, plan: RunPlan) -> Unlearn:
    """Fetches the files that the plan names, and describes the run to the child."""
    payload = plan.payload
    reference = lineage.reference_of(context.session, plan.model.id)
    assert reference.hits is not None
    record = None
    if isinstance(payload, UnlearnPayload) and plan.adoption is None and plan.policy != "exact":
        record = record_for(context, plan.head, [payload.algorithm])
    return Unlearn(
        model=context.spec_for_any_start,
        head=context.checkpoint(plan.head.artifact),
        requests=context.requests,
        source=payload.algorithm
        if isinstance(payload, UnlearnPayload)
        else context.upload(payload.checkpoint),
        policy=plan.policy,
        seed=plan.seed,
        must_retrain=plan.must_retrain,
        reference_correct=reference.hits,
        reference_confidence=figures.least_confidence(reference.accuracy),
        reference_fit=reference.accuracy.get("train"),
        reference_removed=lineage.removed_up_to(context.session, reference),
        baselines=[context.checkpoint(baseline.artifact) for baseline in plan.baselines],
        pool=[context.artifacts.local(fold.artifact) for fold in plan.pool],
        retrain_seconds=plan.retrain_seconds,
        worked_before=lineage.settings_that_passed(context.session, plan.model.id),
        attention_maps=payload.attention_maps,
        sample_completions=payload.sample_completions,
        max_utility_loss=payload.max_utility_loss,
        head_sha256=plan.head.sha256,
        head_tensors=fingerprints.of(context.session, plan.head),
        record=record,
    )


def _by_strategy(
    attempt: Attempt, plan: RunPlan, work: Unlearn, saved: SavedStates
) -> tuple[Unlearned, StateChange]:
    """Runs the job with the model's saved states, and stores the new ones of a new head."""
    promote = plan.payload.promote
    trains = (plan.shares.rows > 0 or plan.must_retrain) and not saved.adoption.rules_out(
        work.max_utility_loss
    )
    shards = share_out(attempt, work.model, saved) if trains and promote else []
    done = attempt.compute(replace(work, strategy=saved.inputs()), Unlearned)
    is_kept = promote and done.outcome.verdict != "failed"
    change = saved.store(done.states if done.states and is_kept else [])
    done.outcome.seconds.unlearn += saved.seconds_on_parts
    if use := done.outcome.strategy:
        use.retrained = list(dict.fromkeys([*shards, *use.retrained]))
    return done, change
