"""Forgetting by the neural tangent kernel (Golatkar et al., 2020)."""

import torch
from torch import Tensor
from torch.nn import functional as F

from unlearnd.contracts.methods import Fisher, Ntk
from unlearnd.engine.methods.fisher import add_noise
from unlearnd.engine.methods.gradients import gradients_of, trainable
from unlearnd.engine.models.classifier import Classifier
from unlearnd.engine.training.inputs import UnlearningInputs
from unlearnd.engine.training.loop import OnStep, portion
from unlearnd.engine.training.rows import Rows
from unlearnd.engine.training.vectors import assign, flat

_WEIGHTS_A_PRODUCT = 1024


def ntk(model: Classifier, inputs: UnlearningInputs, params: Ntk, on_step: OnStep) -> Ntk:
    """Moves by the difference between a linearised training on the retained rows and one on all.

    The network is linearised at its trained weights, as in the authors' code.
    """
    assert inputs.factory.recipe is not None
    decay, weights, retain = inputs.factory.recipe.decay_to_init, trainable(model), inputs.retain
    rows = retain.joined(inputs.forget.share(params.forget_fraction))
    jacobian, errors = _linearised(model, weights, rows, portion(on_step, 0, 0.7))
    kernel = errors.new_zeros(len(errors), len(errors))
    for part in jacobian.split(_WEIGHTS_A_PRODUCT, dim=1):  # float64, without a whole copy
        kernel.addmm_(part.double(), part.double().T)

    def trained_on_first(count: int) -> Tensor:
        own = slice(count * len(errors) // len(rows))
        system = kernel[own, own]
        system.diagonal().add_(count * decay)
        dual = torch.cholesky_solve(errors[own, None], torch.linalg.cholesky(system))[:, 0]
        system.diagonal().sub_(count * decay)
        parts = jacobian[own].split(_WEIGHTS_A_PRODUCT, dim=1)
        return -torch.cat([dual @ part.double() for part in parts])

    on_retained, w = trained_on_first(len(retain)), flat(weights).double()
    step = on_retained - trained_on_first(len(rows))
    if params.rescale and step.any():
        anchors = model.anchors()
        missed = w - flat(anchors[weight] for weight in weights) - on_retained
        step *= 1 + 2 * (step @ missed).abs() / (step @ step)  # 2 ‖e‖ |cos(δ, e)| longer
    assign(weights, w + step)
    if params.alpha:
        add_noise(model, retain, Fisher(alpha=params.alpha), portion(on_step, 0.7, 1))
    on_step(1)
    return params


def _linearised(
    model: Classifier, weights: list[Tensor], rows: Rows, on_step: OnStep
) -> tuple[Tensor, Tensor]:
    """Gives the gradient of each logit of each row, and p - y for each."""
    outputs = model.eval()(rows.example()).shape[1]
    jacobian = weights[0].new_empty(len(rows), outputs, sum(w.numel() for w in weights))
    errors = jacobian.new_empty(len(rows), outputs, dtype=torch.float64)
    for n, row in enumerate(rows.in_order(1)):
        logits = model(row.x)[0]
        for output, logit in enumerate(logits):
            jacobian[n, output] = flat(gradients_of(logit, weights))
        errors[n] = logits.detach().double().softmax(0) - F.one_hot(row.y[0], outputs)
        on_step((n + 1) / len(rows))
    return jacobian.flatten(0, 1), errors.flatten()
