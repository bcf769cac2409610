"""SalUn: saliency unlearning (Fan et al., 2024)."""

import torch
from torch import Tensor

from unlearnd.contracts.methods import SalUn
from unlearnd.engine.methods.gradients import smallest, summed_gradients, trainable
from unlearnd.engine.methods.labels import other_label_drawer
from unlearnd.engine.models.classifier import Classifier
from unlearnd.engine.training.inputs import UnlearningInputs
from unlearnd.engine.training.loop import OnStep, fit, portion
from unlearnd.engine.training.rows import MiniBatch


def salun(model: Classifier, inputs: UnlearningInputs, params: SalUn, on_step: OnStep) -> SalUn:
    """Trains only the salient weights, with random labels on forget rows and true ones elsewhere.

    The salient weights are those with the largest gradient on the forget rows.
    """
    other_labels = other_label_drawer(inputs)
    forget, weights = inputs.forget.share(params.forget_fraction), trainable(model)
    forget_gradients = summed_gradients(
        model, weights, forget, params.batch_size, portion(on_step, 0, 0.05)
    )
    salient = smallest(-torch.cat([g.flatten() for g in forget_gradients]).abs(), params.salient)
    masks = salient.float().split([weight.numel() for weight in weights])
    lr_factors = {
        weight: mask.view(weight.shape) for weight, mask in zip(weights, masks, strict=True)
    }

    def loss(batch: MiniBatch) -> Tensor:
        labels, forgotten = batch.y.clone(), batch.positions < len(forget)
        labels[forgotten] = other_labels(labels[forgotten])
        return model.loss(batch.x, labels)

    rows = forget.joined(inputs.retain)
    fit(model, rows, params, loss, portion(on_step, 0.05, 1), lr_factors=lr_factors)
    return params
