"""Learns the original's outputs with the removed classes masked, on forget and retained rows."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from unlearnd.contracts.methods import Distill
from unlearnd.engine.classifier import Classifier
from unlearnd.engine.inference import predict
from unlearnd.engine.loop import Descent, OnStep, portion, steps_for
from unlearnd.engine.rows import Batch
from unlearnd.engine.task import Task


def distill(model: Classifier, task: Task, params: Distill, on_step: OnStep) -> Distill:
    # On a forget row of a class that stays, the original's output is just what must not be learnt.
    forget = task.forget.at(task.forget.index[np.isin(task.forget.labels, task.removed_classes)])
    fraction = params.forget_fraction or min(1, params.max_forget_rows / max(1, len(forget)))
    retain = task.retain.sample(params.max_retain_rows)
    rows = retain.at(np.concatenate([forget.share(fraction).index, retain.index]))
    epochs = params.epochs or max(1, params.min_steps / rows.batch_count(params.batch_size))

    teacher = predict(model, rows, portion(on_step, 0, 0.2)).to(model.device)
    teacher[:, list(task.removed_classes)] = -torch.inf
    targets = (teacher / params.temperature).softmax(1)

    def loss(batch: Batch) -> Tensor:
        student = model(batch.x) / params.temperature
        return F.cross_entropy(student, targets[batch.positions]) * params.temperature**2

    model.start_training("frozen")
    steps = steps_for(rows, params.batch_size, epochs)
    descent = Descent(model.parameters(), params.optimizer, params.lr, steps, schedule="one_cycle")
    descent.run(rows.endless(params.batch_size), loss, portion(on_step, 0.2, 1))
    return params.model_copy(update={"forget_fraction": fraction, "epochs": epochs})
