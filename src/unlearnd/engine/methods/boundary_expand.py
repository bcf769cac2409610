"""Boundary expanding (Chen et al., 2023)."""

import math

import torch
from torch import Tensor

from unlearnd.contracts.methods import BoundaryExpand
from unlearnd.engine.models.classifier import Classifier
from unlearnd.engine.training.inputs import UnlearningInputs
from unlearnd.engine.training.loop import LoopSettings, OnStep, fit
from unlearnd.engine.training.rows import MiniBatch, Rows


def boundary_expand(
    model: Classifier, inputs: UnlearningInputs, params: BoundaryExpand, on_step: OnStep
) -> BoundaryExpand:
    """Trains the network to send the forget rows to an extra output, which is then dropped."""
    send_to_extra_output(model, inputs.forget.share(params.forget_fraction), params, on_step)
    return params


def send_to_extra_output(
    model: Classifier, rows: Rows, settings: LoopSettings, on_step: OnStep
) -> None:
    """Trains the model to predict a temporary extra class for the rows.

    That output's weights are kept outside the network, so its shapes never change.
    """
    with torch.no_grad():
        logits, features = model.eval().logits_and_features(next(rows.in_order(2)).x)
    width, outputs = features.shape[1], logits.shape[1] + 1
    xavier_deviation = math.sqrt(2 / (width + outputs))
    weight = (torch.randn(width, 1) * xavier_deviation).to(model.device).requires_grad_()
    bias = torch.zeros(1, device=model.device, requires_grad=True)

    def loss(batch: MiniBatch) -> Tensor:
        logits, features = model.logits_and_features(batch.x)
        widened = torch.cat([logits, features @ weight + bias], dim=1)
        return -widened.log_softmax(1)[:, -1].mean()

    fit(model, rows, settings, loss, on_step, extra_parameters=(weight, bias))
