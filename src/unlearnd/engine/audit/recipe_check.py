"""Retrains an uploaded model by its recipe, where that is quick, and compares the two."""

import time
from collections.abc import Callable

import torch

from unlearnd.contracts.base import FIRST_RESERVED_SEED
from unlearnd.contracts.errors import Diverged
from unlearnd.contracts.recipe_check import RecipeCheck
from unlearnd.engine.audit.auditor import Auditor
from unlearnd.engine.audit.checks.utility import check_utility
from unlearnd.engine.audit.verdict import RECIPE_IN_DOUBT
from unlearnd.engine.strategies.plain import train_from_start
from unlearnd.engine.training.inference import predict
from unlearnd.engine.training.loop import OnStep

_ROWS_TIMED = 64
_SECONDS_BEFORE_A_FORECAST = 5.0


class _OutOfTime(Exception):
    """Ends a retraining that would pass its limit."""


def check_quickly(
    auditor: Auditor, seconds: float, on_step: OnStep, clock: Callable[[], float] = time.monotonic
) -> RecipeCheck:
    """Judges a whole retraining by the utility checks, unless it would take over `seconds`."""
    too_long = RecipeCheck(
        reason=f"A retraining would take over {seconds:g} seconds. Check it with check-recipe."
    )
    if _least_seconds(auditor, clock) > seconds:
        return too_long
    first_step: list[tuple[float, float]] = []

    def watch(share: float) -> None:
        first_step[:] = first_step or [(clock(), share)]  # it also loads and compiles
        spent, done = clock() - first_step[0][0], share - first_step[0][1]
        if spent > min(seconds, _SECONDS_BEFORE_A_FORECAST) and spent > seconds * done:
            raise _OutOfTime
        on_step(share)

    try:
        retrained = train_from_start(auditor.inputs, FIRST_RESERVED_SEED, watch)
        checks = check_utility(auditor.context, auditor.predictions_of(retrained))
        faults = [check.reason for check in checks if check.outcome == "failed"]
    except _OutOfTime:
        return too_long
    except (torch.OutOfMemoryError, MemoryError):
        return RecipeCheck(reason="A retraining ran out of memory. Check it with check-recipe.")
    except Diverged as error:
        faults = [str(error)]
    if faults:
        return RecipeCheck(status="failed", reason=" ".join([*faults, RECIPE_IN_DOUBT]))
    return RecipeCheck(status="passed", reason="A retraining by the recipe is as good a model.")


def _least_seconds(auditor: Auditor, clock: Callable[[], float]) -> float:
    """Gives the time of a retraining's forward passes, so that a large model is never started."""
    rows, recipe = auditor.inputs.retain, auditor.inputs.factory.recipe
    assert recipe is not None
    few = rows.at(rows.index[:_ROWS_TIMED])
    times = []
    for _ in range(2):  # the first pass also loads and compiles
        began = clock()
        predict(auditor.original.model, few)
        times.append(clock() - began)
    epochs = min(recipe.epochs, recipe.patience or recipe.epochs)
    # A small network's time is overhead for each batch, which a larger batch does not raise.
    return min(times) * epochs * len(rows) / max(len(few), recipe.batch_size)
