"""Builds a recipe's optimiser, with its parameter groups."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

from torch import Tensor, nn, optim

from unlearnd.contracts.recipe import Recipe
from unlearnd.contracts.recipe_parts import OPTIONS, WITH_BETAS, ParameterGroup
from unlearnd.engine.models.task_model import TaskModel
from unlearnd.engine.training.muon import Muon

_CLASSES: dict[str, Any] = {
    "sgd": optim.SGD,
    "adam": optim.Adam,
    "adamw": optim.AdamW,
    "adamax": optim.Adamax,
    "nadam": optim.NAdam,
    "radam": optim.RAdam,
    "adagrad": optim.Adagrad,
    "rmsprop": optim.RMSprop,
    "adadelta": optim.Adadelta,
}
_FUSED = ("sgd", "adam", "adamw")
# The names that Hugging Face's Trainer spares from weight decay, besides any LayerNorm's.
_BIAS_OR_NORM = re.compile(r"bias|layernorm|rmsnorm|(^|[._])norm($|\.)", re.IGNORECASE)

USUAL = ParameterGroup(parameters=["all others"])
"""The group of the parameters that the recipe puts in none."""


def groups_of(model: TaskModel, recipe: Recipe) -> dict[Tensor, ParameterGroup]:
    """Gives the group of each parameter that has one. Of several groups, the last counts."""
    groups: dict[Tensor, ParameterGroup] = {}
    if not recipe.decay_biases_and_norms:
        spared = ParameterGroup(parameters=["biases and norms"], weight_decay=0)
        for name, weight in model.network.named_parameters():
            layer = model.network.get_submodule(name.rpartition(".")[0])
            if isinstance(layer, nn.LayerNorm) or _BIAS_OR_NORM.search(name):
                groups[weight] = spared
    for group in recipe.groups:
        groups |= dict.fromkeys(model.parameters_named(group.parameters, "groups"), group)
    return groups


def optimizer_for(
    parameters: Iterable[Tensor], recipe: Recipe, groups: Mapping[Tensor, ParameterGroup]
) -> tuple[optim.Optimizer, list[ParameterGroup]]:
    """Builds the optimiser, and lists the recipe's group for each of its `param_groups`.

    A method may have replaced the recipe's optimiser, so settings of another one are left out.
    """
    name = recipe.optimizer
    if name == "muon":
        return Muon(parameters, recipe.lr, recipe.weight_decay), [USUAL]
    members: dict[int, list[Tensor]] = {}
    for weight in parameters:
        members.setdefault(id(groups.get(weight)), []).append(weight)
    own = [groups.get(weights[0], USUAL) for weights in members.values()]
    param_groups = [
        {"params": weights} | group.model_dump(include={"weight_decay"}, exclude_none=True)
        for weights, group in zip(members.values(), own, strict=True)
    ]
    settings = recipe.options.model_dump(include=set(OPTIONS[name]))
    if name == "sgd":
        settings |= {"momentum": recipe.momentum, "nesterov": recipe.nesterov}
    if name in WITH_BETAS:
        settings["betas"] = recipe.betas
    if name in _FUSED:
        settings["fused"] = True
    built = _CLASSES[name](param_groups, recipe.lr, weight_decay=recipe.weight_decay, **settings)
    return built, own


def set_momentum(settings: dict[str, Any], momentum: float) -> None:
    """Sets the momentum, or the first of the `betas`, in one of an optimiser's `param_groups`."""
    if "betas" in settings:
        settings["betas"] = (momentum, settings["betas"][1])
    else:
        settings["momentum"] = momentum
