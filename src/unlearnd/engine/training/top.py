"""Trains the layers above a cut, on features that the frozen layers below it compute once."""

import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

import numpy as np
import torch
from torch import Tensor

from unlearnd.contracts.recipe import Recipe
from unlearnd.engine.models import work
from unlearnd.engine.models.classifier import Classifier
from unlearnd.engine.models.dataflow import LayerCut, input_of, on_input
from unlearnd.engine.models.modes import freezing, restoring_buffers
from unlearnd.engine.training.inference import batch_outputs
from unlearnd.engine.training.loop import OnStep, OptimizerLoop, portion, steps_for
from unlearnd.engine.training.optimizers import groups_of
from unlearnd.engine.training.rows import MiniBatch, Rows

_MOST_BYTES_IN_MEMORY = 2**27
_TRIED_ROWS = 5


def train_top(
    model: Classifier, cut: LayerCut, rows: Rows, recipe: Recipe, epochs: float, on_step: OnStep
) -> None:
    """Trains what lies above `cut` by the recipe's optimiser and schedule, without augmentation.

    Where features cannot be cached, the frozen layers run again in each step.
    """
    steps = steps_for(rows, recipe.batch_size, epochs)
    sample = rows.take(torch.arange(_TRIED_ROWS) % len(rows)).x
    if not (_fit_on_disk(model, cut, rows) and can_cache(model, cut, sample, rows.example())):
        with work.scaled(1, cut.share):
            fit_top(model, cut, model, rows, recipe, steps, portion(on_step, 0.2, 1))
        return
    forward = partial(run_top, model, cut.layer, rows.example())
    with (
        _features(model, cut, rows, portion(on_step, 0, 0.2)) as features,
        work.scaled(cut.share, cut.share),
    ):
        fit_top(model, cut, forward, features, recipe, steps, portion(on_step, 0.2, 1))


def fit_top(
    model: Classifier,
    cut: LayerCut,
    forward: Callable[[Tensor], Tensor],
    rows: Rows,
    recipe: Recipe,
    steps: int,
    on_step: OnStep,
) -> None:
    """Trains what lies above `cut`, on rows whose inputs `forward` turns into logits."""
    state, fixed = model.network.state_dict(keep_vars=True), model.parameters_under(recipe.frozen)
    frozen = {state[key] for key in cut.lower} | fixed
    if not (trained := [p for p in model.parameters() if p not in frozen and p.requires_grad]):
        return
    loop = OptimizerLoop(
        trained, recipe, steps, anchors=model.anchors(), groups=groups_of(model, recipe)
    )
    with freezing(frozen):
        _start_training(model, cut)

        def loss(batch: MiniBatch) -> Tensor:
            return model.task.loss(forward(batch.x), batch.y)

        loop.run(rows.endless(recipe.batch_size), loss, on_step)
    model.eval()


def _start_training(model: Classifier, cut: LayerCut) -> None:
    """Sets training mode, except for the layers below the cut."""
    model.start_training()
    for key in cut.lower:
        model.network.get_submodule(key.rpartition(".")[0]).training = False
    model.network.training = True


def run_top(model: Classifier, layer: str, example: Tensor, features: Tensor) -> Tensor:
    """Runs the network on `example`, and swaps in `features` when it reaches `layer`.

    The tensor's data is replaced, not the argument, so that a shortcut reads the features too.
    """

    def swap(own: Tensor) -> None:
        own.data = features.to(own.dtype)

    with on_input(model, layer, swap):
        logits: Tensor = model(example)
    return logits


@torch.no_grad()
def _fit_on_disk(model: Classifier, cut: LayerCut, rows: Rows) -> bool:
    features = input_of(model.eval(), cut.layer, rows.example())
    return features[0].nbytes * len(rows) <= shutil.disk_usage(tempfile.gettempdir()).free / 2


@torch.no_grad()
def can_cache(model: Classifier, cut: LayerCut, x: Tensor, example: Tensor) -> bool:
    """Tells whether the features of `x` alone give its outputs, when run with `example`."""
    features = input_of(model.eval(), cut.layer, x)
    if model.takes_tokens and features.ndim > 2:  # batches differ in length
        return False
    if not features.is_floating_point():
        return False
    try:
        with restoring_buffers(model):
            expected, cached = model(x), run_top(model, cut.layer, example, features.clone())
            _start_training(model, cut)  # a network may take another path in training
            in_training = run_top(model, cut.layer, example, features)
    except (RuntimeError, ValueError, IndexError):  # the top reads the batch's size from below
        return False
    finally:
        model.eval()
    same_shape = cached.shape == in_training.shape == expected.shape
    return same_shape and torch.allclose(cached, expected, rtol=1e-3, atol=1e-5)


@contextmanager
def _features(model: Classifier, cut: LayerCut, rows: Rows, on_step: OnStep) -> Iterator[Rows]:
    """Computes the rows' features. A large set is mapped from an unlinked temporary file."""
    with torch.no_grad():
        first = input_of(model.eval(), cut.layer, rows.example())[0]
    in_memory = first.nbytes * len(rows) <= _MOST_BYTES_IN_MEMORY
    with tempfile.SpooledTemporaryFile(0 if in_memory else 1) as file:
        for (part,) in batch_outputs(
            model, rows, on_step, lambda m, x: [input_of(m, cut.layer, x)]
        ):
            file.write(part.float().cpu().numpy().tobytes())
        file.seek(0)
        values = np.frombuffer(file.read(), "f4") if in_memory else np.memmap(file, "f4", "r")
        features = np.asarray(values).reshape(len(rows), *first.shape)
        yield Rows(features, rows.labels, np.arange(len(rows)), rows.device)
