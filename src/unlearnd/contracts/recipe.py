"""How a model was trained: all that is needed to train it again."""

from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, PlainSerializer, field_validator, model_validator

from unlearnd.contracts.base import Contract, Count, Name, ResourceId
from unlearnd.contracts.lora import Lora
from unlearnd.contracts.recipe_parts import (
    OPTIONS,
    WITH_BETAS,
    Curve,
    Draw,
    OptimizerOptions,
    ParameterGroup,
)
from unlearnd.contracts.recipe_parts import Rate as Rate
from unlearnd.contracts.strategies import Plain, Recorded, Strategy

Optimizer = Literal[
    "sgd", "adam", "adamw", "adamax", "nadam", "radam", "adagrad", "rmsprop", "adadelta", "muon"
]
Schedule = Literal["constant", "cosine", "one_cycle", "step", "linear"]
Loss = Literal["cross_entropy", "binary_cross_entropy", "mse", "l1", "huber", "smooth_l1"]
Augmentation = Literal["crop", "flip"]


def _whole_as_int(value: float) -> float:
    return int(value) if value == int(value) else value


Epochs = Annotated[
    float,
    Field(gt=0, le=1_000_000_000, strict=True),
    AfterValidator(_whole_as_int),
    PlainSerializer(_whole_as_int, return_type=int | float),  # stored digests hold `3`, not `3.0`
]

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
    epochs: Epochs
    """The passes over the training rows. The last may be a fraction."""
    batch_size: Count = 64
    """The rows of one step, over all devices and accumulated batches."""
    gradient_accumulation_steps: Count = 1
    """The parts in which a step's rows are run, to save memory. Its loss is still the mean over all
    of its rows, or of its scored tokens."""
    gradient_checkpointing: bool = False
    """Whether a language model's backward pass computes each block again, to save memory."""
    drop_last: bool = False
    """Whether each epoch leaves out the rows that do not fill a batch."""
    schedule: Schedule = "constant"
    """The rate changes with each step. `cosine` and `linear` end at 0. `step` without `milestones`
    has two: after a half and after three quarters of the steps."""
    warmup_epochs: float = Field(default=0.0, ge=0)
    """The rate rises from 0 over this many epochs, which may be a fraction. The schedule spans the
    rest."""
    milestones: list[Count] = Field(default=[], max_length=10_000)
    """After each of these numbers of epochs, the rate is multiplied by `gamma`."""
    gamma: float = Field(default=GAMMA, gt=0, le=1)
    curve: Curve | None = None
    """The rate as a multiple of `lr`, in place of `schedule`, `warmup_epochs` and `milestones`."""
    momentum: float = Field(default=SGD_MOMENTUM, ge=0, lt=1)
    """For `sgd` only."""
    nesterov: bool = False
    """For `sgd` only."""
    betas: tuple[_Share, _Share] = ADAM_BETAS
    """For `adam` and its relatives only."""
    momentum_curve: Curve | None = None
    """The momentum, or the first of `betas`, where a scheduler such as `OneCycleLR` changes it."""
    options: OptimizerOptions = OptimizerOptions()
    weight_decay: Rate = 0.0
    decay_biases_and_norms: bool = True
    """`false` spares them from `weight_decay`, as Hugging Face's `Trainer` does."""
    groups: list[ParameterGroup] = Field(default=[], max_length=1000)
    """A parameter that is in several groups belongs to the last."""
    decay_to_init: float = Field(default=0.0, ge=0, le=1e30)
    """λ of the penalty (λ / 2) · ‖w - w_init‖², which holds the weights near a pretrained `init`.
    Layers that the file lacks are held near 0."""
    gradient_scale: float = Field(default=1.0, gt=0, le=1e9)
    """A factor on the gradient of a batch's mean loss, before any clipping. It is the number of
    accumulated batches, where a loop adds their gradients up."""
    clip_grad_norm: float | None = Field(default=None, gt=0)
    """The gradients are scaled down to at most this L2 norm, taken over all of them."""
    loss: Loss | None = None
    """By default the task's: `cross_entropy` for classes, `binary_cross_entropy` for several labels
    and `mse` for regression. Two classes may have `binary_cross_entropy` on a single logit."""
    loss_delta: float = Field(default=1.0, gt=0, le=1e30)
    """The error at which `huber` and `smooth_l1` turn linear: torch's `delta` or `beta`."""
    pos_weight: _Weights | None = None
    """As `BCEWithLogitsLoss` takes it: one weight for the second of two classes or, for
    `multilabel`, one for all labels or one for each. The loss is a plain mean over the rows."""
    class_weights: _Weights | Literal["balanced"] | None = None
    """One weight for each class, as `CrossEntropyLoss` takes them: it divides by the batch's sum of
    weights. For `multilabel`, the `pos_weight` of each label. The service replaces `balanced` at
    once, by weights inverse to the classes' training rows, or by each label's negative rows over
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
    lora: Lora | None = None
    """Trains a LoRA adapter on `init`, which is a Hugging Face folder, and leaves that as it is. An
    uploaded adapter supplies these settings."""
    needs_init: bool = False
    """Whether the recipe is refused unless it states its `init`. The client sets this where a
    training probably began from pretrained weights, and it cannot tell from which."""
    start: dict[Name, Draw] = Field(default={}, max_length=20_000)
    """How a fresh start draws these layers or parameters. Others follow torch's defaults. The
    client measures it from the function `build`."""
    embedding_std: Annotated[float, Field(gt=0, le=1e9)] | Literal["auto"] | None = None
    """The scale at which embedding tables start. `null` is torch's N(0, 1). `auto`, the default
    for a new model with tables, is 0.03 for ids and 0.1 for texts, or with `sgd` 1 for texts."""
    frozen: list[Name] = Field(default=[], max_length=10_000)
    """Layers or parameters, such as `layer1`, that training left as they are in `init`. Retraining
    and `shrink_perturb` leave them too."""
    trained_weights: int | None = Field(default=None, ge=1)
    """How many weights the owner's optimiser trained. The recipe is refused if it would train more,
    or if its `frozen` layers differ between `init` and the checkpoint."""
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
        name = self.optimizer
        foreign = sorted(self.options.model_dump().keys() - OPTIONS[name].keys())
        has_momentum = name in WITH_BETAS or (name == "sgd" and self.momentum)
        momenta = [value for _, value in self.momentum_curve.points] if self.momentum_curve else []
        faults = {
            f"`options` has {', '.join(foreign)}, which `{name}` does not take": bool(foreign),
            "`nesterov` allows no `dampening`": bool(self.nesterov and self.options.dampening),
            "`momentum_curve` needs an optimizer with a momentum, and values between 0 and 1": bool(
                momenta and not (has_momentum or self.options.momentum)
            )
            or not all(0 < value < 1 for value in momenta),
            "`curve` replaces `schedule`, `warmup_epochs` and `milestones`": bool(
                self.curve
                and (self.schedule != "constant" or self.warmup_epochs or self.milestones)
            ),
            "`muon` has neither `groups` nor `decay_biases_and_norms`": name == "muon"
            and self.has_groups,
            "`loss_delta` is for the losses `huber` and `smooth_l1`": self.loss_delta != 1
            and self.loss not in ("huber", "smooth_l1"),
            "give either `pos_weight` or `class_weights`": bool(
                self.pos_weight and self.class_weights
            ),
            "the strategy `recorded` needs whole `epochs`": bool(self.epochs % 1)
            and isinstance(self.strategy, Recorded),
            "`nesterov` needs the optimizer `sgd`, with a `momentum`": self.nesterov
            and not (self.optimizer == "sgd" and self.momentum),
            "`betas` are for `adam` and its relatives": self.betas != ADAM_BETAS
            and name not in WITH_BETAS,
            "`decay_to_init` needs a file of pretrained weights as `init`": bool(
                self.decay_to_init and not self.pretrained_file
            ),
            "`lora` needs its base as `init`": bool(self.lora and not self.pretrained_file),
            "`decay_to_init` is not for `lora`": bool(self.lora and self.decay_to_init),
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
        """Gives the recipe with this schedule alone, and no early stopping, for a shorter run.

        A curve goes too, since a shorter run may have fewer steps than it has turns. The groups
        keep their shares of the rate.
        """
        plain: dict[str, object] = {
            "schedule": schedule,
            "warmup_epochs": 0.0,
            "milestones": [],
            "curve": None,
            "momentum_curve": None,
            "groups": [group.model_copy(update={"curve": None}) for group in self.groups],
            "patience": None,
        }
        return self.model_copy(update=plain | changes)

    @property
    def has_groups(self) -> bool:
        """Whether some parameters have another rate or weight decay than the rest."""
        return bool(self.groups) or not self.decay_biases_and_norms

    @property
    def beyond_plain_sgd(self) -> list[str]:
        """The fields by which a step is more than the rate times its rows' mean gradient."""
        differs = {
            "optimizer": self.optimizer != "sgd",
            "momentum": self.optimizer == "sgd" and self.momentum,
            "clip_grad_norm": self.clip_grad_norm,
            "class_weights": self.class_weights,
            "augment": self.augment,
            "groups": self.has_groups,
            "gradient_scale": self.gradient_scale != 1,
        }
        return [field for field, applies in differs.items() if applies]

    @property
    def pretrained_file(self) -> str | None:
        """The id of the file of pretrained weights, if `init` names one."""
        return None if self.init in NAMED_STARTS else self.init
