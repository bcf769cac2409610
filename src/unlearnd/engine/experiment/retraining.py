"""Trains the models that runs are compared with, stacked where the model allows it."""

import copy
import math
import time
from collections.abc import Iterator, Sequence
from typing import NamedTuple, TypeVar

from unlearnd.contracts.errors import Diverged
from unlearnd.contracts.methods import RestartTop, Retrain
from unlearnd.engine.experiment.stacked.methods import stack_key, train_stack_from_start
from unlearnd.engine.experiment.stacked.sizing import FEWEST_RUNS, most_runs
from unlearnd.engine.methods.retrain import shortened
from unlearnd.engine.models.dataflow import trace
from unlearnd.engine.models.task_model import TaskModel
from unlearnd.engine.strategies.plain import train_from_start
from unlearnd.engine.training.inputs import UnlearningInputs
from unlearnd.engine.training.loop import OnStep, no_progress, portion, seeded
from unlearnd.engine.training.short_recipe import short_recipe

Item = TypeVar("Item")


class Retrained(NamedTuple):
    """One retrained model, with its seed and training time."""

    seed: int
    model: TaskModel | None
    """None if the training diverged."""
    seconds: float
    stacked: bool


def short_retraining(
    original: TaskModel, inputs: UnlearningInputs, work: float
) -> Retrain | RestartTop:
    """Gives the training from a fresh start that `auto` would run for `work` epochs' cost."""
    settings, step_cost = short_recipe(original, inputs)
    one_step = 1 / inputs.retain.batch_count(settings.batch_size)
    epochs = max(round(work / step_cost, 3), one_step)
    if recipe := inputs.factory.recipe:
        return shortened(recipe, settings, epochs)
    first = trace(original, inputs.retain.example()).cuts[0].layer
    return RestartTop(layer=first, epochs=epochs, optimizer=settings.optimizer, lr=settings.lr)


def in_stacks(items: Sequence[Item], most: int) -> list[Sequence[Item]]:
    """Splits items into as few, even groups of at most `most` as possible.

    If the groups would be too small to gain from stacking, each item is its own group.
    """
    count = math.ceil(len(items) / most)
    if count == 0 or len(items) // count < FEWEST_RUNS:
        count = len(items)
    return [items[len(items) * n // count : len(items) * (n + 1) // count] for n in range(count)]


def retrain_each(
    inputs: UnlearningInputs,
    seeds: Sequence[int],
    on_step: OnStep = no_progress,
    *,
    stacked: bool = True,
) -> Iterator[Retrained]:
    """Yields the model that `train_from_start` gives for each seed, in the order of the seeds."""
    most, done = 1, 0
    if stacked and len(seeds) >= FEWEST_RUNS and stack_key(Retrain(), inputs):
        assert inputs.factory.recipe is not None
        with seeded(0):
            most = most_runs(
                inputs.factory.fresh(), inputs.retain, inputs.factory.recipe.batch_size
            )
    for group in in_stacks(seeds, most):
        report = portion(on_step, done / len(seeds), (done + len(group)) / len(seeds))
        done, began = done + len(group), time.perf_counter()
        if len(group) == 1:
            try:
                model = train_from_start(inputs, group[0], report)
            except Diverged:
                model = None
            yield Retrained(group[0], model, time.perf_counter() - began, stacked=False)
            continue
        stack = train_stack_from_start(inputs, group, report)
        seconds = (time.perf_counter() - began) / len(group)
        for run, seed in enumerate(group):
            model = None if stack.diverged[run] else copy.deepcopy(stack.member(run))
            yield Retrained(seed, model, seconds, stacked=True)
