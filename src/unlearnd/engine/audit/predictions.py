"""A model's outputs on a dataset. Each row is computed once, when it is first asked for."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from unlearnd.contracts.base import Metric
from unlearnd.data.arrays import Floats, Index, Mask
from unlearnd.engine.audit.logit_store import MOST_IN_MEMORY, LogitStore
from unlearnd.engine.models.task_model import TaskModel
from unlearnd.engine.tasks import Scores, in_parts
from unlearnd.engine.tasks.base import Targets
from unlearnd.engine.training.inference import Reader, predict, read_out
from unlearnd.engine.training.loop import OnStep, no_progress, portion
from unlearnd.engine.training.rows import Rows

OUTPUTS_FILE = "outputs.npz"

_MOST_SPARE_LOGITS = 2**21

Result = TypeVar("Result", bound=NDArray[Any])


@dataclass(frozen=True)
class _Parts:
    read: Callable[[Index], Tensor]
    parts: list[Index]

    def __iter__(self) -> Iterator[Tensor]:
        return map(self.read, self.parts)


class Predictions:
    """Computes a model's outputs by dataset row, and caches them. Do not change the model after."""

    def __init__(
        self, model: TaskModel, rows: Rows, shortcut: Callable[[Index], Tensor] | None = None
    ) -> None:
        """`rows` is any set of the dataset's rows; indices address the whole dataset.

        `shortcut` gives the model's logits faster than running it, as from cached features.
        """
        self.model, self.rows, self._shortcut = model, rows, shortcut
        self._places = np.full(len(rows.targets), -1, dtype=np.int32)  # index in `_logits`
        self._features: dict[int, Tensor] = {}

    @cached_property
    def width(self) -> int:
        """The number of outputs for each row."""
        row = self.rows.index[:1] if len(self.rows) else np.arange(1)
        return self._predict(row, no_progress).shape[1]

    @cached_property
    def _logits(self) -> LogitStore:
        return LogitStore(self.width)

    @property
    def has_a_shortcut(self) -> bool:
        """Whether logits come from something faster than the whole model."""
        return self._shortcut is not None

    @property
    def known(self) -> Mask:
        """The rows whose logits are cached."""
        return np.asarray(self._places >= 0)

    def worth_saving(self) -> tuple[Mask, Tensor]:
        """Gives the cached rows and their logits, up to a limit on their size."""
        known = self.known
        known[np.flatnonzero(known)[MOST_IN_MEMORY // self.width :]] = False
        return known, self.logits(np.flatnonzero(known))

    def save(self, folder: Path) -> None:
        """Stores cached logits beside the model's weights, for the next job that loads them."""
        known, logits = self.worth_saving()
        np.savez(folder / OUTPUTS_FILE, known=known, logits=logits.numpy())

    def load(self, folder: Path | None) -> None:
        """Loads the logits that `save` stored, if they exist and match the dataset's length.

        A purge removes the file and renumbers the rows.
        """
        if folder and (folder / OUTPUTS_FILE).exists():
            with np.load(folder / OUTPUTS_FILE) as stored:
                if len(known := stored["known"]) == len(self._places):
                    self.keep(np.flatnonzero(known), torch.from_numpy(stored["logits"]))

    def compute(self, index: Index, on_step: OnStep = no_progress) -> None:
        """Runs the model on the rows that are not cached yet."""
        missing = np.unique(index[self._places[index] < 0])
        for part, progress in self._with_progress(missing, on_step):
            self.keep(part, self._predict(part, progress))

    def _with_progress(self, index: Index, on_step: OnStep) -> Iterator[tuple[Index, OnStep]]:
        done = 0
        for part in in_parts(index, self.width) if len(index) else []:
            yield part, portion(on_step, done / len(index), (done := done + len(part)) / len(index))

    def correct_among(
        self, wanted: Mask, on_step: OnStep = no_progress, least_confidence: float | None = None
    ) -> Mask:
        """Tells which `wanted` rows are `correct`, caching logits only up to a limit."""
        correct = np.zeros(len(wanted), dtype=bool)
        known = wanted & (self._places >= 0)
        correct[known] = self.correct(np.flatnonzero(known), least_confidence)
        for part, progress in self._with_progress(np.flatnonzero(wanted & ~known), on_step):
            logits = self._predict(part, progress)
            correct[part] = self.model.task.hits(logits, self.rows.targets[part], least_confidence)
            if (self._logits.rows + len(part)) * self.width <= _MOST_SPARE_LOGITS:
                self.keep(part, logits)
        return correct

    def _predict(self, index: Index, on_step: OnStep) -> Tensor:
        if self._shortcut is not None:
            return self._shortcut(index)
        return predict(self.model, self.rows.at(index), on_step)

    def keep(self, index: Index, logits: Tensor) -> None:
        """Caches logits for new rows only, so that a value never changes once it was read."""
        self.width = logits.shape[1]  # so that no row is run only to learn it
        new = self._places[index] < 0
        self._places[index[new]] = self._logits.rows + np.arange(new.sum())
        self._logits.append(logits if new.all() else logits[torch.from_numpy(new)])

    def features(self, index: Index) -> Tensor:
        """Gives the last hidden layer for a few rows.

        It caches their logits too, so calling it before `logits` saves a forward pass.
        """
        missing = np.array(sorted(set(index.tolist()) - self._features.keys()), dtype=np.int64)
        for part, _ in self._with_progress(missing, no_progress):
            logits, features = read_out(self.model, self.rows.at(part))
            self.keep(part, logits)
            self._features.update(zip(part.tolist(), features, strict=True))
        if not len(index):
            return self.features(np.arange(1))[:0]
        return torch.stack([self._features[row] for row in index.tolist()])

    def rough_features(self, index: Index) -> Tensor:
        """Works like `features`, for a picture of them.

        Where only that picture would run the model on a row, it does so in training precision.
        """
        is_rough = self.known[index] & ~np.isin(index, list(self._features))
        if not (self.model.mixed_precision and is_rough.any()):
            return self.features(index)
        rough = read_out(self.model, self.rows.at(index[is_rough]), as_in_training=True)[1]
        parts = [rough] if is_rough.all() else [self.features(index[~is_rough]), rough]
        return torch.cat(parts)[is_rough.argsort(kind="stable").argsort()]

    def read(self, index: Index, reader: Reader) -> list[Tensor]:
        """Runs `reader` over distinct rows, caches its first result as logits, gives the rest."""
        results = []
        for part in in_parts(index, self.width):
            logits, *others = read_out(self.model, self.rows.at(part), reader)
            self.keep(part, logits)
            results.append(others)
        return [torch.cat(parts) for parts in zip(*results, strict=True)]

    def logits(self, index: Index) -> Tensor:
        """Gives the logits of a few rows, on the CPU. For any number of rows, see `parts`."""
        self.compute(index)
        return self._logits.take(self._places[index].astype(np.int64))

    def parts(self, index: Index) -> Iterable[Tensor]:
        """Gives the rows' logits a few rows at a time, as often as they are iterated over."""
        self.compute(index)
        return _Parts(self.logits, in_parts(index, self.width))

    def _fill(self, result: Result, index: Index, read: Callable[[Tensor, Targets], Any]) -> Result:
        """Writes what `read` gives into the last axis of `result`, part by part.

        Small results that were kept between the parts' large tensors would fragment the heap.
        """
        self.compute(index)
        for places in in_parts(np.arange(len(index)), self.width):
            result[..., places] = read(self.logits(index[places]), self.rows.targets[index[places]])
        return result

    def scores(self, index: Index) -> Scores:
        """Gives the per-row scores that the membership attacks use."""
        empty = np.empty((len(Scores._fields), len(index)))
        return Scores(*self._fill(empty, index, self.model.task.scores))

    def correct(self, index: Index, least_confidence: float | None = None) -> Mask:
        """Tells which rows are predicted correctly; see `Task.hits`."""
        hits = partial(self.model.task.hits, least_confidence=least_confidence)
        return self._fill(np.empty(len(index), dtype=np.bool_), index, hits)

    def predicted(self, index: Index) -> Index:
        """Gives each row's class with the largest logit."""
        empty = np.empty(len(index), dtype=np.int64)
        return self._fill(empty, index, lambda logits, _: logits.argmax(1).numpy())

    def utility(
        self, index: Index, metric: Metric | None = None, masked: Sequence[int] = ()
    ) -> Floats:
        """Gives each row's part in a metric, by default the model's; see `Task.utility`."""
        metric = metric or self.model.task.metric
        return self.model.task.utility(self.parts(index), self.rows.targets[index], metric, masked)

    def accuracy(self, index: Index) -> float | None:
        """Gives the accuracy on the rows, or `None` if there are none."""
        return float(self.correct(index).mean()) if len(index) else None

    def measure(self, index: Index) -> float | None:
        """Gives the task's usual metric on the rows, or `None` if there are none."""
        if self.model.task.has_classes or not len(index):
            return self.accuracy(index)
        return float(self.utility(index, self.model.task.usual_metric).mean())
