"""Boundary shrink (Chen et al., 2023)."""

import torch
from torch import Tensor

from unlearnd.contracts.errors import InvalidInput
from unlearnd.contracts.methods import BoundaryExpandShrink, BoundaryShrink
from unlearnd.engine.methods.labels import classes_to_choose_from, fit_labels
from unlearnd.engine.models.classifier import Classifier
from unlearnd.engine.training.inputs import UnlearningInputs
from unlearnd.engine.training.loop import OnStep
from unlearnd.engine.training.rows import Rows
from unlearnd.engine.training.splitter import Splitter


def boundary_shrink(
    model: Classifier, inputs: UnlearningInputs, params: BoundaryShrink, on_step: OnStep
) -> BoundaryShrink:
    """Trains each forget row on the class that lies across its nearest decision boundary."""
    forget = inputs.forget.share(params.forget_fraction)
    labels = neighbour_labels(model, forget, params, inputs)
    fit_labels(model, forget, labels, params, on_step)
    return params


def neighbour_labels(
    model: Classifier,
    rows: Rows,
    params: BoundaryShrink | BoundaryExpandShrink,
    inputs: UnlearningInputs,
) -> Tensor:
    """Predicts each row's class after one signed gradient step (FGSM) away from its label."""
    if model.takes_tokens:
        raise InvalidInput("Tokens have no gradient to step along. Use boundary_expand or auto.")
    allowed = classes_to_choose_from(inputs).to(model.device)

    def across(x: Tensor, y: Tensor) -> Tensor:
        x = x.detach().float().requires_grad_()
        loss = model.task.plain_loss(model(x), y, "sum")
        (gradient,) = torch.autograd.grad(loss, x, allow_unused=True)
        if gradient is None:
            raise InvalidInput(
                "No gradient reaches this model's input, as when its first layers run under "
                "`no_grad`, so there is none to step along. Use boundary_expand or auto."
            )
        with torch.no_grad():
            logits: Tensor = model(x + params.epsilon * gradient.sign())
        if params.unflipped == "runner_up":
            logits.scatter_(1, y[:, None], -torch.inf)
            return allowed[logits[:, allowed].argmax(1)]
        return logits.argmax(1)

    model.eval()
    splitter = Splitter()
    return torch.cat([splitter.map(across, x, y) for x, y, _ in rows.in_order(params.batch_size)])
