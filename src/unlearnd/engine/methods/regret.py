"""Cross-entropy on the retained rows plus C * exp(-|w - w0|^2). Never reads the forget rows."""

import torch
from torch import Tensor
from torch.nn import functional as F

from unlearnd.contracts.errors import InvalidInput, some
from unlearnd.contracts.methods import Regret
from unlearnd.engine.classifier import Classifier
from unlearnd.engine.loop import OnStep, fit
from unlearnd.engine.rows import Batch
from unlearnd.engine.task import Task


def regret(model: Classifier, task: Task, params: Regret, on_step: OnStep) -> Regret:
    named = dict(model.network.named_parameters())
    known = list(dict.fromkeys(key.partition(".")[0] for key in named))
    layers = params.layers or known
    covered = {layer: [k for k in named if f"{k}.".startswith(f"{layer}.")] for layer in layers}
    if unknown := [layer for layer, keys in covered.items() if not keys]:
        raise InvalidInput(
            f"No weights are in the `layers` {some(unknown)}. Use {some(known, 50)}."
        )
    weights = [named[key] for key in named if any(key in keys for keys in covered.values())]

    def flat() -> Tensor:
        return torch.cat([weight.flatten() for weight in weights])

    start = flat().detach()

    def loss(batch: Batch) -> Tensor:
        moved = flat() - start
        # At zero the norm's gradient is 0; that of a square root would be NaN.
        distance = moved.square().sum() if params.squared else torch.linalg.vector_norm(moved)
        return F.cross_entropy(model(batch.x), batch.y) + params.c * torch.exp(-distance)

    fit(model, task.retain, params, loss, on_step)
    return params.model_copy(update={"layers": layers})
