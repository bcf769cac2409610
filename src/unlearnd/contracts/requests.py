"""Bodies of POST and PATCH requests."""

from datetime import UTC, datetime
from typing import Annotated, Self

from pydantic import AfterValidator, Field, StrictInt, model_validator

from unlearnd.contracts.architectures import Architecture, Opaque, Preprocessing
from unlearnd.contracts.base import (
    MAX_UTILITY_LOSS,
    Contract,
    Key,
    Metric,
    Name,
    Policy,
    ResourceId,
    Seed,
    Threshold,
)
from unlearnd.contracts.mentions import MentionsQuery
from unlearnd.contracts.methods import Algorithm, Auto
from unlearnd.contracts.samples import OwnerOutputs
from unlearnd.contracts.trainers import OwnTraining, Training


def _in_utc(moment: datetime) -> datetime:
    if not 1970 <= moment.year <= 2999:
        raise ValueError("is not a date of our time; write it like 2026-12-01T09:00:00Z")
    return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)


# A date and time. One without a zone is in UTC.
Moment = Annotated[datetime, AfterValidator(_in_utc)]

# A million wrong values must not each get an error of their own.
Keys = Annotated[list[Key], Field(fail_fast=True)]


class ForgetRule(Contract):
    """Which rows to forget. Give exactly one field."""

    classes: Keys | None = None
    """By label or class name."""
    ids: Keys | None = None
    """By row id. `7` and `"7"` are the same id, and `"007"` is another."""
    subjects: Keys | None = None
    """Every row of these people."""
    where: str | None = Field(default=None, min_length=1)
    """An expression such as `x0**2 + x1**2 < 2 and label == 1`. It may have 2,000 terms, which are
    its columns, operators and functions. Beyond 50 terms, terms times rows may be at most 100
    million, where a column of text counts as a row for every 16 bytes. Send long lists as `ids` or
    `subjects`."""

    @model_validator(mode="after")
    def _exactly_one_key(self) -> Self:
        given = {key: value for key, value in self if value is not None}
        if len(given) != 1:
            raise ValueError("give exactly one of classes, ids, subjects and where")
        if [] in given.values():
            raise ValueError(f"the list of {next(iter(given))} is empty; name at least one")
        return self


class ModelRequest(Contract):
    """A request to register a trained model, or to have the service train one."""

    name: Name
    dataset: ResourceId
    architecture: Architecture
    checkpoint: ResourceId | None = None
    """The file of trained weights. Without one, the service trains the model by `training`."""
    weights_key: Name | None = None
    """Which of the checkpoint's sets of weights to take: an entry such as `state_dict_ema`, a path
    of entries such as `ema/module`, or the start of some keys, which is then taken off. Downloads
    hold that set alone."""
    input: Preprocessing = Preprocessing()
    owner_outputs: OwnerOutputs | None = None
    """The model is rejected unless the service gets these outputs from the checkpoint too. The
    Python client computes them for a live module and for a Hugging Face folder."""
    training: Training | None = None
    """A recipe, or one of the operator's trainers."""
    metric: Metric | Name | None = None
    """What you judge the model by. Every verdict checks it, and `auto` gives up at most
    `max_utility_loss` of it. The default is `accuracy`, or `rmse` for regression. With two classes,
    `f1` is that of the second. With more, `auc` and `f1` are means over the classes. For
    an `opaque` model it names an entry of its trainer's `metrics.json`, where more is better."""
    threshold: Threshold | None = None
    """The probability from which a row is given the second of two classes, or one of its labels."""
    seed: Seed = 0
    """The seed, if the service trains the model."""
    replaces: ResourceId | None = None
    """A model that is retired once this one is ready. Its people's requests pass to this one."""
    attest: Moment | None = None
    """The `as_of` of an exclusion check. With it you state that the checkpoint was trained without
    everyone who was excluded by then."""

    @model_validator(mode="after")
    def _weights_come_from_somewhere(self) -> Self:
        if self.checkpoint is None and self.training is None:
            raise ValueError("give a checkpoint, or a training recipe for the service to follow")
        if isinstance(self.architecture, Opaque) and not isinstance(self.training, OwnTraining):
            raise ValueError(
                "the service cannot run an `opaque` model, so it cannot follow a recipe; name a "
                "trainer in `training`"
            )
        if isinstance(self.architecture, Opaque) and self.weights_key:
            raise ValueError("an `opaque` model's files are stored whole; leave `weights_key` out")
        if self.weights_key and not self.checkpoint:
            raise ValueError(
                "`weights_key` chooses among a checkpoint's weights; give a checkpoint"
            )
        if self.owner_outputs and not self.checkpoint:
            raise ValueError("`owner_outputs` are compared with a checkpoint's; give one")
        if self.attest and not (self.checkpoint or self.replaces):
            raise ValueError("`attest` is a statement about a checkpoint; give one")
        return self


