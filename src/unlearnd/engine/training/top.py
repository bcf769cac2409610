"""Trains the layers above a cut, on features that the frozen layers below it compute once."""

import shutil
import tempfile
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial

import numpy as np
import torch
from torch import Tensor

from unlearnd.contracts.recipe import Recipe
from unlearnd.engine.models import work
from unlearnd.engine.models.classifier import Classifier
from unlearnd.engine.models.dataflow import LayerCut, input_of, on_input
from unlearnd.engine.models.modes import freezing, restoring_buffers
from unlearnd.engine.training.augment import SLIGHT, augment, shift_features
from unlearnd.engine.training.feature_form import FeatureForm
from unlearnd.engine.training.inference import batch_outputs
from unlearnd.engine.training.loop import OnStep, OptimizerLoop, portion, steps_for
from unlearnd.engine.training.optimizers import groups_of
from unlearnd.engine.training.rows import MiniBatch, Rows
from unlearnd.engine.training.stages import stage_cache

_MOST_BYTES_IN_MEMORY = 2**27
_TRIED_ROWS = 5
_SMALLEST_SHIFTED_MAP = 8  # on a coarser map, one cell is too large a shift
_LEAST_SAVING = 0.25
"""With augmentation, features are cached only if computing them costs this share of a step."""


def train_top(
    model: Classifier, cut: LayerCut, rows: Rows, recipe: Recipe, epochs: float, on_step: OnStep
) -> None:
    """Trains what lies above `cut` by the recipe's optimiser, schedule and augmentation.

    Flips are cached as a second set of features, and shifts are applied to the feature maps. Where
    that is not possible or saves little, the frozen layers run again in each step.
    """
    steps, kinds = steps_for(rows, recipe.batch_size, epochs), recipe.augment
    example, views = rows.example(), 1 + ("flip" in kinds)
    with torch.no_grad():
        like = input_of(model.eval(), cut.layer, example)
    sample = rows.take(torch.arange(_TRIED_ROWS) % len(rows)).x
    form = FeatureForm.of(like, model.mixed_precision)
    lower_work = work.INFERENCE * (1 - cut.share)
    has_maps = like.ndim == 4 and min(like.shape[2:]) >= _SMALLEST_SHIFTED_MAP
    pays = not kinds or (lower_work > _LEAST_SAVING * cut.share and (has_maps or kinds == ["flip"]))
    if not (
        pays and _fit_on_disk(form, views * len(rows)) and can_cache(model, cut, sample, example)
    ):
        with work.scaled(1, cut.share):
            fit_top(
                model, cut, lambda x: model(augment(x, kinds, SLIGHT)), rows, recipe, steps, on_step
            )
        return

    caching = 0.0

    def compute() -> Rows:
        nonlocal caching
        caching = views * lower_work / (views * lower_work + epochs * cut.share)
        return _features(model, cut, rows, form, views, portion(on_step, 0, caching))

    def forward(stored: Tensor) -> Tensor:
        features = form.restored(stored)
        return run_top(
            model, cut.layer, example, shift_features(features) if "crop" in kinds else features
        )

    cached = stage_cache().features((cut.layer, views), compute)
    with work.scaled(cut.share, cut.share):
        fit_top(model, cut, forward, cached, recipe, steps, portion(on_step, caching, 1))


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
    """Runs the network on `example`, and swaps in `features` when it reaches `layer`."""
    with swapping_in(model, layer, features):
        logits: Tensor = model(example)
    return logits


def swapping_in(model: Classifier, layer: str, features: Tensor) -> AbstractContextManager[None]:
    """Gives a context in which `layer` reads these features, whatever the layers below compute.

    The tensor's data is replaced, not the argument, so that a shortcut reads the features too.
    """

    def swap(own: Tensor) -> None:
        own.data = features.to(own.dtype)

    return on_input(model, layer, swap)


def _fit_on_disk(form: FeatureForm, rows: int) -> bool:
    return form.bytes_a_row * rows <= shutil.disk_usage(tempfile.gettempdir()).free / 2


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


def _features(
    model: Classifier, cut: LayerCut, rows: Rows, form: FeatureForm, views: int, on_step: OnStep
) -> Rows:
    """Computes the rows' features and, for two `views`, those of their mirror images.

    A large set is mapped from an unlinked temporary file.
    """

    def read(mirrored: bool, network: Classifier, x: Tensor) -> list[Tensor]:
        features = input_of(network, cut.layer, x.flip(3) if mirrored else x)
        work.count_pass(features, len(x))
        return [form.stored(features)]

    count = views * len(rows)
    in_memory = form.bytes_a_row * count <= _MOST_BYTES_IN_MEMORY
    with (
        tempfile.SpooledTemporaryFile(0 if in_memory else 1) as file,
        work.scaled(1 - cut.share, 0),
    ):
        for view in range(views):
            progress = portion(on_step, view / views, (view + 1) / views)
            for (part,) in batch_outputs(model, rows, progress, partial(read, view > 0), True):
                file.write(part.cpu().numpy().tobytes())
        file.seek(0)
        kind = form.stored_as
        values = np.frombuffer(file.read(), kind) if in_memory else np.memmap(file, kind, "r")
    features = np.asarray(values).reshape(count, *form.shape)
    return Rows(features, np.concatenate([rows.labels] * views), np.arange(count), rows.device)
