"""Trains from a fresh start in stages: cycles of the rate, each from the weights of the one before.

The result depends only on the settings and the seed. A `StageCache` saves the work of the stages
that an earlier call has already trained.
"""

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from itertools import pairwise
from typing import Any, TypeVar

import torch
from torch import Tensor

from unlearnd.contracts.recipe import Recipe
from unlearnd.engine.models.task_model import TaskModel
from unlearnd.engine.training.loop import OnStep, portion, seeded

Value = TypeVar("Value")
Cycle = Callable[[Recipe, float, OnStep], object]
"""Trains the model by a recipe, for a number of epochs."""

_DECIMALS = 9  # so that a fraction of the recipe gives back the epochs that it was made from
_SEED_STEP = 1_000_003  # so that a stage does not repeat the batches of a neighbouring seed


class StageCache:
    """Holds the latest weights and features of one deletion's trainings."""

    def __init__(self) -> None:
        self.weights: dict[Hashable, dict[str, Tensor]] = {}
        self._features: dict[Hashable, Any] = {}

    def features(self, key: Hashable, compute: Callable[[], Value]) -> Value:
        """Gives the features of this key. Those of another are dropped, as they may be large."""
        if key not in self._features:
            self._features.clear()
            self._features[key] = compute()
        found: Value = self._features[key]
        return found


_cache: ContextVar[StageCache | None] = ContextVar("stage_cache", default=None)


@contextmanager
def caching_stages() -> Iterator[None]:
    """Lets a block's trainings build on each other. They must share one original and its rows."""
    token = _cache.set(StageCache())
    try:
        yield
    finally:
        _cache.reset(token)


def stage_cache() -> StageCache:
    """Gives the cache of the enclosing `caching_stages`, or else an empty one."""
    return _cache.get() or StageCache()


def stage_ends(earlier: Sequence[float], epochs: float) -> list[float]:
    """Lists the epochs at which all stages end, in order."""
    return [*sorted({end for end in earlier if end < epochs - 1e-6}), epochs]


def train_in_stages(
    model: TaskModel,
    name: str,
    recipe: Recipe,
    ends: Sequence[float],
    cycle: Cycle,
    on_step: OnStep,
) -> None:
    """Trains a restarted model for one cycle up to each of the epochs in `ends`.

    `name` tells trainings of one recipe apart. A longer training wants a lower rate, so a stage's
    peak falls with the cube root of the epochs up to its end.
    """
    cache, seed = _cache.get(), torch.initial_seed()
    ends = [round(end, _DECIMALS) or end for end in ends]
    key, done = (name, repr(recipe), seed, *ends), 0
    if cache and key[:-1] in cache.weights:
        model.network.load_state_dict(cache.weights[key[:-1]])
        done = len(ends) - 1
    spans = list(pairwise([0, *ends]))[done:]
    first, length = spans[0][0], ends[-1] - spans[0][0]
    for stage, (start, end) in enumerate(spans, done):
        settings = recipe.model_copy(update={"lr": recipe.lr * (ends[0] / end) ** (1 / 3)})
        progress = portion(on_step, (start - first) / length, (end - first) / length)
        with seeded(seed + stage * _SEED_STEP) if stage else nullcontext():
            cycle(settings, end - start, progress)
    if cache:
        cache.weights = {key: {k: v.clone() for k, v in model.network.state_dict().items()}}
