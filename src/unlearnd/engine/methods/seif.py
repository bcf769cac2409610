"""Noise on the first layer, then a cosine schedule on the retained rows. Reads no forget row."""

import torch
from torch import Tensor
from torch.nn import functional as F

from unlearnd.contracts.methods import Seif
from unlearnd.engine.classifier import Classifier
from unlearnd.engine.loop import Descent, OnStep, steps_for
from unlearnd.engine.methods.layers import convolutions_or_linears
from unlearnd.engine.rows import Batch
from unlearnd.engine.task import Task


def seif(model: Classifier, task: Task, params: Seif, on_step: OnStep) -> Seif:
    weight = convolutions_or_linears(model, task.retain)[0].weight

    def add_noise(deviation: float) -> None:
        weight.data += deviation * torch.randn(weight.shape).to(weight.device)

    def loss(batch: Batch) -> Tensor:
        return F.cross_entropy(model(batch.x), batch.y)

    steps = steps_for(task.retain, params.batch_size, params.epochs)
    descent = Descent(model.parameters(), params.optimizer, params.lr, steps, schedule="cosine")
    model.start_training(params.batch_norm)
    add_noise(params.noise)
    for epoch in range(1, params.epochs + 1):
        if epoch == params.epochs:
            add_noise(params.last_noise)
        descent.run(task.retain.shuffled(params.batch_size), loss, on_step)
    return params
