"""Fisher forgetting (Golatkar et al., 2020)."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn

from unlearnd.contracts.methods import Fisher
from unlearnd.engine.methods.gradients import gradients_of, trainable
from unlearnd.engine.models.classifier import Classifier
from unlearnd.engine.training.inputs import UnlearningInputs
from unlearnd.engine.training.loop import OnStep
from unlearnd.engine.training.rows import Rows


def fisher(model: Classifier, inputs: UnlearningInputs, params: Fisher, on_step: OnStep) -> Fisher:
    """Adds noise of variance alpha * min(1 / F, cap); F is the retained rows' diagonal Fisher.

    The output weights of the classes that this request removes are zeroed first.
    """
    add_noise(model, inputs.retain, params, on_step, lambda: _zero_output_rows(model, inputs))
    return params


def add_noise(
    model: Classifier,
    retain: Rows,
    params: Fisher,
    on_step: OnStep,
    centre: Callable[[], object] = tuple,
) -> None:
    """Takes the Fisher, lets `centre` move the weights, and adds the noise."""
    weights, rows = trainable(model), retain.sample(params.max_retain_rows)
    information = _diagonal_fisher(model, weights, rows, params.max_classes, on_step)
    embeddings = [layer for layer in model.modules() if isinstance(layer, nn.Embedding)]
    padding = {layer.weight: layer.padding_idx for layer in embeddings}
    with torch.no_grad():
        centre()
        for weight, f in zip(weights, information, strict=True):
            deviation = (params.alpha * f.reciprocal().clamp(max=params.cap)).sqrt()
            if padding.get(weight) is not None:  # it is used, but gets no gradient, so F is 0
                deviation[padding[weight]] = 0
            weight += deviation * torch.randn(weight.shape).to(weight.device)


def _diagonal_fisher(
    model: Classifier, weights: list[Tensor], rows: Rows, most_classes: int, on_step: OnStep
) -> list[Tensor]:
    """Gives the mean over rows of the sum over classes of p * (the gradient of log p) squared."""
    model.eval()
    totals = [torch.zeros_like(weight) for weight in weights]
    for done, row in enumerate(rows.in_order(1), 1):
        log_p = model(row.x)[0].log_softmax(0)
        for of_class in log_p.topk(min(most_classes, len(log_p))).values:
            share = of_class.exp().item() / len(rows)
            for total, gradient in zip(totals, gradients_of(of_class, weights), strict=True):
                total.addcmul_(gradient, gradient, value=share)
        on_step(done / len(rows))
    return totals


def _zero_output_rows(model: Classifier, inputs: UnlearningInputs) -> None:
    # Zeroing a class that an earlier job removed could bring it back.
    classes = np.intersect1d(inputs.removed_classes, inputs.forget.labels).tolist()
    outputs = model(next(inputs.retain.in_order(2)).x).shape[1]
    for tensor in model.output_parameters(outputs).values():
        # A single logit is the row of class 1; that of class 0 is already zero.
        rows = [0] * (1 in classes) if len(tensor) == 1 else classes
        tensor[rows] = 0
