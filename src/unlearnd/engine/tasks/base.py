"""The interface of a prediction task, which methods and checks use."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from pkgutil import resolve_name
from typing import Any, ClassVar, Literal, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from unlearnd.contracts.base import TASK_METRICS, Metric, TaskName
from unlearnd.contracts.errors import InvalidInput
from unlearnd.contracts.recipe import Recipe
from unlearnd.data.arrays import Floats, Index, Mask
from unlearnd.data.dataset import PreparedDataset

Reduction = Literal["mean", "sum", "none"]
Targets = NDArray[Any]
"""A class for each row or, in a task without classes, a float for each row and output."""


_VALUES_A_PART = 2**19


def in_parts(index: Index, outputs: int) -> list[Index]:
    """Splits rows into one part or more, so that memory does not grow as rows times outputs."""
    size = max(1, _VALUES_A_PART // outputs)
    return np.split(index, range(size, len(index), size))


class Scores(NamedTuple):
    """Per-row membership scores. For each, a higher value looks more like a member."""

    correct: Floats
    """1 where the prediction is correct, else 0. In regression it is always 0."""
    certainty: Floats
    """The negative entropy of the output. In regression it equals `confidence`."""
    confidence: Floats
    """log p - log(1 - p), where p is the true label's probability. Unlike p, it does not saturate.
    In regression it is the negative error."""

    def hits(self, least_confidence: float | None) -> Mask:
        """Tells which rows are correct or, if `least_confidence` is given, reach it."""
        return self.correct > 0 if least_confidence is None else self.confidence >= least_confidence


class Parts(NamedTuple):
    """The classes that serve a task in the higher layers, by name, since they import the task."""

    model: str = "models.classifier:Classifier"
    suite: str = "audit.suite:CheckSuite"
    """Its checks and attacks."""
    auto: str = "auto.choose:AutoRun"
    evaluator: str = "experiment.classifiers:ClassifierEvaluator"
    """Its measures in an experiment."""


class Task(ABC):
    """Defines the loss, scores, utility and strata for one kind of prediction."""

    name: ClassVar[TaskName]
    metric: Metric
    """What the model's owner judges it by."""
    parts: ClassVar[Parts] = Parts()
    has_logits: ClassVar[bool] = True
    """Whether a model's outputs are its head's. If not, they are scores of each row."""
    has_classes: ClassVar[bool] = False
    """Whether each row belongs to exactly one class."""
    has_probabilities: ClassVar[bool] = True
    """Whether the model predicts a distribution, and not a number."""
    loss_metric: ClassVar[Metric] = "log_loss"
    """The metric that stands for a row's loss."""

    def part(self, kind: Literal["model", "suite", "auto", "evaluator"]) -> Any:
        """Imports one of the task's `parts`."""
        return resolve_name(f"unlearnd.engine.{getattr(self.parts, kind)}")

    @property
    def held_out_metric(self) -> Metric:
        """The metric by which utility is judged on held-out rows."""
        return self.metric

    @property
    def training_metric(self) -> Metric | None:
        """A metric that is to hold on the retained training rows as well."""
        return None

    @property
    @abstractmethod
    def always_checked(self) -> tuple[Metric, ...]:
        """The metrics that the utility checks hold on held-out rows, whatever `metric` is."""

    @abstractmethod
    def misfit(self, targets: Targets, measure: Callable[[Metric], float]) -> str | None:
        """Words a warning if a model does hardly better on its training rows than guessing.

        `measure` gives the model's metric on those rows.
        """

    @property
    def usual_metric(self) -> Metric:
        """The metric that is always checked and reported, and that any rows can measure."""
        return TASK_METRICS[self.name][0]

    def shaped(self, outputs: Tensor) -> Tensor:
        """Turns a network's outputs, a row of them for each input, into what the loss takes."""
        return outputs

    @abstractmethod
    def loss(self, outputs: Tensor, targets: Tensor, reduction: Reduction = "mean") -> Tensor:
        """Computes the training loss of a batch."""

    def plain_loss(self, outputs: Tensor, targets: Tensor, reduction: Reduction = "mean") -> Tensor:
        """Computes the loss without what a recipe adds to it, for attacks and for distillation."""
        return type(self)().loss(outputs, targets, reduction)

    @abstractmethod
    def with_loss_of(self, recipe: Recipe) -> Self:
        """Gives the task that trains with a recipe's loss."""

    @abstractmethod
    def scores(self, outputs: Tensor, targets: Targets) -> Scores:
        """Computes the per-row scores that membership attacks read."""

    def hits(self, outputs: Tensor, targets: Targets, least_confidence: float | None) -> Mask:
        """Tells which rows are predicted correctly or, given `least_confidence`, well enough."""
        return self.scores(outputs, targets).hits(least_confidence)

    @abstractmethod
    def utility(
        self, outputs: Iterable[Tensor], targets: Targets, metric: Metric, masked: Sequence[int]
    ) -> Floats:
        """Computes each row's part in a metric.

        The values' mean is the metric, and their spread gives its standard error. They are NaN
        where these rows cannot measure it. `masked` outputs do not count. `outputs` holds the rows
        in parts, and may be read more than once.
        """

    @abstractmethod
    def strata(self, dataset: PreparedDataset) -> Index:
        """Numbers each row's stratum, from 0. Attacks compare rows within a stratum only."""

    def examples(self, targets: Targets, outputs: int) -> Index:
        """Counts, for each output, the rows that it is learnt from."""
        return np.full(outputs, len(targets))


@dataclass
class LabelTask(Task):
    """A task that predicts labels, and whose loss may have class weights and label smoothing."""

    metric: Metric = "accuracy"
    threshold: float | None = None
    """The probability from which a row is given a label, or the second of two classes. By default
    one half."""
    class_weights: Sequence[float] = ()
    label_smoothing: float = 0.0
    pos_weight: Sequence[float] = ()

    def __post_init__(self) -> None:
        # The weights stay on the device, because a CUDA graph cannot copy them there.
        self._placed: dict[object, Tensor] = {}

    def _misfit(self, found: str) -> str:
        return f"{found}. Check `input`, the order of the classes, and the checkpoint or recipe."

    def with_loss_of(self, recipe: Recipe) -> Self:
        """Gives the task with the recipe's class weights, `pos_weight` and label smoothing."""
        if (weights := recipe.class_weights or ()) == "balanced":
            raise InvalidInput("Only the service computes `balanced`. Give `class_weights` a list.")
        return replace(
            self,
            class_weights=weights,
            label_smoothing=recipe.label_smoothing,
            pos_weight=recipe.pos_weight or (),
        )

    def _weights_for(self, outputs: Tensor) -> Tensor | None:
        """Gives a weight for each column of `outputs`, or `None` if the recipe has none."""
        if not (self.class_weights or self.pos_weight):
            return None
        if (kind := (outputs.device, outputs.dtype, outputs.shape[1])) not in self._placed:
            self._placed[kind] = outputs.new_tensor(self._weights(outputs.shape[1]))
        return self._placed[kind]

    def _weights(self, columns: int) -> Sequence[float]:
        if self.pos_weight and not self.has_classes:
            return self.pos_weight  # one alone is broadcast
        given = self.class_weights or [1.0, *self.pos_weight]
        return [*given, *[1.0] * (columns - len(given))]
