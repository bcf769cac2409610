"""Fits a new linear head on a layer's features, and scores the tested rows with it."""

import math
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from unlearnd.data.arrays import Floats
from unlearnd.engine.audit.attacks.rows import AttackRows
from unlearnd.engine.audit.predictions import Predictions
from unlearnd.engine.models.classifier import Classifier
from unlearnd.engine.models.dataflow import on_input
from unlearnd.engine.tasks import Scores, Task, in_parts

_POOLED_WIDTH, _MOST_WIDTH = 1024, 2048
_WEIGHT_DECAY, _ITERATIONS = 1e-3, 30
_SHRINKAGE = 0.1

Head = tuple[Tensor, Tensor]
"""A linear layer's weight, with a column for each class, and its bias."""
Fit = Callable[[Task, Tensor, Tensor, int], Head]


def read_features(model: Predictions, rows: AttackRows, layers: Sequence[str]) -> list[Tensor]:
    """Gives the last hidden layer and each layer's input, for the tested then the retained rows."""
    return model.read(np.concatenate([rows.tested, rows.retained]), partial(features_at, layers))


def features_at(layers: Sequence[str], model: Classifier, x: Tensor) -> list[Tensor]:
    """Gives a batch's logits, its last hidden layer, and the pooled input of each of `layers`."""
    seen: dict[str, Tensor] = {}

    def keep(path: str, features: Tensor) -> None:
        seen.setdefault(path, _pooled(model, path, features[: len(x)], x))

    with ExitStack() as hooks:
        for path in layers:
            hooks.enter_context(on_input(model, path, partial(keep, path)))
        logits, hidden = model.logits_and_features(x)
    return [logits, *map(_narrowed, (hidden, *(seen[path] for path in layers)))]


def _pooled(model: Classifier, path: str, features: Tensor, x: Tensor) -> Tensor:
    """Averages a picture's features to a coarse grid, and a sequence's over its own tokens."""
    layer = model.network.get_submodule(path)
    if isinstance(layer, nn.Conv2d):
        side = max(1, math.isqrt(_POOLED_WIDTH // features.shape[1]))
        features = F.adaptive_avg_pool2d(features, min(side, *features.shape[2:]))
    elif isinstance(layer, nn.Conv1d | nn.Conv3d):
        features = features.flatten(2).mean(2)
    elif features.ndim > 2:
        features = features.flatten(1, -2)
        own = model.tokens_in(features, x)[..., None]
        features = features.where(own, 0).sum(1) / own.sum(1).clamp(min=1)
    return features.reshape(len(features), -1).float().clone()


def _narrowed(features: Tensor) -> Tensor:
    """Adds the units of a very wide layer into buckets, each with a fixed random sign."""
    if (width := features.shape[1]) <= _MOST_WIDTH:
        return features
    signs = torch.randint(2, (width,), generator=torch.Generator().manual_seed(0)) * 2 - 1
    padded = F.pad(features * signs.to(features), (0, -width % _MOST_WIDTH))
    return padded.reshape(len(padded), -1, _MOST_WIDTH).sum(1)


def probe(model: Predictions, rows: AttackRows, features: Tensor, fit: Fit) -> Scores:
    """Scores each tested row with a head that was fitted on the retained rows and other folds."""
    task, tested = model.model.task, len(rows.tested)
    targets = model.rows.targets[np.concatenate([rows.tested, rows.retained])]
    if task.has_classes:
        targets = np.unique(targets, return_inverse=True)[1]
    wanted = torch.from_numpy(targets)
    outputs = max(2, targets.max() + 1) if task.has_classes else targets.shape[1]
    x, scores = _standardised(features), np.zeros((len(Scores._fields), tested))
    for fold in rows.folds():
        known = np.concatenate([fold.known, np.arange(tested, len(x))])
        weight, bias = fit(task, x[known], wanted[known], outputs)
        for part in in_parts(fold.scored, outputs):
            scores[:, part] = task.scores(x[part] @ weight + bias, targets[part])
    return Scores(*scores)


def likeness_to_members(model: Predictions, rows: AttackRows) -> Floats:
    """Scores each tested row with a head that learnt to tell the other folds' members apart.

    Unlike an attacker, it is told which rows are members. So it finds how the two sets differ.
    """
    x = _standardised(model.read(rows.tested, partial(features_at, ()))[0])
    is_member, scores = torch.from_numpy(rows.is_member).float()[:, None], np.zeros(len(x))
    for fold in rows.folds():
        weight, _ = _ridge(x[fold.known], is_member[fold.known], _SHRINKAGE)
        scores[fold.scored] = (x[fold.scored] @ weight)[:, 0]
    return scores


def _standardised(features: Tensor) -> Tensor:
    """A unit can be rescaled without changing the model, so its scale must not count."""
    return ((features - features.mean(0)) / features.std(0)).nan_to_num(0, 0, 0)


@torch.enable_grad()
def logistic(task: Task, x: Tensor, targets: Tensor, outputs: int) -> Head:
    """Fits a head by the task's loss, with L-BFGS."""
    if not task.has_probabilities:
        return _ridge(x, targets, _WEIGHT_DECAY)
    weight = torch.zeros(outputs, x.shape[1], requires_grad=True)
    bias = torch.zeros(outputs, requires_grad=True)
    parts = [(x[part], targets[part]) for part in in_parts(np.arange(len(x)), outputs)]
    optimizer = torch.optim.LBFGS(
        [weight, bias], max_iter=_ITERATIONS, history_size=5, line_search_fn="strong_wolfe"
    )

    def loss() -> Tensor:
        weight.grad = bias.grad = None
        (total := _WEIGHT_DECAY * weight.square().sum()).backward()
        for features, wanted in parts:
            # With the rows last, products and sums over few classes are several times faster.
            logits = (weight @ features.T + bias[:, None])[None]
            value = task.plain_loss(logits, wanted.t()[None], "sum") / len(x)
            value.backward()
            total = total + value
        return total.detach()

    optimizer.step(loss)
    return weight.detach().T, bias.detach()


def discriminant(task: Task, x: Tensor, targets: Tensor, outputs: int) -> Head:
    """Fits a head by linear discriminant analysis, whose closed form suits wide layers.

    Without classes, least squares takes its place.
    """
    if not task.has_classes:
        return _ridge(x, 2 * targets - 1 if task.has_probabilities else targets, _SHRINKAGE)
    counts = targets.bincount(minlength=outputs).clamp(min=1)
    means = x.new_zeros(outputs, x.shape[1]).index_add_(0, targets, x) / counts[:, None]
    centred = x - means[targets]
    covariance = centred.T @ centred / len(x) + _SHRINKAGE * torch.eye(x.shape[1])
    weight = torch.linalg.solve(covariance, means.T)
    return weight, -(means.T * weight).sum(0) / 2


def _ridge(x: Tensor, wanted: Tensor, penalty: float) -> Head:
    centred = (x - x.mean(0)).double()
    covariance = centred.T @ centred / len(x) + penalty * torch.eye(x.shape[1])
    weight = torch.linalg.solve(covariance, centred.T @ wanted.double() / len(x)).float()
    return weight, wanted.mean(0) - x.mean(0) @ weight
