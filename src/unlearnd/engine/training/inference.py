"""Runs a model over rows without training it."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from unlearnd.contracts.errors import Diverged
from unlearnd.engine.models.classifier import Classifier
from unlearnd.engine.models.huggingface.tokens import PADDING
from unlearnd.engine.models.products import fast_products
from unlearnd.engine.models.task_model import TaskModel
from unlearnd.engine.training.folding import folded
from unlearnd.engine.training.loop import OnStep, no_progress
from unlearnd.engine.training.rows import Rows

# Batches of about this many input values keep a convolution's activations in the CPU's cache.
_VALUES_A_BATCH, _VALUES_A_BATCH_ON_A_GPU = 2**18, 2**24
_VALUES_A_TOKEN = 16
_FEWEST_ROWS_TO_FOLD, _ROWS_TO_TRY_FOLDING = 256, 4

Reader = Callable[[Any, Tensor], Sequence[Tensor]]
"""Runs a model on a batch, and gives tensors with one entry for each row."""


def inference_batch_size(model: TaskModel, rows: Rows) -> int:
    """Gives the number of rows that a model is best run on at once."""
    values = math.prod(rows.inputs.shape[1:])
    if model.preprocessing.resize:
        values = max(values, math.prod(model.preprocessing.resize))
    if model.takes_tokens:
        values *= _VALUES_A_TOKEN
    most = _VALUES_A_BATCH if rows.device == "cpu" else _VALUES_A_BATCH_ON_A_GPU
    return max(8, min(4096, most // values))


@torch.no_grad()
def batch_outputs(
    model: TaskModel, rows: Rows, on_step: OnStep, reader: Reader, as_in_training: bool = False
) -> Iterator[Sequence[Tensor]]:
    """Yields what `reader` gives for each batch, in eval mode and in the rows' order."""
    model.eval()
    if len(rows) >= _FEWEST_ROWS_TO_FOLD:
        model = folded(model, rows.take(torch.arange(_ROWS_TO_TRY_FOLDING)).x)
    size, done = inference_batch_size(model, rows), 0
    while True:
        positions = torch.arange(done, min(done + size, len(rows)))
        try:
            with model.training_precision() if as_in_training else fast_products():
                outputs = model.by_length(partial(reader, model), rows.take(positions).x)
        except torch.OutOfMemoryError:
            if size == 1:
                raise
            size //= 2
            continue
        yield outputs
        done += len(positions)
        on_step(done / max(1, len(rows)))
        if done == len(rows):
            return


def read_out(
    model: TaskModel,
    rows: Rows,
    reader: Reader = Classifier.logits_and_features,
    on_step: OnStep = no_progress,
    *,
    as_in_training: bool = False,
) -> list[Tensor]:
    """Gives what `reader` gives for all rows, on the CPU, and leaves the model in eval mode.

    `as_in_training` computes in training precision, which is enough for distillation targets.
    Raises `Diverged` if the first result is not finite.
    """
    # Preallocated: small results kept between a batch's large, short-lived tensors would fragment
    # the heap, and memory would grow with the rows.
    whole: list[Tensor] = []
    done, order = 0, _cheapest_order(model, rows)
    in_order = rows.at(rows.index[order.numpy()])
    for parts in batch_outputs(model, in_order, on_step, reader, as_in_training):
        whole = whole or [torch.empty(len(rows), *p.shape[1:], dtype=p.dtype) for p in parts]
        for result, part in zip(whole, parts, strict=True):
            result[order[done : done + len(part)]] = part.cpu()
        done += len(parts[0])
    if not whole[0].isfinite().all():
        raise Diverged("The model diverged: its outputs are not finite. Lower `lr`.")
    return whole


def _cheapest_order(model: TaskModel, rows: Rows) -> Tensor:
    """Sorts texts by length, since a batch is as wide as its longest. Leaves other rows be."""
    size = inference_batch_size(model, rows)
    if not model.reads_texts or len(rows) <= size:
        return torch.arange(len(rows))
    lengths = [(batch.x != PADDING).sum(1).cpu() for batch in rows.in_order(size)]
    return torch.cat(lengths).argsort(descending=True, stable=True)


def predict(model: TaskModel, rows: Rows, on_step: OnStep = no_progress) -> Tensor:
    """Gives the rows' logits; see `read_out`."""
    return read_out(model, rows, lambda network, x: [network(x)], on_step)[0]
