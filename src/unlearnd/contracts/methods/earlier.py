"""The systems that Chen et al. (2023) name as earlier work. They suit small models."""

from typing import Annotated, Literal

from pydantic import Field, StrictInt

from unlearnd.contracts.base import Count
from unlearnd.contracts.methods.base import Layers, Method, ReadsForgetRows
from unlearnd.contracts.recipe import Rate

_MOST_FOR_ONE_BLOCK, _BLOCK_SIZE = 10_000, 1000


class AmnesiacSubtract(Method):
    """Subtracts the recorded steps whose batches held a forget row (Graves et al., 2021)."""

    needs = ("record",)
    name: Literal["amnesiac_subtract"] = "amnesiac_subtract"


class DeltaGrad(Method):
    """Replays the recorded training without the rows, by estimated gradients (Wu et al., 2020)."""

    needs = ("forget_rows", "retain_rows", "record", "plain_sgd")
    name: Literal["deltagrad"] = "deltagrad"
    burn_in: Annotated[StrictInt, Field(ge=0, le=1_000_000_000)] = 20
    """This many steps at the start take exact gradients."""
    period: Count = 5
    """After those, at least one step in this many does. At 1 the replay is exact."""
    history: Annotated[StrictInt, Field(ge=1, le=20)] = 2
    """How many pairs of changes L-BFGS estimates the Hessian from."""


class SecondOrder(ReadsForgetRows):
    """Parameters of a method that takes one step by a large matrix, which it holds in memory."""

    layers: Layers = None
    max_bytes: Annotated[StrictInt, Field(ge=1, le=2**40)] = 2**31
    """A model whose matrices would take more gets a 422, `too_large_for_method`. For P weights, n
    rows and C outputs, `ntk` takes 4 PnC + 16 (nC)² bytes. With blocks of b, `ssse` takes 8 (P + b)
    b. Naming fewer `layers` lowers P."""


class Ntk(SecondOrder):
    """Steps to where the linearised network would be without the rows (Golatkar et al., 2020)."""

    needs = ("forget_rows", "retain_rows", "classes", "decay_to_init")
    name: Literal["ntk"] = "ntk"
    rescale: bool = True
    """Whether the step is lengthened by the linearised network's error, as the authors do. With
    `false` the weights move by δ."""
    alpha: float = Field(default=0.0, ge=0, le=1)
    """Adds the noise of `fisher`, with this `alpha`."""


class Ssse(SecondOrder):
    """Takes one Newton step, with the empirical Fisher for the Hessian (Peste et al., 2021)."""

    needs = ("forget_rows", "retain_rows")
    name: Literal["ssse"] = "ssse"
    epsilon: Rate = 1.0
    """Scales the step."""
    damping: float = Field(default=0.01, ge=1e-12, le=1e12)
    """Added to the Fisher's diagonal."""
    block_size: Count | None = None
    """Keeps only diagonal blocks this wide. By default all of up to 10,000 weights, else 1,000."""

    def block_size_for(self, weights: int) -> int:
        """Gives the width of the Fisher's blocks for this many weights."""
        usual = weights if weights <= _MOST_FOR_ONE_BLOCK else _BLOCK_SIZE
        return min(self.block_size or usual, weights)
