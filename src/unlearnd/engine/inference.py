"""Runs a model over rows without training it."""

import math
from collections.abc import Iterator

import torch
from torch import Tensor

from unlearnd.contracts.errors import Diverged
from unlearnd.engine.classifier import Classifier
from unlearnd.engine.loop import OnStep, unobserved
from unlearnd.engine.rows import Rows

# Batches of about this many input values keep a convolution's activations in the CPU's cache.
_VALUES_A_BATCH = 2**18
_VALUES_A_TOKEN = 16


def _batch_size(model: Classifier, rows: Rows) -> int:
    values = math.prod(rows.inputs.shape[1:])
    if model.preprocessing.resize:
        values = max(values, math.prod(model.preprocessing.resize))
    if model.takes_tokens:
        values *= _VALUES_A_TOKEN
    return max(8, min(4096, _VALUES_A_BATCH // values))


@torch.no_grad()
def _outputs(model: Classifier, rows: Rows, on_step: OnStep) -> Iterator[tuple[Tensor, Tensor]]:
    model.eval()
    done = 0
    for batch in rows.in_order(_batch_size(model, rows)):
        logits, features = model.logits_and_features(batch.x)
        if not logits.isfinite().all():
            raise Diverged("The model diverged: its outputs are not finite. Lower `lr`.")
        yield logits, features
        done += len(batch.y)
        on_step(done / max(1, len(rows)))


def predict(model: Classifier, rows: Rows, on_step: OnStep = unobserved) -> Tensor:
    """Logits, on the CPU."""
    return torch.cat([logits.cpu() for logits, _ in _outputs(model, rows, on_step)])


def predict_with_features(
    model: Classifier, rows: Rows, on_step: OnStep = unobserved
) -> tuple[Tensor, Tensor]:
    """Logits and the last hidden layer, on the CPU."""
    parts = [(logits.cpu(), features.cpu()) for logits, features in _outputs(model, rows, on_step)]
    return torch.cat([part[0] for part in parts]), torch.cat([part[1] for part in parts])


def extract_features(model: Classifier, rows: Rows) -> Tensor:
    return predict_with_features(model, rows)[1]
