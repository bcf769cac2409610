"""Random relabelling."""

from torch import Tensor

from unlearnd.contracts.methods import RandomLabels
from unlearnd.engine.methods.labels import other_label_drawer
from unlearnd.engine.models.classifier import Classifier
from unlearnd.engine.training.inputs import UnlearningInputs
from unlearnd.engine.training.loop import OnStep, fit
from unlearnd.engine.training.rows import MiniBatch


def random_labels(
    model: Classifier, inputs: UnlearningInputs, params: RandomLabels, on_step: OnStep
) -> RandomLabels:
    """Trains on the forget rows with random wrong labels, drawn anew in every pass."""
    other_labels = other_label_drawer(inputs)

    def loss(batch: MiniBatch) -> Tensor:
        return model.loss(batch.x, other_labels(batch.y))

    fit(model, inputs.forget.share(params.forget_fraction), params, loss, on_step)
    return params
