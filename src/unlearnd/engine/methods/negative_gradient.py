"""Gradient ascent."""

from unlearnd.contracts.methods import NegativeGradient
from unlearnd.engine.models.task_model import TaskModel
from unlearnd.engine.training.inputs import UnlearningInputs
from unlearnd.engine.training.loop import OnStep, fit


def negative_gradient(
    model: TaskModel, inputs: UnlearningInputs, params: NegativeGradient, on_step: OnStep
) -> NegativeGradient:
    """Maximises the loss on the forget rows. The loss is unbounded, so long runs diverge."""
    forget = inputs.forget.share(params.forget_fraction)
    fit(model, forget, params, lambda batch: -model.loss(batch.x, batch.y), on_step)
    return params
