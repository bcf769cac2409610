"""Serves each payload that asks for a training by a model's trainer.

The command's result goes to the engine as an upload would. An `opaque` one is only stored.
"""

from contextlib import suppress
from dataclasses import replace

import unlearnd
from unlearnd.contracts.architectures import Opaque
from unlearnd.contracts.report import Check
from unlearnd.contracts.strategies import PRETRAINED_SCOPE
from unlearnd.contracts.trainers import NO_METRIC, TRAINER_SCOPE
from unlearnd.core.deletions import opaque, trainer_checks
from unlearnd.core.deletions.plan import RunPlan
from unlearnd.data.arrays import Mask, union
from unlearnd.data.dataset import PreparedDataset
from unlearnd.data.selection.partition import partition_rows
from unlearnd.engine.results import Attacked, BaselineMade, ModelPrepared, Unlearned
from unlearnd.store.db.tables import Model
from unlearnd_worker.attempt import Attempt
from unlearnd_worker.handlers.trainer_run import CommandFailed, TrainerRun, keep
from unlearnd_worker.payloads.deletions import MakeBaseline, Unlearn
from unlearnd_worker.payloads.models import PrepareModel
from unlearnd_worker.payloads.trainers import AttackOutput, JudgeOutput, Output, PackUpload

_VERSIONS = {"unlearnd": unlearnd.__version__}
_UNJUDGED = "The model names no `metric`, so no deletion checks its utility."


def prepare(attempt: Attempt, model: Model, payload: PrepareModel) -> ModelPrepared:
    """Makes a model's first version or a replayed stage: by its trainer, or else in the child."""
    spec = payload.model
    is_opaque = isinstance(spec.architecture, Opaque)
    warnings = [_UNJUDGED] if is_opaque and spec.metric == NO_METRIC else []
    if is_opaque and payload.checkpoint:
        with attempt.store.artifacts.scratch(attempt.claim.scratch_prefix) as scratch:
            output = attempt.compute(PackUpload(spec, payload.checkpoint, scratch), Output)
            weights = keep(attempt, spec, output, None)
        return ModelPrepared(weights, warnings, None, spec.architecture, spec.preprocessing, None)
    if spec.trainer is None or payload.checkpoint:
        return attempt.compute(payload, ModelPrepared)
    dataset = PreparedDataset(spec.dataset)
    without = partition_rows(dataset, forgotten=union(payload.left_out, len(dataset))).excluded
    run = TrainerRun(attempt, model, spec, without, payload.seed)
    with run.output() as output:
        run.require_new(output)
        if is_opaque:
            weights = run.keep(output, None)
            return ModelPrepared(
                weights, warnings, run.seconds, spec.architecture, spec.preprocessing, None
            )
        if dataset.summary.stored_shape and not spec.preprocessing.orientation:  # as it got them
            upright = spec.preprocessing.model_copy(update={"orientation": "upright"})
            payload = replace(payload, model=replace(spec, preprocessing=upright))
        made = attempt.compute(replace(payload, checkpoint=output.file), ModelPrepared)
        return replace(made, weights=run.keep(output, made.weights), training_seconds=run.seconds)


def make_baseline(
    attempt: Attempt, model: Model, payload: MakeBaseline, without: Mask
) -> BaselineMade:
    """Makes a baseline or a pool's model: by its trainer, or else in the child."""
    if payload.model.trainer is None or not isinstance(payload.source, int):
        return attempt.compute(payload, BaselineMade)
    run = TrainerRun(attempt, model, payload.model, without, payload.source)
    with run.output() as output:
        run.require_new(output)
        made = attempt.compute(replace(payload, source=output.file), BaselineMade)
    return replace(made, seconds=run.seconds)


def retrain(attempt: Attempt, plan: RunPlan, work: Unlearn) -> Unlearned:
    """Carries a deletion out by the model's trainer, and judges the result."""
    is_opaque = isinstance(work.model.architecture, Opaque)
    if not (plan.shares.rows or plan.must_retrain):
        if is_opaque:
            return Unlearned(None, False, opaque.unchanged(plan), "cpu", _VERSIONS)
        return attempt.compute(work, Unlearned)
    run = TrainerRun(attempt, plan.model, work.model, plan.partition.excluded, plan.seed)
    with run.output() as output:
        faults = run.faults_of(output)
        if is_opaque:
            done = Unlearned(None, True, opaque.retrained(plan, output.metrics), "cpu", _VERSIONS)
        else:
            done = attempt.compute(JudgeOutput(work, output.file), Unlearned)
            faults = faults or _exposed(attempt, plan, run, AttackOutput(work, output.file), done)
        weights = run.keep(output, done.weights)
    outcome = done.outcome
    outcome.algorithm = {"name": "retrain"}
    outcome.trainer = run.used
    outcome.seconds.unlearn = outcome.seconds.retrain = run.seconds
    if faults:
        trainer_checks.fail(outcome, faults)
    elif outcome.verdict == "passed":
        scope = [PRETRAINED_SCOPE] if work.model.trainer_start else []
        outcome.reason = " ".join([outcome.reason, *scope, TRAINER_SCOPE])
    return replace(done, weights=weights)


def _exposed(
    attempt: Attempt, plan: RunPlan, run: TrainerRun, attack: AttackOutput, done: Unlearned
) -> list[Check]:
    """Returns the attacks that find the rows in the result, unless a control clears the trainer."""
    found = trainer_checks.exposing(done.outcome.checks)
    work = attack.deletion
    # Reference models from a trainer that reads all the data would make that look usual.
    registered = [
        path for path, b in zip(work.baselines, plan.baselines, strict=True) if not b.seed
    ]
    if not found and (work.pool or registered != work.baselines):
        attack = replace(attack, deletion=replace(work, baselines=registered, pool=[]))
    elif not found:
        return []
    result = attempt.compute(attack, Attacked)
    if found := trainer_checks.exposing(result.checks):
        with suppress(CommandFailed), run.control(keeps_few=True) as output:
            control = attempt.compute(replace(attack, file=output.file), Attacked)
            if trainer_checks.is_cleared(result, control):
                done.outcome.reason += f" {trainer_checks.CLEARED}"
                return []
    return found
