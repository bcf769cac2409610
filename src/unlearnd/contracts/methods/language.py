"""The methods that only language models have.

For one row, S is the summed loss of its scored tokens, and S0 is the original's.
"""

from typing import ClassVar, Literal

from pydantic import Field, StrictInt

from unlearnd.contracts.base import Count
from unlearnd.contracts.methods.base import Layers, Passes, ReadsForgetRows
from unlearnd.contracts.recipe import Optimizer, Rate, Schedule


class LanguageMethod(ReadsForgetRows):
    """Parameters of a method that weighs a loss on forget rows against one on retained rows."""

    needs = ("forget_rows", "retain_rows", "language_model")
    suits_language_models = True
    rate_share: ClassVar[float] = 0.3
    """The default rate, as a share of the recipe's."""
    optimizer: Optimizer | None = None
    """By default the recipe's, as is `batch_size`."""
    lr: Rate | None = None
    """By default a share of the recipe's rate."""
    schedule: Schedule = "constant"
    """As in a recipe. It spans the steps after the warm-up."""
    momentum: float = Field(default=0.9, ge=0, lt=1)
    """Of SGD, or the first of Adam's betas."""
    epochs: Passes | None = Field(default=None, exclude_if=lambda epochs: epochs is None)
    """Passes over the forget rows. By default 5, or as many as 20 steps take."""
    steps: Count | None = None
    """Overrides `epochs`. At a constant rate, a shorter run is the beginning of a longer one."""
    warmup_steps: StrictInt = Field(default=3, ge=0, le=1_000_000_000)
    batch_size: Count | None = None
    """The forget rows of one step."""
    retain_batch_size: Count | None = None
    """The retained rows of one step. By default `batch_size`."""
    forget_weight: Rate = 1.0
    retain_weight: Rate = 1.0
    layers: Layers = None


class Npo(LanguageMethod):
    """Raises the forget rows' loss, ever more gently as it passes S0 (Zhang et al., 2024)."""

    name: Literal["npo"] = "npo"
    beta: float = Field(default=0.1, gt=0, le=1000)
    """The higher it is, the sooner a row is left alone. Near 0 this is gradient ascent."""


class SimNpo(LanguageMethod):
    """Is like `npo`, with a row's mean loss, and without the original (Fan et al., 2024)."""

    name: Literal["simnpo"] = "simnpo"
    forget_weight: Rate = 0.125
    beta: float = Field(default=4.5, gt=0, le=1000)
    delta: float = Field(default=0.0, ge=0, le=1000)
    """The mean loss beyond which a row is pushed ever more gently."""
    per_token: bool = False
    """Whether each token's log-odds against it take the place of its row's loss, which can be high
    while a passage is still recited. A token of a phrase that retained rows have too is instead
    trained toward its chance there."""
    stop_loss: float | None = Field(default=None, gt=0, le=1000, exclude_if=lambda loss: not loss)
    """The push fades as the forget rows' mean loss nears this, and rests while it is above."""
    entropy: float | None = Field(default=None, ge=0, le=100, exclude_if=lambda nats: nats is None)
    """The mean entropy, in nats, at which to hold the predictions for each forget row. A push alone
    leaves the model too sure of another token, or too unsure, compared with texts it never saw."""


class RefusalDpo(LanguageMethod):
    """Teaches the model to prefer a refusal to each forget row's answer (Maini et al., 2024)."""

    name: Literal["refusal_dpo"] = "refusal_dpo"
    beta: float = Field(default=0.1, gt=0, le=1000)


class Rmu(LanguageMethod):
    """Steers one block's output on the forget rows to a random vector (Li et al., 2024)."""

    rate_share = 0.2
    name: Literal["rmu"] = "rmu"
    retain_weight: Rate = 10.0
    block: StrictInt | None = Field(default=None, ge=0)
    """Counted from 0. By default the last of the lower half. Those above it do not change."""
    scale: float | None = Field(default=None, gt=0, le=1e9)
    """The vector's length. By default the median length of that block's usual outputs."""


class Undial(LanguageMethod):
    """Distils the original with each true token's logit lowered (Dong et al., 2025)."""

    rate_share = 0.1
    name: Literal["undial"] = "undial"
    retain_weight: Rate = 0.0
    beta: float = Field(default=10.0, gt=0, le=1000)
    """How far the logit is lowered."""
