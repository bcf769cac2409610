"""DeltaGrad (Wu et al., 2020)."""

from collections import deque
from collections.abc import Iterable

import torch
from torch import Tensor

from unlearnd.contracts.errors import Diverged
from unlearnd.contracts.methods import DeltaGrad
from unlearnd.data.arrays import Index
from unlearnd.engine.methods.gradients import trained_by_recipe
from unlearnd.engine.models.classifier import Classifier
from unlearnd.engine.training.inputs import UnlearningInputs
from unlearnd.engine.training.loop import OnStep, task_loss
from unlearnd.engine.training.record import step_gradient
from unlearnd.engine.training.schedules import recipe_rate_factor
from unlearnd.engine.training.splitter import Splitter
from unlearnd.engine.training.vectors import assign

_ROUNDING = 1e-6
"""Of float32 weights over many steps, as a share of their norm."""
_MOST_CORRECTION = 0.25
"""How far the Hessian's term may move the weights in one step, as a share of their distance from
the recorded ones. Beyond that the loss is not smooth enough, as at a ReLU's kink."""
_MOST_ERROR = 0.1
"""How far an estimate may miss an exact step, as a share of the same distance."""


def deltagrad(
    model: Classifier, inputs: UnlearningInputs, params: DeltaGrad, on_step: OnStep
) -> DeltaGrad:
    """Replays the recorded steps without the rows that do not stay, those of earlier requests too.

    Most steps estimate their batch's gradient from the recorded one, and compute only the removed
    rows' part of it. That needs a convex, smooth loss, so a step is exact wherever the last exact
    step found negative curvature or a poor estimate, or its own estimate is too large.
    """
    record, stays = inputs.required_record(params.name), inputs.retained_mask()
    recipe, weights = inputs.factory.recipe, trained_by_recipe(model, inputs)
    assert recipe is not None
    assert record.gradients is not None
    anchors, splitter = model.anchors(), Splitter()

    def summed_gradient(rows: Index) -> Tensor | float:
        if not len(rows):
            return 0.0
        splitter.backward(inputs.retain.at(rows).whole(), task_loss(model), weights)
        return len(rows) * step_gradient(weights, recipe, anchors).double()

    pairs: deque[tuple[Tensor, Tensor]] = deque(maxlen=params.history)
    of_kept: Tensor | float
    is_accurate = True
    w = torch.tensor(record.weights[0], device=model.device).double()
    model.start_training()
    with model.in_full_precision():
        for step, batch in enumerate(record.batches()):
            assign(weights, w)
            moved = w - torch.tensor(record.weights[step], device=model.device)
            recorded = torch.tensor(record.gradients[step], device=model.device).double()
            kept, removed = batch[stays[batch]], summed_gradient(batch[~stays[batch]])
            is_due = step < params.burn_in or (step - params.burn_in) % params.period == 0
            rate = recipe.lr * recipe_rate_factor(recipe, step, record.steps)
            distance = moved.norm()
            estimate = hessian_times(moved, pairs) if pairs else None
            if (
                estimate is not None
                and is_accurate
                and not is_due
                and rate * estimate.norm() <= _MOST_CORRECTION * distance
            ):
                of_kept = len(batch) * (recorded + estimate) - removed
            else:
                of_kept = summed_gradient(kept)
                change = (of_kept + removed) / len(batch) - recorded
                if distance > _ROUNDING * w.norm():  # a change by rounding shows no curvature
                    if estimate is not None:
                        error = rate * (estimate - change).norm()
                        is_accurate = bool(error < _MOST_ERROR * distance)
                    if moved @ change > 0:
                        pairs.append((moved, change))
                    else:
                        pairs.clear()
            if len(kept):
                w -= rate * of_kept / len(kept)
            on_step((step + 1) / record.steps)
    if not w.float().isfinite().all():
        raise Diverged(
            "The replay diverged: without these rows, the loss is not convex and smooth enough "
            "for the recorded steps. Retrain instead."
        )
    assign(weights, w)
    return params


def hessian_times(v: Tensor, pairs: Iterable[tuple[Tensor, Tensor]]) -> Tensor:
    """Multiplies `v` by the BFGS estimate of the Hessian from pairs (Δw, Δg), the oldest first.

    This is the compact form of Byrd, Nocedal and Schnabel (1994).
    """
    s, y = (torch.stack(side) for side in zip(*pairs, strict=True))
    products = s @ y.T
    sigma, lower = products[-1, -1] / (s[-1] @ s[-1]), products.tril(-1)
    middle = torch.cat(
        [
            torch.cat([sigma * s @ s.T, lower], dim=1),
            torch.cat([lower.T, -products.diag().diag()], dim=1),
        ]
    )
    both = torch.cat([sigma * s, y])
    result: Tensor = sigma * v - torch.linalg.solve(middle, both @ v) @ both
    return result
