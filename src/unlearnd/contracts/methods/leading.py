"""The methods that later papers commonly compare with."""

from typing import Any, Literal

from pydantic import Field

from unlearnd.contracts.base import Count
from unlearnd.contracts.methods.base import (
    BatchNormMode,
    ReadsForgetRows,
    RetainTraining,
    Share,
    like_the_recipe,
)
from unlearnd.contracts.recipe import Rate, Recipe


class NegGradPlus(ReadsForgetRows, RetainTraining):
    """Minimises the retained rows' loss and maximises the forget rows' (Kurmanji et al., 2023)."""

    needs = ("forget_rows", "retain_rows")
    suits_language_models = True
    name: Literal["neggrad_plus"] = "neggrad_plus"
    beta: float = Field(default=0.999, ge=0, le=1)
    """The weight of the retained rows; the forget rows get the rest. Usually 0.95 to 0.9999."""
    batch_norm: BatchNormMode = "frozen"
    epochs_of: Literal["retained", "forget"] = Field(
        default="retained", exclude_if=lambda rows: rows == "retained"
    )
    """The rows over which an epoch is one pass."""

    def language_defaults(self, recipe: Recipe | None) -> dict[str, Any]:
        """Gives gradient difference (Liu et al., 2022), with more weight on retained rows."""
        return like_the_recipe(recipe, 0.1) | {"beta": 0.8, "epochs_of": "forget"}


class Scrub(ReadsForgetRows, RetainTraining):
    """Diverges from the original on forget rows, distils it on the rest (Kurmanji et al., 2023)."""

    needs = ("forget_rows", "retain_rows", "classes")
    name: Literal["scrub"] = "scrub"
    lr: Rate = 5e-4
    epochs: Count = 3
    ascent_epochs: Count = 2
    """How many of the epochs begin with a pass of ascent on the forget rows. The first ascent
    starts at a gradient of 0, and moves only by the noise of BatchNorm or dropout. A network
    without them needs 2 or more."""
    temperature: float = Field(default=4.0, gt=0, le=1000)
    label_weight: Rate = 0.99
    """The weight of the cross-entropy on the retained rows."""
    distill_weight: Rate = 0.001
    """The weight of the divergence from the original on the retained rows."""


class SalUn(ReadsForgetRows, RetainTraining):
    """Trains the weights most salient to the forget rows with random labels (Fan et al., 2024)."""

    needs = ("forget_rows", "retain_rows", "other_class", "classes")
    name: Literal["salun"] = "salun"
    lr: Rate = 0.013
    epochs: Count = 10
    salient: Share = 0.5
    """The share of the weights that is trained."""


class Transpose(RetainTraining):
    """Transposes each convolution kernel, then fine-tunes (CT; Cadet et al., 2024)."""

    needs = ("retain_rows", "convolutions")
    name: Literal["transpose"] = "transpose"
    lr: Rate = 1e-3
    epochs: Count = 3


class Ssd(ReadsForgetRows):
    """Dampens weights that matter far more to the forget rows than to all (Foster et al., 2024)."""

    needs = ("forget_rows", "retain_rows")
    name: Literal["ssd"] = "ssd"
    threshold: Rate = 10.0
    """A weight is dampened if its importance to the forget rows is over this many times that to all
    rows. For rows that resemble the retained ones, often none is, and the weights stay as they are.
    Lower it then."""
    dampening: Rate = 1.0
    """Such a weight is scaled by min(`dampening` * I_all / I_forget, 1)."""
    batch_size: Count = 64
    """Importance is the mean squared gradient of batches of this size. With fewer forget rows than
    a batch, their gradient is large by chance and far too much is dampened. Lower it to their
    number then."""
    max_rows: Count = 50_000
    """I_all is taken on a sample of this size."""
