"""The Seif method of the NeurIPS 2023 unlearning competition."""

import torch
from torch import Tensor

from unlearnd.contracts.methods import Seif
from unlearnd.engine.methods.layers import convolutions_or_linears
from unlearnd.engine.models.classifier import Classifier
from unlearnd.engine.training.inputs import UnlearningInputs
from unlearnd.engine.training.loop import OnStep, OptimizerLoop, steps_for
from unlearnd.engine.training.rows import MiniBatch


def seif(model: Classifier, inputs: UnlearningInputs, params: Seif, on_step: OnStep) -> Seif:
    """Adds noise to the first layer, then fine-tunes on the retained rows with a cosine schedule.

    It never reads the forget rows.
    """
    weight = convolutions_or_linears(model, inputs.retain)[0].weight

    def add_noise(deviation: float) -> None:
        weight.data += deviation * torch.randn(weight.shape).to(weight.device)

    def loss(batch: MiniBatch) -> Tensor:
        return model.loss(batch.x, batch.y)

    steps = steps_for(inputs.retain, params.batch_size, params.epochs)
    loop = OptimizerLoop(model.parameters(), params.optimizer, params.lr, steps, schedule="cosine")
    model.start_training(params.batch_norm)
    add_noise(params.noise)
    for epoch in range(1, params.epochs + 1):
        if epoch == params.epochs:
            add_noise(params.last_noise)
        loop.run(inputs.retain.shuffled(params.batch_size), loss, on_step)
    return params
