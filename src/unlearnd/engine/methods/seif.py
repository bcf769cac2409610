"""The Seif method of the NeurIPS 2023 unlearning competition."""

import torch

from unlearnd.contracts.methods import Seif
from unlearnd.engine.models.classifier import Classifier
from unlearnd.engine.models.inspection import convolutions_or_linears
from unlearnd.engine.training.inputs import UnlearningInputs
from unlearnd.engine.training.loop import OnStep, OptimizerLoop, simple_recipe, steps_for, task_loss


def seif(model: Classifier, inputs: UnlearningInputs, params: Seif, on_step: OnStep) -> Seif:
    """Adds noise to the first layer, then fine-tunes on the retained rows with a cosine schedule.

    It never reads the forget rows.
    """
    weight = convolutions_or_linears(model, next(inputs.retain.in_order(2)).x)[0].weight

    def add_noise(deviation: float) -> None:
        weight.data += deviation * torch.randn(weight.shape).to(weight.device)

    steps = steps_for(inputs.retain, params.batch_size, params.epochs)
    recipe = simple_recipe(params.optimizer, params.lr, "cosine")
    loop = OptimizerLoop(model.parameters(), recipe, steps)
    model.start_training(params.batch_norm)
    add_noise(params.noise)
    for epoch in range(1, params.epochs + 1):
        if epoch == params.epochs:
            add_noise(params.last_noise)
        loop.run(inputs.retain.shuffled(params.batch_size), task_loss(model), on_step)
    return params
