"""Runs a deletion by the model's strategy, and retrains plainly where that will not do."""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import torch
from torch import Tensor

from unlearnd.contracts.base import LOSSES, METRIC_NAMES
from unlearnd.contracts.errors import Diverged, InvalidInput
from unlearnd.contracts.methods import Retrain
from unlearnd.contracts.report import Findings, Outcome, Seconds, UnusedWeights
from unlearnd.contracts.strategies import PRETRAINED_SCOPE, Plain, Recorded, Standing, StrategyUse
from unlearnd.data.arrays import Index
from unlearnd.engine.audit import Auditor
from unlearnd.engine.audit.predictions import Predictions
from unlearnd.engine.audit.verdict import RECIPE_IN_DOUBT
from unlearnd.engine.auto.utility_loss import utility_loss
from unlearnd.engine.methods.retrain import recipe_for
from unlearnd.engine.models.classifier import Classifier
from unlearnd.engine.models.ensembles import EnsembleClassifier
from unlearnd.engine.run import NoProgress, Stages
from unlearnd.engine.strategies.base import Trained, Training
from unlearnd.engine.strategies.dispatch import train_by_strategy
from unlearnd.engine.strategies.plain import train_from_start
from unlearnd.engine.training.inference import read_out
from unlearnd.engine.training.unused import describe
from unlearnd.ensemble import Ensemble, log_probabilities

Result = TypeVar("Result")


@dataclass(frozen=True)
class ExactResult:
    """The model that a deletion leaves, and the report on it."""

    model: Predictions
    outcome: Outcome
    is_reference: bool
    """Whether later versions' utility is compared with it."""


