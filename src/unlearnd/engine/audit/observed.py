"""A model's outputs on a dataset. Each row is computed once, when it is first asked for."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from unlearnd.data.arrays import Floats, Index
from unlearnd.engine.classifier import Classifier
from unlearnd.engine.inference import predict
from unlearnd.engine.loop import OnStep, unobserved
from unlearnd.engine.rows import Rows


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

    def compute(self, index: Index, on_step: OnStep = unobserved) -> None:
        missing = np.unique(index[~self._known[index]])
        if len(missing):
            self._logits[missing] = predict(self.model, self.rows.at(missing), on_step)
            self._known[missing] = True

    def logits(self, index: Index) -> Tensor:
        self.compute(index)
        return self._logits[torch.from_numpy(index)]

    def scores(self, index: Index) -> Scores:
        return Scores.of(self.logits(index), self.rows.targets[index])

    def accuracy(self, index: Index) -> float | None:
        return float(self.scores(index).hit.mean()) if len(index) else None
