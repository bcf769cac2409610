"""For a language model under the policy `outputs`: `simnpo`, at a rate that it finds.

In one cycle of the rate, the forget rows are pushed until their loss is that of the search's
held-out rows. The rest of the cycle repairs the retained rows. The verdict has other held-out rows.
"""

import copy
import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np
from torch import Tensor

from unlearnd.contracts.errors import Diverged
from unlearnd.contracts.methods import SimNpo
from unlearnd.contracts.report import Candidate
from unlearnd.data.arrays import Index
from unlearnd.engine.audit import CheckSuite
from unlearnd.engine.audit.context import sample
from unlearnd.engine.audit.language.attacker import learning_rate
from unlearnd.engine.audit.language.reading import losses
from unlearnd.engine.audit.predictions import Predictions
from unlearnd.engine.auto.budget import SMALLEST_USEFUL_SHARE
from unlearnd.engine.methods import apply_in_place
from unlearnd.engine.methods.paired import row_means
from unlearnd.engine.models.causal.doubt import odds_and_entropy
from unlearnd.engine.models.language_model import LanguageModel
from unlearnd.engine.models.task_model import TaskModel
from unlearnd.engine.training.inference import read_out
from unlearnd.engine.training.inputs import UnlearningInputs
from unlearnd.engine.training.loop import OnStep

_WATCHED_ROWS, _ROWS_FOR_THE_GOAL, _RETAINED_A_STEP = 16, 256, 16
_ROWS_FOR_THE_ENTROPY = 48
_FEWEST_STEPS, _MOST_STEPS, _FEWEST_EPOCHS = 54, 200, 4
_MOST_RUNS, _FIRST_RATE_SHARE, _RATE_STEP = 4, 0.4, 3
_LOOK_AT = 0.4  # of a run, soon after its rate has peaked
_FIRST_STOP = 1.1
"""Of the original's held-out loss. That rises a little in a run, and the push fades beforehand."""
_LEAST_PROGRESS, _MOST_HARM, _NEAR = 0.1, 0.5, 0.2
"""Shares of the way from the original's loss on the forget rows to that on held-out rows."""

Ending = Literal["diverged", "too fast", "too slow", "near", "too short", "alike"]
"""From the worst to the best. A run that is `near` has the right rate and misses the held-out rows'
loss a little. One that is `too short` hides the rows, and loses utility."""


class _GivenUp(Exception):
    """Ends a run whose rate is plainly wrong."""


@dataclass
class Attempt:
    """A run's model, the settings that make it again, and what became of it."""

    model: Predictions | None
    """`None` if the run was given up."""
    params: SimNpo
    ending: Ending
    candidate: Candidate
    shortfall: float = 0
    """The held-out rows' mean loss, less the forget rows'."""

    @property
    def merit(self) -> tuple[bool, int, int]:
        """Orders the attempts."""
        rank = get_args(Ending).index(self.ending)
        return self.model is not None, -len(self.candidate.failed_checks), rank


