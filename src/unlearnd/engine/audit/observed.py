"""A model's outputs on a dataset. Each row is computed once, when it is first asked for."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from unlearnd.data.arrays import Floats, Index, Mask
from unlearnd.engine.classifier import Classifier
from unlearnd.engine.inference import predict, predict_with_features
from unlearnd.engine.loop import OnStep, portion, unobserved
from unlearnd.engine.rows import Rows

OUTPUTS_FILE = "outputs.npz"

_MOST_SPARE_LOGITS = 2**21
_ROWS_A_SWEEP = 2**16


class Scores(NamedTuple):
    """One value a row. For each, higher looks more like a training row."""

    hit: Floats
    certainty: Floats
    """The negative entropy of the output."""
    confidence: Floats
    """log p - log(1 - p) of the true label, which does not saturate as p does."""

    @classmethod
    def of(cls, logits: Tensor, labels: Index) -> "Scores":
        logits, true = logits.double(), torch.from_numpy(labels)[:, None]
        log_p = logits.log_softmax(1)
        others = logits.scatter(1, true, -torch.inf).logsumexp(1)
        return cls(
            hit=(logits.argmax(1) == true[:, 0]).double().numpy(),
            certainty=(log_p.exp() * log_p).sum(1).numpy(),
            confidence=(logits.gather(1, true)[:, 0] - others).numpy(),
        )


class Observed:
    def __init__(self, model: Classifier, rows: Rows) -> None:
        """`rows` is any set of the dataset's rows; indices address the whole dataset."""
        self.model, self.rows = model, rows
        self._places = np.full(len(rows.targets), -1, dtype=np.int32)  # in `_logits`
        self._logits = predict(model, rows.at(np.arange(1)))[:0]
        self._features: dict[int, Tensor] = {}

    def save(self, folder: Path) -> None:
        """Stores what is known beside the model's weights, for the next job that opens them."""
        known = self._places >= 0
        logits = self.logits(np.flatnonzero(known))
        np.savez(folder / OUTPUTS_FILE, known=known, logits=logits.numpy())

    def recall(self, folder: Path) -> None:
        """A purge removes the file, and moves every row."""
        if (folder / OUTPUTS_FILE).exists():
            with np.load(folder / OUTPUTS_FILE) as stored:
                if len(known := stored["known"]) == len(self._places):
                    self._keep(np.flatnonzero(known), torch.from_numpy(stored["logits"]))

    def compute(self, index: Index, on_step: OnStep = unobserved) -> None:
        missing = np.unique(index[self._places[index] < 0])
        if len(missing):
            self._keep(missing, predict(self.model, self.rows.at(missing), on_step))

    def sweep(self, wanted: Mask, on_step: OnStep = unobserved) -> Mask:
        """Which of any number of rows are hits. Outputs are kept only while there are few."""
        hits = np.zeros(len(wanted), dtype=bool)
        known = wanted & (self._places >= 0)
        hits[known] = self.hits(np.flatnonzero(known))
        missing = np.flatnonzero(wanted & ~known)
        size = max(1, min(_ROWS_A_SWEEP, _MOST_SPARE_LOGITS // self._logits.shape[1]))
        for start in range(0, len(missing), size):
            rows = self.rows.at(missing[start : start + size])
            part = portion(on_step, start / len(missing), (start + len(rows)) / len(missing))
            logits = predict(self.model, rows, part)
            hits[rows.index] = logits.argmax(1).numpy() == rows.labels
            if self._logits.numel() + logits.numel() <= _MOST_SPARE_LOGITS:
                self._keep(rows.index, logits)
        return hits

    def _keep(self, index: Index, logits: Tensor) -> None:
        """A figure never changes once it may have been read."""
        new = self._places[index] < 0
        self._places[index[new]] = len(self._logits) + np.arange(new.sum())
        added = logits if new.all() else logits[torch.from_numpy(new)]
        self._logits = torch.cat([self._logits, added])

    def features(self, index: Index) -> Tensor:
        """The last hidden layer, of a few rows. Ask for it first: their logits come with it."""
        missing = np.array(sorted(set(index.tolist()) - self._features.keys()), dtype=np.int64)
        if len(missing):
            logits, features = predict_with_features(self.model, self.rows.at(missing))
            self._keep(missing, logits)
            self._features.update(zip(missing.tolist(), features, strict=True))
        if not len(index):
            return self.features(np.arange(1))[:0]
        return torch.stack([self._features[row] for row in index.tolist()])

    def logits(self, index: Index) -> Tensor:
        self.compute(index)
        return self._logits[torch.from_numpy(self._places[index])]

    def scores(self, index: Index) -> Scores:
        return Scores.of(self.logits(index), self.rows.targets[index])

    def hits(self, index: Index) -> Mask:
        return np.asarray(self.logits(index).argmax(1).numpy() == self.rows.targets[index])

    def accuracy(self, index: Index) -> float | None:
        return float(self.hits(index).mean()) if len(index) else None
