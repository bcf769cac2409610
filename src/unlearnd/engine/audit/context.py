"""The data and reference models that the checks use."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np
from torch import Tensor

from unlearnd.data.arrays import Floats, Index, Mask
from unlearnd.data.dataset import PreparedDataset
from unlearnd.data.selection.partition import Partition
from unlearnd.engine.audit.comparison import MemberComparison
from unlearnd.engine.audit.predictions import Predictions
from unlearnd.engine.models.huggingface.frozen_base import all_parameters
from unlearnd.engine.tasks import Scores, Task
from unlearnd.engine.training.exclusive import exclusive_weights

MOST_RETAINED_ROWS = 10_000
_FEWEST_RETAINED_ROWS, _LEAST_RETAINED_SHARE = 200, 0.02
_WEIGHTS_TIMES_ROWS, _TOKENS_A_ROW = 2_500_000_000, 64


@dataclass(frozen=True)
class UtilityReference:
    """Which rows the upload or the last retraining got correct, and was trained on.

    Utility is also compared with it, so that small losses cannot add up unseen over many deletions.
    """

    correct: Mask
    trained_on: Mask
    least_confidence: float | None = None
    """In a task without classes, a row is `correct` if it reaches this `median_confidence`."""
    on_training_rows: float | None = None
    """Its usual metric on a sample of its training rows."""


def sample(index: Index, most: int) -> Index:
    """Draws at most `most` rows with a fixed seed, so every model is measured on the same ones."""
    random = np.random.Generator(np.random.PCG64(0))
    return index if len(index) <= most else np.sort(random.permutation(index)[:most])


def affordable_rows(partition: Partition, predictions: Predictions) -> int:
    """Gives how many retained rows a report runs a model on: the fewer, the larger the model.

    A pass over all of them would cost a tenth of a fine-tuning of three epochs. A long text counts
    as several rows.
    """
    model = predictions.model
    with_a_base = {w for layer in model.modules() for w in all_parameters(layer).values()}
    length = predictions.rows.inputs.shape[1] // _TOKENS_A_ROW if model.takes_tokens else 1
    weights = sum(weight.numel() for weight in with_a_base) * max(1, length)
    least = max(_FEWEST_RETAINED_ROWS, int(_LEAST_RETAINED_SHARE * len(partition.retain)))
    return min(MOST_RETAINED_ROWS, max(least, _WEIGHTS_TIMES_ROWS // max(1, weights)))


def measured_retain(partition: Partition, most: int = MOST_RETAINED_ROWS) -> Index:
    """Gives the retained rows that accuracies are measured on: all, or a uniform sample of many.

    Each row has a fixed place in a random order, so the next request's sample is mostly the same,
    and the stored outputs can be reused.
    """
    retain = partition.retain
    if len(retain) <= most:
        return retain
    places = np.random.Generator(np.random.PCG64(0)).random(len(partition.excluded))[retain]
    return retain[np.sort(np.argpartition(places, most)[:most])]


def median_confidence(model: Predictions, partition: Partition) -> float:
    """Gives the model's median confidence on the retained test rows, or else training rows.

    A number, or a set of many labels, is hardly ever predicted exactly. So there, a row counts as
    correct if it is predicted as well as the better half of the unseen rows.
    """
    rows = partition.retain_test if len(partition.retain_test) else measured_retain(partition)
    return float(np.median(model.scores(rows).confidence))


@dataclass(frozen=True)
class AuditContext:
    """The data, models and held-out rows that one run of the checks uses."""

    comparison_type: ClassVar[type[MemberComparison]] = MemberComparison
    dataset: PreparedDataset
    partition: Partition
    original: Predictions
    baselines: Sequence[Predictions]
    pool: Scores | None
    """For every row, the scores of a reference model that never saw it."""
    reference: UtilityReference | None
    strata: Index
    held_out: Mask
    """The held-out rows that the checks may use."""
    short_retraining: Callable[[], Predictions] | None = None
    """Briefly trains a model without the rows. The region check uses it if there is no baseline."""
    brief_retraining: Callable[[], Predictions] | None = None
    """Trains a model without the rows for a few hundred steps, to measure a shift of the data."""
    final: bool = True
    """Whether the checks decide a verdict. If not, the costly fine-tuning attacks are skipped."""
    unused: Sequence[str] = ()
    """The keys of the weights that the model never reads."""
    allowed_loss: float = 0.0
    """The loss of utility that the owner accepts in order to adopt a strategy."""
    strangers: Mask | None = None
    """For a model that reads subjects: the rows of the people whom it should not know."""

    @property
    def task(self) -> Task:
        """What the model predicts."""
        return self.original.model.task

    @property
    def reads_subjects(self) -> bool:
        """Whether the model's input says whose row it is, as a recommender's does."""
        return self.strangers is not None

    @cached_property
    def draws(self) -> Index:
        """Numbers the groups of rows that vary together: each subject's.

        A stranger's rows are compared only with each other, so each of them is a draw of its own.
        """
        subjects = self.dataset.subject_codes
        if self.strangers is None:
            return subjects
        return np.where(self.strangers, subjects.max() + 1 + np.arange(len(subjects)), subjects)

    def exclusive_weights(self, model: Predictions) -> dict[str, Tensor]:
        """Marks the weights that only the forget rows use, if whole people leave a recommender."""
        forget, retain = self.partition.forget, self.partition.retain
        if self.strangers is None or not self.strangers[forget].any():
            return {}
        return exclusive_weights(model.model, model.rows.at(forget), model.rows.at(retain))

    @cached_property
    def _least_confidence(self) -> float | None:
        return None if self.task.has_classes else median_confidence(self.original, self.partition)

    def correct(self, scores: Scores) -> Floats:
        """Gives 1 for each row that counts as correct, else 0; see `median_confidence`."""
        return scores.hits(self._least_confidence).astype(np.float64)

    @property
    def accuracy_name(self) -> str:
        """Names the mean of `correct`, at the start of a sentence."""
        return "Accuracy" if self.task.has_classes else "The share of close predictions"

    def compare(self, members: Index, among: Mask | None = None) -> MemberComparison:
        """Pairs `members` with the held-out non-members, both restricted to `among`."""
        usable = np.ones(len(self.dataset), dtype=bool) if among is None else among
        non_members = np.flatnonzero(self.held_out & usable)
        return self.comparison_type(members[usable[members]], non_members, self.strata, self.draws)

    @cached_property
    def retained_held_out(self) -> Index:
        """The held-out rows that no request excludes."""
        return np.flatnonzero(self.held_out & ~self.partition.excluded)

    @cached_property
    def reported_retain(self) -> Index:
        """The retained rows behind the report's figures."""
        return measured_retain(self.partition, affordable_rows(self.partition, self.original))

    @cached_property
    def retained_by_class(self) -> Index:
        """The number of retained training rows in each class; see `by_class`."""
        return self.by_class(self.partition.retain)

    def by_class(self, rows: Index | Mask) -> Index:
        """Counts the rows in each class, or those that each label or number is learnt from."""
        outputs = len(self.dataset.summary.classes) or 1
        return self.task.examples(self.dataset.targets[rows], outputs)

    @property
    def outputs_without_rows(self) -> Sequence[int]:
        """The removed classes, or the labels that no retained row has."""
        if self.task.has_classes:
            return self.partition.removed_classes
        return [int(output) for output in np.flatnonzero(self.retained_by_class == 0)]

    def data_left(self, trained_on: Mask | None = None) -> float:
        """Gives the retained share of a model's training rows, by default of the original's.

        Only the classes that stay count.
        """
        kept = self.retained_by_class
        had = self.by_class(self.partition.forget if trained_on is None else trained_on)
        before = (had + kept if trained_on is None else had)[kept > 0].sum()
        return float(kept.sum() / before) if before else 1.0

    def in_removed_class(self, rows: Index) -> Mask:
        """Tells which rows belong to a class that has no training row left."""
        if not self.partition.removed_classes:
            return np.zeros(len(rows), dtype=bool)
        return np.isin(self.dataset.targets[rows], self.partition.removed_classes)

    def classes_removed_with(self, rows: Index) -> list[int]:
        """Lists the removed classes that occur among the rows."""
        classes = np.unique(self.dataset.targets[rows[self.in_removed_class(rows)]])
        return [int(target) for target in classes]

    def rows_of(self, target: int, among: Mask) -> Index:
        """Gives the rows of class `target` within `among`."""
        return np.flatnonzero(among & (self.dataset.targets == target))
