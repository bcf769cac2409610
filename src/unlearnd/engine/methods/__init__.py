"""Unlearning methods.

A method called `name` is the function `name` in the module `name` of this package. It takes the
model, the inputs, its parameters and a step callback. It changes the model in place, and returns
its parameters with every default resolved.
"""

import copy
from collections.abc import Callable
from pkgutil import resolve_name
from typing import Any

from unlearnd.contracts.methods import (
    ALGORITHMS,
    Auto,
    ConcreteMethod,
    RestartTop,
    Retrain,
    for_task,
)
from unlearnd.engine.methods.restart_top import cut_at
from unlearnd.engine.methods.scope import scoped
from unlearnd.engine.models.classifier import with_head
from unlearnd.engine.models.task_model import TaskModel
from unlearnd.engine.training.device_cache import wait_for
from unlearnd.engine.training.exclusive import reset_exclusive
from unlearnd.engine.training.inputs import UnlearningInputs
from unlearnd.engine.training.loop import OnStep, no_progress, seeded

METHODS: dict[str, Callable[[Any, UnlearningInputs, Any, OnStep], ConcreteMethod]] = {
    name: resolve_name(f"{__name__}.{name}:{name}")
    for name, params in ALGORITHMS.items()
    if params is not Auto
}


def starts_from_scratch(model: TaskModel, inputs: UnlearningInputs, params: ConcreteMethod) -> bool:
    """Tells whether a method keeps nothing of the model's weights, and reads no forget row."""
    if isinstance(params, RestartTop):
        return not cut_at(with_head(model), inputs, params.layer).lower
    return isinstance(params, Retrain)


def apply_method(
    original: TaskModel,
    inputs: UnlearningInputs,
    params: ConcreteMethod,
    seed: int = 0,
    on_step: OnStep = no_progress,
) -> tuple[TaskModel, ConcreteMethod]:
    """Runs a method on a copy of `original`, and gives that copy and the resolved parameters."""
    model = copy.deepcopy(original)
    return model, apply_in_place(model, inputs, params, seed, on_step)


def apply_in_place(
    model: TaskModel,
    inputs: UnlearningInputs,
    params: ConcreteMethod,
    seed: int = 0,
    on_step: OnStep = no_progress,
) -> ConcreteMethod:
    """Runs a method on `model` itself, and gives the resolved parameters.

    It serves callers that measure the model during the run. In a recommender, whatever the method
    leaves of the weights that only the forget rows use is reset.
    """
    params = for_task(params, model.task.name, inputs.factory.recipe)
    with scoped(model, inputs, params), seeded(seed):
        resolved = METHODS[params.name](model, inputs, params, on_step)
    if inputs.reads_subjects and not starts_from_scratch(model, inputs, resolved):
        with seeded(seed):
            reset_exclusive(model, inputs)
    model.eval().zero_grad()
    wait_for(inputs.factory.device)  # callers time the method
    return resolved
