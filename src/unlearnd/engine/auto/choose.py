"""Runs `auto`: its candidates in turn, and a full retraining where none of them will do."""

import math
import time
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np

from unlearnd.contracts.checks import CHECKS
from unlearnd.contracts.errors import Diverged
from unlearnd.contracts.methods import Auto, ConcreteMethod, Retrain
from unlearnd.contracts.report import Candidate, Check, Findings, Search, Verdict
from unlearnd.data.arrays import Mask
from unlearnd.engine.audit import Auditor
from unlearnd.engine.audit.attacks.attacker import Attacker
from unlearnd.engine.audit.checks.utility import check_utility
from unlearnd.engine.audit.predictions import Predictions
from unlearnd.engine.auto.budget import QUICK_SECONDS, QUICK_SECONDS_FOR_A_FEW_ROWS, CostModel
from unlearnd.engine.auto.cut import leak_of, with_stand_ins
from unlearnd.engine.auto.proposals import Proposer, last_distill, tolerated_rate
from unlearnd.engine.auto.restarts import RejectedRestart, Restart, RestartPlanner
from unlearnd.engine.auto.search import search, search_and_verdict_rows
from unlearnd.engine.auto.utility_loss import UtilityLoss, utility_loss
from unlearnd.engine.models.classifier import with_head
from unlearnd.engine.models.dataflow import LayerCut
from unlearnd.engine.models.task_model import TaskModel
from unlearnd.engine.training.stages import caching_stages

NO_POWER = "no check could have shown that another method forgot the rows"
NONE_PASSED = "no candidate passed within the budget"
NOT_CONFIRMED = "the best candidate did not pass on the verdict's held-out rows"
_TOO_COSTLY = "the best candidate lost more utility than `max_utility_loss` allows"
ALL_DIVERGED = "Every candidate diverged. Name a method, with a low `lr`."
_BEYOND_CHANCE = 2.0  # standard errors
_FEW = 0.01  # of the retained rows
_WORST_FIRST = ("failed", "inconclusive", "passed")


class Runner(Protocol):
    """Runs and judges methods for `auto`, and keeps their time."""

    auditor: Auditor
    retrain_seconds: float | None

    def apply(
        self, params: ConcreteMethod, seed: int, stage: str = "unlearning"
    ) -> tuple[Predictions, ConcreteMethod]:
        """Runs a method, and gives its model and its resolved parameters."""

    def follow_recipe(
        self, seed: int, *, attacked: bool = True
    ) -> tuple[Predictions, ConcreteMethod, Findings]:
        """Runs a whole retraining, and gives the verdict on it."""

    def judge(
        self, model: Predictions, params: ConcreteMethod, held_out: Mask | None = None
    ) -> Findings:
        """Gives the verdict on the model that a method made."""

    def judge_utility(self, model: Predictions) -> Findings:
        """Gives the verdict on a model that was trained without the rows."""

    def as_stored(self, model: TaskModel) -> Predictions:
        """Makes a model what its download will hold."""

    def progress(self, fraction: float) -> None:
        """Reports the share of the current stage that is done."""

    def unlearning(self, stage: str = "unlearning") -> AbstractContextManager[None]:
        """Begins a stage whose time counts as unlearning."""


@dataclass(frozen=True)
class AutoChoice:
    """The model that `auto` chose, and its verdict."""

    model: Predictions
    params: ConcreteMethod
    findings: Findings


@dataclass
class _Trial:
    """A restart's model, its entry in the report, and its findings if it was audited."""

    model: Predictions
    params: ConcreteMethod
    candidate: Candidate
    loss: UtilityLoss
    leak: float
    findings: Findings | None = None

    @property
    def verdict(self) -> Verdict | None:
        return self.findings.verdict if self.findings else None

    @property
    def is_sound(self) -> bool:
        return not (self.leak or self.candidate.failed_checks)

    @property
    def failed_only_on_utility(self) -> bool:
        return {CHECKS[name].category for name in self.candidate.failed_checks} == {"utility"}

    @property
    def merit(self) -> tuple[int, bool, float]:
        return _WORST_FIRST.index(self.verdict or "failed"), self.is_sound, -self.loss.value


