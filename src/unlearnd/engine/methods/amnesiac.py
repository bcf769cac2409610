"""Gives the forget rows random other labels, once, and trains on them among the retained rows."""

import torch
from torch import Tensor
from torch.nn import functional as F

from unlearnd.contracts.methods import Amnesiac
from unlearnd.engine.classifier import Classifier
from unlearnd.engine.loop import OnStep, fit
from unlearnd.engine.methods.labels import forget_then_retain, other_label_drawer
from unlearnd.engine.rows import Batch
from unlearnd.engine.task import Task


def amnesiac(model: Classifier, task: Task, params: Amnesiac, on_step: OnStep) -> Amnesiac:
    forget = task.forget.share(params.forget_fraction)
    rows = forget_then_retain(forget, task.retain)
    labels = torch.tensor(rows.labels, device=model.device)
    labels[: len(forget)] = other_label_drawer(task)(labels[: len(forget)])

    def loss(batch: Batch) -> Tensor:
        return F.cross_entropy(model(batch.x), labels[batch.positions])

    fit(model, rows, params, loss, on_step)
    return params
