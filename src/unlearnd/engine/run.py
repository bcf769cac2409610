"""Runs one deletion to its verdict: by a method, by the model's strategy, or as an audit."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from typing import Any, NamedTuple, Protocol

from unlearnd.contracts.base import FIRST_RESERVED_SEED, MAX_UTILITY_LOSS
from unlearnd.contracts.errors import Diverged, InvalidInput
from unlearnd.contracts.methods import Auto, ConcreteMethod, Retrain
from unlearnd.contracts.report import Check, Findings, Outcome, Seconds, UnusedWeights
from unlearnd.contracts.strategies import (
    FITTED_SCOPE,
    PRETRAINED_SCOPE,
    Adoption,
    Plain,
    Recorded,
    StrategyUse,
)
from unlearnd.data.arrays import Mask
from unlearnd.engine.audit import Auditor
from unlearnd.engine.audit.checks.weights import check_unused
from unlearnd.engine.audit.predictions import Predictions
from unlearnd.engine.audit.shards import from_changed_shards
from unlearnd.engine.audit.verdict import RECIPE_IN_DOUBT
from unlearnd.engine.auto.choose import AutoRun
from unlearnd.engine.auto.strategy_search import adopt
from unlearnd.engine.auto.utility_loss import describe_loss, utility_loss
from unlearnd.engine.methods import apply_method, starts_from_scratch
from unlearnd.engine.methods.retrain import recipe_for
from unlearnd.engine.models.checkpoints.layout import CheckpointLayout
from unlearnd.engine.models.task_model import TaskModel
from unlearnd.engine.strategies.base import Training
from unlearnd.engine.strategies.dispatch import train_by_strategy
from unlearnd.engine.strategies.plain import train_from_start
from unlearnd.engine.training.unused import describe, renew


class StageListener(Protocol):
    """Receives a run's progress, stage by stage."""

    def begin(self, stage: str) -> None:
        """Reports that a stage begins."""

    def __call__(self, fraction: float) -> None:
        """Reports the share of the current stage that is done."""


class NoProgress:
    """Ignores progress."""

    def begin(self, stage: str) -> None:
        """Does nothing."""

    def __call__(self, fraction: float) -> None:
        """Does nothing."""


class RunResult(NamedTuple):
    """The model that a deletion leaves, and the report on it."""

    model: Predictions
    outcome: Outcome
    is_reference: bool = False
    """Whether the utility of later versions is compared with this model's."""