class AutoRun:
    """One run of `auto`. `search` and `candidates` say afterwards what it did."""

    def __init__(self, runner: Runner, auto: Auto, seed: int, max_utility_loss: float) -> None:
        self._runner, self._auto, self._seed = runner, auto, seed
        self._auditor, self._max_loss = runner.auditor, max_utility_loss
        context, inputs = self._auditor.context, self._auditor.inputs
        self._whole_classes = context.partition.only_whole_classes
        self._costs = CostModel(context.original.model, inputs, runner.retrain_seconds)
        self._budget = auto.budget or self._costs.default_budget(self._whole_classes)
        self._may_retrain = auto.fallback == "retrain" and inputs.factory.recipe is not None
        search_rows, self._verdict_rows = search_and_verdict_rows(context.dataset)
        self._suite = self._auditor.suite(held_out=search_rows, short_retraining=None, final=False)
        self._watches = [self._suite]
        """These test what kept layers leak."""
        self.search = Search(
            budget=self._budget.model_dump(exclude_none=True), retrained_because=None
        )
        self.candidates: list[Candidate] = []

    def choose(self, worked_before: Sequence[Mapping[str, Any]] = ()) -> AutoChoice:
        """Gives the first result that passes within the utility allowed, or else the best."""
        with self._runner.unlearning("planning"):
            quick = self._may_retrain and self._costs.retrains_within(self._quick_seconds)
        if quick:
            return self._retrain("that takes only seconds")
        if self._whole_classes and self._auditor.policy == "outputs":
            return self._hide_classes(worked_before)
        with caching_stages():
            return self._try_restarts(worked_before)

    def _allowance(self) -> float:
        return self._costs.allowance(self._budget, is_default=self._auto.budget is None)

    @property
    def _quick_seconds(self) -> float:
        inputs = self._auditor.inputs
        few = len(inputs.forget) <= _FEW * len(inputs.retain) and not self._whole_classes
        few = few or inputs.reads_subjects  # a short training of a recommender loses more
        return QUICK_SECONDS_FOR_A_FEW_ROWS if few and not self._auto.budget else QUICK_SECONDS

    def _retrain(self, because: str, *, attacked: bool = True) -> AutoChoice:
        self.search.retrained_because = because
        return AutoChoice(*self._runner.follow_recipe(self._seed, attacked=attacked))

    def _hide_classes(self, worked_before: Sequence[Mapping[str, Any]]) -> AutoChoice:
        """Searches for a `distill` that passes. It changes the outputs, and leaves the features."""
        runner, auditor = self._runner, self._auditor
        with runner.unlearning("planning"):
            powerless = self._may_retrain and not self._suite.has_power()
        if powerless:
            return self._retrain(NO_POWER)
        with runner.unlearning("planning"):
            rate = tolerated_rate(with_head(auditor.original.model))
            proposer = Proposer(auditor.inputs, last_distill(worked_before), rate)
            best, self.candidates = search(
                self._suite, proposer, lambda p: runner.apply(p, self._seed), self._allowance()
            )
        if self._may_retrain and (best is None or best.diagnosis.margin < 0):
            return self._retrain(NONE_PASSED)
        if best is None:
            raise Diverged(ALL_DIVERGED)
        findings = runner.judge(best.model, best.params, self._verdict_rows)
        if self._may_retrain and findings.verdict != "passed":
            return self._retrain(NOT_CONFIRMED)
        if self._may_retrain and self._is_too_costly(best.model):
            return self._retrain(_TOO_COSTLY)
        return AutoChoice(best.model, best.params, findings)

    def _is_too_costly(self, model: Predictions) -> bool:
        """Retraining costs far more, so a loss of utility that may be chance does not count."""
        loss = utility_loss(self._auditor.context, model)
        return loss.value - _BEYOND_CHANCE * loss.error > self._max_loss

    def _try_restarts(self, worked_before: Sequence[Mapping[str, Any]]) -> AutoChoice:
        """Tries the planned restarts in turn, until one passes within the utility allowed."""
        with self._runner.unlearning("planning"):
            planner = self._planner(worked_before)
        if self._may_retrain and not self._auto.budget and (why := planner.why_hopeless()):
            return self._retrain(why, attacked=False)
        rejected, best = list[RejectedRestart](), dict[LayerCut, _Trial]()
        while planned := self._plan(planner, rejected):
            restart, params = planned
            if isinstance(params, Retrain) and not params.is_short:
                return self._retrain(_why_retrained(planner, rejected))
            if (trial := self._try(restart, params, rejected)) is None:
                rejected.append(RejectedRestart(restart))
                continue
            rejected.append(RejectedRestart(restart, None, trial.loss, trial.leak))
            earlier = None if trial.leak else best.get(restart.cut)
            trial = best[restart.cut] = max(trial, earlier or trial, key=lambda t: t.merit)
            is_allowed = trial.loss.value <= self._max_loss
            is_last_hope = not (self._may_retrain or planner.next_stage(rejected))
            if trial.is_sound and (is_allowed or is_last_hope):
                choice = self._judged(trial)
                if trial.verdict == "passed" and is_allowed:
                    trial.candidate.outcome = "accepted"
                    if isinstance(params, Retrain):
                        self.search.retrained_because = _why_retrained(planner, rejected[:-1])
                    return choice
                if not trial.failed_only_on_utility:  # which another stage may regain
                    rejected[-1] = replace(rejected[-1], verdict=trial.verdict)
        if self._may_retrain:
            last = best.get(rejected[-1].restart.cut)
            only_costly = last is not None and last.is_sound and last.verdict is None
            return self._retrain(_TOO_COSTLY if only_costly else NONE_PASSED, attacked=False)
        if not best:
            raise Diverged(ALL_DIVERGED)
        return self._judged(max(best.values(), key=lambda trial: trial.merit))

    def _planner(self, worked_before: Sequence[Mapping[str, Any]]) -> RestartPlanner:
        """Sets the limits of the restarts, and the rows on which their cut is chosen.

        A default budget binds only where a whole retraining can follow it.
        """
        allowance = wager = math.inf
        if self._auto.budget:
            allowance = self._allowance()
        elif self._may_retrain:
            allowance, wager = self._allowance(), self._costs.wager
        else:
            self.search.budget = {}
        choosing, context = self._suite.attacker, self._auditor.context
        if self._whole_classes:
            choosing, self._watches = Attacker(with_stand_ins(self._suite.context)), []
            removed = context.in_removed_class(np.arange(len(context.dataset)))
            self._verdict_rows = self._verdict_rows | (context.dataset.test & removed)
        # A leak that only the audit finds has cost every stage. So the verdict's rows are tested
        # early too. They can only lower the cut, which helps no leaking one to pass.
        verdicts = self._auditor.suite(held_out=self._verdict_rows, final=False)
        self._watches.append(verdicts)
        return RestartPlanner(
            verdicts,
            self._auditor.inputs,
            allowance,
            may_retrain=self._may_retrain,
            wager=wager,
            max_loss=self._max_loss,
            probing=[choosing, verdicts.attacker],
            worked_before=worked_before,
        )

    def _plan(
        self, planner: RestartPlanner, rejected: Sequence[RejectedRestart]
    ) -> tuple[Restart, ConcreteMethod] | None:
        with self._runner.unlearning("planning"):
            restart = planner.next(rejected)
            return None if restart is None else (restart, planner.params(restart))

    def _try(
        self, restart: Restart, params: ConcreteMethod, rejected: Sequence[RejectedRestart]
    ) -> _Trial | None:
        """Trains a candidate, and measures its utility and what its kept layers leak."""
        began, stage = time.perf_counter(), "unlearning"
        if restart.stage_ends and (gap := rejected[-1].utility_loss):
            stage += f" (stage {len(restart.stage_ends) + 1}, from a loss of {gap.value:.3f})"
        candidate = Candidate(
            algorithm=params.model_dump(), outcome="diverged", failed_checks=[], seconds=0
        )
        self.candidates.append(candidate)
        with self._runner.unlearning():
            try:
                model, params = self._runner.apply(params, self._seed, stage)
                checks = check_utility(self._suite.context, model)
                loss = utility_loss(self._auditor.context, model)
                leaks = (leak_of(watch, model) for watch in self._watches if restart.cut.lower)
                leak = next(filter(None, leaks), None)
            except Diverged:
                return None
            finally:
                candidate.seconds = time.perf_counter() - began
        candidate.algorithm, candidate.utility_loss = params.model_dump(), loss.value
        _note_failures(candidate, checks)
        if leak:
            candidate.outcome = "failed"
            candidate.failed_checks.append(leak.check)
        return _Trial(model, params, candidate, loss, leak.share if leak else 0)

    def _judged(self, trial: _Trial) -> AutoChoice:
        if trial.findings is None:
            trial.findings = self._runner.judge(trial.model, trial.params, self._verdict_rows)
            if trial.verdict == "failed":
                checks = trial.findings.checks
                if trial.findings.from_scratch:  # its other checks are only for information
                    checks = [check for check in checks if check.spec.category == "utility"]
                _note_failures(trial.candidate, checks)
        return AutoChoice(trial.model, trial.params, trial.findings)


def _note_failures(candidate: Candidate, checks: Sequence[Check]) -> None:
    candidate.failed_checks = [check.name for check in checks if check.outcome == "failed"]
    candidate.outcome = "failed" if candidate.failed_checks else "narrow"


def _why_retrained(planner: RestartPlanner, rejected: Sequence[RejectedRestart]) -> str:
    if any(earlier.restart.cut.lower for earlier in rejected):
        return "restarting only the upper layers was not enough"
    return NO_POWER if planner.lacks_power else "that is exact, and nothing else would cost less"
