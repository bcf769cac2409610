"""Convolution transpose, or CT (Cadet et al., 2024)."""

from unlearnd.contracts.methods import Transpose
from unlearnd.engine.models.classifier import Classifier
from unlearnd.engine.models.inspection import square_kernels
from unlearnd.engine.training.inputs import UnlearningInputs
from unlearnd.engine.training.loop import OnStep, fit, task_loss


def transpose(
    model: Classifier, inputs: UnlearningInputs, params: Transpose, on_step: OnStep
) -> Transpose:
    """Swaps each square kernel's rows and columns, then fine-tunes with a cosine schedule.

    It never reads the forget rows.
    """
    for kernel in square_kernels(model):
        if kernel.requires_grad:
            kernel.data.copy_(kernel.data.mT.clone())

    fit(model, inputs.retain, params, task_loss(model), on_step, schedule="cosine")
    return params
