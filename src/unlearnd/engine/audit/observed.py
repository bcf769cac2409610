"""A model's outputs on a dataset. Each row is computed once, when it is first asked for."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from unlearnd.data.arrays import Floats, Index, Mask
from unlearnd.engine.classifier import Classifier
from unlearnd.engine.inference import predict, predict_with_features
from unlearnd.engine.loop import OnStep, unobserved
from unlearnd.engine.rows import Rows

OUTPUTS_FILE = "outputs.npz"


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
        self._known = np.zeros(len(rows.targets), dtype=bool)
        outputs = predict(model, rows.at(np.arange(1))).shape[1]
        self._logits = torch.empty(len(self._known), outputs)
        self._features: dict[int, Tensor] = {}

    def save(self, folder: Path) -> None:
        """Stores what is known beside the model's weights, for the next job that opens them."""
        logits = self._logits[torch.from_numpy(self._known)]
        np.savez(folder / OUTPUTS_FILE, known=self._known, logits=logits.numpy())

    def recall(self, folder: Path) -> None:
        """A purge removes the file, and moves every row."""
        if (folder / OUTPUTS_FILE).exists():
            with np.load(folder / OUTPUTS_FILE) as stored:
                if len(known := stored["known"]) == len(self._known):
                    self._keep(np.flatnonzero(known), torch.from_numpy(stored["logits"]))

    def compute(self, index: Index, on_step: OnStep = unobserved) -> None:
        missing = np.unique(index[~self._known[index]])
        if len(missing):
            self._keep(missing, predict(self.model, self.rows.at(missing), on_step))

    def _keep(self, index: Index, logits: Tensor) -> None:
        """A figure never changes once it may have been read."""
        new = ~self._known[index]
        self._logits[index[new]] = logits if new.all() else logits[new]
        self._known[index] = True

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
        return self._logits[torch.from_numpy(index)]

    def scores(self, index: Index) -> Scores:
        return Scores.of(self.logits(index), self.rows.targets[index])

    def hits(self, index: Index) -> Mask:
        return np.asarray(self.logits(index).argmax(1).numpy() == self.rows.targets[index])

    def accuracy(self, index: Index) -> float | None:
        return float(self.hits(index).mean()) if len(index) else None
