"""Gradients for methods that rank weights by importance."""

from collections.abc import Iterator, Sequence
from functools import reduce

import torch
from torch import Tensor

from unlearnd.engine.models.classifier import Classifier
from unlearnd.engine.training.inputs import UnlearningInputs
from unlearnd.engine.training.loop import OnStep
from unlearnd.engine.training.rows import MiniBatch, Rows
from unlearnd.engine.training.splitter import Splitter


def trainable(model: Classifier) -> list[Tensor]:
    """Lists the parameters that require gradients. A shared weight is listed once."""
    return [weight for weight in model.parameters() if weight.requires_grad]


def trained_by_recipe(model: Classifier, inputs: UnlearningInputs) -> list[Tensor]:
    """Lists the parameters that the recipe does not freeze: those that a record holds."""
    frozen = model.parameters_under(inputs.factory.recipe.frozen if inputs.factory.recipe else ())
    return [weight for weight in model.parameters() if weight not in frozen]


def gradients_of(loss: Tensor, weights: Sequence[Tensor]) -> tuple[Tensor, ...]:
    """Gives the loss's gradients, zero for unused weights, and retains the autograd graph."""
    return torch.autograd.grad(loss, weights, retain_graph=True, materialize_grads=True)


def batch_gradients(
    model: Classifier, weights: Sequence[Tensor], rows: Rows, batch_size: int, on_step: OnStep
) -> Iterator[tuple[int, tuple[Tensor, ...]]]:
    """Yields each batch's size and the gradients of its mean loss, in eval mode."""

    def of_all(parts: Sequence[MiniBatch]) -> tuple[Tensor, ...]:
        size = sum(len(part.y) for part in parts)
        each = (gradients_of(model.loss(x, y) * (len(y) / size), weights) for x, y, _ in parts)
        return reduce(lambda total, more: tuple(map(torch.add, total, more)), each)

    model.eval()
    splitter = Splitter()
    for done, batch in enumerate(rows.shuffled(batch_size), 1):
        yield len(batch.y), splitter.run(of_all, batch)
        on_step(done / rows.batch_count(batch_size))


def summed_gradients(
    model: Classifier, weights: Sequence[Tensor], rows: Rows, batch_size: int, on_step: OnStep
) -> list[Tensor]:
    """Sums the loss's gradients over all rows."""
    totals = [torch.zeros_like(weight) for weight in weights]
    for size, gradients in batch_gradients(model, weights, rows, batch_size, on_step):
        for total, gradient in zip(totals, gradients, strict=True):
            total.add_(gradient, alpha=size)
    return totals


def smallest(values: Tensor, share: float) -> Tensor:
    """Gives a mask of the smallest `share` of the values. Ties go to the earlier position."""
    chosen = torch.zeros(values.numel(), dtype=torch.bool, device=values.device)
    chosen[values.flatten().argsort(stable=True)[: round(share * len(chosen))]] = True
    return chosen.view(values.shape)