class PreferenceSearch:
    """Runs `simnpo` at one rate after another, until the rows look like held-out ones."""

    def __init__(
        self,
        suite: CheckSuite,
        inputs: UnlearningInputs,
        seed: int,
        as_stored: Callable[[TaskModel], Predictions],
        is_too_costly: Callable[[Predictions], bool],
        on_step: OnStep,
    ) -> None:
        """`is_too_costly` tells whether a model loses too much of its utility."""
        self._suite, self._inputs, self._seed = suite, inputs, seed
        self._as_stored, self._is_too_costly, self._on_step = as_stored, is_too_costly, on_step
        self._original = suite.context.original
        self._held_out = sample(suite.context.retained_held_out, _ROWS_FOR_THE_GOAL)
        self._forget = sample(inputs.forget.index, _ROWS_FOR_THE_GOAL)
        self._spent = 0.0
        self.candidates: list[Candidate] = []

    def best(self, allowance: float, *, is_a_limit: bool, rate: float | None = None) -> Attempt:
        """Gives the best of up to four runs. The first runs whatever the `allowance`."""
        params = self._first_settings(allowance, rate)
        best, endings, factor = None, list[Ending](), float(_RATE_STEP)
        while True:
            last_chance = len(endings) + 1 == _MOST_RUNS
            run = self._run(params, may_give_up=not last_chance)
            self.candidates.append(run.candidate)
            endings.append(run.ending)
            best = run if best is None or run.merit >= best.merit else best
            if "too slow" in endings and not {"too fast", "diverged"}.isdisjoint(endings):
                factor = math.sqrt(factor)  # the right rate lies between two that were tried
            params = _corrected(params, run, factor)
            needed = self._spent + SMALLEST_USEFUL_SHARE * _work(params)
            is_spent = is_a_limit and needed > allowance and best.model is not None
            is_stuck = max(endings.count("too short"), endings.count("near")) > 1
            if run.ending == "alike" or is_stuck or last_chance or is_spent:
                return best

    def _first_settings(self, allowance: float, rate: float | None) -> SimNpo:
        recipe = self._inputs.factory.recipe
        goal = _as_a_goal(_FIRST_STOP * _mean_loss(self._original, self._held_out))
        retained = min(_RETAINED_A_STEP, recipe.batch_size if recipe else _RETAINED_A_STEP)
        size = math.ceil(retained / 2)
        # Half of the allowance, so that a second run can correct the rate.
        affordable = np.clip(allowance / 2 / (size + retained), _FEWEST_STEPS, _MOST_STEPS)
        rate = rate or _FIRST_RATE_SHARE * learning_rate(self._original.model, recipe)
        return SimNpo(
            optimizer="adamw",
            lr=float(f"{rate:.3g}"),
            schedule="one_cycle",
            warmup_steps=0,
            momentum=0.5,  # with more, the push runs on long after it has stopped
            steps=max(int(affordable), _FEWEST_EPOCHS * self._inputs.forget.batch_count(size)),
            batch_size=size,
            retain_batch_size=retained,
            forget_weight=0.25,
            per_token=True,
            beta=round(2 / goal, 3),
            stop_loss=goal,
            entropy=round(self._held_out_entropy(), 2),
        )

    def _held_out_entropy(self) -> float:
        def by_row(model: LanguageModel, x: Tensor) -> list[Tensor]:
            values, rows = model.by_token(x, odds_and_entropy)
            return [row_means(values[:, 1], rows, len(x))]

        rows = self._inputs.retain.at(sample(self._held_out, _ROWS_FOR_THE_ENTROPY))
        return float(read_out(self._original.model, rows, by_row)[0].mean())

    def _run(self, params: SimNpo, may_give_up: bool) -> Attempt:
        began, model = time.perf_counter(), copy.deepcopy(self._original.model)
        candidate = Candidate(algorithm={}, outcome="narrow", failed_checks=[], seconds=0)
        attempt, done = Attempt(None, params, "diverged", candidate), 0.0

        def watch(share: float) -> None:
            nonlocal done
            self._on_step(share)
            is_time, done = done < _LOOK_AT <= share, share
            if is_time and may_give_up and (ending := self._glance(model)):
                attempt.ending = ending
                raise _GivenUp

        try:
            resolved = apply_in_place(model, self._inputs, params, self._seed, watch)
            stored = self._as_stored(model)
            attempt.shortfall = self._shortfall(stored)
            attempt.ending = self._ending(stored, candidate)
            attempt.model, attempt.params = stored, SimNpo.model_validate(resolved)
        except _GivenUp:
            candidate.outcome = "failed"
        except Diverged:
            candidate.outcome = "diverged"
        self._spent += done * _work(params)
        candidate.algorithm = attempt.params.model_dump()
        candidate.seconds = time.perf_counter() - began
        return attempt

    def _glance(self, model: TaskModel) -> Ending | None:
        """Tells from a few rows whether a run in progress is hopeless."""
        original, now = self._original, Predictions(model, self._inputs.retain)
        way = max(self._shortfall(original), 1e-3)
        progress, harm = (
            (_mean_loss(now, rows) - _mean_loss(original, rows)) / way
            for rows in (
                sample(r, _WATCHED_ROWS) for r in (self._forget, self._inputs.retain.index)
            )
        )
        if harm > _MOST_HARM:
            return "too fast"
        return "too slow" if progress < _LEAST_PROGRESS else None

    def _ending(self, model: Predictions, candidate: Candidate) -> Ending:
        checks = self._suite.check_outputs(model)
        candidate.failed_checks = [check.name for check in checks if check.outcome == "failed"]
        if not candidate.failed_checks:
            return "too short" if self._is_too_costly(model) else "alike"
        candidate.outcome = "failed"
        if abs(shortfall := self._shortfall(model)) < _NEAR * self._shortfall(self._original):
            return "near"
        return "too fast" if shortfall < 0 else "too slow"

    def _shortfall(self, model: Predictions) -> float:
        return _mean_loss(model, self._held_out) - _mean_loss(model, self._forget)


def _corrected(params: SimNpo, run: Attempt, factor: float) -> SimNpo:
    """Gives the settings of the next run. `factor` is that of a change of the rate."""
    assert params.lr is not None
    assert params.steps is not None
    assert params.stop_loss is not None
    if run.ending == "near":
        return params.model_copy(update={"stop_loss": _as_a_goal(params.stop_loss + run.shortfall)})
    if run.ending == "too short":
        return params.model_copy(update={"steps": 2 * params.steps})
    lr = params.lr * (factor if run.ending == "too slow" else 1 / factor)
    return params.model_copy(update={"lr": float(f"{lr:.3g}")})


def _as_a_goal(loss: float) -> float:
    return float(np.clip(loss, 0.01, 100).round(2))


def _work(params: SimNpo) -> float:
    return (params.steps or 0) * ((params.batch_size or 0) + (params.retain_batch_size or 0))


def _mean_loss(model: Predictions, index: Index) -> float:
    return float(losses(model, index).mean())
