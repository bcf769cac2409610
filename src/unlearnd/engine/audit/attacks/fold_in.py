"""Fits a recommender's weights of a person again, from some of their rows, and scores the others.

Resetting a user's embedding hides their rows from the outputs. The items' embeddings still hold
them, and show them again once the user's is back near its place.
"""

import copy

import torch
from torch import Tensor

from unlearnd.data.arrays import Index
from unlearnd.engine.audit.predictions import Predictions
from unlearnd.engine.training.inference import inference_batch_size

_STEPS = 30
_RATE = 0.1
"""Adam's rate, as a share of the deviation of a table's weights."""


@torch.enable_grad()
def folded_in(model: Predictions, exclusive: dict[str, Tensor], known: Index) -> Predictions:
    """Trains the `exclusive` weights from zero on the `known` rows, and changes no others."""
    student, rows = copy.deepcopy(model.model).eval(), model.rows.at(known)
    masks = {student.network.get_parameter(name): mask for name, mask in exclusive.items()}
    rates = {weight: _RATE * (float(weight.detach().std(correction=0)) or 0.1) for weight in masks}
    optimizer = torch.optim.Adam([{"params": [w], "lr": rates[w]} for w in masks], fused=True)
    for weight, mask in masks.items():
        weight.data[mask] = 0
    for _ in range(_STEPS if len(rows) else 0):
        optimizer.zero_grad()
        for batch in rows.in_order(inference_batch_size(student, rows)):
            loss = student.task.plain_loss(student(batch.x), batch.y, "sum")
            torch.autograd.backward(loss, inputs=list(masks))
        for weight, mask in masks.items():
            if weight.grad is not None:
                weight.grad = weight.grad.to_dense() * mask
        optimizer.step()
    return Predictions(student, model.rows)
