"""NegGrad+ (Kurmanji et al., 2023)."""

import math

from torch import Tensor

from unlearnd.contracts.methods import NegGradPlus
from unlearnd.engine.models.task_model import TaskModel
from unlearnd.engine.training.inputs import UnlearningInputs
from unlearnd.engine.training.loop import OnStep, fit, task_loss
from unlearnd.engine.training.rows import MiniBatch


def neggrad_plus(
    model: TaskModel, inputs: UnlearningInputs, params: NegGradPlus, on_step: OnStep
) -> NegGradPlus:
    """Minimises beta * loss(retained) - (1 - beta) * loss(forget)."""
    forget, size = inputs.forget.share(params.forget_fraction), params.batch_size
    partners = forget.endless(math.ceil(size / model.accumulation_steps))  # for each part
    loss_on = task_loss(model)

    def loss(batch: MiniBatch) -> Tensor:
        return params.beta * loss_on(batch) - (1 - params.beta) * loss_on(next(partners))

    share = forget.batch_count(size) / inputs.retain.batch_count(size)
    epochs = params.epochs * (share if params.epochs_of == "forget" else 1)
    fit(model, inputs.retain, params.model_copy(update={"epochs": epochs}), loss, on_step)
    return params
