"""Cross-entropy on the forget rows, each with another label in every pass."""

from torch import Tensor
from torch.nn import functional as F

from unlearnd.contracts.methods import RandomLabels
from unlearnd.engine.classifier import Classifier
from unlearnd.engine.loop import OnStep, fit
from unlearnd.engine.methods.labels import other_label_drawer
from unlearnd.engine.rows import Batch
from unlearnd.engine.task import Task


def random_labels(
    model: Classifier, task: Task, params: RandomLabels, on_step: OnStep
) -> RandomLabels:
    other_labels = other_label_drawer(task)

    def loss(batch: Batch) -> Tensor:
        return F.cross_entropy(model(batch.x), other_labels(batch.y))

    fit(model, task.forget.share(params.forget_fraction), params, loss, on_step)
    return params