class UnlearningRun:
    """Runs one request through to its verdict. Use each instance once: it adds up its own time.

    Models are rounded to the precision of `layout` before they are judged, so that the verdict is
    about the weights that are stored. If `training` is given, the rows are removed by the model's
    strategy, and `history` says how that strategy did in earlier deletions.
    """

    def __init__(
        self,
        auditor: Auditor,
        *,
        layout: CheckpointLayout | None = None,
        training: Training | None = None,
        history: Adoption | None = None,
        retrain_seconds: float | None = None,
        stages: StageListener | None = None,
    ) -> None:
        self.auditor = auditor
        self.retrain_seconds = retrain_seconds
        self._inputs = auditor.inputs
        self._original = auditor.original
        self._layout = layout or CheckpointLayout.of(self._original.model.network)
        self._training = training
        self._history = history or Adoption()
        self._stages = stages or NoProgress()
        self._seconds = {"unlearn": 0.0, "evaluate": 0.0}
        self._renewed: UnusedWeights | None = None

    def audit(self, model: TaskModel) -> RunResult:
        """Judges a model that was unlearned elsewhere."""
        if not self._inputs.forget:
            return self._unchanged()
        auditor = self.auditor
        stale: list[Check] = []
        if auditor.policy != "outputs":  # the user's own file keeps them, whatever is stored here
            stale = check_unused(auditor.context, auditor.predictions_of(model))
        predictions = self.as_stored(model)
        with self._evaluating():
            findings = auditor.findings(predictions, self._stages, also=stale)
        return RunResult(predictions, self._outcome(findings, {"name": "external"}))

    def unlearn(
        self,
        algorithm: Auto | ConcreteMethod,
        seed: int = 0,
        worked_before: Sequence[Mapping[str, Any]] = (),
        max_utility_loss: float = MAX_UTILITY_LOSS,
    ) -> RunResult:
        """Removes the rows by the strategy, or else by `algorithm`, and judges the result.

        `worked_before` holds the `algorithm` of this model's passed reports, the latest first.
        Under the policy `exact` it retrains, whatever `algorithm` names.
        """
        if not self._inputs.forget:
            return self._unchanged()
        if self.auditor.policy == "exact" and not isinstance(algorithm, Retrain):
            algorithm = Retrain()
        if self._training is not None:
            may_retrain = not (isinstance(algorithm, Auto) and algorithm.fallback == "none")
            return self._by_strategy(self._training, seed, max_utility_loss, may_retrain)
        if isinstance(algorithm, Auto):
            task = self._inputs.factory.task
            auto: AutoRun = task.part("auto")(self, algorithm, seed, max_utility_loss)
            choice = auto.choose(worked_before)
            model, resolved = choice.model, choice.params
            outcome = self._outcome(choice.findings, resolved.model_dump())
            outcome.search = auto.search
            outcome.candidates = auto.candidates
        elif algorithm == Retrain():
            model, resolved, findings = self.follow_recipe(seed)
            outcome = self._outcome(findings, resolved.model_dump())
        else:
            with self.unlearning():
                model, resolved = self.apply(algorithm, seed)
            outcome = self._outcome(self.judge(model, resolved), resolved.model_dump())
        is_full_retraining = isinstance(resolved, Retrain) and not resolved.is_short
        if is_full_retraining and outcome.verdict == "failed":
            outcome.reason += f" {RECIPE_IN_DOUBT}"
        return RunResult(model, outcome, is_reference=is_full_retraining)

    def retrain(self, seed: int, max_utility_loss: float) -> RunResult:
        """Trains anew by the strategy, for weights that hold more than the forget rows."""
        assert self._training is not None
        return self._by_strategy(self._training, seed, max_utility_loss, may_retrain=True)

    def follow_recipe(
        self, seed: int, *, attacked: bool = True
    ) -> tuple[Predictions, ConcreteMethod, Findings]:
        """Runs a whole retraining, and gives it with the resolved parameters and the verdict.

        Attacks on it are only for information, and can cost a fifth of a short recipe.
        """

        def attempt(seed: int) -> tuple[Predictions, Findings]:
            with self.unlearning():
                model, params = self.apply(Retrain(), seed)
            if attacked:
                return model, self.judge(model, params)
            return model, self.judge_utility(model)

        model, findings = _with_a_second_seed(attempt, seed)
        return model, recipe_for(self._inputs, Retrain())[1], findings

    def apply(
        self, params: ConcreteMethod, seed: int, stage: str = "unlearning"
    ) -> tuple[Predictions, ConcreteMethod]:
        """Runs a method on a copy of the original, and gives it with the resolved parameters."""
        self._stages.begin(stage)
        began = time.perf_counter()
        original = self._original.model
        model, resolved = apply_method(original, self._inputs, params, seed, self._stages)
        if isinstance(params, Retrain) and not params.is_short:
            self.retrain_seconds = time.perf_counter() - began
        return self.as_stored(model), resolved

    def judge(
        self, model: Predictions, params: ConcreteMethod, held_out: Mask | None = None
    ) -> Findings:
        """Gives the verdict on the model that a method made; see `Auditor.findings`."""
        with self._evaluating():
            retrained = starts_from_scratch(model.model, self._inputs, params)
            return self.auditor.findings(
                model, self._stages, retrained=retrained, held_out=held_out
            )

    def judge_utility(self, model: Predictions) -> Findings:
        """Gives the verdict on a model that was trained without the rows, and runs no attack."""
        with self._evaluating():
            return self.auditor.utility_findings(model)

    def progress(self, fraction: float) -> None:
        """Reports the share of the current stage that is done."""
        self._stages(fraction)

    def unlearning(self, stage: str = "unlearning") -> AbstractContextManager[None]:
        """Begins a stage whose time counts as unlearning."""
        return self._timed("unlearn", stage)

    def _by_strategy(
        self, training: Training, seed: int, max_loss: float, may_retrain: bool
    ) -> RunResult:
        """Trains by the strategy, and retrains plainly with `seed` if that will not do."""
        strategy = training.recipe.strategy
        if isinstance(strategy, Plain):
            return self._retrain(training, seed)
        task = self._inputs.factory.task
        lost = self._history.lost
        declined = StrategyUse(settings=strategy, status="declined", utility_loss=lost)
        if lost is not None and self._history.rules_out(max_loss):
            why = f"When it was tried, {describe_loss(task, lost, max_loss)}"
            return self._retrain(training, seed, declined, why)
        is_new = not self._history.adopted
        try:
            with self.unlearning():
                training = replace(training, on_step=self._stages)
                if is_new:
                    trained = adopt(training, self.auditor, max_loss)
                else:
                    trained = train_by_strategy(training)
            with self._evaluating():
                shortcut = trained.logits or from_changed_shards(self._original, trained.model)
                model = Predictions(trained.model, self._inputs.retain, shortcut)
                findings = self.auditor.utility_findings(model, allowed_loss=max_loss * is_new)
                use = trained.use(training, "adopted" if is_new else "kept")
                if is_new:
                    use.utility_loss = utility_loss(self.auditor.context, model).value
        except (InvalidInput, Diverged) as error:
            if not may_retrain:
                raise
            return self._retrain(training, seed, declined, str(error))

        declined = use.model_copy(update={"status": "declined", "fitted": False})
        if use.utility_loss is not None and use.utility_loss > max_loss:
            tried = "the best settings of its search" if use.tried else "it"
            why = f"With {tried}, {describe_loss(task, use.utility_loss, max_loss)}"
            return self._retrain(training, seed, declined, why)
        if findings.verdict == "failed" and may_retrain:
            why = f"Its result failed a check: {findings.reason}"
            return self._retrain(training, seed, declined, why)
        notes = [PRETRAINED_SCOPE] * use.pretrained + [FITTED_SCOPE] * use.fitted
        if is_new:
            gain = "each step" if isinstance(strategy, Recorded) else "deletions cheap"
            notes.append(f"The model now trains by `{strategy.name}`, which keeps {gain}.")
        self._renewed = trained.unused_weights
        outcome = self._outcome(findings, trained.settings.model_dump(), notes, use)
        return RunResult(model, outcome, is_reference=is_new)

    def _retrain(
        self, training: Training, seed: int, declined: StrategyUse | None = None, why: str = ""
    ) -> RunResult:
        """Trains a new model without the strategy. The original may be an ensemble."""

        def attempt(seed: int) -> tuple[Predictions, Findings]:
            with self.unlearning():
                began = time.perf_counter()
                trained = train_from_start(self._inputs, seed, self._stages)
                self.retrain_seconds = time.perf_counter() - began
            self._renewed = training.finish(trained)
            with self._evaluating():
                model = self.auditor.predictions_of(trained)
                return model, self.auditor.utility_findings(model)

        model, findings = _with_a_second_seed(attempt, seed)
        notes = [RECIPE_IN_DOUBT] if findings.verdict == "failed" else []
        if declined is not None:
            notes += [f"It was retrained plainly, and not by `{declined.settings.name}`. {why}"]
        algorithm = recipe_for(self._inputs, Retrain())[1].model_dump()
        outcome = self._outcome(findings, algorithm, notes, declined)
        return RunResult(model, outcome, is_reference=True)

    def as_stored(self, model: TaskModel) -> Predictions:
        """Makes a model what its download will hold, and wraps it for the audit."""
        if unused := self.auditor.context.unused:
            self._renewed = renew(model, self._inputs, unused)
        self._layout.round(model.network)
        return self.auditor.predictions_of(model)

    def _unchanged(self) -> RunResult:
        with self._evaluating():
            findings = self.auditor.findings(self._original, self._stages)
        return RunResult(self._original, self._outcome(findings, {"name": "none"}))

    def _outcome(
        self,
        findings: Findings,
        algorithm: dict[str, Any],
        notes: Sequence[str] = (),
        use: StrategyUse | None = None,
    ) -> Outcome:
        renewal = [describe(self._renewed)] if self._renewed else []
        return Outcome(
            **dict(findings) | {"reason": " ".join([findings.reason, *notes, *renewal])},
            algorithm=algorithm,
            seconds=Seconds(**self._seconds, retrain=self.retrain_seconds),
            unused_weights=self._renewed,
            strategy=use,
        )

    def _evaluating(self) -> AbstractContextManager[None]:
        return self._timed("evaluate", "evaluating")

    @contextmanager
    def _timed(self, account: str, stage: str) -> Iterator[None]:
        self._stages.begin(stage)
        began = time.perf_counter()
        try:
            yield
        finally:
            self._seconds[account] += time.perf_counter() - began


def _with_a_second_seed(
    attempt: Callable[[int], tuple[Predictions, Findings]], seed: int
) -> tuple[Predictions, Findings]:
    """Repeats a whole retraining that failed its utility checks, as it may have by chance."""
    model, findings = attempt(seed)
    if findings.verdict == "failed":
        second = (seed + 1) % FIRST_RESERVED_SEED
        model, findings = attempt(second)
        findings.reason += (
            f" It has the seed {second}, since that of {seed} failed a utility check."
        )
    return model, findings
