"""beta * CE(retained) - (1 - beta) * CE(forget). An epoch is a pass over the retained rows."""

from torch import Tensor
from torch.nn import functional as F

from unlearnd.contracts.methods import NegGradPlus
from unlearnd.engine.classifier import Classifier
from unlearnd.engine.loop import OnStep, fit
from unlearnd.engine.rows import Batch
from unlearnd.engine.task import Task


def neggrad_plus(
    model: Classifier, task: Task, params: NegGradPlus, on_step: OnStep
) -> NegGradPlus:
    partners = task.forget.share(params.forget_fraction).endless(params.batch_size)

    def cross_entropy(batch: Batch) -> Tensor:
        return F.cross_entropy(model(batch.x), batch.y)

    def loss(batch: Batch) -> Tensor:
        return params.beta * cross_entropy(batch) - (1 - params.beta) * cross_entropy(
            next(partners)
        )

    fit(model, task.retain, params, loss, on_step)
    return params
