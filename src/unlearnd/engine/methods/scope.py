"""Confines a method to the layers that it may change."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from unlearnd.contracts.errors import InvalidInput
from unlearnd.contracts.methods import ConcreteMethod
from unlearnd.engine.models import work
from unlearnd.engine.models.anatomy import check_recipe, is_demanding
from unlearnd.engine.models.dataflow import trace
from unlearnd.engine.models.inspection import anatomy_of
from unlearnd.engine.models.task_model import TaskModel
from unlearnd.engine.training.inputs import UnlearningInputs


@contextmanager
def scoped(model: TaskModel, inputs: UnlearningInputs, params: ConcreteMethod) -> Iterator[None]:
    """Checks that a method suits the model, and freezes for a block what it may not change.

    A frozen layer keeps its running statistics too.
    """
    recipe = inputs.factory.recipe
    if not is_demanding(params):
        yield
        return
    check_recipe(params, recipe)
    anatomy = anatomy_of(model, inputs.retain.example())
    anatomy.check(params, recipe, len(inputs.forget) + len(inputs.retain))
    changed = anatomy.changed_by(params, recipe)
    can_be_traced = params.only_layers and model.task.has_logits
    share = _backward_share(model, inputs, changed) if can_be_traced else 1
    with model.changing_only(changed), work.scaled(1, share):
        with work.counting(None), torch.enable_grad():
            if params.only_layers and not model.trial_loss(inputs.retain.example()).requires_grad:
                raise InvalidInput("No gradient reaches these `layers`. Name others.")
        yield


def _backward_share(model: TaskModel, inputs: UnlearningInputs, changed: list[str]) -> float:
    """Gives the share of the network that a gradient passes on its way to these parameters."""
    with work.counting(None):
        cuts = trace(model, inputs.retain.example()).cuts
    return min(cut.share for cut in cuts if cut.lower.isdisjoint(changed))
