"""Self-distillation with the removed classes masked."""

import numpy as np
import torch
from torch import Tensor

from unlearnd.contracts.methods import Distill
from unlearnd.engine.models.classifier import Classifier
from unlearnd.engine.training.inference import read_out
from unlearnd.engine.training.inputs import UnlearningInputs
from unlearnd.engine.training.loop import OnStep, OptimizerLoop, portion, simple_recipe, steps_for
from unlearnd.engine.training.rows import MiniBatch, Rows

_RETAINED_FEATURE_WEIGHT = 2
"""The feature loss's weight on retained rows, relative to forget rows. It protects accuracy."""


def distill(
    model: Classifier, inputs: UnlearningInputs, params: Distill, on_step: OnStep
) -> Distill:
    """Trains on the original's outputs with the removed classes masked.

    It uses retained rows and the forget rows of removed classes; other forget rows are ignored.
    With `feature_weight`, the last hidden layer is trained towards targets too.
    """
    # Skip forget rows of retained classes: distilling the original's output would reinforce them.
    forget = inputs.forget.at(
        inputs.forget.index[np.isin(inputs.forget.labels, inputs.removed_classes)]
    )
    fraction = params.forget_fraction or min(1, params.max_forget_rows / max(1, len(forget)))
    retain = inputs.retain.sample(params.max_retain_rows)
    shown = forget.share(fraction).index
    shown = np.tile(shown, repeats(params, len(shown), len(retain)))
    rows = retain.at(np.concatenate([shown, retain.index]))
    epochs = params.epochs or max(1, params.min_steps / rows.batch_count(params.batch_size))

    logits, features = _teacher_outputs(model, rows, portion(on_step, 0, 0.2))
    labels = torch.from_numpy(rows.labels).to(model.device)
    forgotten = torch.from_numpy(np.isin(rows.labels, inputs.removed_classes)).to(model.device)
    logits[:, list(inputs.removed_classes)] = -torch.inf
    logits[forgotten] *= params.sharpness
    targets = (logits / params.temperature).softmax(1)
    feature_targets = _without_classes(features, logits / params.temperature, labels, forgotten)
    feature_weights = params.feature_weight * torch.where(forgotten, 1, _RETAINED_FEATURE_WEIGHT)
    variance = features.var(0).sum().item() or 1.0

    def loss(batch: MiniBatch) -> Tensor:
        student, hidden = model.logits_and_features(batch.x)
        outputs = model.task.plain_loss(student / params.temperature, targets[batch.positions])
        distance = (hidden - feature_targets[batch.positions]).square().sum(1) / variance
        return (
            outputs * params.temperature**2 + (feature_weights[batch.positions] * distance).mean()
        )

    head = model.output_parameters(logits.shape[1]).values()
    if params.reset_outputs and all(map(model.may_change, head)):
        model.reset_outputs(np.unique(forget.labels).tolist(), logits.shape[1])
    model.start_training("frozen")
    steps = steps_for(rows, params.batch_size, epochs)
    recipe = simple_recipe(params.optimizer, params.lr, "one_cycle")
    loop = OptimizerLoop(model.parameters(), recipe, steps)
    loop.run(rows.endless(params.batch_size), loss, portion(on_step, 0.2, 1))
    return params.model_copy(update={"forget_fraction": fraction, "epochs": epochs})


def _teacher_outputs(model: Classifier, rows: Rows, on_step: OnStep) -> tuple[Tensor, Tensor]:
    """Gives the original's logits and features. A repeated row is run once."""
    distinct, inverse = np.unique(rows.index, return_inverse=True)
    logits, features = read_out(model, rows.at(distinct), on_step=on_step, as_in_training=True)
    return logits[inverse].to(model.device), features[inverse].to(model.device)


def _without_classes(features: Tensor, logits: Tensor, labels: Tensor, forgotten: Tensor) -> Tensor:
    """Gives feature targets in which a forget row's class mean is swapped for its new classes'.

    Each row keeps its offset from the mean. Pulled onto the mean itself, the rows would form
    clusters tighter than any class, which an attacker could find.
    """
    classes, own = labels.unique(return_inverse=True)
    means = torch.stack([features[labels == label].mean(0) for label in classes])
    stays = torch.isin(classes, labels[~forgotten])
    new = logits[:, classes[stays]].softmax(1) @ means[stays]
    return features + (new - means[own]) * forgotten[:, None]


def repeats(params: Distill, forget_rows: int, retain_rows: int) -> int:
    """Gives how often to repeat the forget rows so that they make up about `min_forget_share`.

    Otherwise a small class among thousands of rows would hardly count in the loss.
    """
    wanted = retain_rows * params.min_forget_share / (1 - params.min_forget_share)
    return max(1, int(wanted / max(1, forget_rows)))
