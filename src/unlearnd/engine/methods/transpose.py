"""Convolution transpose, or CT (Cadet et al., 2024)."""

from torch import Tensor

from unlearnd.contracts.methods import Transpose
from unlearnd.engine.models.classifier import Classifier
from unlearnd.engine.models.inspection import square_kernels
from unlearnd.engine.training.inputs import UnlearningInputs
from unlearnd.engine.training.loop import OnStep, OptimizerLoop, steps_for
from unlearnd.engine.training.rows import MiniBatch


def transpose(
    model: Classifier, inputs: UnlearningInputs, params: Transpose, on_step: OnStep
) -> Transpose:
    """Swaps each square kernel's rows and columns, then fine-tunes with a cosine schedule.

    It never reads the forget rows.
    """
    for kernel in square_kernels(model):
        if kernel.requires_grad:
            kernel.data.copy_(kernel.data.mT.clone())

    def loss(batch: MiniBatch) -> Tensor:
        return model.loss(batch.x, batch.y)

    steps = steps_for(inputs.retain, params.batch_size, params.epochs)
    loop = OptimizerLoop(model.parameters(), params.optimizer, params.lr, steps, schedule="cosine")
    model.start_training(params.batch_norm)
    loop.run(inputs.retain.endless(params.batch_size), loss, on_step)
    return params
