"""`auto` for a language model.

Every method that starts from the trained weights only hides the rows, and a little training brings
them back. So under `weights` it trains anew from the base, as briefly as keeps the model's metric.
"""

import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from unlearnd.contracts.errors import Diverged, InvalidInput
from unlearnd.contracts.methods import Retrain
from unlearnd.contracts.report import Candidate
from unlearnd.engine.audit.checks.utility import check_utility, utility_rows
from unlearnd.engine.audit.context import measured_retain, sample
from unlearnd.engine.audit.predictions import Predictions
from unlearnd.engine.auto.choose import (
    ALL_DIVERGED,
    NO_POWER,
    NONE_PASSED,
    NOT_CONFIRMED,
    AutoChoice,
    AutoRun,
)
from unlearnd.engine.auto.preference import PreferenceSearch
from unlearnd.engine.auto.utility_loss import utility_loss
from unlearnd.engine.training.loop import seeded, steps_for

_FIRST_SHARE, _SECOND_SHARE = 0.08, 0.25
"""Shares of the recipe. The first is all that is lost if the whole must follow."""
_FEWEST_STEPS, _ROWS_TO_PLAN_BY = 20, 200
_NEARLY_THERE = 0.2
"""A second short retraining runs if the first left at most this share of the way from the base."""
_MEMORISED = 0.05
"""The recall by which training rows may lead held-out ones, for a short retraining to be tried."""
_NOTHING_TO_GO_BY = (
    "Without a recipe, `auto` can only train until the rows look like texts that the model never "
    "saw. Add some like them to the dataset, as test rows, or name a method."
)


class LanguageAuto(AutoRun):
    """Retrains a language model or, under `outputs` or without a recipe, hides the rows."""

    def choose(self, worked_before: Sequence[Mapping[str, Any]] = ()) -> AutoChoice:
        """Gives the first result that passes within the utility allowed, or else the best."""
        with self._runner.unlearning("planning"):
            quick = self._may_retrain and self._costs.retrains_within(self._quick_seconds)
        if quick:
            return self._retrain("that takes only seconds", attacked=False)
        if self._may_retrain and self._auditor.policy != "outputs":
            return self._retrain_briefly(worked_before)
        return self._hide(worked_before)

    def _retrain_briefly(self, worked_before: Sequence[Mapping[str, Any]]) -> AutoChoice:
        with self._runner.unlearning("planning"):
            why, shares = self._shares_to_try(worked_before)
        for share in shares:
            began = time.perf_counter()
            try:
                with self._runner.unlearning():
                    model, params = self._runner.apply(Retrain(fraction=share), self._seed)
                    loss = utility_loss(self._auditor.context, model).value
                    checks = check_utility(self._auditor.context, model)
            except Diverged:
                break
            failed = [check.name for check in checks if check.outcome == "failed"]
            is_kept = not failed and loss <= self._max_loss
            self.candidates.append(
                Candidate(
                    algorithm=params.model_dump(),
                    outcome="accepted" if is_kept else "failed" if failed else "narrow",
                    failed_checks=failed,
                    seconds=time.perf_counter() - began,
                    utility_loss=loss,
                )
            )
            if is_kept:
                self.search.retrained_because = "that is exact, and a short one kept the metric"
                return AutoChoice(model, params, self._runner.judge_utility(model))
            if share != shares[-1] and not self._is_nearly_there(model):
                break
        return self._retrain(why, attacked=False)

    def _shares_to_try(self, worked_before: Sequence[Mapping[str, Any]]) -> tuple[str, list[float]]:
        """Lists the short retrainings that may keep the metric, and why the whole would follow."""
        context, inputs = self._auditor.context, self._auditor.inputs
        recipe, missed = inputs.factory.recipe, "a short retraining lost too much utility"
        assert recipe is not None
        if metric := context.task.training_metric:
            seen, unseen = (
                context.original.utility(sample(rows, _ROWS_TO_PLAN_BY), metric).mean()
                for rows in (measured_retain(context.partition), utility_rows(context)[0])
            )
            if seen - unseen > _MEMORISED + self._max_loss:
                return "a shorter one would lose what the model has learnt of the other rows", []
        steps = steps_for(inputs.retain, recipe.batch_size, recipe.epochs)
        shares = [s for s in (_FIRST_SHARE, _SECOND_SHARE) if s * steps >= _FEWEST_STEPS]
        if shares[:1] != [_FIRST_SHARE]:
            return "the recipe has too few steps to be shortened", []
        last = next((a for a in worked_before if a["name"] == "retrain"), {})
        if last.get("fraction") == _SECOND_SHARE:
            return missed, [_SECOND_SHARE]
        return missed, shares

    def _is_nearly_there(self, model: Predictions) -> bool:
        """Tells whether a short retraining came most of the way from the base to the original."""
        context = replace(self._auditor.context, held_out=~self._auditor.context.dataset.train)
        rows = sample(utility_rows(context)[0], _ROWS_TO_PLAN_BY)
        with self._runner.unlearning("planning"), seeded(self._seed):
            base = self._auditor.predictions_of(self._auditor.inputs.factory.fresh())
            start, now, goal = (
                float(m.utility(rows, "log_loss").mean()) for m in (base, model, context.original)
            )
        return 0 < now - goal <= _NEARLY_THERE * (start - goal)

    def _hide(self, worked_before: Sequence[Mapping[str, Any]]) -> AutoChoice:
        runner, auditor = self._runner, self._auditor
        with runner.unlearning("planning"):
            has_rows = len(self._suite.context.retained_held_out) > 0
            powerless = self._may_retrain and not (has_rows and self._suite.has_power())
        if powerless:
            return self._retrain(NO_POWER, attacked=False)
        if not has_rows:
            raise InvalidInput(_NOTHING_TO_GO_BY)
        rate = next((a.get("lr") for a in worked_before if a["name"] == "simnpo"), None)
        with runner.unlearning():
            search = PreferenceSearch(
                self._suite,
                auditor.inputs,
                self._seed,
                runner.as_stored,
                self._is_too_costly,
                runner.progress,
            )
            is_a_limit = self._may_retrain or self._auto.budget is not None
            best = search.best(self._allowance(), is_a_limit=is_a_limit, rate=rate)
        self.candidates, model = search.candidates, best.model
        if self._may_retrain and best.ending != "alike":
            return self._retrain(NONE_PASSED, attacked=False)
        if model is None:
            raise Diverged(ALL_DIVERGED)
        findings = runner.judge(model, best.params, self._verdict_rows)
        if failed := [check.name for check in findings.checks if check.outcome == "failed"]:
            best.candidate.outcome, best.candidate.failed_checks = "failed", failed
        if findings.verdict == "passed":
            best.candidate.outcome = "accepted"
        elif self._may_retrain:
            return self._retrain(NOT_CONFIRMED, attacked=False)
        return AutoChoice(model, best.params, findings)