class ModelUpdate(Contract):
    """A change to a model's name, training recipe, metric or threshold."""

    name: Name | None = None
    training: Training | None = None
    metric: Metric | Name | None = None
    threshold: Threshold | None = None
    """`null` goes back to the class with the highest probability."""


class _RuleOptions(Contract):
    model: ResourceId
    ignore_unmatched: bool = False
    """Accept classes, ids and subjects that the dataset does not hold."""
    include_twins: bool = False
    """Also forget twins: training rows with exactly the same features, text or stored pixels as a
    selected row, whatever their id and label."""


class DeletionRequest(_RuleOptions):
    """The fields that unlearning and audit requests share."""

    forget: ForgetRule
    policy: Policy = "weights"
    """Whom the result must convince. `outputs` is someone who can query the model, `weights` is
    someone who holds it, and `exact` accepts only training without the rows."""
    reference: Name | None = None
    """Your own name for the request, such as a ticket number. It is stored and signed for good, so
    keep personal data out of it."""
    promote: bool = True
    """`false` makes it a trial, which records no deletion and leaves the model's head as it is."""
    attention_maps: bool = False
    """For pictures: `report.html` also shows where the model looks, before and after."""
    sample_completions: bool = False
    """For a language model: `report.html` also shows the prompts of a few forget rows, and how the
    new model continues them. A purge destroys those texts."""


class UnlearnRequest(DeletionRequest):
    """A request to make a model forget rows."""

    algorithm: Algorithm = Auto()
    seed: Seed = 0
    """The same request and seed give the same bytes on one machine's CPU."""
    max_utility_loss: float = Field(default=MAX_UTILITY_LOSS, ge=0, le=1)
    """How much of the model's `metric` `auto` may give up. For a loss or an error it is a share. It
    is measured on all retained held-out rows, against the baselines. Without baselines it is
    measured against the original with removed classes masked, allowing for what fewer rows cost:
    errors are taken to grow as rows to the power -0.2."""
    batch: bool | None = None
    """Whether it may share a run with other queued requests. By default it may, unless it names a
    `seed` or an `algorithm` other than plain `auto`."""

    @property
    def may_share_a_run(self) -> bool:
        """Resolves `batch`. A trial always runs alone."""
        plain = self.algorithm.model_dump() == Auto().model_dump()
        by_default = plain and "seed" not in self.model_fields_set
        return self.promote and (by_default if self.batch is None else self.batch)


class DeletionRetry(Contract):
    """What to change when a deletion is sent again. A field that is left out keeps its value."""

    policy: Policy | None = None
    """A weaker one withdraws the earlier deletion, if that is still pending."""
    max_utility_loss: float | None = Field(default=None, ge=0, le=1)


class UnlearnPreviewRequest(MentionsQuery, UnlearnRequest):
    """A deletion request to preview."""


class AuditRequest(DeletionRequest):
    """A request to check a model that was unlearned elsewhere."""

    checkpoint: ResourceId
    """The model after it was unlearned elsewhere."""
    promote: bool = False
    """`true` records the deletion, and makes the checkpoint the head unless it fails."""
    attest: Moment | None = None
    """An exclusion check's `as_of`: you state that the checkpoint was trained without everyone who
    was excluded by then. Without it, a promoted checkpoint may hold everyone but this rule's rows,
    and the model's earlier removals are pending again."""


class BaselinesRequest(_RuleOptions):
    """A request to train or register baselines for a rule, or to train a reference pool."""

    forget: ForgetRule | None = None
    """Without a rule, `count` is the size of a reference pool, which serves every later request. A
    pool of 4 is recommended."""
    count: Annotated[StrictInt, Field(ge=1, le=100)] | None = None
    """How many retrained models the rule should have. Those already stored count."""
    checkpoint: ResourceId | None = None
    """A model that you retrained without the rows."""

    @model_validator(mode="after")
    def _train_or_register(self) -> Self:
        if (self.count is None) == (self.checkpoint is None):
            raise ValueError("give either count, to train baselines, or checkpoint, to add yours")
        if self.forget is None and (self.count or 0) < 2:
            raise ValueError("give the rule in forget or, for a reference pool, a count from 2")
        return self
