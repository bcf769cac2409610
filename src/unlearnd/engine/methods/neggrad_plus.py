"""NegGrad+ (Kurmanji et al., 2023)."""

from torch import Tensor

from unlearnd.contracts.methods import NegGradPlus
from unlearnd.engine.models.task_model import TaskModel
from unlearnd.engine.training.inputs import UnlearningInputs
from unlearnd.engine.training.loop import OnStep, fit, task_loss
from unlearnd.engine.training.rows import MiniBatch


def neggrad_plus(
    model: TaskModel, inputs: UnlearningInputs, params: NegGradPlus, on_step: OnStep
) -> NegGradPlus:
    """Minimises beta * loss(retained) - (1 - beta) * loss(forget).

    An epoch is a pass over the retained rows.
    """
    partners = inputs.forget.share(params.forget_fraction).endless(params.batch_size)
    loss_on = task_loss(model)

    def loss(batch: MiniBatch) -> Tensor:
        return params.beta * loss_on(batch) - (1 - params.beta) * loss_on(next(partners))

    fit(model, inputs.retain, params, loss, on_step)
    return params
