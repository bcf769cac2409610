"""Runs `auto`: its candidates in turn, and a full retraining where none of them will do."""

import time
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, Protocol

from unlearnd.contracts.errors import Diverged
from unlearnd.contracts.methods import Auto, ConcreteMethod, Retrain
from unlearnd.contracts.report import Candidate, CandidateOutcome, Findings, Search, Verdict
from unlearnd.data.arrays import Mask
from unlearnd.engine.audit import Auditor
from unlearnd.engine.audit.checks.utility import check_utility
from unlearnd.engine.audit.predictions import Predictions
from unlearnd.engine.auto.budget import QUICK_SECONDS, QUICK_SECONDS_FOR_A_FEW_ROWS, CostModel
from unlearnd.engine.auto.proposals import Proposer, last_distill, tolerated_rate
from unlearnd.engine.auto.restarts import RejectedRestart, RestartPlanner
from unlearnd.engine.auto.search import search, search_and_verdict_rows
from unlearnd.engine.auto.utility_loss import utility_loss

_NO_POWER = "no check could have shown that another method forgot the rows"
_NONE_PASSED = "no candidate passed within the budget"
_TOO_COSTLY = "the best candidate lost more utility than `max_utility_loss` allows"
_ALL_DIVERGED = "Every candidate diverged. Name a method, with a low `lr`."
_BEYOND_CHANCE = 2.0  # standard errors
_FEW = 0.01  # of the retained rows
_WORST_FIRST = ("failed", "inconclusive", "passed")


