"""Selective synaptic dampening (Foster et al., 2024)."""

import torch
from torch import Tensor

from unlearnd.contracts.methods import Ssd
from unlearnd.engine.methods.gradients import batch_gradients, trainable
from unlearnd.engine.models.classifier import Classifier
from unlearnd.engine.training.inputs import UnlearningInputs
from unlearnd.engine.training.loop import OnStep, portion
from unlearnd.engine.training.rows import Rows


def ssd(model: Classifier, inputs: UnlearningInputs, params: Ssd, on_step: OnStep) -> Ssd:
    """Scales down the weights that matter far more to the forget rows than to all rows."""
    weights, forget = trainable(model), inputs.forget.share(params.forget_fraction)
    everything = inputs.forget.joined(inputs.retain).sample(params.max_rows)

    def importance(rows: Rows, on_step: OnStep) -> list[Tensor]:
        means = [torch.zeros_like(weight) for weight in weights]
        for _, gradients in batch_gradients(model, weights, rows, params.batch_size, on_step):
            for mean, gradient in zip(means, gradients, strict=True):
                mean.addcmul_(gradient, gradient, value=1 / rows.batch_count(params.batch_size))
        return means

    split = len(forget) / (len(forget) + len(everything))
    to_forget = importance(forget, portion(on_step, 0, split))
    to_all = importance(everything, portion(on_step, split, 1))
    for weight, ours, usual in zip(weights, to_forget, to_all, strict=True):
        factor = (params.dampening * usual / ours).clamp(max=1)
        weight.data *= factor.where(ours > params.threshold * usual, 1)
    return params
