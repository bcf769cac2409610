"""Ascends the cross-entropy of the forget rows. The loss has no bound, so long runs diverge."""

from torch.nn import functional as F

from unlearnd.contracts.methods import NegativeGradient
from unlearnd.engine.classifier import Classifier
from unlearnd.engine.loop import OnStep, fit
from unlearnd.engine.task import Task


def negative_gradient(
    model: Classifier, task: Task, params: NegativeGradient, on_step: OnStep
) -> NegativeGradient:
    forget = task.forget.share(params.forget_fraction)
    fit(model, forget, params, lambda batch: -F.cross_entropy(model(batch.x), batch.y), on_step)
    return params