class Runner(Protocol):
    """Runs and judges methods for `auto`, and keeps their time."""

    auditor: Auditor
    retrain_seconds: float | None

    def apply(self, params: ConcreteMethod, seed: int) -> tuple[Predictions, ConcreteMethod]:
        """Runs a method, and gives its model and its resolved parameters."""

    def judge(
        self, model: Predictions, params: ConcreteMethod, held_out: Mask | None = None
    ) -> Findings:
        """Gives the verdict on the model that a method made."""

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
    """A restart's model and utility loss, and its findings if it was audited."""

    model: Predictions
    params: ConcreteMethod
    loss: float
    findings: Findings | None = None
    is_final: bool = False

    @property
    def verdict(self) -> Verdict | None:
        return self.findings.verdict if self.findings else None

    @property
    def merit(self) -> tuple[int, float]:
        return _WORST_FIRST.index(self.verdict or "failed"), -self.loss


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
        self.search = Search(
            budget=self._budget.model_dump(exclude_none=True), retrained_because=None
        )
        self.candidates: list[Candidate] = []

    def choose(self, worked_before: Sequence[Mapping[str, Any]] = ()) -> AutoChoice:
        """Gives the first result that passes within the utility allowed, or else the best."""
        with self._runner.unlearning("planning"):
            quick = self._may_retrain and self._costs.retrains_within(self._quick_seconds)
            allowance = self._costs.allowance(self._budget, is_default=self._auto.budget is None)
        if quick:
            return self._retrain("that takes only seconds")
        if self._whole_classes and self._auditor.policy == "outputs":
            return self._hide_classes(allowance, worked_before)
        return self._try_restarts(allowance)

    @property
    def _quick_seconds(self) -> float:
        inputs = self._auditor.inputs
        few = len(inputs.forget) <= _FEW * len(inputs.retain) and not self._whole_classes
        return QUICK_SECONDS_FOR_A_FEW_ROWS if few and not self._auto.budget else QUICK_SECONDS

    def _retrain(self, because: str) -> AutoChoice:
        self.search.retrained_because = because
        with self._runner.unlearning():
            model, params = self._runner.apply(Retrain(), self._seed)
        return AutoChoice(model, params, self._runner.judge(model, params))

    def _hide_classes(
        self, allowance: float, worked_before: Sequence[Mapping[str, Any]]
    ) -> AutoChoice:
        """Searches for a `distill` that passes. It changes the outputs, and leaves the features."""
        runner, auditor = self._runner, self._auditor
        with runner.unlearning("planning"):
            powerless = self._may_retrain and not self._suite.has_power()
        if powerless:
            return self._retrain(_NO_POWER)
        with runner.unlearning("planning"):
            rate = tolerated_rate(auditor.original.model)
            proposer = Proposer(auditor.inputs, last_distill(worked_before), rate)
            best, self.candidates = search(
                self._suite, proposer, lambda params: runner.apply(params, self._seed), allowance
            )
        if self._may_retrain and (best is None or best.diagnosis.margin < 0):
            return self._retrain(_NONE_PASSED)
        if best is None:
            raise Diverged(_ALL_DIVERGED)
        findings = runner.judge(best.model, best.params, self._verdict_rows)
        if self._may_retrain and findings.verdict != "passed":
            return self._retrain("the best candidate did not pass on the verdict's held-out rows")
        if self._may_retrain:
            loss = utility_loss(auditor.context, best.model)
            # Retraining costs far more, so a loss that may be chance must not trigger it.
            if loss.value - _BEYOND_CHANCE * loss.error > self._max_loss:
                return self._retrain(_TOO_COSTLY)
        return AutoChoice(best.model, best.params, findings)

    def _try_restarts(self, allowance: float) -> AutoChoice:
        """Tries the planned restarts in turn, until one passes within the utility allowed."""
        runner, inputs = self._runner, self._auditor.inputs
        with runner.unlearning("planning"):
            planner = RestartPlanner(self._suite, inputs, allowance, may_retrain=self._may_retrain)
            restart = planner.next([])
        rejected, nearest = list[RejectedRestart](), None
        while restart is not None:
            result = self._try(planner.params(restart))
            if result and result.findings and result.is_final:
                if isinstance(result.params, Retrain):
                    self.search.retrained_because = _why_retrained(planner, rejected)
                return AutoChoice(result.model, result.params, result.findings)
            if result and (nearest is None or result.merit > nearest.merit):
                nearest = result
            rejected.append(
                RejectedRestart(restart, result.verdict, result.loss)
                if result
                else RejectedRestart(restart)
            )
            with runner.unlearning("planning"):
                restart = planner.next(rejected)
        if self._may_retrain:
            only_costly = self.candidates[-1].outcome == "narrow" and rejected[-1].verdict is None
            return self._retrain(_TOO_COSTLY if only_costly else _NONE_PASSED)
        if nearest is None:
            raise Diverged(_ALL_DIVERGED)
        model, params = nearest.model, nearest.params
        return AutoChoice(
            model, params, nearest.findings or runner.judge(model, params, self._verdict_rows)
        )

    def _try(self, params: ConcreteMethod) -> _Trial | None:
        """Runs a candidate, and gives a verdict on it if it could be the result."""
        began = time.perf_counter()
        with self._runner.unlearning():
            try:
                model, params = self._runner.apply(params, self._seed)
                checks = check_utility(self._suite.context, model)
            except Diverged:
                self._note(params, "diverged", [], time.perf_counter() - began)
                return None
            result = _Trial(model, params, utility_loss(self._auditor.context, model).value)
        seconds = time.perf_counter() - began
        is_whole = isinstance(params, Retrain) and not params.is_short
        is_sound = all(check.outcome != "failed" for check in checks)
        is_allowed = result.loss <= self._max_loss
        if is_whole or (is_sound and (is_allowed or not self._may_retrain)):
            result.findings = self._runner.judge(model, params, self._verdict_rows)
            checks = [] if result.verdict == "passed" else result.findings.checks
        result.is_final = is_whole or (result.verdict == "passed" and is_allowed)
        failed = [check.name for check in checks if check.outcome == "failed"]
        outcome: CandidateOutcome = "accepted" if result.is_final else "narrow"
        self._note(params, "failed" if failed else outcome, failed, seconds)
        return result

    def _note(
        self, params: ConcreteMethod, outcome: CandidateOutcome, failed: list[str], seconds: float
    ) -> None:
        algorithm = params.model_dump()
        self.candidates.append(
            Candidate(algorithm=algorithm, outcome=outcome, failed_checks=failed, seconds=seconds)
        )


def _why_retrained(planner: RestartPlanner, rejected: Sequence[RejectedRestart]) -> str:
    if rejected:
        return "restarting only the upper layers was not enough"
    return _NO_POWER if planner.lacks_power else "that is exact, and nothing else would cost less"
