"""Learns the original's outputs with the removed classes masked, on forget and retained rows."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from unlearnd.contracts.methods import Distill
from unlearnd.engine.classifier import Classifier
from unlearnd.engine.inference import predict_with_features
from unlearnd.engine.loop import Descent, OnStep, portion, steps_for
from unlearnd.engine.rows import Batch
from unlearnd.engine.task import Task


def distill(model: Classifier, task: Task, params: Distill, on_step: OnStep) -> Distill:
    # On a forget row of a class that stays, the original's output is just what must not be learnt.
    forget = task.forget.at(task.forget.index[np.isin(task.forget.labels, task.removed_classes)])
    fraction = params.forget_fraction or min(1, params.max_forget_rows / max(1, len(forget)))
    retain = task.retain.sample(params.max_retain_rows)
    shown = forget.share(fraction).index
    shown = np.tile(shown, repeats(params, len(shown), len(retain)))
    rows = retain.at(np.concatenate([shown, retain.index]))
    epochs = params.epochs or max(1, params.min_steps / rows.batch_count(params.batch_size))

    logits, features = predict_with_features(model, rows, portion(on_step, 0, 0.2), as_targets=True)
    logits, features = logits.to(model.device), features.to(model.device)
    labels = torch.from_numpy(rows.labels).to(model.device)
    forgotten = torch.from_numpy(np.isin(rows.labels, task.removed_classes)).to(model.device)
    logits[:, list(task.removed_classes)] = -torch.inf
    logits[forgotten] *= params.sharpness
    targets = (logits / params.temperature).softmax(1)
    means = torch.stack([features[labels == kept].mean(0) for kept in labels[~forgotten].unique()])
    variance = features.var(0).sum().item() or 1.0

    def loss(batch: Batch) -> Tensor:
        student, hidden = model.logits_and_features(batch.x)
        outputs = F.cross_entropy(student / params.temperature, targets[batch.positions])
        # Retained rows keep their features. A forget row is drawn to the nearest retained class.
        nearest = means[torch.cdist(hidden.detach(), means).argmin(1)]
        places = nearest.where(forgotten[batch.positions, None], features[batch.positions])
        distance = (hidden - places).square().sum(1).mean() / variance
        return outputs * params.temperature**2 + params.feature_weight * distance

    if params.reset_outputs:
        model.reset_outputs(np.unique(forget.labels).tolist(), logits.shape[1])
    model.start_training("frozen")
    steps = steps_for(rows, params.batch_size, epochs)
    descent = Descent(model.parameters(), params.optimizer, params.lr, steps, schedule="one_cycle")
    descent.run(rows.endless(params.batch_size), loss, portion(on_step, 0.2, 1))
    return params.model_copy(update={"forget_fraction": fraction, "epochs": epochs})


def repeats(params: Distill, forget_rows: int, retain_rows: int) -> int:
    """One person among thousands would otherwise hardly count in the loss."""
    wanted = retain_rows * params.min_forget_share / (1 - params.min_forget_share)
    return max(1, int(wanted / max(1, forget_rows)))
