"""The methods that Jutglar Puig (2025) proposes, compares with or names."""

from typing import Any, Literal

from pydantic import Field

from unlearnd.contracts.base import Count, Name
from unlearnd.contracts.methods.base import (
    BatchNormMode,
    Layers,
    ReadsForgetRows,
    RetainTraining,
    Share,
    like_the_recipe,
)
from unlearnd.contracts.recipe import Optimizer, Rate, Recipe


class Finetune(RetainTraining):
    """Fine-tunes on the retained rows with cross-entropy."""

    suits_language_models = True
    name: Literal["finetune"] = "finetune"

    def language_defaults(self, recipe: Recipe | None) -> dict[str, Any]:
        """Gives one epoch at half of the recipe's rate."""
        return like_the_recipe(recipe, 0.5) | {"epochs": 1}


class Regret(RetainTraining):
    """Fine-tunes with a penalty for staying near the original weights (Jutglar Puig, 2025)."""

    name: Literal["regret"] = "regret"
    c: Rate = 1.0
    """The weight of the penalty."""
    squared: bool = True
    """Whether the distance in the exponent is squared, as in the thesis's text. Its pseudocode has
    neither the square nor the minus sign."""
    layers: list[Name] | None = Field(default=None, min_length=1)
    """Layers that the penalty covers, such as `layer3`, `4` or `head`. By default, all."""
    freeze_rest: bool = False
    """Whether only `layers` train, as in other methods. In the thesis all of them do."""

    @property
    def only_layers(self) -> list[str] | None:
        """The layers that the method may change, or `None` for all."""
        return self.layers if self.freeze_rest else None


class Fanchuan(ReadsForgetRows):
    """Flattens forget outputs, then alternates contrast and repair (NeurIPS 2023 winner)."""

    needs = ("forget_rows", "retain_rows", "classes")
    name: Literal["fanchuan"] = "fanchuan"
    optimizer: Optimizer = "sgd"
    lr: Rate = 0.004
    """The learning rate of the repair step."""
    uniform_lr: Rate | None = None
    """By default 1.25 times `lr`."""
    contrastive_lr: Rate | None = None
    """By default 0.075 times `uniform_lr`."""
    contrastive_schedule: Literal["constant", "cosine"] = "cosine"
    epochs: Count = 8
    batch_size: Count = 64
    retain_batch_size: Count = 256
    """The batch size of the repair step."""
    weight_decay: Rate = 0.01
    """The weight decay of the repair step."""
    temperature: float = Field(default=1.15, gt=0)
    contrast: Literal["logits", "probabilities"] = "logits"
    """The competition contrasts logits, the thesis probabilities."""
    divergence: Literal["uniform_to_model", "model_to_uniform"] = "uniform_to_model"
    """KL(uniform || p) as in the competition, or KL(p || uniform) as in the thesis."""
    detach_retain: bool = True
    """Whether the retained rows' outputs get no gradient in the contrast, as in the competition.
    The thesis's form has `false`."""
    batch_norm: BatchNormMode = "train"
    layers: Layers = None


class Kookmin(ReadsForgetRows, RetainTraining):
    """Resets weights with similar forget and retain gradients, then fine-tunes (NeurIPS 2023)."""

    needs = ("forget_rows", "retain_rows")
    name: Literal["kookmin"] = "kookmin"
    lr: Rate = 1e-3
    restart: Share = 0.3
    """The share of each layer's weights that is reinitialised."""
    kept_lr_factor: float = Field(default=0.1, ge=0, le=1)
    """Scales `lr` for the other weights of those layers."""


class Seif(RetainTraining):
    """Adds noise to the first layer, then fine-tunes (NeurIPS 2023 competition)."""

    name: Literal["seif"] = "seif"
    lr: Rate = 7e-4
    epochs: Count = 4
    noise: float = Field(default=0.6, ge=0, le=1000)
    """The standard deviation of the noise."""
    last_noise: float = Field(default=0.005, ge=0, le=1000)
    """The standard deviation of the noise that is added before the last epoch."""
