"""SSSE: single-step sample erasure (Peste et al., 2021)."""

import torch
from torch import Tensor

from unlearnd.contracts.errors import Diverged
from unlearnd.contracts.methods import Ssse
from unlearnd.engine.methods.gradients import gradients_of, trainable
from unlearnd.engine.models.classifier import Classifier
from unlearnd.engine.training.inputs import UnlearningInputs
from unlearnd.engine.training.loop import OnStep
from unlearnd.engine.training.rows import MiniBatch
from unlearnd.engine.training.vectors import assign, flat

_ROWS_AT_ONCE = 128


def ssse(model: Classifier, inputs: UnlearningInputs, params: Ssse, on_step: OnStep) -> Ssse:
    """Adds epsilon / (n - k) * F⁻¹ * the summed gradient of the k forget rows.

    F is the damped empirical Fisher of all n rows. One solve gives what the authors get by n
    Sherman-Morrison updates.
    """
    weights, forget = trainable(model.eval()), inputs.forget.share(params.forget_fraction)
    rows, w = inputs.forget.joined(inputs.retain), flat(weights).double()
    width = params.block_size_for(len(w))

    def gradient(row: MiniBatch) -> Tensor:
        loss = model.task.loss(model(row.x), row.y, "none").mean()  # keeps a class's weight
        return flat(gradients_of(loss, weights)).double()

    blocks = [w.new_zeros(len(part), len(part)) for part in w.split(width)]
    done, at_once = 0, min(_ROWS_AT_ONCE, width)
    for positions in torch.arange(len(rows)).split(at_once):
        each = torch.stack([gradient(rows.take(one)) for one in positions.split(1)])
        for block, part in zip(blocks, each.split(width, dim=1), strict=True):
            block.addmm_(part.T, part, alpha=1 / len(rows))
        on_step((done := done + len(positions)) / len(rows))

    summed, steps = sum(map(gradient, forget.in_order(1)), torch.zeros_like(w)), []
    for block, part in zip(blocks, summed.split(width), strict=True):
        block.diagonal().add_(params.damping)
        factor, failed = torch.linalg.cholesky_ex(block)
        if failed:
            raise Diverged("The Fisher cannot be inverted. Raise `damping`.")
        steps.append(torch.cholesky_solve(part[:, None], factor)[:, 0])
    assign(weights, w + params.epsilon / (len(rows) - len(forget)) * torch.cat(steps))
    return params.model_copy(update={"block_size": width})
