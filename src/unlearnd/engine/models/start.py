"""Draws the weights of a fresh start, where the recipe departs from torch's defaults."""

import math
from collections.abc import Mapping

import torch
from torch import Tensor, nn

from unlearnd.contracts.recipe import Optimizer
from unlearnd.contracts.recipe_parts import Draw
from unlearnd.engine.models.classifier import WEIGHTED_LAYERS
from unlearnd.engine.models.task_model import TaskModel

_FOR_IDS, _FOR_TEXTS = 0.03, 0.1
_MOST_IDS_A_ROW = 4
_SHARE_FOR_A_BIAS = 0.01  # not 0, at which a product of two such tables has no gradient


def _embeddings(model: TaskModel) -> list[nn.Embedding | nn.EmbeddingBag]:
    return [m for m in model.network.modules() if isinstance(m, nn.Embedding | nn.EmbeddingBag)]


def fitting_std(model: TaskModel, row_shape: tuple[int, ...], optimizer: Optimizer) -> float:
    """Chooses the scale of `embedding_std: auto`.

    A rare id keeps its start as noise, so a small one generalises better. But the steps of SGD
    shrink with it, and a network on texts would then hardly learn. The uploaded weights would show
    the owner's scale, but they have learnt from the people who leave, so nothing here reads them.
    """
    if not (model.takes_tokens and math.prod(row_shape) > _MOST_IDS_A_ROW):
        return _FOR_IDS
    return 1.0 if optimizer == "sgd" else _FOR_TEXTS


@torch.no_grad()
def scale_embeddings(model: TaskModel, std: float) -> None:
    """Turns torch's N(0, 1) into N(0, std²). A table of one column is a bias, and starts near 0."""
    if std == 1:
        return
    for table in dict.fromkeys(layer.weight for layer in _embeddings(model)):
        table.normal_(0, std * _SHARE_FOR_A_BIAS if table.shape[1] == 1 else std)
    _clear_padding(model)


@torch.no_grad()
def draw_start(model: TaskModel, draws: Mapping[str, Draw]) -> None:
    """Draws the parameters that a recipe's `start` names. Of several names, the last counts."""
    chosen: dict[Tensor, Draw] = {}
    for name, draw in draws.items():
        chosen |= dict.fromkeys(model.parameters_named([name], "start"), draw)
    for weight in model.parameters():  # in a fixed order, so that a seed fixes the values
        if weight in chosen:
            draw = chosen[weight]
            weight.copy_(draw.mean + draw.std * _standard(weight, draw.distribution))
    _clear_padding(model)


def draw_orthogonal(model: TaskModel) -> None:
    """Gives each Linear and convolution layer orthogonal weights, and N(0, 1) biases."""
    for layer in model.modules():
        if isinstance(layer, WEIGHTED_LAYERS):
            nn.init.orthogonal_(layer.weight)
            if layer.bias is not None:
                nn.init.normal_(layer.bias)


def _standard(like: Tensor, distribution: str) -> Tensor:
    """Draws values with a mean of 0 and a variance of 1."""
    values = torch.empty(like.shape)
    if distribution == "uniform":
        return values.uniform_(-math.sqrt(3), math.sqrt(3))
    if distribution == "orthogonal" and like.ndim > 1:
        return nn.init.orthogonal_(values, gain=math.sqrt(max(values.flatten(1).shape)))
    return values.normal_()


def _clear_padding(model: TaskModel) -> None:
    for layer in _embeddings(model):
        if layer.padding_idx is not None:
            layer.weight[layer.padding_idx] = 0
