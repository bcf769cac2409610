"""Training strategies, which decide what an exact deletion costs, and what is reported of them."""

from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, StrictInt, model_validator

from unlearnd.contracts.base import MAX_UTILITY_LOSS, Contract, Count, Name, Reply

StrategyStatus = Literal["kept", "adopted", "declined"]

PRETRAINED_SCOPE = (
    "The guarantee covers the training on this dataset, and not what the pretrained weights had "
    "seen before."
)
FITTED_SCOPE = (
    "The core and the cut of `layered` were chosen once, from at most five settings, by a search "
    "on data that may have held the removed people. That choice stays, and the guarantee is for a "
    "training with these settings."
)
IS_AN_ENSEMBLE = (
    "These weights are an ensemble of `sisa`, and named methods, audits and experiments need a "
    "single network. Use `auto`, or set `training.strategy` to `plain` and retrain first."
)
AVERAGES_NEED_INIT = (
    "`sisa` can average the shards' weights only if they start from pretrained ones. Give "
    "`training.init`, or set `training.strategy.aggregate` to `mean` for an ensemble."
)
_MOST_STATES = 2500


class Plain(Contract):
    """One run of the recipe over all rows. An exact deletion repeats it."""

    name: Literal["plain"] = "plain"


class Top(Contract):
    """The upper layers of `layered`, and their training. Every field has a default."""

    layer: Name | None = None
    """The lowest layer of the top, or a block that begins with it. A name in place of this object
    stands for it, and a wrong one is answered with those that would do. From pretrained weights,
    the default is the output layer. From scratch it takes all dense layers at the network's end,
    and as many below as need 2% of the recipe's arithmetic in 3 epochs."""
    epochs: Count | None = None
    """By default 3 to 10, within 2% of the recipe's arithmetic and a third of its epochs. The top
    takes at least 200 steps."""
    batch_size: Count | None = None
    """By default 256."""
    lr: float | None = Field(default=None, gt=0, le=1e30)
    """By default 0.005, with AdamW in one cycle. A pretrained top that does over 2% of the
    arithmetic instead gets the recipe's optimiser and batch size, and twice its rate."""


def _name_as_layer(value: object) -> object:
    return {"layer": value} if isinstance(value, str) else {} if value is None else value


class Layered(Contract):
    """Lower layers stay pretrained or learn from a core of people; upper layers learn from all.

    If none of the settings is given, a search on validation rows chooses them.
    """

    name: Literal["layered"] = "layered"
    core: float | None = Field(default=None, ge=0, le=1)
    """The share of the people who train the lower layers: by default 0.1, or 0 if pretrained."""
    core_from: Name | None = Field(default=None, exclude_if=lambda layer: layer is None)
    """The lowest layer that the core trains, or a block that begins with it. By default it trains
    all. The layers below stay pretrained, and their outputs are kept for every row. Naming it makes
    the default `core` 0.1."""
    core_epochs: Count | None = Field(default=None, exclude_if=lambda epochs: epochs is None)
    """By default the recipe's."""
    top: Annotated[Top, BeforeValidator(_name_as_layer)] = Top()


class Sisa(Contract):
    """A network for each shard of the people, with a saved state after each slice of a shard."""

    name: Literal["sisa"] = "sisa"
    shards: Annotated[StrictInt, Field(ge=1, le=200)] = 10
    slices: Annotated[StrictInt, Field(ge=1, le=100)] = 1
    """Shards times slices may be at most 2,500."""
    aggregate: Literal["mean", "vote", "weights"] = "mean"
    """`mean` and `vote` give an ensemble, of the shards' mean probabilities or their shares of the
    votes. In a vote the mean counts as half a vote, to break ties. `weights` gives one ordinary
    checkpoint, the mean of the shards' weights, and needs pretrained weights as `init`."""

    @property
    def is_ensemble(self) -> bool:
        """Whether the result holds a network for each shard."""
        return self.aggregate != "weights"

    @model_validator(mode="after")
    def _few_enough_states(self) -> Self:
        if self.shards * self.slices > _MOST_STATES:
            raise ValueError(
                f"{self.shards} shards of {self.slices} slices would store over {_MOST_STATES} "
                "states; lower `shards` or `slices`"
            )
        return self


class Recorded(Contract):
    """Trains plainly, and keeps each step for `amnesiac_subtract` and `deltagrad`."""

    name: Literal["recorded"] = "recorded"
    max_bytes: Annotated[StrictInt, Field(ge=1, le=2**60)] | None = None
    """A model whose record would be larger than this or UNLEARND_MAX_RECORD_BYTES is rejected
    before it is trained. A change of its recipe gets a 422, `record_too_large`."""


def _name_as_strategy(value: object) -> object:
    return {"name": value} if isinstance(value, str) else value


Strategy = Annotated[
    Plain | Layered | Sisa | Recorded,
    Field(discriminator="name"),
    BeforeValidator(_name_as_strategy),
]


class TriedSettings(Reply):
    """One candidate of the search that fitted `layered`."""

    settings: Layered
    on_validation_rows: float
    """The model's `metric` there, or its task's usual one where those rows cannot measure it."""
    deletion_cost: float
    """The expected arithmetic of one person's deletion, as a share of a plain training's."""
    seconds: float


class StrategyUse(Reply):
    """What a model's strategy did in one request."""

    settings: Strategy
    """With every default resolved."""
    status: StrategyStatus
    """`adopted`: this is the first version by this recipe and strategy. `kept`: it was adopted
    before. `declined`: its result was not used, and the request retrained plainly."""
    utility_loss: float | None = None
    """What adopting it costs of the model's `metric`, as `max_utility_loss` counts it."""
    fitted: bool = False
    """Whether a search chose the `settings`, now or when the strategy was adopted. They stay,
    though people whose rows took part in it leave."""
    tried: list[TriedSettings] = []
    """What that search tried, if it was part of this run."""
    retrained: list[str] = []
    """The parts that were trained in this run, such as `top` or `shard-3`."""
    damaged_states: list[str] = []
    """Saved states that were missing or did not match their digests, and were computed again."""
    pretrained: bool = False
    """If true, the guarantee does not cover what the pretrained weights had seen."""
    fitted_on_rows: list[str] = []
    """Columns whose encoding holds statistics or categories of rows, and stays as it is."""
    class_weights_fitted: bool = False
    """Whether the class weights were computed from rows. They stay as they are too."""
    warnings: list[str] = []

    @property
    def made_the_result(self) -> bool:
        """Whether the weights are the strategy's, and not a plain retraining's."""
        return self.status != "declined"


class Estimate(Reply):
    """How a request is expected to be carried out, and how long that takes once it starts."""

    method: str | None
    seconds: float | None
    """The measured cost of the saved states that hold the rows, plus what recent runs took beyond
    that of their states. `null` where it is not known, as is `method`."""


class Adoption(Reply):
    """What earlier runs showed of a model's present recipe and strategy."""

    adopted: bool = False
    """Whether the utility reference was trained by them."""
    lost: float | None = None
    """The utility that the strategy cost, when it was last declined."""
    fitted: Layered | None = None
    """The settings that a search chose, when the strategy was adopted."""
    saves_work: bool = False
    """Whether it is adopted, and makes a deletion cheaper than a retraining."""

    def rules_out(self, max_utility_loss: float = MAX_UTILITY_LOSS) -> bool:
        """Tells whether the strategy is known to cost more than a request allows."""
        return self.lost is not None and self.lost > max_utility_loss
