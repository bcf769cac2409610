"""NegGrad+ (Kurmanji et al., 2023)."""

from torch import Tensor

from unlearnd.contracts.methods import NegGradPlus
from unlearnd.engine.models.classifier import Classifier
from unlearnd.engine.training.inputs import UnlearningInputs
from unlearnd.engine.training.loop import OnStep, fit
from unlearnd.engine.training.rows import MiniBatch


def neggrad_plus(
    model: Classifier, inputs: UnlearningInputs, params: NegGradPlus, on_step: OnStep
) -> NegGradPlus:
    """Minimises beta * loss(retained) - (1 - beta) * loss(forget).

    An epoch is a pass over the retained rows.
    """
    partners = inputs.forget.share(params.forget_fraction).endless(params.batch_size)

    def task_loss(batch: MiniBatch) -> Tensor:
        return model.loss(batch.x, batch.y)

    def loss(batch: MiniBatch) -> Tensor:
        return params.beta * task_loss(batch) - (1 - params.beta) * task_loss(next(partners))

    fit(model, inputs.retain, params, loss, on_step)
    return params
