"""Regret unlearning (Jutglar Puig, 2025)."""

import torch
from torch import Tensor

from unlearnd.contracts.methods import Regret
from unlearnd.engine.models.inspection import anatomy_of
from unlearnd.engine.models.task_model import TaskModel
from unlearnd.engine.training.inputs import UnlearningInputs
from unlearnd.engine.training.loop import OnStep, fit
from unlearnd.engine.training.rows import MiniBatch


def regret(model: TaskModel, inputs: UnlearningInputs, params: Regret, on_step: OnStep) -> Regret:
    """Minimises the retained rows' loss plus c * exp(-|w - w0|^2). It never reads forget rows."""
    layers, keys = covered(model, inputs, params)
    weights = [model.network.get_parameter(key) for key in keys]

    def flat() -> Tensor:
        return torch.cat([weight.flatten() for weight in weights])

    original_weights = flat().detach()

    def loss(batch: MiniBatch) -> Tensor:
        nearness = penalty(flat() - original_weights, params.squared)
        return model.loss(batch.x, batch.y) + params.c * nearness

    fit(model, inputs.retain, params, loss, on_step)
    return params.model_copy(update={"layers": layers})


def penalty(moved: Tensor, squared: bool) -> Tensor:
    """Gives exp(-d), where d is the L2 norm of the weight change `moved`, or its square."""
    # At zero the norm's gradient is 0; that of a square root would be NaN.
    distance = moved.square().sum() if squared else torch.linalg.vector_norm(moved)
    return torch.exp(-distance)


def covered(
    model: TaskModel, inputs: UnlearningInputs, params: Regret
) -> tuple[list[str], list[str]]:
    """Gives the layers that the penalty covers, and the keys of their weights."""
    if params.layers:
        return params.layers, anatomy_of(model, inputs.retain.example()).under(params.layers)
    keys = [key for key, _ in model.network.named_parameters()]
    return list(dict.fromkeys(key.partition(".")[0] for key in keys)), keys
