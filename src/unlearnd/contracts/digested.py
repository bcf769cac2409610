"""Serialises recipes and methods for the digests of saved states, baselines and batches.

Those digests are stored, so their bytes must never change. A field that was added later is left
out at the value that it had implicitly before. List every new field of a recipe here.
"""

from collections.abc import Mapping
from typing import Any

from unlearnd.contracts.methods import Auto, ConcreteMethod
from unlearnd.contracts.recipe import Recipe

_IMPLICIT_IN_A_RECIPE = {
    "warmup_epochs": 0.0,
    "milestones": [],
    "gamma": 0.1,
    "nesterov": False,
    "betas": [0.9, 0.999],
    "decay_to_init": 0.0,
    "clip_grad_norm": None,
    "loss": None,
    "class_weights": None,
    "class_weights_fitted": False,
    "label_smoothing": 0.0,
    "strategy": {"name": "plain"},
    "drop_last": False,
    "curve": None,
    "momentum_curve": None,
    "options": {},
    "decay_biases_and_norms": True,
    "groups": [],
    "gradient_scale": 1.0,
    "loss_delta": 1.0,
    "pos_weight": None,
    "start": {},
    "embedding_std": None,
    "gradient_accumulation_steps": 1,
    "lora": None,
}
_NO_PART_OF_A_TRAINING = {"seconds", "needs_init", "trained_weights", "gradient_checkpointing"}


def _without(values: Mapping[str, Any], implicit: Mapping[str, Any]) -> dict[str, Any]:
    return {name: v for name, v in values.items() if name not in implicit or v != implicit[name]}


def recipe_fields(recipe: Mapping[str, Any], *, with_strategy: bool) -> dict[str, Any]:
    """Returns the fields of a recipe's JSON that decide what it trains."""
    ignored = _NO_PART_OF_A_TRAINING if with_strategy else _NO_PART_OF_A_TRAINING | {"strategy"}
    fields = _without(recipe, _IMPLICIT_IN_A_RECIPE)
    return {name: value for name, value in fields.items() if name not in ignored}


def recipe_text(recipe: Recipe) -> str:
    """Returns those fields, without the strategy, as the text that a saved state's key hashes."""
    fields = recipe_fields(recipe.model_dump(mode="json"), with_strategy=False)
    return recipe.model_dump_json(include=set(fields))


def method_fields(method: Auto | ConcreteMethod) -> dict[str, Any]:
    """Returns the parameters of a method that a batch's key hashes."""
    return _without(method.model_dump(mode="json"), {"freeze_rest": False})
