"""How a model was trained: all that is needed to train it again."""

from typing import Annotated, Literal, Self

from pydantic import Field, field_validator, model_validator

from unlearnd.contracts.base import Contract, Count, Name, ResourceId
from unlearnd.contracts.strategies import Plain, Strategy

Optimizer = Literal["sgd", "adam", "adamw", "rmsprop", "adadelta", "muon"]
Schedule = Literal["constant", "cosine", "one_cycle", "step", "linear"]
RegressionLoss = Literal["mse", "l1", "huber"]
Augmentation = Literal["crop", "flip"]
Rate = Annotated[float, Field(ge=0, le=1e30)]

_Share = Annotated[float, Field(ge=0, lt=1)]
_Weights = Annotated[list[Annotated[float, Field(gt=0, le=1e9)]], Field(max_length=1_000_000)]

SGD_MOMENTUM, ADAM_BETAS, GAMMA = 0.9, (0.9, 0.999), 0.1
NAMED_STARTS = ("default", "orthogonal")
OWN_WEIGHTS_AS_START = (
    "`training.init` holds this model's own weights, so retraining from it would forget nothing. "
    "Name the weights that its training began from."
)


class Recipe(Contract):
    """How a model was trained, so that the service can retrain it."""

    optimizer: Optimizer = "adam"
    lr: Rate = 1e-3
    epochs: Count
    batch_size: Count = 64
    schedule: Schedule = "constant"
    """The rate changes with each step. `cosine` and `linear` end at 0. `step` without `milestones`
    has two: after a half and after three quarters of the steps."""
    warmup_epochs: float = Field(default=0.0, ge=0)
    """The rate rises from 0 over this many epochs, which may be a fraction. The schedule spans the
    rest."""
    milestones: list[Count] = Field(default=[], max_length=10_000)
    """After each of these numbers of epochs, the rate is multiplied by `gamma`."""
    gamma: float = Field(default=GAMMA, gt=0, le=1)
    momentum: float = Field(default=SGD_MOMENTUM, ge=0, lt=1)
    """For `sgd` only."""
    nesterov: bool = False
    """For `sgd` only."""
    betas: tuple[_Share, _Share] = ADAM_BETAS
    """For `adam` and `adamw` only."""
    weight_decay: Rate = 0.0
    """It applies to every parameter."""
    decay_to_init: float = Field(default=0.0, ge=0, le=1e30)
    """λ of the penalty (λ / 2) · ‖w - w_init‖², which holds the weights near a pretrained `init`.
    Layers that the file lacks are held near 0."""
    clip_grad_norm: float | None = Field(default=None, gt=0)
    """The gradients are scaled down to at most this L2 norm, taken over all of them."""
    loss: RegressionLoss | None = None
    """For regression only, where the default is `mse`."""
    class_weights: _Weights | Literal["balanced"] | None = None
    """One weight for each class, as `CrossEntropyLoss` takes them, so a binary `pos_weight` is `[1,
    pos_weight]`. For `multilabel`, the `pos_weight` of each label. The service replaces `balanced`
    at once, by weights inverse to the classes' training rows, or by each label's negative rows over
    its positive ones. Those then stay."""
    class_weights_fitted: bool = False
    """Whether they were computed from the dataset's rows."""
    label_smoothing: _Share = 0.0
    """As in `CrossEntropyLoss`."""
    patience: Count | None = None
    """Stop after this many epochs without a better validation loss, and keep the best weights.
    Without validation rows it has no effect."""
    augment: list[Augmentation] = Field(default=[], max_length=2)
    """For pictures. `crop` shifts by up to an eighth of a side, and `flip` mirrors left to right.
    `true` stands for both."""
    init: ResourceId = "default"
    """`default`, `orthogonal` (with N(0, 1) biases), or the id of the file of pretrained weights
    that training began from. Layers before and after those of the file, such as a new head, start
    fresh. A version of the model itself is refused. The client also takes a path, and the command
    line has `--init`."""
    frozen: list[Name] = Field(default=[], max_length=10_000)
    """Layers or parameters, such as `layer1`, that training left as they are in `init`. Retraining
    and `shrink_perturb` leave them too."""
    seconds: float | None = Field(default=None, gt=0)
    """How long the training took. The service fills it in when it trains the model."""
    strategy: Strategy = Plain()
    """How the service trains, which decides what an exact deletion costs. A bare name stands for
    that strategy's defaults."""

    @field_validator("augment", mode="before")
    @classmethod
    def _switch_as_list(cls, value: object) -> object:
        if isinstance(value, bool):
            return ["crop", "flip"] if value else []
        return value

    @model_validator(mode="after")
    def _every_setting_has_an_effect(self) -> Self:
        faults = {
            "`nesterov` needs the optimizer `sgd`, with a `momentum`": self.nesterov
            and not (self.optimizer == "sgd" and self.momentum),
            "`betas` are for the optimizers `adam` and `adamw`": self.betas != ADAM_BETAS
            and self.optimizer not in ("adam", "adamw"),
            "`decay_to_init` needs a file of pretrained weights as `init`": bool(
                self.decay_to_init and not self.pretrained_file
            ),
            "`warmup_epochs` must be less than `epochs`": self.warmup_epochs >= self.epochs,
            "`one_cycle` has a warm-up of its own; with `warmup_epochs`, use `cosine`": bool(
                self.warmup_epochs and self.schedule == "one_cycle"
            ),
        }
        if found := [fault for fault, applies in faults.items() if applies]:
            raise ValueError("; ".join(found))
        return self

    @model_validator(mode="after")
    def _strategies_read_no_validation_rows(self) -> Self:
        if self.patience and self.strategy != Plain():
            raise ValueError(
                "with `patience` every saved state would depend on the people in the validation "
                f"rows, so `{self.strategy.name}` cannot use it; leave it out, and set `epochs` to "
                "where the training stopped"
            )
        return self

    def with_schedule(self, schedule: Schedule, **changes: object) -> Self:
        """Gives the recipe with this schedule alone, and no early stopping, for a shorter run."""
        plain: dict[str, object] = {"warmup_epochs": 0.0, "milestones": [], "patience": None}
        return self.model_copy(update=plain | {"schedule": schedule} | changes)

    @property
    def beyond_plain_sgd(self) -> list[str]:
        """The fields by which a step is more than the rate times its rows' mean gradient."""
        differs = {
            "optimizer": self.optimizer != "sgd",
            "momentum": self.optimizer == "sgd" and self.momentum,
            "clip_grad_norm": self.clip_grad_norm,
            "class_weights": self.class_weights,
            "augment": self.augment,
        }
        return [field for field, applies in differs.items() if applies]

    @property
    def pretrained_file(self) -> str | None:
        """The id of the file of pretrained weights, if `init` names one."""
        return None if self.init in NAMED_STARTS else self.init