class ExactRun:
    """One deletion that trains a new model, and so needs only the utility checks."""

    def __init__(
        self,
        auditor: Auditor,
        training: Training,
        standing: Standing,
        *,
        max_utility_loss: float,
        retrain_seconds: float | None = None,
        stages: Stages | None = None,
    ) -> None:
        self._auditor, self._standing, self._max_loss = auditor, standing, max_utility_loss
        self._stages = stages or NoProgress()
        self._training = replace(training, on_step=self._stages)
        self._seconds = Seconds(unlearn=0, evaluate=0, retrain=retrain_seconds)

    def unlearn(self, seed: int, *, may_retrain: bool = True) -> ExactResult:
        """Trains by the strategy. `seed` is for a plain retraining, should it come to that."""
        strategy, standing = self._training.recipe.strategy, self._standing
        if isinstance(strategy, Plain):
            return self._retrain(seed, None, "")
        declined = StrategyUse(settings=strategy, status="declined", utility_loss=standing.lost)
        if standing.lost is not None and standing.rules_out(self._max_loss):
            return self._retrain(seed, declined, f"When it was tried, {self._cost(standing.lost)}")
        try:
            trained = self._unlearning(lambda: train_by_strategy(self._training))
            model, findings, use = self._judge(trained)
        except (InvalidInput, Diverged) as error:
            if not may_retrain:
                raise
            return self._retrain(seed, declined, str(error))

        declined = use.model_copy(update={"status": "declined"})
        if use.utility_loss is not None and use.utility_loss > self._max_loss:
            return self._retrain(seed, declined, f"With it, {self._cost(use.utility_loss)}")
        if findings.verdict == "failed" and may_retrain:
            return self._retrain(seed, declined, f"Its result failed a check: {findings.reason}")
        notes = [PRETRAINED_SCOPE] if use.pretrained else []
        if use.status == "adopted":
            gain = "each step" if isinstance(strategy, Recorded) else "deletions cheap"
            notes.append(f"The model now trains by `{strategy.name}`, which keeps {gain}.")
        algorithm = trained.settings.model_dump()
        outcome = self._outcome(findings, algorithm, use, trained.unused_weights, notes)
        return ExactResult(model, outcome, is_reference=use.status == "adopted")

    def _judge(self, trained: Trained) -> tuple[Predictions, Findings, StrategyUse]:
        self._stages.begin("evaluating")
        began, auditor, is_new = time.perf_counter(), self._auditor, not self._standing.adopted
        shortcut = trained.logits or _from_changed_shards(auditor.original, trained.model)
        model = Predictions(trained.model, auditor.inputs.retain, shortcut)
        findings = auditor.utility_findings(model, allowed_loss=self._max_loss * is_new)
        use = trained.use(self._training, "adopted" if is_new else "kept")
        if is_new:
            use.utility_loss = utility_loss(auditor.context, model).value
        self._seconds.evaluate += time.perf_counter() - began
        return model, findings, use

    def _retrain(self, seed: int, declined: StrategyUse | None, why: str) -> ExactResult:
        inputs, before = self._auditor.inputs, self._seconds.unlearn
        trained = self._unlearning(lambda: train_from_start(inputs, seed, self._stages))
        self._seconds.retrain = self._seconds.unlearn - before
        unused = self._training.finish(trained)
        self._stages.begin("evaluating")
        began, model = time.perf_counter(), self._auditor.predictions_of(trained)
        findings = self._auditor.utility_findings(model)
        self._seconds.evaluate += time.perf_counter() - began
        notes = [RECIPE_IN_DOUBT] if findings.verdict == "failed" else []
        if declined is not None:
            notes += [f"It was retrained plainly, and not by `{declined.settings.name}`. {why}"]
        algorithm = recipe_for(inputs, Retrain())[1].model_dump()
        outcome = self._outcome(findings, algorithm, declined, unused, notes)
        return ExactResult(model, outcome, is_reference=True)

    def _unlearning(self, work: Callable[[], Result]) -> Result:
        self._stages.begin("unlearning")
        began = time.perf_counter()
        try:
            return work()
        finally:
            self._seconds.unlearn += time.perf_counter() - began

    def _cost(self, loss: float) -> str:
        metric = self._auditor.inputs.factory.task.metric
        amount = f"rose by {loss:.1%}" if metric in LOSSES else f"fell {100 * loss:.1f} points"
        return (
            f"the {METRIC_NAMES[metric]} {amount}, and `max_utility_loss` is {self._max_loss:g}. "
            "Raise that, or change `training.strategy`."
        )

    def _outcome(
        self,
        findings: Findings,
        algorithm: dict[str, Any],
        use: StrategyUse | None,
        unused: UnusedWeights | None,
        notes: list[str],
    ) -> Outcome:
        reason = " ".join([findings.reason, *notes, *([describe(unused)] if unused else [])])
        return Outcome(
            **dict(findings) | {"reason": reason},
            algorithm=algorithm,
            seconds=self._seconds,
            unused_weights=unused,
            strategy=use,
        )


def _from_changed_shards(
    before: Predictions, after: Classifier
) -> Callable[[Index], Tensor] | None:
    """Gives an ensemble's logits from those of the version before, if few shards differ."""
    old, ensemble = before.model, after.network
    if not (isinstance(old, EnsembleClassifier) and isinstance(after, EnsembleClassifier)):
        return None
    if (len(old.members), old.votes) != (len(after.members), after.votes):
        return None
    if not after.task.has_classes:  # only there do the shards' parts add up
        return None
    changed = [pair for pair in zip(old.members, after.members, strict=True) if not _equal(*pair)]
    if 2 * len(changed) >= len(after.members):
        return None

    def change(_: Classifier, x: Tensor) -> list[Tensor]:
        assert isinstance(ensemble, Ensemble)
        parts = (ensemble.part(new(x)) - ensemble.part(was(x)) for was, new in changed)
        return [sum(parts, x.new_zeros(len(x), 1, dtype=torch.float32))]

    def logits(index: Index) -> Tensor:
        [difference] = read_out(after.members[0], before.rows.at(index), change)
        return log_probabilities(before.logits(index).exp() + difference)

    return logits


def _equal(one: Classifier, other: Classifier) -> bool:
    ours, theirs = (model.network.state_dict() for model in (one, other))
    return all(torch.equal(tensor, theirs[key]) for key, tensor in ours.items())
