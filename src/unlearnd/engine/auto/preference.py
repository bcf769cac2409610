"""For a language model under the policy `outputs`: `simnpo`, at a rate and length that it finds.

A run is watched on a few rows. It is given up early if its rate proves too high or too low, and
ends once the forget rows look like the search's held-out rows. The verdict has other ones.
"""

import copy
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal

import numpy as np

from unlearnd.contracts.errors import Diverged
from unlearnd.contracts.methods import SimNpo
from unlearnd.contracts.report import Candidate
from unlearnd.data.arrays import Index
from unlearnd.engine.audit import CheckSuite
from unlearnd.engine.audit.context import sample
from unlearnd.engine.audit.language.attacker import learning_rate
from unlearnd.engine.audit.language.reading import losses
from unlearnd.engine.audit.predictions import Predictions
from unlearnd.engine.methods import apply_in_place
from unlearnd.engine.models.task_model import TaskModel
from unlearnd.engine.training.inputs import UnlearningInputs
from unlearnd.engine.training.loop import OnStep

_WATCHED_ROWS, _BATCH_SIZE = 24, 8
_FEWEST_STEPS, _MOST_STEPS, _MOST_EPOCHS, _LOOKS = 48, 200, 10, 12
_MOST_RUNS, _FIRST_RATE_SHARE, _RATE_STEP = 4, 0.2, 3
_NEAR, _LEAST_PROGRESS, _MOST_HARM = 0.7, 0.05, 0.25
"""Shares of the way from the original's loss on the forget rows to that on held-out rows."""

Ending = Literal["alike", "too fast", "too slow", "out of steps"]


class _Stop(Exception):
    """Ends a run."""


@dataclass
class Attempt:
    """A run's model, the settings that make it again, and why it ended."""

    model: TaskModel
    params: SimNpo
    ending: Ending
    candidate: Candidate


class PreferenceSearch:
    """Runs `simnpo` at one rate after another, until the rows look like held-out ones."""

    def __init__(
        self,
        suite: CheckSuite,
        inputs: UnlearningInputs,
        seed: int,
        is_useful: Callable[[Predictions], bool],
        on_step: OnStep,
    ) -> None:
        """`is_useful` tells whether a model keeps enough of its utility."""
        self._suite, self._inputs, self._seed = suite, inputs, seed
        self._is_useful, self._on_step = is_useful, on_step
        self._original = original = suite.context.original
        self._forget, self._retain, held_out = (
            sample(rows, _WATCHED_ROWS)
            for rows in (inputs.forget.index, inputs.retain.index, suite.context.retained_held_out)
        )
        self._start = _mean_loss(original, self._forget)
        self._goal = _mean_loss(original, held_out)

    def attempts(self, allowance: float, rate: float | None = None) -> list[Attempt]:
        """Gives every run, the most promising last. The first runs whatever the `allowance`."""
        inputs, tried = self._inputs, list[Attempt]()
        rate = rate or _FIRST_RATE_SHARE * learning_rate(
            self._original.model, inputs.factory.recipe
        )
        longest = max(_MOST_STEPS, _MOST_EPOCHS * inputs.forget.batch_count(_BATCH_SIZE))
        steps = int(np.clip(allowance / (2 * _BATCH_SIZE), _FEWEST_STEPS, longest))
        while len(tried) < _MOST_RUNS:
            params = SimNpo(
                lr=float(f"{rate:.3g}"),
                steps=steps,
                batch_size=_BATCH_SIZE,
                beta=2,
                delta=round(self._goal, 2),
                forget_weight=0.25,
            )
            tried.append(last := self._run(params))
            endings = {attempt.ending for attempt in tried}
            if last.ending not in ("too fast", "too slow") or len(endings) > 1:
                break
            rate = rate / _RATE_STEP if last.ending == "too fast" else rate * _RATE_STEP
        return tried

    def _run(self, params: SimNpo) -> Attempt:
        began, model = time.perf_counter(), copy.deepcopy(self._original.model)
        steps, done = params.steps or 1, 0
        ending: Ending = "out of steps"

        def watch(share: float) -> None:
            nonlocal done, ending
            self._on_step(share)
            done += 1
            if done % max(1, steps // _LOOKS) == 0 and (found := self._look(model, share)):
                ending = found
                raise _Stop

        candidate = Candidate(algorithm={}, outcome="narrow", failed_checks=[], seconds=0)
        try:
            with suppress(_Stop):
                apply_in_place(model, self._inputs, params, self._seed, watch)
        except Diverged:
            ending, candidate.outcome = "too fast", "diverged"
        params = params.model_copy(update={"steps": max(1, done)})
        candidate.algorithm, candidate.seconds = params.model_dump(), time.perf_counter() - began
        model.eval().zero_grad()
        return Attempt(model, params, ending, candidate)

    def _look(self, model: TaskModel, share: float) -> Ending | None:
        now, way = Predictions(model, self._inputs.retain), max(self._goal - self._start, 1e-3)
        progress = (_mean_loss(now, self._forget) - self._start) / way
        harm = (_mean_loss(now, self._retain) - _mean_loss(self._original, self._retain)) / way
        if harm > _MOST_HARM:
            return "too fast"
        if progress < _NEAR:
            return "too slow" if share >= 0.25 and progress < _LEAST_PROGRESS else None
        is_alike = all(check.outcome != "failed" for check in self._suite.check_outputs(now))
        return "alike" if is_alike and self._is_useful(now) else None


def _mean_loss(model: Predictions, index: Index) -> float:
    return float(losses(model, index).mean())
