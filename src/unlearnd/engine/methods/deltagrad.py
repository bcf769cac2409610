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
from unlearnd.engine.training.loop import OnStep
from unlearnd.engine.training.record import step_gradient, vector
from unlearnd.engine.training.schedules import recipe_rate_factor
from unlearnd.engine.training.splitter import Splitter
from unlearnd.engine.training.vectors import assign

_ROUNDING = 1e-6
"""Of float32 weights over many steps, as a share of their norm."""


def deltagrad(
    model: Classifier, inputs: UnlearningInputs, params: DeltaGrad, on_step: OnStep
) -> DeltaGrad:
    """Replays the recorded steps without the rows that do not stay, those of earlier requests too.

    Most steps estimate their batch's gradient from the recorded one, and compute only the removed
    rows' part of it.
    """
    record, stays = inputs.required_record(params.name), inputs.retained_mask()
    recipe, weights = inputs.factory.recipe, trained_by_recipe(model, inputs)
    assert recipe is not None
    assert record.gradients is not None
    anchors, splitter = model.anchors(), Splitter()

    def summed_gradient(rows: Index) -> Tensor | float:
        if not len(rows):
            return 0.0
        splitter.backward(inputs.retain.at(rows).whole(), lambda b: model.loss(b.x, b.y), weights)
        return len(rows) * step_gradient(weights, recipe, anchors).double()

    pairs: deque[tuple[Tensor, Tensor]] = deque(maxlen=params.history)
    w = vector(record.weights[0], model.device).double()
    model.start_training()
    with model.in_full_precision():
        for step, batch in enumerate(record.batches()):
            assign(weights, w)
            moved = w - vector(record.weights[step], model.device)
            recorded = vector(record.gradients[step], model.device).double()
            kept, removed = batch[stays[batch]], summed_gradient(batch[~stays[batch]])
            is_due = step < params.burn_in or (step - params.burn_in) % params.period == 0
            if is_due or not pairs:
                of_kept = summed_gradient(kept)
                change = (of_kept + removed) / len(batch) - recorded
                # BFGS needs positive curvature, and learns nothing from a change by rounding.
                if moved @ change > 0 and moved.norm() > _ROUNDING * w.norm():
                    pairs.append((moved, change))
            else:
                of_kept = len(batch) * (recorded + hessian_times(moved, pairs)) - removed
            if len(kept):
                rate = recipe.lr * recipe_rate_factor(recipe, step, record.steps)
                w -= rate * of_kept / len(kept)
            on_step((step + 1) / record.steps)
    if not w.float().isfinite().all():
        raise Diverged("The replay diverged. Lower `period`, so that more steps are exact.")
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
