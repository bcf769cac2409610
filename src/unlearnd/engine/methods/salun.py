"""Random labels on the forget rows and true ones on the rest, for the salient weights alone."""

import torch
from torch import Tensor
from torch.nn import functional as F

from unlearnd.contracts.methods import SalUn
from unlearnd.engine.classifier import Classifier
from unlearnd.engine.loop import OnStep, fit, portion
from unlearnd.engine.methods.gradients import (
    smallest,
    summed_gradients,
    trainable,
)
from unlearnd.engine.methods.labels import forget_then_retain, other_label_drawer
from unlearnd.engine.rows import Batch
from unlearnd.engine.task import Task


def salun(model: Classifier, task: Task, params: SalUn, on_step: OnStep) -> SalUn:
    other_labels = other_label_drawer(task)
    forget, weights = task.forget.share(params.forget_fraction), trainable(model)
    pulls = summed_gradients(model, weights, forget, params.batch_size, portion(on_step, 0, 0.05))
    salient = smallest(-torch.cat([pull.flatten() for pull in pulls]).abs(), params.salient)
    masks = salient.float().split([weight.numel() for weight in weights])
    lr_factors = {
        weight: mask.view(weight.shape) for weight, mask in zip(weights, masks, strict=True)
    }

    def loss(batch: Batch) -> Tensor:
        labels, forgotten = batch.y.clone(), batch.positions < len(forget)
        labels[forgotten] = other_labels(labels[forgotten])
        return F.cross_entropy(model(batch.x), labels)

    rows = forget_then_retain(forget, task.retain)
    fit(model, rows, params, loss, portion(on_step, 0.05, 1), lr_factors=lr_factors)
    return params
