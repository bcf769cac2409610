"""Runs a model over rows without training it."""

import torch
from torch import Tensor

from unlearnd.contracts.errors import Diverged
from unlearnd.engine.classifier import Classifier
from unlearnd.engine.loop import OnStep, unobserved
from unlearnd.engine.rows import Rows

# Batches of about this many input values keep a convolution's activations in the CPU's cache.
_VALUES_A_BATCH = 2**18


def _batch_size(rows: Rows) -> int:
    return max(8, min(4096, _VALUES_A_BATCH // rows.inputs[0].size))


def _finite(logits: Tensor) -> Tensor:
    if not logits.isfinite().all():
        raise Diverged("The model diverged: its outputs are not finite. Lower `lr`.")
    return logits


@torch.no_grad()
def predict(model: Classifier, rows: Rows, on_step: OnStep = unobserved) -> Tensor:
    """Logits, on the CPU."""
    model.eval()
    parts, done = [], 0
    for batch in rows.in_order(_batch_size(rows)):
        parts.append(model(batch.x).cpu())
        done += len(batch.y)
        on_step(done / max(1, len(rows)))
    return _finite(torch.cat(parts))


@torch.no_grad()
def extract_features(model: Classifier, rows: Rows) -> Tensor:
    """The last hidden layer, on the CPU."""
    model.eval()
    batches = rows.in_order(_batch_size(rows))
    return torch.cat([model.logits_and_features(batch.x)[1].cpu() for batch in batches])
