"""The Kookmin method of the NeurIPS 2023 unlearning competition."""

import copy

import torch

from unlearnd.contracts.methods import Kookmin
from unlearnd.engine.methods.gradients import smallest, summed_gradients
from unlearnd.engine.models.classifier import Classifier
from unlearnd.engine.models.inspection import convolutions_or_linears
from unlearnd.engine.training.inputs import UnlearningInputs
from unlearnd.engine.training.loop import OnStep, fit, portion, task_loss


def kookmin(
    model: Classifier, inputs: UnlearningInputs, params: Kookmin, on_step: OnStep
) -> Kookmin:
    """Reinitialises the weights whose forget and retain gradients agree most, then fine-tunes."""
    forget = inputs.forget.share(params.forget_fraction)
    partners = inputs.retain.sample(len(forget))
    layers = convolutions_or_linears(model, next(forget.in_order(2)).x)
    weights = [layer.weight for layer in layers]
    size = params.batch_size
    retained = summed_gradients(model, weights, partners, size, portion(on_step, 0, 0.05))
    forgotten = summed_gradients(model, weights, forget, size, portion(on_step, 0.05, 0.1))

    lr_factors = {}
    for layer, of_retained, of_forgotten in zip(layers, retained, forgotten, strict=True):
        restarted = smallest((of_retained - of_forgotten).abs(), params.restart)
        fresh = copy.deepcopy(layer)
        fresh.reset_parameters()
        layer.weight.data[restarted] = fresh.weight.data[restarted]
        lr_factors[layer.weight] = torch.where(restarted, 1.0, params.kept_lr_factor)

    report = portion(on_step, 0.1, 1)
    fit(model, inputs.retain, params, task_loss(model), report, lr_factors=lr_factors)
    return params
